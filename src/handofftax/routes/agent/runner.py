"""Running open slots: several at once, within the limits, each stored as it ends."""

import asyncio
import json
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from handofftax.core.budget import Budget
from handofftax.core.calls import Fault
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.core.progress import Progress
from handofftax.routes.agent.agents import Agent, Crash
from handofftax.routes.agent.estimate.costs import AgentPrices, spent_on, usage_of
from handofftax.routes.agent.estimate.runs import AgentOutcome, AgentRun, ObservedRun, results_of
from handofftax.routes.agent.obedience import disobedience, unconfirmed
from handofftax.routes.agent.search import require_applicable
from handofftax.routes.agent.store import Log, TuningSetup

MOST_RUNS = 20_000
"""The most runs that are made where only a budget limits them."""

_HEADROOM = 1.5
_HEADROOM_FOR_UNKNOWN = 10
"""A run that breaks off has often looped until it met a limit, and so cost many times the usual."""
_SECOND_TRY = 50 * MOST_RUNS
"""This is added to the number that the agent is given, so that a second try has a number of its own."""
_FAULTS_AT_THE_START = 5
_FAULTS_IN_A_ROW = 12
_CASES_AT_THE_START, _CASES_IN_A_ROW = 3, 6
"""The faults must span this many cases, or they show hard cases and not a broken agent."""
_RECENT_RUNS = 60
_SECONDS_BETWEEN_UPDATES = 0.2


class RunBudget:
    """The part of a budget that is left.

    A run cannot be stopped at a sum, so each reserves a part before it starts.

    A run whose cost is unknown holds back ten times the costliest one, so a few of them stop the spending.
    """

    def __init__(self, budget: Budget, tariff: AgentPrices, earlier: list[AgentRun]) -> None:
        self.budget, self._tariff = budget, tariff
        self._limit = budget.tokens or budget.usd or budget.seconds
        self._started = time.monotonic()
        self._total = self._costliest = 0.0
        self._priced = self._unpriced = self._never_worked = 0
        for run in earlier:
            self.add(run)

    def add(self, run: AgentRun) -> None:
        cost: float | None = None
        if self.budget.seconds:
            cost = run.seconds
        elif run.outcome and self.budget.usd:
            cost = self._tariff.usd(run.slot.policy, run.outcome)
        elif run.outcome:
            usage = usage_of(run.slot.policy, run.outcome)
            cost = usage.prompt_tokens + usage.output_tokens
        if cost is None and run.void:
            self._never_worked += 1
        elif cost is None:
            self._unpriced += 1
        else:
            self._priced += 1
            self._total += cost
            self._costliest = max(self._costliest, cost)

    @property
    def mean(self) -> float:
        return self._total / max(self._priced, 1)

    @property
    def used(self) -> float:
        if self.budget.seconds:
            return time.monotonic() - self._started
        return self._total + (_HEADROOM_FOR_UNKNOWN * self._unpriced + self._never_worked) * self._costliest

    @property
    def share_used(self) -> float:
        return self.used / self._limit if self._limit else 0.0

    @property
    def seconds_left(self) -> float | None:
        return self.budget.seconds and self.budget.seconds - self.used

    def allows(self, in_flight: int) -> bool:
        if self._limit is None:
            return True
        if self.budget.seconds:
            return self.used + self.mean < self._limit
        if not self._priced:
            return not in_flight
        headroom = _HEADROOM_FOR_UNKNOWN if self._unpriced else _HEADROOM
        return self.used + (in_flight + 1) * headroom * self._costliest <= self._limit

    @property
    def knows_a_cost(self) -> bool:
        return self._priced > 0

    def runs_left(self, concurrency: int) -> int:
        if self._limit is None or not self.mean:
            return MOST_RUNS
        fitting = (self._limit - self.used) / self.mean * (concurrency if self.budget.seconds else 1)
        return max(1, int(fitting)) if self.allows(0) else 0


