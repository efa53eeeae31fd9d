"""From what a user types for TASK to a `Task`."""

import importlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, ValidationError, convert

from handofftax.core.errors import BadInput
from handofftax.tasks.base import Task
from handofftax.tasks.from_file import task_from_file
from handofftax.tasks.from_python import PythonTask, import_task, task_from_python

BUILT_IN = ("ledger", "rooms", "orders", "arithmetic", "hanoi", "branches")
"""Each is a function of that name, in a module of that name, that takes its options as keywords."""

TaskSource = str | Path | PythonTask


class TaskRecipe(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Enough to load a task again, as a trial must."""

    source: str
    """A built-in name or an absolute path; empty for an object that was passed from Python."""
    seed: int = 0
    depth: int | None = None
    system: str | None = None
    options: dict[str, Any] = {}


def locate(source: TaskSource) -> str:
    """What a recipe keeps of `source`."""
    if not isinstance(source, str | Path):
        return ""
    if isinstance(source, str) and source in BUILT_IN:
        return source
    file, name = _split(str(source))
    if not file.is_file():
        raise BadInput(
            f"Unknown task {str(source)!r}: it is no file, and none of {', '.join(BUILT_IN)}.", "unknown_task"
        )
    if file.suffix == ".py" and not name:
        raise BadInput(f"Say which function in {file} is the task, as {file}:NAME.")
    return f"{file.resolve()}:{name}" if name else str(file.resolve())


def load_task(recipe: TaskRecipe, given: TaskSource | None = None) -> Task:
    """`given` is the object itself, for a recipe that has no source."""
    file, name = _split(recipe.source)
    is_file = bool(recipe.source) and recipe.source not in BUILT_IN and not name
    if recipe.system is not None and not is_file:
        raise BadInput("--system is for task files. This task brings its own instructions.")
    if recipe.source in BUILT_IN:
        return _built_in(recipe.source, recipe.seed, recipe.options)
    if is_file:
        if recipe.options:
            raise BadInput(f"A task file has no options, so {', '.join(recipe.options)} cannot be set.")
        shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
        return task_from_file(shown, system=recipe.system, depth=recipe.depth, seed=recipe.seed)
    if name:
        source = import_task(file, name)
    elif given is None or isinstance(given, str | Path):
        raise BadInput("This study's task was passed from Python. Pass it again, as `task=`.")
    else:
        source, name = given, getattr(given, "__name__", "episodes")
    return task_from_python(source, name, depth=recipe.depth, seed=recipe.seed, options=recipe.options)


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
