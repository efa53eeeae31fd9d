"""Failure against load, from trials that someone else ran."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy import special

from handofftax.core.estimates import Estimate
from handofftax.inference.estimate.proportions import ClusteredRate, clustered_rate, wilson
from handofftax.inference.profile import CurveDraws, Floats

Codes = NDArray[np.integer]

MOST_LEVELS = 24
_MOST_BINS = 12
_PROBLEMS_A_BIN = 50
_LARGE_FALL = 0.2
_LIKELY_TREND = 10.0
"""The squared z that a curve which does rise is expected to show."""


class Point(Struct, frozen=True, kw_only=True):
    load: int
    """The mean of the bin."""
    failure: Estimate
    observations: int
    failures: int
    min_load: int
    max_load: int
    independent: float
    """How many independent trials the observations are worth."""


@dataclass(frozen=True)
class Fall:
    """Failure is lower at a heavier load."""

    lighter: Point
    heavier: Point
    beyond_chance: bool


def failure_rate(failures: Floats, count: Floats, problems: Codes | None) -> ClusteredRate:
    """From rows of trials. Those of a single problem, or of none that is known, count as independent."""
    if problems is None or problems.min() == problems.max():
        total = float(count.sum())
        return ClusteredRate(wilson(float(failures.sum()), total), total)
    return clustered_rate(np.bincount(problems, failures), np.bincount(problems, count))


def observed_curve(
    loads: Floats, failures: Floats, count: Floats, problems: Codes | None, bins: int | None = None
) -> list[Point]:
    """One point a level where loads were set at levels, and else bins of equally many problems."""
    which = np.searchsorted(_bin_starts(loads, count, problems, bins), loads, side="right")
    points = []
    for number in np.unique(which):
        rows = which == number
        failure, worth = failure_rate(
            failures[rows], count[rows], None if problems is None else problems[rows]
        )
        points.append(
            Point(
                load=round(np.average(loads[rows], weights=count[rows])),
                failure=failure,
                observations=int(count[rows].sum()),
                failures=int(failures[rows].sum()),
                min_load=round(loads[rows].min()),
                max_load=round(loads[rows].max()),
                independent=worth,
            )
        )
    return points


def _bin_starts(loads: Floats, count: Floats, problems: Codes | None, bins: int | None) -> Floats:
    levels, level = np.unique(loads.round(), return_inverse=True)
    if problems is None:
        weights = np.bincount(level, count)
    else:
        weights = np.bincount(
            np.unique(problems.astype(np.int64) * len(levels) + level) % len(levels)
        ).astype(float)
    if bins is None:
        starts = _designed_levels(levels, np.bincount(level, count).astype(float))
        if starts is not None:
            return starts - 0.5
        bins = int(np.clip(weights.sum() // _PROBLEMS_A_BIN, 1 + (count.sum() >= 10), _MOST_BINS))
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    return np.asarray(levels[np.flatnonzero(np.diff((middles * bins).astype(int), prepend=-1))] - 0.5)


def _designed_levels(levels: Floats, trials: Floats) -> Floats | None:
    """Where each level starts, if loads lie at a few levels or in tight groups around them."""
    if len(levels) <= MOST_LEVELS and np.median(trials) >= 5 and (np.diff(levels) > 0.02 * levels[1:]).all():
        return levels
    firsts = np.flatnonzero(np.diff(levels, prepend=-np.inf) > 0.15 * levels)
    lows, highs = levels[firsts], np.maximum.reduceat(levels, firsts)
    # Groups that are slight beside the whole range, and too small to stand alone, join the one below.
    alone = (np.add.reduceat(trials, firsts) >= 5) & (highs <= 1.15 * lows)
    far = np.diff(lows, prepend=-np.inf) > 0.02 * levels[-1]
    firsts = firsts[far | (alone & np.roll(alone, 1))]
    lows, highs = levels[firsts], np.maximum.reduceat(levels, firsts)
    tight = highs - lows <= np.maximum(0.15 * lows, 0.02 * levels[-1])
    enough = np.add.reduceat(trials, firsts) >= 5
    return lows if tight.all() and enough.all() and len(firsts) <= MOST_LEVELS else None


def largest_fall(points: Sequence[Point]) -> Fall | None:
    """The clearest fall, if it is beyond chance or large enough to catch the eye."""
    rates, worth = _rates(points)
    angles = np.arcsin(np.sqrt(rates))
    lighter, heavier = np.triu_indices(len(points), 1)
    if not len(lighter):
        return None
    z = 2 * (angles[lighter] - angles[heavier]) / np.sqrt(1 / worth[lighter] + 1 / worth[heavier])
    pair = int(z.argmax())
    beyond_chance = bool(special.ndtr(-z[pair]) * len(z) < 0.025)
    if beyond_chance or rates[lighter[pair]] - rates[heavier[pair]] >= _LARGE_FALL:
        return Fall(points[lighter[pair]], points[heavier[pair]], beyond_chance)
    return None


def curve_draws(points: Sequence[Point], draws: int, rng: np.random.Generator) -> CurveDraws:
    """Curves that the points allow: rising unless they refute it, and flat as often as they suggest."""
    from scipy.optimize import isotonic_regression

    rates, worth = _rates(points)
    loads = np.array([point.load for point in points], dtype=np.float64)
    failure = rng.beta(rates * worth + 0.5, (1 - rates) * worth + 0.5, size=(draws, len(points)))
    fall = largest_fall(points)
    if not (fall and fall.beyond_chance):
        failure = np.array([isotonic_regression(row, weights=worth).x for row in failure])
        # Forcing noise to rise makes a slope of it, so that a flat curve needs weight of its own.
        flat = rng.random(draws) < _chance_flat(rates, worth)
        failure[flat] = rng.beta(rates @ worth + 0.5, (1 - rates) @ worth + 0.5, size=(flat.sum(), 1))
    return CurveDraws(loads, -np.log1p(-np.minimum(failure, 1 - 1e-9)))


def _chance_flat(rates: Floats, worth: Floats) -> float:
    """From even odds, by the Bayes factor against a step up at any one place."""
    mean, total = rates @ worth / worth.sum(), worth.sum()
    below = np.cumsum(worth)[:-1]
    excess = -np.cumsum((rates - mean) * worth)[:-1]
    z = excess / np.sqrt(max(mean * (1 - mean), 1e-12) * below * (1 - below / total))
    shrunk = z * np.sqrt(_LIKELY_TREND / (1 + _LIKELY_TREND))
    rising = shrunk**2 / 2 + special.log_ndtr(shrunk) + np.log(2 / np.sqrt(1 + _LIKELY_TREND))
    return float(special.expit(np.log(len(z)) - special.logsumexp(rising))) if len(z) else 1.0


def _rates(points: Sequence[Point]) -> tuple[Floats, Floats]:
    return np.array([point.failure.value for point in points]), np.array(
        [point.independent for point in points]
    )