class Runner:
    def __init__(
        self,
        log: Log,
        setup: TuningSetup,
        agent: Agent,
        budget: Budget,
        most_runs: int | None,
        progress: Progress,
        *,
        after_run: Callable[[], None],
        retries_count: bool = True,
    ) -> None:
        """Prepare to run the log's slots. `retries_count` says whether `most_runs` includes second tries."""
        self._after_run, self._retries_count = after_run, retries_count
        self.log, self.setup, self.progress = log, setup, progress
        self.agent, self._most_runs = agent, most_runs
        self._allowance = RunBudget(budget, setup.tariff, log.runs)
        self._first_own = len(log.runs)
        self._since_last_outcome = len(log.runs)
        self._fault: Fault | None = None
        self._updated = 0.0
        self._compared: set[Policy] = set()

    @property
    def _runs_wanted(self) -> int:
        uncounted = 0 if self._retries_count else sum(run.retry and not run.void for run in self.log.runs)
        return (self._most_runs or MOST_RUNS) - self.log.done + uncounted

    @property
    def runs_left(self) -> int:
        return max(0, min(self._runs_wanted, self._allowance.runs_left(self.setup.concurrency)))

    async def finish_open_slots(self, first_number: int = 0) -> bool:
        """Run the open slots, and return False if a limit came first.

        Runs are numbered for the agent from `first_number`. A slot's second try comes after the first tries,
        so that a passing fault has time to pass, unless it would then no longer fit under the limits.
        """
        self._compared = {slot.policy for slots in self.log.rounds for slot in slots}
        failed_once = self.log.slots_to_retry()
        waiting = deque(slot for slot in self.log.open_slots() if slot not in failed_once)
        again = deque(failed_once)
        running: set[asyncio.Task[AgentRun]] = set()
        try:
            with _cancelled_by_sigterm():
                while True:
                    while (
                        (waiting or again)
                        and len(running) < min(self.setup.concurrency, self._runs_wanted)
                        and self._allowance.allows(len(running))
                    ):
                        second = bool(again) and (not waiting or self.runs_left <= len(running) + len(again))
                        number, place = (again if second else waiting).popleft()
                        serial = first_number + sum(map(len, self.log.rounds[:number])) + place
                        running.add(asyncio.create_task(self._run(number, place, serial, second=second)))
                    if not running:
                        break
                    ended, running = await asyncio.wait(
                        running, timeout=self._allowance.seconds_left, return_when=asyncio.FIRST_COMPLETED
                    )
                    if not ended:
                        break
                    again += [(run.round, run.place) for run in await asyncio.gather(*ended) if run.retry]
                    self._check()
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        return not self.log.open_slots()

    async def _run(self, number: int, place: int, serial: int, *, second: bool) -> AgentRun:
        slot, started = self.log.rounds[number][place], time.monotonic()
        serial += _SECOND_TRY if second else 0
        outcome = fault = None
        try:
            async with asyncio.timeout(self.setup.timeout):
                outcome = await self.agent(self.setup.cases[slot.case], slot.policy, serial)
        except Fault as error:
            fault, self._fault = error.reason, error
        except TimeoutError:
            fault = f"it ran past the time-out of {self.setup.timeout:g} s"
        except asyncio.CancelledError:
            # The slot stays open, but what the run spent still counts against a budget in tokens or money.
            if not self._allowance.budget.seconds:
                self.log.add_run(
                    AgentRun(round=number, place=place, slot=slot, fault="it was interrupted", void=True)
                )
            raise
        finally:
            self._after_run()
        run = AgentRun(
            round=number,
            place=place,
            slot=slot,
            outcome=outcome,
            fault=fault,
            seconds=round(time.monotonic() - started, 3),
            retry=outcome is None and not second,
        )
        if outcome and (fields := self._unconfirmed(slot.policy, outcome)):
            self.log.add_run(replace(run, void=True))
            raise BadInput(_not_applied(fields, outcome), "policy_ignored")
        self.log.add_run(run)
        self._allowance.add(run)
        if outcome:
            self._since_last_outcome = len(self.log.runs)
        if time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES:
            share = max(self._allowance.share_used, self.log.done / self._most_runs if self._most_runs else 0)
            self.progress.advance(share, spent_on(self.log.runs, self.setup.tariff))
            self._updated = time.monotonic()
        return run

    def _unconfirmed(self, policy: Policy, outcome: AgentOutcome) -> list[str]:
        """Return the fields that the agent did not confirm.

        What a coding agent can be set to do is known, so `require_applicable` checks that instead.
        """
        if self.setup.search.agent or outcome.agent:
            return []
        return unconfirmed(policy, outcome, self._compared)

    def _check(self) -> None:
        runs = self.log.runs
        if self._seems_broken():
            self._stop_for_faults()
        recent = runs[max(self._first_own, len(runs) - _RECENT_RUNS) :]
        if self._allowance.budget.usd and results_of(recent) and not self._allowance.knows_a_cost:
            raise BadInput(
                "A budget in money needs each run's cost. Have the agent report cost_usd, or report usage "
                "and pass --model or --prices.",
                "unpriced",
            )
        self._require_the_measure(results_of(recent))
        if agent := self.setup.search.agent_of(results_of(recent)):
            require_applicable(self.setup.search, agent)
        self._require_obedience(recent, final=False)

    def _seems_broken(self) -> bool:
        """Return whether the latest faults are so many that the agent itself cannot be working."""
        cases = [run.slot.case for run in self.log.runs[self._since_last_outcome :] if run.retry]
        if any(run.outcome for run in self.log.runs):
            faults, distinct = _FAULTS_IN_A_ROW, _CASES_IN_A_ROW
        else:
            faults, distinct = _FAULTS_AT_THE_START, _CASES_AT_THE_START
        return len(cases) >= faults and len(set(cases)) >= min(distinct, len(self.setup.cases))

    def _require_the_measure(self, results: list[ObservedRun]) -> None:
        """Stop if the agent never reports the measure that decides, which would waste the budget."""
        search, outcomes = self.setup.search, [each.outcome for each in results if not each.outcome.overflow]
        scores = [outcome.score for outcome in outcomes if outcome.score is not None]
        if search.objective == "score" and len(outcomes) >= _FAULTS_AT_THE_START and not scores:
            raise BadInput("--objective score needs a `score` in the agent's result, and it reports none.")
        if (ends := search.score_range) and (beyond := [s for s in scores if not ends.low <= s <= ends.high]):
            raise BadInput(
                f"The agent reported a score of {beyond[0]:g}, outside "
                f"--score-range {ends.low:g},{ends.high:g}."
            )

    def conclude(self) -> None:
        """Check the runs a last time. Less evidence is enough now, since there will be no more."""
        if self._since_last_outcome < len(self.log.runs) and not results_of(self.log.runs):
            self._stop_for_faults()
        self._require_obedience(self.log.runs, final=True)

    def _stop_for_faults(self) -> None:
        runs, count = self.log.runs, len(self.log.runs) - self._since_last_outcome
        self.log.make_void(range(len(runs) - count, len(runs)))
        only_alone = all(run.slot.policy == ONE_AGENT for run in runs[-count:]) and isinstance(
            self._fault, Crash
        )
        raise CannotFinish(
            f"The agent gave no outcome in {count} {'run' if count == 1 else 'runs in a row'}. "
            f"The last time, {runs[-1].fault}. The same command runs them again."
            + (
                " If it cannot run without compacting, give today's policy as --baseline."
                if only_alone
                else ""
            ),
            "faults",
        )

    def _require_obedience(self, runs: list[AgentRun], *, final: bool) -> None:
        results = results_of(runs)
        if words := disobedience(results, final=final, own_default=bool(self.setup.search.agent_of(results))):
            tainted = {run.round for run in runs if run.outcome and not run.void}
            self.log.make_void(
                n for n, run in enumerate(self.log.runs) if run.round in tainted and not run.void
            )
            raise BadInput(
                f"The agent ignores its policy (HANDOFFTAX_POLICY). {words} Those rounds are set aside, "
                "and run again once it is mended. If it must compact by itself, give that as --baseline.",
                "policy_ignored",
            )


def _not_applied(fields: list[str], outcome: AgentOutcome) -> str:
    listed = json.dumps([*(outcome.applied or ()), *fields])
    advice = f'If it does, add "applied": {listed} to its result.'
    if outcome.applied is not None:
        advice = (
            f"If it does, add {json.dumps(fields)} to the `applied` of its result or its adapter's report."
        )
    if "branches" in fields:
        advice += " An adapter applies branches in run_branches()."
    return (
        f"The agent does not say that it applied the policy's {', '.join(fields)}, so that run is set aside "
        f"and the tuning stops. {advice} Otherwise leave that out of what is tried."
    )


@contextmanager
def _cancelled_by_sigterm() -> Iterator[None]:
    """Cancel the runs on SIGTERM.

    Each has a process group of its own, which a signal to ours would leave running.
    """
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM):
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
