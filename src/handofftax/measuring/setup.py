"""From a command's options to what a job runs on."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec import structs

from handofftax.core import prices
from handofftax.core.budget import Budget
from handofftax.core.calls import Connection, ModelSettings, Spent
from handofftax.core.errors import BadInput
from handofftax.core.secrets import hide_url
from handofftax.measuring.stored import stored_addresses, stored_body, stored_grader, stored_recipe
from handofftax.options.shared import ConnectionOptions, ModelOptions, SetupOptions, TaskTrialOptions
from handofftax.reporting.progress import shown_progress
from handofftax.study.budget import DEFAULT_BUDGET, QUICK_BUDGET
from handofftax.study.configuration import Configuration, RequestSettings, stored_configurations
from handofftax.study.grading_check import was_stopped
from handofftax.study.session import JobSetup, may_cost_money
from handofftax.study.store import DEFAULT_CONFIG, Study
from handofftax.tasks.base import Task
from handofftax.tasks.grader import DEFAULT_GRADER
from handofftax.tasks.loading import (
    BUILT_IN,
    TaskRecipe,
    TaskSource,
    load_task,
    locate,
    locate_grader,
    task_name,
)

EMBEDDED_MODEL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"


def make_setup(source: TaskSource | None, options: SetupOptions, like: TaskRecipe | None = None) -> JobSetup:
    """Set up a job.

    With no task, it is the quick one for the smallest models, and the ledger for a user's own. A study that
    has begun keeps its grader and its grouping of records. A new one takes what `like` has.
    """
    if source is None:
        source = "rooms" if "smollm" in model_names(options)[0].lower() else "ledger"
    recipe = TaskRecipe(
        source=locate(source),
        seed=options.seed or 0,
        depth=options.depth,
        system=options.system,
        prompt=options.prompt,
        options=task_options(options),
        grader=None if options.grader is None else locate_grader(options.grader),
    )
    if recipe.source not in BUILT_IN:
        name = task_name(recipe, source)
        folder = options.study or _usual_folder(name, model_names(options)[0])
        if (stored := begun(folder, options.config)) is not None and stored.settings.task == name:
            recipe = structs.replace(
                recipe,
                grader=stored_grader(folder, stored, options.grader),
                depth=recipe.depth or stored.settings.task_settings.get("records_per_episode"),
                fields=stored.recipe.fields,
                labelled_only=stored.recipe.labelled_only,
            )
        else:
            like = like or TaskRecipe(source="")
            grader = recipe.grader or like.grader or DEFAULT_GRADER
            recipe = structs.replace(
                recipe, grader=grader, batch=like.batch, fields=like.fields, labelled_only=like.labelled_only
            )
    task = load_task(recipe, source, options.grader)
    if task.grader is not None:
        is_partial = "labelled_only" in task.settings
        recipe = structs.replace(recipe, fields=task.grader.fields, labelled_only=is_partial)
    with shown_progress(options.progress and bool(task.reading)) as progress:
        # The result has the warnings too, but only after spending.
        early = () if options.dry_run else task.warnings
        for words in (" ".join(task.reading), *(warning.message for warning in early)):
            progress.tell(words)
    return setup_on(task, recipe, options)


def begun(folder: Path, config: str | None) -> Configuration | None:
    """Return the configuration, if the study holds calls of it that a command would build on."""
    if not Study.exists(folder):
        return None
    with Study.open(folder) as study:
        name = config or DEFAULT_CONFIG
        is_begun = study.has_calls(name) and not was_stopped(study, name)
        return stored_configurations(study).get(name) if is_begun else None


def setup_on(task: Task, recipe: TaskRecipe, options: ModelOptions) -> JobSetup:
    of_a_task = SetupOptions.of(options)
    name, connection = model_names(options)[0], _connection(options)
    model = ModelSettings(
        name=name,
        temperature=task.temperature if options.temperature is None else options.temperature,
        thinking=options.thinking,
        window=options.window,
        seed=recipe.seed,
        extra_body=options.extra_body or {},
    )
    base_urls = _public_urls(connection)
    configuration = Configuration(
        name=options.config or DEFAULT_CONFIG,
        settings=RequestSettings(
            task=task.name,
            task_settings=dict(task.settings),
            model=model,
            max_output_tokens=options.max_output_tokens or task.max_output_tokens,
        ),
        recipe=recipe,
        raises_cap=options.max_output_tokens is None,
        base_urls=base_urls,
        episode_checks=task.episode_checks,
        warnings=task.warnings,
        prices=prices.stated_or_listed(options.prices, name, *base_urls[:1]),
    )
    return JobSetup(
        configuration=configuration,
        task=task,
        connection=connection,
        check=_check(task, of_a_task.check),
        ray=of_a_task.ray,
        checks_grading=task.grader is not None and not configuration.simulated,
    )


def setup_to_measure(source: TaskSource | None, options: SetupOptions) -> JobSetup:
    setup = make_setup(source, options, TaskRecipe(source="", labelled_only=True))
    if not setup.task.labelled:
        rows = setup.task.rows
        hint = (
            f" If one of {', '.join(rows.header.values())} is the target, give --set target=COLUMN."
            if rows
            else ""
        )
        raise BadInput(
            f"The task {setup.task.name!r} has no targets, so nothing can be measured. "
            f"`run` needs none.{hint}"
        )
    setup.configuration.require_step_check(setup.check)
    return setup


def resume_setup(stored: Configuration, options: TaskTrialOptions, check: str | None) -> JobSetup:
    """Set up a study's own task and model, reached as the options say, or as they were before."""
    folder = options.study.parent if options.study.is_file() else options.study
    recipe = stored_recipe(folder, stored, options.task, options.grader)
    task = load_task(recipe, options.task, options.grader)
    connection = _connection(options, () if options.base_url else stored_addresses(folder, stored))
    model = structs.replace(
        stored.settings.model, extra_body=options.extra_body or stored_body(folder, stored)
    )
    configuration = structs.replace(
        stored,
        settings=structs.replace(stored.settings, task_settings=dict(task.settings), model=model),
        recipe=recipe,
        base_urls=_public_urls(connection),
        prices=options.prices or stored.prices,
    )
    return JobSetup(
        configuration=configuration,
        task=task,
        connection=connection,
        check=check,
        ray=options.ray,
        any_server=bool(options.gate),
    )


