"""The commands that an answer suggests. `plan` stores nothing, so each carries the flags that shaped it."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from handofftax.advice.planning.caveats import HOPELESS_ACCURACY
from handofftax.advice.planning.joint import on_records
from handofftax.advice.results import Advice, NextStep
from handofftax.core.calls import Connection
from handofftax.measuring.trial import DEFAULT_EPISODES
from handofftax.options.shared import PlanOptions, TaskTrialOptions
from handofftax.study.configuration import Configuration, load_configuration, stored_configurations
from handofftax.study.session import may_cost_money
from handofftax.study.store import DEFAULT_CONFIG, Study
from handofftax.tasks.grader import DEFAULT_GRADER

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


def to_use_it(folder: Path, advice: Advice, options: PlanOptions, to: str | None = None) -> NextStep:
    options = _with_goal(advice, options)
    return NextStep("To use it", on_study("export", folder, None, *options.words(), "--to", to or "policy"))


def _with_goal(advice: Advice, options: PlanOptions) -> PlanOptions:
    """Add the objective to the options, since `export` will not guess that the best is wanted at any cost."""
    return options.changed(objective=advice.goal.objective) if advice.turns_on_a_goal else options


def after_measuring(study: Study, advice: Advice, options: PlanOptions) -> Iterator[NextStep]:
    """Return what to do next with a study of a task or of records."""
    if advice.config is None:
        yield to_use_it(study.folder, advice, options)
        return
    configuration = load_configuration(study, advice.config)
    if len(stored_configurations(study)) > 1:
        options = options.changed(config=configuration.name)
    yield from (_on_records if on_records(advice) else _on_task)(advice, study.folder, configuration, options)
    if advice.unmeasured and configuration.recipe.source and not advice.warns("too_weak"):
        yield _next_probe(advice, configuration)


def _on_records(
    advice: Advice, study: Path, configuration: Configuration, options: PlanOptions
) -> Iterator[NextStep]:
    ceiling = ["--budget", _CEILING] if _needs_budget(configuration) else []
    flags = TaskTrialOptions.of(options.changed(depth=None)).words()
    yield NextStep("To test it on other records", on_study("trial", study, None, *flags, *ceiling))
    run = [
        "--study",
        str(study),
        "--model",
        configuration.settings.model.name,
        "--out",
        "answers.csv",
        *ceiling,
    ]
    if options.given.keys() - {"config"} or advice.turns_on_a_goal:
        run += ["--policy", json.dumps(advice.policy.to_dict())]
    yield NextStep("To answer a file", on_study("run", "FILE", None, *run))


def _on_task(
    advice: Advice, study: Path, configuration: Configuration, options: PlanOptions
) -> Iterator[NextStep]:
    if advice.warns("too_weak"):
        if not advice.goal.counts_steps and advice.choice.step_accuracy.value >= HOPELESS_ACCURACY:
            by_steps = options.changed(objective="step-accuracy").words()
            yield NextStep("To count steps", on_study("plan", study, None, *by_steps))
        return
    is_open = advice.verdict == "undecided" and not advice.safe_to_stop and advice.goal.width is None
    if is_open and configuration.recipe.source and configuration.aim:
        yield NextStep("To measure more", _measure_more(advice, configuration))
    elif (
        advice.policy != advice.single.policy and options.given.keys() <= TaskTrialOptions.model_fields.keys()
    ):
        ceiling = ["--budget", _size(_trial_tokens(advice))] if _needs_budget(configuration) else []
        yield NextStep("To test the forecast", on_study("trial", study, None, *options.words(), *ceiling))
    yield to_use_it(study, advice, options)


def _measure_more(advice: Advice, configuration: Configuration) -> str:
    """Return the study's own command, for this job, with a ceiling raised by what would settle it."""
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


def _next_probe(advice: Advice, configuration: Configuration) -> NextStep:
    """Return the next probe to run. Its command repeats every setting, since a study pools no others."""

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
        return NextStep(
            "To weigh batches, votes and thinking", shlex.join(["handofftax", "advise", task, *kept, *aim])
        )
    others = f" (or --probe {', '.join(rest)})" if rest else ""
    return NextStep(
        f"To consider {_OPENS[first]}{others}", shlex.join(["handofftax", "measure", task, *flags])
    )


def _trial_tokens(advice: Advice) -> int:

    both = sum(option.prompt_tokens + option.output_tokens for option in (advice.choice, advice.single))
    return round(_HEADROOM * DEFAULT_EPISODES * both)


def _needs_budget(configuration: Configuration) -> bool:

    connection = Connection(base_urls=configuration.base_urls)
    return may_cost_money(configuration.settings.model, connection, configuration.prices)


def _size(tokens: int) -> str:
    return f"{-(-tokens // 10**6)}M" if tokens > 2 * 10**6 else f"{-(-tokens // 1000)}k"
