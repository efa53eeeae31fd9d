"""A study: named configurations, each with jobs of calls and grades, and JSON documents beside them."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from zipfile import BadZipFile

import msgspec

from handofftax.advice.bill import USUAL_CACHE
from handofftax.advice.workload import StatedFacts, Workload, decode_runs, encode_runs
from handofftax.core.calls import CallKey, Reply, Spent
from handofftax.core.messages import Message, Tool
from handofftax.core.policy import Policy
from handofftax.data.readers.packed import FileSummary
from handofftax.study.calls import (
    CallKind,
    CallLog,
    read_calls,
    read_kinds,
    read_prompt,
    read_samples,
    read_tools,
)
from handofftax.study.database import FILE_NAME, connect
from handofftax.study.grades import GradeLog
from handofftax.study.observations import Observations
from handofftax.tasks.agent.judge import JUDGE_KIND, verdict_of

T = TypeVar("T")

DEFAULT_CONFIG = "default"
CALIBRATION = "calibration"
EVIDENCE = "evidence"
OVERBILLING = "overbilling"
_NO_JOB = -1
_NOT_JUDGED = f"instr(kind, '{JUDGE_KIND}') != 1"
"""How a judge's calls end says nothing of the model that is measured."""


class KnownFile(NamedTuple):
    stamp: bytes
    """While the file has this stamp, it need not be read again."""
    summary: FileSummary


@contextmanager
def _explaining_damage() -> Iterator[None]:
    """Report a blob that cannot be decoded as damage.

    SQLite does not look inside one, so its decoder is the first to notice.
    """
    try:
        yield
    except (msgspec.MsgspecError, BadZipFile, ValueError) as error:
        raise sqlite3.DataError("Could not decode the recorded runs.") from error


