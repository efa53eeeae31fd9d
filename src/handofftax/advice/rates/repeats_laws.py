"""The law of the latent failure rate, fitted to counts: as a common shock, as a beta, and of any shape.

A floor's interval holds the floors of all laws whose likelihood is near the best. With few samples a
problem, laws with very different floors fit equally well, and the interval stays wide however many
problems there are. A bootstrap of one fitted law would hide that.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray

from handofftax.core.estimates import Estimate
from handofftax.theory import Atoms

Floats = NDArray[np.float64]

_NEAR_BEST = 3.841 / 2
"""Log-likelihood within this of the best gives a 95% interval."""
_TIED = 0.02
_TINY = 1e-300
_HALF_GRID = np.sin(np.linspace(0, np.pi / 4, 40)) ** 2 * (1 - 1e-6)
RATES = np.concatenate([_HALF_GRID, 1 - _HALF_GRID[::-1]])
"""Even in the scale on which a binomial count has constant noise, with a rate just either side of ½."""
_ABOVE_HALF = RATES > 0.5


@dataclass(frozen=True)
class SampleCounts:
    """Problems grouped by their counts: `problems[n]` of them had `failures[n]` of `samples[n]` wrong."""

    failures: Floats
    samples: Floats
    problems: Floats

    @classmethod
    def of(cls, failures: NDArray[np.int64], samples: NDArray[np.int64]) -> SampleCounts:
        pairs, problems = np.unique(samples + 1j * failures, return_counts=True)
        return cls(pairs.imag, pairs.real, problems.astype(np.float64))

    def log_chance(self, rates: Floats) -> Floats:
        """Return the log-likelihood without the binomial coefficient, as counts by rates."""
        wrong, right = self.failures[:, None], (self.samples - self.failures)[:, None]
        return np.asarray(scipy.special.xlogy(wrong, rates) + scipy.special.xlog1py(right, -rates))


class ShapeFree:
    """The most likely mixture over `RATES`, by Newton steps that are each a non-negative least squares."""

    def __init__(self, tally: SampleCounts) -> None:
        self._problems = tally.problems
        log_chance = tally.log_chance(RATES)
        peaks = log_chance.max(axis=1)
        self._chance = np.exp(log_chance - peaks[:, None])
        self.weights, self._best = self._fit(tally.problems, None)
        self.log_likelihood = self._best + float(tally.problems @ peaks)

    @cached_property
    def floor(self) -> Estimate:
        low, high = self._floors_within(_NEAR_BEST)
        # Where many laws tie for the best, take the middle of their floors.
        least, most = self._floors_within(_TIED)
        value = (least + most) / 2 if most - least > 0.005 else round(self._fitted_floor, 9)
        return Estimate(float(np.clip(value, low, high)), low, high)

    @property
    def law(self) -> Atoms:
        return Atoms(RATES, self.weights)

    def draws(self, count: int, rng: np.random.Generator) -> Atoms:
        """Draw distributions by refitting to reweighted problems, each with a floor drawn by likelihood."""
        floors = np.linspace(self.floor.low or 0.0, self.floor.high or 0.0, 25)
        likelihood = np.exp([self._fit(self._problems, floor)[1] - self._best for floor in floors])
        chosen = rng.choice(floors, count, p=likelihood / likelihood.sum())
        return Atoms(RATES, np.array([self._fit(rng.gamma(self._problems), floor)[0] for floor in chosen]))

    @property
    def _fitted_floor(self) -> float:
        return float(min(self.weights[_ABOVE_HALF].sum(), 1.0))

    def _floors_within(self, drop: float) -> tuple[float, float]:
        def margin(floor: float) -> float:
            # The root of the drop is nearly linear in the floor, which the search likes.
            lost = self._best - self._fit(self._problems, floor)[1]
            return float(np.sqrt(drop) - np.sqrt(max(lost, 0.0)))

        middle = self._fitted_floor
        if margin(middle) <= 0:
            return middle, middle
        low, high = (
            end if margin(end) >= 0 else scipy.optimize.brentq(margin, middle, end, xtol=1e-7, rtol=1e-3)
            for end in (0.0, 1.0)
        )
        return float(low), float(high)

    def _fit(self, problems: Floats, floor: float | None) -> tuple[Floats, float]:
        """Return the best weights, with this much of them above ½ if a floor is given, and their
        log-likelihood.
        """
        sides = np.ones((1, len(RATES))) if floor is None else np.array([~_ABOVE_HALF, _ABOVE_HALF], float)
        masses = np.ones(1) if floor is None else np.array([1 - floor, floor])
        shares = problems / problems.sum()
        root = np.sqrt(shares)

        def score(weights: Floats) -> float:
            return float(problems @ np.log(self._chance @ weights + _TINY))

        weights = (masses / sides.sum(axis=1)) @ sides
        best = score(weights)
        for _ in range(60):
            ratios = np.minimum(self._chance / (self._chance @ weights + _TINY)[:, None], 1e9)
            # Heavy rows stand in for the constraints on the sums.
            system = np.vstack([root[:, None] * ratios, 1e4 * sides])
            aim = (
                scipy.optimize.nnls(system, np.concatenate([2 * root, 1e4 * masses]), maxiter=10_000)[0]
                + 1e-18
            )
            aim *= (masses / (sides @ aim)) @ sides
            steps = [weights + size * (aim - weights) for size in (1.0, 0.5, 0.1)]
            gain, step = max(((score(step) - best, step) for step in steps), key=lambda found: found[0])
            if gain > 0:
                weights, best = step, best + gain
            if gain < 1e-4:
                break
        return weights / weights.sum(), best


@dataclass(frozen=True)
class FamilyFit:
    """The best law of a family that is given by its failure and its correlation."""

    failure: float
    correlation: float
    floor: Estimate
    log_likelihood: float


def fit_common_shock(tally: SampleCounts) -> FamilyFit:
    def log_chance(failure: Floats, correlation: Floats) -> Floats:
        shocked = np.outer(tally.failures == tally.samples, failure) + np.outer(
            tally.failures == 0, 1 - failure
        )
        return np.asarray(
            np.logaddexp(
                np.log(correlation * shocked + _TINY), np.log1p(-correlation) + tally.log_chance(failure)
            )
        )

    return _fit_family(tally, log_chance, lambda failure, rho: rho * failure + (1 - rho) * (failure > 0.5))


def fit_beta(tally: SampleCounts) -> FamilyFit:
    wrong, right = tally.failures[:, None], (tally.samples - tally.failures)[:, None]

    def shapes(failure: Floats, correlation: Floats) -> tuple[Floats, Floats]:
        return failure * (1 / correlation - 1), (1 - failure) * (1 / correlation - 1)

    def log_chance(failure: Floats, correlation: Floats) -> Floats:
        a, b = shapes(failure, correlation)
        return np.asarray(scipy.special.betaln(a + wrong, b + right) - scipy.special.betaln(a, b))

    return _fit_family(
        tally, log_chance, lambda *moments: np.asarray(scipy.special.betaincc(*shapes(*moments), 0.5))
    )


def _fit_family(
    tally: SampleCounts,
    log_chance: Callable[[Floats, Floats], Floats],
    floor_of: Callable[[Floats, Floats], Floats],
) -> FamilyFit:
    """Fit a family on a grid over both of its parameters, which is narrowed around the values that fit."""
    boxes = np.array([[1e-4, np.pi / 2 - 1e-4]] * 2)
    for size in (21, 21, 21, 41):
        angles = np.array(
            [axis.ravel() for axis in np.meshgrid(*(np.linspace(a, b, size) for a, b in boxes))]
        )
        failure, correlation = np.sin(angles) ** 2
        scores = tally.problems @ log_chance(failure, correlation)
        best, near = int(scores.argmax()), scores >= scores.max() - _NEAR_BEST
        margins = 1.5 * (boxes[:, 1] - boxes[:, 0]) / (size - 1)
        boxes = np.stack(
            [angles[:, near].min(axis=1) - margins, angles[:, near].max(axis=1) + margins], axis=1
        )
        boxes = boxes.clip(1e-4, np.pi / 2 - 1e-4)
    floors = floor_of(failure, correlation).round(7)
    floor = Estimate(float(floors[best]), float(floors[near].min()), float(floors[near].max()))
    return FamilyFit(float(failure[best]), float(correlation[best]), floor, float(scores[best]))
