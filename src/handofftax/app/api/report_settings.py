"""The report's last section: what was measured, how, and the commands that do it again."""

import json
from collections.abc import Iterator
from textwrap import shorten

from handofftax.app.api.sources import Source
from handofftax.app.report.numbers import spending
from handofftax.app.report.page.parts import Code, Facts, Section
from handofftax.app.report.page.paths import last_part, short_command
from handofftax.inference.plan import Plan
from handofftax.jobs.configuration import Configuration, stored_configurations
from handofftax.jobs.study import Study
from handofftax.jobs.tune import TunedPlan
from handofftax.jobs.tune.store import load_setup

_LONGEST_FACT = 400
_METHODS = {
    "posterior": "one likelihood over every graded call",
    "probes": "the probes' own rates, with no curve",
    "fit": "fitted to your files",
    "paper": "the paper's: bins and a cluster bootstrap",
}


def settings_section(source: Source, plan: Plan, command: str) -> Section:
    """`command` is the one that writes this page."""
    configuration = source.configuration
    measured = list(_measured(configuration)) if configuration else []
    if source.observations is not None:
        steps, served_by = source.observations.steps, source.observations.served_by
        measured.append(("Served by", ", ".join(last_part(name) for name in served_by if name)))
        measured.append(("Episodes", f"{len(set(steps.episode.tolist())):,}"))
    again = configuration.aim.command if configuration and configuration.aim else ""
    commands = [Code("To measure it again", short_command(again))] * bool(again)
    return _section([*measured, *_planned(plan)], [*commands, Code("To write this page", command)])


def tuned_settings(study: Study, plan: TunedPlan, command: str) -> Section:
    setup = load_setup(study)
    facts = [
        ("Agent", short_command(setup.agent)),
        ("Cases", f"{len(setup.cases):,}, of which {plan.cases:,} were run"),
        ("Runs", f"{plan.episodes:,}"),
        ("Seed", setup.seed),
        ("Baseline", json.dumps(plan.baseline.policy.to_dict(), ensure_ascii=False)),
        ("Objective", plan.goal.objective),
        ("Spent", spending(plan.spent)),
    ]
    return _section(facts, [Code("To write this page", command)])


def shortened(study: Study, text: str) -> str:
    """With the study's own paths cut to their last part, whatever spaces they hold."""
    values = [str(study.folder)]
    for own in stored_configurations(study).values():
        values += [own.settings.model.name, own.settings.task]
    for value in values:
        text = text.replace(value, last_part(value))
    return text


def _section(facts: list[tuple[str, object]], commands: list[Code]) -> Section:
    known = [(name, shorten(str(value), _LONGEST_FACT)) for name, value in facts if value not in (None, "")]
    return Section(
        name="settings",
        title="Settings",
        finding="The advice holds for these settings.",
        explanation=[
            "Another model, prompt or temperature has another curve. Paths are cut to their last part."
        ],
        blocks=[Facts(known), *commands],
    )


def _measured(configuration: Configuration) -> Iterator[tuple[str, object]]:
    settings, model = configuration.settings, configuration.settings.model
    yield "Model", last_part(model.name)
    yield "Server", ", ".join(configuration.base_urls)
    yield "Task", last_part(settings.task)
    options = (f"{name} = {last_part(value)}" for name, value in settings.task_settings.items())
    yield "Task settings", ", ".join(options)
    yield "Temperature", "the server's own" if model.temperature is None else f"{model.temperature:g}"
    yield "Thinking", model.thinking
    yield "Output cap", f"{settings.max_output_tokens:,} tokens a step"
    if configuration.aim is not None:
        template = configuration.aim.template
        yield "Notes written by", template.note_model and last_part(template.note_model)
        yield "Messages kept", template.keep_recent or None


def _planned(plan: Plan) -> Iterator[tuple[str, object]]:
    profile, goal = plan.profile, plan.goal
    yield (
        "Job",
        f"{goal.depth:,} steps of {profile.step_tokens:,.0f} tokens, on a base of {profile.base_tokens:,.0f}",
    )
    yield "Objective", goal.objective
    yield "Check", profile.check
    yield "Estimator", _METHODS.get(profile.method, profile.method)
    yield "Window", f"{plan.window:,} tokens" if plan.window else "unknown"
    yield "Prices", goal.prices.source if goal.prices else "unknown, so cost is in tokens"
    yield "Spent on measuring", spending(plan.spent) if plan.spent.calls else None
