"""Which format a file has, told from its content."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from handofftax.core.errors import BadInput
from handofftax.core.garbage import collected_after
from handofftax.core.wire.content import Json
from handofftax.data.files import field_name, workbooks
from handofftax.data.files import table as tables
from handofftax.data.files.archives import Archive
from handofftax.data.files.documents import is_json, json_values
from handofftax.data.files.rows import Record, json_records, open_grid
from handofftax.data.files.source import FileContent, PathLike, load
from handofftax.data.files.table import Table
from handofftax.data.readers import (
    claude_code,
    codex,
    evals,
    exporters,
    inspect_log,
    mini_swe_agent,
    names,
    nested,
)
from handofftax.data.readers.records import Reading

_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".eval", ".parquet", ".xlsx", ".gz", ".zst"}
_RECORDS_TO_TELL_BY = 200


class Format(NamedTuple):
    name: str
    matches: Callable[[Json], bool]
    read: Callable[[Iterable[Json], Reading], None]


FORMATS = (
    *(Format(own.FORMAT, own.matches, own.read) for own in (inspect_log, mini_swe_agent, claude_code, codex)),
    Format("lm-evaluation-harness", evals.is_lm_eval, evals.read_lm_eval),
    Format("SWE-bench report", evals.is_swe_bench, evals.read_swe_bench),
    Format("OTLP", exporters.is_otlp, exporters.read_otlp),
    Format("Jaeger", exporters.is_jaeger, exporters.read_jaeger),
    Format("OpenInference or OpenTelemetry spans", exporters.is_openinference, exporters.read_openinference),
    Format("promptfoo", evals.is_promptfoo, evals.read_promptfoo),
    Format("Langfuse", exporters.is_langfuse, exporters.read_langfuse),
)


_NO_TRANSCRIPTS = ("lm-evaluation-harness", "SWE-bench report", "promptfoo")


def is_transcripts(path: PathLike) -> bool:
    """Whether this file, or any file in this folder, holds agents' runs. A pipe is left unread."""
    with suppress(BadInput):
        return any(_holds_runs(name) for name, _ in expand([path]))
    return False


def _holds_runs(name: str) -> bool:
    with suppress(BadInput):
        if os.path.isfile(os.path.expanduser(name)) and is_json(source := load(name)):  # noqa: PTH111, PTH113
            head = islice(_json_records(source, Reading(name)), _RECORDS_TO_TELL_BY)
            known = _format_of([record for _, record in head])
            return known is not None and known.name not in _NO_TRANSCRIPTS
    return False


def expand(paths: Sequence[PathLike]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it was only found in a folder."""
    for path in paths:
        folder = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises on an unknown user)
        if not os.path.isdir(folder):  # noqa: PTH112 (Path's own raises on a name that is too long)
            yield os.fspath(path), False
            continue
        found = sorted(
            file for file in folder.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file()
        )
        if not found:
            raise BadInput(f"The folder {path} holds no table or trace ({', '.join(sorted(_SUFFIXES))}).")
        yield from ((str(file), True) for file in found)


# Parsed files hold no cycles, and looking for some takes a third of the time.
@collected_after(10**9)
def read(source: FileContent) -> tuple[Reading, Table]:
    """A file's traces, and its rows: the table that it is, or the graded runs of an evaluation log."""
    reading = Reading(source.name)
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
    else:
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
        reading.format = known.name
        known.read((record for _, record in records), reading)
        return tables.from_records(reading.outcomes, reading.name)
    reading.format = "table"
    return tables.from_records(nested.one_row_a_trial(records), reading.name)


def _format_of(records: list[Json]) -> Format | None:
    return next((known for known in FORMATS if any(map(known.matches, records))), None)
