"""Several studies in one figure: each one's curve, and what its designs achieve for their cost."""

from collections.abc import Sequence

from handofftax.advice.planning.joint import on_records
from handofftax.advice.ranking import PlanRanking
from handofftax.advice.results import Advice, Option
from handofftax.core.blocks import Block, Headline, ResultTable
from handofftax.reporting.charts import Chart, Dot, Dots, Line, linear, logarithmic, share_axis, short, tone
from handofftax.reporting.numbers import rate_words
from handofftax.reporting.page.answer import Answer, measure_words
from handofftax.reporting.page.curve import LOAD
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words.policy import way
from handofftax.reporting.words.ranking import ranking_blocks


def ranking_parts(ranking: PlanRanking, command: str) -> tuple[Answer, Section]:
    blocks = ranking_blocks(ranking)
    headline = next(each for each in blocks if isinstance(each, Headline))
    own = Answer(headline=headline.words, warnings=ranking.warnings, command=command)
    return own, models_section(ranking.plans, [each for each in blocks if isinstance(each, ResultTable)])


def models_section(plans: Sequence[Advice], blocks: Sequence[Block]) -> Section:
    curved = any(len(plan.curve) > 1 for plan in plans)
    return Section(
        name="models",
        title="Side by side",
        explanation=[
            *["A lower and flatter curve holds a long context better."] * curved,
            "Against cost, higher and further left is better. A line joins the designs that no cheaper one "
            "beats, and the dot is the choice, with its 95% interval.",
        ],
        charts=[*([_curves(plans)] if curved else []), _choices(plans)],
        blocks=blocks,
    )


def _curves(plans: Sequence[Advice]) -> Chart:
    lines = []
    for number, plan in enumerate(plans):
        loads, rates = [point.load for point in plan.curve], [point.failure for point in plan.curve]
        tips = [f"{plan.label}, {each.load:,} tokens: {rate_words(each.failure)}" for each in plan.curve]
        lines += [Line.through(plan.label, tone(number), loads, rates, tips)] if len(loads) > 1 else []
    points = [point for plan in plans for point in plan.curve]
    return Chart(
        name="curves",
        title="Failure of one step, against load",
        x=linear(LOAD, [point.load for point in points]),
        y=share_axis("Steps that fail", extent([point.failure for point in points])),
        lines=lines,
    )


def _choices(plans: Sequence[Advice]) -> Chart:
    priced, by_record = all(plan.choice.usd for plan in plans), all(map(on_records, plans))

    def cost(plan: Advice, option: Option) -> float:
        whole = (option.usd or 0.0) if priced else option.prompt_tokens + option.output_tokens
        return whole * (plan.terms.jobs if by_record else 1)

    lines, dots = [], []
    for number, plan in enumerate(plans):
        tip = f"{plan.label}: {way(plan.policy)}, {rate_words(rate := plan.rate(plan.choice))}"
        dots.append(Dots(plan.label, tone(number), [Dot.upright(cost(plan, plan.choice), rate, tip)]))
        lines.append(Line("", tone(number), [(cost(plan, o), plan.rate(o).value) for o in plan.front]))
    points = [point for each in dots for dot in each.dots for point in dot.whisker]
    costs, rates = zip(*points, *(point for line in lines for point in line.points), strict=True)
    unit = f"{'Dollars' if priced else 'Tokens'} for {'a thousand records' if by_record else 'one job'}"
    return Chart(
        name="choices",
        title="What each achieves, against its cost",
        x=logarithmic(
            unit, [0.9 * min(costs), 1.1 * max(costs)], lambda x: f"${x:g}" if priced else short(x)
        ),
        y=share_axis(measure_words(plans[0]), rates, near_one=True),
        lines=lines,
        dots=dots,
    )
