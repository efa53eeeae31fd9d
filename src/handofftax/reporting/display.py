"""A result into its blocks, and those into what a terminal, `print` or a notebook takes."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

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
from handofftax.core.display import Displayable, Medium
from handofftax.reporting.console import harmless, to_rich, to_text
from handofftax.reporting.words import advice as plan
from handofftax.reporting.words import jobs
from handofftax.reporting.words.ranking import ranking_blocks

# By the name of the class, so that showing one result imports no other job.
_WORDS: dict[str, Callable[[Any], Iterable[Block]]] = {
    "Advice": plan.blocks,
    "PlanRanking": ranking_blocks,
    "TrialResult": jobs.trial_blocks,
    "DryRun": jobs.dry_run_blocks,
}
_QUIET = "opacity:.75;font-size:90%"


def blocks_of(result: Any) -> list[Block]:
    """Return a result's words.

    Those of results that lower folders define are here, and any other has its own `blocks`.
    """
    known = (_WORDS[kind.__name__] for kind in type(result).__mro__ if kind.__name__ in _WORDS)
    return list(words(result) if (words := next(known, None)) else result.blocks())


def render(result: Displayable, medium: Medium) -> object:
    return {"terminal": to_rich, "text": to_text, "html": to_html}[medium](blocks_of(result))


def to_html(blocks: Iterable[Block]) -> str:
    """Return the blocks as HTML for a notebook, with every piece of text escaped."""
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
        case Command():
            return _element("pre", f"{block.purpose}: {block.words}", "white-space:pre-wrap")
        case Verbatim():
            return _element("pre", block.words, "white-space:pre-wrap")
        case Prose():
            return _element("p", block.words)
    return ""


def _row(tag: str, cells: Sequence[object], table: ResultTable, marked: bool = False) -> str:
    look = ";padding:.3em .6em" + (";font-weight:bold" if marked else "")
    sides = ("left" if column < table.word_columns else "right" for column in range(len(cells)))
    shown = (_element(tag, cell, f"text-align:{side}{look}") for cell, side in zip(cells, sides, strict=True))
    return f"<tr>{''.join(shown)}</tr>\n"


def _element(tag: str, words: object, style: str = "") -> str:
    opening = f'{tag} style="{style}"' if style else tag
    return f"<{opening}>{escape(harmless(words))}</{tag}>"
