"""A plan for independent records, in records and in the cost of a thousand."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from handofftax.advice.candidates import SURE
from handofftax.report.blocks import Aside, Block, Headline, Paragraph, ResultTable, cautions, spaced
from handofftax.report.numbers import cost, counted, probability, rate_words, share, spending
from handofftax.report.words.policy import describe

if TYPE_CHECKING:
    from handofftax.advice.planning import Option, Plan
    from handofftax.core.policy import Policy

RECORDS = 1000
_MOST_ROWS = 7


def way(policy: Policy) -> str:
    return describe(policy).replace("reset every step", "one record a call")


def for_a_thousand(plan: Plan, option: Option) -> str:
    return cost(option, plan.goal.depth / RECORDS)


def other_models(plan: Plan) -> Sequence[Plan]:
    """Only the advice that `advise` returns has any."""
    return getattr(plan, "other_models", ())


def blocks(plan: Plan) -> list[Block]:
    (headline, *reasons), others = opening(plan), other_models(plan)
    tables = [[_ways(plan)], [models([plan, *others], 0)] * bool(others)]
    return spaced([headline], reasons, *tables, [Aside(basis(plan)), *cautions(plan.warnings)])


def opening(plan: Plan) -> list[Block]:
    lead = "The best of what was measured"
    if (target := plan.target) is not None:
        aim = f"{100 * target.rate:g}% of records right"
        lead = f"The cheapest way to {aim}" if target.reached else f"Nothing tried gets {aim}. The nearest"
    model = f"{model_of(plan)}, " * bool(other_models(plan))
    return [
        Headline("Simulated. " * plan.warns("simulated") + f"{lead}: {model}{way(plan.policy)}."),
        Paragraph(" ".join(_outcome(plan))),
    ]


def model_of(plan: Plan) -> str:
    return plan.label.partition(" on ")[0]


def _outcome(plan: Plan) -> Iterator[str]:
    choice, plain, target = plan.choice, plain_option(plan), plan.target
    yield f"It gets {rate_words(choice.step_accuracy)} right, for {for_a_thousand(plan, choice)} a thousand."
    if plain is not None and plain.policy != choice.policy:
        yield f"One record a call gets {share(plain.step_accuracy.value)}, for {for_a_thousand(plan, plain)}."
    if plan.goal.depth > RECORDS:
        yield f"All {plan.goal.depth:,} come to {cost(choice)}."
    if target and target.reached:
        yield f"Its true rate meets the target with {probability(target.probability)} probability."
        if target.probability < SURE and not plan.warns("budget"):
            yield "Only more labelled records can make that surer."


def plain_option(plan: Plan) -> Option | None:
    policy = plan.profile.probes[0].rules[0].policy
    return next((option for option in (plan.choice, *plan.options) if option.policy == policy), None)


def _ways(plan: Plan) -> ResultTable:
    """The choice, the plain call, and the ways nearest in cost that no cheaper one beats."""
    front = sorted(plan.front, key=lambda each: abs(math.log((each.cost or 1) / (plan.choice.cost or 1))))
    kept = {each.policy: each for each in (plan.choice, plain_option(plan), *front) if each}
    shown = sorted([*kept.values()][:_MOST_ROWS], key=lambda each: each.cost)
    rows = [
        [way(each.policy), rate_words(each.step_accuracy, brief=True), for_a_thousand(plan, each)]
        for each in shown
    ]
    marked = [each.policy for each in shown].index(plan.policy)
    return ResultTable(["Way", "Records right", "A thousand"], rows, marked, pointer=True)


def models(plans: Sequence[Plan], marked: int | None) -> ResultTable:
    rows = [
        [
            model_of(plan),
            way(plan.policy),
            rate_words(plan.choice.step_accuracy, brief=True),
            for_a_thousand(plan, plan.choice),
        ]
        for plan in plans
    ]
    return ResultTable(["Model", "Its choice", "Records right", "A thousand"], rows, marked, word_columns=2)


def basis(plan: Plan) -> str:
    probes, goal = plan.profile.probes, plan.goal
    ways = len({rule.policy for probe in probes for rule in probe.rules})
    records = counted(max(probe.problems for probe in probes), "labelled record")
    words = f"From {counted(ways, 'way')} of asking, on up to {records}"
    words += f" ({spending(plan.spent)})." if plan.spent.calls else "."
    words += " Brackets hold 95% intervals."
    if goal.prices is not None:
        caching = ", with prompt caching" if goal.cache and goal.prices.cache_read is not None else ""
        words += f" Cost is at {goal.prices.source}{caching}."
    return words
