"""The sections of the page for a task: the graded steps behind the curve, and some of the model's replies."""

from collections.abc import Iterator

import numpy as np

from handofftax.advice.evidence import Evidence
from handofftax.advice.profile import Floats
from handofftax.advice.rates.observed import Point, binned_points
from handofftax.advice.results import Advice
from handofftax.measuring.page import measured_sections
from handofftax.reporting.page.curve import Graded
from handofftax.reporting.page.parts import Section
from handofftax.reporting.page.plan_sections import plan_sections
from handofftax.routes.steps.estimate.bootstrap import bin_starts
from handofftax.routes.steps.examples import example_sections
from handofftax.study.configuration import Configuration, load_configuration
from handofftax.study.observations import UNSCORED, Columns, Observations
from handofftax.study.store import Study

_FEWEST_STEPS = 30
_BINS_AFTER_A_HANDOFF = 4


def task_sections(study: Study, evidence: Evidence, advice: Advice, examples: int) -> Iterator[Section]:
    if evidence.route != "steps":
        return
    observations = evidence.curve.source if evidence.curve and advice.config else None
    if observations is None:
        yield from plan_sections(advice, Graded())
    else:
        configuration = load_configuration(study, advice.config)
        yield from plan_sections(advice, graded_steps(study, configuration, observations))
    yield from measured_sections(study, advice, observations)
    if observations is not None and advice.config:
        yield from example_sections(study, advice.config, observations, examples)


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
    episodes = np.unique(scored.episode, return_inverse=True)[1]
    loads, failures = scored.load.astype(float), scored.failed.astype(float)
    return binned_points(starts, loads, failures, np.ones(len(scored)), episodes)
