"""The sections of the page for a task: the graded steps behind the curve, and some of the model's replies."""

from collections.abc import Iterator

from handofftax.advice.evidence import Evidence
from handofftax.advice.results import Advice
from handofftax.measuring.page import measured_sections
from handofftax.reporting.page.curve import GradedSteps
from handofftax.reporting.page.parts import Section
from handofftax.reporting.page.plan_sections import plan_sections
from handofftax.routes.steps.bins import before_any_handoff, binned, starts_of_bins
from handofftax.routes.steps.examples import example_sections
from handofftax.study.configuration import Configuration, load_configuration
from handofftax.study.observations import Observations
from handofftax.study.store import Study

_BINS_AFTER_A_HANDOFF = 4


def task_sections(study: Study, evidence: Evidence, advice: Advice, examples: int) -> Iterator[Section]:
    if evidence.route != "steps":
        return
    observations = evidence.curve.source if evidence.curve and advice.config else None
    if observations is None:
        yield from plan_sections(advice, GradedSteps())
    else:
        configuration = load_configuration(study, advice.config)
        yield from plan_sections(advice, graded_steps(study, configuration, observations))
    yield from measured_sections(study, advice, observations)
    if observations is not None and advice.config:
        yield from example_sections(study, advice.config, observations, examples)


def graded_steps(study: Study, configuration: Configuration, observations: Observations) -> GradedSteps:
    grades, steps = study.grades(configuration.name), observations.steps
    first = (steps.generation == 0) & (steps.forked == 0)
    # Every check is cut at the same loads, so that they can be compared bin by bin.
    starts, later = starts_of_bins(steps.where(first)), steps.where(~first)
    by_check = {}
    for check in (name for name in grades.check_names() if name not in configuration.episode_checks):
        own = steps if check == observations.check else grades.columns("step", check)
        points = binned(before_any_handoff(own), starts)
        if points:
            by_check[check] = points
    coarse = starts_of_bins(later)
    return GradedSteps(by_check, binned(later, coarse[:: -(-len(coarse) // _BINS_AFTER_A_HANDOFF)]))
