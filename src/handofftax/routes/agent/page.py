"""A study of the user's own agent. Its policies were run whole, so there is no other job to forecast."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from handofftax.advice.results import Advice, Option
from handofftax.core.policy import Policy
from handofftax.core.secrets import hide_command
from handofftax.reporting.charts import Chart, Dot, Dots, Line, logarithmic, share_axis, tone
from handofftax.reporting.numbers import counted, rate_words, spending
from handofftax.reporting.page.chunks import cost_axis
from handofftax.reporting.page.curve import Graded, curve_section
from handofftax.reporting.page.parts import Section, extent, short_command
from handofftax.reporting.page.settings import settings_section
from handofftax.reporting.page.trials import trial_sections
from handofftax.reporting.words.policy import prompt_texts
from handofftax.reporting.words.tables import options_table
from handofftax.routes.agent.details import TunedDetails, TunedOption
from handofftax.routes.agent.store import load_setup
from handofftax.routes.agent.trial import stored_trials
from handofftax.study.store import Study

_AXES = {"success": "Runs that succeed", "score": "Mean score, as a share of its range"}


def agent_sections(study: Study, plan: Advice) -> Iterator[Section]:
    details, setup, tried = plan.details, load_setup(study), [*filter(_was_run, plan.options)]
    assert isinstance(details, TunedDetails)
    yield Section(
        name="policies",
        title="Policies",
        finding=f"Policies tried: {len(tried):,}, in {counted(details.episodes, 'run')}.",
        explanation=list(prompt_texts(plan.terms.names, ours=True)),
        charts=[*_by_threshold(plan), _value(plan, tried)],
        blocks=[options_table(plan, plan.options)],
    )
    if curve := curve_section(plan, Graded()):
        inferred = "No step is graded: this curve is inferred from how whole runs ended under each policy."
        yield replace(curve, explanation=[inferred])
    yield from trial_sections(stored_trials(study))
    facts = [
        ("Agent", short_command(hide_command(setup.agent))),
        ("Cases", f"{len(setup.cases):,}, of which {details.cases:,} were run"),
        ("Runs", f"{details.episodes:,}"),
        ("Seed", setup.seed),
        ("Baseline", json.dumps(plan.baseline.policy.to_dict(), ensure_ascii=False)),
        ("Objective", "score" if details.by_score else plan.goal.objective),
        ("Spent", spending(plan.spent)),
    ]
    yield settings_section(facts)


def _was_run(option: Option) -> bool:
    return isinstance(option, TunedOption) and option.episodes > 0


def _by_threshold(plan: Advice) -> Iterator[Chart]:
    """One line for the policies that differ only in when they hand off."""
    families: dict[Policy, list[tuple[int, Option]]] = {}
    for option in plan.options:
        if _was_run(option) and option.policy.compact_at_tokens and not option.policy.chunk:
            shape = structs.replace(option.policy, compact_at_tokens=1)
            families.setdefault(shape, []).append((option.policy.compact_at_tokens, option))
    sizes = {size for family in families.values() for size, _ in family}
    if len(sizes) < 2:
        return
    x = logarithmic("Hand off at, in tokens", [0.85 * min(sizes), 1.15 * max(sizes)])
    lines, dots = [], []
    for number, family in enumerate(families.values()):
        size, first = family[0]
        name = plan.terms.names[first.policy].replace(f" at {size:,} tokens", "").removeprefix("hand off, ")
        lines.append(Line(name, tone(number), sorted((size, plan.rate(o).value) for size, o in family)))
        dots.append(Dots("", tone(number), [_dot(plan, size, option) for size, option in family]))
    if _was_run(plan.single):
        alone, name = plan.rate(plan.single).value, plan.terms.names[plan.single.policy]
        lines.append(Line(name, "orange", [(x.low, alone), (x.high, alone)], dashed=True))
    y = share_axis(_AXES[plan.terms.measure], extent([*map(plan.rate, plan.options)]))
    title = f"{plan.terms.measure.capitalize()}, against the threshold"
    yield Chart(name="thresholds", title=title, x=x, y=y, lines=lines, dots=dots)


def _dot(plan: Advice, x: float, option: Option) -> Dot:
    rate = plan.rate(option)
    return Dot.upright(x, rate, f"{plan.terms.names[option.policy]}: {rate_words(rate)}")


def _value(plan: Advice, tried: Sequence[Option]) -> Chart:
    def dots(options: list[Option]) -> list[Dot]:
        return [_dot(plan, option.cost, option) for option in options]

    others = [option for option in tried if option not in (plan.choice, plan.baseline)]
    groups = [
        Dots("Other policies", "grey", dots(others), "hollow"),
        Dots("Baseline", "orange", dots([plan.baseline] * (plan.baseline != plan.choice))),
        Dots("The choice", "blue", dots([plan.choice]), "large"),
    ]
    return Chart(
        name="value",
        title=f"{plan.terms.measure.capitalize()}, against the cost of a run",
        x=cost_axis([*tried, plan.baseline]),
        y=share_axis(_AXES[plan.terms.measure], extent([*map(plan.rate, (*tried, plan.baseline))])),
        dots=[group for group in groups if group.dots],
    )
