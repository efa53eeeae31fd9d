"""Files of answers that an earlier run wrote: how to recognise one, and how many answers it holds."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from handofftax.core.errors import BadInput
from handofftax.data.files import field_name, read_rows
from handofftax.data.files.writers import TABLES
from handofftax.measuring.run.answers import STEP_COLUMNS
from handofftax.tasks.base import Task

_ANSWER = re.compile(r"(model_)*answer")


def answers_in(path: Path, suffix: str, task: Task) -> int | None:
    """Return how many answers the file holds, or None if `run` did not write it."""
    try:
        return _in_table(path, task) if suffix in TABLES else _in_lines(path)
    except (BadInput, ValueError, RecursionError):
        return None


def _in_lines(path: Path) -> int | None:
    count = 0
    with path.open(encoding="utf-8") as file:
        for line in map(json.loads, file):
            if not isinstance(line, dict) or line.keys() - {"record", "agreement"} != set(STEP_COLUMNS):
                return None
            count += bool(line["answer"])
    return count


def _in_table(path: Path, task: Task) -> int | None:
    given = list(task.rows.header.values()) if task.rows else []
    rows = read_rows(path, {*map(field_name, given), *STEP_COLUMNS})
    if (place := _place_of_answer(list(rows.header.values()), given)) is None:
        return None
    column = list(rows.header)[place]
    return sum(row.get(column) not in (None, "") for _, row in rows)


def _place_of_answer(names: Sequence[str], given: Sequence[str]) -> int | None:
    """Find our answer column, if a file has one.

    Our columns come last. Many of users' own tables end in "answer" too, so that alone is not enough.
    """
    place = next((n for n in reversed(range(len(names))) if _ANSWER.fullmatch(names[n])), None)
    if not place:
        return None
    answer, *later = names[place:]
    grades = [answer.replace("answer", name) for name in ("correct", "agreement")]
    if not all(name.startswith(f"{answer}.") or name in grades for name in later):
        return None
    # A column with no name is given one when it is read, and a CSV has an apostrophe before a formula.
    is_for_this_input = place == len(given) and all(
        not own or found.removeprefix("'") == own.removeprefix("'")
        for found, own in zip(names, given, strict=False)
    )
    has_targets = {"target", "step"} & set(map(field_name, names[:place]))
    return place if is_for_this_input or (later and (has_targets or "." in later[0])) else None