def default_budget(setup: JobSetup, *, dry_run: bool = False) -> Budget:
    """Return the budget when none is given.

    There is none for a model that may cost money: nothing is sent to it without the user's own ceiling.
    """
    own = setup.configuration
    if not dry_run and may_cost_money(own.settings.model, setup.connection, own.prices):
        return Budget()
    is_slow = setup.configuration.settings.model.name.startswith("local/") or setup.task.name == "rooms"
    return QUICK_BUDGET if is_slow and not setup.configuration.simulated else DEFAULT_BUDGET


def model_names(options: ModelOptions) -> tuple[str, ...]:
    if not options.model and options.base_url:
        raise BadInput("Say which model that server runs, as --model openai/NAME.")
    if not options.model and not options.dry_run and find_spec("xllamacpp") is None:
        raise BadInput(
            "Name a model, as --model openai/NAME. With none, the embedded model is used, which needs the "
            "'local' extra. In a clone of handofftax: pip install '.[local]'",
            "missing_extra",
        )
    return tuple(map(_absolute, options.model)) or (EMBEDDED_MODEL,)


def _absolute(model: str) -> str:
    """Make the path of a model file absolute, so that it is found again from any folder."""
    path = Path(model.removeprefix("local/")).expanduser()
    return f"local/{path.resolve()}" if model.startswith("local/") and path.name and path.exists() else model


def _connection(options: ConnectionOptions, remembered: tuple[str, ...] = ()) -> Connection:
    return Connection(
        base_urls=options.base_url or remembered,
        headers=options.header or {},
        concurrency=options.concurrency,
        requests_per_minute=options.requests_per_minute,
        tokens_per_minute=options.tokens_per_minute,
        timeout=options.timeout,
        proxy=options.proxy,
    )


def _public_urls(connection: Connection) -> tuple[str, ...]:
    try:
        return tuple(map(hide_url, connection.base_urls))
    except ValueError:
        raise BadInput("A --base-url is written like http://localhost:8000/v1.") from None


def study_folder(setup: JobSetup, options: SetupOptions, preset: str | None = None) -> Path:
    return options.study or _usual_folder(setup.task.name, setup.configuration.settings.model.name, preset)


def _usual_folder(task: str, model_name: str, preset: str | None = None) -> Path:
    provider, _, model = model_name.partition("/")
    short = f"sim-{Path(model).stem}" if provider == "sim" else Path(model).name
    name = "-".join(filter(None, (task, short, preset)))
    return Path("studies") / re.sub(r"[^\w.-]+", "-", name).lower()[:120]


def _check(task: Task, check: str | None) -> str | None:
    if check is not None and task.checks and check not in task.checks:
        raise BadInput(f"This task has no check {check!r}. It has: {', '.join(task.checks)}.")
    return check or next(iter(task.checks), None)


def task_options(options: SetupOptions) -> dict[str, Any]:
    sized = {} if options.step_tokens is None else {"step_tokens": options.step_tokens}
    return (options.set or {}) | sized


def spent_so_far(folder: Path, setup: JobSetup, job: str) -> Spent:
    if not Study.exists(folder):
        return Spent()
    with Study.open(folder) as study:
        return study.spent(setup.configuration.name, job)
