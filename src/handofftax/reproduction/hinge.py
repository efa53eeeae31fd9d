"""Section 9's fits to a curve measured at a few loads: a weighted line, and a weighted hinge."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from handofftax.advice.profile import Floats

_KNEES = 321
_SCORING_ROUNDS = 25


class Hinge(NamedTuple):
    """The curve `g = g0 + slope·max(0, c - knee)`, with one value for each row of counts."""

    g0: Floats
    knee: Floats
    slope: Floats


def _losses_and_weights(failures: ArrayLike, trials: ArrayLike) -> tuple[Floats, Floats]:
    """Return each loss `g = -ln(1 - ε)` and its weight, which is its precision, `n(1 - ε)/ε`.

    A rate of 0 or 1 counts as half a call away from it, or its weight or its loss would be infinite.
    """
    calls = np.maximum(np.asarray(trials, dtype=float), 1)
    rate = np.minimum(np.asarray(failures), calls - 0.5) / calls
    return -np.log1p(-rate), np.asarray(trials) * (1 - rate) / np.maximum(rate, 0.5 / calls)


def _line(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Fit a line by weighted least squares along the last axis, which is kept."""

    def mean(values: Floats) -> Floats:
        return np.asarray((weights * values).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True))

    centred = x - mean(x)
    spread = mean(centred**2)
    slope = mean(centred * y) / np.where(spread > 1e-9, spread, np.inf)
    return mean(y) - slope * mean(x), slope


def fit_line(loads: ArrayLike, failures: ArrayLike, trials: ArrayLike) -> tuple[Floats, Floats]:
    """Return the intercept and slope of g. Counts have loads on their last axis."""
    intercept, slope = _line(np.asarray(loads, dtype=float), *_losses_and_weights(failures, trials))
    return intercept[..., 0], slope[..., 0]


def fit_hinge(
    loads: ArrayLike,
    failures: ArrayLike,
    trials: ArrayLike,
    *,
    knees: ArrayLike | None = None,
    likelihood: bool = False,
) -> Hinge:
    """Fit a hinge over a grid of knees, by weighted least squares on g or by binomial likelihood.

    The grid runs from 0 to the last load but one, rounded up: the data cannot place a knee beyond that.
    """
    at = np.asarray(loads, dtype=float)
    grid = np.linspace(0, _rounded_up(np.sort(at)[-2]), _KNEES) if knees is None else np.asarray(knees, float)
    beyond = np.maximum(0.0, at - grid[:, None])
    wrong, calls = (np.asarray(counts, dtype=float)[..., None, :] for counts in (failures, trials))
    losses, weights = _losses_and_weights(wrong, calls)
    g0, slope = _line(beyond, losses, weights)
    misfit = weights * (losses - g0 - slope * beyond) ** 2
    for _ in range(_SCORING_ROUNDS if likelihood else 0):
        fitted = np.maximum(g0 + slope * beyond, 1e-9)
        rate = -np.expm1(-fitted)
        misfit = (calls - wrong) * fitted - wrong * np.log(rate)
        g0, slope = _line(beyond, fitted + (wrong / calls - rate) / (1 - rate), calls * (1 - rate) / rate)
    best = misfit.sum(-1).argmin(-1)
    g0, slope = (np.take_along_axis(part[..., 0], best[..., None], -1)[..., 0] for part in (g0, slope))
    return Hinge(g0, grid[best], slope)


def _rounded_up(load: float) -> float:
    """Round a load up to two significant figures."""
    unit = 10 ** (np.floor(np.log10(max(load, 10))) - 1)
    return float(np.ceil(load / unit) * unit)
