"""What stands around an answer that matches its target, and may yet make it another answer.

A vote ignores these marks and words, but a grade must not. All texts here are `bare`.
"""

import re

from handofftax.tasks.grading import dates
from handofftax.tasks.grading.doubts import words_of

_POWER = re.compile(r"\d ?(square |cubic |sq\.? )?(?:[a-z]{1,12})(?: ?\^([23]))?$")
_POWERS = {"square ": "2", "sq ": "2", "sq. ": "2", "cubic ": "3"}
_CURRENCY = re.compile(r"[$€£¥₹₩₽]")
_DESCRIPTION = re.compile(r"[\w' ]{1,60}? (?:is|was) the ([\w' ]+)")
_APPROVES = "answer correct right best final most likely one a the of in that who which it"
_BEFORE_A_MOMENT = re.compile(r"\b(?:by|until|till|since|from|past|around|about|prior to) $")
_LAST_NUMBER = re.compile(r"(?<![\w.,])\d[\d.,]*$")


def may_change_the_answer(text: str, target: str, asked: str) -> bool:
    """Return whether `text`, which seems to give the target, has something beside it that may alter it."""
    question = asked.casefold()
    return (
        _is_another_measure(text, target, question)
        or _is_described_otherwise(text, question)
        or _is_a_bound(text, target, question)
        or (target == "yes" and bool(re.match(r"yes\W+(?:\w+ ){1,3}not\b", text)) and "not" not in question)
    )


def _is_another_measure(text: str, target: str, question: str) -> bool:
    """Return whether the answer is in another measure.

    An area is no length, one currency is not another, and a count is no percentage.
    """
    own, wanted = (_POWER.search(each[-40:]) for each in (text, target))
    if own and wanted and _POWERS.get(own[1], own[2]) != _POWERS.get(wanted[1], wanted[2]):
        return True
    paid, owed = (set(_CURRENCY.findall(each)) for each in (text, target))
    if (paid and owed and not paid & owed) or ("‰" in text) != ("‰" in target):
        return True
    is_a_count = "how many" in question and not re.search(r"%|percent", f"{question} {target}")
    return is_a_count and text.endswith("%")


def _is_described_otherwise(text: str, question: str) -> bool:
    """Return whether the answer describes something other than what was asked.

    `Paris is the capital` answers a question about the capital, but `Paris is the second city` may not.
    """
    found = _DESCRIPTION.fullmatch(text[:200]) if words_of(question) else None
    return found is not None and not words_of(found[1]) <= words_of(f"{question} {_APPROVES}")


def _is_a_bound(text: str, target: str, question: str) -> bool:
    found = dates.MOMENT.search(text[:300]) if dates.moment(target) is not None else None
    bound = found and _BEFORE_A_MOMENT.search(text[: found.start()])
    return bool(bound and bound[0] not in question)


def ends_in_another_number(after: str, amount: str) -> bool:
    """Return whether the lines `after` the answer's own end in a number, and never name the answer."""
    last = after.strip().rstrip(".!").rpartition("\n")[2]
    return bool(_LAST_NUMBER.search(last[-40:])) and ":" not in last and amount not in after
