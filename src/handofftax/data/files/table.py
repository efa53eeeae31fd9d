"""A table as columns. Each distinct cell is kept and interpreted once, so a million rows are cheap."""

from __future__ import annotations

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice, repeat
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from handofftax.core.errors import BadInput
from handofftax.core.numbers import DecimalMark, try_number
from handofftax.data.files import limits
from handofftax.data.files.grids import BATCH_ROWS, Grid
from handofftax.data.files.rows import Record
from handofftax.data.files.structs import field_name

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.int32]
Cell = str | float | bool | None
T = TypeVar("T")

_FRAME_ROWS = 1 << 16
_MOST_NESTED_KEYS = 100
_MOST_NESTED_LEVELS = 5
_EITHER_WAY = re.compile(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*")


@dataclass(frozen=True)
class Column:
    values: list[Cell]
    codes: Codes
    """Row n holds `values[codes[n]]`."""

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> Column:
        index: dict[Cell, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(index.__getitem__, cells), np.int32)
        return cls(list(index), codes)

    @classmethod
    def constant(cls, value: Cell, rows: int) -> Column:
        return cls([value], np.zeros(rows, np.int32))

    @classmethod
    def joined(cls, parts: Sequence[Column]) -> Column:
        if len(parts) == 1:
            return parts[0]
        merged = cls.of(chain.from_iterable(part.values for part in parts))
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        return cls(
            merged.values, np.concatenate([merged.codes[starts[n] + p.codes] for n, p in enumerate(parts)])
        )

    def __getitem__(self, row: int) -> Cell:
        return self.values[int(self.codes[row])]

    def take(self, rows: Flags | NDArray[np.intp]) -> Column:
        """Return these rows, with only the values that they hold."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        values = [value for value, kept in zip(self.values, used.tolist(), strict=True) if kept]
        return Column(values, (np.cumsum(used, dtype=np.int32) - 1)[codes])

    def recoded(self, change: Callable[[Cell], Cell]) -> Column:
        merged = Column.of(map(change, self.values))
        return Column(merged.values, merged.codes[self.codes])

    def floats(self, read: Callable[[Cell], float | None]) -> Floats:
        """Return the cells as numbers, with NaN where `read` gives None."""
        return np.array([read(value) for value in self.values], dtype=np.float64)[self.codes]

    def holds(self, test: Callable[[Cell], bool]) -> Flags:
        return np.array([test(value) for value in self.values], dtype=np.bool_)[self.codes]


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Column]
    lines: NDArray[np.int64]
    separator: str = ""
    decimal_mark: DecimalMark | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Flags | NDArray[np.intp]) -> Table:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def place(self, row: int) -> str:
        """Say where a row is, for a message.

        The records of one JSON document share a line, so they are counted.
        """
        shared = len(self) > 1 and self.lines[0] == self.lines[-1]
        return f"{self.name}, record {row + 1}" if shared else f"{self.name}, line {self.lines[row]}"

    def numbers(self, name: str, *, whole: bool = True) -> Floats:
        """Return a column as numbers, with NaN where a cell is none. `whole` says that it counts things."""
        mark = self.decimal_mark or self._decimal_mark(name, whole)

        def read(cell: Cell) -> float | None:
            if isinstance(cell, str):
                return try_number(cell, mark)
            return cell if cell is not None and abs(cell) < 1e300 else None

        return self.columns[name].floats(read)

    def _decimal_mark(self, name: str, whole: bool) -> DecimalMark | None:
        """Decide what `1.234` and `1,234` mean here, going by the column's other cells."""
        texts = [cell for cell in self.columns[name].values if isinstance(cell, str) and not cell.isdigit()]
        unclear = next((text for text in texts if _EITHER_WAY.fullmatch(text)), None)
        if unclear is None:
            return None
        for text in texts:
            with_point, with_comma = try_number(text, "."), try_number(text, ",")
            if (with_point is None) != (with_comma is None):
                return "." if with_comma is None else ","
        if "," in unclear:
            return "," if self.separator == ";" and not whole else "."
        if not whole:
            return "."
        # No one writes a count to three decimals in some rows and to none in others.
        if self.separator == ";" and any(str(cell).isdigit() for cell in self.columns[name].values):
            return ","
        row = int(np.argmax(self.columns[name].holds(lambda cell: cell == unclear)))
        raise BadInput(
            f"{self.place(row)}: {name} is {unclear.strip()}, which may mean "
            f"{unclear.strip().replace('.', '')}. Give --decimal-mark comma if the point separates "
            "thousands, or else --decimal-mark point.",
            "ambiguous",
        )


def from_grid(grid: Grid, name: str) -> Table:
    builder = _Builder(name)
    for lines, rows in grid.batches:
        builder.add(lines, zip(grid.names, zip(*rows, strict=True), strict=True))
    return replace(builder.table(), separator=grid.separator)


def from_records(records: Iterable[Record], name: str) -> Table:
    """Build a table.

    Nested objects become dotted columns (`usage.prompt_tokens`), and lists become JSON text.
    """
    builder = _Builder(name)
    for batch in _batches(iter(records)):
        lines, rows = zip(*batch, strict=True)
        builder.add(lines, _flattened(rows, "", 0))
    return builder.table()


def from_frame(frame: Any, name: str) -> Table:
    """Build a table from a polars frame of plain columns with distinct names, without a dict for each row."""
    builder = _Builder(name)
    for start in range(0, len(frame), _FRAME_ROWS):
        part = frame.slice(start, _FRAME_ROWS)
        columns = ((field_name(column.name), column.to_list()) for column in part)
        builder.add(range(start + 1, start + len(part) + 1), columns)
    return builder.table()


def _batches(items: Iterator[T]) -> Iterator[list[T]]:
    while batch := list(islice(items, BATCH_ROWS)):
        yield batch


def _flattened(
    rows: Sequence[dict[str, Any]], prefix: str, level: int
) -> Iterator[tuple[str, Sequence[Cell]]]:
    spellings = defaultdict(list)
    for key in dict.fromkeys(chain.from_iterable(rows)):
        spellings[prefix + field_name(str(key))].append(key)
    if level and len(spellings) > _MOST_NESTED_KEYS:
        return
    for name, (key, *others) in spellings.items():
        cells: list[Any] = list(map(dict.get, rows, repeat(key)))
        for other in others:
            cells = [row.get(other) if cell is None else cell for row, cell in zip(rows, cells, strict=True)]
        kinds = set(map(type, cells))
        if dict in kinds:
            if level < _MOST_NESTED_LEVELS:
                yield from _flattened([c if type(c) is dict else {} for c in cells], f"{name}.", level + 1)
            if kinds <= {dict, type(None)}:
                continue
        yield (
            name,
            cells if kinds <= {str, int, float, bool, type(None)} else [_as_cell(cell) for cell in cells],
        )


def _as_cell(value: object) -> Cell:
    if value is None or isinstance(value, str | int | float):
        return value
    return json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)


