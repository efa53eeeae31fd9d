"""A trial as a gate for CI: whether new episodes bear out a forecast, and how small a fall it can see.

The gate fails closed. It passes only if every episode ran, nearly every outcome was graded, and the forecast
and the target hold even when each outcome without a grade is taken as a failure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from handofftax.advice.rates.proportions import Z
from handofftax.advice.trial_results import REFUTING, GateOutcome, TrialArm, TrialResult
from handofftax.core.estimates import Estimate

FALL = 0.10
"""By default a gate buys the episodes that would catch a fall of this much."""
MOST_LOST = 0.05
"""A gate fails if more than this share of its outcomes have no grade, or of its runs break off."""
STARTS_ANEW = "A gate does not resume: the next one buys all its episodes anew."

_FEWEST_EPISODES, _MOST_EPISODES = 50, 400
_FOUR_IN_FIVE = 0.84


@dataclass(frozen=True, kw_only=True)
class GateEvidence:
    """How much of what a gate asked for it got."""

    episodes_asked: int
    episodes_ended: int
    independent_trials: float
    """The number of independent trials that the graded outcomes of one arm are worth."""
    outcomes: int
    """The replies, or the runs of an agent, that should each have had a grade."""
    ungraded: int
    worst_case: Sequence[TrialArm]
    """The arms as they would be if every outcome without a grade were a failure."""
    crashed: int = 0
    """The runs that crashed twice. Like those that met the window, they already count as failures."""


def least_fall(forecast: Estimate, trials: float) -> float:
    """Return the smallest fall that this many independent trials catch four times in five.

    The uncertainty of the forecast counts too.
    """
    if trials <= 0:
        return 1.0
    doubt = (forecast.value - (forecast.low or 0)) / Z
    for points in range(1, 100):
        rate = max(forecast.value - points / 100, 0.01)
        if points / 100 >= (REFUTING + _FOUR_IN_FIVE) * math.sqrt(doubt**2 + rate * (1 - rate) / trials):
            return points / 100
    return 1.0


def episodes_wanted(forecast: Estimate, trials_an_episode: float) -> int:
    counts = range(_FEWEST_EPISODES, _MOST_EPISODES, 10)
    return next((n for n in counts if least_fall(forecast, n * trials_an_episode) <= FALL), _MOST_EPISODES)


def judge_gate(trial: TrialResult, evidence: GateEvidence) -> GateOutcome:
    """Decide whether the gate passes. Forecasts, observations and the target must all be shares."""
    lacking = _lack_of_evidence(evidence)
    reason = lacking or _broken_runs(trial, evidence)
    holds = _holds(trial.arms, trial.target)
    if holds and not reason and not _holds(evidence.worst_case, trial.target):
        lacking = reason = (
            f"{evidence.ungraded:,} of {evidence.outcomes:,} outcomes got no grade, and the gate would pass "
            "only if those were right."
        )
    return GateOutcome(
        passed=holds and not reason,
        detectable=max(least_fall(arm.forecast, evidence.independent_trials) for arm in trial.arms),
        conclusive=not lacking,
        reason=reason,
    )


def _holds(arms: Sequence[TrialArm], target: float | None) -> bool:
    return not any(arm.refuted or arm.misses(target) for arm in arms)


def _lack_of_evidence(evidence: GateEvidence) -> str:
    if (ended := evidence.episodes_ended) < evidence.episodes_asked:
        return (
            f"The budget ran out after {ended:,} of {evidence.episodes_asked:,} episodes, so give a larger "
            f"one. {STARTS_ANEW}"
        )
    if evidence.ungraded > MOST_LOST * evidence.outcomes:
        return f"{evidence.ungraded:,} of {evidence.outcomes:,} outcomes got no grade, and may be wrong."
    return ""


def _broken_runs(trial: TrialResult, evidence: GateEvidence) -> str:
    runs, met_window = sum(arm.episodes for arm in trial.arms), sum(arm.met_window for arm in trial.arms)
    if evidence.crashed + met_window <= MOST_LOST * runs:
        return ""
    counts = {"crashed twice": evidence.crashed, "met the context window": met_window}
    causes = " and ".join(f"{count:,} {cause}" for cause, count in counts.items() if count)
    return f"Of {runs:,} runs, {causes}. A gate allows that in at most {MOST_LOST:.0%} of its runs."
