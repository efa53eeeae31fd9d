"""Which format a file has, told from its content."""

import io
import os
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from handofftax.core.errors import BadInput
from handofftax.core.garbage import collected_after
from handofftax.core.wire.content import Json, objects
from handofftax.data.files import field_name, workbooks
from handofftax.data.files import table as tables
from handofftax.data.files.archives import Archive
from handofftax.data.files.documents import is_json, json_values
from handofftax.data.files.limits import MAX_NESTING
from handofftax.data.files.rows import Record, json_records, open_grid
from handofftax.data.files.source import FileContent, PathLike, load
from handofftax.data.files.streams import as_line, json_object, json_objects, lines_of
from handofftax.data.files.table import Table
from handofftax.data.readers import evals, exporters, harbor, inspect_log, names, nested
from handofftax.data.readers.records import Reading
from handofftax.data.readers.transcripts import (
    atif,
    claude_code,
    codex,
    conversations,
    gemini_cli,
    opencode,
    openhands,
    pi,
    qwen_code,
)

_SUFFIXES = {
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".ndjson",
    ".eval",
    ".parquet",
    ".xlsx",
    ".gz",
    ".zst",
    ".traj",
    ".db",
}
_RECORDS_TO_TELL_BY = 200
_LARGE_BYTES = 8_000_000
_KEY_OF_A_TRACE = re.compile(
    rb'"(role|messages|session_?id|payload|schema_version|trajectory|simulations|trace_?id|usage|cwd|eval|action)"',
    re.IGNORECASE,
)


class Format(NamedTuple):
    name: str
    matches: Callable[[Json], bool]
    read: Callable[[Iterable[Any], Reading], None]
    line: type = dict
    """What its reader takes each record as."""


TRANSCRIPTS = (
    Format(qwen_code.FORMAT, qwen_code.matches, qwen_code.read),  # Its lines also look like Claude Code's.
    Format(claude_code.FORMAT, claude_code.matches, claude_code.read, claude_code.ClaudeEntry),
    Format(codex.FORMAT, codex.matches, codex.read, codex.CodexEntry),
    *(Format(own.FORMAT, own.matches, own.read) for own in (opencode, pi, gemini_cli, atif, openhands)),
    Format("mini-swe-agent", conversations.is_mini_swe_agent, conversations.read_mini_swe_agent),
    Format("SWE-agent", conversations.is_swe_agent, conversations.read_swe_agent),
    Format("tau2-bench", conversations.is_tau2, conversations.read_tau2),
    Format("chat messages", conversations.is_chat, conversations.read_chat),
)
_RESULTS = (
    Format("lm-evaluation-harness", evals.is_lm_eval, evals.read_lm_eval),
    Format("SWE-bench report", evals.is_swe_bench, evals.read_swe_bench),
    Format("promptfoo", evals.is_promptfoo, evals.read_promptfoo),
    Format(harbor.FORMAT, harbor.matches, harbor.read),
)
FORMATS = (
    Format(inspect_log.FORMAT, inspect_log.matches, inspect_log.read),
    *_RESULTS,
    Format("OTLP", exporters.is_otlp, exporters.read_otlp),
    Format("Jaeger", exporters.is_jaeger, exporters.read_jaeger),
    Format("OpenInference or OpenTelemetry spans", exporters.is_openinference, exporters.read_openinference),
    Format("Langfuse", exporters.is_langfuse, exporters.read_langfuse),
    *TRANSCRIPTS,
)


def is_transcripts(path: PathLike) -> bool:
    """Return whether this file, or any file in this folder, holds agents' runs. A pipe is left unread."""
    with suppress(BadInput):
        return any(map(_holds_runs, sorted(dict(expand([path])), key=_is_large_and_unknown)))
    return False


def large_strays(files: Mapping[str, bool]) -> set[str]:
    """Return the large JSON files that were only found beside transcripts, and show no sign of being one.

    `files` is what `expand` gives. Agents save tools' output there, and parsing it takes ten times its size.
    """
    large = {name for name, in_folder in files.items() if in_folder and _is_large_and_unknown(name)}
    return large if large and any(_holds_runs(name) for name in files if name not in large) else set()


def _is_large_and_unknown(name: str) -> bool:
    path = Path(name)
    with suppress(OSError, ValueError):
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson") and path.stat().st_size > _LARGE_BYTES:
            with path.open("rb") as file:
                return not _KEY_OF_A_TRACE.search(file.read(1_000_000))
    return False


