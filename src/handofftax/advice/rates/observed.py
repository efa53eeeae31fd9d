"""Failure against load, against thinking, and between two arms, from trials that someone else ran."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from msgspec import Struct
from numpy.typing import NDArray

from handofftax.advice.profile import CurveDraws, Floats
from handofftax.advice.rates.proportions import ClusteredRate, clustered_rate, paired_comparison, wilson
from handofftax.core.estimates import Estimate

Codes = NDArray[np.integer]

EFFORTS = ("none", "off", "minimal", "low", "medium", "high", "xhigh", "max")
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
class FallingFailure:
    """Two points of a curve at which failure is lower at the heavier load."""

    lighter: Point
    heavier: Point
    beyond_chance: bool


def failure_rate(failures: Floats, count: Floats, problems: Codes | None) -> ClusteredRate:
    """Estimate failure from rows of trials.

    The trials count as independent if they are all of one problem, or if their problems are unknown.
    """
    if problems is None or problems.min() == problems.max():
        total = float(count.sum())
        return ClusteredRate(wilson(float(failures.sum()), total), total)
    return clustered_rate(np.bincount(problems, failures), np.bincount(problems, count))


def observed_curve(
    loads: Floats, failures: Floats, count: Floats, problems: Codes | None, bins: int | None = None
) -> list[Point]:
    """Return one point for each level where loads were set at levels, or else for bins of equal size."""
    return binned_points(_bin_starts(loads, count, problems, bins), loads, failures, count, problems)


def binned_points(
    starts: Floats, loads: Floats, failures: Floats, count: Floats, problems: Codes | None
) -> list[Point]:
    """Return one point for each bin that holds a row."""
    which = np.searchsorted(starts, loads, side="right")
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
    """Return where each level starts, if the loads lie at a few levels or in tight groups around them."""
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


def largest_fall(points: Sequence[Point]) -> FallingFailure | None:
    """Return the clearest fall, if it is beyond chance or large enough to catch the eye."""
    rates, worth = _rates(points)
    angles = np.arcsin(np.sqrt(rates))
    lighter, heavier = np.triu_indices(len(points), 1)
    if not len(lighter):
        return None
    z = 2 * (angles[lighter] - angles[heavier]) / np.sqrt(1 / worth[lighter] + 1 / worth[heavier])
    pair = int(z.argmax())
    beyond_chance = bool(scipy.special.ndtr(-z[pair]) * len(z) < 0.025)
    if beyond_chance or rates[lighter[pair]] - rates[heavier[pair]] >= _LARGE_FALL:
        return FallingFailure(points[lighter[pair]], points[heavier[pair]], beyond_chance)
    return None


def curve_draws(points: Sequence[Point], draws: int, rng: np.random.Generator) -> CurveDraws:
    """Draw curves that the points allow: rising unless they refute it, and flat as often as they suggest."""

    rates, worth = _rates(points)
    loads = np.array([point.load for point in points], dtype=np.float64)
    failure = rng.beta(rates * worth + 0.5, (1 - rates) * worth + 0.5, size=(draws, len(points)))
    fall = largest_fall(points)
    if not (fall and fall.beyond_chance):
        failure = np.array([scipy.optimize.isotonic_regression(row, weights=worth).x for row in failure])
        # Forcing noise to rise makes a slope of it, so that a flat curve needs weight of its own.
        flat = rng.random(draws) < _chance_flat(rates, worth)
        failure[flat] = rng.beta(rates @ worth + 0.5, (1 - rates) @ worth + 0.5, size=(flat.sum(), 1))
    return CurveDraws(loads, -np.log1p(-np.minimum(failure, 1 - 1e-9)))


def _chance_flat(rates: Floats, worth: Floats) -> float:
    """Return the chance that the curve is flat, from even odds and the Bayes factor against a step up."""
    mean, total = rates @ worth / worth.sum(), worth.sum()
    below = np.cumsum(worth)[:-1]
    excess = -np.cumsum((rates - mean) * worth)[:-1]
    z = excess / np.sqrt(max(mean * (1 - mean), 1e-12) * below * (1 - below / total))
    shrunk = z * np.sqrt(_LIKELY_TREND / (1 + _LIKELY_TREND))
    rising = shrunk**2 / 2 + scipy.special.log_ndtr(shrunk) + np.log(2 / np.sqrt(1 + _LIKELY_TREND))
    return float(scipy.special.expit(np.log(len(z)) - scipy.special.logsumexp(rising))) if len(z) else 1.0


def _rates(points: Sequence[Point]) -> tuple[Floats, Floats]:
    return np.array([point.failure.value for point in points]), np.array(
        [point.independent for point in points]
    )


class ThinkingPoint(Struct, frozen=True, kw_only=True):
    budget: int | str
    """Tokens, or the name of an effort."""
    failure: Estimate
    observations: int
    failures: int


def thinking_curve(
    budgets: Sequence[int | str], which: Codes, failures: Floats, count: Floats, problems: Codes | None
) -> list[ThinkingPoint]:
    """Return the failure at each thinking budget. Row n was run at `budgets[which[n]]`."""
    points = []
    for number, budget in enumerate(budgets):
        rows = which == number
        if rows.any():
            points.append(
                _at_budget(budget, failures[rows], count[rows], None if problems is None else problems[rows])
            )
    return sorted(points, key=lambda point: _rank(point.budget))


def cutoff_curve(
    spent: Floats, failures: Floats, count: Floats, problems: Codes | None
) -> list[ThinkingPoint]:
    """Return the failure at each limit on tokens, if every reply that passed it were stopped and so wrong.

    A model that is told its budget may do better than this, so it is a bound and not a thinking curve.
    """
    least, most = np.quantile(spent, 0.05), spent.max()
    limits = [125 * 2**power for power in range(30)]
    within = [limit for limit in limits if least <= limit < 2 * max(most, limits[0])]
    return [_at_budget(limit, np.where(spent <= limit, failures, count), count, problems) for limit in within]


def _at_budget(budget: int | str, failures: Floats, count: Floats, problems: Codes | None) -> ThinkingPoint:
    failure, _ = failure_rate(failures, count, problems)
    return ThinkingPoint(
        budget=budget, failure=failure, observations=int(count.sum()), failures=int(failures.sum())
    )


def _rank(budget: int | str) -> tuple[float, str]:
    if isinstance(budget, int):
        return len(EFFORTS) + budget, ""
    return (EFFORTS.index(budget), "") if budget in EFFORTS else (np.inf, budget)


class ObservedComparison(Struct, frozen=True, kw_only=True):
    model: str
    arm: str
    baseline: str
    pairs: int
    """Problems that both ran."""
    gain: Estimate
    """The gain in the share solved, over the pairs."""
    p_value: float
    """Exact McNemar; a paired permutation test where a problem has several trials."""
    both: int | None
    only_arm: int | None
    only_baseline: int | None
    neither: int | None
    """These four are None where a problem has several trials."""
    problems: int
    """All that are known, whichever arm ran them."""
    gain_missing_as_failed: float
    """The gain over all problems, where a missing run counts as a failure."""
    cost_change: Estimate | None
    """The change in cost over the pairs, as a share of the baseline's."""


