"""Several studies in one figure: each one's curve, and what its designs achieve for their cost."""

from collections.abc import Sequence
from dataclasses import replace

from handofftax.advice.planning.joint import on_records
from handofftax.advice.ranking import PlanRanking
from handofftax.advice.results import Advice, Option
from handofftax.core.blocks import Block, Headline, ResultTable
from handofftax.reporting.charts import Chart, Dots, Line, linear, share_axis, tone
from handofftax.reporting.numbers import rate_words
from handofftax.reporting.page.answer import Answer, comparison_row, measure_words
from handofftax.reporting.page.curve import LOAD, dots
from handofftax.reporting.page.designs import cost_axis, forecast_dot, target_line
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words.ranking import ranking_blocks

_ABOUT_CURVES = "A lower and flatter curve holds a long context better. Its dots are the observed steps."


def ranking_parts(ranking: PlanRanking, command: str) -> tuple[Answer, Section]:
    blocks, plans = ranking_blocks(ranking), ranking.plans
    headline = next(each for each in blocks if isinstance(each, Headline))
    top_cost = max(plan.choice.cost for plan in plans) or 1.0
    own = Answer(
        headline=headline.words,
        sentences=[headline.grounds] if headline.grounds else [],
        measure=measure_words(ranking.best),
        rivals=[
            replace(comparison_row(plan, plan.label, plan.choice, top_cost), tone=tone(number))
            for number, plan in enumerate(plans)
        ],
        warnings=ranking.warnings,
        command=command,
    )
    return own, models_section(plans, [each for each in blocks if isinstance(each, ResultTable)])


def models_section(plans: Sequence[Advice], blocks: Sequence[Block]) -> Section:
    curved = any(len(plan.curve) > 1 for plan in plans)
    return Section(
        name="models",
        title="Side by side",
        explanation=[
            *([_ABOUT_CURVES] if curved else []),
            "Against cost, higher and further left is better. A line joins the designs that no cheaper one "
            "beats, and the dot is the choice, with its 95% interval.",
        ],
        charts=[*([_curves(plans)] if curved else []), _choices(plans)],
        blocks=blocks,
    )


def _curves(plans: Sequence[Advice]) -> Chart:
    lines, observed = [], []
    for number, plan in enumerate(plans):
        if plan.observed_curve:
            observed.append(
                Dots(f"{plan.label}, observed", tone(number), dots(plan.observed_curve), "hollow")
            )
        loads, rates = [point.load for point in plan.curve], [point.failure for point in plan.curve]
        tips = [f"{plan.label}, {each.load:,} tokens: {rate_words(each.failure)}" for each in plan.curve]
        lines += [Line.through(plan.label, tone(number), loads, rates, tips)] if len(loads) > 1 else []
    points = [point for plan in plans for point in plan.curve]
    seen = [point for plan in plans for point in plan.observed_curve]
    return Chart(
        name="curves",
        title="Failure of one step, against load",
        x=linear(LOAD, [*(point.load for point in points), *(point.load for point in seen)]),
        y=share_axis(
            "Steps that fail", [*extent([p.failure for p in points]), *(p.failure.value for p in seen)]
        ),
        lines=lines,
        dots=observed,
    )


def _choices(plans: Sequence[Advice]) -> Chart:
    priced, by_record = all(plan.choice.usd for plan in plans), all(map(on_records, plans))

    def cost(plan: Advice, option: Option) -> float:
        whole = (option.usd or 0.0) if priced else option.prompt_tokens + option.output_tokens
        return whole * (plan.terms.jobs if by_record else 1)

    lines, chosen = [], []
    for number, plan in enumerate(plans):
        chosen.append(
            Dots(plan.label, tone(number), [forecast_dot(plan, cost(plan, plan.choice), plan.choice)])
        )
        front = [forecast_dot(plan, cost(plan, option), option) for option in plan.front]
        tips = [f"{plan.label}, {dot.tip}" for dot in front]
        lines.append(Line("", tone(number), [dot.at for dot in front], tips=tips))
    points = [point for each in chosen for dot in each.dots for point in dot.whisker]
    costs, rates = zip(*points, *(point for line in lines for point in line.points), strict=True)
    x = cost_axis(costs, priced=priced, by_record=by_record)
    return Chart(
        name="choices",
        title="What each achieves, against its cost",
        x=x,
        y=share_axis(measure_words(plans[0]), [*rates, plans[0].goal.target or 1], near_one=True),
        lines=[*lines, *target_line(plans[0], x)],
        dots=chosen,
    )
