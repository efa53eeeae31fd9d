"""Cells in rows, from delimited text or a workbook, with the header found among titles and remarks."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from operator import itemgetter

from handofftax.core.errors import BadInput
from handofftax.core.numbers import try_number
from handofftax.data.files import limits
from handofftax.data.files.source import FileContent, lines
from handofftax.data.files.structs import field_name

Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

Batch = tuple[Sequence[int], list[list[str]]]
"""Rows are handled a few hundred at a time, since per-row Python is what a large file costs."""

Namer = Callable[[Sequence[Sequence[str]]], list[str] | None]
"""Takes a table's first rows. If it knows them for data with no header, it gives the columns' names."""

BATCH_ROWS = 250
_SEPARATORS = "\t;,|"
"""If two fit equally, the first is taken, since commas are common inside cells."""
_SAMPLED_ROWS = 60


@dataclass(frozen=True)
class Grid:
    names: list[str]
    header: list[str]
    """The names as they were written."""
    batches: Iterator[Batch]
    """No row is blank, and each is as wide as `names`."""
    titles: int
    """Rows with text in them above the header."""
    separator: str = ""

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        for numbers, rows in self.batches:
            yield from zip(
                numbers, (dict(zip(self.names, cells, strict=True)) for cells in rows), strict=True
            )


def delimited_grid(source: FileContent, known: Collection[str], namer: Namer | None = None) -> Grid:
    """Read delimited text.

    `known` holds column names that the caller expects, which helps to tell the header from a title.
    """
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_BYTES - 1))
    if not source.later and source.utf8.startswith(b"```") and source.utf8.rstrip().endswith(b"\n```"):
        # Pasted from a chat. The first line stays, empty, so that the others keep their numbers.
        source = FileContent(source.name, source.utf8.rstrip()[source.utf8.index(b"\n") : -3])
    hint = re.match(rb'"?sep=([,;|\t:])"?\s*?\n', source.utf8, re.IGNORECASE)
    separator = hint[1].decode() if hint else max(_SEPARATORS, key=lambda s: _fit(source, s, known))
    sample = _sample(source, separator)[1 if hint else 0 :]
    if not sample:
        raise BadInput(f"{source.name} is empty.")
    if namer and (names := namer([cells for _, cells in sample])):
        batches = chain([([0], [names])], _split(source, separator, False, sample[0][0]))
        return _below_header(batches, source.name, 0, separator)
    line, header = sample[_header_index(sample, known)]
    # A cell's own spaces are part of its text, unless the header shows that the writer pads every cell.
    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    if header[-1].endswith(" ") and not header[0].endswith(" "):
        source = source.changed(lambda text: re.sub(rb"(?<! ) ++$", b"", text, flags=re.MULTILINE))
    titles = sum(number < line for number, _ in sample)
    return _below_header(_split(source, separator, padded, line), source.name, titles, separator)


def sheet_grid(sheets: Iterable[list[Row]], name: str, known: Collection[str]) -> Grid:
    """Return the sheet of a workbook that holds the table."""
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
    batch = [number for number, _ in rows[start:]], [cells for _, cells in rows[start:]]
    return _below_header(iter([batch]), name, start, "")


def _below_header(batches: Iterator[Batch], name: str, titles: int, separator: str) -> Grid:
    no_rows: Batch = ([1], [[]])
    first = next(batches, no_rows)
    line, header = first[0][0], first[1][0]
    if len(header) > limits.MAX_COLUMNS:
        raise BadInput(f"{name} has over {limits.MAX_COLUMNS:,} columns, the limit.", "too_large")
    if all(try_number(cell) is not None for cell in header if cell.strip()):
        raise BadInput(f"{name}, line {line}: a row of column names is needed above the data.")
    names = [field_name(cell.removeprefix("# ")) or f"column_{n}" for n, cell in enumerate(header, 1)]
    if twice := [column for column, times in Counter(names).items() if times > 1]:
        raise BadInput(f"{name}, line {line}: two columns are named {twice[0][:60]!r}.")
    squared = (_squared(batch, header, name) for batch in chain([first], batches))
    return Grid(
        names, [cell.strip() for cell in header], (batch for batch in squared if batch[1]), titles, separator
    )


def _squared(batch: Batch, header: list[str], name: str) -> Batch:
    """Return rows of the header's width, without blank ones or the header, which joined files repeat."""
    width, rows = len(header), batch[1]
    if (
        set(map(len, rows)) == {width}
        and header not in rows
        and all(map(str.strip, map(itemgetter(0), rows)))
    ):
        return batch
    numbers, kept = [], []
    for line, cells in zip(*batch, strict=True):
        if _filled(cells[width:]):
            raise BadInput(
                f"{name}, line {line}: {len(cells)} cells under {width} column names. "
                "Put quotes around a value that holds the separator."
            )
        if cells != header and "".join(cells).strip():
            numbers.append(line)
            kept.append((cells + [""] * width)[:width])
    return numbers, kept


def _split(source: FileContent, separator: str, padded: bool, first: int) -> Iterator[Batch]:
    quoted = separator != "\t" or all(b'"' not in part for part in source.parts()) or _quotes_pair_up(source)
    reader = csv.reader(
        islice(lines(source), first - 1, None),
        delimiter=separator,
        skipinitialspace=padded,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    while True:
        line = first + reader.line_num
        rows: list[list[str]] = []
        try:
            rows.extend(islice(reader, BATCH_ROWS))
        except csv.Error:
            raise BadInput(
                f"{source.name}, line {_line_numbers(line, rows)[-1]}: a quoted cell is not closed properly. "
                'Write a " inside one as "".'
            ) from None
        if not rows:
            return
        one_line_each = first + reader.line_num == line + len(rows)
        yield range(line, line + len(rows)) if one_line_each else _line_numbers(line, rows)[:-1], rows


def _line_numbers(first: int, rows: list[list[str]]) -> list[int]:
    """Return the line on which each row starts, and on which the next would."""
    return list(accumulate((1 + "".join(cells).count("\n") for cells in rows), initial=first))


def _quotes_pair_up(source: FileContent) -> bool:
    """Return whether quotes are used as in CSV.

    Many writers of tab-separated text never quote, so that a quote there is only a character.
    """
    try:
        return all(True for _ in csv.reader(lines(source), delimiter="\t", strict=True))
    except csv.Error:
        return False


def _sample(source: FileContent, separator: str) -> list[Row]:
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


def _fit(source: FileContent, separator: str, known: Collection[str]) -> tuple[int, bool, float]:
    """Return how much the text looks like a table under this separator."""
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
        if any(try_number(cell) is not None for cell in cells) and _filled(cells) > 2:
            break
        if _hits(cells, known) > 1:
            return n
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
