"""One job's calls: each reply under its key, and each message once."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import asdict, astuple

from handofftax.core.calls import CallKey, Fault, LastPrompts, PerConversation, Reply, Request
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message, Tool, ToolCall, tools_text
from handofftax.core.usage import Usage
from handofftax.study.database import storable
from handofftax.tasks.agent.judge import JUDGE_KIND

_DIGEST_SIZE = 8
_NO_REPLY = Reply(text="")
_KEY = ("design", "episode", "step", "kind", "sample")
_USAGE = ("prompt_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")
_FIND = f"""
    SELECT id, request, finish, window, text, served_by, flags, tool_calls, {", ".join(_USAGE)} FROM calls
    WHERE job = ? AND {" AND ".join(f"{column} = ?" for column in _KEY)}"""
_KIND = f"CASE instr(kind, '{JUDGE_KIND}') WHEN 1 THEN '{JUDGE_KIND}' ELSE kind END"
_LAST_STEP = "SELECT ifnull(max(step), -1) FROM calls WHERE job = ? AND design = ? AND episode = ?"
_STORE = f"INSERT INTO calls VALUES (NULL{', ?' * 23})"
_CHECKS = """
    SELECT verdicts.checks FROM runs JOIN grades ON run = runs.id JOIN verdicts ON grades.checks = verdicts.id
    WHERE (runs.job, runs.design, runs.episode, grades.kind, grades.step)
        = (calls.job, calls.design, calls.episode, calls.kind, calls.step)"""


class Overflow(NamedTuple):
    """A call that met the window."""

    window: int | None
    billed: Reply | None = None


class CallKind(NamedTuple):
    """A job's calls of one design and kind."""

    job: int
    design: str
    kind: str
    repeats: int
    """The number of calls that are not their step's first sample."""


def _request_hash(request: Request) -> bytes:
    rest = repr((request.max_output_tokens, request.prefix, request.thinking, request.model)).encode()
    rest += tools_text(request.tools).encode()
    return blake2b(b"".join([message.digest for message in request.messages]) + rest, digest_size=8).digest()


class CallLog:
    """The stored calls of one job.

    Nothing here commits: the caller does, so that calls which arrive together share one write.
    """

    def __init__(self, db: sqlite3.Connection, job: int) -> None:
        self._db, self._job = db, job
        self._prompts = LastPrompts()
        self._last_steps: PerConversation[int] = PerConversation()

    def _last_step(self, key: CallKey) -> int:
        """Return the run's furthest stored step. Nearly every call lies past it, and so needs no query."""
        if (step := self._last_steps.get(key)) is None:
            step = int(self._db.execute(_LAST_STEP, (self._job, key.design, key.episode)).fetchone()[0])
            self._last_steps.put(key, step)
        return step

    def find(self, request: Request) -> Reply | Overflow | None:
        key = request.key
        if key.step > self._last_step(key):
            return None
        row = self._db.execute(_FIND, (self._job, *astuple(key)))
        if (found := row.fetchone()) is None:
            return None
        call, request_hash, finish, window, text, served_by, flags, tool_calls, *usage = found
        if request_hash != _request_hash(request):
            raise BadInput(
                f"Step {key.step} of episode {key.episode} is not the one that this study stored: the task "
                "has changed, or is not the same each time for one seed. Calls of different tasks are never "
                "pooled, so use another --study or --config.",
                "different_settings",
            )
        self._prompts.remember(request, call)
        if finish == "window":
            return Overflow(window)
        return Reply(
            text=text,
            finish=finish,
            served_by=served_by,
            flags=tuple(flags.split()),
            usage=Usage(*usage),
            tool_calls=_tool_calls(tool_calls),
        )

    def store(self, request: Request, outcome: Reply | Overflow, usd: float | None) -> None:
        parent, kept = self._prompts.recall(request)
        added = request.messages[kept:]
        self._db.executemany(
            "INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?)",
            [
                (message.digest, message.role, storable(message.content), _tool_use(message))
                for message in added
            ],
        )
        key = request.key
        self._last_steps.put(key, max(key.step, self._last_step(key)))
        reply = outcome if isinstance(outcome, Reply) else outcome.billed or _NO_REPLY
        ending = (reply.finish, None) if isinstance(outcome, Reply) else ("window", outcome.window)
        row = (
            *(self._job, *astuple(key), _request_hash(request)),
            *(parent, kept, b"".join([message.digest for message in added])),
            *(*ending, reply.text, *astuple(reply.usage)[: len(_USAGE)]),
            *(storable(reply.served_by), " ".join(reply.flags), usd),
            self._store_tools(request.tools) if request.tools else None,
            json.dumps([*map(astuple, reply.tool_calls)]) if reply.tool_calls else None,
        )
        self._prompts.remember(request, self._db.execute(_STORE, row).lastrowid or 0)

    def _store_tools(self, tools: tuple[Tool, ...]) -> bytes:
        text = tools_text(tools)
        digest = blake2b(text.encode(), digest_size=_DIGEST_SIZE).digest()
        self._db.execute("INSERT OR IGNORE INTO toolsets VALUES (?, ?)", (digest, text))
        return digest

    def count_fault(self, request: Request, fault: Fault) -> None:
        row = (self._job, request.estimated_load, storable(fault.reason))
        self._db.execute("INSERT INTO faults VALUES (?, ?, ?)", row)


