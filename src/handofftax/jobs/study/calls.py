"""One job's calls: each reply under its key, and each message once."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from handofftax.core.calls import CallKey, Fault, Reply, Request, Threads
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message, estimate_tokens
from handofftax.core.usage import Usage
from handofftax.jobs.study.database import storable

_DIGEST_SIZE = 8
_NO_REPLY = Reply(text="")
_KEY = ("design", "episode", "step", "kind", "sample")
_USAGE = ("prompt_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")
_FIND = f"""
    SELECT id, request, finish, window, text, served_by, flags, {", ".join(_USAGE)} FROM calls
    WHERE job = ? AND {" AND ".join(f"{column} = ?" for column in _KEY)}"""
_LAST_STEP = "SELECT ifnull(max(step), -1) FROM calls WHERE job = ? AND design = ? AND episode = ?"
_RUNS_REMEMBERED = 4096
_STORE = f"INSERT INTO calls VALUES (NULL{', ?' * 21})"
_CHECKS = """
    SELECT verdicts.checks FROM runs JOIN grades ON run = runs.id JOIN verdicts ON grades.checks = verdicts.id
    WHERE (runs.job, runs.design, runs.episode, grades.kind, grades.step)
        = (calls.job, calls.design, calls.episode, calls.kind, calls.step)"""


class Overflow(NamedTuple):
    """A call that met the window."""

    window: int | None
    billed: Reply | None = None


def _request_hash(request: Request) -> bytes:
    rest = repr((request.max_output_tokens, request.prefix, request.thinking, request.model)).encode()
    return blake2b(b"".join([message.digest for message in request.messages]) + rest, digest_size=8).digest()


class CallLog:
    """Nothing here commits: the caller does, so that calls which arrive together share one write."""

    def __init__(self, db: sqlite3.Connection, job: int) -> None:
        self._db, self._job = db, job
        self._threads: Threads[int] = Threads()
        self._last_steps: dict[tuple[str, int], int] = {}

    def _last_step(self, key: CallKey) -> int:
        """The run's furthest stored step. Nearly every call lies past it, and so needs no query."""
        run = (key.design, key.episode)
        if run not in self._last_steps:
            if len(self._last_steps) >= _RUNS_REMEMBERED:
                self._last_steps.clear()
            self._last_steps[run] = self._db.execute(_LAST_STEP, (self._job, *run)).fetchone()[0]
        return self._last_steps[run]

    def find(self, request: Request) -> Reply | Overflow | None:
        key = request.key
        if key.step > self._last_step(key):
            return None
        row = self._db.execute(_FIND, (self._job, key.design, key.episode, key.step, key.kind, key.sample))
        if (found := row.fetchone()) is None:
            return None
        call, request_hash, finish, window, text, served_by, flags, *usage = found
        if request_hash != _request_hash(request):
            raise BadInput(
                f"Step {key.step} of episode {key.episode} is not the one that this study stored: the task "
                "has changed, or is not the same each time for one seed. Calls of different tasks are never "
                "pooled, so use another --study or --config.",
                "different_settings",
            )
        self._threads.remember(request, call)
        if finish == "window":
            return Overflow(window)
        return Reply(
            text=text, finish=finish, served_by=served_by, flags=tuple(flags.split()), usage=Usage(*usage)
        )

    def store(self, request: Request, outcome: Reply | Overflow, usd: float | None) -> None:
        parent, kept = self._threads.recall(request)
        added = request.messages[kept:]
        self._db.executemany(
            "INSERT OR IGNORE INTO messages VALUES (?, ?, ?)",
            [(message.digest, message.role, storable(message.content)) for message in added],
        )
        key = request.key
        self._last_steps[key.design, key.episode] = max(key.step, self._last_step(key))
        reply = outcome if isinstance(outcome, Reply) else outcome.billed or _NO_REPLY
        ending = (reply.finish, None) if isinstance(outcome, Reply) else ("window", outcome.window)
        row = (
            *(self._job, key.design, key.episode, key.step, key.kind, key.sample, _request_hash(request)),
            *(parent, kept, b"".join([message.digest for message in added])),
            *(*ending, reply.text, reply.usage.prompt_tokens, reply.usage.output_tokens),
            *(reply.usage.cached_tokens, reply.usage.cache_write_tokens, reply.usage.reasoning_tokens),
            *(storable(reply.served_by), " ".join(reply.flags), usd),
        )
        self._threads.remember(request, self._db.execute(_STORE, row).lastrowid or 0)

    def count_fault(self, request: Request, fault: Fault) -> None:
        load = sum(estimate_tokens(message.content) for message in request.messages)
        self._db.execute("INSERT INTO faults VALUES (?, ?, ?)", (self._job, load, storable(fault.reason)))


def read_calls(db: sqlite3.Connection, config: str) -> Iterator[dict[str, Any]]:
    """Every call in key order, with the message that it answered and the checks of its step or note."""
    shown = (*_KEY, "finish", "text", *_USAGE, "usd", "served_by", "flags")
    rows = db.execute(
        f"""SELECT calls.id, jobs.name, {", ".join(shown)}, added, ({_CHECKS})
        FROM jobs JOIN calls ON job = jobs.id
        WHERE config = ? ORDER BY jobs.name, {", ".join(_KEY)}""",
        (config,),
    )
    for *values, added, checks in rows:
        call = dict(zip(("id", "job", *shown), values, strict=True))
        last = _message(db, added[-_DIGEST_SIZE:]) if added else read_prompt(db, call["id"])[-1]
        call["input"], call["reply"] = last.content, call.pop("text")
        call["checks"] = json.loads(checks) if checks else None
        yield call


def read_prompt(db: sqlite3.Connection, call: int) -> tuple[Message, ...]:
    """The whole prompt of one call, put together again."""
    links = []
    parent: int | None = call
    while parent is not None:
        parent, *link = db.execute("SELECT parent, kept, added FROM calls WHERE id = ?", (parent,)).fetchone()
        links.append(link)
    digests = b""
    for kept, added in reversed(links):
        digests = digests[: kept * _DIGEST_SIZE] + added
    return tuple(_message(db, digests[at : at + _DIGEST_SIZE]) for at in range(0, len(digests), _DIGEST_SIZE))


def _message(db: sqlite3.Connection, digest: bytes) -> Message:
    return Message(*db.execute("SELECT role, content FROM messages WHERE digest = ?", (digest,)).fetchone())
