"""Failure against load: the fitted curve, the steps behind it, and each failure definition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from handofftax.advice.rates.observed import Point
from handofftax.advice.results import Advice
from handofftax.core.blocks import Block, ResultTable
from handofftax.reporting.charts import Chart, Dot, Dots, Line, linear, share_axis, tone
from handofftax.reporting.numbers import rate_words, share
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words.checks import DEFINITIONS

LOAD = "Load: tokens in the prompt"


@dataclass(frozen=True)
class GradedSteps:
    by_check: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    """The steps that came before any handoff, under each failure definition."""
    after_handoff: Sequence[Point] = ()
    """The other steps, under the plan's own definition."""


def curve_section(plan: Advice, graded: GradedSteps) -> Section | None:
    if len(plan.curve) < 2:
        return None
    check = plan.profile.check
    own, after = graded.by_check.get(check, plan.observed_curve), graded.after_handoff
    loads, rates = [point.load for point in plan.curve], [point.failure for point in plan.curve]
    tips = [f"{load:,} tokens: {rate_words(rate)}" for load, rate in zip(loads, rates, strict=True)]
    measured = [Dots("Observed", "ink", dots(own)), Dots("After a handoff", "blue", dots(after), "hollow")]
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
            "Each dot is the graded steps in one range of load, with a 95% interval."
            + (" Steps after a handoff also lose what the note left out." if after else "")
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
    """Return the curve of each check, with one line for checks that graded every step alike."""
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
        words = f"{name}: {DEFINITIONS[name]}" if name in DEFINITIONS else name
        rows.append([words, f"{steps:,}", f"{failed:,}", f"{failed / steps:.1%}"])
    marked = list(by_check).index(check) if check in by_check else None
    return ResultTable(["Check, on steps before any handoff", "Graded", "Failed", "Rate"], rows, marked)
