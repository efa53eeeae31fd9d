"""Blocks as a terminal shows them. Whatever a model, a file or a user wrote stays text."""

import re
from collections.abc import Iterable
from io import StringIO

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from handofftax.core.blocks import (
    Aside,
    Block,
    Caution,
    Command,
    Heading,
    Headline,
    Prose,
    ResultTable,
    Verbatim,
)

_WIDEST = 100
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(words: object) -> str:
    """Return the text so that escape codes and direction overrides are shown, and not obeyed."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(words))


def text(words: object, style: str = "") -> Text:
    return Text(harmless(words), style=style)


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    made.width = min(made.width, _WIDEST) if made.is_terminal else _WIDEST
    return made


def to_rich(blocks: Iterable[Block]) -> Group:
    return Group(*map(_rich, blocks))


def to_text(blocks: Iterable[Block]) -> str:
    """Return the blocks as they would be printed, without colour."""
    page = StringIO()
    Console(file=page, width=_WIDEST, color_system=None, force_jupyter=False).print(
        to_rich(blocks), crop=False
    )
    return "\n".join(line.rstrip() for line in page.getvalue().split("\n")).strip("\n")


def _rich(block: Block) -> RenderableType:
    match block:
        case ResultTable():
            return _table(block)
        case Headline():
            return text(block.whole, "bold")
        case Heading():
            return text(f"\n{block.words}", "bold")
        case Aside():
            return text(block.words, "dim")
        case Caution():
            return Text.assemble(("Note: ", "yellow"), text(block.words))
        case Command():
            line = text(f"{block.purpose}: "), text(block.words, "cyan")
            return Text.assemble(*line, no_wrap=True, overflow="ignore")
        case Verbatim():
            return Text(harmless(block.words), no_wrap=True, overflow="ignore")
        case Prose():
            return text(block.words)
    return Text()


def _table(table: ResultTable) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for column, header in enumerate(table.headers):
        made.add_column(
            text(header), justify="left" if column < table.word_columns else "right", overflow="fold"
        )
    for number, row in enumerate(table.rows):
        cells: list[RenderableType] = [text(cell, table.colours.get(str(cell), "")) for cell in row]
        marked = number == table.marked
        if table.pointer:
            cells[0] = _after(">" if marked else " ", cells[0])
        made.add_row(*cells, style="bold" if marked else None)
    return made


def _after(sign: str, cell: RenderableType) -> Table:
    """Return the cell after a sign, so that any lines that it wraps to are indented too."""
    both = Table.grid(padding=(0, 1))
    both.add_column(width=1)
    both.add_column(overflow="fold")
    both.add_row(sign, cell)
    return both
