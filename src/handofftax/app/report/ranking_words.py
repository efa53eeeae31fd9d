"""Several plans side by side, in words and rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from handofftax.app.report.job_text import describe
from handofftax.app.report.plan_words import (
    Rows,
    cost,
    measure,
    probability,
    share,
    short_name,
    steps,
    with_interval,
)

if TYPE_CHECKING:
    from handofftax.inference.plan.comparison import PlanRanking


def headline(ranking: PlanRanking) -> str:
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


def basis(ranking: PlanRanking) -> str:
    intervals = " Brackets hold 95% intervals." if _measured(ranking) else ""
    return f"Each is planned for {steps(ranking.best.goal.depth)}. Cost is for one job.{intervals}"


def rows(ranking: PlanRanking) -> Rows:
    """One row a plan: its choice, beside its one agent."""
    body = [
        [
            plan.label,
            plan.verdict,
            short_name(plan.policy).replace("-token note", ""),
            with_interval(plan.rate(plan.choice)),
            share(plan.rate(plan.single).value),
            cost(plan.choice),
        ]
        for plan in ranking.plans
    ]
    return [
        "Source",
        "Verdict",
        "Choice, note",
        measure(ranking.best).capitalize(),
        "One agent",
        "Cost",
    ], body


def _measured(ranking: PlanRanking) -> bool:
    return any(plan.profile.draws > 1 for plan in ranking.plans)
