"""A reply against a target: right, wrong, or None where no rule is sure."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

from handofftax.core.answers import as_text, whole_answer
from handofftax.data.files import parse_cell
from handofftax.tasks.base import Step
from handofftax.tasks.grader import AnyOf, AnyOrAll, Grader, SetOf
from handofftax.tasks.grading import dates, doubts, lenient, qualifiers, units
from handofftax.tasks.grading.exact import equal, matches
from handofftax.tasks.grading.options import option_chosen
from handofftax.tasks.grading.replies import answer_in, boxed, structure_in, structure_near
from handofftax.tasks.grading.values import (
    has_lines,
    is_structured,
    letter_of,
    reduced,
    same_value,
    stated_answer,
    structure_of,
)

SIMULATED_MISTAKE = "ANSWER: (a simulated mistake)"

_MOST_BOXES = 20
_LONG_WORKING = 1000
"""A reply of this many characters that ends in the middle of a sentence has chosen no option."""
_DECLINES = re.compile(
    r"(?:i'm sorry|sorry|unfortunately)\b|i(?: am|'m) (?:unable|not able)|i (?:cannot|can't|do not|don't)\b"
)
_ASKS_FOR_AN_ORDER = re.compile(r"\b(?:sort|sorted|order|ordered|rank|sequence)\b", re.IGNORECASE)


def is_exact_match(reply: str, target: object, step: Step) -> bool:
    grader = step.grader
    same = partial(same_value, grader) if grader else equal
    if isinstance(target, AnyOf):
        return any(is_exact_match(reply, each, step) for each in (*target, list(target)))
    if has_lines(target):
        return equal(whole_answer(reply, any_case=True), target)
    if grader and isinstance(target, SetOf):
        return _is_same_set(grader, _items(reply), target)
    given = structure_in(reply) if is_structured(target) else answer_in(reply)
    if given is None and grader is not None:
        given = parse_cell(answer_in(reply))
    if grader and isinstance(target, str) and doubts.spelling_matters(as_text(given), target, step.input):
        return False
    return matches(given, target, same)


def verdict_on(grader: Grader, reply: str, target: object, step: Step) -> bool | None:
    """Return whether the reply is right, or None if that cannot be told."""
    if not reply.strip() or reply.strip() == SIMULATED_MISTAKE:
        return False
    if isinstance(target, AnyOf):
        return _on_several(grader, reply, target, step)
    if isinstance(target, list) and len(target) == 1 and isinstance(target[0], str):
        return _on_several(grader, reply, AnyOf(target), step)
    if is_structured(target):
        return _on_structure(grader, reply, target, step)
    whole = whole_answer(reply, any_case=True)
    amount = doubts.amount_of(lenient.bare(as_text(target)), grader.decimal_mark)
    if amount and grader.name == "fuzzy":
        grader = replace(grader, name="lenient")  # One letter can change a unit.
    if same_value(grader, whole, target) and whole.count("\\boxed") < 2:
        return None if _may_differ(whole, lenient.bare(whole), as_text(target), step.input) else True
    text, marked = stated_answer(reply)
    if _has_rival_boxes(whole):
        return None
    if letter := letter_of(target, step.options):
        chosen = option_chosen(text, step.options, grader.decimal_mark)
        if not marked and len(text) > _LONG_WORKING and _breaks_off(reply):
            return None if chosen == letter else False
        verdict = chosen == letter if chosen else _on_other_text(grader, text, letter.casefold())
    elif amount:
        verdict = _on_amount(grader, text, target, amount, step.input, marked=marked)
    else:
        verdict = _on_text(grader, text, target, step.input, marked=marked)
    if verdict and not letter and _may_differ(answer_in(reply), text, as_text(target), step.input):
        return None
    # A working may change its mind before it concludes, but not afterwards.
    lowered = whole.casefold()
    after = lowered[max(0, lowered.rfind(text[:40])) :] if marked else lowered
    if verdict and marked and amount and qualifiers.ends_in_another_number(after.partition("\n")[2], amount):
        return None
    return None if doubts.retracts(after) and (verdict or not marked) else verdict


def _may_differ(written: str, text: str, target: str, asked: str) -> bool:
    """Return whether an answer that matches the target may still be another. `text` is its `bare` form."""
    wanted = lenient.bare(target)
    return doubts.spelling_matters(written, target, asked) or (
        text != wanted and qualifiers.may_change_the_answer(text, wanted, asked)
    )


def _breaks_off(text: str) -> bool:
    return not text.rstrip().endswith((".", "!", "。", ")", "*"))


def _has_rival_boxes(text: str) -> bool:
    starts = [found.start() for found in re.finditer(r"\\boxed", text)][-_MOST_BOXES:]
    boxes = (boxed(text[start:end]) for start, end in zip(starts, [*starts[1:], len(text)], strict=False))
    return len({lenient.meaning(lenient.bare(each)) for each in boxes if each}) > 1


def _best(verdicts: Iterable[bool | None]) -> bool | None:
    found = set(verdicts)
    return True if True in found else None if None in found else False


def _on_several(grader: Grader, reply: str, target: AnyOf, step: Step) -> bool | None:
    if matches(structure_of(reply, []), list(target), partial(same_value, grader)):
        return True
    best = _best(verdict_on(grader, reply, each, step) for each in target)
    if not isinstance(target, AnyOrAll):
        return best
    items = _items(reply)
    if _is_same_set(grader, items, target):
        return True
    is_a_part = all(any(same_value(grader, item, each) for each in target) for item in items)
    return False if best is False and not is_a_part else None


def _items(reply: str) -> Sequence[object]:
    """Return the items of a JSON list, or of a text that has commas or semicolons between them, or lines."""
    if isinstance(listed := structure_near(reply, "[]"), list):
        return listed
    whole = whole_answer(reply, any_case=True)
    items = (re.sub(r"^(?:[-*•]|\d+[.)]|and) ", "", item.strip()) for item in re.split(r"[,;\n]", whole))
    return [item for item in items if item]


def _is_same_set(grader: Grader, items: Sequence[object], target: Sequence[object]) -> bool:
    same = partial(same_value, grader)
    return all(any(matches(item, each, same) for item in items) for each in target) and all(
        any(matches(item, each, same) for each in target) for item in items
    )


def _on_structure(grader: Grader, reply: str, target: object, step: Step) -> bool | None:
    def may_be_same(given: object, wanted: object) -> bool:
        if not isinstance(given, str | int | float) or wanted is None:
            return same_value(grader, given, wanted)
        return verdict_on(grader, as_text(given), wanted, step) is not False or given == wanted

    if isinstance(target, SetOf):
        items = _items(reply)
        parted = [part for item in items for part in as_text(item).split(" and ")]
        if _is_same_set(grader, items, target) or _is_same_set(grader, parted, target):
            return True
        texts = (lenient.bare(as_text(each)) for each in items)
        if all(lenient.meaning(each) in grader.labels for each in texts):
            return False
        # Words around the items may hide a right answer.
        has_all = all(any(may_be_same(item, each) for item in parted) for each in target)
        is_clean = all(any(same_value(grader, item, each) for item in parted) for each in target)
        return None if grader.judge or (has_all and not is_clean) else False
    given = structure_of(reply, target)
    if matches(given, target, partial(same_value, grader)):
        return True
    if matches(given, target, may_be_same) or (given is None and grader.judge):
        return None
    if isinstance(target, list) and target and all(isinstance(each, str) for each in target):
        is_reordered = _is_same_set(grader, items := _items(reply), target) and len(items) == len(target)
        is_order_wanted = grader.lists_are_ordered or _ASKS_FOR_AN_ORDER.search(step.input)
        return None if is_reordered and not is_order_wanted else False
    return False


def _on_amount(
    grader: Grader, text: str, target: object, amount: str, asked: str, *, marked: bool
) -> bool | None:
    """Return the verdict where the target is a number, perhaps with a unit or the name of what is counted."""
    mark, wanted = grader.decimal_mark, lenient.bare(as_text(target))
    if same_value(grader, text, target):
        return True
    is_renamed = re.match(r"[a-z] ?=", wanted) and re.match(r"[a-z] ?=", text) and text[0] != wanted[0]
    if is_renamed or lenient.units_differ(text, wanted, mark):
        return False
    text, form = doubts.in_digits(text), target if amount == wanted else amount
    text = text.rstrip("!") if " " in text else text
    if marked and text.endswith("!"):
        return None
    stated = (
        text
        if lenient.number(text, mark) is not None
        else lenient.number_among_words(text, asked, marked=marked)
    )
    value, goal = (
        lenient.number(stated, mark),
        lenient.number(amount, mark if isinstance(target, str) else "."),
    )
    assert goal is not None
    seen = set(doubts.numbers_in(text, mark))
    if value is not None and (
        stated == text or doubts.stands_alone(text, stated, asked, wanted, marked=marked)
    ):
        if any(same_value(grader, each, form) for each in (stated, doubts.without_scale(stated, asked))):
            own, named = units.among(text), units.among(wanted) or units.asked_for(asked)
            return (
                None
                if stated == text and own and named and not own & named and "%" not in own | named
                else True
            )
        is_scaled = stated[-1].isalpha() and abs(goal) in seen and abs(value) != abs(goal)
        is_converted = stated != text and len(text) < 40 and doubts.may_be_converted(text, wanted)
        is_open = is_scaled or is_converted or doubts.may_be_rescaled(text, [value], goal, asked)
        return None if is_open or doubts.is_nearly(value, goal) else False
    shares = {abs(goal), abs(goal) * 100, abs(goal) / 100}
    if shares & seen or any(doubts.is_nearly(each, Fraction(abs(goal))) for each in seen):
        return None
    if doubts.may_be_converted(text, wanted) or doubts.may_be_rescaled(text, seen, goal, asked):
        return None
    if not goal and not seen:
        return None
    if len(seen) > 1:
        return None  # The answer may be their sum.
    return False if seen or _DECLINES.match(text) else _on_other_text(grader, text, wanted)


def _on_text(grader: Grader, text: str, target: object, asked: str, *, marked: bool) -> bool | None:
    wanted = lenient.bare(as_text(target))
    plain = lenient.without_dressing(wanted)
    is_renamed = re.match(r"[a-z] ?=", wanted) and re.match(r"[a-z] ?=", text) and text[0] != wanted[0]
    is_enough = plain != wanted and re.match(r"[-\d.(\[\\]", plain) and not is_renamed
    for form in [target, plain] if is_enough else [target]:
        if same_value(grader, text, form) or same_value(grader, reduced(text, marked, form, asked), form):
            return True
    gist = reduced(text, marked, target, asked)
    said, meant = (lenient.meaning(each, grader.decimal_mark) for each in (gist, wanted))
    if said in grader.labels or {said, meant} == {"yes", "no"}:
        return False
    if dates.moment(wanted) is not None:
        if type(said) is type(meant):
            return False
        names_a_time = re.search(r"\d|noon|midday|midnight", doubts.in_digits(text))
        return None if names_a_time else _on_other_text(grader, text, wanted)
    # A question of yes or no can be answered in any words.
    if doubts.is_prose(wanted) or (meant in ("yes", "no") and not _DECLINES.match(text)):
        return None
    is_mentioned = doubts.words_of(wanted) and doubts.words_of(wanted) <= doubts.words_of(text)
    return _on_other_text(grader, text if is_mentioned else gist, wanted)


def _on_other_text(grader: Grader, text: str, wanted: str) -> bool | None:
    """Grade a short answer that is unlike the target.

    It is wrong, but may be a synonym, so a judge gets to see it.
    """
    if grader.judge:
        return None
    is_declined = _DECLINES.match(text) and not doubts.words_of(wanted) & doubts.words_of(text) - {"i", "a"}
    return None if doubts.may_mean_the_same(text, wanted) and not is_declined else False
