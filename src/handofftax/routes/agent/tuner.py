"""The loop: a pilot, then rounds, each a pure function of the runs so far and stored before it runs."""

from collections.abc import Sequence

import numpy as np

from handofftax.advice.profile import Floats
from handofftax.core.budget import Budget
from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.core.policy import Policy
from handofftax.routes.agent.assessment import Assessment
from handofftax.routes.agent.estimate.costs import AgentPrices, spent_on
from handofftax.routes.agent.estimate.pairs import pairs_needed
from handofftax.routes.agent.estimate.runs import AgentRun, PlannedRun, results_of
from handofftax.routes.agent.runner import MOST_RUNS, RunBudget, Runner
from handofftax.routes.agent.search import MOST_POLICIES, Search, fault_prone, policies_to_try
from handofftax.routes.agent.store import TuningSetup
from handofftax.study.dry_run import DryRun, detectable_difference

_LEADERS_SHARE = 0.25
PILOT_RUNS = 6
_SMALLEST_ROUND = 24
_LARGEST_ROUND = 1000
_POLICIES_PER_CASE = 4
_EXPLORING_SHARE = 0.1
_SETTLED_REGRET = 0.001
_SETTLED_SAVING = 0.02
_BASELINES_SHARE = 0.15
_LOYALTY = 0.1
_SHARE_FOR_SEARCH, _RUNS_OF_SEARCH = 0.3, 60
_STRICTER_TO_STOP = 5
"""Stopping at the first look that shows a claim would make it too often, so that takes more evidence."""


async def run_rounds(runner: Runner, *, stop_when_settled: bool) -> None:
    log, setup, search = runner.log, runner.setup, runner.setup.search
    cases = setup.split_cases()[0]
    while await runner.finish_open_slots() and (left := runner.runs_left):
        if not search.policies and not results_of(log.runs):
            runner.progress.stage("Pilot")
            log.add_round(pilot(search, cases, left, log.done))
            continue
        policies = policies_to_try(search, log.runs, log.done + left)
        if len(policies) > MOST_POLICIES:
            raise BadInput(f"That makes {len(policies)} policies to try, and the most is {MOST_POLICIES}.")
        if len(policies) == 1 and log.done >= 2 * PILOT_RUNS:
            break
        slots = next_round(
            log.runs,
            search,
            policies,
            cases,
            runs_left=left if len(policies) > 1 else min(left, PILOT_RUNS),
            tariff=setup.tariff,
            seed=setup.seed,
            stop_when_settled=stop_when_settled and len(policies) > 1,
        )
        if not slots:
            break
        runner.progress.stage(f"Round {len(log.rounds) + bool(search.policies)}")
        log.add_round(slots)
    runner.conclude()
    if not results_of(log.runs):
        raise BudgetSpent(
            "The budget ran out before one run had ended. A larger --budget carries on from here."
        )


def detectable(search: Search, runs: int) -> float:
    """Return the difference that so many runs would detect in the hardest case.

    That is at a rate of one half, with no help from pairing or from the curve.
    """
    given = len({search.baseline, *search.policies})
    return detectable_difference(0.5, runs * (0.5 if given == 2 else _LEADERS_SHARE))


def runs_to_prove(margin: float, rate: float) -> int | None:
    """Return the runs needed to prove a margin against an equally good rival, without pairing."""
    pairs = pairs_needed(2 * rate * (1 - rate), margin / 100)
    return pairs and 2 * pairs


def dry_run(
    setup: TuningSetup,
    earlier: list[AgentRun],
    budget: Budget,
    most_runs: int | None,
    recorded: tuple[Spent, int] | None = None,
) -> DryRun:
    """Estimate what is still to be spent.

    Runs in the study tell what one costs, or else `recorded` ones do.
    """
    done, finished = sum(not run.void for run in earlier), len(earlier) if results_of(earlier) else 0
    left = min(
        max(0, (most_runs or MOST_RUNS) - done),
        RunBudget(budget, setup.tariff, earlier).runs_left(setup.concurrency),
    )
    spent, source, sized = spent_on(earlier, setup.tariff), "", bool(finished or most_runs)
    if recorded and not finished:
        (spent, finished), source = recorded, " Each is taken to cost what a recorded run did."
        if each := (spent.usd or 0) / budget.usd if budget.usd else spent.tokens / (budget.tokens or np.inf):
            left, sized = min(left, int(finished / each)), True
    if not sized:
        remark = "How many runs this budget buys is unknown until some have run: try --episodes 6 first."
        return DryRun(
            calls=0, prompt_tokens=budget.tokens or 0, output_tokens=0, usd=budget.usd, remark=remark
        )
    remark = f"{left:,} runs of the agent" + (f", after the {done:,} in the study." if done else ".") + source
    if not finished:
        remark += " What one costs is unknown until some have run: try --episodes 6 first."
    search, scale = setup.search, left / max(finished, 1)
    if search.margin and (most := runs_to_prove(search.margin, 0.5)):
        remark += (
            f" To show a margin of {search.margin:g} points takes at least "
            f"{runs_to_prove(search.margin, 1):,} runs, and {float(f'{most:.2g}'):,.0f} where success is "
            "a toss of a coin."
        )
    scored = search.scores_of(results_of(earlier)) is not None
    return DryRun(
        calls=round(spent.calls * scale),
        prompt_tokens=round(spent.prompt_tokens * scale),
        output_tokens=round(spent.output_tokens * scale),
        usd=spent.usd and spent.usd * scale,
        detectable=detectable(search, done + left),
        detectable_in=f"{'score' if scored else 'success'} between two leading policies, at worst",
        remark=remark,
    )


