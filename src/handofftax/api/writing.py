"""Writing the user's files: each is written whole or not at all, and replaces only a file of its own kind."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from handofftax.core.errors import BadInput, CannotFinish
from handofftax.study.database import FILE_NAME

FileKind = Callable[[Path], bool]
"""Says whether an existing file is of the kind that is about to be written, and so may be replaced."""

_OPENING_BYTES = 8192


def opening_of(path: Path) -> bytes:
    """Return the first few kilobytes of a file, which is enough to tell its kind."""
    with path.open("rb") as file:
        return file.read(_OPENING_BYTES)


def is_page(path: Path) -> bool:
    return " · handofftax</title>".encode() in opening_of(path)


def is_figure(path: Path) -> bool:
    """Return whether a file is one of our figures, which name their maker in their metadata."""
    return any(mark in opening_of(path) for mark in (b"Software\0handofftax", b">handofftax</dc:title>"))


def require_writable(path: str | Path, kind: FileKind, unless: Iterable[object] = ()) -> Path:
    """Refuse a path whose file would be lost, before anything is spent. `unless` holds the inputs."""
    target = Path(path).expanduser()
    try:
        if target.is_dir():
            raise BadInput(f"{target} is a folder. Name a file to write.")
        if not (folder := next(each for each in target.absolute().parents if each.exists())).is_dir():
            raise BadInput(f"Cannot write {target}: {folder} is a file.")
        if not _is_stream(target) and not os.access(folder, os.W_OK):
            raise BadInput(f"Cannot write {target}: {folder} is read-only.")
        if target.name.startswith(FILE_NAME) or any(_is_same_file(target, each) for each in unless):
            raise BadInput(f"Writing {target} would destroy this command's own input. Name another file.")
        if not _is_stream(target) and target.exists() and target.stat().st_size:
            if not kind(target):
                raise BadInput(
                    f"{target} holds something other than what this command writes, so it is left as it is. "
                    "Name another file, or move that one away.",
                    "not_ours",
                )
            if not target.stat().st_mode & 0o222:
                raise BadInput(f"{target} is read-only, so it is left as it is. Name another file.")
    except OSError as error:
        raise BadInput(f"Cannot write {target}: {error.strerror}.") from error
    return target


def _is_same_file(target: Path, source: object) -> bool:
    """Return whether the target is this input, which is a file or a name in one (grader.py:check)."""
    if not isinstance(source, str | os.PathLike):
        return False
    for name in {os.fspath(source), os.fspath(source).rpartition(":")[0]}:
        with suppress(OSError, ValueError, RuntimeError):
            if name and target.samefile(Path(name).expanduser()):
                return True
    return False


def _is_stream(target: Path) -> bool:
    """Return whether the target is a pipe, a device or /dev/stdout, which is written to and not replaced."""
    is_descriptor = target.absolute().parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
    return is_descriptor or (target.exists() and not target.is_file())


@contextmanager
def drafted(path: str | Path, *, private: bool = False) -> Iterator[Path]:
    """Give a file to write, which takes the place of `path` once it is whole.

    A file that is replaced keeps its mode, and a link keeps pointing at it. Only its owner can read a new
    file that is `private`.
    """
    named = Path(path).expanduser()
    target = Path(os.path.realpath(named))
    draft = target.with_name(f".{target.name[:100]}.{os.getpid()}.part")
    try:
        if _is_stream(named):
            yield named
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(mode=0o600 if private or target.exists() else 0o666)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise CannotFinish(f"Cannot write {named}: {error.strerror or error}.", "cannot_write") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_lines(path: str | Path, lines: Iterable[str], *, private: bool = False) -> Path:
    with (
        drafted(path, private=private) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(lines)
    return Path(path).expanduser()


def write_page(path: Path, html: str) -> Path:
    """Write a page. It quotes the user's prompts and the model's replies, so a new one is private."""
    return write_lines(require_writable(path, is_page), [html], private=True)


def write_figures(folder: Path, images: Iterable[tuple[str, bytes]]) -> tuple[Path, ...]:
    """Write each named image into the folder, or none if one would replace a file of the user's."""
    checked = {require_writable(folder / name, is_figure): image for name, image in images}
    for target, image in checked.items():
        with drafted(target) as draft:
            draft.write_bytes(image)
    return tuple(checked)
