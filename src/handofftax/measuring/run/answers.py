"""A run's answers: as JSON Lines, or as a table beside the records that they answer."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from string import ascii_uppercase

from handofftax.core.policy import Assignment
from handofftax.data.files import field_name, parse_cell
from handofftax.data.files.writers import Sheet
from handofftax.measuring.run.work import check_of
from handofftax.study.session import Session
from handofftax.tasks.grading.replies import structure_in

STEP_COLUMNS = ("episode", "step", "answer", "correct")

_MOST_FIELDS = 100


def _has_votes(assignments: Sequence[Assignment]) -> bool:
    return bool(assignments[0].policy.votes or assignments[0].policy.ahead_by)


def _lines(session: Session, assignments: Sequence[Assignment]) -> Iterator[Mapping[str, object]]:
    task, check = session.setup.task, check_of(session)
    for assignment in assignments:
        name = None if task.independent else task.episode(assignment.episode, assignment.depth).id
        run = session.begin(assignment)
        for step, answer, correct in session.grades.answers(run, check):
            line: dict[str, object] = {
                "episode": name or assignment.episode,
                "step": step,
                "answer": answer,
                "correct": correct,
            }
            if _has_votes(assignments):
                agreement = session.grades.agreement.get(run, {}).get(step)
                line["agreement"] = None if agreement is None else round(agreement, 3)
            if task.independent:
                line["record"] = assignment.episode * task.depth + step
            yield line


def count_answers(session: Session, assignments: Sequence[Assignment]) -> int:
    return sum(bool(line["answer"]) for line in _lines(session, assignments))


def answer_lines(session: Session, assignments: Sequence[Assignment]) -> Iterator[str]:
    """Return one JSON line for each step. A flat file's lines also say which record they answer, from 1."""
    return (json.dumps(line, ensure_ascii=False) + "\n" for line in _lines(session, assignments))


def answer_sheet(session: Session, assignments: Sequence[Assignment]) -> Sheet:
    """Return a sheet of every record, in order, whether it was reached or not.

    A task of episodes gets a row a step.
    """
    task = session.setup.task
    voted = ["agreement"] if _has_votes(assignments) else []
    if (records := task.rows) is None:
        return Sheet(
            [*STEP_COLUMNS, *voted], lambda: (list(line.values()) for line in _lines(session, assignments))
        )
    fields = _fields(session, assignments)
    # Options may have been shuffled, so a letter alone does not say which was chosen.
    has_options = not fields and any(step.options for step in task.episode(0, task.depth).steps)

    def rows() -> Iterator[list[object]]:
        lines = _lines(session, assignments)
        line = next(lines, None)
        steps = (step for index in range(task.size or 0) for step in task.episode(index, task.depth).steps)
        for number, (_, record) in enumerate(records, 1):
            own: Mapping[str, object] = {}
            if line is not None and line["record"] == number:
                own, line = line, next(lines, None)
            answer = own.get("answer") or None
            parts = _parts(answer) if fields else {}
            given = map(record.get, records.header)
            chosen = [_chosen(answer, next(steps).options)] if has_options else []
            yield [*given, answer, *chosen, *map(parts.get, fields), *map(own.get, ["correct", *voted])]

    ours = [
        "answer",
        *(["answer.option"] if has_options else []),
        *(f"answer.{name}" for name in fields),
        # It is there even with no targets, because it marks the answers as a model's when the file is read.
        "correct",
        *voted,
    ]
    while {field_name(name) for name in ours} & set(records.header):
        ours = [f"model_{name}" for name in ours]
    separator = ";" if records.separator == ";" else ","
    return Sheet([*records.header.values(), *ours], rows, separator, records.frame)


def _chosen(answer: object, options: Sequence[str]) -> str | None:
    texts = dict(zip(ascii_uppercase, options, strict=False))
    is_letters = isinstance(answer, str) and set(answer) <= set(texts)
    return "; ".join(texts[letter] for letter in str(answer)) if is_letters else None


def _parts(answer: object) -> dict[str, object]:
    parsed = structure_in(answer) if isinstance(answer, str) and "{" in answer else None
    if parsed is None and isinstance(answer, str) and answer[:1] == "{":
        parsed = parse_cell(answer)
    return {name.casefold(): value for name, value in parsed.items()} if isinstance(parsed, dict) else {}


def _fields(session: Session, assignments: Sequence[Assignment]) -> list[str]:
    """Return the fields that get columns of their own, where most answers are JSON objects."""
    counts, objects, answers = Counter[str](), 0, 0
    for line in _lines(session, assignments):
        parts = _parts(line["answer"])
        objects, answers = objects + bool(parts), answers + bool(line["answer"])
        counts.update(name for name in parts if name in counts or len(counts) < 10 * _MOST_FIELDS)
    commonest = dict(counts.most_common(_MOST_FIELDS))
    return list(
        islice((name for name in counts if name in commonest), _MOST_FIELDS if 2 * objects > answers else 0)
    )
