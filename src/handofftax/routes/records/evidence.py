"""A study's probes of records, as a curve for each model, and their sections of the page."""

from collections.abc import Iterator
from dataclasses import replace

from handofftax.advice.evidence import Evidence
from handofftax.advice.results import Advice
from handofftax.measuring.curves import curve_of_probes
from handofftax.measuring.page import measured_sections
from handofftax.options.shared import PlanOptions
from handofftax.reporting.page.curve import GradedSteps
from handofftax.reporting.page.models import models_section
from handofftax.reporting.page.parts import Section
from handofftax.reporting.page.plan_sections import plan_sections
from handofftax.reporting.words.tables import models_table
from handofftax.study.configuration import load_configuration, ranking
from handofftax.study.store import Study


def add_searches(study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
    """Add the searches on records.

    A configuration that was also calibrated has its probes in that curve already.
    """
    configuration = load_configuration(study, options.config)
    if configuration.aim is not None:
        return earlier
    others = (load_configuration(study, name) for name in ranking(study)[1:] if not options.config)
    return replace(
        earlier,
        curve=curve_of_probes(study, configuration, options.check),
        other_models=tuple(curve_of_probes(study, each, options.check) for each in others),
    )


def record_sections(study: Study, advice: Advice) -> Iterator[Section]:
    if advice.other_models:
        plans = [advice, *advice.other_models]
        yield models_section(plans, [models_table(plans, 0)])
    yield from plan_sections(advice, GradedSteps())
    yield from measured_sections(study, advice)
