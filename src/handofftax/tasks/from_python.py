"""A user's Python task: a function from a seed to an `Episode`, or a list of episodes."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median_high
from typing import Any

from handofftax.core.errors import BadInput, HandoffTaxError
from handofftax.tasks.base import Episode, Step, Task
from handofftax.tasks.grader import Grader
from handofftax.tasks.grading.own import graded_by

PythonTask = Callable[..., Episode] | Sequence[Episode]

_SEED_STRIDE = 10**10
_PACKAGE = Path(__file__).parents[1]


@contextmanager
def blamed_on(name: str, what: str = "task") -> Iterator[None]:
    """Report an error in the user's code with the place where it arose."""
    try:
        yield
    except (HandoffTaxError, StopIteration):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if _PACKAGE not in Path(f.filename).parents and f.filename[0] != "<"]
        where = f" at {Path(theirs[-1].filename).name}, line {theirs[-1].lineno}" if theirs else ""
        raise BadInput(f"The {what} {name} raised {type(error).__name__}{where}: {error}", "task") from error


def import_name(path: Path, name: str, what: str = "task") -> Any:
    spec = importlib.util.spec_from_file_location(f"handofftax_task_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise BadInput(f"There is no file {path}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As when the file is run as a script, it may import its neighbours.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    with blamed_on(path.name, what):
        spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise BadInput(f"{path} defines no {name!r}.")
    return getattr(module, name)


def task_from_python(
    source: PythonTask,
    name: str,
    *,
    depth: int | None,
    seed: int,
    options: Mapping[str, object],
    grader: Grader | None,
) -> Task:
    if isinstance(source, Sequence):
        return _from_list(source, name, grader)
    if not callable(source):
        raise BadInput(
            f"{name} must be a function that takes a seed and returns an Episode, a list of them, or rows."
        )

    arguments = dict(options)
    if (parameter := inspect.signature(source).parameters.get("depth")) is not None:
        depth = depth or (None if parameter.default is parameter.empty else parameter.default)
        if depth is None:
            raise BadInput(f"{name} takes a depth: give it with --depth.")
        arguments["depth"] = depth

    def build(index: int) -> Episode:
        with blamed_on(name):
            made = source(seed * _SEED_STRIDE + index, **arguments)
        return _checked(made, name)

    steps = build(0).steps
    own_depth = len(steps) if isinstance(steps, Sized) else depth
    if not own_depth:
        raise BadInput(f"Say how many steps {name} has with --depth: it cannot be told without running it.")
    return Task(
        name=name,
        episode=lambda index, _: _guarded(build(index), name, grader),
        depth=own_depth,
        settings={"seed": seed, **arguments},
        lengths=(own_depth,) if isinstance(steps, Sized) or "depth" in arguments else None,
        checks=(),
        grader=grader,
    )


def _from_list(given: Sequence[Episode], name: str, grader: Grader | None) -> Task:
    episodes = [_checked(episode, name) for episode in given]
    lengths = tuple(len(episode.steps) for episode in episodes if isinstance(episode.steps, Sized))
    if not episodes or len(lengths) < len(episodes):
        raise BadInput(f"{name} must hold episodes whose steps are lists. For generators, use a function.")
    return Task(
        name=name,
        episode=lambda index, _: _guarded(episodes[index % len(episodes)], name, grader),
        depth=median_high(lengths),
        settings={"episodes": len(episodes)},
        size=len(episodes),
        lengths=lengths,
        checks=(),
        grader=grader,
    )


def _checked(episode: object, name: str) -> Episode:
    if not isinstance(episode, Episode):
        raise BadInput(f"{name} gave a {type(episode).__name__} where a handofftax.Episode belongs.")
    return episode


def _guarded(episode: Episode, name: str, grader: Grader | None) -> Episode:
    def guard(function: Callable[[str], Any] | None) -> Any:
        return function and blamed_on(name)(function)

    def steps() -> Generator[Step, str, None]:
        reply: Any = None
        with blamed_on(name):
            theirs = iter(episode.steps)
            draw = theirs.send if isinstance(theirs, Generator) else lambda _: next(theirs)
            while True:
                try:
                    step = draw(reply)
                except StopIteration:
                    return
                if not isinstance(step, Step):
                    raise BadInput(f"{name} gave {step!r:.60} where a handofftax.Step with text belongs.")
                if callable(step.result):
                    step = replace(step, result=blamed_on(name)(step.result))
                if step.grade or step.answer:
                    step = replace(step, grade=guard(step.grade), answer=guard(step.answer))
                reply = yield step if grader is None else graded_by(grader, step, {})

    return replace(episode, steps=steps())
