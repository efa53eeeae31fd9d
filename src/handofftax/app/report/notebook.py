"""Blocks as a notebook shows them. Every piece of text is escaped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from handofftax.app.report.blocks import (
    Aside,
    Block,
    Caution,
    Heading,
    Headline,
    Prose,
    ResultTable,
    Verbatim,
)
from handofftax.app.report.console import harmless

_QUIET = "opacity:.75;font-size:90%"


def to_html(blocks: Iterable[Block]) -> str:
    # Notebooks would typeset whatever lies between two dollar signs.
    opening = '<div class="tex2jax_ignore mathjax_ignore" style="max-width:52em">'
    return "\n".join([opening, *filter(None, map(_html, blocks)), "</div>"])


def _html(block: Block) -> str:
    match block:
        case ResultTable():
            rows = (_row("td", row, block, n == block.marked) for n, row in enumerate(block.rows))
            head = _row("th", block.headers, block)
            return f'<table style="margin-bottom:1em"><thead>{head}</thead>{"".join(rows)}</table>'
        case Headline():
            return _element("p", block.whole, "font-weight:bold")
        case Heading():
            return _element("h4", block.words)
        case Aside():
            return _element("p", block.words, _QUIET)
        case Caution():
            return _element("p", f"Note: {block.words}", "border-left:3px solid #d9a400;padding-left:.6em")
        case Verbatim():
            return _element("pre", block.words, "white-space:pre-wrap")
        case Prose():
            return _element("p", block.words)
    return ""


def _row(tag: str, cells: Sequence[object], table: ResultTable, marked: bool = False) -> str:
    look = ";padding:.3em .6em" + ";font-weight:bold" * marked
    sides = ("left" if column < table.word_columns else "right" for column in range(len(cells)))
    shown = (_element(tag, cell, f"text-align:{side}{look}") for cell, side in zip(cells, sides, strict=True))
    return f"<tr>{''.join(shown)}</tr>\n"


def _element(tag: str, words: object, style: str = "") -> str:
    opening = f'{tag} style="{style}"' if style else tag
    return f"<{opening}>{escape(harmless(words))}</{tag}>"
