"""What a file's targets mean. One cell can seldom say, so the whole column is surveyed first."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, Literal

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.numbers import DecimalMark, plain, ungrouped
from handofftax.data.files import field_name, parse_cell
from handofftax.tasks.choices import WAYS, Choices
from handofftax.tasks.grader import COMPARISONS, AnyOf, AnyOrAll, SetOf
from handofftax.tasks.grading.dates import moment, year_of
from handofftax.tasks.grading.doubts import words_of
from handofftax.tasks.grading.lenient import bare, meaning, number
from handofftax.tasks.grading.replies import boxed, conclusion
from handofftax.tasks.grading.values import FULL_PRECISION

_ACCEPTED = ("value", "aliases", "text", "spans")
_BESIDE_ACCEPTED = {"aliases", "answer_start", "types"}
_ALWAYS_ANY = ("answers", "aliases", "correct_answers", "accepted_answers", "references")
_MOSTLY_ANY = ("answer", "ideal", "gold")
_ASKS_FOR_A_LIST = re.compile(r"\b(?:list|array|json|comma|commas|sort|sorted|in order)\b|\[", re.IGNORECASE)
_ASKS_FOR_ALL = re.compile(
    r"\b(?:every|all|each|any|whichever)\b[^.?\n]{0,40}\bappl(?:y|ies|icable)\b"
    r"|\bin any order\b|\bone or more\b"
    r"|\bmulti-?label|\b(?:give|name|select|return|extract|find|identify|list) (?:every|all)\b",
    re.IGNORECASE,
)
_ASKS_FOR_AN_ORDER = re.compile(r"\b(?:sort|sorted|rank|alphabetical|in (?:the )?order)\b", re.IGNORECASE)
_FIGURE = re.compile(r"[-+−]?[$€£]? ?(\d[\d.,' ]*?) ?(?:[$€£%]|EUR)?")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_ACCOUNTANTS_MINUS = re.compile(r"\(([$€£]?\d[\d.,' ]*?(?: ?[$€£%])?)\)|([$€£]?\d[\d.,' ]*)-")
_NO_VALUE = re.compile(r"nan|#(?:div/0!|n/a|name\?|null!|num!|ref!|value!)", re.IGNORECASE)
_SLASHED_DATE = re.compile(r"(\d\d?)[/-](\d\d?)(?:-(?=\d{4})|/)(\d{4}|\d\d)( \d\d?:\d\d.{0,6})?")
_PROSE_WORDS = 8
_MOST_PROSE = 0.1
"""The share of targets that may be sentences before a judge is asked for."""
_MOST_LABELS = 200
_MOST_FIELDS = 200

ListReading = Literal["any", "whole", "set", "unsettled"]


def is_blank(cell: object) -> bool:
    return (
        cell is None
        or (isinstance(cell, str) and not cell.strip())
        or (isinstance(cell, float) and math.isnan(cell))
    )


def unpacked(cell: object) -> object:
    """Parse a target that is a structure in text, and read a benchmark's list of answers as `AnyOf`."""
    if isinstance(cell, str) and (parsed := parse_cell(cell)) is not None:
        cell = parsed
    if isinstance(cell, Mapping) and {"number", "date", "spans"} <= set(cell):
        return _one_of_three(cell)
    parts: list[Any] = cell if isinstance(cell, list) and cell else [cell]
    if not all(isinstance(part, Mapping) and _BESIDE_ACCEPTED & set(map(field_name, part)) for part in parts):
        return cell
    given = [{field_name(key): value for key, value in part.items()} for part in parts]
    if not all(
        "answer_start" in part or {"value", "aliases"} <= set(part) or "spans" in part for part in given
    ):
        return cell
    held = [part[key] for part in given for key in _ACCEPTED if key in part]
    answers = [each for value in held for each in (value if isinstance(value, list) else [value])]
    # TriviaQA's test split has `<unk>` for every answer.
    return AnyOf(dict.fromkeys(each for each in answers if not is_blank(each) and each != "<unk>")) or None


