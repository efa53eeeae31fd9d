"""Opening the file: one writer at a time, migrations, and SQLite's errors in plain words."""

import errno
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from handofftax.core.errors import BadInput, CannotFinish, HandoffTaxError
from handofftax.study.privacy import make_folder, make_private
from handofftax.study.upgrades.documents import upgrade_documents
from handofftax.study.upgrades.schema import APPLICATION_ID, MIGRATIONS

FILE_NAME = "study.sqlite"
_JSON_VALUES = ("SELECT body FROM documents", "SELECT checks FROM verdicts", "SELECT policy FROM runs")


@contextmanager
def connect(
    folder: Path, *, write: bool, migrations: Sequence[str] = MIGRATIONS
) -> Iterator[sqlite3.Connection]:
    """Open a study's database.

    Errors of the file are explained for as long as it is open, wherever they are raised.
    """
    file = folder / FILE_NAME
    try:
        with ExitStack() as stack:
            if write:
                _lock(folder, stack)
            elif not file.is_file():
                raise BadInput(f"There is no study in {folder}.", "no_study")
            uri = f"{file.resolve().as_uri()}?mode={'rwc' if write else 'rw'}"
            db = stack.enter_context(closing(sqlite3.connect(uri, uri=True, check_same_thread=False)))
            version = _version(db, file, len(migrations))
            if write:
                with _explained(folder):
                    make_private(file)
                db.execute("PRAGMA journal_mode = WAL")
                # A kill loses nothing. A power cut may lose the last calls, but cannot corrupt the file.
                db.execute("PRAGMA synchronous = NORMAL")
                # 8 MB, for the indexes that each call touches at random.
                db.execute("PRAGMA cache_size = -8000")
            elif version < len(migrations):
                # A reader migrates a copy, and leaves the file as an older release wrote it.
                # A database with no name spills to a temporary file, so a large study needs little memory.
                db.backup(db := stack.enter_context(closing(sqlite3.connect(""))))
            for number, script in enumerate(migrations[version:], version + 1):
                stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
                db.executescript(f"BEGIN; {script}; {stamp}")
                upgrade_documents(db, number)
                db.commit()
            if write:
                stack.callback(_settle, db)
            else:
                db.execute("BEGIN")  # One snapshot, while a writer goes on.
            try:
                yield db
            except (HandoffTaxError, sqlite3.Error, OSError):
                raise
            except Exception as error:
                # SQLite keeps no checksums, so damage may first show as a value that makes no sense.
                if not _is_sound(db):
                    raise _damaged(file, "it holds values that cannot be read") from error
                raise
            db.commit()
    except UnicodeDecodeError as error:  # SQLite's complaint quotes the damaged schema.
        raise _damaged(file, "its schema cannot be read") from error
    except sqlite3.Error as error:
        explained = _explain(error, file)
        if explained is None:
            raise
        raise explained from error


def _lock(folder: Path, stack: ExitStack) -> None:
    with _explained(folder):
        make_folder(folder)
        stack.enter_context(FileLock(folder / "study.lock", timeout=0, thread_local=False, mode=0o600))
        if not (folder / FILE_NAME).exists():
            # SQLite gives its log and its index the mode of the database.
            (folder / FILE_NAME).touch(mode=0o600)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise CannotFinish(
            f"The study in {folder} is in use by another process. Wait for it, or choose another --study.",
            "study_in_use",
        ) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _disk_full(folder) from error
        raise BadInput(f"Cannot keep a study in {folder}: {error.strerror}.") from error


def _version(db: sqlite3.Connection, file: Path, newest: int) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    is_empty = db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0
    if not is_empty and db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise BadInput(f"{file} is a database, but not a study.", "no_study")
    if version > newest:
        raise BadInput(f"{file} has format version {version}, and needs a newer handofftax.", "newer_format")
    return version


def _settle(db: sqlite3.Connection) -> None:
    """Keep what is pending and leave one self-contained file. With a full disk or a reader, the log stays."""
    with suppress(sqlite3.Error):
        db.commit()
        db.execute("PRAGMA busy_timeout = 0")
        db.execute("PRAGMA journal_mode = DELETE")


def _disk_full(folder: Path) -> CannotFinish:
    return CannotFinish(
        f"Cannot write to {folder}: the disk is full, or failing. Every stored call is safe. "
        "Free some space, and run the same command again.",
        "disk_full",
    )


def _is_sound(db: sqlite3.Connection) -> bool:
    if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        return False
    try:
        for query in _JSON_VALUES:
            for (text,) in db.execute(query):
                json.loads(text)
        digests = b"".join(added for (added,) in db.execute("SELECT DISTINCT added FROM calls"))
    except (ValueError, TypeError):
        return False
    known = {digest for (digest,) in db.execute("SELECT digest FROM messages")}
    return all(digests[at : at + 8] in known for at in range(0, len(digests), 8))


def _damaged(file: Path, how: str) -> BadInput:
    return BadInput(f"{file} is damaged, or is not a study: {how}. Restore it from a copy.", "no_study")


def _explain(error: sqlite3.Error, file: Path) -> HandoffTaxError | None:
    name: str = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        return _disk_full(file.parent)
    if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
        return _damaged(file, str(error) if str(error).isprintable() else "its schema cannot be read")
    if str(error).startswith(
        ("Could not decode", "no such", "unsupported file format", "string or blob too")
    ):
        return _damaged(file, "it holds values that cannot be read")
    if name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
        return CannotFinish(f"Cannot open {file} for writing: check its folder's space and permissions.")
    if name.startswith("SQLITE_BUSY"):
        return CannotFinish(f"The study in {file.parent} is in use by another process.", "study_in_use")
    return None


def storable(text: str) -> str:
    """Return text that UTF-8 can hold. JSON can carry half a surrogate pair, which UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()
