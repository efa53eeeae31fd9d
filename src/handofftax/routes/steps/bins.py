"""Graded steps, counted in ranges of load, to be drawn beside the fitted curve."""

import numpy as np

from handofftax.advice.profile import Floats
from handofftax.advice.rates.observed import Point, binned_points
from handofftax.routes.steps.estimate.bootstrap import bin_starts
from handofftax.study.observations import UNSCORED, Columns

_FEWEST_STEPS = 30


def before_any_handoff(steps: Columns) -> Columns:
    return steps.where((steps.generation == 0) & (steps.forked == 0))


def starts_of_bins(steps: Columns) -> Floats:
    """Return the load at which each bin starts. A bin with very few steps joins the one below."""
    loads = steps.load[steps.failed != UNSCORED]
    fewest = min(_FEWEST_STEPS, len(loads) // 5)
    kept: list[float] = []
    for start in bin_starts(loads)[:0:-1] if len(loads) else ():
        if ((loads >= start) & (loads < (kept[0] if kept else np.inf))).sum() >= fewest:
            kept.insert(0, start)
    return np.array([0.0, *kept])


def binned(steps: Columns, starts: Floats) -> list[Point]:
    scored = steps.where(steps.failed != UNSCORED)
    episodes = np.unique(scored.episode, return_inverse=True)[1]
    loads, failures = scored.load.astype(float), scored.failed.astype(float)
    return binned_points(starts, loads, failures, np.ones(len(scored)), episodes)
