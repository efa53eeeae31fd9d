"""Keeps a study, which holds prompts and replies, away from other users and out of git."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

_PAGE = "report.html"
_FILES = ("study.sqlite", "study.sqlite-wal", "study.sqlite-shm", "study.sqlite-journal", "study.lock", _PAGE)
_IGNORE_EVERYTHING = "# A study holds prompts and replies. To commit it, use `git add --force`.\n*\n"


def make_folder(folder: Path) -> None:
    """Create a private folder that git ignores. A folder that exists already is left as it is."""
    if not folder.is_dir():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").touch(mode=0o600)
        (folder / ".gitignore").write_text(_IGNORE_EVERYTHING)


def make_private(database: Path) -> None:
    """Make a study's files private and ignored. Nothing changes for the user's own files beside them."""
    folder = database.parent.resolve()
    files = [name for name in _FILES if name != _PAGE or not _is_users_page(folder / name)]
    ignore = folder / ".gitignore"
    # A study that is shared by a team may belong to another user, who alone can change its modes.
    with suppress(PermissionError):
        was_public = database.stat().st_mode & 0o077
        for name in files:
            with suppress(FileNotFoundError):
                _close_to_others(folder / name)
        if was_public and folder != Path.cwd() and all(each.name in files for each in folder.iterdir()):
            _close_to_others(folder)
            ignore.write_text(_IGNORE_EVERYTHING)
    with suppress(PermissionError):
        if not (ignore.is_file() and ignore.read_text(errors="replace") == _IGNORE_EVERYTHING):
            rules, prefix = _local_git_rules(folder) or (ignore, "")
            escaped = re.sub(r"([*?\[\\])", r"\\\1", prefix)
            _add_lines(rules, [f"/{escaped}{name}".encode(errors="surrogateescape") for name in files])


def _is_users_page(path: Path) -> bool:
    if not path.is_file():
        return path.exists()
    with suppress(OSError), path.open("rb") as file:
        return "· handofftax</title>".encode() not in file.read(8192)
    return True


def _close_to_others(path: Path) -> None:
    if (mode := path.stat().st_mode) & 0o077:
        path.chmod(mode & 0o700)


def _local_git_rules(folder: Path) -> tuple[Path, str] | None:
    """Return the repository's uncommitted list of ignored files, and the folder's path in the repository."""
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        return None
    try:
        asked = ["git", "rev-parse", "--git-path", "info/exclude", "--show-prefix"]
        said = subprocess.run(asked, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    rules, prefix, *_ = said.decode(errors="surrogateescape").split("\n")
    return folder / rules, prefix


def _add_lines(path: Path, lines: list[bytes]) -> None:
    content = path.read_bytes() if path.exists() else b""
    if missing := [line for line in lines if line not in content.splitlines()]:
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(b"\n" if content and not content.endswith(b"\n") else b"")
            file.writelines(line + b"\n" for line in missing)
