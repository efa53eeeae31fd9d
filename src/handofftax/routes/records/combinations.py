"""The search for the cheapest way to answer records well enough: a batch, with votes, thinking or a verifier.

Each combination is run as `run` would run it, so nothing about it is modelled. They are tried from the
cheapest up, each on a few records and then on more while it may yet reach the target. Those that differ
only in their number of samples share them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from msgspec import structs

from handofftax.advice.candidates import SURE, Candidates, log_of
from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint.candidates import step_bill
from handofftax.advice.probes import COMBINATIONS, DecisionRule, Probe, ProbeContext
from handofftax.core.budget import Budget
from handofftax.core.calls import Spent
from handofftax.core.caveats import SIMULATED, Caveat
from handofftax.core.errors import BadInput, BudgetSpent, CannotFinish
from handofftax.core.policy import Policy
from handofftax.measuring.episodes import calibration_episodes, calibration_size
from handofftax.measuring.notices import call_notices
from handofftax.measuring.probe import asking
from handofftax.measuring.probe.estimate import PLAIN, Outcome, Problem, combination_rule
from handofftax.measuring.probe.probing import ONE_RECORD
from handofftax.measuring.probe.sampler import StepSampler
from handofftax.measuring.probe.undecided import rule_with_undecided
from handofftax.study.budget import tokens_left
from handofftax.study.dry_run import DryRun, as_dry_run, guess_sizes, run_calls, total_of
from handofftax.study.runner import design_name
from handofftax.study.session import JobSetup, Session

JOB = f"probe {COMBINATIONS}"

_BATCHES = (2, 5, 10, 15, 20, 25, 30, 50, 100)
# Where wrong answers scatter, four votes do far better than three. Two can only tie.
_VOTES = (3, 4, 5, 7, 9)
_LEADS = (2, 3)
_FIRST_ANSWERS, _ENOUGH_ANSWERS, _MOST_ANSWERS = 60, 200, 2000
_LAPS = 3
"""Asking a record again takes out the model's luck, though not the luck of which records were labelled.

The best of many has been lucky, so it gets as many laps again.
"""
_CLEAR = 0.7
"""One that surely fails under this share of what the target allows needs no more answers."""
_WAVE = 1.25
"""Combinations that cost within this ratio are asked at once."""
_LARGE_VOTE, _NEAR = 5, 0.8
_TYPICAL_SAMPLES = 4
_FIRST = "first"
"""Labels a record's cost without the calls that asked records again."""


def batch_sizes(episode: int) -> list[int]:
    """Return batch sizes from the largest down. They divide an episode, so that every call is full."""
    return sorted({1, episode, *(size for size in _BATCHES if episode % size == 0)}, reverse=True)


def combinations(episode: int, levels: Sequence[int | str]) -> Iterator[Policy]:
    """Yield the policies to try, so that none comes before one that it adds to."""
    sampled: list[dict[str, Any]] = [{}, *({"votes": n} for n in _VOTES), *({"ahead_by": n} for n in _LEADS)]
    checked: list[dict[str, Any]] = [
        {"verify": "fresh"},
        {"verify": "self"},
        {"verify": "fresh", "votes": _VOTES[0]},
    ]
    ways = [*product((None, *levels), sampled), *product([None], checked)]
    for (level, way), size in product(ways, batch_sizes(episode)):
        yield structs.replace(ONE_RECORD, chunk=size, batch=size if size > 1 else None, thinking=level, **way)


def _shared(policy: Policy) -> Policy:
    """Return the policy under whose name this one's calls are stored.

    A check of a vote's winner is no other policy's call.
    """
    own = policy.verify and policy.votes
    return policy if own else structs.replace(policy, votes=None, ahead_by=None, verify=None)


def _samples(policy: Policy) -> int:
    """Return the fewest samples that a policy takes."""
    return policy.votes or policy.ahead_by or 1


@dataclass(frozen=True)
class TriedDesign:
    rule: DecisionRule
    cost: float
    """The cost of one record."""
    first_cost: float
    """The same without asking records again, which a smaller batch or a vote may never have to do."""
    visits: int
    answers: Sequence[Problem]


