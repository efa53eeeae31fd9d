"""Sequential Monte Carlo over standard normal coordinates, with every particle moved at once.

The likelihood is brought in by powers. Shapes that the data refute die out, and the rest keep their due
weight, which a single chain cannot promise when a curve may be flat or may have a knee anywhere.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
"""Particles lie along the last axis. Single precision halves the time, and is ample here."""

_KEPT_SHARE = 0.5
_ACCEPTANCE = 0.3
_MOST_STAGES = 60
_POWER_STEPS = np.geomspace(1, 1e-6, 32)


@dataclass(frozen=True)
class SamplerEffort:
    particles: int
    moves: int
    """The number of moves after each rise in the likelihood's power."""
    copies: int
    """Draws taken from each particle at the end, `moves` apart."""


def sample(
    log_likelihood: Callable[[Array], Array], dimensions: int, effort: SamplerEffort, rng: np.random.Generator
) -> Array:
    """Sample the standard normal prior times the likelihood, as dimensions by draws."""
    swarm = _Swarm(log_likelihood, rng.standard_normal((dimensions, 3 * effort.particles), np.float32), rng)
    for stage in range(_MOST_STAGES + 1):
        swarm.raise_power(effort.particles, finish=stage == _MOST_STAGES)
        swarm.move(effort.moves)
        if swarm.power == 1:
            break
    copies = []
    for _ in range(effort.copies):
        swarm.move(effort.moves)
        copies.append(swarm.points)
    return np.concatenate(copies, axis=1)


class _Swarm:
    def __init__(self, log_likelihood: Callable[[Array], Array], points: Array, rng: np.random.Generator):
        self.log_likelihood, self.rng = log_likelihood, rng
        self.points, self.fit = points, log_likelihood(points)
        self.power = 0.0
        self.stride = 0.5
        self.turn = 0

    def raise_power(self, particles: int, *, finish: bool) -> None:
        """Raise the likelihood's power as far as the effective sample size allows, then resample."""
        rises = (1 - self.power) * _POWER_STEPS
        weights = np.exp(rises[:, None].astype(np.float32) * (self.fit - self.fit.max()))
        enough = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1) >= _KEPT_SHARE * particles
        taken = 0 if finish else int(enough.argmax()) if enough.any() else len(rises) - 1
        self.power = 1.0 if taken == 0 else self.power + float(rises[taken])
        edges = weights[taken].cumsum(dtype=np.float64)
        marks = (np.arange(particles) + self.rng.random()) / particles * edges[-1]
        chosen = self.rng.permutation(np.searchsorted(edges, marks))
        self.points, self.fit = self.points.take(chosen, axis=1), self.fit[chosen]

    def move(self, times: int) -> None:
        for _ in range(times):
            self.turn += 1
            if self.turn % 2:
                self._accept(*self._redraw_some())
            else:
                accepted = self._accept(*self._slide_all())
                self.stride = min(self.stride * float(np.exp(2 * (accepted - _ACCEPTANCE))), 1.0)

    def _redraw_some(self) -> tuple[Array, Array]:
        """Propose a few coordinates afresh from the swarm's spread, which switches parts of the model on and
        off.
        """
        mean = self.points.mean(axis=1, keepdims=True)
        centred = self.points - mean
        spread = 1.1 * np.sqrt((centred * centred).mean(axis=1, keepdims=True)) + 1e-4
        before = centred / spread
        share = self.stride * 0.7 * self.rng.random(before.shape[1], np.float32) + 1 / len(before)
        chosen = np.flatnonzero(self.rng.random(before.shape, np.float32) < share)
        after = before.copy()
        after.ravel()[chosen] = self.rng.standard_normal(len(chosen), np.float32)
        return mean + spread * after, _normal(before) - _normal(after)

    def _slide_all(self) -> tuple[Array, Array]:
        """Propose a Crank-Nicolson step about the swarm's own normal fit, which follows ridges."""
        mean = self.points.mean(axis=1, keepdims=True)
        centred = self.points - mean
        covariance = (centred @ centred.T).astype(np.float64) / centred.shape[1]
        root = np.linalg.cholesky(covariance + np.diag(0.02 * covariance.diagonal() + 1e-8))
        before = np.linalg.inv(root).astype(np.float32) @ centred
        stride = np.minimum(2 * self.stride * self.rng.random(before.shape[1], np.float32), 1)
        after = np.sqrt(1 - stride**2) * before + stride * self.rng.standard_normal(before.shape, np.float32)
        return mean + root.astype(np.float32) @ after, _normal(before) - _normal(after)

    def _accept(self, proposed: Array, correction: Array) -> float:
        fit = self.log_likelihood(proposed)
        odds = self.power * (fit - self.fit) + _normal(proposed) - _normal(self.points) + correction
        accepted = odds > -self.rng.standard_exponential(len(fit))
        self.points, self.fit = np.where(accepted, proposed, self.points), np.where(accepted, fit, self.fit)
        return float(accepted.mean())


def _normal(points: Array) -> Array:
    return np.asarray(-0.5 * np.einsum("ij,ij->j", points, points))