def _one_of_three(answer: Mapping[str, Any]) -> object:
    """Read an answer as DROP has it: a number, a date, or spans that must all be given, in any order."""
    if spans := [str(each) for each in answer["spans"] or ()]:
        orders = permutations(spans) if len(spans) < 5 else [tuple(spans)]
        return AnyOf(
            dict.fromkeys(
                last.join(filter(None, (", ".join(order[:-1]), order[-1])))
                for order in orders
                for last in (", ", " and ")
            )
        )
    day = answer["date"] if isinstance(answer["date"], Mapping) else {}
    dated = " ".join(str(day[part]) for part in ("day", "month", "year") if day.get(part))
    return dated if is_blank(answer["number"]) else answer["number"]


def final_answer(solution: str) -> str | None:
    """Return the final answer of a worked solution, or None where the text is no more than an answer."""
    if "####" in solution or "\\boxed" in solution or "\\fbox" in solution:
        return conclusion(solution) if "####" in solution else boxed(solution)
    last = solution.strip().rpartition("\n")[2]
    return conclusion(last) if re.search(r"(?i:the answer is)|ANSWER:|(?i:final answer)", last) else None


def _asks_for_a_set(text: str) -> bool:
    return bool(_ASKS_FOR_ALL.search(text := plain(text))) and not _ASKS_FOR_AN_ORDER.search(text)


def _are_aliases(items: list[Any]) -> bool:
    """Return whether the items look like spellings of one answer, because they all share a word."""
    return len(items) < 2 or bool(
        set.intersection(*(set(re.findall(r"\w+", str(each).casefold())) for each in items))
    )


@dataclass(frozen=True, kw_only=True)
class TargetReading:
    worked: bool = False
    lists: ListReading = "whole"
    semicolons_part_answers: bool = False
    option_way: str | None = None
    """Which of `WAYS` names the right option. None where the records are not multiple choice."""
    decimal_mark: DecimalMark = "."
    numeric: bool = False
    """Most are numbers, so `(5)` and `5-` are negative, and a spreadsheet's error is no target."""
    day_first: bool | None = None
    """Whether the day comes first in dates such as 03/04/2025, or None where no date shows it."""

    def target(self, cell: object) -> object:
        if is_blank(value := unpacked(cell)):
            return None
        if isinstance(value, str) and self.lists == "set":
            return SetOf(each.strip() for each in re.split(r"[,;|]", value) if each.strip())
        if isinstance(value, str) and self.semicolons_part_answers and ";" in value:
            return AnyOf(each.strip() for each in (*value.split(";"), value) if each.strip())
        if isinstance(value, str):
            return self._meant((self.worked and final_answer(value)) or value)
        if not isinstance(value, list) or self.lists == "whole":
            return value
        items = [each for each in value if not is_blank(each)]
        if self.lists == "set":
            return SetOf(items)
        is_unsettled = self.lists == "unsettled" and not _are_aliases(items)
        return AnyOrAll(items) if is_unsettled else AnyOf(items) or None

    def _meant(self, text: str) -> object:
        """Return what a target cell means, allowing for a reply that copies the cell as written."""
        if self.numeric and _NO_VALUE.fullmatch(text.strip()):
            return None
        if self.numeric and (negative := _ACCOUNTANTS_MINUS.fullmatch(text.strip())):
            return AnyOf((f"-{negative[1] or negative[2]}", text))
        if self.day_first is not None and (date := _SLASHED_DATE.fullmatch(text.strip())):
            day, month = (date[1], date[2]) if self.day_first else (date[2], date[1])
            return AnyOf((f"{year_of(date[3])}-{month:0>2}-{day:0>2}{date[4] or ''}", text))
        return text


