"""Which threshold is best for recorded runs, given a curve: at one tax, and as a function of the tax."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from msgspec import Struct
from scipy.special import logsumexp

from handofftax.core.estimates import Estimate
from handofftax.inference.plan.results import estimates
from handofftax.inference.plan.thresholds import Histories
from handofftax.inference.profile import CurveDraws, Floats

_TAXES = np.geomspace(1e-4, 5.0, 218)
_NEGLIGIBLE = 1e-3
"""In log success: a handoff has to gain a thousandth of the success that there is."""
_PATHS = 1000
_STEPS_THAT_VARY = 300


class Rule(Struct, frozen=True, kw_only=True):
    """The best threshold while a handoff costs under `max_tax`, and over that of the rule before."""

    compact_at_tokens: int
    max_tax: float
    points: float
    """The same as points of success lost, from certain success, to one handoff."""


class Replays:
    """Every run under every threshold. None, the first of them, is never compacting."""

    def __init__(
        self, histories: Histories, curve: CurveDraws, thresholds: Sequence[int], note_tokens: int
    ) -> None:
        self.thresholds: list[int | None] = [None, *thresholds]
        runs = len(histories.firsts)
        losses, counts = [], []
        for threshold in self.thresholds:
            loads, handoffs = histories.replay(threshold, note_tokens)
            losses.append(_knot_weights(curve.knots, loads, histories.run, runs) @ curve.loss.T)
            counts.append(np.bincount(histories.run, handoffs, runs))
        self._loss, self._handoffs = np.array(losses), np.array(counts)
        self._log_success = logsumexp(-self._loss, axis=2)

    def best(self, tax: float) -> int | None:
        """Of thresholds that do about equally well, the highest."""
        scores = np.asarray(logsumexp(self._log_success - tax * self._handoffs, axis=1))
        good = np.flatnonzero(scores >= scores.max() - _NEGLIGIBLE)
        return self.thresholds[0 if good[0] == 0 else int(good[-1])]

    def rules(self) -> list[Rule]:
        rules = []
        for threshold, taxes in groupby(_TAXES.tolist(), self.best):
            if threshold is None:
                break
            tax = float(f"{max(taxes):.2g}")
            rules.append(
                Rule(compact_at_tokens=threshold, max_tax=tax, points=round(-100 * float(np.expm1(-tax)), 2))
            )
        return rules

    def success(self, tax: float) -> dict[int | None, Estimate]:
        draws = np.exp(-self._loss - tax * self._handoffs[:, :, None]).mean(axis=1)
        return dict(zip(self.thresholds, estimates(draws.T), strict=True))


def averaged_over_steps(
    curve: CurveDraws, first_load: float, growth: Floats, rng: np.random.Generator
) -> CurveDraws:
    """The curve that equal steps would need in order to lose what steps of these sizes lose on this one.

    Where a curve bends, its mean over the loads that step t may have is not its value at their mean.
    """
    step = float(growth.mean())
    if step <= 0 or growth.std() < 0.05 * step:
        return curve
    walks = rng.choice(growth, size=(_PATHS, _STEPS_THAT_VARY)).cumsum(axis=1)
    steps = np.unique(np.geomspace(1, _STEPS_THAT_VARY, 60).round().astype(int))
    means = first_load + step * steps
    loads = walks[:, steps - 1] - walks[:, steps - 1].mean(axis=0) + means
    weights = _knot_weights(curve.knots, loads.ravel(), np.tile(np.arange(len(steps)), _PATHS), len(steps))
    lighter = np.append(curve.knots[curve.knots < first_load], first_load)
    heavier = curve.knots[curve.knots > means[-1]]
    loss = [curve(lighter), curve.loss @ weights.T / _PATHS, curve(heavier)]
    return CurveDraws(np.concatenate([lighter, means, heavier]), np.concatenate(loss, axis=1))


def _knot_weights(knots: Floats, loads: Floats, group: np.typing.NDArray[np.int64], groups: int) -> Floats:
    """Groups by knots: a group's total loss is this times the loss at the knots."""
    place = np.interp(loads, knots, np.arange(len(knots)))
    below = place.astype(np.int64)
    above = np.minimum(below + 1, len(knots) - 1)
    cells, size = group * len(knots), groups * len(knots)
    weights = np.bincount(cells + below, 1 - (place - below), size) + np.bincount(
        cells + above, place - below, size
    )
    return np.asarray(weights.reshape(groups, len(knots)), dtype=np.float64)
