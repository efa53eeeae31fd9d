import json
import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from handofftax.api.plan_options import PlanOptions
from handofftax.cli import output
from handofftax.cli.next_steps import on_study

if TYPE_CHECKING:
    from handofftax.api.plan_results import Advice

_SHARED_WITH_TRIAL = ("depth", "objective", "chunk", "note_tokens", "method", "check")


def command(source: str, /, *more: str, **options: Unpack[PlanOptions]) -> None:
    """Forecast every design and choose one, with no model call.

    Args:
        source: A study folder, or a profile file.
        more: Others, to set side by side.
    """
    from handofftax.api.plan import plan

    if more:
        output.show(plan(source, more[0], *more[1:], **options), lambda ranking: ranking)
    else:
        show_advice(plan(source, **options), options)


def show_advice(advice: "Advice", options: Mapping[str, Any]) -> None:
    """The plan, and what to type next. `options` are those that shaped it."""
    output.show(advice, lambda shown: shown)
    output.show_commands(_next_commands(advice, options))


def _next_commands(advice: "Advice", options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    configuration, study = advice.configuration, advice.study
    if study is None or configuration is None or configuration.aim is None:
        if advice.profile.method == "exact":
            yield "To measure these numbers", "handofftax advise TASK --model openai/NAME --budget 10M"
        yield "The policy", json.dumps(advice.policy.to_dict())
        return
    if advice.warns("too_weak") and not advice.goal.counts_steps and advice.choice.step_accuracy.value >= 0.5:
        yield "To count steps", on_study("plan", study, configuration.name, "--objective", "step-accuracy")
        return
    if advice.verdict == "undecided" and configuration.aim.command:
        yield "To measure more", _measure_more(advice, configuration.aim.command)
    elif advice.choice.handoffs and set(options) & set(PlanOptions.__annotations__) <= {
        *_SHARED_WITH_TRIAL,
        "config",
    }:
        ceiling = ["--budget", _size(50 * _trial_tokens(advice))] if _is_remote(advice) else []
        shared = _flags(options, _SHARED_WITH_TRIAL)
        yield "To test the forecast", on_study("trial", study, configuration.name, *shared, *ceiling)
    shaping = _flags(options, tuple(name for name in PlanOptions.__annotations__ if name != "config"))
    yield "To use it", on_study("export", study, configuration.name, *shaping, "--to", "policy")


def _measure_more(advice: "Advice", command: str) -> str:
    """The study's own command, with a ceiling that covers what is spent and what would settle it."""
    words = shlex.split(command)
    # The stored command names a task file without its folder.
    words[2] = (advice.configuration and advice.configuration.recipe.source) or words[2]
    kept = [word for n, word in enumerate(words) if "--budget" not in words[max(n - 1, 0) : n + 1]]
    budget = _size(advice.spent.tokens + (advice.tokens_to_settle or advice.spent.tokens))
    return shlex.join([*kept, "--study", str(advice.study), "--budget", budget])


def _trial_tokens(advice: "Advice") -> int:
    return sum(option.prompt_tokens + option.output_tokens for option in (advice.choice, advice.single))


def _is_remote(advice: "Advice") -> bool:
    from handofftax import models
    from handofftax.records import Connection

    configuration = advice.configuration
    assert configuration is not None
    return not configuration.simulated and models.is_remote(
        configuration.settings.model, Connection(base_urls=configuration.base_urls)
    )


def _size(tokens: int) -> str:
    return f"{-(-tokens // 10**6)}M" if tokens > 2 * 10**6 else f"{-(-tokens // 1000)}k"


def _flags(options: Mapping[str, Any], names: tuple[str, ...]) -> list[str]:
    words = []
    for name in names:
        if name in options:
            words += [f"--{name.replace('_', '-')}", *([] if options[name] is True else [str(options[name])])]
    return words
