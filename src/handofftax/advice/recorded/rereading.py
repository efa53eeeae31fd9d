"""What agents read again after a compaction, over what they read again anyway.

A placebo cut is a step of the same run, at half the real cut's load or more, with no real cut near it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from handofftax.advice.profile import Floats
from handofftax.advice.recorded.steps import WATCHED_STEPS, Steps
from handofftax.advice.replay import REREAD_STEPS

_PLACEBO_WEIGHT = 3
"""The spread of placebo cuts counts as that of so many real ones, so that one real cut has an error too."""
_ENOUGH_CUTS = 500


@dataclass(frozen=True)
class ExtraReading:
    """The extra work that follows one compaction, with its variance."""

    mean: float
    variance: float
    """The variance of that mean."""
    cuts: int


class ExtraReadings(NamedTuple):
    """The measures of extra work after a compaction. Each is None where no cut has a placebo."""

    fetched: ExtraReading | None = None
    """Tokens fetched a second time."""
    grown: ExtraReading | None = None
    """Tokens of all growth."""
    steps: ExtraReading | None = None
    """Steps that did nothing but fetch again."""


def excess_after_cuts(steps: Steps) -> ExtraReadings:
    if not len(steps.cuts):
        return ExtraReadings()
    grown, places = np.cumsum(steps.growth), np.arange(len(steps.run))
    tokens, idle = _fetched_again(steps)
    watched = (tokens, grown[places + steps.steps_after] - grown, idle)
    return ExtraReadings(*(_excess(steps, each) for each in watched))


def _fetched_again(steps: Steps) -> tuple[Floats, Floats]:
    """Return what the steps after a cut would fetch that was in the history, for a cut before each step.

    It is given in tokens, and in steps that fetch nothing else.
    """
    results, count = steps.runs.results, len(steps.run)
    order = np.lexsort((results.call, results.of, steps.run[results.call]))
    call, of = results.call[order], results.of[order]
    again = (np.diff(of) == 0) & (np.diff(steps.run[call]) == 0) & (results.reads[order] & (of != 0))[1:]
    earlier, call, tokens = call[:-1][again], call[1:][again], results.tokens[order][1:][again]
    breaks = np.maximum.accumulate(np.where(steps.plain, 0, np.arange(count)))
    first = np.maximum.reduce([earlier, call - WATCHED_STEPS, breaks[call]])

    def watched(amounts: Floats) -> Floats:
        return np.cumsum(np.bincount(first, amounts, count) - np.bincount(call, amounts, count), dtype=float)

    repeats = np.bincount(call)[call]
    return watched(tokens), watched((repeats == np.bincount(results.call)[call]) / repeats)


def _excess(steps: Steps, watched: Floats) -> ExtraReading | None:
    """Estimate how much more follows a real cut than a placebo.

    `watched` is, for a cut before each step, the total over the steps that follow it.
    """
    following, load = steps.steps_after, steps.runs.load
    rate = watched / np.maximum(following, 1)
    far = ~steps.after_a_cut & ~steps.runs.compacted & (following > 0)
    anywhere = np.flatnonzero(far & (following >= following[far].max(initial=0)))
    if not len(anywhere):
        return None
    usual, rows = rate[anywhere].mean(), []
    cuts = steps.cuts[following[steps.cuts] > 0]
    for cut in cuts[:: max(len(cuts) // _ENOUGH_CUTS, 1)]:
        first = steps.firsts[steps.run[cut]]
        own = slice(first, first + steps.depths[steps.run[cut]])
        placebos = rate[own][far[own] & (following[own] >= following[cut]) & (load[own] >= load[cut - 1] / 2)]
        expected = following[cut] * (placebos.mean() if len(placebos) else usual)
        rows.append((watched[cut] - expected, min(following[cut] / REREAD_STEPS, 1), steps.run[cut]))
    if not rows:
        return None
    excess, exposure, run = np.array(rows).T
    mean, count = excess.sum() / exposure.sum(), len(rows)
    # The cuts of one run share their placebos, and so their errors.
    by_run = np.bincount(np.unique(run, return_inverse=True)[1], excess - mean * exposure)
    # A real cut and its placebos each bring an error.
    anyway = 2 * watched[anywhere].var() * count / len(by_run)
    spread = ((by_run**2).sum() + _PLACEBO_WEIGHT * anyway) / (len(by_run) - 1 + _PLACEBO_WEIGHT)
    return ExtraReading(float(mean), float(spread * len(by_run) / exposure.sum() ** 2), count)