@dataclass
class CombinationSearch:
    """The search for the cheapest way to reach a target.

    Every choice follows from stored replies, so a resumed search makes the same ones.
    """

    session: Session
    goal: Goal
    levels: tuple[int | str, ...]
    tried: dict[Policy, TriedDesign] = field(default_factory=dict)
    warnings: list[Caveat] = field(default_factory=list)

    def __post_init__(self) -> None:
        task = self.session.setup.task
        self.sampler = StepSampler(
            self.session, ProbeContext(policy=ONE_RECORD, steps=task.depth), _MOST_ANSWERS
        )
        self.every = list(combinations(self.goal.depth, self.levels))
        self.target = self.goal.target or 1.0
        self.sizes, self.visits = guess_sizes(task), _visits(self.session.setup, 2 * _LAPS)
        self.usual_visits = len(_visits(self.session.setup, _LAPS))

    async def run(self) -> None:
        await self._ask([ONE_RECORD])
        while not self.sampler.budget_reached and (wave := self._next_wave()):
            await self._ask(wave)
        # Every saving is set against it.
        while not self.sampler.budget_reached and self._can_grow(ONE_RECORD, _ENOUGH_ANSWERS):
            await self._ask([ONE_RECORD])

    def _chance(self, policy: Policy) -> float:
        """Return the chance that a policy reaches the target."""
        return float(np.mean(1 - np.array(self.tried[policy].rule.draws) >= self.target))

    def _can_grow(self, policy: Policy, most: int = _MOST_ANSWERS, *, best: bool = False) -> bool:
        own = self.tried[policy]
        is_clear = (own.rule.failure.high or 0) <= _CLEAR * (1 - self.target)
        settled = len(own.answers) >= most or (len(own.answers) >= _ENOUGH_ANSWERS and is_clear)
        return own.visits < (len(self.visits) if best else self.usual_visits) and not settled

    def _next_wave(self) -> list[Policy]:
        tried = self.tried
        candidates = Candidates(
            log_rate=log_of(1 - np.column_stack([own.rule.draws for own in tried.values()])),
            cost=np.array([own.cost for own in tried.values()]),
        )
        best = list(tried)[candidates.best_buy(self.target)]
        to_beat = candidates.cost_of_reaching(self.target).min()
        hopeful = (each for each in tried if self._can_grow(each) and self._chance(each) > 1 - SURE)
        costs = {each: tried[each].cost for each in hopeful}
        levelled = self._votes_level_off()
        for each in (
            each for each in self.every if each not in tried and each.thinking in (None, *self.levels)
        ):
            if (least := self._least_cost(each)) <= levelled or _samples(each) == 1:
                costs[each] = least
        waiting = sorted((each for each in costs if costs[each] <= to_beat), key=costs.__getitem__)
        if not waiting:
            return [best] if self._can_grow(best, best=True) else []
        wave: list[Policy] = []
        for each in (each for each in waiting if costs[each] <= _WAVE * costs[waiting[0]]):
            # What it costs at the least is not known until those that it adds to have been tried.
            if not any(
                _shared(each) == _shared(other) or (other not in tried and self._adds_to(each, other))
                for other in wave
            ):
                wave.append(each)
        return wave

    def _adds_to(self, policy: Policy, other: Policy) -> bool:
        """Return whether a policy has a batch no larger than the other's, and no less of anything else."""
        order = (None, *self.levels).index
        return (
            (policy.batch or 1) <= (other.batch or 1)
            and order(policy.thinking) >= order(other.thinking)
            and _samples(policy) >= _samples(other)
            and other.verify in (None, policy.verify)
            and (not other.ahead_by or bool(policy.ahead_by))
        )

    def _least_cost(self, policy: Policy) -> float:
        """Return the least that a policy could cost.

        A verifier makes a call for each record, whatever the batch.
        """
        check = self.tried[ONE_RECORD].cost if policy.verify else 0.0
        bounds = (
            own.first_cost if other.verify else own.first_cost * _samples(policy) / _samples(other) + check
            for other, own in self.tried.items()
            if self._adds_to(policy, other)
        )
        return max(bounds, default=0.0)

    def _votes_level_off(self) -> float:
        """Return the most that a vote may cost: twice the cheapest large one that is nearly the best."""
        voted = [own for each, own in self.tried.items() if _samples(each) >= _LARGE_VOTE]
        least = min((own.rule.failure.value for own in voted), default=0.0)
        return 2 * min(
            (own.cost for own in voted if _NEAR * own.rule.failure.value <= least), default=math.inf
        )

    async def _ask(self, wave: Sequence[Policy]) -> None:
        """Ask each policy on twice as many records as before.

        One that the budget cuts short stays as it was.
        """
        first = math.ceil(_FIRST_ANSWERS / self.goal.depth)
        done = {each: self.tried[each].visits if each in self.tried else 0 for each in wave}
        wanted = {
            each: self.visits[
                count : min(2 * count or first, self.usual_visits) if count < self.usual_visits else None
            ]
            for each, count in done.items()
        }
        found: dict[Policy, dict[tuple[int, int], list[Problem]]] = {each: {} for each in wave}

        async def visit(item: tuple[Policy, tuple[int, int]]) -> None:
            policy, (lap, index) = item
            try:
                if not self.sampler.budget_reached and policy.thinking in (None, *self.levels):
                    found[policy][lap, index] = await self._answer(policy, lap, index)
            except BudgetSpent:
                self.sampler.budget_reached = True
            except (BadInput, CannotFinish) as error:
                if not policy.thinking or any(each.thinking for each in self.tried):
                    raise
                self._leave_out_thinking(f"Thinking was not tried. {error.message}")

        await self.session.for_each([(each, visited) for each in wave for visited in wanted[each]], visit)
        self.session.study.commit()
        for policy, own in found.items():
            if len(own) == len(wanted[policy]) and policy.thinking in (None, *self.levels):
                before = self.tried[policy].answers if done[policy] else ()
                new = (each for visited in wanted[policy] for each in own[visited])
                self._keep(policy, done[policy] + len(own), [*before, *new])

    async def _answer(self, policy: Policy, lap: int, index: int) -> list[Problem]:
        design = design_name(_shared(policy)) + (f" lap={lap}" if lap else "")
        graded, cost, first_cost, _ = await asking.run_metered(self.sampler, policy, index, design)
        problems = []
        for place, call in enumerate(graded):
            if self.sampler.passed(call.checks) is not None:
                outcome: dict[object, Outcome] = {
                    PLAIN: cost.graded([call.checks[self.sampler.check]]),
                    _FIRST: first_cost,
                }
                problems.append(Problem(index * self.goal.depth + place, call.load, outcome))
        self.session.advance(len(problems))
        return problems

    def _keep(self, policy: Policy, visits: int, answers: Sequence[Problem]) -> None:
        if not answers:
            raise CannotFinish("None of the first records has a target.", "too_little_data")
        rule = rule_with_undecided(partial(combination_rule, policy), answers)
        undecided = sum(each.outcomes[PLAIN].undecided for each in answers)
        grader = self.session.setup.task.grader
        if policy == ONE_RECORD and undecided == len(answers) and grader and grader.judge:
            raise CannotFinish(
                f"On none of the first records has {grader.name} given a verdict.", "too_little_data"
            )
        if policy == ONE_RECORD and undecided / len(answers) > 1 - self.target:
            self.session.grading_check.doubt(
                f"The grader cannot tell whether {undecided} of the first {len(answers)} replies are right, "
                "which is more than the target allows to be wrong."
            )
        calls, prompt, output = np.mean([each.outcomes[_FIRST][1:4] for each in answers], axis=0).tolist()
        first = structs.replace(rule, calls=calls, prompt_tokens=prompt, output_tokens=output)
        cost, first_cost = (
            float(step_bill(each, 1, self.goal, self.sizes.base_tokens, cache=self.goal.cache).cost)
            if each.calls
            else 0.0
            for each in (rule, first)
        )
        self.tried[policy] = TriedDesign(rule, cost, first_cost, visits, answers)
        plain = self.tried.get(structs.replace(policy, thinking=None))
        thinks_hardest = policy.thinking in self.levels[-1:] and policy == _shared(policy)
        if plain and thinks_hardest and rule.output_tokens <= 1.02 * plain.rule.output_tokens:
            self._leave_out_thinking("The model wrote no more when asked to think, so that was left out.")

    def _leave_out_thinking(self, why: str) -> None:
        if self.levels:
            self.warnings.append(Caveat("no_thinking", why))
        self.levels = ()
        self.tried = {policy: own for policy, own in self.tried.items() if not policy.thinking}


