from pathlib import Path
from typing import Annotated, Unpack

from handofftax.app.api.options import flag
from handofftax.app.api.plan_options import PlanOptions
from handofftax.app.cli import output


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

    output.show(report(study, out=out, figures=figures, examples=examples, **options))