@dataclass(frozen=True)
class ByProblem:
    """An arm's means for each problem; NaN where it has none."""

    success: Floats
    cost: Floats

    @classmethod
    def of(cls, problems: Codes, size: int, failures: Floats, count: Floats, cost: Floats) -> ByProblem:
        trials = np.bincount(problems, count, size)
        trials[trials == 0] = np.nan
        solved = np.bincount(problems, count - failures, size)
        return cls(solved / trials, np.bincount(problems, cost * count, size) / trials)


def compare(
    new: ByProblem, old: ByProblem, *, model: str, arm: str, baseline: str
) -> ObservedComparison | None:
    """Compare two arms on the problems that they share, or return None if those are fewer than two."""
    paired = ~np.isnan(new.success + old.success)
    pairs = int(paired.sum())
    if pairs < 2:
        return None
    ours, theirs = new.success[paired], old.success[paired]
    both = only_new = only_old = neither = None
    if np.isin([ours, theirs], (0, 1)).all():
        neither, only_old, only_new, both = np.bincount((2 * ours + theirs).astype(int), minlength=4).tolist()
    gain, p_value = paired_comparison(ours - theirs)
    return ObservedComparison(
        model=model,
        arm=arm,
        baseline=baseline,
        pairs=pairs,
        gain=gain,
        p_value=p_value,
        both=both,
        only_arm=only_new,
        only_baseline=only_old,
        neither=neither,
        problems=len(paired),
        gain_missing_as_failed=float(np.nansum(new.success) - np.nansum(old.success)) / len(paired),
        cost_change=_cost_change(new.cost, old.cost),
    )


def _cost_change(new: Floats, old: Floats) -> Estimate | None:
    known = ~np.isnan(new + old)
    new, old = new[known], old[known]
    if len(old) < 2 or old.sum() <= 1e-12 or new.sum() <= 1e-12:
        return None
    # On the log of the ratio, since costs are skewed and cannot fall by more than all.
    ratio = float(new.sum() / old.sum())
    error = np.std(new / new.mean() - old / old.mean(), ddof=1) / np.sqrt(len(old))
    spread = float(np.exp(min(scipy.special.stdtrit(len(old) - 1, 0.975) * error, 50)))
    return Estimate(ratio - 1, ratio / spread - 1, ratio * spread - 1)