class Study:
    def __init__(self, folder: Path, db: sqlite3.Connection, *, writable: bool) -> None:
        self.folder, self._db, self._writable = folder, db, writable

    @classmethod
    @contextmanager
    def open(cls, folder: str | Path, write: bool = False) -> Iterator[Study]:
        """Open a study. A writer makes it if need be, and has it to itself. Readers may come at any time."""
        folder = Path(folder).expanduser()
        if folder.name == FILE_NAME:
            folder = folder.parent
        with connect(folder, write=write) as db:
            yield cls(folder, db, writable=write)

    @staticmethod
    def exists(folder: str | Path) -> bool:
        folder = Path(folder).expanduser()
        return (folder if folder.name == FILE_NAME else folder / FILE_NAME).is_file()

    def commit(self) -> None:
        self._db.commit()

    def put(self, kind: str, name: str, value: object) -> None:
        """Keep a document, or replace it. It is on disk when this returns."""
        self._db.execute(
            "INSERT INTO documents VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body",
            (kind, name, json.dumps(msgspec.to_builtins(value))),
        )
        self.commit()

    def get(self, kind: str, name: str) -> Any:
        """Return a document as plain JSON values, or None."""
        row = self._db.execute("SELECT body FROM documents WHERE kind = ? AND name = ?", (kind, name))
        return json.loads(found[0]) if (found := row.fetchone()) else None

    def all(self, kind: str) -> dict[str, Any]:
        """Return documents by name, in the order in which they were first put."""
        rows = self._db.execute("SELECT name, body FROM documents WHERE kind = ? ORDER BY rowid", (kind,))
        return {name: json.loads(body) for name, body in rows}

    def all_as(self, kind: str, struct: type[T]) -> list[T]:
        """Return documents as structs, in that order.

        Plain JSON takes more memory, so one is held at a time.
        """
        rows = self._db.execute("SELECT body FROM documents WHERE kind = ? ORDER BY rowid", (kind,))
        return [msgspec.convert(json.loads(body), struct) for (body,) in rows]

    def evidence(self) -> set[str]:
        """Return the names of the routes whose evidence the study holds."""
        return set(self.all(EVIDENCE))

    def add_evidence(self, route: str) -> None:
        self.put(EVIDENCE, route, True)

    def put_workload(self, workload: Workload) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO arrays VALUES ('workload', ?)", (encode_runs(workload.runs),)
        )
        self.put("workload", "stated", workload.stated)

    def known_files(self) -> dict[bytes, KnownFile]:
        """Return the transcripts that the study has read, by their places."""
        decode = msgspec.msgpack.Decoder(FileSummary).decode
        rows = self._db.execute("SELECT place, stamp, summary FROM transcripts")
        with _explaining_damage():
            return {place: KnownFile(stamp, decode(summary)) for place, stamp, summary in rows}

    def change_files(self, changes: Mapping[bytes, KnownFile | None]) -> None:
        """Store each file, or remove it if it is None. They reach the disk together, at the next commit."""
        encode = msgspec.msgpack.Encoder().encode
        self._db.executemany("DELETE FROM transcripts WHERE place = ?", [(place,) for place in changes])
        rows = ((place, file.stamp, encode(file.summary)) for place, file in changes.items() if file)
        self._db.executemany("INSERT INTO transcripts VALUES (?, ?, ?)", rows)

    def stated_of_workload(self) -> StatedFacts | None:
        body = self.get("workload", "stated")
        return None if body is None else msgspec.convert(body, StatedFacts)

    def workload(self) -> Workload | None:
        if (stated := self.stated_of_workload()) is None:
            return None
        (stored,) = self._db.execute("SELECT body FROM arrays WHERE name = 'workload'").fetchone()
        with _explaining_damage():
            return Workload(decode_runs(stored), stated)

    def _job(self, config: str, name: str) -> int:
        if self._writable:
            self._db.execute("INSERT OR IGNORE INTO jobs VALUES (NULL, ?, ?)", (config, name))
        row = self._db.execute("SELECT id FROM jobs WHERE config = ? AND name = ?", (config, name))
        return int(found[0]) if (found := row.fetchone()) else _NO_JOB

    def calls(self, config: str = DEFAULT_CONFIG, job: str = CALIBRATION) -> CallLog:
        return CallLog(self._db, self._job(config, job))

    def grades(self, config: str = DEFAULT_CONFIG, job: str = CALIBRATION) -> GradeLog:
        return GradeLog(self._db, self._job(config, job))

    def job_names(self, config: str) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT name FROM jobs WHERE config = ?", (config,))]

    def never_cached(self, config: str) -> bool:
        """Return whether the server got prompts long enough to cache, and never reported a cached token."""
        query = """SELECT total(prompt_tokens > ?), total(cached_tokens) FROM jobs JOIN calls ON job = jobs.id
            WHERE config = ?"""
        long_prompts, cached = self._db.execute(query, (USUAL_CACHE.shortest, config)).fetchone()
        return bool(long_prompts > 1 and not cached)

    def has_calls(self, config: str) -> bool:
        query = "SELECT 1 FROM jobs JOIN calls ON job = jobs.id WHERE config = ? LIMIT 1"
        return self._db.execute(query, (config,)).fetchone() is not None

    def clear(self, config: str) -> None:
        """Drop the rounds and runs of a configuration that bought nothing, so that it can start afresh."""
        self._db.execute("DELETE FROM runs WHERE job IN (SELECT id FROM jobs WHERE config = ?)", (config,))
        self._db.execute("DELETE FROM documents WHERE instr(kind, ?) = 1", (f"{config}/",))

    def rename(self, config: str, name: str) -> None:
        """Rename a configuration's jobs, and the documents that have its name before a slash."""
        self._db.execute("UPDATE jobs SET config = ? WHERE config = ?", (name, config))
        for column in ("kind", "name"):
            self._db.execute(
                f"""UPDATE documents SET {column} = ?2 || substr({column}, length(?1))
                WHERE instr({column}, ?1) = 1""",
                (f"{config}/", name),
            )

    def every_call(self, config: str = DEFAULT_CONFIG) -> Iterator[dict[str, Any]]:
        return read_calls(self._db, config)

    def kinds_of_call(self, config: str) -> list[CallKind]:
        return read_kinds(self._db, config)

    def stored_samples(
        self, kinds: Iterable[CallKind], most: int, *, repeated: bool = False
    ) -> Iterator[tuple[int, list[Reply]]]:
        return read_samples(self._db, kinds, most, repeated=repeated)

    def first_steps(self, config: str, most: int) -> list[tuple[str, CallKey, int, str]]:
        """Return the job, key, number and serving model of the earliest steps that were answered whole."""
        query = """SELECT name, design, episode, step, calls.id, served_by
            FROM jobs JOIN calls ON job = jobs.id
            WHERE config = ? AND kind = 'step' AND sample = 0 AND finish = 'stop' ORDER BY calls.id LIMIT ?"""
        rows = self._db.execute(query, (config, most))
        return [(job, CallKey(*key), call, served_by) for job, *key, call, served_by in rows]

    def prompt(self, call: int) -> tuple[Message, ...]:
        return read_prompt(self._db, call)

    def tools(self, call: int) -> tuple[Tool, ...]:
        return read_tools(self._db, call)

    def reply(self, call: int) -> str:
        return str(self._db.execute("SELECT text FROM calls WHERE id = ?", (call,)).fetchone()[0])

    def spent(self, config: str = DEFAULT_CONFIG, job: str = CALIBRATION) -> Spent:
        number = self._job(config, job)
        calls, prompt, output, cached, usd = self._db.execute(
            """SELECT count(*), total(prompt_tokens), total(output_tokens), total(cached_tokens),
                CASE WHEN count(usd) = count(*) THEN sum(usd) END FROM calls WHERE job = ?""",
            (number,),
        ).fetchone()
        (faults,) = self._db.execute("SELECT count(*) FROM faults WHERE job = ?", (number,)).fetchone()
        stored = Spent(
            calls=calls,
            prompt_tokens=int(prompt),
            output_tokens=int(output),
            faults=faults,
            cached_tokens=int(cached),
            usd=usd,
        )
        if not (over := self.get(OVERBILLING, f"{config}/{job}")):
            return stored
        discarded = msgspec.convert(over["discarded"], Spent)
        return stored + discarded if calls else msgspec.structs.replace(discarded, faults=faults)

    def faults(self, config: str = DEFAULT_CONFIG, job: str = CALIBRATION) -> list[tuple[int, str]]:
        """Return the estimated load and the reason of each fault."""
        query = "SELECT load, reason FROM faults WHERE job = ? ORDER BY load"
        return self._db.execute(query, (self._job(config, job),)).fetchall()

    def oddities(self, config: str = DEFAULT_CONFIG, job: str = CALIBRATION) -> dict[str, int]:
        """Count the calls by each flag on their replies, and by each ending other than `stop`."""
        counts: dict[str, int] = {}
        query = (
            f"SELECT finish || ' ' || flags, count(*) FROM calls WHERE job = ? AND {_NOT_JUDGED} GROUP BY 1"
        )
        for words, count in self._db.execute(query, (self._job(config, job),)):
            for word in words.removeprefix("stop").split():
                counts[word] = counts.get(word, 0) + count
        return counts

    def without_verdict(self, config: str = DEFAULT_CONFIG, job: str = CALIBRATION) -> int:
        """Count the replies on which a judge gave no verdict."""
        query = f"""SELECT finish, text FROM (SELECT finish, text, max(sample) FROM calls
            WHERE job = ? AND NOT {_NOT_JUDGED} GROUP BY design, episode, step, kind)"""
        last_tries = self._db.execute(query, (self._job(config, job),))
        return sum(finish != "stop" or verdict_of(text) is None for finish, text in last_tries)

    def served_by(self, config: str) -> dict[str, set[str]]:
        """Return for each job the names under which the server answered steps."""
        names: dict[str, set[str]] = {}
        query = """SELECT DISTINCT jobs.name, served_by FROM jobs JOIN calls ON job = jobs.id
            WHERE config = ? AND kind = 'step' AND served_by != ''"""
        for job, name in self._db.execute(query, (config,)):
            names.setdefault(job, set()).add(name)
        return names

    def put_branches(self, config: str, episode: int, names: Sequence[str | None]) -> None:
        """Keep the branch of each of an episode's first steps, as a number from 1, or 0 if it has none."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys([None, *names]))}
        if len(numbers) > 1 and len(names) > len(self.get(f"{config}/branches", str(episode)) or ()):
            self.put(f"{config}/branches", str(episode), [numbers[name] for name in names])

    def observations(
        self, config: str = DEFAULT_CONFIG, check: str = "answer", job: str = CALIBRATION
    ) -> Observations:
        grades, number = self.grades(config, job), self._job(config, job)
        served_by = self._db.execute(
            """SELECT served_by, count(*) FROM calls WHERE +job = ? AND kind = 'step' AND finish != 'window'
            GROUP BY served_by ORDER BY min(id)""",
            (number,),
        )
        by_threshold = self._db.execute(
            """SELECT id FROM runs WHERE job = ? AND json_extract(policy, '$.compact_at_tokens')
            AND json_extract(policy, '$.chunk') IS NULL""",
            (number,),
        )
        observations = Observations(
            steps=grades.columns("step", check),
            notes=grades.columns("note", check),
            check=check,
            window=self._window_met(number),
            served_by=dict(served_by.fetchall()),
            last_stale_run=self._last_stale_run(number),
            threshold_runs=[run for (run,) in by_threshold],
        )
        if job != CALIBRATION or not (layouts := self.all(f"{config}/branches")):
            return observations
        runs = self._db.execute(
            "SELECT id, policy, ending FROM runs WHERE job = ? AND json_extract(policy, '$.branches')",
            (number,),
        )
        return observations.with_branch_runs_apart(
            {run: (msgspec.json.decode(policy, type=Policy), ending) for run, policy, ending in runs},
            {int(episode): tuple(layout) for episode, layout in layouts.items()},
        )

    def _last_stale_run(self, job: int) -> int | None:
        """Return the last run in which a model answered a step that is not the latest one to answer."""
        # A model's name is followed by the server's build, which may change without it.
        model = "substr(served_by, 1, instr(served_by || ' ', ' ') - 1)"
        named = "calls.job = ?1 AND kind = 'step' AND served_by != ''"
        query = f"""SELECT max(runs.id) FROM calls JOIN runs USING (job, design, episode) WHERE {named}
            AND {model} != (SELECT {model} FROM calls WHERE {named} ORDER BY id DESC LIMIT 1)"""
        last: int | None = self._db.execute(query, (job,)).fetchone()[0]
        return last

    def _window_met(self, job: int) -> int | None:
        """Return the largest load that fitted, if any call did not.

        A stated limit also has to hold the reply.
        """
        # Where only a raised cap was refused, the prompt itself did fit.
        query = f"""SELECT 1 FROM calls
            WHERE +job = ? AND finish = 'window' AND {_NOT_JUDGED} AND instr(kind, ' cap=') = 0 LIMIT 1"""
        if self._db.execute(query, (job,)).fetchone() is None:
            return None
        query = (
            f"SELECT max(prompt_tokens) FROM calls WHERE +job = ? AND finish != 'window' AND {_NOT_JUDGED}"
        )
        return int(self._db.execute(query, (job,)).fetchone()[0] or 0)
