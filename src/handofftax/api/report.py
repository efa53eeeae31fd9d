"""`report`: a study as one HTML file."""

from __future__ import annotations

from pathlib import Path

from handofftax.api.sources import Source
from handofftax.api.writing import write_lines
from handofftax.planning import Plan
from handofftax.reporting.plan_html import to_html
from handofftax.study import Study

FILE_NAME = "report.html"


def write_report(study: Study, source: Source, plan: Plan, out: Path | None = None) -> Path:
    """The page for a plan that is already made."""
    page = ['<!doctype html><meta charset="utf-8"><title>handofftax</title>', to_html(plan)]
    return write_lines(out or study.folder / FILE_NAME, page)