def _holds_runs(name: str) -> bool:
    if (path := _regular_file(name)) is None:
        return False
    if _is_database(path):
        return opencode.is_database(path)
    with suppress(BadInput):
        with closing(lines_of(path, Counter())) as lines:
            known, told_by = _told_by_lines(lines)
        head = [record for record in map(json_object, told_by[-1:]) if record]
        if known is None and (source := load(name)).is_zip:
            return inspect_log.matches_archive(Archive(source.data, name))
        if known is None and not source.is_parquet and is_json(source):
            head = [record for _, record in islice(_json_records(source, Reading(name)), _RECORDS_TO_TELL_BY)]
            known = _format_of(head)
        if known and known.matches is conversations.is_chat:
            return not all(map(_is_task, head))
        return known is not None and known not in _RESULTS
    return False


def _is_task(record: Json) -> bool:
    """Return whether a record says which answer is right, in which case any messages are only a remark."""
    fields = {field_name(key): value for key, value in record.items()}
    keys = {field_name(key) for step in objects(fields.get("steps")) or [fields] for key in step}
    return all(keys & {name, *others} for name, others in names.OF_A_TASK.items())


def expand(paths: Sequence[PathLike]) -> Iterator[tuple[str, bool]]:
    """Yield each file, and whether it was only found in a folder."""
    for path in paths:
        if not os.path.isdir(folder := as_folder(path)):  # noqa: PTH112 (Path's own raises on a long name)
            yield os.fspath(path), False
            continue
        # As text, a session's file sorts before the folder of its subagents.
        found = sorted(_data_files(folder))
        if not found:
            raise BadInput(f"The folder {path} holds no table or trace ({', '.join(sorted(_SUFFIXES))}).")
        yield from ((file, True) for file in found)


def as_folder(path: PathLike) -> str:
    """Return a folder's path as the names of its files begin with it."""
    return str(Path(os.path.expanduser(path)))  # noqa: PTH111 (Path's own raises on an unknown user)


def _data_files(folder: str) -> Iterator[str]:
    """Yield the names of a folder's data files.

    They are strings, since making a `Path` of each is slow. A folder that an agent removes meanwhile is
    passed over.
    """
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            name, suffix = entry.name if folder == os.curdir else entry.path, os.path.splitext(entry.name)[1]  # noqa: PTH122
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _data_files(name)
                elif suffix.lower() in _SUFFIXES and entry.is_file() and not _is_read_with_another(name):
                    yield name


def _is_read_with_another(name: str) -> bool:
    if name.endswith(".jsonl"):
        return False
    file = Path(name)
    return (
        claude_code.is_description(file.name)
        or openhands.is_part_of_conversation(file)
        or conversations.is_attempt(file)
    )


# Parsed files hold no cycles, and looking for some takes a third of the time.
@collected_after(10**9)
def read(name: str, *, content: bool = False) -> tuple[Reading, Table]:
    """Read a file's traces, and its rows: the table that it is, or the graded runs of an evaluation log."""
    reading, path = Reading(name, content=content), _regular_file(name)
    try:
        if path and _is_database(path):
            reading.format, reading.is_transcript = opencode.FORMAT, True
            opencode.read_database(path, reading)
            reading.digest = _digest([], reading)
        elif not (path and _streamed(lines_of(path, reading.left_out), reading)):
            source = load(name)
            reading, table = _read_whole(source, Reading(name, content=content))
            if not reading.digest:
                reading.digest = _digest([source.data], reading)
            return reading, table
        return reading, tables.from_records(reading.outcomes, name)
    except RecursionError:
        raise BadInput(f"{name} nests more than {MAX_NESTING} levels deep, the limit.", "too_large") from None


def _regular_file(name: str) -> Path | None:
    path = os.path.expanduser(name)  # noqa: PTH111
    return Path(path) if os.path.isfile(path) else None  # noqa: PTH113


def _is_database(path: Path) -> bool:
    with suppress(OSError), path.open("rb", buffering=0) as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


