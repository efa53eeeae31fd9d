"""The chance of every grade, with each episode's difficulty integrated out.

A call of loss x in an episode of difficulty z has likelihood (z·x)^events·exp(-z·x·exposure), with the
events and exposure that `events` gives it. The gamma integral over z then has a closed form.
"""

import math

import numpy as np

from handofftax.inference.estimate.posterior.cells import Cells
from handofftax.inference.estimate.posterior.prior import Prior
from handofftax.inference.estimate.posterior.sampler import Array

_LEAST_LOSS = 1e-7
_PRIOR_FAILURES = 0.5


class Likelihood:
    """A function of the prior's coordinates.

    The overall level is sampled as its distance from the level that would give the failures seen, since
    that is the one thing that the data pin down whatever the shape. Its own prior is Jeffreys'.
    """

    def __init__(self, prior: Prior) -> None:
        self.prior, self.cells = prior, prior.cells
        failures = self.cells.failures + _PRIOR_FAILURES
        self.rate = failures / (self.cells.calls + 1)
        self.level_error = math.sqrt(
            1 / failures / (1 - self.rate) + 0.4 / float(self.cells.group_sizes.sum())
        )

    def __call__(self, points: Array) -> Array:
        parts = self.prior.parts(points)
        terms = self.prior.terms(parts)
        terms *= self.scale(parts.level, terms)
        fit = log_likelihood(self.cells, terms, parts.difficulty_variance)
        # Above a mean loss of a few nats every call fails, and the data no longer bound the level.
        mean_loss = self._mean_loss(parts.level)
        jeffreys = _PRIOR_FAILURES * np.log(mean_loss) - 0.3 * mean_loss
        return np.asarray(fit + jeffreys + parts.level**2 / 2)

    def scale(self, level: Array, terms: Array) -> Array:
        """What turns relative losses into nats."""
        total = np.maximum(self.cells.all_terms @ terms, 1e-3)
        return np.asarray(self._mean_loss(level) * self.cells.calls / total)

    def _mean_loss(self, level: Array) -> Array:
        return np.asarray(-math.log1p(-self.rate) * np.exp(np.clip(self.level_error * level, -20, 8)))


def log_likelihood(cells: Cells, terms: Array, difficulty_variance: Array) -> Array:
    """Up to a constant."""
    shape = np.reciprocal(difficulty_variance)
    after = shape + cells.group_events[:, None]
    exposure = shape + np.abs(cells.group_exposure @ terms)
    # ln Γ(after) - ln Γ(shape) + shape·ln(shape) - after·ln(exposure), with the large terms cancelled.
    episode = after * np.log(after / exposure) - 0.5 * np.log(after * difficulty_variance)
    episode += _stirling_rest(after) - _stirling_rest(shape)
    failures = np.log(np.maximum(cells.event_terms @ terms, _LEAST_LOSS))
    return np.asarray(cells.events @ failures + cells.group_sizes @ episode)


def _stirling_rest(x: Array) -> Array:
    """What Stirling's formula leaves of ln Γ(x), within 0.003 from x = 1/6 up."""
    return np.asarray(1 / (12 * x + 0.5 / (x + 0.5)))
