"""An Inspect AI task's samples and instructions, as rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput

SCORER_NOT_RUN = Caveat(
    "samples_only", "The Inspect task's scorer is not run. --grader says how replies are graded."
)

_ASK_PLAINLY = ("generate", "multiple_choice")


def is_inspects(given: object) -> bool:
    """Return whether this is Inspect's `@task` function, `Task`, dataset or list of `Sample`s."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    is_task_function = getattr(getattr(given, "__registry_info__", None), "type", None) == "task"
    return is_task_function or any(kind.__module__.startswith("inspect_ai.") for kind in type(first).__mro__)


def rows_of_samples(given: Any, name: str, *, with_solvers: bool) -> list[dict[str, Any]]:
    """Return a row for each sample. Without `with_solvers`, the task's own instructions are left out."""
    samples = getattr(given, "dataset", given)
    if not isinstance(samples, Sequence) or not all(hasattr(sample, "input") for sample in samples):
        raise BadInput(
            f"{name} is a {type(given).__name__} of Inspect's, where a Task or its samples belong."
        )
    if any(sample.sandbox or sample.files or sample.setup for sample in samples) or getattr(
        given, "sandbox", None
    ):
        raise BadInput(
            f"{name} needs a sandbox, so its samples cannot be asked as records. Use `tune` on it."
        )
    rows = [_row(sample) for sample in samples]
    if with_solvers and hasattr(given, "dataset"):
        for row in rows:
            _instruct(row, given, name)
    return rows


def _solvers(solver: Any) -> Iterator[Any]:
    if isinstance(solver, Sequence):
        yield from (each for part in solver for each in _solvers(part))
    elif solver is not None:
        yield solver


def _instruct(row: dict[str, Any], task: Any, name: str) -> None:
    """Give the row the task's system messages and prompt templates, and refuse any other solver."""
    from inspect_ai.util import resource

    system = list(filter(None, [task.config.system_message]))
    for solver in _solvers([task.setup, task.solver]):
        kind = getattr(getattr(solver, "__registry_info__", None), "name", "of its own").removeprefix(
            "inspect_ai/"
        )
        values = {**row.get("metadata", {}), **getattr(solver, "__registry_params__", {})}
        if kind == "system_message":
            system.append(_filled(resource(values["template"]), values))
        elif kind == "prompt_template" and isinstance(row["input"], str):
            row["input"] = _filled(resource(values["template"]), values | {"prompt": row["input"]})
        elif kind not in _ASK_PLAINLY or values.get("template"):
            raise BadInput(
                f"{name} has a solver ({kind}) that cannot be run on records. Give its instructions with "
                "--system or --prompt, or use `tune` on it."
            )
    if system:
        turns = [{"role": "user", "content": row["input"]}] if isinstance(row["input"], str) else row["input"]
        row["input"] = [*({"role": "system", "content": text} for text in system), *turns]


def _filled(template: str, values: Mapping[str, Any]) -> str:
    """Fill in the names that have values, and leave any other as it is, as Inspect does."""
    return re.sub(
        r"\{\{|\}\}|\{(\w+)\}",
        lambda found: str(values.get(found[1], found[0])) if found[1] else found[0][0],
        template,
    )


def _row(sample: Any) -> dict[str, Any]:
    asked = sample.input if isinstance(sample.input, str) else [turn.model_dump() for turn in sample.input]
    own = {"id": sample.id, "input": asked, "choices": sample.choices, "target": sample.target}
    metadata = sample.metadata if isinstance(sample.metadata, Mapping) else {}
    return {name: value for name, value in own.items() if value is not None} | (
        {"metadata": metadata} if metadata else {}
    )
