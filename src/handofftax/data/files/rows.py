"""Any file of records, as rows with their line numbers. The content decides the format, never the name."""

from collections.abc import Collection, Iterator
from itertools import chain, islice, repeat
from typing import Any

from handofftax.core.errors import BadInput
from handofftax.data.files import workbooks
from handofftax.data.files.documents import is_json, item_lines, json_values
from handofftax.data.files.grids import Grid, delimited_grid, sheet_grid
from handofftax.data.files.source import FileContent, PathLike, load
from handofftax.data.files.structs import field_name

Record = tuple[int, dict[str, Any]]


def read_records(
    path: PathLike, known: Collection[str] = ("id", "input", "target", "system")
) -> list[Record]:
    """Each record of a JSON Lines, JSON, CSV, TSV, xlsx or Parquet file, with its line number.

    Top-level keys are spelled by `field_name`. A table's cells stay the text they are, an empty one "".
    `known` holds column names to look for, in telling the header from a title.
    """
    source = load(path)
    if grid := open_grid(source, known):
        return list(grid.records())
    if source.is_parquet:
        rows = workbooks.frame_records(workbooks.parquet_frame(source), source.name)
    else:
        rows = json_records(json_values(source), source.name)
    records = [(line, _respelled(row, source.name, line)) for line, row in rows]
    if not source.is_parquet and len(records) > 1 and records[0][0] == records[-1][0]:
        numbers = list(item_lines(source))
        if len(numbers) == len(records):
            return [(line, row) for line, (_, row) in zip(numbers, records, strict=True)]
    return records


def open_grid(source: FileContent, known: Collection[str]) -> Grid | None:
    """None where the file holds records and not cells."""
    if source.is_zip:
        return sheet_grid(workbooks.sheets(source), source.name, known)
    return None if source.is_parquet or is_json(source) else delimited_grid(source, known)


def json_records(values: Iterator[tuple[int, Any]], name: str) -> Iterator[Record]:
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], list):
        line, items = first[0]
        if not set(map(type, items)) <= {dict}:
            number = next(number for number, item in enumerate(items, 1) if not isinstance(item, dict))
            raise BadInput(f"{name}: item {number} of the list is not an object, like {{...}}.")
        return zip(repeat(line), items)
    return _objects(chain(first, values), name)


def _objects(values: Iterator[tuple[int, Any]], name: str) -> Iterator[Record]:
    for line, value in values:
        if not isinstance(value, dict):
            raise BadInput(f"{name}, line {line}: each line must hold one object, like {{...}}.")
        yield line, value


def _respelled(row: dict[str, Any], name: str, line: int) -> dict[str, Any]:
    spelled = {field_name(key): value for key, value in row.items()}
    if len(spelled) < len(row):
        raise BadInput(f"{name}, line {line}: two keys differ only in letter case or spacing.")
    return spelled
