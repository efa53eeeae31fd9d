from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from handofftax.app.api.options import flag
from handofftax.app.api.plan_options import PlanOptions
from handofftax.app.cli import output

if TYPE_CHECKING:
    from rich.text import Text

    from handofftax.app.api.report import Report


def command(
    study: Path,
    /,
    *,
    out: Annotated[str | None, flag("Job", "The file to write. By default, in the study.", "FILE")] = None,
    figures: Annotated[str | None, flag("Job", "Also write each chart here, as SVG and PNG.", "DIR")] = None,
    examples: Annotated[int, flag("Job", "Failed steps and notes to quote; by default 3 of each.", "N")] = 3,
    **options: Unpack[PlanOptions],
) -> None:
    """Write a study's report, as one HTML file that opens offline.

    Args:
        study: The study's folder.
    """
    from handofftax.app.api.report import report

    output.show(report(study, out=out, figures=figures, examples=examples, **options), _written)


def _written(report: "Report") -> "Text":
    from handofftax.app.report.console import text

    words = f"The report: {report.path}"
    if report.figures:
        words += f"\nIts {len(report.figures) // 2} charts, as SVG and PNG: {report.figures[0].parent}"
    line = text(words)
    line.no_wrap, line.overflow = True, "ignore"  # a wrapped path could not be copied
    return line
