"""The summary of a trial: its forecasts beside what happened, whoever ran the episodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate, Objective
from handofftax.core.policy import Policy
from handofftax.inference.estimate.proportions import clustered_rate, mcnemar, paired_comparison
from handofftax.jobs.results import ArmComparison, ArmRates, TrialArm, TrialResult
from handofftax.jobs.study import Study
from handofftax.jobs.study.grades import RunGrades


class Frozen(Struct, frozen=True, kw_only=True):
    """What is stored before a trial's first call. The first policy is the baseline."""

    number: int
    depth: int
    objective: Objective
    counts_steps: bool
    check: str
    policies: tuple[Policy, ...]
    forecasts: tuple[ArmRates, ...]
    tokens_per_episode: int = 0
    """Forecast, for all arms together."""
    calibration_calls: int = 0
    frozen_at: str
    warnings: tuple[Caveat, ...] = ()
    early: tuple[Frozen, ...] = ()
    """The forecasts for the same runs' first steps, the fewest first."""


def stored_trials(study: Study, config: str) -> list[TrialResult]:
    """Each trial that has a result, oldest first."""
    return [msgspec.convert(body, TrialResult) for body in study.all(f"{config}/trial/result").values()]


class ArmRun(NamedTuple):
    """One episode on one arm."""

    succeeded: bool
    right: int = 0
    scored: int = 0
    met_window: bool = False

    @classmethod
    def of(cls, outcome: RunGrades, length: int) -> ArmRun:
        """The steps that the window made impossible count as wrong."""
        met_window = outcome.ending == "window"
        unreached = (length - outcome.steps) * met_window
        return cls(outcome.succeeded, outcome.scored - outcome.failed, outcome.scored + unreached, met_window)


def rates_of_success(success: Estimate, depth: int) -> ArmRates:
    """Where steps are not graded, their accuracy is the one that would give this success."""
    ends = (success.value, success.low or 0.0, success.high or 0.0)
    return ArmRates(success, Estimate(*(end ** (1 / depth) for end in ends)))


def summarise(
    frozen: Frozen,
    episodes: Sequence[Sequence[ArmRun]],
    spent: Spent,
    warnings: Iterable[Caveat],
    cases: Sequence[int] | None = None,
) -> TrialResult:
    """`episodes` holds, for each, its run on every arm. Episodes of one case are one cluster."""
    won, right, scored, met_window = np.array(episodes, dtype=float).T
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
        return ArmComparison(
            arm=place,
            gain=judged.gain,
            p_value=judged.p_value,
            success_gain=success.gain,
            mcnemar_p_value=mcnemar(only_new, only_old),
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
        arms=tuple(map(arm, places)),
        comparisons=tuple(map(against_baseline, places[1:])),
        spent=spent,
        warnings=(*frozen.warnings, *warnings),
    )
