"""opencode's database, and what `opencode export` prints."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from handofftax.core.errors import BadInput
from handofftax.core.usage import Usage
from handofftax.core.wire.content import Json, objects, string
from handofftax.core.wire.usage import as_count
from handofftax.data.files import field_name
from handofftax.data.files.streams import json_object
from handofftax.data.readers.fields import as_object, as_text, as_time, at
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "opencode"
_MESSAGES = "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"
_PARTS = "SELECT CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"


def matches(value: Json) -> bool:
    messages = objects(value.get("messages"))
    return isinstance(value.get("info"), dict) and any(
        "role" in as_object(m.get("info")) for m in messages[:3]
    )


def read(values: Iterable[Json], into: Reading) -> None:
    for export in values:
        _read_session(as_object(export.get("info")), objects(export.get("messages")), into)


def is_database(path: Path) -> bool:
    try:
        with closing(_connect(path)) as database:
            database.execute(_MESSAGES, ("",)).execute(_PARTS, ("",))
    except sqlite3.Error:
        return False
    return True


def read_database(path: Path, into: Reading) -> None:
    try:
        with closing(_connect(path)) as database:
            sessions = database.execute(
                "SELECT id, parent_id, directory FROM session ORDER BY time_created, id"
            )
            for id, parent, folder in sessions.fetchall():
                info = {"id": id, "parentID": parent, "directory": folder}
                _read_session(info, _messages(database, id, into), into)
    except sqlite3.Error as error:
        kind = error.sqlite_errorname if hasattr(error, "sqlite_errorname") else "unreadable"
        raise BadInput(
            f"{into.name} is a database, but not one of opencode that can be read ({kind})."
        ) from None


def _connect(path: Path) -> sqlite3.Connection:
    # Even a reader would leave a write-ahead log beside a database that has none.
    mode = "mode=ro" if Path(f"{path.resolve()}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)


def _messages(database: sqlite3.Connection, session: str, into: Reading) -> Iterator[Json]:
    for id, data in database.execute(_MESSAGES, (session,)):
        info, *parts = (json_object(row or b"") for (row,) in [(data,), *database.execute(_PARTS, (id,))])
        into.left_out["damaged rows"] += [info, *parts].count(None)
        yield {"info": (info or {}) | {"id": id}, "parts": parts}


def _read_session(session: Json, messages: Iterable[Json], into: Reading) -> None:
    side = bool(session.get("parentID"))
    name = as_text(session.get("id")) or into.name
    thread = Thread(into, name, program="opencode", side=side, agent="subagent" * side)
    thread.folder = string(session.get("directory"))
    places: dict[str, int] = {}
    request: Json = {}
    for place, message in enumerate(messages, 1):
        info, parts = as_object(message.get("info")), objects(message.get("parts"))
        thread.place = places[as_text(info.get("id"))] = place
        said = [part.get("text") for part in parts if part.get("type") == "text" and not part.get("ignored")]
        role = field_name(as_text(info.get("role"))).rstrip(".")
        if role == "user":
            request = next((part for part in parts if part.get("type") == "compaction"), {})
            thread.say("user", said)
        elif role == "assistant":
            _read_reply(thread, info, parts)
            if info.get("summary") is True:
                thread.summarised()
                if not info.get("error"):
                    note = thread.calls[-1].usage.output_tokens
                    tail = places.get(as_text(request.get("tail_start_id")) or "-", place)
                    how = LoggedCompaction(manual=request.get("auto") is False, note_tokens=note)
                    thread.compact(how, said, range(tail, place).__contains__)
        elif "role" in info:  # A damaged row has none, and is counted as that.
            thread.pass_over()
    thread.finish()


def _read_reply(thread: Thread, info: Json, parts: list[Json]) -> None:
    """Older versions keep several calls in one message, each closed by a `step-finish`."""
    ends = [n for n, part in enumerate(parts) if part.get("type") == "step-finish"]
    created = at(info, "time", "created")
    for start, end in zip([0, *ends[:-1]], [*ends[:-1], len(parts)], strict=True):
        usage = _usage(
            as_object((parts[end] if end < len(parts) else parts[ends[-1]] if ends else info).get("tokens"))
        )
        # A fork gives its copies new ids, and keeps their times.
        key = f"{as_text(created or info.get('id'))}/{start}/{usage.tokens}" if created else ""
        # Its settings name a model with its provider.
        model = "/".join(filter(None, (as_text(info.get("providerID")), as_text(info.get("modelID")))))
        thread.call(usage, key=key, model=model, time=as_time(created))
        for part in parts[start:end]:
            if part.get("type") == "text":
                thread.reply(part.get("text"))
            elif part.get("type") == "tool":
                id, state = as_text(part.get("callID")), as_object(part.get("state"))
                thread.ask(id, string(part.get("tool")), state.get("input"))
                failed = state.get("status") != "completed"
                thread.answer(id, state.get("error" if failed else "output"), is_error=failed)


def _usage(tokens: Json) -> Usage:
    """`input` leaves out the cache, and `output` the reasoning, unless the total shows that it holds it."""
    fresh, output, reasoning = (as_count(tokens.get(name)) or 0 for name in ("input", "output", "reasoning"))
    read, written = (as_count(at(tokens, "cache", name)) or 0 for name in ("read", "write"))
    load = fresh + read + written
    return Usage(load, output + reasoning * (tokens.get("total") != load + output), read, written, reasoning)
