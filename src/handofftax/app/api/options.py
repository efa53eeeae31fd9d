"""The options that commands share. Each is a keyword in Python and a flag on the command line."""

import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from cyclopts import Group, Parameter

from handofftax.core.errors import BadInput

Counts = int | str | Sequence[int | str]
Texts = str | Sequence[str]

_GROUPS = {name: Group(name, sort_key=n) for n, name in enumerate(("Job", "Designs", "Model", "Connection"))}


def flag(group: str, words: str, metavar: str | None = None, *, repeated: bool = False) -> Parameter:
    """Where a value has several Python types, the command line hands it over as text."""
    as_text = Parameter(converter=_texts if repeated else _text, n_tokens=1, allow_repeating=repeated)
    described = Parameter(help=words, group=_GROUPS[group], metavar=metavar)
    return Parameter.combine(described, as_text) if metavar and metavar not in ("N", "X") else described


def _text(_: object, tokens: Sequence[Any]) -> str:
    return str(tokens[-1].value)


def _texts(_: object, tokens: Sequence[Any]) -> list[str]:
    return [token.value for token in tokens]


class StudyOptions(TypedDict, total=False):
    config: Annotated[str, flag("Job", "One of the study's named configurations.", "NAME")]
    check: Annotated[str, flag("Job", "The failure definition. By default, the task's own.", "NAME")]


class GoalOptions(TypedDict, total=False):
    depth: Annotated[int, flag("Job", "The steps in the job. By default, the task's own.", "N")]
    objective: Annotated[
        Literal["success", "step-accuracy", "cost-per-success"],
        flag("Job", "Every step right, the share of steps right, or value for money."),
    ]
    chunk: Annotated[Counts, flag("Designs", "Consider only these steps per agent.", "M[,M]")]
    note_tokens: Annotated[Counts, flag("Designs", "Note lengths to consider; 0 is a reset.", "N[,N]")]
    method: Annotated[Literal["posterior", "paper"], flag("Designs", "How to measure and estimate.")]


class SpendOptions(TypedDict, total=False):
    budget: Annotated[
        str | int, flag("Job", "A ceiling: tokens (10M), money (5usd) or time (5min).", "LIMIT")
    ]
    dry_run: Annotated[bool, flag("Job", "Show calls, tokens and money, and send nothing.")]
    prices: Annotated[str, flag("Job", "Dollars per million tokens, in place of list prices.", "IN,OUT")]
    progress: Annotated[bool, Parameter(parse=False)]


class ConnectionOptions(TypedDict, total=False):
    base_url: Annotated[Texts, flag("Connection", "The server. Repeat for replicas.", "URL", repeated=True)]
    concurrency: Annotated[int, flag("Connection", "The most calls in flight. By default it adapts.", "N")]
    requests_per_minute: Annotated[float, flag("Connection", "A limit of your own.", "N")]
    tokens_per_minute: Annotated[float, flag("Connection", "A limit of your own.", "N")]
    timeout: Annotated[float, flag("Connection", "Seconds to wait for one reply.", "N")]
    proxy: Annotated[str, flag("Connection", "An HTTP proxy.", "URL")]
    header: Annotated[
        Texts | Mapping[str, str],
        flag("Connection", "An extra header, never stored.", "'NAME: VALUE'", repeated=True),
    ]
    ray: Annotated[str, flag("Connection", "Run episodes on this Ray cluster.", "ADDRESS")]


class TaskOptions(TypedDict, total=False):
    study: Annotated[str | Path, flag("Job", "Where the study lives. By default, under ./studies.", "DIR")]
    seed: Annotated[int, flag("Job", "Seeds the episodes and the sampling.", "N")]
    system: Annotated[str, flag("Job", "The instructions, for a file of flat records.", "TEXT")]
    step_tokens: Annotated[int, flag("Job", "The size of a built-in task's steps.", "N")]
    set: Annotated[
        Texts | Mapping[str, object],
        flag("Job", "An option of a built-in or Python task.", "NAME=VALUE", repeated=True),
    ]


