"""The options of `run`."""

from pathlib import Path
from typing import Annotated, Any

from handofftax.options import kinds
from handofftax.options.declaring import JOB, Flag
from handofftax.options.shared import SetupOptions


class RunOptions(SetupOptions):
    main = ("policy", "model", "base_url", "budget", "dry_run", "out")
    task: Annotated[
        Any,
        Flag(
            kinds.as_task,
            JOB,
            "A file of records, a task file, a built-in task, or file.py:name.",
            positional=True,
        ),
    ]
    policy: Annotated[
        Any,
        Flag(
            kinds.as_policy,
            JOB,
            "A policy file, or its JSON. By default the study's, or one record a call.",
            "FILE",
        ),
    ] = None
    out: Annotated[
        Path | None,
        kinds.place(
            JOB,
            "Gets the answers: beside the records in .csv, .parquet or .xlsx, or else as JSON Lines.",
            "FILE",
        ),
    ] = None
    episodes: Annotated[
        int | None, kinds.whole(JOB, "Episodes, or groups of records. By default a whole file, or 10.")
    ] = None
