from typing import Unpack

from handofftax.app.api.plan_options import AdviseOptions, ChoiceOptions
from handofftax.app.cli import output
from handofftax.app.cli.next_steps import show_advice


def command(task: str | None = None, /, **options: Unpack[AdviseOptions]) -> None:
    """Measure, plan and report. With no arguments, the quick task on the embedded model.

    Args:
        task: A built-in name (ledger, rooms, ...), a task file, or file.py:name.
    """
    from handofftax.app.api.advise import advise
    from handofftax.jobs.results import DryRun

    options["progress"] = True
    result = advise(task, **options)
    if isinstance(result, DryRun):
        output.show(result)
        return
    # The study remembers the other options, so the next commands need not repeat them.
    show_advice(
        result, {name: value for name, value in options.items() if name in ChoiceOptions.__annotations__}
    )
    output.show_lines([f"The report is at {result.report}"])
