"""Rows from a file or from memory: one episode each, or flat records that need nothing of each other."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from hashlib import blake2b
from pathlib import Path
from random import Random
from statistics import median_high
from typing import Any

from handofftax.core.errors import BadInput
from handofftax.core.wire.content import objects
from handofftax.data import files
from handofftax.tasks import choices, columns
from handofftax.tasks.base import Episode, Step, Task
from handofftax.tasks.grader import Grader
from handofftax.tasks.records import Placed, RecordReader, at, checked_settings
from handofftax.tasks.tools import as_tools

RECORDS_PER_EPISODE = 20
_FEWEST_EPISODES = 10
_DOCUMENTS = (".txt", ".md", ".rst", ".html", ".pdf", ".docx")


@dataclass(frozen=True, kw_only=True)
class RowsRecipe:
    """How rows are to become a task."""

    grader: Grader
    system: str | None = None
    prompt: str | None = None
    depth: int | None = None
    batch: int = 1
    """With no `depth`, an episode of flat records is a whole number of batches."""
    seed: int = 0
    options: Mapping[str, object] = field(default_factory=dict)
    labelled_only: bool = False

    @cached_property
    def reader(self) -> RecordReader:
        template = None if self.prompt is None else columns.Template(self.prompt)
        stated = tuple(checked_settings(self.options).items())
        return RecordReader(grader=self.grader, system=self.system, template=template, stated=stated)


def task_from_file(path: Path, recipe: RowsRecipe) -> Task:
    stated, template = dict(recipe.reader.stated), recipe.reader.template
    wanted = template.columns if template else set()
    known = {
        *columns.USUAL_COLUMNS,
        *wanted,
        "text",
        "ctx",
        "sentence",
        files.field_name(stated.get("target", "id")),
    }
    unpack = partial(columns.rows_within, name=str(path), wanted=wanted, key=stated.get("records"))
    rows = None
    try:
        rows = files.read_rows(path, known, unpack, choices.unnamed_columns)
        return task_from_rows(rows, path.stem, recipe)
    except BadInput as error:
        is_a_table = rows is not None and (known | columns.QUESTIONS) & rows.header.keys()
        has_a_sentence = rows is not None and any(len(name.split()) > 5 for name in rows.header.values())
        if is_a_table or not (has_a_sentence or path.suffix.lower() in _DOCUMENTS):
            raise
        raise BadInput(
            f"{path} looks like a document, not a task. A task file has a row for each question, with an "
            '"input" and its right answer as "target", in CSV, JSON Lines, xlsx or Parquet. To ask about a '
            'document, put its text in a "context" column.'
            + (f" Read as a table: {error.message}" if rows is None else ""),
            error.code,
        ) from None


def task_from_rows(rows: files.Rows, name: str, recipe: RowsRecipe) -> Task:
    if not rows:
        raise BadInput(f"{rows.name} has no episodes or records.")
    is_flat = "steps" not in rows.header
    header = rows.header if is_flat else {key: key for _, step in _steps(rows) for key in step}
    reader = recipe.reader
    if reader.template:
        reader.template.require(header, rows.name)
    if (target := dict(reader.stated).get("target", "none")) != "none" and files.field_name(
        target
    ) not in header:
        raise BadInput(f"{rows.name} has no column {target!r}. It has: {', '.join(header.values())}.")
    records = partial(_flat if is_flat else _steps, rows)
    reader, sentences, warnings = reader.surveyed(records, header, rows.separator, flat=is_flat)
    if is_flat and recipe.labelled_only and (labelled := _labelled(rows, reader)):
        task = task_from_rows(labelled, name, replace(recipe, labelled_only=False))
        said = f"Only the {len(labelled):,} of {len(rows):,} records that have a target are measured."
        return replace(task, settings={**task.settings, "labelled_only": True}, reading=(*task.reading, said))
    task = _records(rows, name, reader, recipe) if is_flat else _episodes(rows, name, reader)
    return replace(
        task,
        grader=reader.grader,
        reading=tuple(sentences),
        warnings=tuple(warnings),
        checks=() if reader.grader.function else task.checks,
    )


def _labelled(rows: files.Rows, reader: RecordReader) -> files.Rows | None:
    """Return the records that have a target, or None if all of them have one, or none has."""

    def has_target(line: int, row: dict[str, Any]) -> bool:
        with at(rows.place(line)):
            return _is_graded(reader.step(row))

    kept = files.Rows(rows.name, (record for record in rows if has_target(*record)), unit=rows.unit)
    kept.header, kept.separator = rows.header, rows.separator
    return kept if 0 < len(kept) < len(rows) else None


def _flat(rows: files.Rows) -> Iterator[Placed]:
    return ((rows.place(line), row) for line, row in rows)


def _steps(rows: files.Rows) -> Iterator[Placed]:
    return (step for where, row in _flat(rows) for step in _steps_of(row, where))


def _steps_of(row: dict[str, Any], where: str) -> Iterator[Placed]:
    given = row.get("steps")
    if not isinstance(given, list) or not given:
        raise BadInput(f'{where}: "steps" must be a list of one or more {{"input": ..., "target": ...}}.')
    for number, step in enumerate(given, 1):
        if not isinstance(step, dict):
            raise BadInput(
                f'{where}, step {number}: a step must be an object, like {{"input": ..., "target": ...}}.'
            )
        yield f"{where}, step {number}", {files.field_name(key): value for key, value in step.items()}


def _is_graded(step: Step) -> bool:
    return step.target is not None or bool(step.call or step.grade)


def _episodes(rows: files.Rows, name: str, reader: RecordReader) -> Task:
    episodes = [_episode(row, reader, where) for where, row in _flat(rows)]
    lengths = tuple(len(steps) for _, steps in episodes)
    # Targets are left out: a corrected label regrades the stored replies, and buys nothing.
    content = [(episode.system, episode.note, [step.input for step in steps]) for episode, steps in episodes]
    return Task(
        name=name,
        episode=lambda index, _: episodes[index % len(episodes)][0],
        depth=median_high(lengths),
        settings={"content": blake2b(json.dumps(content).encode(), digest_size=8).hexdigest()},
        size=len(episodes),
        lengths=lengths,
        labelled=any(_is_graded(step) for _, steps in episodes for step in steps),
    )


def _episode(row: dict[str, Any], reader: RecordReader, where: str) -> tuple[Episode, Sequence[Step]]:
    for key in ("system", "note"):
        if not isinstance(row.get(key), str | None):
            raise BadInput(f'{where}: "{key}" must be text.')
    system = row.get("system") or reader.system or ""
    reader, steps = replace(reader, system=system), list[Step]()
    for place, given in _steps_of(row, where):
        with at(place):
            steps.append(reader.step(given, after_call=bool(steps and steps[-1].call)))
    offered = row.get("tools") or ()
    # Names alone, where no step calls a tool, are the file's own remark.
    is_remark = not (any(step.call for step in steps) or objects(offered) or isinstance(offered, dict))
    with at(where):
        tools = () if is_remark else as_tools(offered)
    if unknown := {step.call["name"] for step in steps if step.call} - {tool.name for tool in tools}:
        raise BadInput(f'{where}: a step calls {min(unknown)!r}, which is not among the episode\'s "tools".')
    name = None if row.get("id") in (None, "") else str(row["id"])
    return Episode(system, steps, id=name, tools=tools, note=row.get("note") or None), steps


def _records(rows: files.Rows, name: str, reader: RecordReader, recipe: RowsRecipe) -> Task:
    """Build a task of records.

    Steps are made when their episode is, so that memory does not grow with the file.
    """
    own = _own_system(rows, reader)
    reader = replace(reader, own_instructions=own is None)
    system, labelled = reader.system or own or "", False
    # As of the JSON `[system, inputs]`, with no targets, for the reason that episodes have none.
    digest = blake2b(f"[{json.dumps(system)}, [".encode(), digest_size=8)
    for number, (where, row) in enumerate(_flat(rows)):
        with at(where):
            step = reader.step(row)
        if step.call:
            wanted = '{"tools": [...], "steps": [...]}'
            raise BadInput(f'{rows.name}: a "call" needs an episode with its tools, as {wanted}.')
        digest.update(f"{', ' if number else ''}{json.dumps(step.input)}".encode())
        labelled = labelled or _is_graded(step)
    digest.update(b"]]")
    usual = min(RECORDS_PER_EPISODE, max(5, len(rows) // _FEWEST_EPISODES))
    per_episode = min(len(rows), recipe.depth or recipe.batch * max(1, usual // recipe.batch))
    full, rest = divmod(len(rows), per_episode)
    lengths = (per_episode,) * full + ((rest,) if rest else ())

    def episode(index: int, _: int) -> Episode:
        lap, number = divmod(index, len(lengths))
        group = [
            reader.step(row) for _, row in rows.between(number * per_episode, (number + 1) * per_episode)
        ]
        # Reordered when it comes round again, or a hard record would pass for a hard position.
        return Episode(system, Random(f"{recipe.seed}/{index}").sample(group, len(group)) if lap else group)

    return Task(
        name=name,
        episode=episode,
        depth=per_episode,
        settings={"content": digest.hexdigest(), "records_per_episode": per_episode},
        size=len(lengths),
        lengths=lengths,
        objective="step-accuracy",
        note_tokens=(0,),
        labelled=labelled,
        independent=True,
        rows=rows,
    )


def _own_system(rows: files.Rows, reader: RecordReader) -> str | None:
    """Return the system prompt that the records share, or None where their chats differ in it."""
    in_a_column = "system" in rows.header
    if (in_a_column and reader.system) or not (
        in_a_column or any(list in rows.kinds.get(name, ()) for name in columns.QUESTIONS)
    ):
        return ""
    stated = set()
    for where, row in _flat(rows):
        with at(where):
            stated |= {reader.parts(row).system} - {""}
        if len(stated) > 1 and not in_a_column:
            return None
        if len(stated) > 1:
            raise BadInput(
                f"{rows.name}: the records have different system prompts. Give one for all with --system."
            )
    return "".join(stated)
