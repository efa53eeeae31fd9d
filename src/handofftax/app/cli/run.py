from pathlib import Path
from typing import Annotated, Unpack

from handofftax.app.api.options import RunOptions, flag
from handofftax.app.cli import output


def command(
    task: str,
    /,
    *,
    policy: Annotated[str, flag("Job", "A policy file, or its JSON.", "FILE")],
    out: Annotated[Path | None, flag("Job", "Gets one JSON line a step.")] = None,
    episodes: Annotated[int | None, flag("Job", "By default a whole file, or 10.", "N")] = None,
    depth: Annotated[int | None, flag("Job", "Steps an episode. By default, the task's own.", "N")] = None,
    **options: Unpack[RunOptions],
) -> None:
    """Do a task's work under a policy. The same command again resumes.

    Args:
        task: A built-in name (ledger, rooms, ...), a task file, or file.py:name.
    """
    from handofftax.app.api.run import run

    options["progress"] = True
    output.show(run(task, policy=policy, out=out, episodes=episodes, depth=depth, **options))
