"""What runs show by themselves, with no curve and no prior: the ground for a claim that a policy is no worse.

The bound is Gaffke's (2005): a Bayesian bootstrap of the values, with one more value at the worst that is
possible. On pass or fail it is Clopper and Pearson's, and on many values it is the usual normal one. So it
holds on few runs, and on runs that have all been alike so far.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from handofftax.advice.profile import Floats, Ints
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.routes.agent.estimate.runs import ObservedRun

_DRAWS = 8000
_GRID = 1000
"""Values are rounded to it, so that equal ones can share a draw."""

# The bound lies about this far below the mean, at a level near 4%. These only plan: they never judge.
_ERRORS, _UNSEEN = 1.75, 2.2
_FOUR_TIMES_IN_FIVE = 0.84


@dataclass(frozen=True, eq=False)
class BoundedValues:
    """Values that cannot be below `worst` or above 1, and the case that each came from."""

    values: Floats
    cases: Ints
    worst: float = 0.0

    @cached_property
    def _lower(self) -> Floats:
        return self._draws(self.worst)

    @cached_property
    def _upper(self) -> Floats:
        return self._draws(1.0)

    def _draws(self, unseen: float) -> Floats:
        """Draw the mean in two rows, one taking the runs as independent and one the cases.

        The more cautious counts.
        """
        rng, case = np.random.default_rng(0), np.unique(self.cases, return_inverse=True)[1]
        groupings = [np.arange(len(case))] + ([case] if len(set(case)) < len(case) else [])
        rows = []
        for group in groupings:
            sizes = np.bincount(group)
            means = np.rint(_GRID * np.bincount(group, self.values) / np.maximum(sizes, 1)) / _GRID
            kinds, counts = np.unique(np.column_stack([means, sizes]), axis=0, return_counts=True)
            weights = rng.standard_gamma([*counts, 1], (_DRAWS, len(counts) + 1)) * [*kinds[:, 1], 1]
            rows.append(weights @ [*kinds[:, 0], unseen] / weights.sum(axis=1))
        return np.array(rows)

    def doubt(self, least: float) -> float:
        """Return the one-sided p-value against a true mean of `least` or less."""
        return float(((self._lower <= least).sum(axis=1).max() + 1) / (_DRAWS + 1))

    def least(self, level: float) -> float:
        """Return a bound that the true mean lies below with a chance of only `level`."""
        return float(np.quantile(self._lower, level, axis=1).min())

    @property
    def mean(self) -> Estimate:
        value, high = float(self.values.mean()), float(np.quantile(self._upper, 0.975, axis=1).max())
        return Estimate(value, min(self.least(0.025), value), max(high, value))

    @property
    def p_value(self) -> float:
        """The two-sided p-value against a true mean of zero."""
        above = float(((self._upper >= 0).sum(axis=1).max() + 1) / (_DRAWS + 1))
        return min(1.0, 2 * min(self.doubt(0.0), above))


def leads_over(
    baseline: Policy, results: Sequence[ObservedRun], shares: Floats
) -> dict[Policy, BoundedValues]:
    """Return each other policy's leads: its nth run on a case, less the baseline's nth run on that case."""
    cells: dict[Policy, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result, share in zip(results, shares.tolist(), strict=True):
        cells[result.policy][result.case].append(share)
    theirs, found = cells.pop(baseline, {}), {}
    for policy, own in cells.items():
        pairs = [
            (first - second, case)
            for case, runs in own.items()
            for first, second in zip(runs, theirs.get(case, ()), strict=False)
        ]
        if pairs:
            leads, cases = np.array(pairs).T
            found[policy] = BoundedValues(leads, cases.astype(np.int64), worst=-1.0)
    return found


def caution(variance: ArrayLike, pairs: ArrayLike) -> Floats:
    """Return about how far below the mean lead the bound will lie, given the variance of one lead."""
    count = np.maximum(pairs, 1.0)
    return np.asarray(np.sqrt(_ERRORS**2 * np.asarray(variance) / count + (_UNSEEN / count) ** 2) + 1 / count)


def pairs_needed(variance: float, room: float) -> int | None:
    """Return the pairs needed to show, four times in five, a lead that has this `room` above the margin."""
    counts = np.geomspace(2, 1e6, 1500)
    enough = caution(variance, counts) + _FOUR_TIMES_IN_FIVE * np.sqrt(variance / counts) <= room
    return math.ceil(counts[enough.argmax()]) if enough.any() else None
