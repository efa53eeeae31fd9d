"""From a command's options to what a job runs on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from handofftax.app.api.options import count, texts
from handofftax.core import prices
from handofftax.core.calls import Connection, ModelSettings
from handofftax.core.errors import BadInput
from handofftax.data import files
from handofftax.jobs.budget import Budget, parse_budget
from handofftax.jobs.configuration import Configuration, Settings
from handofftax.jobs.session import Setup
from handofftax.jobs.study import DEFAULT_CONFIG
from handofftax.tasks.base import Task
from handofftax.tasks.loading import TaskRecipe, TaskSource, load_task, locate

EMBEDDED_MODEL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"

Options = Mapping[str, Any]


def make_setup(source: TaskSource | None, options: Options) -> Setup:
    """With no task: the quick one for the smallest models, and the ledger for a user's own."""
    name = model_names(options)[0]
    if source is None:
        source = "rooms" if "smollm" in name.lower() else "ledger"
    recipe = TaskRecipe(
        source=locate(source),
        seed=options.get("seed", 0),
        depth=options.get("depth"),
        system=options.get("system"),
        options=task_options(options),
    )
    task = load_task(recipe, source)
    connection = make_connection(options)
    extra_body = options.get("extra_body", {})
    if isinstance(extra_body, str):
        extra_body = files.parse_json(extra_body, "--extra-body")
    if not isinstance(extra_body, Mapping):
        raise BadInput('--extra-body takes a JSON object, such as {"top_p": 0.9}.')
    model = ModelSettings(
        name=name,
        temperature=options.get("temperature", task.temperature),
        thinking=thinking_level(options["thinking"]) if "thinking" in options else None,
        window=count("window", options["window"], 1) if "window" in options else None,
        seed=recipe.seed,
        extra_body=dict(extra_body),
    )
    base_urls = public_urls(connection)
    configuration = Configuration(
        name=_config_name(options),
        settings=Settings(
            task=task.name,
            task_settings=dict(task.settings),
            model=model,
            max_output_tokens=options.get("max_output_tokens", task.max_output_tokens),
        ),
        recipe=recipe,
        base_urls=base_urls,
        episode_checks=task.episode_checks,
        prices=prices.parse(options["prices"])
        if "prices" in options
        else prices.lookup(name, *base_urls[:1]),
    )
    return Setup(
        configuration=configuration,
        task=task,
        connection=connection,
        check=_check(task, options.get("check")),
        ray=options.get("ray"),
    )


def model_names(options: Options) -> tuple[str, ...]:
    if "model" not in options and options.get("base_url"):
        raise BadInput("Say which model that server runs, as --model openai/NAME.")
    return tuple(map(_absolute, texts(options.get("model")))) or (EMBEDDED_MODEL,)


def _absolute(model: str) -> str:
    """A model in a file is found again from any folder."""
    path = Path(model.removeprefix("local/")).expanduser()
    return f"local/{path.resolve()}" if model.startswith("local/") and path.name and path.exists() else model


def thinking_level(given: int | str) -> int | str:
    words = str(given).strip().lower()
    return words if words.isalpha() else count("thinking", given, 1)


def make_connection(options: Options, remembered: tuple[str, ...] = ()) -> Connection:
    headers = options.get("header")
    if not isinstance(headers, Mapping):
        # The value is not repeated in the message: it may be a key.
        if any(":" not in header for header in texts(headers)):
            raise BadInput("A --header is written 'Name: value'.")
        parts = (header.partition(":") for header in texts(headers))
        headers = {name.strip(): value.strip() for name, _, value in parts}
    limits = ("concurrency", "requests_per_minute", "tokens_per_minute", "timeout", "proxy")
    return Connection(
        base_urls=texts(options.get("base_url")) or remembered,
        headers=dict(headers),
        **{name: options.get(name) for name in limits},
    )


def public_urls(connection: Connection) -> tuple[str, ...]:
    """Without the user name, password and query, any of which may be a key."""
    try:
        parts = [urlsplit(url) for url in connection.base_urls]
    except ValueError:
        raise BadInput("A --base-url is written like http://localhost:8000/v1.") from None
    return tuple(
        url._replace(netloc=url.netloc.rpartition("@")[2], query="", fragment="").geturl() for url in parts
    )


def study_folder(setup: Setup, options: Options) -> Path:
    if "study" in options:
        return Path(options["study"]).expanduser()
    provider, _, model = setup.configuration.settings.model.name.partition("/")
    short = f"sim-{Path(model).stem}" if provider == "sim" else Path(model).name
    name = "-".join(filter(None, (setup.task.name, short, options.get("preset"))))
    return Path("studies") / re.sub(r"[^\w.-]+", "-", name).lower()[:120]


def budget_of(options: Options) -> Budget:
    return parse_budget(options["budget"]) if "budget" in options else Budget()


def _config_name(options: Options) -> str:
    name = str(options.get("config", DEFAULT_CONFIG))
    if not re.fullmatch(r"[\w.-]+", name):
        raise BadInput(f"A --config name has only letters, digits, dots and dashes, unlike {name!r}.")
    return name


def _check(task: Task, check: str | None) -> str | None:
    if check is not None and task.checks and check not in task.checks:
        raise BadInput(f"This task has no check {check!r}. It has: {', '.join(task.checks)}.")
    return check or next(iter(task.checks), None)


def task_options(options: Options) -> dict[str, Any]:
    given = options.get("set")
    found = dict(given) if isinstance(given, Mapping) else dict(map(_assignment, texts(given)))
    return found | ({"step_tokens": options["step_tokens"]} if "step_tokens" in options else {})


def _assignment(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise BadInput(f"--set takes NAME=VALUE, not {text!r}.")
    try:
        parsed = files.parse_json(value, name)
    except BadInput:
        parsed = value
    return name.strip().replace("-", "_"), parsed