@dataclass
class TargetCounts:
    """The counts over all the records' targets, from which one reading follows."""

    stated: Mapping[str, Any]
    """What `--set` says."""
    counts: Counter[str] = field(default_factory=Counter)
    fields: dict[str, None] = field(default_factory=dict)
    ways: set[str] = field(default_factory=lambda: set(WAYS))
    _texts: Counter[str] = field(default_factory=Counter)
    _first: dict[str, tuple[str, object]] = field(default_factory=dict)

    def _count(self, what: str, where: str, cell: object) -> None:
        self.counts[what] += 1
        self._first.setdefault(what, (where, cell))

    def see(self, cell: object, question: str, choices: Choices | None, where: str) -> None:
        self.counts["with options"] += choices is not None
        if choices is not None and choices.right:
            self.counts["targets"] += 1
        elif choices is not None and not is_blank(cell) and cell not in (-1, "-1"):
            self._see_choice(cell, choices, where)
        elif is_blank(value := unpacked(cell)):
            return
        elif choices is None:
            self._see_value(value, question, where)

    def _see_choice(self, cell: object, choices: Choices, where: str) -> None:
        self.counts["targets"] += 1
        named = choices.named_by(cell)
        self.counts["names none at all"] += not named
        if self.ways and not self.ways & set(named):
            self._count("names no option", where, cell)
        self.ways &= set(named)
        self._count("whole number" if isinstance(cell, int) else "names an option", where, cell)
        for way in ("from 0", "from 1"):
            self.counts[f"text is not {way}"] += named.get("text") != named.get(way)

    def _see_value(self, value: object, question: str, where: str) -> None:
        self.counts["targets"] += value != []
        if isinstance(value, AnyOf):
            self.counts["accepted"] += 1
        elif isinstance(value, list):
            self._count("lists", where, value)
            self.counts["lists of text"] += all(isinstance(each, str) for each in value)
            self.counts["lists asked for"] += bool(_ASKS_FOR_A_LIST.search(question))
            self.counts["all asked for"] += _asks_for_a_set(question)
            for each in value:
                self._see_label(each)
        elif isinstance(value, Mapping):
            self.counts["objects"] += 1
            if len(self.fields) < _MOST_FIELDS:
                self.fields |= dict.fromkeys(name.casefold() for name in value)
        elif isinstance(value, str):
            if (answer := final_answer(value)) is not None:
                self._count("worked", where, answer)
            self.counts["semicolons"] += ";" in value
            self._see_label(answer or value)
            if len((answer or value).split()) >= _PROSE_WORDS and len(words_of(answer or value)) > 5:
                self._count("prose", where, answer or value)
            self._see_text((answer or value).strip(), where)
        elif not isinstance(value, bool):
            self.counts["numbers"] += 1
            if FULL_PRECISION.search(str(value)):
                self._count("unrounded", where, value)

    def _see_label(self, text: object) -> None:
        if isinstance(text, str) and len(self._texts) <= _MOST_LABELS:
            self._texts[text] += 1

    def labels(self) -> frozenset[object]:
        """Return the meanings of the targets if they are a few short texts that recur, as classes do."""
        texts = self._texts
        are_classes = (
            len(texts) <= _MOST_LABELS and 3 * len(texts) <= texts.total() and not self.counts["prose"]
        )
        return frozenset(meaning(bare(each)) for each in texts) if are_classes else frozenset()

    def _see_text(self, text: str, where: str) -> None:
        negative = _ACCOUNTANTS_MINUS.fullmatch(text)
        if figure := _FIGURE.fullmatch((negative[1] or negative[2]) if negative else text):
            # A whole number in brackets may be an option's.
            self.counts["bracketed" if negative and figure[1].isdigit() else "numbers"] += 1
            self.counts["negatives"] += bool(negative)
            self._see_figure(figure[1], where)
            if len(text) == 5 and text.isdigit():
                self._count("serial", where, text)
        elif date := _SLASHED_DATE.fullmatch(text):
            first, second = int(date[1]), int(date[2])
            self.counts["dates"] += 1
            if first != second:
                self._count(
                    "day first" if first > 12 else "month first" if second > 12 else "either date",
                    where,
                    text,
                )
        elif _NO_VALUE.fullmatch(text):
            self.counts["no value"] += 1
        elif number(bare(text)) is None:
            self._count("no number", where, text)
            self.counts["dates"] += moment(text.lower()) is not None

    def _see_figure(self, digits: str, where: str) -> None:
        with_point, with_comma = ungrouped(digits, "."), ungrouped(digits, ",")
        if FULL_PRECISION.search(digits):
            self._count("unrounded", where, digits)
        if _EITHER_WAY.fullmatch(digits):
            self._count("either way", where, digits)
        elif (with_point is None) != (with_comma is None):
            self._count("point" if with_comma is None else "comma", where, digits)

    def reading(self, column: str, separator: str, *, exact: bool, instructions: str) -> TargetReading:
        return TargetReading(
            worked=self.counts["worked"] > 0,
            lists=self._lists(column, exact, instructions),
            semicolons_part_answers=self.counts["semicolons"] > 0
            and self.stated.get("lists", "any" if column in _ALWAYS_ANY else "") == "any",
            option_way=self._option_way(column) if self.counts["with options"] else None,
            decimal_mark=self._decimal_mark(separator),
            numeric=2 * (self.counts["numbers"] + self.counts["bracketed"]) > self.counts["targets"]
            and self.counts["numbers"] > 0,
            day_first=self._day_first(),
        )

    def _day_first(self) -> bool | None:
        if "dates" in self.stated:
            return bool(self.stated["dates"] == "day-first")
        days, months = (self.counts[order] > 0 for order in ("day first", "month first"))
        return None if days == months else days

    def _lists(self, column: str, exact: bool, instructions: str) -> ListReading:
        counts = self.counts
        stated: ListReading | None = self.stated.get("lists")
        if stated in ("any", "set") or not counts["lists"]:
            return stated or "whole"
        if _asks_for_a_set(instructions) or 2 * counts["all asked for"] > counts["lists"]:
            return "set"
        if stated or not self._lists_may_be_accepted(column, exact, instructions):
            return "whole"
        return "unsettled" if column == "target" or (column not in _ALWAYS_ANY and self.labels()) else "any"

    def _lists_may_be_accepted(self, column: str, exact: bool, instructions: str) -> bool:
        counts = self.counts
        if column in _ALWAYS_ANY:
            return True
        if counts["lists of text"] < counts["lists"] or 2 * counts["lists asked for"] > counts["lists"]:
            return False
        if re.search(r"\b(?:list|array|comma)", instructions, re.IGNORECASE):
            return False
        return column in _MOSTLY_ANY or (
            column == "target" and not exact and "json" not in instructions.lower()
        )

    def _option_way(self, column: str) -> str:
        ways = self.ways
        if (way := self.stated.get("options")) is not None:
            ways = ways & {way.replace("-", " ")}
        if not ways:
            where, cell = next(
                iter(self._first[what] for what in ("names no option", *self._first) if what in self._first)
            )
            raise BadInput(
                f'{where}: "{column}" is {str(cell)[:60]!r}, which names none of its options in the way that '
                "the other records do. If those columns are not options, give --set options=none."
            )
        if "label" in ways or len(ways) == 1:
            return "label" if "label" in ways else next(iter(ways))
        if "from 0" in ways and self.counts["whole number"]:
            return "from 0"
        if "text" in ways and not any(self.counts[f"text is not {way}"] for way in ways - {"text"}):
            return "text"
        where, cell = self._first.get("names an option") or self._first["whole number"]
        fixes = " or ".join(f"--set options={way.replace(' ', '-')}" for way in sorted(ways))
        raise BadInput(
            f'{where}: "{column}" is {cell}, and no record shows which option that is. Give {fixes}.',
            "ambiguous",
        )

    def _decimal_mark(self, separator: str) -> DecimalMark:
        if "decimal_mark" in self.stated:
            return "," if self.stated["decimal_mark"] == "comma" else "."
        commas, points, unclear = (self.counts[what] for what in ("comma", "point", "either way"))
        if commas > points and (separator or commas >= unclear):
            return ","
        if not unclear or points > commas or (not commas and separator != ";"):
            return "."
        where, digits = self._first["either way"]
        raise BadInput(
            f"{where}: the target {digits} could have a decimal mark or a thousands separator. "
            "Give --set decimal_mark=comma or --set decimal_mark=point.",
            "ambiguous",
        )

    def sentences(self, reading: TargetReading) -> list[str]:
        said = []
        if reading.worked:
            first = self._first["worked"][1]
            said.append(
                f"The targets are worked solutions, and their final answers are graded, such as {first}."
            )
        if self.counts["accepted"] or reading.lists == "any" or reading.semicolons_part_answers:
            said.append("Any one of a record's answers is accepted.")
        if reading.lists == "set":
            said.append("An answer must hold all of its target's items and no others, in any order.")
        if reading.decimal_mark == ",":
            said.append("The targets have decimal commas.")
        if reading.numeric and self.counts["negatives"]:
            said.append("A number in brackets, or with a minus after it, is negative.")
        if reading.option_way in ("from 0", "from 1"):
            said.append(f"A target counts the options {reading.option_way}.")
        return said

    def warnings(self, reading: TargetReading, column: str, records: int, grader: str) -> list[Caveat]:
        counts, found = self.counts, []
        compares, needs_judge = grader in COMPARISONS, grader in ("lenient", "fuzzy")
        are_texts = counts["lists"] and counts["lists of text"] == counts["lists"]
        if are_texts and reading.lists == "whole" and "lists" not in self.stated:
            message = f'A list in "{column}" must be matched whole, in order. If any order will do, give '
            found.append(
                Caveat("column_assumed", message + "--set lists=set, or if one item will, lists=any.")
            )
        if reading.option_way == "from 0" and "from 1" in self.ways and "options" not in self.stated:
            message = (
                f'No "{column}" is 0, but it is taken to count from 0. If not, give --set options=from-1.'
            )
            found.append(Caveat("column_assumed", message))
        if 0 < (unmarked := counts["targets"] - counts["worked"]) < counts["worked"]:
            message = f"{unmarked:,} of the worked solutions mark no final answer, and are compared whole."
            found.append(Caveat("long_targets", message))
        if needs_judge and counts["prose"] > _MOST_PROSE * counts["targets"]:
            where, text = self._first["prose"]
            message = (
                f"{counts['prose']:,} of {counts['targets']:,} targets are prose, such as {text!r:.80} "
                f"({where}). Only a judge can grade a reply that is worded differently."
            )
            found.append(Caveat("no_verdict", message))
        if reading.numeric and 0 < counts["no number"] <= max(1, counts["targets"] // 50):
            where, text = self._first["no number"]
            message = f"{where}: the target is {text!r:.60}, where nearly all are numbers."
            found.append(Caveat("unreadable", f"{message} It is compared as text."))
        if compares and counts["unrounded"]:
            where, text = self._first["unrounded"]
            message = f"{where}: the target {text} is not rounded, so a reply that rounds it does not pass."
            found.append(
                Caveat("long_targets", f"{message} Round it in the file, or give your own --grader.")
            )
        if counts["serial"] and counts["dates"] and counts["serial"] + counts["dates"] == counts["targets"]:
            where, text = self._first["serial"]
            message = (
                f"{where}: the target is {text}, where the others are dates. It is compared as a number."
            )
            found.append(Caveat("unreadable", f"{message} Format it as a date, and save the file again."))
        if counts["either date"] and reading.day_first is None:
            where, text = self._first["either date"]
            message = f"{where}: {text} could be either of two days, so a reply must write it just so."
            found.append(Caveat("unreadable", f"{message} Give --set dates=day-first or dates=month-first."))
        if 0 < (graded := counts["targets"] - counts["no value"] * reading.numeric) < records:
            message = f"{records - graded:,} of {records:,} records have no target, and run ungraded."
            found.append(Caveat("left_out", message))
        return found