def _told_by_lines(lines: Iterator[bytes]) -> tuple[Format | None, list[bytes]]:
    """Return the format of a file of one object a line, whose first may be torn, and the lines that were
    read.
    """
    head, objects = [], 0
    for line in islice(lines, _RECORDS_TO_TELL_BY):
        head.append(line)
        if (value := json_object(line)) is not None:
            objects += 1
            if known := _format_of([value]):
                return known, head
        elif (
            not objects and line.strip() and (len(head) > 1 or b'"' not in line or line.lstrip()[:1] == b"[")
        ):
            break
    return None, head


def _streamed(lines: Iterator[bytes], reading: Reading) -> bool:
    """Read a transcript line by line, or return False if these lines are anything else."""
    known, head = _told_by_lines(lines)
    if known is None or known not in TRANSCRIPTS:
        return False
    reading.format, reading.is_transcript = known.name, True
    known.read(json_objects(chain(head, lines), known.line, reading.left_out), reading)
    reading.digest = _digest(head, reading)
    return True


def _digest(head: list[bytes], reading: Reading) -> bytes:
    """Return a hash of a file's start and of its calls, which is the same on every machine."""
    numbers = [
        each
        for call in reading.calls
        for each in (
            call.time,
            call.usage.prompt_tokens,
            call.usage.output_tokens,
            call.usage.cached_tokens or 0,
        )
    ]
    words = repr(reading.outcomes) + "\0".join([call.key for call in reading.calls])
    digest = sha256(struct.pack(f"<{len(numbers)}d", *numbers) + words.encode(errors="replace"))
    for part in head:
        digest.update(part)
    return digest.digest()[:16]


def _read_whole(source: FileContent, reading: Reading) -> tuple[Reading, Table]:
    if source.is_zip and inspect_log.matches_archive(archive := Archive(source.data, source.name)):
        reading.format = inspect_log.FORMAT
        inspect_log.read_archive(archive, reading)
    elif grid := open_grid(source, names.ALL):
        if grid.titles:
            reading.left_out["rows above the header"] = grid.titles
        if {"trace_id", "start_time", "type"} <= set(grid.names) or "context.trace_id" in grid.names:
            return reading, _read_records(grid.records(), reading)
        reading.format = "table"
        return reading, tables.from_grid(grid, source.name)
    elif source.is_parquet:
        return reading, _read_parquet(source, reading)
    elif source.utf8.count(b"\n", 0, -1) == 0 or not _streamed(io.BytesIO(source.utf8), reading):
        return reading, _read_records(_json_records(source, reading), reading)
    return reading, tables.from_records(reading.outcomes, source.name)


def _read_parquet(source: FileContent, reading: Reading) -> Table:
    frame = workbooks.parquet_frame(source)
    head = [row for _, row in islice(workbooks.frame_records(frame, source.name), _RECORDS_TO_TELL_BY)]
    distinct = len(set(map(field_name, frame.columns))) == frame.width
    # Text cells may hold JSON with trials inside, which only reading by rows unpacks.
    holds_json = any(str(cell).lstrip()[:1] in ("{", "[") for row in head[:1] for cell in row.values())
    if workbooks.plain_columns(frame) and distinct and not holds_json and not _format_of(head):
        reading.format = "table"
        return tables.from_frame(frame, source.name)
    return _read_records(workbooks.frame_records(frame, source.name), reading)


def _json_records(source: FileContent, reading: Reading) -> Iterator[Record]:
    def cut_off(_: int) -> None:
        reading.left_out["last lines that were cut off"] += 1

    values: Iterator[tuple[int, Any]] = json_values(source, cut_off)
    head = list(islice(values, 2))
    if len(head) == 1 and isinstance(document := head[0][1], dict) and not _format_of([document]):
        return ((head[0][0], row) for row in nested.unwrapped(document))
    return json_records(chain(head, values), source.name)


def _read_records(records: Iterator[Record], reading: Reading) -> Table:
    head = list(islice(records, _RECORDS_TO_TELL_BY))
    records = chain(head, records)
    if known := _format_of([record for _, record in head]):
        reading.format, reading.is_transcript = known.name, known in TRANSCRIPTS
        values: Iterable[Any] = (record for _, record in records)
        if known.line is not dict:
            values = json_objects(map(as_line, values), known.line, reading.left_out)
        known.read(values, reading)
        return tables.from_records(reading.outcomes, reading.name)
    reading.format = "table"
    return tables.from_records(nested.one_row_a_trial(records), reading.name)


def _format_of(records: list[Json]) -> Format | None:
    return next((known for known in FORMATS if any(map(known.matches, records))), None)
