"""The one trial: a forecast that is stored first, and then paired runs of every arm, compared in one way."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, structs

from handofftax.advice.rates.proportions import clustered_rate, mcnemar, paired_comparison
from handofftax.advice.results import Advice
from handofftax.advice.scores import ScoreRange
from handofftax.advice.trial_results import ArmComparison, ArmRates, TrialArm, TrialResult
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate, Objective
from handofftax.core.policy import Policy


class EpisodeCost(Struct, frozen=True, kw_only=True):
    """The forecast for one episode on all arms together."""

    calls: float = 0.0
    prompt_tokens: float = 0.0
    output_tokens: float = 0.0
    usd: float | None = None


class StoredForecast(Struct, frozen=True, kw_only=True):
    """The forecasts that are stored before a trial's first call. The first policy is the baseline."""

    number: int
    depth: int
    objective: Objective = "success"
    counts_steps: bool = False
    check: str = "success"
    policies: tuple[Policy, ...]
    forecasts: tuple[ArmRates, ...]
    """With a `score_range`, each success is the score as a share of that range."""
    score_range: ScoreRange | None = None
    cost: EpisodeCost = EpisodeCost()
    frozen_at: str = msgspec.field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    warnings: tuple[Caveat, ...] = ()
    early: tuple[StoredForecast, ...] = ()
    """The forecasts for the same runs' first steps, the fewest first."""
    named: bool | None = None
    """Whether the user named the policies, or the plan chose them."""
    target: float | None = None
    gate: bool = False
    trials_an_episode: float = 1.0
    """How many independent trials of the objective one episode is worth."""
    agent: str | None = None
    files: dict[str, str] = {}
    """The name of the user's agent that is on trial, and the digests of its files."""

    @property
    def rates(self) -> list[Estimate]:
        """The forecast for each arm, in the trial's objective."""
        return [each.step_accuracy if self.counts_steps else each.success for each in self.forecasts]


def policies_to_try(
    advice: Advice,
    baseline: Policy,
    given: Sequence[Policy],
    *,
    gate: bool,
    rivals: Sequence[Policy] = (),
    identity: Callable[[Policy], Hashable] = lambda policy: policy,
) -> tuple[Policy, ...]:
    """Return the baseline, and then the `given` policies, or else the choice. A gate has no baseline.

    Where the choice is the baseline, the first of the `rivals` takes its place.
    """
    if gate:
        return tuple({identity(policy): policy for policy in given or [advice.policy]}.values())
    others = [
        policy for policy in given or (advice.policy, *rivals) if identity(policy) != identity(baseline)
    ]
    if not others:
        raise BadInput("There is nothing to compare with the baseline. Name another design with --policy.")
    return (baseline, *{identity(policy): policy for policy in (others if given else others[:1])}.values())


class ArmRun(NamedTuple):
    """One episode on one arm."""

    succeeded: bool
    right: int = 0
    scored: int = 0
    met_window: bool = False
    score: float = 0.0
    """The score as a share of the range, in a trial of scores."""
    undecided: int = 0
    """The steps on which the grader could not tell. `succeeded`, `right` and `scored` leave them out."""

    def decided(self, *, as_right: bool) -> ArmRun:
        """Return the run as it would be if all its undecided steps were right, or all wrong."""
        return self._replace(
            succeeded=self.succeeded and (as_right or not self.undecided),
            right=self.right + self.undecided * as_right,
            scored=self.scored + self.undecided,
            undecided=0,
        )


def rates_of_success(success: Estimate, depth: int) -> ArmRates:
    """Return an arm's rates from its success alone, with the step accuracy that would give this success."""
    ends = (success.value, success.low or 0.0, success.high or 0.0)
    return ArmRates(success, Estimate(*(end ** (1 / depth) for end in ends)))


def summarise(
    frozen: StoredForecast,
    episodes: Sequence[Sequence[ArmRun]],
    spent: Spent,
    warnings: Iterable[Caveat],
    cases: Sequence[int] | None = None,
) -> TrialResult:
    """Summarise a trial.

    `episodes` holds each episode's run on every arm, and episodes of one case are one cluster. Scores stay
    shares of their range, as the gate needs them. `in_scores` then gives them their units. Undecided steps
    count as wrong, and each interval is widened to hold however they fell.
    """

    def counting_right(*places: int) -> TrialResult:
        runs = [[run.decided(as_right=n in places) for n, run in enumerate(arms)] for arms in episodes]
        return _compared(frozen, runs, spent, cases)

    result = structs.replace(counting_right(), warnings=(*frozen.warnings, *warnings))
    if not any(run.undecided for arms in episodes for run in arms):
        return result
    return _widened(result, counting_right(0), counting_right(*range(1, len(frozen.policies))))


