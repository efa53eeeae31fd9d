"""A result into its blocks, and those into what a terminal, `print` or a notebook takes."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from handofftax.core.display import Displayable, Medium
from handofftax.report.blocks import (
    Aside,
    Block,
    Caution,
    Heading,
    Headline,
    Prose,
    ResultTable,
    Verbatim,
    spaced,
)
from handofftax.report.console import harmless, to_rich, to_text
from handofftax.report.words import advice as plan
from handofftax.report.words import jobs
from handofftax.routes.agent import words as tuned
from handofftax.routes.tables import words as fit
from handofftax.routes.transcripts import words as transcripts

# By the name of the class, so that showing one result imports no other job.
_WORDS: dict[str, Callable[[Any], Iterable[Block]]] = {
    "Plan": plan.blocks,
    "PlanRanking": plan.ranking_blocks,
    "TunedPlan": tuned.blocks,
    "TranscriptAdvice": transcripts.blocks,
    "FitResult": fit.blocks,
    "TrialResult": jobs.trial_blocks,
    "RunResult": jobs.run_blocks,
    "DryRun": jobs.dry_run_blocks,
    "Measurement": lambda result: spaced(
        blocks_of(result.analysis) if result.analysis else (), jobs.measurement_blocks(result)
    ),
}
_QUIET = "opacity:.75;font-size:90%"


def blocks_of(result: Any) -> list[Block]:
    """The lower rooms' results have their words here. One that `app` defines has its own `blocks`."""
    known = (_WORDS[kind.__name__] for kind in type(result).__mro__ if kind.__name__ in _WORDS)
    return list(words(result) if (words := next(known, None)) else result.blocks())


def render(result: Displayable, medium: Medium) -> object:
    return {"terminal": to_rich, "text": to_text, "html": to_html}[medium](blocks_of(result))


def to_html(blocks: Iterable[Block]) -> str:
    """For a notebook. Every piece of text is escaped."""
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
