"""The route from tables of outcomes that the user already has, through `fit`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from handofftax.core.errors import BadInput
from handofftax.routes.protocol import Route
from handofftax.routes.tables.options import FitOptions

if TYPE_CHECKING:
    from handofftax.advice.evidence import Evidence
    from handofftax.advice.results import Advice
    from handofftax.options.shared import PlanOptions
    from handofftax.reporting.page.parts import Section
    from handofftax.study.store import Study


class Tables(Route):
    name = "tables"
    subject = "tables of outcomes"
    options: ClassVar = {"fit": FitOptions}

    def add_evidence(self, study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
        from handofftax.routes.tables.evidence import add_fits

        return add_fits(study, options, earlier)

    def trial(self, study: Study, evidence: Evidence, options: Any) -> NoReturn:
        raise evidence.lacking or BadInput(
            "This study's plan rests on fitted files, so it has no task to run a trial on. "
            "If it also holds measurements, --config default tries those alone."
        )

    def sections(
        self, study: Study, evidence: Evidence, advice: Advice | None, examples: int
    ) -> Iterable[Section]:
        from handofftax.routes.tables.page import table_sections

        return table_sections(study, evidence, advice)


ROUTE = Tables()
