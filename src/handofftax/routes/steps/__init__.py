"""The route from a task with known answers: a calibration of the curve and the tax, and probes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from handofftax.options.shared import TaskTrialOptions
from handofftax.routes.protocol import Route
from handofftax.routes.steps.options import AdviseOptions, CalibrationOptions, MeasureOptions

if TYPE_CHECKING:
    from handofftax.advice.evidence import Evidence
    from handofftax.advice.results import Advice, NextStep
    from handofftax.advice.trial_results import TrialResult
    from handofftax.measuring.results import Measurement
    from handofftax.options.shared import PlanOptions
    from handofftax.reporting.page.parts import Section
    from handofftax.study.dry_run import DryRun
    from handofftax.study.store import Study


class TaskWithSteps(Route):
    name = "steps"
    subject = "a task with known answers"
    options: ClassVar = {"advise": AdviseOptions, "measure": MeasureOptions, "trial": TaskTrialOptions}

    def measure(self, options: CalibrationOptions) -> Measurement | DryRun:
        from handofftax.routes.steps.measure import measure_task

        return measure_task(options)

    def add_evidence(self, study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
        from handofftax.routes.steps.evidence import add_curve

        return add_curve(study, options, earlier)

    def trial(self, study: Study, evidence: Evidence, options: TaskTrialOptions) -> TrialResult | DryRun:
        from handofftax.measuring.trial import trial_of_task

        return trial_of_task(study, evidence, options)

    def sections(
        self, study: Study, evidence: Evidence, advice: Advice | None, examples: int
    ) -> Iterable[Section]:
        from handofftax.routes.steps.page import task_sections

        return task_sections(study, evidence, advice, examples) if advice else ()

    def next_steps(
        self, study: Study, evidence: Evidence, advice: Advice, options: PlanOptions
    ) -> Iterable[NextStep]:
        from handofftax.measuring.next_steps import after_measuring

        return after_measuring(study, advice, options)


ROUTE = TaskWithSteps()
