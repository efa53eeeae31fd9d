"""The cluster bootstrap: episodes are resampled whole, since their steps fail together.

Every array of draws here has the data as they are in row 0, and resamples in the rows after it.
"""

import numpy as np
from numpy.typing import ArrayLike

from handofftax.core.estimates import Estimate
from handofftax.inference.observations import Ints
from handofftax.inference.profile import Floats

RESAMPLES = 400
_JEFFREYS = 0.5
_WEIGHTS_AT_ONCE = 2**19


class Resampling:
    """One set of resamples. Whatever is computed from the same set is estimated jointly."""

    def __init__(
        self, episodes: Ints, strata: Ints | None = None, *, resamples: int = RESAMPLES, seed: int = 0
    ) -> None:
        """`strata` gives each row a label; episodes are redrawn among those of the same highest label."""
        self._rng = np.random.default_rng(seed)
        self.episodes, cluster = np.unique(episodes, return_inverse=True)
        stratum = np.zeros(len(self.episodes), dtype=np.int64)
        if strata is not None:
            np.maximum.at(stratum, cluster, strata)
        # How often each episode is drawn. As floats these would be the largest thing in a large analysis.
        self.weights = np.ones((resamples + 1, len(self.episodes)), dtype=np.int16)
        for label in np.unique(stratum):
            members = np.flatnonzero(stratum == label)
            evenly = np.full(len(members), 1 / len(members))
            self.weights[1:, members] = self._rng.multinomial(len(members), evenly, size=resamples)

    def totals(self, episodes: Ints, values: ArrayLike, groups: Ints, count: int) -> Floats:
        """Draws by groups: the sum of `values` over the rows in each of `count` groups."""
        cell = np.searchsorted(self.episodes, episodes) * count + groups
        spread = np.broadcast_to(np.asarray(values, dtype=float), cell.shape)
        sums = np.bincount(cell, spread, minlength=len(self.episodes) * count)
        blocks = np.array_split(self.weights, 1 + self.weights.size // _WEIGHTS_AT_ONCE)
        return np.concatenate([block @ sums.reshape(-1, count) for block in blocks])

    def total(self, episodes: Ints, values: ArrayLike) -> Floats:
        """Draws of the sum of `values`, which has one entry a row, or one for all."""
        return self.totals(episodes, values, np.zeros_like(episodes), 1)[:, 0]

    def mean(self, episodes: Ints, values: ArrayLike) -> Floats:
        return ratio(self.total(episodes, values), self.total(episodes, 1))

    def rate(self, episodes: Ints, failed: ArrayLike) -> Floats:
        """Draws of the share of rows that failed."""
        return self.rates(self.total(episodes, failed), self.total(episodes, 1))

    def rates(self, failures: Floats, trials: Floats) -> Floats:
        """Draws of a failure rate, always below 1 so that its loss is finite.

        Resampling calls that all passed, or all failed, would claim certainty. Such a rate is drawn
        from Jeffreys' posterior instead.
        """
        rate = ratio(failures, trials)
        passes = trials[0] - failures[0]
        unanimous = (failures[0] == 0) | (passes == 0)
        jeffreys = self._rng.beta(failures[0] + _JEFFREYS, passes + _JEFFREYS, size=rate[1:].shape)
        rate[1:] = np.where(unanimous, jeffreys, rate[1:])
        return np.asarray(np.minimum(rate, 1 - _JEFFREYS / (trials[0] + 1)))


def ratio(above: Floats, below: Floats) -> Floats:
    """Draw by draw. A resample that holds none of the rows keeps the value in the data."""
    ratios = np.broadcast_to(above[0] / below[0], above.shape).copy()
    np.divide(above, below, out=ratios, where=below > 0)
    return np.asarray(ratios)


def interval(draws: Floats) -> Estimate:
    """The value in the data, with its 95% percentile interval."""
    value = float(draws[0])
    low, high = np.quantile(draws[1:], [0.025, 0.975])
    return Estimate(value, min(float(low), value), max(float(high), value))
