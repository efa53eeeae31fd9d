"""The commands that a finished one suggests."""

from __future__ import annotations

import shlex
from pathlib import Path


def on_study(command: str, study: str | Path, config: str | None = None, *more: str) -> str:
    named = ["--config", config] if config and config != "default" else []
    return shlex.join(["handofftax", command, str(study), *named, *more])
