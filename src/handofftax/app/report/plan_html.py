"""A plan as a notebook shows it. Every piece of text is escaped."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from handofftax.app.report import plan_words, ranking_words
from handofftax.app.report.console import harmless

if TYPE_CHECKING:
    from handofftax.inference.plan import Plan
    from handofftax.inference.plan.comparison import PlanRanking


def to_html(plan: Plan) -> str:
    notes = [plan_words.basis(plan), *(f"Note: {warning.message}" for warning in plan.warnings)]
    return _page(plan_words.headline(plan), plan_words.sentences(plan), plan_words.rows(plan), notes)


def ranking_html(ranking: PlanRanking) -> str:
    notes = [ranking_words.basis(ranking), *(f"Note: {warning.message}" for warning in ranking.warnings)]
    return _page(ranking_words.headline(ranking), [], ranking_words.rows(ranking), notes)


def _page(headline: str, sentences: Sequence[str], rows: plan_words.Rows, notes: Sequence[str]) -> str:
    headers, body = rows
    lines = [_each("th", headers), *(_each("td", row) for row in body)]
    # Notebooks would typeset whatever lies between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="max-width:52em">'
        f"<p>{_each('strong', [headline])}</p>{_each('p', sentences)}"
        f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
        f'<div style="opacity:.75;font-size:90%">{_each("p", notes)}</div></div>'
    )


def _each(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(harmless(words))}</{tag}>" for words in texts)
