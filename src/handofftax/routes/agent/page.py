"""A study of the user's own agent. Its policies were run whole, so there is no other job to forecast."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from handofftax.advice.planning import Option
from handofftax.core.policy import Policy
from handofftax.report.charts import Chart, Dot, Dots, Line, logarithmic, share_axis, tone
from handofftax.report.numbers import counted, rate_words
from handofftax.report.page.answer import Answer, worded
from handofftax.report.page.chunks import cost_axis
from handofftax.report.page.parts import Section, extent
from handofftax.routes.agent import TunedPlan
from handofftax.routes.agent.words import TunedWords

_AXES = {"success": "Runs that succeed", "score": "Mean score, as a share of its range"}


def tuned_parts(plan: TunedPlan, command: str) -> tuple[Answer, Section]:
    words, rivals = TunedWords(plan), list(_rivals(plan))
    answer = worded(plan, words.opening(), iter(rivals), command)
    rows = [
        replace(row, design=words.names[option.policy])
        for row, (_, option) in zip(answer.rivals, rivals, strict=True)
    ]
    if plan.best_chain is None:  # The verdict is about handoffs, and these designs make none.
        answer = replace(answer, verdict="none", verdict_words="")
    tried = [option for option in plan.options if option.episodes]
    section = Section(
        name="policies",
        title="Policies",
        finding=f"Policies tried: {len(tried):,}, in {counted(plan.episodes, 'run')}.",
        explanation=[words.basis(), *words.prompts(ours=True)],
        charts=[*_by_threshold(words), _value(words, tried)],
        blocks=[words.table(most=None)],
    )
    return replace(answer, rivals=rows, measure=_AXES[words.measure], remark=""), section


def _rivals(plan: TunedPlan) -> Iterator[tuple[str, Option]]:
    kept = "Baseline" if plan.choice == plan.baseline else "Cheapest within the margin"
    yield "Best on the evidence" if plan.margin is None else kept, plan.choice
    if plan.baseline != plan.choice:
        yield "Baseline", plan.baseline
    if plan.single.episodes and plan.single not in (plan.choice, plan.baseline):
        yield "One agent", plan.single
    if plan.cheaper and plan.cheaper.option != plan.choice:
        yield "Cheaper, and no worse", plan.cheaper.option
    if plan.contender:
        yield "Cheaper, but unproven", plan.contender.option


def _by_threshold(words: TunedWords) -> Iterator[Chart]:
    """One line for the policies that differ only in when they hand off."""
    plan = words.plan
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
    for number, family in enumerate(families.values()):
        size, first = family[0]
        name = words.names[first.policy].replace(f" at {size:,} tokens", "").removeprefix("hand off, ")
        lines.append(Line(name, tone(number), sorted((size, plan.rate(o).value) for size, o in family)))
        dots.append(Dots("", tone(number), [_dot(words, size, option) for size, option in family]))
    if plan.single.episodes:
        alone, name = plan.rate(plan.single).value, words.names[plan.single.policy]
        lines.append(Line(name, "orange", [(x.low, alone), (x.high, alone)], dashed=True))
    y = share_axis(_AXES[words.measure], extent([*map(plan.rate, plan.options)]))
    title = f"{words.measure.capitalize()}, against the threshold"
    yield Chart(name="thresholds", title=title, x=x, y=y, lines=lines, dots=dots)


def _dot(words: TunedWords, x: float, option: Option) -> Dot:
    rate = words.plan.rate(option)
    return Dot.upright(x, rate, f"{words.names[option.policy]}: {rate_words(rate)}")


def _value(words: TunedWords, tried: Sequence[Option]) -> Chart:
    def dots(options: list[Option]) -> list[Dot]:
        return [_dot(words, option.cost, option) for option in options]

    plan = words.plan
    others = [option for option in tried if option not in (plan.choice, plan.baseline)]
    groups = [
        Dots("Other policies", "grey", dots(others), "hollow"),
        Dots("Baseline", "orange", dots([plan.baseline] * (plan.baseline != plan.choice))),
        Dots("The choice", "blue", dots([plan.choice]), "large"),
    ]
    return Chart(
        name="value",
        title=f"{words.measure.capitalize()}, against the cost of a run",
        x=cost_axis([*tried, plan.baseline]),
        y=share_axis(_AXES[words.measure], extent([*map(plan.rate, (*tried, plan.baseline))])),
        dots=[group for group in groups if group.dots],
    )
