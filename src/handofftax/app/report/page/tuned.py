"""A study of the user's own agent. Its policies were run whole, so there is no other job to forecast."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from handofftax.app.report.charts import Chart, Dot, Dots, Line, logarithmic, share_axis, tone
from handofftax.app.report.numbers import counted, rate_words
from handofftax.app.report.page.answer import Answer, worded
from handofftax.app.report.page.chunks import cost_axis
from handofftax.app.report.page.parts import Section, extent
from handofftax.app.report.words import tuned
from handofftax.app.report.words.policy import describe
from handofftax.core.policy import Policy
from handofftax.inference.plan import Option
from handofftax.jobs.tune import TunedPlan

_MEASURE = "Runs that succeed"


def tuned_parts(plan: TunedPlan, command: str) -> tuple[Answer, Section]:
    answer = worded(plan, tuned.opening(plan), _rivals(plan), command)
    tried = [option for option in plan.options if option.episodes]
    section = Section(
        name="policies",
        title="Policies",
        finding=f"Policies tried: {len(tried):,}, in {counted(plan.episodes, 'run')}.",
        explanation=[tuned.basis(plan)],
        charts=[*_by_threshold(plan), _value(plan, tried)],
        blocks=[tuned.policies(plan)],
    )
    return replace(answer, measure=_MEASURE, remark=""), section


def _rivals(plan: TunedPlan) -> Iterator[tuple[str, Option]]:
    yield "Best on the evidence" if plan.margin is None else "Cheapest within the margin", plan.choice
    if plan.baseline != plan.choice:
        yield "Baseline", plan.baseline
    if plan.single.episodes and plan.single not in (plan.choice, plan.baseline):
        yield "One agent", plan.single
    if plan.cheaper and plan.cheaper.option != plan.choice:
        yield "Cheaper, and no worse", plan.cheaper.option


def _by_threshold(plan: TunedPlan) -> Iterator[Chart]:
    """One line for the policies that differ only in when they hand off."""
    families: dict[Policy, list[tuple[int, Option]]] = {}
    for option in plan.options:
        if option.episodes and option.policy.compact_at_tokens and not option.policy.chunk:
            shape = structs.replace(option.policy, compact_at_tokens=1)
            families.setdefault(shape, []).append((option.policy.compact_at_tokens, option))
    sizes = {size for family in families.values() for size, _ in family}
    if len(sizes) < 2:
        return
    x = logarithmic("Hand off at, in tokens", [0.85 * min(sizes), 1.15 * max(sizes)])
    lines, dots = [], []
    for number, (shape, family) in enumerate(families.items()):
        name = describe(shape).partition(", ")[2] or shape.handoff
        lines.append(Line(name, tone(number), sorted((size, o.success.value) for size, o in family)))
        dots.append(Dots("", tone(number), [Dot.upright(size, o.success, _tip(o)) for size, o in family]))
    if plan.single.episodes:
        alone = plan.single.success.value
        lines.append(Line("One agent", "orange", [(x.low, alone), (x.high, alone)], dashed=True))
    y = share_axis(_MEASURE, extent([option.success for option in plan.options]))
    yield Chart(name="thresholds", title="Success, against the threshold", x=x, y=y, lines=lines, dots=dots)


def _tip(option: Option) -> str:
    return f"{describe(option.policy)}: {rate_words(option.success)}"


def _value(plan: TunedPlan, tried: Sequence[Option]) -> Chart:
    def dots(options: list[Option]) -> list[Dot]:
        return [Dot.upright(o.cost, o.success, _tip(o)) for o in options]

    others = [option for option in tried if option not in (plan.choice, plan.baseline)]
    groups = [
        Dots("Other policies", "grey", dots(others), "hollow"),
        Dots("Baseline", "orange", dots([plan.baseline] * (plan.baseline != plan.choice))),
        Dots("The choice", "blue", dots([plan.choice]), "large"),
    ]
    return Chart(
        name="value",
        title="Success, against the cost of a run",
        x=cost_axis([*tried, plan.baseline]),
        y=share_axis(_MEASURE, extent([option.success for option in (*tried, plan.baseline)])),
        dots=[group for group in groups if group.dots],
    )
