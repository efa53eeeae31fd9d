"""Cells in rows, from delimited text or a workbook, with the header found among titles and remarks."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from handofftax.errors import BadInput
from handofftax.files import limits
from handofftax.files.numbers import try_number
from handofftax.files.source import Source, lines
from handofftax.files.structs import field_name

Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

_SEPARATORS = ",\t;|"
_SAMPLED_ROWS = 60


@dataclass(frozen=True)
class Grid:
    names: list[str]
    rows: Iterator[Row]
    """None is blank, and each is as wide as `names`."""
    titles: int
    """Rows with text in them above the header."""
    separator: str = ""


def delimited_grid(source: Source, known: Collection[str]) -> Grid:
    """`known` holds column names that the caller expects, which helps to tell the header from a title."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_BYTES - 1))
    hint = re.match(rb'"?sep=([^\n"])"?\s*?\n', source.utf8, re.IGNORECASE)
    separator = hint[1].decode() if hint else max(_SEPARATORS, key=lambda s: _fit(source, s, known))
    sample = _sample(source, separator)[1 if hint else 0 :]
    if not sample:
        raise BadInput(f"{source.name} is empty.")
    line, header = sample[_header_index(sample, known)]
    # A cell's own spaces are part of its text, unless the header shows that the writer pads every cell.
    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    if header[-1].endswith(" ") and not header[0].endswith(" "):
        source = Source(source.name, re.sub(rb"(?<! ) ++$", b"", source.utf8, flags=re.MULTILINE))
    rows = (row for row in _split(source, separator, padded, line) if row[0] >= line)
    titles = sum(number < line for number, _ in sample)
    return _below_header(rows, source.name, titles, separator)


def sheet_grid(sheets: Iterable[list[Row]], name: str, known: Collection[str]) -> Grid:
    """Of a workbook's sheets, the one that holds the table."""
    found = []
    for sheet in sheets:
        if rows := [row for row in sheet if _filled(row[1])]:
            start = _header_index(rows[:_SAMPLED_ROWS], known)
            found.append((_hits(rows[start][1], known), len(rows), start, rows))
    if not found:
        raise BadInput(f"{name} is empty.")
    hits, _, start, rows = max(found, key=lambda sheet: sheet[:2])
    if hits > 1 and sum(sheet[0] == hits for sheet in found) > 1:
        raise BadInput(f"{name} has several sheets that could be the table. Save the one you mean by itself.")
    return _below_header(iter(rows[start:]), name, start, "")


def _below_header(rows: Iterator[Row], name: str, titles: int, separator: str) -> Grid:
    line, header = next(rows, (1, []))
    if len(header) > limits.MAX_COLUMNS:
        raise BadInput(f"{name} has over {limits.MAX_COLUMNS:,} columns, the limit.", "too_large")
    if all(try_number(cell) is not None for cell in header if cell.strip()):
        raise BadInput(f"{name}, line {line}: a row of column names is needed above the data.")
    names = [field_name(cell) or f"column_{n}" for n, cell in enumerate(header, 1)]
    if twice := [column for column, times in Counter(names).items() if times > 1]:
        raise BadInput(f"{name}, line {line}: two columns are named {twice[0][:60]!r}.")
    return Grid(names, _squared(rows, header, name), titles, separator)


def _squared(rows: Iterator[Row], header: list[str], name: str) -> Iterator[Row]:
    width = len(header)
    for row in rows:
        line, cells = row
        if len(cells) != width:
            if _filled(cells[width:]):
                raise BadInput(
                    f"{name}, line {line}: {len(cells)} cells under {width} column names. "
                    "Put quotes around a value that holds the separator."
                )
            row = line, (cells + [""] * width)[:width]
        # Files joined with `cat` repeat their header.
        if cells != header and (row[1][0].strip() or _filled(cells)):
            yield row


def _split(source: Source, separator: str, padded: bool, first: int) -> Iterator[Row]:
    quoted = separator != "\t" or b'"' not in source.utf8 or _quotes_pair_up(source)
    reader = csv.reader(
        chain(["\n"] * (first - 1), islice(lines(source), first - 1, None)),
        delimiter=separator,
        skipinitialspace=padded,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise BadInput(
            f'{source.name}, line {line}: a quoted cell is not closed properly. Write a " inside one as "".'
        ) from None


def _quotes_pair_up(source: Source) -> bool:
    """Many writers of tab-separated text never quote, so that a quote there is only a character."""
    try:
        return all(True for _ in csv.reader(lines(source), delimiter="\t", strict=True))
    except csv.Error:
        return False


def _sample(source: Source, separator: str) -> list[Row]:
    reader = csv.reader(islice(lines(source), 100_000), delimiter=separator)
    rows: list[Row] = []
    line = 1
    for cells in reader:
        if _filled(cells):
            rows.append((line, cells))
        if len(rows) == _SAMPLED_ROWS:
            break
        line = reader.line_num + 1
    return rows


def _fit(source: Source, separator: str, known: Collection[str]) -> tuple[int, bool, float]:
    """How much the text looks like a table under this separator."""
    sample = _sample(source, separator)
    if not sample:
        return 0, False, 0.0
    start = _header_index(sample, known)
    header = sample[start][1]
    even = sum(len(cells) == len(header) for _, cells in sample[start:]) / len(sample)
    return _hits(header, known), len(header) > 1 and even > 0.5, even


def _header_index(sample: list[Row], known: Collection[str]) -> int:
    rows = [(n, cells) for n, (_, cells) in enumerate(sample) if not re.match(r"#\s*\w+:|# \w+ ", cells[0])]
    for n, cells in rows:
        if _hits(cells, known) > 1:
            return n
        if any(try_number(cell) is not None for cell in cells[1:]) and _filled(cells) > 2:
            break
    used = Counter(column for _, cells in rows for column, cell in enumerate(cells) if cell.strip())
    busy = [column for column, times in used.items() if column and times > len(rows) / 2]
    for n, cells in rows:
        if _hits(cells, known) or all(column < len(cells) and cells[column].strip() for column in busy):
            return n
    return 0


def _hits(cells: list[str], known: Collection[str]) -> int:
    return len({name for cell in cells[:200] if len(cell) < 80 and (name := field_name(cell)) in known})


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
