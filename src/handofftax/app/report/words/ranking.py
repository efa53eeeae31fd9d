"""Several plans side by side, in words and rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from handofftax.app.report.blocks import Aside, Block, Headline, ResultTable, cautions, spaced
from handofftax.app.report.numbers import cost, counted, probability, rate_words, share
from handofftax.app.report.words.plan import measure, short_name
from handofftax.app.report.words.policy import describe

if TYPE_CHECKING:
    from handofftax.inference.plan.comparison import PlanRanking


def blocks(ranking: PlanRanking) -> list[Block]:
    """One row a plan: its choice, beside its one agent."""
    headers = ["Source", "Verdict", "Choice, note", measure(ranking.best).capitalize(), "One agent", "Cost"]
    rows = [
        [
            plan.label,
            plan.verdict,
            short_name(plan.policy).replace("-token note", ""),
            rate_words(plan.rate(plan.choice), brief=True),
            share(plan.rate(plan.single).value),
            cost(plan.choice),
        ]
        for plan in ranking.plans
    ]
    basis = f"Each is planned for {counted(ranking.best.goal.depth, 'step')}. Cost is for one job."
    return spaced(
        [Headline(_headline(ranking))],
        [ResultTable(headers, rows, marked=ranking.plans.index(ranking.best), word_columns=3)],
        [Aside(basis + " Brackets hold 95% intervals." * _measured(ranking)), *cautions(ranking.warnings)],
    )


def _headline(ranking: PlanRanking) -> str:
    best, ahead = ranking.best, ranking.best_probability
    if best.target and best.target.reached:
        claim = f"is the cheapest way to {100 * best.target.rate:g}% {measure(best)}"
    elif best.goal.objective == "cost-per-success" and not best.target:
        claim = "is the best value"
    else:
        claim = f"has the highest {measure(best)}"
    if ahead is not None and _measured(ranking):
        claim += f", with {probability(ahead)} probability"
    elif ahead == 0:
        claim += ", in a tie"
    simulated = "Simulated. " if any(plan.warns("simulated") for plan in ranking.plans) else ""
    return f"{simulated}{best.label} {claim}: {describe(best.policy)}."


def _measured(ranking: PlanRanking) -> bool:
    return any(plan.profile.draws > 1 for plan in ranking.plans)
