"""A reply against its step: the checks that it passes, the answer that it shows, and what it votes for.

A step with no `grader` is compared exactly and votes with its whole answer. Such are the steps of built-in
tasks, and of a study that began before there were graders.
"""

import json
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from handofftax.core.calls import Checks
from handofftax.core.messages import ToolCall
from handofftax.core.wire.content import encode_arguments
from handofftax.data.files import parse_cell
from handofftax.tasks.base import Step
from handofftax.tasks.grader import COMPARISONS, AnyOf, Grader
from handofftax.tasks.grading import dates, fuzzy, lenient
from handofftax.tasks.grading.exact import as_integer, comparable, equal, matches
from handofftax.tasks.grading.options import option_chosen
from handofftax.tasks.grading.replies import (
    after_label,
    answer_in,
    answer_line,
    as_text,
    boxed,
    conclusion,
    ends_with_conclusion,
    is_one_structure,
    relabelled,
    structure_in,
    structure_near,
    whole_answer,
    without_remarks,
)
from handofftax.tasks.tools import call_of

__all__ = [
    "answer_in",
    "answer_line",
    "answer_of",
    "as_integer",
    "as_text",
    "ballot_of",
    "grade",
    "integer_answer",
    "matches",
    "same_ballot",
    "samples",
    "standard_checks",
]

_AS_A_FLAG = {"1": "yes", "0": "no"}
FULL_PRECISION = re.compile(r"[.,]\d{12}")
"""Of a number that a program worked out, whose last digits are noise."""


def integer_answer(read: Callable[[str], int | None], reply: str) -> str | None:
    """With `read` bound, a step's `answer`."""
    stated = read(reply)
    return None if stated is None else str(stated)


def standard_checks(right: bool | None, reply: str) -> dict[str, bool | None]:
    formatted = answer_line(reply) is not None
    return {"answer": right, "format": formatted, "strict": right and formatted}


def grade(step: Step, reply: str) -> Checks:
    """The step's named checks; none for a step that runs ungraded. A judge's step is graded leniently."""
    if step.grade is not None:
        verdict = step.grade(reply)
        if isinstance(verdict, Mapping):
            return {name: None if passed is None else bool(passed) for name, passed in verdict.items()}
        return standard_checks(bool(verdict), reply)
    if step.call is not None:
        return _call_checks(step.call, getattr(reply, "tool_calls", ()))
    if step.target is None:
        return {}
    if (grader := step.grader) is None or grader.name == "exact":
        return standard_checks(_is_exact(reply, step.target, grader), reply)
    return standard_checks(_is_right(grader, reply, step.target, step), relabelled(reply))


def _call_checks(right: Mapping[str, Any], calls: Sequence[ToolCall]) -> Checks:
    """The right call is among those made; some call was made; the right call was the only one."""
    made = any(
        call.name == right["name"] and matches(encode_arguments(call), right["arguments"]) for call in calls
    )
    return {"answer": made, "format": bool(calls), "strict": made and len(calls) == 1}


def _is_structured(target: object) -> bool:
    return isinstance(target, Mapping | list | tuple) and not isinstance(target, AnyOf)


def _has_lines(target: object) -> bool:
    return isinstance(target, str) and "\n" in target.strip()


def _is_exact(reply: str, target: object, grader: Grader | None) -> bool:
    if isinstance(target, AnyOf):
        return any(_is_exact(reply, each, grader) for each in (*target, list(target)))
    if _has_lines(target):
        return equal(whole_answer(reply, any_case=True), target)
    given = structure_in(reply) if _is_structured(target) else answer_in(reply)
    if given is None and grader is not None:
        given = parse_cell(answer_in(reply))
    return matches(given, target, partial(_same, grader) if grader else equal)


def _is_right(grader: Grader, reply: str, target: object, step: Step) -> bool:
    if isinstance(target, AnyOf):
        return any(_is_right(grader, reply, each, step) for each in (*target, list(target)))
    if _is_structured(target):
        return matches(_structure(reply, target), target, partial(_same, grader))
    if _has_lines(target) and _same(grader, whole_answer(reply, any_case=True), target):
        return True
    text, marked = _stated(reply)
    if letter := _letter_of(target, step.options):
        return option_chosen(text, step.options, grader.decimal_mark) == letter
    wanted = lenient.bare(as_text(target))
    if lenient.units_differ(text, wanted, grader.decimal_mark):
        return False
    plain = lenient.without_dressing(wanted)
    renames = re.match(r"[a-z] ?=", wanted) and re.match(r"[a-z] ?=", text) and text[0] != wanted[0]
    is_enough = plain != wanted and re.match(r"[-\d.(\[\\]", plain) and not renames
    forms = [target, plain] if is_enough else [target]
    return any(
        _same(grader, text, form) or _same(grader, _reduced(text, marked, form, step.input), form)
        for form in forms
    )


