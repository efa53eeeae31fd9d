"""Tables as CSV, Parquet or xlsx, written a row at a time. Text stays text, and is never a formula."""

import csv
import io
import json
import re
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from handofftax.core.errors import BadInput, import_extra

TABLES = (".csv", ".parquet", ".xlsx")
SHEET_ROWS, CELL_LENGTH = 1_048_576, 32_767

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")
_NEGATIVE_NUMBER = re.compile(r"-\d[\d.,]*(?:[eE][-+]?\d+)?", re.ASCII)
_ROWS_AT_ONCE = 20_000
_EXACT_IN_A_FLOAT = 10**15


@dataclass(frozen=True)
class Sheet:
    names: Sequence[str]
    rows: Callable[[], Iterable[Sequence[object]]]
    """Gives them anew each time."""
    separator: str = ","
    frame: Any = None
    """A polars frame that holds the first columns, whose types Parquet then keeps."""


def require_writer(suffix: str, rows: int, cells: Iterable[object]) -> None:
    """Check that the output can be written in this format, before anything is spent."""
    if suffix == ".parquet":
        import_extra("polars", "tables")
    if suffix == ".xlsx":
        import_extra("xlsxwriter", "tables")
        if rows >= SHEET_ROWS or any(len(str(_plain(cell))) > CELL_LENGTH for cell in cells):
            raise BadInput(
                f"A sheet holds {SHEET_ROWS - 1:,} rows, and {CELL_LENGTH:,} characters a cell. "
                "These records need more, so write .csv or .parquet."
            )


def write_table(path: Path, suffix: str, sheet: Sheet) -> None:
    """Write the table in the format that `suffix` names. A write that fails raises `OSError`."""
    {".csv": _write_csv, ".parquet": _write_parquet, ".xlsx": _write_xlsx}[suffix](path, sheet)


def inert(value: object) -> object:
    """Return a CSV cell with an apostrophe before any text that a spreadsheet would run as a formula."""
    value = _plain(value)
    if not isinstance(value, str):
        return value
    risky = value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if risky else value


def _inert_unless_a_number(cell: object) -> object:
    """Return a cell as `inert` does, except that a number goes back as the text that it came as."""
    return cell if isinstance(cell, str) and _NEGATIVE_NUMBER.fullmatch(cell) else inert(cell)


def _plain(value: object) -> str | float | None:
    if (type(value) is str and value.isascii()) or value is None or isinstance(value, int | float):
        return value
    is_nested = isinstance(value, Mapping | list | tuple)
    text = json.dumps(value, ensure_ascii=False, default=str) if is_nested else str(value)
    # JSON can carry half a surrogate pair, which UTF-8 cannot.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _write_csv(path: Path, sheet: Sheet) -> None:
    # Without the mark, Excel reads UTF-8 as something else. With it, other programs misname the first column.
    is_ascii = all(str(row).isascii() for rows in ([sheet.names], sheet.rows()) for row in rows)
    with path.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=sheet.separator)
        writer.writerow(map(inert, sheet.names))
        writer.writerows(map(_inert_unless_a_number, row) for row in sheet.rows())


def _write_xlsx(path: Path, sheet: Sheet) -> None:
    xlsxwriter = import_extra("xlsxwriter", "tables")
    options = {"constant_memory": True, "use_zip64": True}
    # After a failed write the library leaves its archive open. On a full disk, closing it would fail too.
    archive = io.BytesIO()
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            xlsxwriter.Workbook(archive, options | {"tmpdir": folder}) as book,
        ):
            page = book.add_worksheet("Answers")
            page.freeze_panes(1, 0)
            for rows, first in (([sheet.names], 0), (sheet.rows(), 1)):
                for number, row in enumerate(rows, first):
                    _write_cells(page, number, row)
    except xlsxwriter.exceptions.FileCreateError as error:
        traceback.clear_frames(error.args[0].__traceback__)  # This closes the archive.
        raise error.args[0] from None
    path.write_bytes(archive.getbuffer())


def _write_cells(page: Any, number: int, row: Sequence[object]) -> None:
    for column, value in enumerate(map(_plain, row)):
        if value is None or value == "":
            continue
        if isinstance(value, bool):
            page.write_boolean(number, column, value)
        elif not isinstance(value, str) and abs(value) < _EXACT_IN_A_FLOAT:
            page.write_number(number, column, value)
        elif len(text := str(value)) > CELL_LENGTH:
            raise BadInput(
                f"A cell holds {CELL_LENGTH:,} characters, and the answer in row {number + 1:,} needs more. "
                "Write .csv or .parquet instead: the answers are stored, and will not be bought again."
            )
        else:
            page.write_string(number, column, text)


def _write_parquet(path: Path, sheet: Sheet) -> None:
    polars = import_extra("polars", "tables")
    kept = 0 if sheet.frame is None else sheet.frame.width
    names = [name or f"column_{number}" for number, name in enumerate(sheet.names, 1)][kept:]
    kinds: list[set[type]] = [set() for _ in names]
    for row in sheet.rows():
        for seen, cell in zip(kinds, row[kept:], strict=True):
            is_huge = isinstance(cell, int) and abs(cell) >= 2**63
            seen |= set() if cell is None else {str if is_huge else type(cell)}
    types = [
        next((kind for kind in (bool, int, float) if seen == {kind}), float if seen == {int, float} else str)
        for seen in kinds
    ]
    with tempfile.TemporaryDirectory() as folder, _as_os_error(polars):
        parts = []
        for number, rows in enumerate(_batches(sheet.rows())):
            columns = zip(names, types, list(zip(*rows, strict=True))[kept:], strict=True)
            part = polars.DataFrame(
                {
                    name: polars.Series([_as(kind, cell) for cell in cells], dtype=kind)
                    for name, kind, cells in columns
                }
            )
            if kept:
                part = sheet.frame.slice(number * _ROWS_AT_ONCE, len(rows)).hstack(part)
            parts.append(Path(folder) / f"{number}.parquet")
            part.write_parquet(parts[-1])
        with path.open("wb") as file:
            polars.scan_parquet(parts).sink_parquet(file, row_group_size=_ROWS_AT_ONCE)


@contextmanager
def _as_os_error(polars: Any) -> Iterator[None]:
    """Raise an `OSError` for a failed write, such as to a full disk, which polars gives a type of its own."""
    try:
        yield
    except polars.exceptions.ComputeError as error:
        raise OSError(str(error)) from error


def _as(kind: type, cell: object) -> object:
    return None if cell is None else kind(_plain(cell))


def _batches(rows: Iterable[Sequence[object]]) -> Iterator[list[Sequence[object]]]:
    waiting = iter(rows)
    while batch := list(islice(waiting, _ROWS_AT_ONCE)):
        yield batch
