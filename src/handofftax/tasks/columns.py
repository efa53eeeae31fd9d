"""Which of a record's columns are its question, its passage and its target, and the text that they make."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from handofftax.core.errors import BadInput
from handofftax.core.wire.content import objects
from handofftax.data.files import field_name, parse_cell
from handofftax.data.readers.names import OF_A_TASK
from handofftax.tasks import choices, from_bfcl
from handofftax.tasks.grading import as_text
from handofftax.tasks.targets import is_blank

USUAL_NAMES = OF_A_TASK
# Beside one of these, `answer` is a working, or what some model once said.
_SURER_THAN_ANSWER = (
    *("final_answer", "correct_answer", "expected_answer", "gold_answer", "ground_truth", "answer_number"),
)
RARER_NAMES = {
    "input": ("question_stem", "instruction", "ctx", "goal", "messages", "text", "sentence"),
    "target": (
        *("answer_key", "answers", *_SURER_THAN_ANSWER),
        *("references", "correct_answers", "accepted_answers", "answers_spans"),
        *("answer_idx", "answer_index", "best_answer", "cop", "correct_option", "correct", "solution"),
    ),
}
"""Taken where no usual name is there, the first that is."""
PASSAGES = (
    *("task_prefix", "instruction", "context", "passage", "article", "paragraph", "story"),
    *("narrative", "premise", "body"),
)
# A model's earlier reply, or a list of acceptable answers, would be graded against as if it were the truth.
DOUBTFUL_TARGETS = ("output", "targets")
USUAL_COLUMNS = ("id", "system", *USUAL_NAMES, *USUAL_NAMES["input"], *USUAL_NAMES["target"])

QUESTIONS = {"input", "steps", *USUAL_NAMES["input"], *RARER_NAMES["input"]}
_PLACE = re.compile(r"\{\{|\}\}|\{([^\W\d][\w .-]*(?:\[\d+\])?|\d)\}")
_SPEAKERS = {"user": "User", "assistant": "Assistant"}
_EXAMPLES = {"example_user": "user", "example_assistant": "assistant"}


def name_of(field: str, names: Collection[str]) -> str:
    """Return the field's own name, unless only one of its other names is there."""
    found = [] if field in names else [name for name in USUAL_NAMES[field] if name in names]
    if len(found) > 1:
        fix = f"--set target={found[0]}" if field == "target" else f"--prompt '{{{found[0]}}}'"
        raise BadInput(
            f'"{found[0]}" or "{found[1]}" could be the {field}. Rename one "{field}", or give {fix}.'
        )
    if found == ["answer"]:
        return next((name for name in _SURER_THAN_ANSWER if name in names), "answer")
    if field not in names:
        found += [name for name in RARER_NAMES[field] if name in names]
    return found[0] if found else field


def written_by_run(names: Iterable[str], rows: Iterable[Mapping[str, Any]]) -> frozenset[str]:
    """Return the columns that `run --out` added to a sheet, whose answers are a model's and not the truth.

    They are known by `answer` beside a `correct` that holds only true, false or nothing.
    """
    if not {"answer", "correct"} <= set(names):
        return frozenset()
    marks = ("true", "false", "wahr", "falsch", "vrai", "faux")
    cells = (row.get("correct") for row in rows)
    is_ours = all(is_blank(cell) or str(cell).strip().lower() in marks for cell in cells)
    return frozenset(("answer", "correct") if is_ours else ())


