"""A trial's forecasts beside what happened."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate, Objective
from handofftax.core.policy import Policy
from handofftax.inference.estimate import proportions
from handofftax.jobs.results import ArmComparison, ArmRates, TrialArm, TrialResult
from handofftax.jobs.study import Outcome, Study


class Frozen(Struct, frozen=True, kw_only=True):
    """What is stored before a trial's first call. The first policy is the baseline."""

    number: int
    depth: int
    objective: Objective
    counts_steps: bool
    check: str
    policies: tuple[Policy, ...]
    forecasts: tuple[ArmRates, ...]
    tokens_per_episode: int
    """Forecast, for all arms together."""
    calibration_calls: int
    frozen_at: str
    warnings: tuple[Caveat, ...] = ()
    early: tuple[Frozen, ...] = ()
    """The forecasts for the same runs' first steps, the fewest first."""


def stored_trials(study: Study, config: str) -> list[TrialResult]:
    """Each trial that has a result, oldest first."""
    return [msgspec.convert(body, TrialResult) for body in study.all(f"{config}/trial/result").values()]


def compare(
    frozen: Frozen,
    episodes: Sequence[Sequence[Outcome]],
    lengths: Sequence[int],
    spent: Spent,
    warnings: Sequence[Caveat],
) -> TrialResult:
    """`episodes` holds, for each, the outcome of every arm; `lengths`, the steps that it should have had."""
    arms = list(zip(*episodes, strict=True))
    tallies = [[_steps_right(*each) for each in zip(arm, lengths, strict=True)] for arm in arms]
    observed = [
        ArmRates(
            proportions.wilson(sum(outcome.succeeded for outcome in arm), len(arm)),
            proportions.clustered_share(*zip(*tally, strict=True)),
        )
        for arm, tally in zip(arms, tallies, strict=True)
    ]

    def in_objective(rates: ArmRates) -> Estimate:
        return rates.step_accuracy if frozen.counts_steps else rates.success

    def against_baseline(arm: int) -> ArmComparison:
        pairs = [(new.succeeded, old.succeeded) for new, old in zip(arms[arm], arms[0], strict=True)]
        only_new, only_old = pairs.count((True, False)), pairs.count((False, True))
        success_gain = gain = proportions.paired_gain(only_new, only_old, len(pairs))
        mcnemar = p_value = proportions.mcnemar(only_new, only_old)
        if frozen.counts_steps:
            both = list(zip(tallies[arm], tallies[0], strict=True))
            scored = [(new[1] + old[1]) / 2 for new, old in both]
            more_right = [
                size * (new[0] / max(new[1], 1) - old[0] / max(old[1], 1))
                for size, (new, old) in zip(scored, both, strict=True)
            ]
            gain, p_value = proportions.clustered_gain(more_right, scored), proportions.sign_flip(more_right)
        return ArmComparison(
            arm=arm,
            gain=gain,
            p_value=p_value,
            success_gain=success_gain,
            mcnemar_p_value=mcnemar,
            only_arm_succeeded=only_new,
            only_baseline_succeeded=only_old,
        )

    return TrialResult(
        depth=frozen.depth,
        objective=frozen.objective,
        counts_steps=frozen.counts_steps,
        check=frozen.check,
        frozen_at=frozen.frozen_at,
        arms=tuple(
            TrialArm(
                policy=policy,
                forecast=in_objective(forecast),
                observed=in_objective(rates),
                episodes=len(episodes),
                forecasts=forecast,
                observations=rates,
                met_window=sum(outcome.ending == "window" for outcome in arm),
            )
            for policy, forecast, rates, arm in zip(
                frozen.policies, frozen.forecasts, observed, arms, strict=True
            )
        ),
        comparisons=tuple(map(against_baseline, range(1, len(arms)))),
        spent=spent,
        warnings=(*frozen.warnings, *warnings),
    )


def _steps_right(outcome: Outcome, length: int) -> tuple[int, int]:
    """Right and scored. The steps that the window made impossible count as wrong."""
    unreached = length - outcome.steps if outcome.ending == "window" else 0
    return outcome.scored - outcome.failed, outcome.scored + unreached