class _Builder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lines = array("q")
        self._columns: dict[str, tuple[dict[Cell, int], array[int]]] = {}

    def add(self, lines: Sequence[int], columns: Iterable[tuple[str, Sequence[Cell]]]) -> None:
        for name, cells in columns:
            width = len(self._columns) + (name not in self._columns)
            if width > limits.MAX_COLUMNS or width * (len(self._lines) + len(lines)) > limits.MAX_CELLS:
                raise BadInput(
                    f"{self._name} is over the limit of {limits.MAX_COLUMNS:,} columns or "
                    f"{limits.MAX_CELLS:,} cells.",
                    "too_large",
                )
            index, codes = self._caught_up(name)
            # A dotted key and a nested one may give the same name. The first stands.
            if len(codes) == len(self._lines):
                codes.fromlist(list(itemgetter(*cells)(index)) if len(cells) > 1 else [index[cells[0]]])
        self._lines.extend(lines)

    def table(self) -> Table:
        columns = {}
        for name in self._columns:
            index, codes = self._caught_up(name)
            column = Column(list(index), np.frombuffer(codes, np.int32))
            has_nan = any(cell != cell for cell in index)
            columns[name] = column.recoded(lambda cell: cell if cell == cell else None) if has_nan else column
        return Table(self._name, columns, np.array(self._lines, np.int64))

    def _caught_up(self, name: str) -> tuple[dict[Cell, int], array[int]]:
        """Return a column, with None for the rows that lacked it."""
        if name not in self._columns:
            self._columns[name] = defaultdict(count().__next__), array("i")
        index, codes = self._columns[name]
        if len(codes) < len(self._lines):
            codes.extend(array("i", [index[None]]) * (len(self._lines) - len(codes)))
        return index, codes
