"""What a reply states, and whether two values are the same but for their form."""

import re
from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from functools import partial

from handofftax.core.answers import as_text
from handofftax.tasks.grader import AnyOf, Grader
from handofftax.tasks.grading import dates, fuzzy, lenient
from handofftax.tasks.grading.doubts import is_identifier
from handofftax.tasks.grading.exact import equal
from handofftax.tasks.grading.replies import conclusion, structure_in, structure_near, without_remarks

_AS_A_FLAG = {"1": "yes", "0": "no"}
FULL_PRECISION = re.compile(r"[.,]\d{12}")
"""The pattern of a number that a program worked out, whose last digits are noise."""


def is_structured(target: object) -> bool:
    return isinstance(target, Mapping | list | tuple) and not isinstance(target, AnyOf)


def has_lines(target: object) -> bool:
    return isinstance(target, str) and "\n" in target.strip()


def same_value(grader: Grader, given: object, target: object) -> bool:
    """Return whether two values that are neither objects nor lists are the same."""
    mark = grader.decimal_mark
    said, wanted = lenient.bare(as_text(given)), lenient.bare(as_text(target))
    meant = lenient.meaning(wanted, mark if isinstance(target, str) else ".")
    # A model may write a point where the file has a comma.
    meanings = {lenient.meaning(said, mark), lenient.meaning(said, ".")}
    is_local = mark == "," and lenient.number(wanted) is not None
    if lenient.is_code(wanted):
        return (as_text(given).strip() if grader.name == "exact" else said) == wanted
    if is_identifier(wanted) and grader.name != "exact":
        return said == wanted
    if grader.name == "exact":
        is_plain = all(each.isdigit() or each in "+-., " for each in as_text(given))
        return is_plain and meant in meanings if is_local else equal(given, target)
    if lenient.units_differ(said, wanted, mark):
        return False
    if meant in meanings or (not is_local and equal(given, target)):
        return True
    if len(said) > 1 and _AS_A_FLAG.get(wanted) in meanings:
        return True
    if isinstance(meant, Fraction) and FULL_PRECISION.search(wanted):
        return any(
            isinstance(each, Fraction) and abs(each - meant) < abs(meant) / 10**11 for each in meanings
        )
    if said.endswith("%") != wanted.endswith("%"):
        percent, share = (said, wanted) if said.endswith("%") else (wanted, said)
        points = lenient.number(percent, mark)
        return points is not None and points / 100 == lenient.number(share, mark)
    return any(same_ballot(grader, each, meant) for each in meanings)


def same_ballot(grader: Grader | None, one: Hashable, other: Hashable) -> bool:
    """Return whether two answers vote together, as nearly equal ones do under the fuzzy grader."""
    if one == other or grader is None or grader.name != "fuzzy":
        return one == other
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(partial(same_ballot, grader), one, other))
    return isinstance(one, str) and isinstance(other, str) and fuzzy.alike(one, other)


def stated_answer(reply: str) -> tuple[str, bool]:
    """Return the answer as `bare` text, and whether the reply marked it as that."""
    if "{" in reply and isinstance(found := structure_in(reply), dict) and found:
        values = list(without_remarks(found).values())
        if len(values) == 1 or "answer" in found:
            return lenient.bare(as_text(found.get("answer", values[0]))), True
    marked = conclusion(reply)
    return lenient.bare(reply if marked is None else marked), marked is not None


def reduced(text: str, marked: bool, target: object, asked: str) -> str:
    """Return the answer without the words around it. Only the target's kind is used, never its value."""
    if lenient.number(text) is not None:
        return text
    wanted = "" if target is None else lenient.bare(as_text(target))
    if lenient.number(wanted) is not None:
        stated = lenient.number_among_words(text, asked, marked=marked)
        if lenient.number(stated) is not None:
            return stated
    if dates.moment(wanted) is not None and (stated := lenient.moment_among_words(text)) != text:
        return stated
    return lenient.gist(text, asked)


def letter_of(target: object, options: Sequence[str]) -> str | None:
    """Return the target as an option's letter, if it is one."""
    if not isinstance(target, str):
        return None
    letters = target.strip().removeprefix("\\text{").strip("(){}")
    is_letter = letters.isascii() and letters.isalpha() and letters.isupper()
    return letters if is_letter and (options or (len(letters) == 1 and letters not in "YN")) else None


def structure_of(reply: str, target: object) -> object:
    """Return the structure in a reply. A list may also be given as items with commas between them."""
    if isinstance(target, Mapping):
        return structure_near(reply)
    listed = structure_near(reply, "[]")
    return listed if listed is not None else [item.strip() for item in stated_answer(reply)[0].split(",")]