def _visits(setup: JobSetup, laps: int) -> list[tuple[int, int]]:
    """Return the laps, and the episodes that no trial will see, in the order in which they are asked."""
    index_of = calibration_episodes(setup.task, setup.configuration.recipe.seed)
    every = product(range(laps), map(index_of, range(calibration_size(setup.task) or _MOST_ANSWERS)))
    return list(every)[: math.ceil(_MOST_ANSWERS / setup.task.depth)]


async def find_combination(
    session: Session, goal: Goal, levels: tuple[int | str, ...], *, only_replays: bool = False
) -> Probe:
    """Store what the search tried as a probe. One that `only_replays` needs all its calls to be stored."""
    search, configuration = CombinationSearch(session, goal, levels), session.configuration
    session.setup.progress.stage(f"Trying batches, votes and thinking on {configuration.settings.model.name}")
    await search.run()
    if only_replays and search.sampler.budget_reached:
        raise CannotFinish(
            "This search was finished by an earlier version, whose grader guessed at replies that cannot be "
            "told. With today's grades it would need more calls, and none was made. `plan` still shows the "
            "earlier result. To measure again, give another --study.",
            "other_engine",
        )
    if ONE_RECORD not in search.tried:
        raise BudgetSpent(
            f"The budget of {session.ceiling.budget} ran out before {_FIRST_ANSWERS} records had been asked "
            "once. A larger --budget carries on from here."
        )
    most = max(search.tried.values(), key=lambda each: each.visits)
    loads = [each.load for each in search.tried[ONE_RECORD].answers]
    probe = Probe(
        name=COMBINATIONS,
        setting=search.sampler.setting,
        check=search.sampler.check,
        depth=goal.depth,
        objective=goal.objective,
        independent=True,
        problems=len({each.episode for each in most.answers}),
        episodes=len({index for _, index in search.visits[: most.visits]}),
        loads=(min(loads), max(loads)),
        base_tokens=search.sizes.base_tokens,
        step_tokens=search.sizes.step_tokens,
        rules=tuple(each.rule for each in search.tried.values()),
        findings={"target": goal.target, "answers": [len(each.answers) for each in search.tried.values()]},
        spent=session.study.spent(configuration.name, JOB),
        warnings=(*_warnings(search), *call_notices(session.study, configuration, JOB)),
    )
    session.study.put(f"{configuration.name}/probe", COMBINATIONS, probe)
    return probe


