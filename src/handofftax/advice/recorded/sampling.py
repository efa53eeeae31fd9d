"""A sample that stands for very many runs, so that the time of a forecast does not grow with a study.

Runs are sorted so that like ones are neighbours, and cut into groups. One run of each group is replayed, and
the others are taken to change by the same share. A costly run is a group by itself.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from handofftax.advice.profile import Flags, Floats, Ints


@dataclass(frozen=True, eq=False)
class RunSample:
    """A sample of runs that stands for all of them. Both arrays have one entry for each run of the whole."""

    kept: Flags
    stand_in: Ints
    """The place, among the kept runs, of the one that stands for this run."""

    @classmethod
    def of(cls, kinds: Ints, likeness: Floats, weights: Floats, count: int) -> RunSample:
        """Keep about `count` runs, each with a chance that follows its weight, and one of every kind."""
        order = np.lexsort((likeness, kinds))
        reached = np.cumsum(weights[order])
        share = ((reached - weights[order] / 2) * count / reached[-1]).astype(np.int64)
        begins = (np.diff(share, prepend=-1) != 0) | (np.diff(kinds[order], prepend=-1) != 0)
        firsts = np.flatnonzero(begins)
        totals = np.add.reduceat(weights[order], firsts)
        middles = reached[firsts] - weights[order][firsts] + totals / 2
        chosen = order[np.searchsorted(reached, middles)]
        kept, stand_in = np.zeros(len(order), bool), np.empty(len(order), np.int64)
        kept[chosen] = True
        stand_in[order] = (np.cumsum(kept) - 1)[chosen][np.cumsum(begins) - 1]
        return cls(kept, stand_in)

    def spread(self, totals: Floats, sizes: Floats) -> Floats:
        """Return totals for every run from those of the kept ones, in proportion to the runs' `sizes`."""
        own = sizes[..., self.kept][..., self.stand_in]
        ratio = np.divide(sizes, own, out=np.ones_like(sizes), where=own > 0)
        return np.asarray(totals[..., self.stand_in] * ratio)