def read_calls(db: sqlite3.Connection, config: str) -> Iterator[dict[str, Any]]:
    """Yield every call in key order, with the message that it answered and the checks of its step or note."""
    shown = (*_KEY, "finish", "text", *_USAGE, "usd", "served_by", "flags")
    rows = db.execute(
        f"""SELECT calls.id, jobs.name, {", ".join(shown)}, added, tool_calls, ({_CHECKS})
        FROM jobs JOIN calls ON job = jobs.id
        WHERE config = ? ORDER BY jobs.name, {", ".join(_KEY)}""",
        (config,),
    )
    for *values, added, tool_calls, checks in rows:
        call = dict(zip(("id", "job", *shown), values, strict=True))
        last = _message(db, added[-_DIGEST_SIZE:]) if added else read_prompt(db, call["id"])[-1]
        call["input"], call["reply"] = last.content, call.pop("text")
        call["checks"] = json.loads(checks) if checks else None
        call["tool_calls"] = [*map(asdict, _tool_calls(tool_calls))] or None
        yield call


def read_kinds(db: sqlite3.Connection, config: str) -> list[CallKind]:
    """Return the kinds of call in a study. A judge's kinds, which name what was judged, are given as one."""
    rows = db.execute(
        f"""SELECT job, design, {_KIND}, sum(sample > 0) FROM jobs JOIN calls ON job = jobs.id
        WHERE config = ? GROUP BY 1, 2, 3""",
        (config,),
    )
    return [CallKind(*row) for row in rows]


def read_samples(
    db: sqlite3.Connection, kinds: Iterable[CallKind], most: int, *, repeated: bool
) -> Iterator[tuple[int, list[Reply]]]:
    """Yield steps drawn by lot, or `repeated` ones only, each as its first call's number and its replies."""
    steps = f"""SELECT (episode * 2654435761 + step * 40503) % 1000003 AS lot,
        job, design, episode, step, kind FROM calls
        WHERE job = ? AND design = ? AND {_KIND} = ? AND sample = ? ORDER BY lot LIMIT ?"""
    drawn = sorted(row for kind in kinds for row in db.execute(steps, (*kind[:3], repeated, most)))
    query = f"""SELECT id, text, finish, tool_calls, {", ".join(_USAGE)} FROM calls
        WHERE (job, design, episode, step, kind) = (?, ?, ?, ?, ?) AND finish != 'window' ORDER BY sample"""
    for _, *key in drawn[:most]:
        if rows := db.execute(query, key).fetchall():
            replies = [
                Reply(text=text, finish=finish, tool_calls=_tool_calls(made), usage=Usage(*used))
                for _, text, finish, made, *used in rows
            ]
            yield rows[0][0], replies


def read_prompt(db: sqlite3.Connection, call: int) -> tuple[Message, ...]:
    """Return the whole prompt of one call, put together again."""
    links = []
    parent: int | None = call
    while parent is not None:
        parent, *link = db.execute("SELECT parent, kept, added FROM calls WHERE id = ?", (parent,)).fetchone()
        links.append(link)
    digests = b""
    for kept, added in reversed(links):
        digests = digests[: kept * _DIGEST_SIZE] + added
    return tuple(_message(db, digests[at : at + _DIGEST_SIZE]) for at in range(0, len(digests), _DIGEST_SIZE))


def read_tools(db: sqlite3.Connection, call: int) -> tuple[Tool, ...]:
    query = "SELECT tools FROM calls JOIN toolsets ON toolset = digest WHERE id = ?"
    return tuple(Tool(*tool) for (text,) in db.execute(query, (call,)) for tool in json.loads(text))


def _message(db: sqlite3.Connection, digest: bytes) -> Message:
    query = "SELECT role, content, tool_use FROM messages WHERE digest = ?"
    role, content, tool_use = db.execute(query, (digest,)).fetchone()
    calls, answered, is_error = json.loads(tool_use) if tool_use else ((), "", False)
    return Message(role, content, tuple(ToolCall(*call) for call in calls), answered, is_error)


def _tool_use(message: Message) -> str | None:
    if not (message.tool_calls or message.tool_call_id or message.is_error):
        return None
    return json.dumps([[*map(astuple, message.tool_calls)], message.tool_call_id, message.is_error])


def _tool_calls(stored: str | None) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(*call) for call in json.loads(stored)) if stored else ()
