"""Each design of the answer's table on one chart: what it achieves, against what it costs."""

from collections.abc import Sequence

from handofftax.advice.planning.joint import on_records
from handofftax.advice.rates.proportions import wilson
from handofftax.advice.results import Advice, Option
from handofftax.reporting.charts import Axis, Chart, Dot, Dots, Line, logarithmic, share_axis, short
from handofftax.reporting.numbers import rate_words
from handofftax.reporting.page.answer import measure_words
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words.tables import (
    cost_of,
    counts_steps_in_runs,
    name_of,
    observed_words,
    options_table,
    worth_showing,
)

_TONES = ("teal", "purple", "pink", "olive", "grey")
"""The choice is blue and the baseline is orange. As many other designs are named as there are tones."""
_ABOUT_RINGS = "A ring shows what a design's own runs achieved, which says little where they are few."


def designs_section(plan: Advice, options: Sequence[Option] = ()) -> Section:
    """Show these options, or else the few that the terminal shows."""
    options = options or worth_showing(plan)
    return Section(
        name="designs",
        title="The designs",
        finding=f"The choice is: {name_of(plan, plan.choice)}.",
        explanation=[
            "Higher and further left is better. Each mark is a forecast, with its 95% interval.",
            *([_ABOUT_RINGS] if any(observed_words(plan, option) for option in options) else []),
        ],
        charts=[_chart(plan, [option for option in options if option.fits])],
        blocks=[options_table(plan, options)],
    )


def observed_dot(plan: Advice, x: float, option: Option) -> list[Dot]:
    """Return a dot for a design's own runs, if it has any and they count what the forecast does."""
    seen, words = option.observed, observed_words(plan, option)
    if seen is None or not words:
        return []
    if counts_steps_in_runs(plan):
        # The steps of one run fail together, so their count gives no interval.
        return [Dot((x, seen.steps_right / seen.steps), tip=f"{name_of(plan, option)}: {words}")]
    rate = wilson(seen.succeeded, seen.runs)
    return [Dot((x, rate.value), tip=f"{name_of(plan, option)}: {words}, which is {rate_words(rate)}")]


def target_line(plan: Advice, x: Axis) -> list[Line]:
    target = plan.goal.target
    return [Line.level("Target", "ink", x, target, f"{100 * target:g}%")] if target else []


def cost_axis(costs: Sequence[float], *, priced: bool, by_record: bool) -> Axis:
    unit = f"{'Dollars' if priced else 'Tokens'} for {'a thousand records' if by_record else 'one job'}"
    ends = [0.85 * min(costs), 1.15 * max(costs)]
    return logarithmic(unit, ends, lambda cost: f"${short(cost)}" if priced else short(cost))


def forecast_dot(plan: Advice, x: float, option: Option) -> Dot:
    rate = plan.rate(option)
    return Dot.upright(x, rate, f"{name_of(plan, option)}: {rate_words(rate)}, for {cost_of(plan, option)}")


def _chart(plan: Advice, options: Sequence[Option]) -> Chart:
    def place(option: Option) -> float:
        return option.cost * (plan.terms.jobs if on_records(plan) else 1)

    def named(option: Option, tone: str) -> Dots:
        dots = [forecast_dot(plan, place(option), option)]
        return Dots(name_of(plan, option), tone, dots, "large" if option is plan.choice else "solid")

    baseline = [plan.baseline] if plan.baseline.fits and plan.baseline.policy != plan.policy else []
    others = [option for option in options if option.policy not in (plan.policy, plan.baseline.policy)]
    others.sort(key=lambda option: -plan.rate(option).value)
    every, rest = [plan.choice, *baseline, *others], others[len(_TONES) :]
    observed = [dot for option in every for dot in observed_dot(plan, place(option), option)]
    dots = [
        named(plan.choice, "blue"),
        *(named(option, "orange") for option in baseline),
        *map(named, others, _TONES),
        Dots("Other designs", "ink", [forecast_dot(plan, place(option), option) for option in rest], "cloud"),
        Dots("Observed", "ink", observed, "hollow"),
    ]
    x = cost_axis([*map(place, every)], priced=bool(plan.choice.usd), by_record=on_records(plan))
    heights = [*extent([*map(plan.rate, every)]), *(dot.at[1] for dot in observed), plan.goal.target or 1]
    return Chart(
        name="designs",
        title="What each design achieves, against its cost",
        x=x,
        y=share_axis(measure_words(plan), heights, near_one=True),
        lines=target_line(plan, x),
        dots=[each for each in dots if each.dots],
    )
