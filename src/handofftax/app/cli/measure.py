from typing import Annotated, Literal, Unpack

from handofftax.app.api.options import MeasureOptions, flag
from handofftax.app.cli import output
from handofftax.app.cli.next_steps import on_study


def command(
    task: str | None = None,
    /,
    *,
    preset: Annotated[Literal["paper"] | None, flag("Job", "Run the paper's own protocol.")] = None,
    episodes: Annotated[int | None, flag("Job", "A preset's size. The paper's is 100.", "N")] = None,
    probe: Annotated[
        Literal["samples", "thinking", "verifier", "batch"] | None,
        flag("Job", "Measure votes, longer thinking, a verifier or batches, in place of calibrating."),
    ] = None,
    problems: Annotated[int | None, flag("Job", "The most steps that a probe asks again.", "N")] = None,
    samples: Annotated[
        int | None, flag("Job", "Samples of each step, for --probe samples; by default 9.", "N")
    ] = None,
    levels: Annotated[
        str | None, flag("Job", "A probe's thinking budgets or efforts, or its batch sizes.", "A[,B]")
    ] = None,
    **options: Unpack[MeasureOptions],
) -> None:
    """Calibrate a model on a task. The same command again resumes; a larger --budget adds to the study.

    Args:
        task: A built-in name (ledger, rooms, ...), a task file, or file.py:name.
    """
    from handofftax.app.api.measure import measure
    from handofftax.jobs.results import DryRun

    options["progress"] = True
    result = measure(
        task,
        preset=preset,
        episodes=episodes,
        probe=probe,
        problems=problems,
        samples=samples,
        levels=levels,
        **options,
    )
    output.show(result)
    if not isinstance(result, DryRun):
        output.show_commands(
            [("Next", on_study("report" if preset else "plan", result.study, result.config))]
        )
