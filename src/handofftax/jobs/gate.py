"""A trial as a gate for CI: whether new episodes bear out a forecast, and how small a fall it can see."""

import math

from handofftax.core.estimates import Estimate
from handofftax.inference.estimate.proportions import Z
from handofftax.jobs.results import REFUTING, GateOutcome, TrialResult

FALL = 0.10
"""By default a gate buys the episodes that would catch a fall of this much."""
_FEWEST_EPISODES, _MOST_EPISODES = 50, 400
_FOUR_IN_FIVE = 0.84


def least_fall(forecast: Estimate, trials: float) -> float:
    """The smallest that so many independent trials catch four times in five. The forecast's doubt counts."""
    doubt = (forecast.value - (forecast.low or 0)) / Z
    for points in range(1, 100):
        rate = max(forecast.value - points / 100, 0.01)
        if points / 100 >= (REFUTING + _FOUR_IN_FIVE) * math.sqrt(doubt**2 + rate * (1 - rate) / trials):
            return points / 100
    return 1.0


def episodes_wanted(forecast: Estimate, trials_an_episode: float) -> int:
    counts = range(_FEWEST_EPISODES, _MOST_EPISODES, 10)
    return next((n for n in counts if least_fall(forecast, n * trials_an_episode) <= FALL), _MOST_EPISODES)


def gate_of(trial: TrialResult, trials_an_episode: float) -> GateOutcome:
    return GateOutcome(
        passed=not any(arm.refuted or arm.misses(trial.target) for arm in trial.arms),
        detectable=max(least_fall(arm.forecast, arm.episodes * trials_an_episode) for arm in trial.arms),
    )
