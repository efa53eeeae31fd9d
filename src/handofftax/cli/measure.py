from typing import Annotated, Literal, Unpack

from handofftax.api.options import MeasureOptions, flag
from handofftax.cli import output
from handofftax.cli.next_steps import on_study


def command(
    task: str | None = None,
    /,
    *,
    preset: Annotated[Literal["paper"] | None, flag("Job", "Run the paper's own protocol.")] = None,
    episodes: Annotated[int | None, flag("Job", "A preset's size. The paper's is 100.", "N")] = None,
    **options: Unpack[MeasureOptions],
) -> None:
    """Calibrate a model on a task. The same command again resumes; a larger --budget adds to the study.

    Args:
        task: A built-in name (ledger, rooms, ...), a task file, or file.py:name.
    """
    from handofftax.api.measure import measure
    from handofftax.reporting.job_text import render_dry_run, render_measurement
    from handofftax.results import DryRun

    options["progress"] = True
    result = measure(task, preset=preset, episodes=episodes, **options)
    if isinstance(result, DryRun):
        output.show(result, render_dry_run)
        return
    output.show(result, render_measurement)
    output.show_commands([("Next", on_study("plan", result.study, result.config))])
