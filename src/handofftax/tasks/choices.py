"""Multiple choice: where a record keeps its options, and which of them its target names."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from random import Random
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from handofftax.core.numbers import plain, try_number
from handofftax.data.files import parse_cell
from handofftax.tasks.grading import as_text

LISTS = ("choices", "options", "endings", "answer_choices", "candidates", "target_scores", "mc1_targets")
WAYS = ("label", "text", "from 0", "from 1")
"""The ways in which a target may name an option."""

_NUMBERED = re.compile(r"(|op|opt_?|option_?|choice_?|answer_?|ending_?|sol_?)([a-j]|\d)")
_DISTRACTOR = re.compile(r"(?:incorrect_answer|distractor|wrong_answer)(?:_?\d|s)")
_SCORED = ("target_scores", "mc1_targets")
_BY_HEADING = re.compile(r"(?:option|choice|answer)[ _]?(\w)", re.IGNORECASE)
_IN_A_LINE = re.compile(r"(?:^|[ ,;]+)\(?([A-Za-z]) ?\) ")
_DOTTED_IN_A_LINE = re.compile(r"(?:^|[ ,;]+)([A-Z])[.:] ")
_LABELLED = re.compile(r"\(?([A-Z])[).:]\s*(.*)", re.DOTALL)
_IN_TEXT = re.compile(r"^\(?([A-Z])[).:] +(.+)$", re.MULTILINE)


class Choices(NamedTuple):
    texts: tuple[str, ...]
    labels: tuple[str, ...]
    """The labels that the record itself gives its options."""
    right: tuple[str, ...] = ()
    """The letters of the right options, where the options themselves say which those are."""

    @property
    def listed(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))

    def named_by(self, target: object) -> dict[str, str]:
        """Return the letters that `target` names, under each of `WAYS` in which it names any."""
        if isinstance(target, str) and target not in self.texts and (by := _BY_HEADING.fullmatch(target)):
            return {way: each for way, each in self.named_by(by[1]).items() if way in ("label", "from 1")}
        said = as_text(int(target) if isinstance(target, float) and target.is_integer() else target).strip()
        parts = [str(each) for each in target] if isinstance(target, list) else re.findall(r"\w", said)
        found, texts = {}, [plain(text) for text in self.texts]
        if re.fullmatch(r"\(?\w[).]?", said):
            parts = [parts[0].upper()]
        if parts and len(set(parts)) == len(parts) and set(parts) <= set(self.labels):
            found["label"] = "".join(sorted(LETTERS[self.labels.index(part)] for part in parts))
        elif (both := _LABELLED.fullmatch(said)) and (both[1], plain(both[2])) in zip(
            LETTERS, texts, strict=False
        ):
            found["label"] = both[1]
        if plain(said) in texts:
            found["text"] = LETTERS[
                self.texts.index(said) if said in self.texts else texts.index(plain(said))
            ]
        for first in (0, 1) if re.fullmatch(r"[0-9]{1,2}(?:\.0)?", said) else ():
            if 0 <= (index := int(float(said)) - first) < len(texts):
                found[f"from {first}"] = LETTERS[index]
        return found


@lru_cache(maxsize=64)
def option_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the column that lists the options, or the columns that hold one each."""
    if listing := [name for name in LISTS if name in names]:
        return (listing[0],)
    if "correct_answer" in names and (wrong := [name for name in names if _DISTRACTOR.fullmatch(name)]):
        return ("correct_answer", *wrong)
    runs: dict[str, dict[str, str]] = {}
    for found in filter(None, map(_NUMBERED.fullmatch, names)):
        runs.setdefault(found[1], {})[found[2]] = found[0]
    for run in sorted(runs.values(), key=len, reverse=True):
        marks = "".join(sorted(run))
        if len(marks) > 1 and any(
            order.startswith(marks) for order in ("abcdefghij", "0123456789", "123456789")
        ):
            return tuple(run[mark] for mark in marks)
    return ()


def may_be_data(columns: Collection[str]) -> bool:
    """Return whether the columns are named like `a` and `b`, which are options only if the targets say so."""
    return all(len(name) == 1 for name in columns)