def rows_within(
    given: dict[str, Any], name: str, wanted: Collection[str], key: str | None
) -> Iterator[dict[str, Any]]:
    """Yield the records that an object holds: itself, those under one key, its columns, or its values.

    `wanted` has the columns that a prompt names, and `key` chooses among several lists.
    """

    def is_row(row: Mapping[str, Any]) -> bool:
        return any(field_name(each) in QUESTIONS or field_name(each) in wanted for each in row)

    def holds_rows(value: object) -> bool:
        first = next(iter(objects(value)), None) if isinstance(value, list) else None
        return first is not None and (is_row(first) or any(map(holds_rows, first.values())))

    values = list(given.values())
    if from_bfcl.is_bfcl(given):
        yield from_bfcl.as_episode(given)
        return
    if is_row(given):
        stem = next((value for own, value in given.items() if field_name(own) == "question"), None)
        if isinstance(stem, dict) and "stem" in stem:
            yield given | {"question": stem["stem"]} | {own: stem[own] for own in stem if own != "stem"}
        elif (
            len(values) > 1
            and all(isinstance(v, list) and len(v) == len(values[0]) for v in values)
            and not any(map(objects, values))
        ):
            yield from (dict(zip(given, row, strict=True)) for row in zip(*values, strict=True))
        elif all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
            yield from ({own: cells[row] for own, cells in given.items()} for row in values[0])
        else:
            yield given
        return
    holders = [own for own, value in given.items() if holds_rows(value)]
    if len(holders) > 1 and key not in holders:
        raise BadInput(
            f"{name} has records under {' and '.join(holders)}. Choose with --set records={holders[-1]}.",
            "ambiguous",
        )
    if holders:
        shared = {own: value for own, value in given.items() if field_name(own) in (*PASSAGES, "system")}
        for row in objects(given[key if key in holders else holders[0]]):
            yield from (shared | each for each in rows_within(row, name, wanted, key))
    elif values and all(isinstance(value, dict) and is_row(value) for value in values):
        yield from ({"id": own} | value for own, value in given.items())
    elif values and all(isinstance(value, dict) and any(map(holds_rows, value.values())) for value in values):
        yield from (row for value in values for row in rows_within(value, name, wanted, key))
    elif isinstance(given.get("columns"), list) and is_row(dict.fromkeys(map(str, given["columns"]))):
        yield from (
            dict(zip(map(str, given["columns"]), row, strict=False)) for row in given.get("data") or ()
        )
    else:
        yield given


def spoken(turns: list[Any]) -> tuple[str, str] | None:
    """Return chat messages as instructions and one input, or None unless the user speaks last and all is
    text.
    """
    said = []
    for turn in turns:
        content = turn.get("content") if isinstance(turn, dict) else None
        if isinstance(content, list) and all("text" in part for part in objects(content)):
            content = "\n".join(str(part["text"]) for part in objects(content))
        if not isinstance(content, str):
            return None
        # OpenAI's evals give worked examples as named system messages.
        said.append((_EXAMPLES.get(str(turn.get("name")), turn.get("role")), content))
    if said and all(role == "system" for role, _ in said):
        said[-1] = "user", said[-1][1]
    system = "\n\n".join(text for role, text in said if role in ("system", "developer"))
    rest = [(role, text) for role, text in said if role not in ("system", "developer")]
    if not rest or rest[-1][0] != "user" or any(role not in _SPEAKERS for role, _ in rest):
        return None
    return system, rest[0][1] if len(rest) == 1 else "\n\n".join(
        f"{_SPEAKERS[r]}: {text}" for r, text in rest
    )


class Template:
    """The template that `--prompt` gives.

    Braces around anything but a name stay as they are, so that it can show JSON.
    """

    def __init__(self, text: str) -> None:
        # A shell leaves `\n` as it is typed, and LaTeX has `\neq`.
        self._text = text if "\n" in text else re.sub(r"\\n(?![a-z])", "\n", text)
        self._places = {found[1]: _path(found[1]) for found in _PLACE.finditer(text) if found[1]}
        if not self._places:
            raise BadInput("--prompt names no column. Write it like 'Translate: {text}'.")

    @property
    def columns(self) -> set[str]:
        return {name for place, path in self._places.items() for name in (field_name(place), path[0])}

    def require(self, names: Collection[str], where: str) -> None:
        for place, path in self._places.items():
            if field_name(place) not in names and path[0] not in names:
                raise BadInput(f"--prompt names {{{place}}}, and {where} has only: {', '.join(names)}.")

    def fill(self, row: Mapping[str, Any]) -> str:
        def filled(found: re.Match[str]) -> str:
            if not found[1]:
                return found[0][0] if "{{" in self._text else found[0]
            name = field_name(found[1])
            first, *rest = [name] if name in row else self._places[found[1]]
            value = row.get(first)
            if first in choices.LISTS and not rest and (listed := choices.choices_in(row, [first])):
                return listed.listed
            for key in rest:
                value = _inside(value, key, found[1])
            return "" if is_blank(value) else as_text(value, ascii=False)

        return _PLACE.sub(filled, self._text)


def _path(place: str) -> list[str]:
    return [field_name(part) for part in re.findall(r"[^.\[\]]+", place)]


def _inside(value: object, key: str, place: str) -> object:
    value = parse_cell(value) if isinstance(value, str) else value
    if isinstance(value, list) and key.isdigit() and int(key) < len(value):
        return value[int(key)]
    if isinstance(value, dict) and key in (fields := {field_name(own): each for own, each in value.items()}):
        return fields[key]
    raise BadInput(f"this record has no {{{place}}}.")
