"""Failure against load: the fitted curve, the steps behind it, and each failure definition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from handofftax.advice.rates.observed import Point
from handofftax.advice.results import Advice
from handofftax.core.blocks import Block, ResultTable
from handofftax.reporting.charts import Chart, Dot, Dots, Line, linear, share_axis, tone
from handofftax.reporting.numbers import rate_words, share
from handofftax.reporting.page.parts import Section, extent

LOAD = "Load: tokens in the prompt"

_DEFINITIONS = {
    "answer": "the answer is right",
    "format": "the reply has an answer line",
    "strict": "it has the line, and is right",
    "stationary": "the balance moves by the true amount, fees aside",
    "increment": "the balance moves by the true amount",
    "balance": "the balance itself is right",
}


@dataclass(frozen=True)
class Graded:
    by_check: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    """The steps that no handoff came before, under each failure definition."""
    after_handoff: Sequence[Point] = ()
    """Under the plan's own."""


def curve_section(plan: Advice, graded: Graded) -> Section | None:
    if len(plan.curve) < 2:
        return None
    check = plan.profile.check
    own, after = graded.by_check.get(check, ()), graded.after_handoff
    loads, rates = [point.load for point in plan.curve], [point.failure for point in plan.curve]
    tips = [f"{load:,} tokens: {rate_words(rate)}" for load, rate in zip(loads, rates, strict=True)]
    measured = [Dots("Measured", "ink", dots(own)), Dots("After a handoff", "blue", dots(after), "hollow")]
    chart = Chart(
        name="curve",
        title="Failure of one step, against load",
        x=linear(LOAD, [*loads, *(point.load for point in (*own, *after))]),
        y=share_axis("Steps that fail", [*extent(rates), *(point.failure.value for point in (*own, *after))]),
        lines=[Line.through("Fitted, with 95% band", "orange", loads, rates, tips)],
        dots=[each for each in measured if each.dots],
    )
    distinct = _distinct(graded.by_check, check)
    explanation = ["This curve is what one agent pays for a growing context. Every forecast rests on it."]
    if own:
        explanation.append(
            f"Dots are bins of steps graded under the check '{check}', with 95% intervals that allow for "
            "hard episodes." + (" Steps after a handoff also carry its tax." if after else "")
        )
    blocks: list[Block] = [_definitions(graded.by_check, check)] if len(graded.by_check) > 1 else []
    return Section(
        name="curve",
        title="The curve",
        finding=f"A step fails {share(rates[0].value)} of the time at {loads[0]:,} tokens, and "
        f"{share(rates[-1].value)} at {loads[-1]:,}.",
        explanation=explanation,
        charts=[chart, *([_by_definition(distinct, chart)] if len(distinct) > 1 else [])],
        blocks=blocks,
    )


def dots(points: Sequence[Point]) -> list[Dot]:
    return [Dot.upright(point.load, point.failure, _tip(point)) for point in points]


def _tip(point: Point) -> str:
    failed = f"{point.failures:,} of {point.observations:,} failed"
    return f"About {point.load:,} tokens: {failed}, {rate_words(point.failure)}"


def _distinct(by_check: Mapping[str, Sequence[Point]], first: str) -> dict[str, Sequence[Point]]:
    """Definitions that graded every step alike share a line."""
    names: dict[tuple[Point, ...], list[str]] = {}
    for name in sorted(by_check, key=lambda name: name != first):
        names.setdefault(tuple(by_check[name]), []).append(name)
    return {", ".join(alike): points for points, alike in names.items() if len(points) > 1}


def _by_definition(distinct: Mapping[str, Sequence[Point]], beside: Chart) -> Chart:
    lines = []
    for number, (name, points) in enumerate(distinct.items()):
        heights = [(point.load, point.failure.value) for point in points]
        lines.append(Line(name, tone(number) if number else "ink", heights, tips=[*map(_tip, points)]))
    y = share_axis("Steps that fail", [height for line in lines for _, height in line.points])
    return Chart(name="checks", title="The same steps, under each check", x=beside.x, y=y, lines=lines)


def _definitions(by_check: Mapping[str, Sequence[Point]], check: str) -> ResultTable:
    rows = []
    for name, points in by_check.items():
        steps, failed = sum(p.observations for p in points), sum(p.failures for p in points)
        words = f"{name}: {_DEFINITIONS[name]}" if name in _DEFINITIONS else name
        rows.append([words, f"{steps:,}", f"{failed:,}", f"{failed / steps:.1%}"])
    marked = list(by_check).index(check) if check in by_check else None
    return ResultTable(["Check, on steps before any handoff", "Graded", "Failed", "Rate"], rows, marked)
