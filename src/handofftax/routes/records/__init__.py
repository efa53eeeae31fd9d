"""The route from a file of independent records: the cheapest way to answer them well enough."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from handofftax.options.declaring import Options
from handofftax.options.shared import TaskTrialOptions
from handofftax.routes.protocol import Route
from handofftax.routes.records.options import RecordOptions

if TYPE_CHECKING:
    from handofftax.advice.evidence import Evidence
    from handofftax.advice.results import Advice, NextStep
    from handofftax.advice.trial_results import TrialResult
    from handofftax.measuring.results import Measurement
    from handofftax.options.shared import PlanOptions
    from handofftax.reporting.page.parts import Section
    from handofftax.study.dry_run import DryRun
    from handofftax.study.store import Study


class Records(Route):
    name = "records"
    subject = "a file of records"
    options: ClassVar = {"advise": RecordOptions, "trial": TaskTrialOptions}

    def takes(self, options: Options) -> bool:
        """Return whether to search these records.

        With no target, or with options of a calibration, they are calibrated like any other task.
        """
        if "target" not in options.given or not options.given.keys() <= RecordOptions.model_fields.keys():
            return False
        from handofftax.routes.records.measure import is_for_a_search

        return is_for_a_search(RecordOptions.of(options))

    def measure(self, options: RecordOptions) -> Measurement | DryRun:
        from handofftax.routes.records.measure import search_records

        return search_records(options)

    def add_evidence(self, study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
        from handofftax.routes.records.evidence import add_searches

        return add_searches(study, options, earlier)

    def trial(self, study: Study, evidence: Evidence, options: TaskTrialOptions) -> TrialResult | DryRun:
        from handofftax.measuring.trial import trial_of_task

        return trial_of_task(study, evidence, options)

    def sections(
        self, study: Study, evidence: Evidence, advice: Advice | None, examples: int
    ) -> Iterable[Section]:
        from handofftax.routes.records.evidence import record_sections

        return record_sections(study, advice) if advice and evidence.route == self.name else ()

    def next_steps(
        self, study: Study, evidence: Evidence, advice: Advice, options: PlanOptions
    ) -> Iterable[NextStep]:
        from handofftax.measuring.next_steps import after_measuring

        return after_measuring(study, advice, options)


ROUTE = Records()
