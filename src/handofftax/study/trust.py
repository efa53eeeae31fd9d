"""Which stored code a study may run: only what this user has named for that very folder.

A study names commands and Python files, and anyone can send a study. So the record of what the user named is
kept outside the study, in the user's own state folder, as an empty file for each folder and piece of code.
"""

import json
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from platformdirs import user_state_path


def _mark(study: Path, code: str) -> Path:
    digest = sha256(json.dumps([str(study.resolve()), code]).encode()).hexdigest()
    return user_state_path("handofftax") / "trusted" / digest


def trust(study: Path, code: str) -> None:
    """Record that the user named `code`, a command or a file, for the study in this folder."""
    mark = _mark(study, code)
    # With a read-only home nothing is recorded, and the user is asked to name the code each time.
    with suppress(OSError):
        mark.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        mark.touch()


def is_trusted(study: Path, code: str) -> bool:
    """Return whether the user has named `code` for the study in this folder."""
    return _mark(study, code).exists()
