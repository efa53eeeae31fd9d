"""The curve as the paper measures it: failure in bins of load, interpolated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from handofftax.inference.estimate.resampling import Resampling
from handofftax.inference.observations import UNSCORED, Columns, Ints
from handofftax.inference.profile import CurveDraws, Floats

MOST_BINS = 12
_STEPS_PER_BIN = 40


@dataclass(frozen=True, kw_only=True, eq=False)
class BinnedCurve:
    """One entry for each bin that holds a scored step."""

    starts: Floats
    loads: Floats
    """The mean load of the bin's steps, where the curve passes through its rate."""
    steps: Ints
    failure: Floats
    """Draws by bins; row 0 is the rate in the data."""

    @property
    def loss(self) -> CurveDraws:
        return CurveDraws(self.loads, -np.log1p(-self.failure))


def single_agent_steps(steps: Columns) -> Columns:
    """The scored steps that no note came before."""
    return steps.where((steps.generation == 0) & (steps.forked == 0) & (steps.failed != UNSCORED))


def bin_starts(loads: Ints) -> Floats:
    """Up to twelve bins, as in the paper, placed by the data so that they suit any scale of load.

    Half of each edge is set by equal counts and half by equal widths. Equal counts alone would leave
    one bin for the whole reach of a few long runs; equal widths, one for all that a fresh agent sees.
    """
    count = int(np.clip(len(loads) // _STEPS_PER_BIN, 2, MOST_BINS))
    distinct, repeats = np.unique(loads, return_counts=True)
    by_count = (np.cumsum(repeats) - repeats) / len(loads)
    by_width = (distinct - distinct[0]) / max(1, np.ptp(distinct))
    bins = np.minimum(((by_count + by_width) / 2 * count).astype(int), count - 1)
    return distinct[np.unique(bins, return_index=True)[1]].astype(float)


def binned_curve(
    steps: Columns, resampling: Resampling, starts: Sequence[float] | None = None
) -> BinnedCurve:
    """Bin scored steps by load. Each bin runs from its start up to the next, and the last has no end."""
    edges = bin_starts(steps.load) if starts is None else np.asarray(starts, dtype=float)
    used, bins = np.unique(np.searchsorted(edges[1:], steps.load, side="right"), return_inverse=True)
    counts = np.bincount(bins)
    failures = resampling.totals(steps.episode, steps.failed, bins, len(used))
    trials = resampling.totals(steps.episode, 1, bins, len(used))
    return BinnedCurve(
        starts=edges[used],
        loads=np.bincount(bins, steps.load) / counts,
        steps=counts,
        failure=resampling.rates(failures, trials),
    )
