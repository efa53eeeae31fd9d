"""Any file of records, as rows with their line numbers. The content decides the format, never the name."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain, islice, repeat
from typing import Any

from handofftax.core.errors import BadInput, CannotFinish
from handofftax.data.files import workbooks
from handofftax.data.files.documents import is_json, item_lines, json_values
from handofftax.data.files.grids import Grid, Namer, delimited_grid, sheet_grid
from handofftax.data.files.source import FileContent, PathLike, load, load_in_parts
from handofftax.data.files.structs import field_name

Record = tuple[int, dict[str, Any]]
Unpack = Callable[[dict[str, Any]], Iterable[dict[str, Any]]]
"""Takes an object, and gives the rows that it holds: mostly just itself."""

_USUAL_COLUMNS = ("id", "input", "target", "system")
_BLOCK_ROWS = 128
_BYTES_IN_MEMORY = 4 << 20


class Rows:
    """Records in order, with their keys spelled by `field_name`. Those of a large file are kept on disk."""

    def __init__(self, name: str, records: Iterable[Record], *, unit: str = "line") -> None:
        self.name, self.unit = name, unit
        self.header: dict[str, str] = {}
        """Each column's name as it was written."""
        self.kinds: dict[str, set[type]] = {}
        self.separator = ""
        """Of delimited text."""
        self.frame: Any = None
        """The polars frame, where they came as one."""
        self._count, self._ends = 0, [0]
        self._open()
        waiting = iter(records)
        while block := [self._taken(*record) for record in islice(waiting, _BLOCK_ROWS)]:
            try:
                self._ends.append(self._ends[-1] + self._file.write(pickle.dumps(block)))
            except OSError as error:
                raise CannotFinish(f"No room to read {name}: {error.strerror}.", "disk_full") from error
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise BadInput(f"{name} must hold plain values: {error}.") from None
            self._count += len(block)

    def _open(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def _taken(self, line: int, row: dict[str, Any]) -> Record:
        spelled = {}
        for key, value in row.items():
            spelled[name := field_name(key)] = value
            if name not in self.header:
                self.header[name], self.kinds[name] = key, set()
            self.kinds[name].add(type(value))
        if len(spelled) < len(row):
            raise BadInput(f"{self.place(line)}: two keys differ only in letter case or spacing.")
        return line, spelled

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(map(self._block, range(len(self._ends) - 1)))

    def between(self, start: int, stop: int) -> list[Record]:
        first, last = start // _BLOCK_ROWS, (min(stop, self._count) - 1) // _BLOCK_ROWS
        records = chain.from_iterable(map(self._block, range(first, last + 1)))
        return list(islice(records, start - first * _BLOCK_ROWS, stop - first * _BLOCK_ROWS))

    def _block(self, number: int) -> list[Record]:
        block: list[Record] = pickle.loads(self._bytes(*self._ends[number : number + 2]))
        return block

    def _bytes(self, start: int, stop: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(stop - start)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state with the rows in memory, so that it can be sent to Ray's workers."""
        return vars(self) | {"_file": self._bytes(0, self._ends[-1]), "_lock": None, "frame": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()
        self._file.write(state["_file"])


def read_records(path: PathLike, known: Collection[str] = _USUAL_COLUMNS) -> list[Record]:
    return list(read_rows(path, known))


def read_rows(
    path: PathLike,
    known: Collection[str] = _USUAL_COLUMNS,
    unpack: Unpack = lambda row: (row,),
    namer: Namer | None = None,
) -> Rows:
    """Read each record of a JSON Lines, JSON, CSV, TSV, xlsx or Parquet file, with its line number.

    A table's cells stay the text they are, an empty one "". `known` holds column names to look for, in
    telling the header from a title.
    """
    source = load_in_parts(path) or load(path)
    if grid := open_grid(source, known, namer):
        rows = Rows(source.name, grid.records(), unit="row" if source.is_zip else "line")
        rows.header, rows.separator = dict(zip(grid.names, grid.header, strict=True)), grid.separator
        return rows
    if source.is_parquet:
        return rows_from(workbooks.parquet_frame(source), source.name)
    records = json_records(json_values(source), source.name)
    head = list(islice(records, 2))
    if len(head) == 1:
        held = list(unpack(head[0][1]))
        return Rows(source.name, head) if held == [head[0][1]] else rows_from(held, source.name)
    if head and head[0][0] == head[1][0]:
        head += records
        if len(numbers := list(item_lines(source))) == len(head):
            head = [(line, row) for line, (_, row) in zip(numbers, head, strict=True)]
    return Rows(source.name, ((line, each) for line, row in chain(head, records) for each in unpack(row)))


def is_rows(given: object) -> bool:
    """Return whether this is a list of dicts, or a table of pandas, polars, Arrow or Hugging Face."""
    if isinstance(given, list | tuple):
        return bool(given) and all(isinstance(each, Mapping) for each in given)
    ways = ("iter_rows", "to_pylist", "itertuples", "column_names")
    return not isinstance(given, type | Mapping) and any(hasattr(given, way) for way in ways)


def rows_from(given: Any, name: str) -> Rows:
    """Read the rows of anything that `is_rows` accepts."""
    if is_polars := hasattr(given, "iter_rows"):
        found: Iterable[Any] = (row for _, row in workbooks.frame_records(given, name))
    elif hasattr(given, "itertuples"):
        if not given.columns.is_unique:
            raise BadInput(f"Two columns of {name} have the same name.")
        found = given.astype(object).where(given.notna(), None).to_dict("records")
    else:
        found = given.to_pylist() if hasattr(given, "to_pylist") else given
    rows = Rows(name, enumerate(map(_plain, found), 1), unit="record")
    rows.frame = given if is_polars else None
    return rows


def _plain(value: Any) -> Any:
    """Return numpy's values as Python's, and NaN as None."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value := value.tolist() if hasattr(value, "tolist") else value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and value != value else value


def open_grid(source: FileContent, known: Collection[str], namer: Namer | None = None) -> Grid | None:
    """Return a file's cells, or None where it holds records and not cells."""
    if source.is_zip:
        return sheet_grid(workbooks.sheets(source), source.name, known)
    return None if source.is_parquet or is_json(source) else delimited_grid(source, known, namer)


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