def pilot(search: Search, cases: Sequence[int], runs_left: int, done: int = 0) -> list[PlannedRun]:
    """Plan a few runs as the agent is today, to learn how long its contexts get."""
    count = max(1, min(PILOT_RUNS, runs_left // 4))
    return [PlannedRun(cases[(done + n) % len(cases)], search.baseline) for n in range(count)]


def next_round(
    runs: Sequence[AgentRun],
    search: Search,
    policies: Sequence[Policy],
    cases: Sequence[int],
    *,
    runs_left: int,
    tariff: AgentPrices,
    seed: int,
    stop_when_settled: bool = False,
) -> list[PlannedRun]:
    """Plan the next round, or return an empty list to stop.

    Each case gets several policies, so that they are compared on the same cases.
    """
    runs = [run for run in runs if not run.void]
    prone = fault_prone(runs)
    policies = [policy for policy in policies if policy not in prone] or list(policies)
    first = len(policies) if len({run.slot.policy for run in runs}) <= 1 else 0
    size = int(np.clip(len(runs) // 2, max(_SMALLEST_ROUND, first), _LARGEST_ROUND))
    size = runs_left if runs_left < 1.25 * size else size
    # A claim of no loss rests on pairs, so under a margin every case is also run under the baseline.
    paired = search.margin is not None and search.baseline in policies and len(policies) > 1
    rivals = [policy for policy in policies if not (paired and policy == search.baseline)]
    shares = np.ones(len(rivals))
    if len({run.slot.policy for run in runs}) > 1 and any(not each.crashed for each in search.evidence(runs)):
        known = Assessment.of(search, runs, policies, tariff, seed)
        shares, settled = _shares_to_prove(known, rivals, runs_left) if paired else _shares(known, rivals)
        untried = set(policies) - {run.slot.policy for run in runs}
        if settled and not untried and stop_when_settled:
            return []

    rng = np.random.default_rng([seed, len(runs)])
    owed = size * shares / shares.sum()
    # The cases used least come first, so that all are used before any is used again.
    uses = np.bincount([run.slot.case for run in runs], minlength=max(cases) + 1).astype(float)
    slots: list[PlannedRun] = []
    while len(slots) < size:
        case = cases[int(uses[list(cases)].argmin())]
        room = (runs_left if paired else size) - len(slots)
        places = _block(owed, rng, _POLICIES_PER_CASE - paired)[: max(room - paired, 1)]
        block = [*(rivals[place] for place in places), *([search.baseline] if paired else [])][:room]
        owed[places] -= len(block) / len(places)
        uses[case] += len(block)
        slots += [PlannedRun(case, block[place]) for place in rng.permutation(len(block))]
    return slots


def _block(owed: Floats, rng: np.random.Generator, most: int) -> list[int]:
    """Draw different policies for one case, by the runs that each is still owed."""
    weights = np.maximum(owed, 1e-6) / np.maximum(owed, 1e-6).sum()
    count = min(most, round(1 / float(weights @ weights)))
    return [*map(int, rng.choice(len(owed), count, replace=False, p=weights**2 / (weights @ weights)))]


def _shares(known: Assessment, policies: Sequence[Policy]) -> tuple[Floats, bool]:
    """Share the runs between the policies that may be the best and the baseline."""
    value = known.candidates.worth(known.baseline)[:, known.places(policies)]
    settled = value.max(axis=1).mean() - value.mean(axis=0).max() < _SETTLED_REGRET
    chances = np.bincount(value.argmax(axis=1), minlength=len(policies)) / len(value)
    shares = chances**0.75 / (chances**0.75).sum() + _EXPLORING_SHARE / len(policies)
    if (baseline := known.search.baseline) in policies:
        place = policies.index(baseline)
        others = shares.sum() - shares[place]
        shares[place] = max(shares[place], _BASELINES_SHARE * others / (1 - _BASELINES_SHARE))
    # A leader is only shown to lead by runs of its rivals, so it never gets more than half.
    if len(shares) > 1:
        shares[shares.argmax()] = min(shares.max(), shares.sum() - shares.max())
    return shares, bool(settled)


def _shares_to_prove(known: Assessment, rivals: Sequence[Policy], runs_left: int) -> tuple[Floats, bool]:
    """Give the runs to the policy with the largest saving that those left are likely to prove harmless."""
    margin, places = known.search.margin or 0.0, known.places(rivals)
    promise = known.promise(margin, runs_left)[:, places]
    # Evidence spread over several proves none of them, so the one that has most is slow to be replaced.
    pairs = known.pairs[places]
    first = int((promise.mean(axis=0) * (1 + _LOYALTY * pairs / max(pairs.max(), 1))).argmax())
    searching = max(1 - len(known.results) / (_SHARE_FOR_SEARCH * (len(known.results) + runs_left)), 0)
    exploring = _EXPLORING_SHARE + (1 - _EXPLORING_SHARE) * min(
        searching, _RUNS_OF_SEARCH / len(known.results)
    )
    chances = np.bincount(promise.argmax(axis=1), promise.max(axis=1), len(places)) + 1e-9
    shares = exploring * chances / chances.sum() + (1 - exploring) * (np.arange(len(places)) == first)
    clear = promise.max(axis=1).mean() - promise[:, first].mean() < _SETTLED_SAVING
    return shares, bool(clear and known.shown_within(margin, stricter=_STRICTER_TO_STOP)[places[first]])
