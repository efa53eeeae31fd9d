"""The sections of the page that any measured task has: its trials, and its settings."""

from collections.abc import Iterator

from handofftax.advice.planning.joint import on_records
from handofftax.advice.results import Advice
from handofftax.core.secrets import hide_command, hide_url
from handofftax.measuring.trial import stored_trials
from handofftax.reporting.numbers import counted, spending
from handofftax.reporting.page.parts import Code, Section, last_part, short_command
from handofftax.reporting.page.settings import settings_section
from handofftax.reporting.page.trials import trial_sections
from handofftax.study.configuration import Configuration, load_configuration
from handofftax.study.observations import Observations
from handofftax.study.store import Study

_METHODS = {
    "posterior": "one likelihood over every graded call",
    "probes": "the probes' own rates, with no curve",
    "fit": "fitted to your files",
    "paper": "the paper's: bins and a cluster bootstrap",
}


def measured_sections(
    study: Study, advice: Advice, observations: Observations | None = None
) -> Iterator[Section]:
    if advice.config is None:
        yield settings_section(_planned(advice))
        return
    configuration = load_configuration(study, advice.config)
    yield from trial_sections(stored_trials(study, configuration.name), advice)
    measured = list(_measured(configuration))
    if observations is not None:
        measured.append(("Served by", ", ".join(last_part(name) for name in observations.served_by if name)))
        measured.append(("Episodes", f"{len(set(observations.steps.episode.tolist())):,}"))
    again = configuration.aim.command if configuration.aim else ""
    commands = [Code("To measure it again", short_command(hide_command(again), to_run=True))] if again else []
    yield settings_section([*measured, *_planned(advice)], commands)


def _measured(configuration: Configuration) -> Iterator[tuple[str, object]]:
    settings, model = configuration.settings, configuration.settings.model
    yield "Model", last_part(model.name)
    yield "Server", ", ".join(map(hide_url, configuration.base_urls))
    yield "Task", last_part(settings.task)
    options = (f"{name} = {last_part(value)}" for name, value in settings.task_settings.items())
    yield "Task settings", ", ".join(options)
    yield "Temperature", "the server's own" if model.temperature is None else f"{model.temperature:g}"
    yield "Thinking", model.thinking
    raised = ", raised where a reply was cut off" if configuration.raises_cap else ""
    yield "Output cap", f"{settings.max_output_tokens:,} tokens a step{raised}"
    if configuration.aim is not None:
        template = configuration.aim.template
        yield "Notes written by", template.note_model and last_part(template.note_model)
        yield "Messages kept", template.keep_recent or None


def _planned(plan: Advice) -> Iterator[tuple[str, object]]:
    profile, goal = plan.profile, plan.goal
    if not on_records(plan):
        yield "Job", f"{counted(goal.depth, 'step')}, each of about {profile.step_tokens:,.0f} tokens"
        yield "Instructions", f"{profile.base_tokens:,.0f} tokens"
    yield "Objective", goal.objective
    yield "Check", profile.check
    yield "Estimator", _METHODS.get(profile.method, profile.method)
    yield "Window", f"{plan.window:,} tokens" if plan.window else "unknown"
    yield "Prices", goal.prices.source if goal.prices else "unknown, so cost is in tokens"
    yield "Spent on measuring", spending(plan.spent) if plan.spent.calls else None