def _same(grader: Grader, given: object, target: object) -> bool:
    """Of two values that are neither objects nor lists."""
    mark = grader.decimal_mark
    said, wanted = lenient.bare(as_text(given)), lenient.bare(as_text(target))
    meant = lenient.meaning(wanted, mark if isinstance(target, str) else ".")
    # A model may write a point where the file has a comma.
    meanings = {lenient.meaning(said, mark), lenient.meaning(said, ".")}
    is_local = mark == "," and lenient.number(wanted) is not None
    if lenient.is_code(wanted):
        return (as_text(given).strip() if grader.name == "exact" else said) == wanted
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


def _stated(reply: str) -> tuple[str, bool]:
    """The answer as `bare` text, and whether the reply marked it as that."""
    if "{" in reply and isinstance(found := structure_in(reply), dict) and found:
        values = list(without_remarks(found).values())
        if len(values) == 1 or "answer" in found:
            return lenient.bare(as_text(found.get("answer", values[0]))), True
    marked = conclusion(reply)
    return lenient.bare(reply if marked is None else marked), marked is not None


def _reduced(text: str, marked: bool, target: object, asked: str) -> str:
    """Without the words around it. Only the target's kind is used, never its value."""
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


def _letter_of(target: object, options: Sequence[str]) -> str | None:
    """Where the target is an option's letter."""
    if not isinstance(target, str):
        return None
    letters = target.strip().removeprefix("\\text{").strip("(){}")
    is_letter = letters.isascii() and letters.isalpha() and letters.isupper()
    return letters if is_letter and (options or (len(letters) == 1 and letters not in "YN")) else None


def _structure(reply: str, target: object) -> object:
    """A list may also be given as items with commas between them."""
    if isinstance(target, Mapping):
        return structure_near(reply)
    listed = structure_near(reply, "[]")
    return listed if listed is not None else [item.strip() for item in _stated(reply)[0].split(",")]


def answer_of(step: Step, reply: str) -> str | None:
    """Return the reply's whole answer, as the user gets it, or None if the reply is malformed."""
    if step.answer is not None:
        return step.answer(reply)
    if (calls := getattr(reply, "tool_calls", ())) or step.call is not None:
        shown = (
            f"{call.name} {json.dumps(encode_arguments(call), sort_keys=True, ensure_ascii=False)}"
            for call in calls
        )
        return "\n".join(sorted(shown)) or None
    grader, target = step.grader, step.target
    is_strict = grader is None or grader.name == "exact"
    if _is_structured(target):
        structure = structure_in(reply) if is_strict else _structure(reply, target)
        return None if structure is None else json.dumps(structure, sort_keys=True, ensure_ascii=False)
    whole = whole_answer(reply, any_case=target is not None or bool(step.options))
    if grader is None:
        return whole or None
    fields = _object_in(grader, reply) if target is None else None
    if fields is not None and (grader.fields or is_one_structure(whole)):
        return json.dumps(fields, ensure_ascii=False)
    if is_strict:
        return whole or None
    if step.options and (letter := option_chosen(_stated(reply)[0], step.options, grader.decimal_mark)):
        return letter
    # With no target to say that a short answer is wanted, nothing but a label may cut a reply down.
    if target is None or grader.name not in COMPARISONS or _has_lines(target):
        return whole or None
    labelled = after_label(relabelled(reply), any_case=True) or ""
    marked = conclusion(reply)
    runs_on = "\n" in labelled and marked == answer_line(relabelled(reply)) and not boxed(labelled)
    return (labelled if runs_on else marked) or whole or None


def _object_in(grader: Grader, reply: str) -> Mapping[str, object] | None:
    if "{" not in reply:
        return None
    found = structure_near(reply) if grader.fields and grader.name != "exact" else structure_in(reply)
    return found if isinstance(found, dict) else None


