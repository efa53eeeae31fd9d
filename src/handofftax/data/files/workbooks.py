"""xlsx and Parquet, through the `tables` extra."""

import io
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from handofftax.core.errors import BadInput, import_extra
from handofftax.data.files import limits
from handofftax.data.files.archives import Archive
from handofftax.data.files.grids import Row
from handofftax.data.files.number_formats import with_numbers_spelled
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
        _check_extent(archive.read(member), source.name)
    import_extra("polars", "tables")
    fastexcel = import_extra("fastexcel", "tables")
    with _damage_named(source.name, "workbook"):
        book = fastexcel.read_excel(with_numbers_spelled(archive))
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible":
                rows = sheet.to_polars().fill_null("").iter_rows()
                yield [(number, list(cells)) for number, cells in enumerate(rows, 1)]


def parquet_frame(source: FileContent) -> Any:
    """A polars DataFrame."""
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
    """Whether every cell is text, a number or a flag, so that no row need be looked into."""
    kinds = frame.schema.dtypes()
    return all(kind.is_integer() or kind.is_float() or str(kind) in ("String", "Boolean") for kind in kinds)


def _check_extent(xml: bytes, name: str) -> None:
    """A sheet is held as one block, so a single far-off cell would take gigabytes."""
    columns = set(re.findall(rb"""\sr=["']([A-Z]{1,9})\d""", xml))
    width = max((sum((c - 64) * 26**n for n, c in enumerate(column[::-1])) for column in columns), default=0)
    height = max((int(row[1]) for row in re.finditer(rb"""\sr=["'][A-Z]*(\d{1,18})""", xml)), default=0)
    if width * height > limits.MAX_SHEET_CELLS:
        raise BadInput(
            f"{name} has a sheet of over {limits.MAX_SHEET_CELLS:,} cells, the limit.", "too_large"
        )


@contextmanager
def _damage_named(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except (BadInput, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # A panic in these Rust libraries is not an Exception.
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise BadInput(f"{name} is a damaged {what}: {reason}.") from None