class ModelOptions(TypedDict, total=False):
    model: Annotated[
        Texts,
        flag(
            "Model",
            "openai/NAME, anthropic/NAME, ollama/NAME, local/HUB_ID or sim/WORLD.",
            "MODEL",
            repeated=True,
        ),
    ]
    temperature: Annotated[float, flag("Model", "By default, the task's or the server's.", "X")]
    thinking: Annotated[int | str, flag("Model", "A reasoning effort, or a budget in tokens.", "EFFORT")]
    max_output_tokens: Annotated[int, flag("Model", "A step's cap. A reply that it cuts off fails.", "N")]
    window: Annotated[int | str, flag("Model", "The context window, if it cannot be detected.", "TOKENS")]
    extra_body: Annotated[str | Mapping[str, object], flag("Model", "Extra request fields.", "JSON")]


class RunOptions(StudyOptions, SpendOptions, TaskOptions, ModelOptions, ConnectionOptions, total=False):
    pass


class MeasureOptions(RunOptions, GoalOptions, total=False):
    within: Annotated[
        float,
        flag("Job", "Go on until one agent and the best chain are forecast to ± this many points.", "X"),
    ]
    note_prompt: Annotated[str, flag("Designs", "Your own request for a note; may use {tokens}.", "TEXT")]
    note_model: Annotated[str, flag("Designs", "Another model to write the notes.", "MODEL")]
    keep_recent: Annotated[int, flag("Designs", "Messages kept verbatim across a handoff.", "N")]


class TrialOptions(StudyOptions, GoalOptions, SpendOptions, ConnectionOptions, total=False):
    pass


_LEAST = {"depth": 1, "episodes": 1, "max_output_tokens": 1, "concurrency": 1, "keep_recent": 0, "seed": 0}
_CHOICES = {"objective": ("success", "step-accuracy", "cost-per-success"), "method": ("posterior", "paper")}


def checked(options: Mapping[str, Any], known: Iterable[str], **more: Any) -> dict[str, Any]:
    """The options that were given, `more` among them. Python does not check `**keywords` itself."""
    names = [*known, *more]
    given = {name: value for name, value in {**options, **more}.items() if value is not None}
    for name, value in given.items():
        if name not in names:
            close = difflib.get_close_matches(name, names, 1)
            raise BadInput(f"There is no option {name!r}." + (f" Did you mean {close[0]}?" if close else ""))
        if name in _LEAST and (
            isinstance(value, bool) or not hasattr(value, "__index__") or value < _LEAST[name]
        ):
            raise BadInput(f"{name} must be a whole number of at least {_LEAST[name]}, not {value!r}.")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise BadInput(f"{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}.")
        if name == "temperature" and not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise BadInput(f"temperature must be a number of at least 0, not {value!r}.")
        if name == "within" and not (isinstance(value, int | float) and 0 < value < 50):
            raise BadInput(f"within must be a number of points between 0 and 50, not {value!r}.")
    return {name: int(value) if name in _LEAST else value for name, value in given.items()}


def texts(given: Texts | None) -> tuple[str, ...]:
    return () if given is None else (given,) if isinstance(given, str) else tuple(given)


def count(name: str, given: object, least: int) -> int:
    """A whole number, which may be typed as `32k`."""
    from handofftax.data import files

    try:
        number = files.parse_number(str(given))
    except BadInput:
        number = math.nan
    if not (number >= least and number.is_integer()):
        raise BadInput(f"{name} takes whole numbers of at least {least}, not {given!r}.")
    return int(number)


def counts(name: str, given: Counts | None, least: int) -> tuple[int, ...] | None:
    """`5`, `"5,10"` or `[5, 10]`, sorted."""
    if given is None:
        return None
    parts = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    return tuple(sorted({count(name, part, least) for part in parts})) or None