def choices_in(row: Mapping[str, Any], columns: Sequence[str]) -> Choices | None:
    if not columns:
        return None
    if len(columns) == 1:
        return _from_list(_items(row[columns[0]]), is_scored=columns[0] in _SCORED)
    held = [each for name in columns for each in (_items(row[name]) if name[-1] == "s" else [row[name]])]
    cells = ["" if each is None else as_text(each).strip() for each in held]
    while cells and not cells[-1]:
        cells.pop()
    if columns[0] != "correct_answer":
        return _choices(cells)
    return _choices(cells, scores=[place == 0 for place in range(len(cells))])


def _items(cell: Any) -> Any:
    """Split a list that is held as text: as JSON, a line each, lettered, or with `|` or `;` between items."""
    if not isinstance(cell, str):
        return cell or []
    if (parsed := parse_cell(cell)) is not None:
        return parsed
    mark = next((each for each in "\n|;" if each in cell.strip()), "\n")
    return list(_lettered(cell) or _lettered(cell, _DOTTED_IN_A_LINE)) or [
        each for each in cell.split(mark) if each.strip()
    ]


def _from_list(given: object, *, is_scored: bool) -> Choices | None:
    if isinstance(given, Mapping):
        if isinstance(texts := given.get("text", given.get("choices")), list):
            return _choices(texts, given.get("label"), given.get("labels"))
        is_scored = is_scored or all(score in (0, 1) for score in given.values())
        if all(len(label) == 1 for label in given) and not is_scored:
            filled = {label: text for label, text in given.items() if text is not None}
            return _choices(list(filled.values()), list(filled))
        scored = all(isinstance(score, int | float) for score in given.values())
        return _choices(list(given), scores=list(given.values())) if scored else None
    if not isinstance(given, list):
        return None
    if all(isinstance(each, Mapping) and "text" in each for each in given):
        return _choices([each["text"] for each in given], [each.get("label") for each in given])
    return _choices(given)


def _choices(given: Sequence[object], labels: Any = None, scores: Any = None) -> Choices | None:
    texts = [as_text(each).strip() for each in given]
    if not 2 <= len(texts) <= len(LETTERS):
        return None
    marked = [found for found in map(_LABELLED.fullmatch, texts) if found]
    if [found[1] for found in marked] == list(LETTERS[: len(texts)]):
        texts = [found[2] for found in marked]
    has_labels = isinstance(labels, list) and len(labels) == len(texts) and None not in labels
    own = tuple(str(label).upper() for label in labels) if has_labels else tuple(LETTERS[: len(texts)])
    if not isinstance(scores, list) or len(scores) != len(texts) or not any(scores):
        return Choices(tuple(texts), own)
    # Files that score their options tend to put the right one first.
    order = Random("\n".join(texts).encode(errors="replace")).sample(range(len(texts)), len(texts))
    if sorted(texts) == list(LETTERS[: len(texts)]):
        order.sort(key=texts.__getitem__)
    right = tuple(
        letter for letter, place in zip(LETTERS, order, strict=False) if scores[place] == max(scores)
    )
    return Choices(tuple(texts[place] for place in order), own, right)


def options_in_text(text: str) -> tuple[str, ...]:
    """Return the options that a question lists itself, a line each or in its last line."""
    found = _IN_TEXT.findall(text)
    in_order = "".join(letter for letter, _ in found) == LETTERS[: len(found)]
    return tuple(option.strip() for _, option in found) if in_order and len(found) > 1 else _lettered(text)


def _lettered(text: str, letters: re.Pattern[str] = _IN_A_LINE) -> tuple[str, ...]:
    parts = letters.split(text.strip().rpartition("\n")[2])[1:]
    in_order = "".join(parts[::2]).upper() == LETTERS[: len(parts) // 2]
    return tuple(parts[1::2]) if in_order and len(parts) > 2 else ()


def unnamed_columns(rows: Sequence[Sequence[str]]) -> list[str] | None:
    """Return names for a table with no header, whose rows are a question and then its answer.

    The answer is a number or a list, or else options and the right letter.
    """
    if all(len(cells) == 2 and _is_value(cells[1]) and not _is_value(cells[0]) for cells in rows):
        return ["question", "answer"] if " " in rows[0][0] or len(rows[0][0].encode()) > 30 else None
    letters = list(LETTERS[: len(rows[0]) - 2])
    fits = len(rows) > 1 and 2 <= len(letters) <= 10
    if fits and all(len(cells) == len(rows[0]) and cells[-1].strip() in letters for cells in rows):
        return ["question", *letters, "answer"]
    return None


def _is_value(cell: str) -> bool:
    return try_number(cell) is not None or isinstance(parse_cell(cell), list)
