"""The commands that a finished one suggests."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from handofftax.cli import output
from handofftax.options.shared import PlanOptions

if TYPE_CHECKING:
    from handofftax.advice.evidence import Advice
    from handofftax.core.display import Displayable
    from handofftax.routes.tables.results import TranscriptAdvice
    from handofftax.study.configuration import Configuration

_SHARED_WITH_TRIAL = ("depth", "objective", "chunk", "note_tokens", "method", "check", "target", "job_budget")
_HEADROOM = 1.2
_CEILING = "2M"
_WARM = 0.7
_USUAL_TARGET = 0.95
_OPENS = {
    "samples": "votes",
    "thinking": "longer thinking",
    "verifier": "a verifier",
    "batch": "several records in a call",
}


def on_study(command: str, study: str | Path, config: str | None = None, *more: str) -> str:
    named = ["--config", config] if config and config != "default" else []
    return shlex.join(["handofftax", command, str(study), *named, *more])


def show_advice(result: Displayable, options: PlanOptions) -> None:
    """A result, and after a plan what to type next. `options` are those that shaped it."""
    from handofftax.advice.evidence import Advice

    output.show(result)
    if isinstance(result, Advice):
        output.show_commands(_next_commands(result, options))
        if result.report:
            output.show_line(f"The report is at {result.report}")
    elif type(result).__name__ == "TranscriptAdvice":
        _after_transcripts(cast("TranscriptAdvice", result))


def _after_transcripts(advice: TranscriptAdvice) -> None:
    from handofftax.routes.transcripts.words import quality_command

    commands = [("To measure quality", quality_command(advice))] * (advice.basis == "cost")
    if advice.study and advice.choice.changes and not advice.setting:
        commands.append(("To use it", on_study("export", advice.study, None, "--to", "policy")))
    output.show_commands(commands)
    if advice.report:
        output.show_line(f"The report is at {advice.report}")


def _next_commands(advice: Advice, options: PlanOptions) -> Iterator[tuple[str, str]]:
    from handofftax.advice.planning.joint import on_records

    configuration, study = advice.configuration, advice.study
    if study is not None and advice.profile.method == "outcomes":
        chosen = ["--policy", json.dumps(advice.policy.to_dict())] if options.given else []
        yield "To confirm it", on_study("trial", study, None, *chosen)
        target = getattr(advice, "agent", None) or "policy"
        yield "To use it", on_study("export", study, None, *options.words(), "--to", target)
        return
    if study is None or configuration is None:
        yield "The policy", json.dumps(advice.policy.to_dict())
        if advice.profile.method == "exact" or advice.profile.borrowed:
            yield "To measure your own", "handofftax advise TASK --model openai/NAME --budget 10M"
        return

    if on_records(advice):
        yield from _on_records(advice, study, configuration, options)
    else:
        yield from _on_measured_study(advice, study, configuration, options)
    if advice.unmeasured and configuration.recipe.source:
        yield _next_probe(advice, configuration)


def _on_records(
    advice: Advice, study: Path, configuration: Configuration, options: PlanOptions
) -> Iterator[tuple[str, str]]:
    shaping = options.of(options, ("target", "job_budget", "margin", "prices", "no_cache")).words()
    ceiling = ["--budget", _CEILING] * _needs_budget(configuration)
    yield "To test it on other records", on_study("trial", study, configuration.name, *shaping, *ceiling)
    yield "To use it", on_study("export", study, configuration.name, *shaping, "--out", "policy.json")
    own = ["--model", configuration.settings.model.name]
    run = ["--study", str(study), *own, "--policy", "policy.json", "--out", "answers.csv", *ceiling]
    yield "Then, to answer a file", on_study("run", "FILE", None, *run)


def _on_measured_study(
    advice: Advice, study: Path, configuration: Configuration, options: PlanOptions
) -> Iterator[tuple[str, str]]:
    from handofftax.advice.planning.caveats import HOPELESS_ACCURACY

    shaping = options.changed(config=None).words()
    if advice.warns("too_weak"):
        if not advice.goal.counts_steps and advice.choice.step_accuracy.value >= HOPELESS_ACCURACY:
            by_steps = options.changed(config=None, objective="step-accuracy").words()
            yield "To count steps", on_study("plan", study, configuration.name, *by_steps)
        return
    open_question = advice.verdict == "undecided" and not advice.safe_to_stop
    if open_question and configuration.recipe.source and configuration.aim:
        yield "To measure more", _measure_more(advice, configuration)
    elif advice.choice != advice.single and len(shaping) == len(
        options.of(options, _SHARED_WITH_TRIAL).words()
    ):
        ceiling = ["--budget", _size(_trial_tokens(advice))] if _needs_budget(configuration) else []
        yield "To test the forecast", on_study("trial", study, configuration.name, *shaping, *ceiling)
    yield "To use it", on_study("export", study, configuration.name, *shaping, "--to", "policy")


def _measure_more(advice: Advice, configuration: Configuration) -> str:
    """The study's own command, for this job, with a ceiling raised by what would settle it."""
    assert configuration.aim is not None
    # The stored command is `handofftax measure TASK` and pairs of flag and value.
    stored = shlex.split(configuration.aim.command)[3:]
    budget = _size(advice.spent.tokens + (advice.tokens_to_settle or advice.spent.tokens))
    changed = {"--study": str(advice.study), "--budget": budget}
    if advice.goal.depth != configuration.aim.depth:
        changed["--depth"] = str(advice.goal.depth)
    if advice.goal.objective != configuration.aim.objective:
        changed["--objective"] = advice.goal.objective
    kept = [pair for pair in zip(stored[::2], stored[1::2], strict=False) if pair[0] not in changed]
    words = [word for pair in (*kept, *changed.items()) for word in pair]
    return shlex.join(["handofftax", "measure", configuration.recipe.source, *words])