def _widened(result: TrialResult, for_baseline: TrialResult, for_others: TrialResult) -> TrialResult:
    """Widen a result by the two in which the undecided steps of one side alone are right."""

    def spanning(value: Estimate, least: Estimate, most: Estimate) -> Estimate:
        spanned = [end for each in (value, least, most) for end in (each.low, each.high) if end is not None]
        return Estimate(value.value, min(spanned), max(spanned))

    def rates(own: ArmRates, best: ArmRates) -> ArmRates:
        return ArmRates(*map(spanning, *map(structs.astuple, (own, own, best))))

    arms = (
        structs.replace(
            arm,
            observed=spanning(arm.observed, arm.observed, best.observed),
            observations=arm.observations and rates(arm.observations, best.observations or arm.observations),
        )
        for arm, best in zip(result.arms, (for_baseline.arms[0], *for_others.arms[1:]), strict=True)
    )

    def comparison(own: ArmComparison, least: ArmComparison, most: ArmComparison) -> ArmComparison:
        agree = least.gain.value * most.gain.value > 0
        own = structs.replace(
            own,
            gain=spanning(own.gain, least.gain, most.gain),
            p_value=max(least.p_value, most.p_value) if agree else 1.0,
            most_lost=least.most_lost,
        )
        if own.success_gain is None or least.success_gain is None or most.success_gain is None:
            return own
        agree = least.success_gain.value * most.success_gain.value > 0
        return structs.replace(
            own,
            success_gain=spanning(own.success_gain, least.success_gain, most.success_gain),
            mcnemar_p_value=max(least.mcnemar_p_value or 0.0, most.mcnemar_p_value or 0.0) if agree else 1.0,
        )

    comparisons = map(comparison, result.comparisons, for_baseline.comparisons, for_others.comparisons)
    return structs.replace(result, arms=tuple(arms), comparisons=tuple(comparisons))


def _compared(
    frozen: StoredForecast, episodes: Sequence[Sequence[ArmRun]], spent: Spent, cases: Sequence[int] | None
) -> TrialResult:
    """Compare arms whose runs have no undecided step."""
    won, right, scored, met_window, score, _ = np.array(episodes, dtype=float).T
    cluster = np.unique(range(len(episodes)) if cases is None else cases, return_inverse=True)[1]
    by_case, repeats = partial(np.bincount, cluster), np.bincount(cluster)

    def in_objective(rates: ArmRates) -> Estimate:
        return rates.step_accuracy if frozen.counts_steps else rates.success

    def arm(place: int) -> TrialArm:
        rates = rates_of_success(clustered_rate(by_case(won[place]), repeats).rate, frozen.depth)
        if scored[place].any():
            rates = ArmRates(
                rates.success, clustered_rate(by_case(right[place]), by_case(scored[place])).rate
            )
        if frozen.score_range:
            mean = paired_comparison(by_case(score[place]), repeats).gain
            return TrialArm(
                policy=frozen.policies[place],
                forecast=frozen.rates[place],
                observed=structs.replace(mean, low=max(mean.low or 0.0, 0.0)),
                episodes=len(episodes),
                forecasts=None,
                observations=None,
                met_window=int(met_window[place].sum()),
            )
        return TrialArm(
            policy=frozen.policies[place],
            forecast=in_objective(frozen.forecasts[place]),
            observed=in_objective(rates),
            episodes=len(episodes),
            forecasts=frozen.forecasts[place],
            observations=rates,
            met_window=int(met_window[place].sum()),
        )

    def against_baseline(place: int) -> ArmComparison:
        lead = won[place] - won[0]
        only_new, only_old = int((lead > 0).sum()), int((lead < 0).sum())
        success = judged = paired_comparison(by_case(lead), repeats)
        if frozen.counts_steps:
            shares, steps = right / np.maximum(scored, 1), (scored[place] + scored[0]) / 2
            judged = paired_comparison(by_case(steps * (shares[place] - shares[0])), by_case(steps))
        elif frozen.score_range:
            judged = paired_comparison(by_case(score[place] - score[0]), repeats)
        return ArmComparison(
            arm=place,
            gain=judged.gain,
            p_value=judged.p_value,
            most_lost=max(0.0, -(judged.gain.low or 0.0)),
            success_gain=None if frozen.score_range else success.gain,
            mcnemar_p_value=None if frozen.score_range else mcnemar(only_new, only_old),
            only_arm_succeeded=only_new,
            only_baseline_succeeded=only_old,
        )

    places = range(len(frozen.policies))
    return TrialResult(
        depth=frozen.depth,
        objective=frozen.objective,
        counts_steps=frozen.counts_steps,
        check=frozen.check,
        frozen_at=frozen.frozen_at,
        target=frozen.target,
        of_agent=frozen.agent is not None,
        arms=tuple(map(arm, places)),
        comparisons=tuple(map(against_baseline, places[1:])),
        spent=spent,
        warnings=(),
    )


def in_scores(trial: TrialResult, scores: ScoreRange) -> TrialResult:
    arms = (
        structs.replace(arm, forecast=scores.score(arm.forecast), observed=scores.score(arm.observed))
        for arm in trial.arms
    )
    gains = (
        structs.replace(
            each, gain=scores.difference(each.gain), most_lost=(each.most_lost or 0) * scores.width
        )
        for each in trial.comparisons
    )
    return structs.replace(
        trial,
        objective="score",
        check="score",
        arms=tuple(arms),
        comparisons=tuple(gains),
        target=trial.target and scores.low + trial.target * scores.width,
        score_range=scores,
    )
