"""An Inspect AI task's samples, as rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput

ONLY_SAMPLES = Caveat(
    "samples_only",
    "Only the Inspect task's samples are used. Its solver and scorer are not run: give its instructions with "
    "--system or --prompt, and its scoring with --grader.",
)


def is_inspects(given: object) -> bool:
    """A `@task` function, a `Task`, a dataset, or a list of `Sample`s."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    is_task_function = getattr(getattr(given, "__registry_info__", None), "type", None) == "task"
    return is_task_function or any(kind.__module__.startswith("inspect_ai.") for kind in type(first).__mro__)


def rows_of_samples(given: Any, name: str) -> list[dict[str, Any]]:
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
    return [_row(sample) for sample in samples]


def _row(sample: Any) -> dict[str, Any]:
    asked = sample.input if isinstance(sample.input, str) else [turn.model_dump() for turn in sample.input]
    own = {"id": sample.id, "input": asked, "choices": sample.choices, "target": sample.target}
    metadata = sample.metadata if isinstance(sample.metadata, Mapping) else {}
    return {name: value for name, value in own.items() if value is not None} | (
        {"metadata": metadata} if metadata else {}
    )
