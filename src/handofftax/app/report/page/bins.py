"""A study's graded steps in bins of load, to be drawn beside the fitted curve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from handofftax.inference.estimate.bins import bin_starts
from handofftax.inference.estimate.observed_curve import Point, failure_rate
from handofftax.inference.observations import UNSCORED, Columns, Observations
from handofftax.inference.profile import Floats
from handofftax.jobs.configuration import Configuration
from handofftax.jobs.study import Study

_FEWEST_STEPS = 30
_BINS_AFTER_A_HANDOFF = 4


@dataclass(frozen=True)
class Graded:
    by_check: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    """The steps that no handoff came before, under each failure definition."""
    after_handoff: Sequence[Point] = ()
    """Under the plan's own."""


def graded_steps(study: Study, configuration: Configuration, observations: Observations) -> Graded:
    grades, steps = study.grades(configuration.name), observations.steps
    first = (steps.generation == 0) & (steps.forked == 0)
    # Every check is cut at the same loads, so that they can be compared bin by bin.
    starts, later = _starts(steps.where(first)), steps.where(~first)
    by_check = {}
    for check in (name for name in grades.check_names() if name not in configuration.episode_checks):
        own = steps if check == observations.check else grades.columns("step", check)
        points = _binned(own.where((own.generation == 0) & (own.forked == 0)), starts)
        if points:
            by_check[check] = points
    coarse = _starts(later)
    return Graded(by_check, _binned(later, coarse[:: -(-len(coarse) // _BINS_AFTER_A_HANDOFF)]))


def _starts(steps: Columns) -> Floats:
    """A bin of a few steps says nothing, and would still catch the eye. It joins the one below."""
    loads = steps.load[steps.failed != UNSCORED]
    fewest = min(_FEWEST_STEPS, len(loads) // 5)
    kept: list[float] = []
    for start in bin_starts(loads)[:0:-1] if len(loads) else ():
        if ((loads >= start) & (loads < (kept[0] if kept else np.inf))).sum() >= fewest:
            kept.insert(0, start)
    return np.array([0.0, *kept])


def _binned(steps: Columns, starts: Floats) -> list[Point]:
    scored = steps.where(steps.failed != UNSCORED)
    which = np.searchsorted(starts, scored.load, side="right")
    return [_point(scored.where(which == number)) for number in np.unique(which)]


def _point(steps: Columns) -> Point:
    episodes = np.unique(steps.episode, return_inverse=True)[1]
    failure, worth = failure_rate(steps.failed.astype(float), np.ones(len(steps)), episodes)
    return Point(
        load=round(steps.load.mean()),
        failure=failure,
        observations=len(steps),
        failures=int(steps.failed.sum()),
        min_load=int(steps.load.min()),
        max_load=int(steps.load.max()),
        independent=worth,
    )