def ballot_of(step: Step, reply: str, *, whole: bool = True) -> Hashable | None:
    """What the grader looks at, in a form that is equal for equal answers. None for a malformed reply.

    Without `whole`, only the first line of free text counts.
    """
    grader, target = step.grader, step.target
    if grader is None or step.answer or step.call or bool(getattr(reply, "tool_calls", ())):
        is_call = step.call is not None or bool(getattr(reply, "tool_calls", ()))
        is_text = not (is_call or step.answer or _is_structured(target))
        is_a_line = is_text and (not whole or (target is not None and not _has_lines(target)))
        answer = (answer_in(reply) or None) if is_a_line else answer_of(step, reply)
        return None if answer is None else comparable(answer)
    is_exact = grader.name == "exact"
    if _is_structured(target):
        return _graded_part(grader, structure_in(reply) if is_exact else _structure(reply, target), target)
    if whole and (free := _free_text(step, grader, reply)) is not None:
        return comparable(free) if is_exact else lenient.meaning(lenient.bare(free), grader.decimal_mark)
    if target is None and (found := _object_in(grader, reply)) is not None:
        named = {name: value for name, value in found.items() if name.casefold() in grader.fields}
        return _graded_part(grader, named or without_remarks(found), None)
    if is_exact:
        answer = answer_in(reply)
        return comparable(answer) if answer and not (target is None and grader.fields) else None
    text, marked = _stated(reply)
    if not text or (target is None and grader.fields):
        return None
    target = target[0] if isinstance(target, AnyOf) else target
    if step.options or _letter_of(target, ()):
        return option_chosen(text, step.options, grader.decimal_mark)
    kind = None if target is None else lenient.without_dressing(lenient.bare(as_text(target)))
    return lenient.meaning(_reduced(text, marked, kind, step.input), grader.decimal_mark)


def _free_text(step: Step, grader: Grader, reply: str) -> str | None:
    """Return the whole answer if a vote must compare all of it, as no target says which part matters."""
    has_short_target = step.target is not None and grader.name in COMPARISONS and not _has_lines(step.target)
    if has_short_target or step.options or (step.target is None and grader.fields):
        return None
    whole = whole_answer(reply, any_case=step.target is not None)
    if _object_in(grader, reply) is not None:
        # Words may introduce an object in a code fence.
        return (
            None if is_one_structure(whole[max(0, whole.find("```")) :]) or is_one_structure(whole) else whole
        )
    if "\n" in whole:
        is_working = after_label(reply, any_case=False) is None and ends_with_conclusion(reply)
        return None if is_working else whole
    text, _ = _stated(reply)
    return whole if lenient.is_explained(text) and " " in lenient.gist(text, step.input) else None


def _graded_part(grader: Grader, given: object, shape: object) -> Hashable | None:
    """The fields that `shape` has, or all where it is None. None if one is missing."""
    if isinstance(given, Mapping):
        fields = {str(name).casefold(): value for name, value in given.items()}
        wanted = shape if isinstance(shape, Mapping) else dict.fromkeys(fields)
        shapes = sorted((str(name).casefold(), name) for name in wanted)
        if any(name not in fields for name, _ in shapes):
            return None
        return tuple((name, _graded_part(grader, fields[name], wanted[own])) for name, own in shapes)
    if isinstance(given, list) and not isinstance(shape, Mapping):
        item = shape[0] if isinstance(shape, list | tuple) and shape else None
        return tuple(_graded_part(grader, each, item) for each in given)
    if _is_structured(shape):
        return None
    if grader.name == "exact":
        return comparable(given)
    return lenient.meaning(
        lenient.bare(as_text(given)), grader.decimal_mark if isinstance(given, str) else "."
    )


def same_ballot(grader: Grader | None, one: Hashable, other: Hashable) -> bool:
    """Under the fuzzy grader, answers that are nearly the same vote together."""
    if one == other or grader is None or grader.name != "fuzzy":
        return one == other
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(partial(same_ballot, grader), one, other))
    return isinstance(one, str) and isinstance(other, str) and fuzzy.alike(one, other)


def samples(step: Step) -> tuple[str, str]:
    """A right and a wrong reply, for the simulator."""
    if step.call is not None and not step.samples:
        return call_of(step.call).line, ToolCall("", step.call["name"] + "_by_mistake").line
    target = step.target[0] if isinstance(step.target, AnyOf) else step.target
    return step.samples or (f"ANSWER: {as_text(target)}", "ANSWER: (a simulated mistake)")
