"""How `advise` and `plan` end in the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from io import StringIO
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType

from handofftax.app.report import plan_words, ranking_words
from handofftax.app.report.console import table, text, warning_lines

if TYPE_CHECKING:
    from handofftax.inference.plan import Plan
    from handofftax.inference.plan.comparison import PlanRanking


def render(plan: Plan) -> Group:
    designs = table(*plan_words.rows(plan))
    designs.rows[0].style = "bold"
    blocks: list[list[RenderableType]] = [
        [text(plan_words.headline(plan), "bold")],
        [*map(text, plan_words.sentences(plan))],
        [designs],
        [text(plan_words.basis(plan), "dim"), *warning_lines(plan.warnings)],
    ]
    return _spaced(blocks)


def render_ranking(ranking: PlanRanking) -> Group:
    sources = table(*ranking_words.rows(ranking))
    for column in sources.columns[:3]:
        column.justify = "left"
    sources.rows[ranking.plans.index(ranking.best)].style = "bold"
    footing = [text(ranking_words.basis(ranking), "dim"), *warning_lines(ranking.warnings)]
    return _spaced([[text(ranking_words.headline(ranking), "bold")], [sources], footing])


def plain(shown: RenderableType) -> str:
    """As it would be printed, without colour."""
    page = StringIO()
    Console(file=page, width=100, color_system=None, force_jupyter=False).print(shown)
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def _spaced(blocks: Sequence[Sequence[RenderableType]]) -> Group:
    return Group(*[line for block in blocks if block for line in (*block, text(""))][:-1])
