"""From what a user types for TASK to a `Task`."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, cast

from msgspec import Struct, ValidationError, convert

from handofftax.core.errors import BadInput
from handofftax.data import files
from handofftax.tasks.base import Task
from handofftax.tasks.from_file import RowsRecipe, task_from_file, task_from_rows
from handofftax.tasks.from_inspect import SCORER_NOT_RUN, is_inspects, rows_of_samples
from handofftax.tasks.from_python import PythonTask, blamed_on, import_name, task_from_python
from handofftax.tasks.grader import COMPARISONS, DEFAULT_GRADER, JUDGE, Grader
from handofftax.tasks.grading.own import own_grader
from handofftax.tasks.records import SETTINGS

BUILT_IN = ("ledger", "rooms", "orders", "arithmetic", "hanoi", "branches")
"""Each is a function of that name, in a module of that name, that takes its options as keywords."""


class DataFrame(Protocol):
    """A table of pandas, polars, Arrow or Hugging Face."""

    def __len__(self) -> int: ...


TaskSource = str | Path | PythonTask | Sequence[Mapping[str, Any]] | DataFrame
GraderSource = str | Callable[..., Any]


class TaskRecipe(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The facts that are needed to load a task again, as a trial must."""

    source: str
    """A built-in name or an absolute path; empty for an object that was passed from Python."""
    seed: int = 0
    depth: int | None = None
    system: str | None = None
    options: dict[str, Any] = {}
    prompt: str | None = None
    grader: str | None = None
    """None for a built-in task."""
    batch: int = 1
    fields: tuple[str, ...] = ()
    """The fields that the targets were found to have, for a run of the same work that has no targets."""
    labelled_only: bool = False
    """Whether flat records that have no target are left out, as they are when a sheet is measured."""


def locate(source: TaskSource) -> str:
    """Return what a recipe keeps of `source`."""
    if not isinstance(source, str | Path):
        return ""
    if isinstance(source, str) and source in BUILT_IN:
        return source
    file, name = _split(str(source))
    if not file.is_file():
        raise BadInput(
            f"Unknown task {str(source)!r}: it is no file, no folder of transcripts, "
            f"and none of {', '.join(BUILT_IN)}.",
            "unknown_task",
        )
    if file.suffix == ".py" and not name:
        raise BadInput(f"Say which function in {file} is the task, as {file}:NAME.")
    return f"{file.resolve()}:{name}" if name else str(file.resolve())


def locate_grader(grader: GraderSource) -> str:
    """Return what a recipe keeps of `grader`."""
    if callable(grader):
        return f"{getattr(grader, '__name__', 'grade')}()"
    if grader.lower() in COMPARISONS:
        return grader.lower()
    if grader.startswith(JUDGE) and "/" in grader:
        return grader
    file, name = _split(grader)
    if not name:
        raise BadInput(
            f"--grader takes {', '.join(COMPARISONS)}, judge:PROVIDER/MODEL or file.py:name, not {grader!r}."
        )
    return f"{file.resolve()}:{name}"


def is_code(source: str) -> bool:
    """Return whether loading this task or grader would import a Python file."""
    return bool(_split(source)[1])


def task_name(recipe: TaskRecipe, given: TaskSource | None = None) -> str:
    """Return a task's name before it is loaded, since its study says how to load it."""
    file, name = _split(recipe.source)
    if recipe.source:
        return name or file.stem
    is_records = files.is_rows(given) or is_inspects(given)
    return str(getattr(given, "__name__", "records" if is_records else "episodes"))


def load_task(recipe: TaskRecipe, given: TaskSource | None = None, function: object = None) -> Task:
    """Load a task.

    `given` and the grader's `function` are the objects themselves, where the recipe has no file.
    """
    file, in_module = _split(recipe.source)
    name = task_name(recipe, given)
    if recipe.source in BUILT_IN:
        _refuse_for_records(recipe)
        if recipe.grader is not None:
            raise BadInput(f"--grader is for your own tasks: {name} grades itself.")
        return _built_in(recipe.source, recipe.seed, recipe.options)
    rows = RowsRecipe(
        grader=replace(_grader(recipe.grader or DEFAULT_GRADER, function), fields=recipe.fields),
        labelled_only=recipe.labelled_only,
        **{key: getattr(recipe, key) for key in ("system", "prompt", "depth", "batch", "seed", "options")},
    )
    if recipe.source and not in_module:
        return task_from_file(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file, rows)
    if not in_module and (given is None or isinstance(given, str | Path)):
        raise BadInput("This study's task was passed from Python. Pass it again, as `task=`.")
    source: Any = import_name(file, name) if in_module else given
    if is_inspects(source):
        return _from_inspect(source, name, rows)
    if files.is_rows(source):
        return task_from_rows(files.rows_from(source, name), name, rows)
    _refuse_for_records(recipe)
    return task_from_python(
        source, name, depth=recipe.depth, seed=recipe.seed, options=recipe.options, grader=rows.grader
    )


def _refuse_for_records(recipe: TaskRecipe) -> None:
    for flag, value in (("--system", recipe.system), ("--prompt", recipe.prompt)):
        if value is not None:
            raise BadInput(f"{flag} is for task files. This task brings its own instructions.")


def _grader(name: str, own: object) -> Grader:
    if name in COMPARISONS or name.startswith(JUDGE):
        return Grader(name=name)
    file, function = _split(name)
    if not function and not callable(own):
        raise BadInput(f"This study's grader, {name}, was passed from Python. Pass it again, as `grader=`.")
    shown = f"{file.name}:{function}" if function else name
    made = own_grader(shown, import_name(file, function, "grader") if function else cast("Any", own))

    def guarded(**offered: object) -> object:
        with blamed_on(shown, "grader"):
            return made.function and made.function(**offered)

    return replace(made, function=guarded)


def _from_inspect(source: Any, name: str, recipe: RowsRecipe) -> Task:
    """Load an Inspect task.

    What `--set` gives is for a `@task` function, unless it says how to read records.
    """
    options = {key: value for key, value in recipe.options.items() if key in SETTINGS or not callable(source)}
    with blamed_on(name):
        made = (
            source(**{k: v for k, v in recipe.options.items() if k not in options})
            if callable(source)
            else source
        )
    with_solvers = recipe.system is None and recipe.prompt is None
    rows = files.rows_from(rows_of_samples(made, name, with_solvers=with_solvers), name)
    task = task_from_rows(rows, name, replace(recipe, options={"lists": "any"} | options))
    return replace(task, warnings=(*([SCORER_NOT_RUN] if hasattr(made, "dataset") else []), *task.warnings))


def _split(source: str) -> tuple[Path, str]:
    file, colon, name = source.rpartition(":")
    is_python = colon and file.endswith(".py")
    return (Path(file).expanduser(), name) if is_python else (Path(source).expanduser(), "")


def _built_in(name: str, seed: int, options: Mapping[str, object]) -> Task:
    make = getattr(importlib.import_module(f"handofftax.tasks.builtin.{name}"), name)
    parameters = inspect.signature(make, eval_str=True).parameters
    known = [option for option in parameters if option != "seed"]
    typed = {}
    for option, value in options.items():
        if option not in known:
            raise BadInput(f"The {name} task has no option {option!r}. It has: {', '.join(known)}.")
        try:
            typed[option] = convert(value, parameters[option].annotation, strict=False)
        except ValidationError as error:
            raise BadInput(f"{option}={value} will not do for the {name} task. {error}.") from None
    task: Task = make(seed=seed, **typed)
    return task
