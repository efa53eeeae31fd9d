"""A study of the user's own agent. Its policies were run whole, so there is no other job to forecast."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from handofftax.planning import Option
from handofftax.reporting.figures import Chart, Dot, Dots, share_axis
from handofftax.reporting.job_text import describe
from handofftax.reporting.page.answer import Answer, worded
from handofftax.reporting.page.chunks import cost_axis
from handofftax.reporting.page.parts import Prose, Section, Table, extent, from_terminal, listed, rate_words
from handofftax.reporting.tune_text import render_tuned

if TYPE_CHECKING:
    from handofftax.tuning import TunedPlan

_MOST_ROWS = 16


def tuned_parts(plan: TunedPlan, command: str) -> tuple[Answer, Section]:
    blocks = list(from_terminal(render_tuned(replace(plan, warnings=()))))
    headline, *sentences = (each.words for each in blocks if isinstance(each, Prose) and each.style != "dim")
    answer = worded(plan, headline, sentences, _rivals(plan), command)
    tried = [option for option in plan.options if option.episodes]
    best = sorted(tried, key=lambda option: -option.success.value)[:_MOST_ROWS]
    rates = [(describe(option.policy).capitalize(), option.success) for option in tried if option in best]
    section = Section(
        name="policies",
        title="Policies",
        finding=f"{len(tried):,} policies were run, each on cases drawn at random.",
        explanation=[each.words for each in blocks if isinstance(each, Prose) and each.style == "dim"],
        charts=[listed("policies", "Success of each policy", "Runs that succeed", rates), _value(plan)],
        blocks=[_marked(each) for each in blocks if isinstance(each, Table)],
    )
    return replace(answer, measure="Runs that succeed", remark=""), section


def _rivals(plan: TunedPlan) -> Iterator[tuple[str, Option]]:
    yield "Best on the evidence" if plan.margin is None else "Cheapest within the margin", plan.choice
    if plan.baseline != plan.choice:
        yield "Baseline", plan.baseline
    if plan.single.episodes and plan.single not in (plan.choice, plan.baseline):
        yield "One agent", plan.single
    if plan.cheaper and plan.cheaper.option != plan.choice:
        yield "Cheaper, and no worse", plan.cheaper.option


def _value(plan: TunedPlan) -> Chart:
    tried = [option for option in plan.options if option.episodes]

    def dots(options: list[Option]) -> list[Dot]:
        return [
            Dot.upright(o.cost, o.success, f"{describe(o.policy)}: {rate_words(o.success)}") for o in options
        ]

    groups = [
        Dots(
            "Other policies",
            "grey",
            dots([o for o in tried if o not in (plan.choice, plan.baseline)]),
            "hollow",
        ),
        Dots("Baseline", "orange", dots([plan.baseline] * (plan.baseline != plan.choice))),
        Dots("The choice", "blue", dots([plan.choice]), "large"),
    ]
    return Chart(
        name="value",
        title="Success, against the cost of a run",
        x=cost_axis([*tried, plan.baseline]),
        y=share_axis("Runs that succeed", extent([option.success for option in (*tried, plan.baseline)])),
        dots=[group for group in groups if group.dots],
    )


def _marked(table: Table) -> Table:
    """The terminal points at the choice with a sign."""
    marked = next((n for n, row in enumerate(table.rows) if row[0].startswith(">")), None)
    return Table(table.headers, [[row[0].lstrip("> "), *row[1:]] for row in table.rows], marked)