def _next_probe(advice: Advice, configuration: Configuration) -> tuple[str, str]:
    """Its purpose, and the command. That repeats every setting, since a study pools no others."""
    from handofftax.study.store import DEFAULT_CONFIG
    from handofftax.tasks.grader import DEFAULT_GRADER

    recipe, settings = configuration.recipe, configuration.settings
    model = settings.model
    # At temperature 0 a vote has nothing to count, so another probe comes first.
    first, *rest = sorted(advice.unmeasured, key=lambda name: name == "samples" and model.temperature == 0)
    cold = first == "samples" and model.temperature == 0
    values = [
        ("model", model.name),
        *(("base-url", url) for url in configuration.base_urls),
        *(("set", f"{name}={json.dumps(value)}") for name, value in recipe.options.items()),
        ("system", recipe.system),
        ("prompt", recipe.prompt),
        ("grader", None if recipe.grader == DEFAULT_GRADER else recipe.grader),
        ("depth", recipe.depth),
        ("seed", recipe.seed or None),
        ("temperature", _WARM if cold else model.temperature),
        ("thinking", model.thinking),
        ("window", model.window),
        ("extra-body", json.dumps(model.extra_body) if model.extra_body else None),
        ("max-output-tokens", None if configuration.raises_cap else settings.max_output_tokens),
        ("study", advice.study),
        ("config", "warm" if cold else None if configuration.name == DEFAULT_CONFIG else configuration.name),
        ("budget", _CEILING if _needs_budget(configuration) else None),
        ("probe", first),
    ]
    task = os.path.relpath(recipe.source) if Path(recipe.source).is_absolute() else recipe.source
    flags = [word for name, value in values if value is not None for word in (f"--{name}", str(value))]
    if advice.goal.independent and configuration.aim:
        dropped = ("--study", "--probe", "--config")
        kept = [
            word
            for pair in zip(flags[::2], flags[1::2], strict=True)
            if pair[0] not in dropped
            for word in pair
        ]
        aim = ["--target", f"{advice.goal.target or _USUAL_TARGET:g}", "--study", f"{advice.study}-target"]
        return "To weigh batches, votes and thinking", shlex.join(["handofftax", "advise", task, *kept, *aim])
    others = f" (or --probe {', '.join(rest)})" if rest else ""
    return f"To consider {_OPENS[first]}{others}", shlex.join(["handofftax", "measure", task, *flags])


def _trial_tokens(advice: Advice) -> int:
    from handofftax.measuring.trial import DEFAULT_EPISODES

    both = sum(option.prompt_tokens + option.output_tokens for option in (advice.choice, advice.single))
    return round(_HEADROOM * DEFAULT_EPISODES * both)


def _needs_budget(configuration: Configuration) -> bool:
    from handofftax.core.calls import Connection
    from handofftax.study.session import may_cost_money

    connection = Connection(base_urls=configuration.base_urls)
    return may_cost_money(configuration.settings.model, connection, configuration.prices)


def _size(tokens: int) -> str:
    return f"{-(-tokens // 10**6)}M" if tokens > 2 * 10**6 else f"{-(-tokens // 1000)}k"
