"""The options of `plan`, which other commands share. They are apart so that `--help` loads no numpy."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypedDict

from handofftax.app.api.options import GoalOptions, MeasureOptions, StudyOptions, flag


class ChoiceOptions(TypedDict, total=False):
    target: Annotated[float, flag("Job", "Choose the cheapest design that reaches this rate, as 0.9.", "X")]
    margin: Annotated[float, flag("Job", "Points that a cheaper design may lose; by default 1.", "X")]
    job_budget: Annotated[
        str | int, flag("Job", "The most that one job may take: tokens (200k) or money (0.50usd).", "LIMIT")
    ]
    no_cache: Annotated[bool, flag("Job", "Price every prompt token as uncached.")]


class AdviseOptions(MeasureOptions, ChoiceOptions, total=False):
    pass


class PlanOptions(StudyOptions, GoalOptions, ChoiceOptions, total=False):
    prices: Annotated[
        str, flag("Job", "Dollars per million tokens, or a model whose list price to use.", "IN,OUT")
    ]
    window: Annotated[int | str, flag("Model", "Plan for this context window.", "TOKENS")]
    step_tokens: Annotated[int | str, flag("Job", "Plan for steps of this size.", "TOKENS")]
    base_tokens: Annotated[int | str, flag("Job", "Plan for instructions of this size.", "TOKENS")]
    tax: Annotated[float, flag("Designs", "Take each handoff to cost this many nats.", "X")]


def flags(options: Mapping[str, Any], names: Iterable[str] | None = None) -> list[str]:
    """Options as they would be typed: those in `names`, or else all that shape a plan."""
    words = []
    for name in PlanOptions.__annotations__ if names is None else names:
        value, typed = options.get(name), f"--{name.replace('_', '-')}"
        if value is True:
            words.append(typed)
        elif value is not None and value is not False:
            words += [typed, ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]
    return words
