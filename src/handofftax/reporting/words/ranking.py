"""Several plans side by side, in a sentence and a table."""

from handofftax.advice.candidates import SURE
from handofftax.advice.planning.joint import on_records
from handofftax.advice.ranking import PlanRanking
from handofftax.core.blocks import Aside, Block, Headline, ResultTable, cautions, spaced
from handofftax.reporting.numbers import cost, counted, probability, rate_words, share
from handofftax.reporting.words.policy import describe
from handofftax.reporting.words.tables import models_table


def ranking_blocks(ranking: PlanRanking) -> list[Block]:
    """Return a table with one row for each plan, which sets its choice beside its one agent."""
    headers = ["Source", "Its best design", ranking.best.terms.measure.capitalize(), "One agent", "Cost"]
    rows = [
        [
            plan.label,
            describe(plan.policy).removeprefix("hand off "),
            rate_words(plan.rate(plan.choice), brief=True),
            share(plan.rate(plan.single).value),
            cost(plan.choice),
        ]
        for plan in ranking.plans
    ]
    basis = f"Each is planned for {counted(ranking.best.goal.depth, 'step')}. Cost is for one job."
    table = ResultTable(headers, rows, marked=ranking.plans.index(ranking.best), word_columns=2)
    if all(map(on_records, ranking.plans)):
        table, basis = models_table(ranking.plans, table.marked), "Each is at its own choice."
    return spaced(
        [_ranking_headline(ranking)],
        [table],
        [
            Aside(basis + (" Brackets hold 95% intervals." if _measured(ranking) else "")),
            *cautions(ranking.warnings),
        ],
    )


def _ranking_headline(ranking: PlanRanking) -> Headline:
    best, ahead = ranking.best, ranking.best_probability
    if best.target and best.target.reached:
        claim = f"is the cheapest way to {100 * best.target.rate:g}% {best.terms.measure}"
    elif best.goal.margin is not None:
        claim = f"is the cheapest within {best.goal.margin:g} points of the best"
    elif best.goal.objective == "cost-per-success" and not best.target:
        claim = "is the best value"
    else:
        claim = f"has the highest {best.terms.measure}"
    if ahead is not None and _measured(ranking):
        claim += f", with {probability(ahead)} probability"
    elif ahead == 0:
        claim += ", in a tie"
    simulated = "Simulated. " if any(plan.warns("simulated") for plan in ranking.plans) else ""
    leader = f"{best.label} {claim}: {describe(best.policy)}."
    if ahead is not None and 0 < ahead < SURE:
        return Headline(f"{simulated}It is too close to call.", f"So far {leader}")
    return Headline(simulated + leader)


def _measured(ranking: PlanRanking) -> bool:
    return any(plan.profile.draws > 1 for plan in ranking.plans)
