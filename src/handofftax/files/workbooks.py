"""xlsx and Parquet, through the `tables` extra."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from handofftax.errors import BadInput, import_extra
from handofftax.files import limits
from handofftax.files.archives import Archive
from handofftax.files.grids import Row
from handofftax.files.source import Source


def sheets(source: Source) -> Iterator[list[Row]]:
    archive = Archive(source.data, source.name)
    if "xl/workbook.xml" not in archive.names:
        raise BadInput(f"{source.name} is a ZIP archive but not an .xlsx workbook. Unpack it first.")
    for member in archive.names:
        _check_extent(archive.read(member), source.name)
    import_extra("polars", "tables")
    fastexcel = import_extra("fastexcel", "tables")
    with _damage_named(source.name, "workbook"):
        book = fastexcel.read_excel(source.data)
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible":
                rows = sheet.to_polars().fill_null("").iter_rows()
                yield [(number, list(cells)) for number, cells in enumerate(rows, 1)]


def parquet_records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    polars = import_extra("polars", "tables")
    with _damage_named(source.name, "Parquet file"):
        scan = polars.scan_parquet(io.BytesIO(source.data))
        if scan.select(polars.len()).collect().item() * len(scan.collect_schema()) > limits.MAX_CELLS:
            raise BadInput(f"{source.name} has over {limits.MAX_CELLS:,} cells, the limit.", "too_large")
        yield from enumerate(scan.collect().iter_rows(named=True), 1)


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
