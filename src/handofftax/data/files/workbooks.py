"""xlsx and Parquet, through the `tables` extra."""

import io
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from handofftax.core.errors import BadInput, import_extra
from handofftax.data.files import limits
from handofftax.data.files.archives import Archive
from handofftax.data.files.grids import Row
from handofftax.data.files.number_formats import text_of
from handofftax.data.files.source import FileContent

_TOO_MANY_CELLS = 97
# Run in a process of its own: a damaged length makes polars abort, which no `except` can catch.
_PARQUET_TO_ARROW = """
import io, sys, polars
scan = polars.scan_parquet(io.BytesIO(sys.stdin.buffer.read()))
if scan.select(polars.len()).collect().item() * len(scan.collect_schema()) > int(sys.argv[1]):
    sys.exit(int(sys.argv[2]))
sys.stdout.buffer.write(scan.collect().write_ipc_stream(None).getvalue())
"""


def sheets(source: FileContent) -> Iterator[list[Row]]:
    archive = Archive(source.data, source.name)
    if "xl/workbook.xml" not in archive.names:
        raise BadInput(f"{source.name} is a ZIP archive but not an .xlsx workbook. Unpack it first.")
    for member in archive.names:
        archive.read(member)  # This holds each part to the limits on what an archive expands to.
    openpyxl = import_extra("openpyxl", "tables")
    with _damage_named(source.name, "workbook"):
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(source.data), read_only=True, data_only=True)
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                yield _rows(sheet, source.name)


def _rows(sheet: Any, name: str) -> list[Row]:
    """Return the sheet as one block, without the empty columns around it."""
    sheet.reset_dimensions()  # Some programs state a wrong size.
    rows: list[list[str]] = []
    width = 1
    with warnings.catch_warnings(action="ignore"):
        for cells in sheet.iter_rows():
            rows.append([text_of(cell) for cell in cells])
            while rows[-1] and not rows[-1][-1]:
                rows[-1].pop()
            width = max(width, len(rows[-1]))
            if width * len(rows) > limits.MAX_SHEET_CELLS:
                raise BadInput(
                    f"{name} has a sheet of over {limits.MAX_SHEET_CELLS:,} cells, the limit.", "too_large"
                )
    first = min((next(place for place, text in enumerate(row) if text) for row in rows if row), default=0)
    return [(number, (row + [""] * (width - len(row)))[first:]) for number, row in enumerate(rows, 1)]


def parquet_frame(source: FileContent) -> Any:
    """Read a Parquet file as a polars DataFrame, in another process, so that a damaged file cannot crash
    ours.
    """
    polars = import_extra("polars", "tables")
    with _damage_named(source.name, "Parquet file"):
        command = [sys.executable, "-P", "-c", _PARQUET_TO_ARROW, str(limits.MAX_CELLS), str(_TOO_MANY_CELLS)]
        done = subprocess.run(command, input=source.data, capture_output=True, check=False)
        if done.returncode == _TOO_MANY_CELLS:
            raise BadInput(f"{source.name} has over {limits.MAX_CELLS:,} cells, the limit.", "too_large")
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ValueError(said if done.returncode == 1 else "reading it ran out of memory or crashed")
        return polars.read_ipc_stream(io.BytesIO(done.stdout))


def frame_records(frame: Any, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with _damage_named(name, "Parquet file"):
        yield from enumerate(frame.iter_rows(named=True), 1)


def plain_columns(frame: Any) -> bool:
    """Return whether every cell is text, a number or a flag, so that no row need be looked into."""
    kinds = frame.schema.dtypes()
    return all(kind.is_integer() or kind.is_float() or str(kind) in ("String", "Boolean") for kind in kinds)


@contextmanager
def _damage_named(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except (BadInput, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # A panic in polars is not an Exception.
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise BadInput(f"{name} is a damaged {what}: {reason}.") from None