def _warnings(search: CombinationSearch) -> Iterator[Caveat]:
    if search.session.configuration.simulated:
        yield SIMULATED
    elif search.session.configuration.settings.model.temperature == 0:
        yield Caveat(
            "greedy",
            "At temperature 0 a model's samples are all alike, so a vote buys nothing. To try votes, give "
            "--temperature 0.7 and another --study.",
        )
    if search.sampler.budget_reached:
        yield Caveat(
            "budget",
            f"The budget ran out after {len(search.tried)} combinations. A larger one carries on from here.",
        )
    answers = [each for tried in search.tried.values() for each in tried.answers]
    has_judge = (grader := search.session.setup.task.grader) and grader.judge
    if not has_judge and (undecided := sum(each.outcomes[PLAIN].undecided for each in answers)):
        yield Caveat(
            "no_verdict",
            f"The grader cannot tell whether {undecided:,} of {len(answers):,} replies are right. They count "
            "as wrong, except at the upper end of each interval. --grader judge:MODEL would settle them.",
        )
    yield from search.warnings


def dry_run(setup: JobSetup, budget: Budget, spent: Spent) -> DryRun:
    task, prices = setup.task, setup.configuration.prices
    sizes, visits = guess_sizes(task), len(_visits(setup, _LAPS))
    voted = (each for each in combinations(task.depth, ()) if each.votes == _TYPICAL_SAMPLES)
    # The plain call, and votes in the three largest batches.
    episodes = {ONE_RECORD: min(visits, _ENOUGH_ANSWERS / task.depth)} | dict.fromkeys([*voted][:3], visits)
    whole = total_of(
        (
            replace(calls, count=calls.count * count)
            for policy, count in episodes.items()
            for calls in run_calls(policy, task.depth, sizes)
        ),
        prices,
    )
    share = min(1.0, tokens_left(budget, spent, prices) / float(whole.prompt_tokens + whole.output_tokens))
    return replace(
        as_dry_run(whole.total(share), budget.usd),
        remark=f"That is if it takes {_TYPICAL_SAMPLES} votes to reach the target. An easier target costs "
        "less. A harder one, or a model that reasons, costs more, up to the budget.",
    )
