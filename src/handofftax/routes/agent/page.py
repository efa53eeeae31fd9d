"""A study of the user's own agent. Its policies were run whole, so there is no other job to forecast."""

import json
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from handofftax.advice.results import Advice, Option
from handofftax.core.policy import Policy
from handofftax.core.secrets import hide_command
from handofftax.reporting.charts import Chart, Dots, Line, logarithmic, share_axis, tone
from handofftax.reporting.numbers import rate_words, spending
from handofftax.reporting.page.answer import measure_words
from handofftax.reporting.page.curve import GradedSteps, curve_section
from handofftax.reporting.page.designs import designs_section, forecast_dot, observed_dot, target_line
from handofftax.reporting.page.parts import Section, short_command
from handofftax.reporting.page.settings import settings_section
from handofftax.reporting.page.trials import trial_sections
from handofftax.reporting.words.policy import prompt_texts
from handofftax.routes.agent.details import TunedDetails, TunedOption
from handofftax.routes.agent.store import load_setup
from handofftax.routes.agent.trial import stored_trials
from handofftax.study.store import Study


def agent_sections(study: Study, plan: Advice) -> Iterator[Section]:
    details, setup, tried = plan.details, load_setup(study), [*filter(_was_run, plan.options)]
    assert isinstance(details, TunedDetails)
    designs = designs_section(plan, tried)
    yield replace(
        designs,
        explanation=[*designs.explanation, *prompt_texts(plan.terms.names, ours=True)],
        charts=[*designs.charts, *_by_threshold(plan)],
    )
    if any(each.policy.hands_off for each in tried) and (curve := curve_section(plan, GradedSteps())):
        inferred = "No step is graded: this curve is inferred from how whole runs ended under each policy."
        yield replace(curve, explanation=[inferred])
    yield from trial_sections(stored_trials(study), plan)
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
    """Draw one line for each set of policies that differ only in when they hand off."""
    families: dict[Policy, list[tuple[int, Option]]] = {}
    for option in plan.options:
        if _was_run(option) and option.policy.compact_at_tokens and not option.policy.chunk:
            shape = structs.replace(option.policy, compact_at_tokens=1)
            families.setdefault(shape, []).append((option.policy.compact_at_tokens, option))
    sizes = {size for family in families.values() for size, _ in family}
    if len(sizes) < 2:
        return
    x = logarithmic("Hand off at, in tokens", [0.85 * min(sizes), 1.15 * max(sizes)])
    observed = [dot for own in families.values() for size, o in own for dot in observed_dot(plan, size, o)]
    lines, dots = target_line(plan, x), [Dots("Observed", "ink", observed, "hollow")] if observed else []
    for number, family in enumerate(families.values()):
        size, first = family[0]
        name = plan.terms.names[first.policy].replace(f" at {size:,} tokens", "").removeprefix("hand off, ")
        lines.append(Line(name, tone(number), sorted((size, plan.rate(o).value) for size, o in family)))
        dots.append(Dots("", tone(number), [forecast_dot(plan, size, option) for size, option in family]))
    if _was_run(plan.single):
        alone, name = plan.rate(plan.single), plan.terms.names[plan.single.policy]
        lines.append(Line.level(name, "orange", x, alone.value, rate_words(alone)))
    y = share_axis(measure_words(plan), [0, 1])
    title = f"{plan.terms.measure.capitalize()}, against the threshold"
    yield Chart(name="thresholds", title=title, x=x, y=y, lines=lines, dots=dots)
