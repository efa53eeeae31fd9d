"""A study's named configurations. Calls made under different settings are never pooled."""

import itertools
from typing import Any

import msgspec
from msgspec import Struct

from handofftax.core.calls import ModelInfo, ModelSettings
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Objective, as_json
from handofftax.core.policy import Policy
from handofftax.core.prices import Prices
from handofftax.core.secrets import HIDDEN, hide_json
from handofftax.study.store import DEFAULT_CONFIG, Study
from handofftax.tasks.loading import TaskRecipe

_KIND = "configuration"
_RANKING = "advice", "configurations"
RECORDED_RUNS = "your recorded runs"
"""The name of a replay's task."""


class RequestSettings(Struct, frozen=True, kw_only=True):
    """All the settings that shape a step's call."""

    task: str
    task_settings: dict[str, Any]
    model: ModelSettings
    max_output_tokens: int


class CalibrationRequest(Struct, frozen=True, kw_only=True):
    """The job that calibration was last asked for.

    `plan`, `trial` and `report` take their defaults from it.
    """

    depth: int
    objective: Objective
    check: str | None
    """None for the grader's own first check."""
    note_tokens: tuple[int, ...]
    chunks: tuple[int, ...] | None = None
    within: float | None = None
    method: str = "posterior"
    template: Policy = Policy()
    """The shape of the measured handoff, which may not change once it has been measured."""
    independent: bool = False
    preset: str | None = None
    command: str = ""


class Configuration(Struct, frozen=True, kw_only=True):
    name: str = DEFAULT_CONFIG
    settings: RequestSettings
    recipe: TaskRecipe
    base_urls: tuple[str, ...] = ()
    """The addresses as they were typed, without credentials."""
    servers: tuple[str, ...] = ()
    """Where the calls went, which may also be the provider's own address or one from the environment."""
    folder: str | None = None
    """Where the study was when the recipe's paths were stored, so that a copy can find its own files."""
    prices: Prices | None = None
    raises_cap: bool = False
    """The user set no cap on replies, so one that is cut off is asked for again with a larger cap."""
    aim: CalibrationRequest | None = None
    info: ModelInfo | None = None
    episode_checks: tuple[str, ...] = ()
    warnings: tuple[Caveat, ...] = ()
    """About how the task's file was read."""

    def require_step_check(self, check: str | None) -> None:
        if check in self.episode_checks:
            raise BadInput(
                f"The check {check!r} grades a whole episode, so it says nothing of steps. Use it with `run`."
            )

    @property
    def simulated(self) -> bool:
        return self.settings.model.name.startswith("sim/")


def stored_configurations(study: Study) -> dict[str, Configuration]:
    return {name: msgspec.convert(body, Configuration) for name, body in study.all(_KIND).items()}


def load_configuration(study: Study, name: str | None = None) -> Configuration:
    """Load the configuration of that name.

    With no name it is the only one, the one that `advise` chose, or the default.
    """
    stored = stored_configurations(study)
    name = name or next(iter(ranking(study)), None)
    if name is None and len(stored) == 1:
        return next(iter(stored.values()))
    if (found := stored.get(name or DEFAULT_CONFIG)) is not None:
        return found
    if not stored:
        raise BadInput(f"The study in {study.folder} holds no measurements yet.", "no_data")
    raise BadInput(f"Choose one of the study's configurations with --config: {', '.join(stored)}.")


def keep_ranking(study: Study, names: list[str]) -> None:
    study.put(*_RANKING, names)


def ranking(study: Study) -> list[str]:
    """Return the configurations that `advise` last compared, the one that it chose first."""
    return list(study.get(*_RANKING) or ())


def register(study: Study, wanted: Configuration) -> Configuration:
    """Store `wanted`, unless its calls would be pooled with different ones. What it leaves open is kept."""
    stored = stored_configurations(study).get(wanted.name)
    if stored is not None and not study.has_calls(wanted.name):
        study.clear(wanted.name)
    elif stored is not None:
        had, has = _pooled(stored), _pooled(wanted)
        if stored.raises_cap and not wanted.raises_cap:
            had["max output tokens"] = None
        shared = [name for name in had if name in has] if had["task"] == has["task"] else ["task"]
        if changed := [name for name in shared if had[name] != has[name]]:
            differences = "; ".join(
                f"{n} is {_shown(had[n])} there and {_shown(has[n])} here" for n in changed
            )
            raise BadInput(
                f"The study in {study.folder} was measured with other settings: {differences}. They are "
                "never pooled. Give the same settings, another --study, or a new --config NAME.",
                "different_settings",
            )
        kept = {name: getattr(wanted, name) or getattr(stored, name) for name in ("aim", "info", "prices")}
        # Replies that were taken as cut off stay so, or a finished job would buy calls again.
        wanted = msgspec.structs.replace(wanted, **kept, raises_cap=wanted.raises_cap and stored.raises_cap)
    study.put(_KIND, wanted.name, _without_secrets(wanted))
    return wanted


def _without_secrets(configuration: Configuration) -> Configuration:
    model = configuration.settings.model
    if not model.extra_body:
        return configuration
    model = msgspec.structs.replace(model, extra_body=hide_json(model.extra_body))
    settings = msgspec.structs.replace(configuration.settings, model=model)
    return msgspec.structs.replace(configuration, settings=settings)


def set_aside(study: Study, stored: Configuration) -> None:
    """Free a configuration's name for other settings. Its calls are kept, under `NAME.stopped-N`."""
    taken = stored_configurations(study)
    name = next(new for n in itertools.count(1) if (new := f"{stored.name}.stopped-{n}") not in taken)
    study.rename(stored.name, name)
    study.put(_KIND, name, msgspec.structs.replace(stored, name=name))


def _pooled(configuration: Configuration) -> dict[str, object]:
    settings = _without_secrets(configuration).settings
    model = msgspec.structs.asdict(settings.model)
    # A key in the request's body may be rotated, and says nothing of the replies.
    model["extra_body"] = {
        name: value for name, value in model["extra_body"].items() if HIDDEN not in str(value)
    }
    flat = {"task": settings.task, "model": model.pop("name"), **model}
    flat["max output tokens"] = settings.max_output_tokens
    flat |= {f"the task's {name}": value for name, value in settings.task_settings.items()}
    flat["the task's set of options"] = sorted(settings.task_settings)
    if configuration.aim is not None:
        shape = ("note_prompt", "note_model", "keep_recent")
        flat |= {name: getattr(configuration.aim.template, name) for name in shape}
        flat["the preset"] = configuration.aim.preset
    if configuration.info is not None:
        flat["taking an assistant prefix"] = configuration.info.prefill
    return dict(as_json(flat))


def _shown(value: object) -> str:
    text = "unset" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:28]}...{text[-28:]}"
