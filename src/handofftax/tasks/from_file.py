"""A user's task file: one episode a line, or flat records that need nothing from each other."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from itertools import chain
from pathlib import Path
from random import Random
from statistics import median_high
from typing import Any

from handofftax.core.errors import BadInput
from handofftax.data import files
from handofftax.tasks.base import Episode, Step, Task
from handofftax.tasks.grading import as_text
from handofftax.tasks.tools import as_tools

RECORDS_PER_EPISODE = 20
_FEWEST_EPISODES = 10
_OTHER_NAMES = {
    "input": ("question", "prompt", "problem", "query"),
    "target": ("answer", "expected", "expected_output", "label", "ideal", "gold"),
}
# A model's earlier reply, or a list of acceptable answers, would be graded against as if it were the truth.
_DOUBTFUL_TARGETS = ("output", "targets")
_COLUMNS = ("id", "system", *_OTHER_NAMES, *chain.from_iterable(_OTHER_NAMES.values()))


def task_from_file(path: Path, *, system: str | None = None, depth: int | None = None, seed: int = 0) -> Task:
    rows = files.read_records(path, _COLUMNS)
    if not rows:
        raise BadInput(f"{path} has no episodes or records.")
    if any("steps" in row for _, row in rows):
        return _episodes(path, [_episode(row, system, f"{path}, line {line}") for line, row in rows])
    steps = [_step(row, f"{path}, line {line}") for line, row in rows]
    if any(step.call for step in steps):
        raise BadInput(
            f'{path}: a "call" needs an episode with its tools, as {{"tools": [...], "steps": [...]}}.'
        )
    stated = {str(row["system"]) for _, row in rows if row.get("system")}
    if system is None and len(stated) > 1:
        raise BadInput(f"{path}: the records have different system prompts. Give one for all with --system.")
    return _records(path, steps, system or "".join(stated), depth, seed)


def _episodes(path: Path, episodes: list[tuple[Episode, list[Step]]]) -> Task:
    lengths = tuple(len(steps) for _, steps in episodes)
    return Task(
        name=path.stem,
        episode=lambda index, _: episodes[index % len(episodes)][0],
        depth=median_high(lengths),
        settings={"content": _digest([(e.system, e.note, _contents(steps)) for e, steps in episodes])},
        size=len(episodes),
        lengths=lengths,
        labelled=any(step.target is not None or step.call for _, steps in episodes for step in steps),
    )


def _records(path: Path, steps: list[Step], system: str, depth: int | None, seed: int) -> Task:
    per_episode = min(len(steps), depth or min(RECORDS_PER_EPISODE, max(5, len(steps) // _FEWEST_EPISODES)))
    groups = [steps[start : start + per_episode] for start in range(0, len(steps), per_episode)]

    def episode(index: int, _: int) -> Episode:
        lap, number = divmod(index, len(groups))
        group = groups[number]
        # Reordered when it comes round again, or a hard record would pass for a hard position.
        return Episode(system, Random(f"{seed}/{index}").sample(group, len(group)) if lap else group)

    return Task(
        name=path.stem,
        episode=episode,
        depth=per_episode,
        settings={"content": _digest([system, _contents(steps)]), "records_per_episode": per_episode},
        size=len(groups),
        lengths=tuple(map(len, groups)),
        objective="step-accuracy",
        note_tokens=(0,),
        labelled=any(step.target is not None for step in steps),
        independent=True,
    )


def _episode(row: dict[str, Any], system: str | None, where: str) -> tuple[Episode, list[Step]]:
    given = row.get("steps")
    if not isinstance(given, list) or not given:
        raise BadInput(f'{where}: "steps" must be a list of one or more {{"input": ..., "target": ...}}.')
    for key in ("system", "note"):
        if not isinstance(row.get(key), str | None):
            raise BadInput(f'{where}: "{key}" must be text.')
    steps: list[Step] = []
    for number, step in enumerate(given, 1):
        steps.append(_step(step, f"{where}, step {number}", after_call=bool(steps and steps[-1].call)))
    with _at(where):
        tools = as_tools(row.get("tools") or ())
    if unknown := {step.call["name"] for step in steps if step.call} - {tool.name for tool in tools}:
        raise BadInput(f'{where}: a step calls {min(unknown)!r}, which is not among the episode\'s "tools".')
    name = None if row.get("id") in (None, "") else str(row["id"])
    return Episode(
        row.get("system") or system or "", steps, id=name, tools=tools, note=row.get("note") or None
    ), steps


def _step(given: object, where: str, *, after_call: bool = False) -> Step:
    """A step `after_call` may have no input: it answers the tool's result."""
    if not isinstance(given, dict):
        raise BadInput(f'{where}: a step must be an object, like {{"input": ..., "target": ...}}.')
    fields = {files.field_name(key): value for key, value in given.items()}
    input_name, target_name = _name_of("input", fields, where), _name_of("target", fields, where)
    if input_name not in fields and "messages" in fields:
        raise BadInput(
            f'{where}: "messages" is a transcript, and does not say which replies are right. Give each '
            'episode as {"steps": [{"input": ..., "target": ...}]}.'
        )
    text = fields.get(input_name)
    if after_call and not text:
        text = ""
    elif text is None or not str(text).strip():
        found = f" It has: {', '.join(fields)}." if fields and input_name not in fields else ""
        raise BadInput(f'{where}: "{input_name}" is missing or empty.{found}')
    if isinstance(text, dict | list):
        raise BadInput(f'{where}: "{input_name}" must be text.')
    if target_name not in fields and (doubtful := [name for name in _DOUBTFUL_TARGETS if name in fields]):
        raise BadInput(
            f'{where}: there is "{doubtful[0]}" but no "target". If it is the right answer, rename it.'
        )
    target = fields.get(target_name)
    state, branch = (
        None if fields.get(key) in (None, "") else as_text(fields[key]) for key in ("state", "branch")
    )
    is_blank = isinstance(target, str) and not target.strip()
    tool: dict[str, Any] = {"call": fields.get("call") or None}
    if fields.get("result") is not None:
        tool["result"] = as_text(fields["result"])
    with _at(where):
        return Step(str(text), None if is_blank else target, state=state, branch=branch, **tool)


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{where}: {error.message}") from None


def _name_of(field: str, fields: dict[str, Any], where: str) -> str:
    """The field's own name, unless only one of its other names is there."""
    found = [] if field in fields else [name for name in _OTHER_NAMES[field] if name in fields]
    if len(found) > 1:
        raise BadInput(f'{where}: "{found[0]}" or "{found[1]}" could be the {field}. Rename one "{field}".')
    return found[0] if found else field


def _contents(steps: Sequence[Step]) -> list[str]:
    """Targets are left out: a corrected label regrades the stored replies, and buys nothing."""
    return [step.input for step in steps]


def _digest(content: object) -> str:
    return blake2b(json.dumps(content).encode(), digest_size=8).hexdigest()
