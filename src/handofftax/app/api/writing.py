"""Files that a command writes: whole or not at all, and never over its own input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from handofftax.core.errors import BadInput, CannotFinish
from handofftax.jobs.study.database import FILE_NAME


def require_writable(path: str | Path, unless: Iterable[object] = ()) -> Path:
    """Checked before anything is spent. `unless` holds the command's inputs."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise BadInput(f"{target} is a folder. Name a file to write.")
    inputs = [os.path.realpath(each) for each in unless if isinstance(each, str | Path)]
    if target.name == FILE_NAME or os.path.realpath(target) in inputs:
        raise BadInput(f"Writing {target} would destroy this command's own input. Name another file.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot write {target}: {error.strerror}.") from error
    return target


@contextmanager
def drafted(path: str | Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    target = require_writable(path)
    # A link, a pipe or /dev/stdout is written through, not replaced.
    in_place = target.is_symlink() or (target.exists() and not target.is_file())
    draft = target if in_place else target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        yield draft
        if not in_place:
            draft.replace(target)
    except OSError as error:
        raise CannotFinish(f"Cannot write {target}: {error.strerror or error}.", "cannot_write") from error
    finally:
        if not in_place:
            with suppress(OSError):
                draft.unlink()


def write_lines(path: str | Path, lines: Iterable[str]) -> Path:
    with (
        drafted(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(lines)
    return Path(path).expanduser()


def write_image(path: Path, image: bytes) -> Path:
    target = require_writable(path)
    try:
        target.write_bytes(image)
    except OSError as error:
        raise CannotFinish(f"Cannot write {target}: {error.strerror}.", "cannot_write") from error
    return target
