"""opencode's database, and what `opencode export` prints."""

import re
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
from handofftax.data.readers.fields import as_object, as_text, as_time, at, named
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "opencode"
_MESSAGES = "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"
_PARTS = "SELECT CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"
_ROWS = "SELECT id, type, CAST(data AS BLOB) FROM session_message WHERE session_id = ? ORDER BY seq"
_SESSIONS = "SELECT id, parent_id, directory FROM {} ORDER BY time_created, id"
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"
_VERSIONS = ({"session", "message", "part"}, {"session_v2", "session_message"})
"""The tables of opencode 1 and of opencode 2. After an upgrade, one file holds both."""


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
            return any(tables <= _tables(database) for tables in _VERSIONS)
    except sqlite3.Error:
        return False


def read_database(path: Path, into: Reading) -> None:
    try:
        with closing(_connect(path)) as database:
            tables = _tables(database)
            has_first, has_second = (needed <= tables for needed in _VERSIONS)
            newer = _sessions(database, "session_v2") if has_second else {}
            older = _sessions(database, "session") if has_first or not has_second else {}
            for id, info in (older | newer).items():
                # An upgrade may copy a session to the new tables, and only that copy grows.
                if id in newer and database.execute(_ROWS, (id,)).fetchone():
                    _read_session(
                        info | {"second_version": True}, _rows_as_messages(database, id, into), into
                    )
                elif id in older:
                    _read_session(info, _messages(database, id, into), into)
            later = [name for name in tables - _VERSIONS[1] if re.fullmatch(r"session_v\d+", name)]
            into.left_out["tables of a later version of opencode"] += len(later)
    except sqlite3.Error as error:
        kind = error.sqlite_errorname if hasattr(error, "sqlite_errorname") else "unreadable"
        raise BadInput(
            f"{into.name} is a database, but not one of opencode that can be read ({kind})."
        ) from None


def _connect(path: Path) -> sqlite3.Connection:
    # Even a reader would leave a write-ahead log beside a database that has none.
    mode = "mode=ro" if Path(f"{path.resolve()}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)


def _tables(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute(_TABLES)}


def _sessions(database: sqlite3.Connection, table: str) -> dict[str, Json]:
    rows = database.execute(_SESSIONS.format(table))
    return {id: {"id": id, "parentID": parent, "directory": folder} for id, parent, folder in rows}


def _rows_as_messages(database: sqlite3.Connection, session: str, into: Reading) -> Iterator[Json]:
    for id, kind, data in database.execute(_ROWS, (session,)):
        if (row := json_object(data or b"")) is None:
            into.left_out["damaged rows"] += 1
        else:
            yield from _as_first_version(row | {"id": id, "type": kind})


def _as_first_version(row: Json) -> Iterator[Json]:
    """Give a message of opencode 2 in the shape that opencode 1 has, so that one reader serves both."""
    kind, model = row.get("type"), as_object(row.get("model"))
    info = row | {"role": "assistant", "providerID": model.get("providerID"), "modelID": model.get("id")}
    if kind == "assistant":
        yield {"info": info, "parts": [_as_first_part(part) for part in objects(row.get("content"))]}
    elif kind == "compaction":
        if row.get("status") != "running":
            request = {"type": "compaction", "auto": row.get("reason") != "manual"}
            request["tail_start_id"] = at(row, "metadata", "keepID")
            yield {"info": {"role": "user"}, "parts": [request]}
            yield {"info": info | {"summary": True}, "parts": [{"type": "text", "text": row.get("summary")}]}
    elif row.get("tokens"):
        yield {"info": {"tokens": row["tokens"]}}
    elif row.get("text"):
        part = {"type": "text", "text": row["text"], "synthetic": kind != "user"}
        yield {"info": {"role": "user", "id": row["id"]}, "parts": [part]}


def _as_first_part(part: Json) -> Json:
    if part.get("type") != "tool":
        return part
    state = as_object(part.get("state"))
    results = {"output": state.get("content"), "error": at(state, "error", "message")}
    return part | {"callID": part.get("id"), "tool": part.get("name"), "state": state | results}


def _messages(database: sqlite3.Connection, session: str, into: Reading) -> Iterator[Json]:
    for id, data in database.execute(_MESSAGES, (session,)):
        info, *parts = (json_object(row or b"") for (row,) in [(data,), *database.execute(_PARTS, (id,))])
        into.left_out["damaged rows"] += [info, *parts].count(None)
        yield {"info": (info or {}) | {"id": id}, "parts": parts}


def _read_session(session: Json, messages: Iterable[Json], into: Reading) -> None:
    side = bool(session.get("parentID"))
    name = as_text(session.get("id")) or into.name
    thread = Thread(into, name, program="opencode", side=side, agent="subagent" if side else "")
    thread.facts["extends_to_summarise"] = "second_version" in session
    thread.facts["parent"] = as_text(session.get("parentID"))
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
            thread.say("user", said, typed=not all(part.get("synthetic") for part in parts))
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
        elif info.get("tokens"):
            thread.pass_over_counts()
    thread.finish()


def _read_reply(thread: Thread, info: Json, parts: list[Json]) -> None:
    """Read a reply. Older versions keep several calls in one message, each closed by a `step-finish`."""
    ends = [n for n, part in enumerate(parts) if part.get("type") == "step-finish"]
    created = at(info, "time", "created")
    for start, end in zip([0, *ends[:-1]], [*ends[:-1], len(parts)], strict=True):
        usage = _usage(
            as_object((parts[end] if end < len(parts) else parts[ends[-1]] if ends else info).get("tokens"))
        )
        # A fork gives its copies new ids, and keeps their times.
        key = f"{as_text(created or info.get('id'))}/{start}/{usage.tokens}" if created else ""
        model = named(info.get("providerID"), info.get("modelID"))
        model = model or (thread.calls[-1].model if thread.calls else "")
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
    """Return the usage.

    `input` leaves out the cache, and `output` the reasoning, unless the total shows that it holds it.
    """
    fresh, output, reasoning = (as_count(tokens.get(name)) or 0 for name in ("input", "output", "reasoning"))
    read, written = (as_count(at(tokens, "cache", name)) or 0 for name in ("read", "write"))
    load = fresh + read + written
    return Usage(load, output + reasoning * (tokens.get("total") != load + output), read, written, reasoning)
