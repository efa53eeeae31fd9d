"""The route from a coding agent's transcripts: their bill under each threshold, and a replay to a model."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from handofftax.options.declaring import Options
from handofftax.routes.protocol import Route
from handofftax.routes.transcripts.options import ReplayOptions, TranscriptOptions

if TYPE_CHECKING:
    from handofftax.advice.evidence import Evidence
    from handofftax.advice.results import Advice, NextStep
    from handofftax.measuring.results import Measurement
    from handofftax.options.shared import PlanOptions
    from handofftax.reporting.page.parts import Section
    from handofftax.study.dry_run import DryRun
    from handofftax.study.store import Study


class Transcripts(Route):
    name = "transcripts"
    subject = "transcripts"
    options: ClassVar = {"advise": TranscriptOptions, "measure": ReplayOptions}

    def takes(self, options: Options) -> bool:
        """Return whether the source is transcripts. A task is never a folder, nor several files."""
        from handofftax.data.readers.formats import is_transcripts
        from handofftax.study.database import FILE_NAME
        from handofftax.tasks.loading import BUILT_IN

        first = options.given.get("task")
        if not isinstance(first, str | os.PathLike) or first in BUILT_IN:
            return False
        path = os.path.expanduser(first)  # noqa: PTH111 - Path.expanduser raises on an unknown ~name
        if "more" in options.given or os.path.isdir(path) or Path(path).name == FILE_NAME:  # noqa: PTH112
            return True
        return is_transcripts(Path(path))

    def measure(self, options: TranscriptOptions) -> Measurement | DryRun:
        from handofftax.routes.transcripts.measure import measure_transcripts

        return measure_transcripts(options)

    def add_evidence(self, study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
        from handofftax.routes.transcripts.forecast import add_bills

        return add_bills(study, options, earlier)

    def sections(
        self, study: Study, evidence: Evidence, advice: Advice | None, examples: int
    ) -> Iterable[Section]:
        from handofftax.routes.transcripts.page import transcript_sections

        return transcript_sections(advice, examples) if advice else ()

    def next_steps(
        self, study: Study, evidence: Evidence, advice: Advice, options: PlanOptions
    ) -> Iterable[NextStep]:
        from handofftax.routes.transcripts.details import next_steps

        return next_steps(study.folder, advice, options)


ROUTE = Transcripts()
