"""A reply against its step: the checks that it passes, the answer that it shows, and what it votes for.

A step with no `grader` is compared exactly and votes with its whole answer. Such are the steps of built-in
tasks, and of a study that began before there were graders.
"""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from handofftax.core.answers import after_label, as_text, calls_as_answer, comparable, whole_answer
from handofftax.core.calls import Checks
from handofftax.core.messages import ToolCall
from handofftax.core.wire.content import encode_arguments
from handofftax.tasks.base import Step
from handofftax.tasks.grader import COMPARISONS, AnyOf, Grader, SetOf
from handofftax.tasks.grading import lenient
from handofftax.tasks.grading.exact import as_integer, matches
from handofftax.tasks.grading.options import option_chosen
from handofftax.tasks.grading.replies import (
    answer_in,
    answer_line,
    boxed,
    conclusion,
    ends_with_conclusion,
    is_one_structure,
    relabelled,
    structure_in,
    structure_near,
    without_remarks,
)
from handofftax.tasks.grading.values import (
    has_lines,
    is_structured,
    letter_of,
    reduced,
    same_ballot,
    stated_answer,
    structure_of,
)
from handofftax.tasks.grading.verdicts import SIMULATED_MISTAKE, is_exact_match, verdict_on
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
    "is_undecided",
    "matches",
    "same_ballot",
    "samples",
    "standard_checks",
]


def integer_answer(read: Callable[[str], int | None], reply: str) -> str | None:
    """Return the integer that `read` finds, as text. With `read` bound, this serves as a step's `answer`."""
    stated = read(reply)
    return None if stated is None else str(stated)


def standard_checks(right: bool | None, reply: str) -> dict[str, bool | None]:
    formatted = answer_line(reply) is not None
    return {"answer": right, "format": formatted, "strict": right and formatted}


def is_undecided(checks: Checks) -> bool:
    """Return whether the grader could not tell, which is not the same as a check that does not apply."""
    return checks.keys() == {"answer", "format", "strict"} and checks["answer"] is None


def grade(step: Step, reply: str) -> Checks:
    """Return the step's named checks, if it has a grade. `answer` is None where it cannot be told."""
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
        return standard_checks(is_exact_match(reply, step.target, step), reply)
    return standard_checks(verdict_on(grader, reply, step.target, step), relabelled(reply))


def _call_checks(right: Mapping[str, Any], calls: Sequence[ToolCall]) -> Checks:
    """Check that the right call was made, that any call was made, and that it was the only one."""
    made = any(
        call.name == right["name"] and matches(encode_arguments(call), right["arguments"]) for call in calls
    )
    return {"answer": made, "format": bool(calls), "strict": made and len(calls) == 1}


def answer_of(step: Step, reply: str) -> str | None:
    """Return the reply's whole answer, as the user gets it, or None if the reply is malformed."""
    if step.answer is not None:
        return step.answer(reply)
    if (calls := getattr(reply, "tool_calls", ())) or step.call is not None:
        return calls_as_answer(calls) or None
    grader, target = step.grader, step.target
    is_strict = grader is None or grader.name == "exact"
    if is_structured(target):
        structure = structure_in(reply) if is_strict else structure_of(reply, target)
        return None if structure is None else json.dumps(structure, sort_keys=True, ensure_ascii=False)
    whole = whole_answer(reply, any_case=target is not None or bool(step.options))
    if grader is None:
        return whole or None
    fields = _object_in(grader, reply) if target is None else None
    if fields is not None and (grader.fields or is_one_structure(whole)):
        return json.dumps(fields, ensure_ascii=False)
    if is_strict:
        return whole or None
    if step.options and (letter := option_chosen(stated_answer(reply)[0], step.options, grader.decimal_mark)):
        return letter
    # With no target to say that a short answer is wanted, nothing but a label may cut a reply down.
    if target is None or grader.name not in COMPARISONS or has_lines(target):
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
    """Return what the grader looks at, in a form that is equal for equal answers, or None if the reply is
    malformed.

    Without `whole`, only the first line of free text counts.
    """
    grader, target = step.grader, step.target
    if grader is None or step.answer or step.call or bool(getattr(reply, "tool_calls", ())):
        is_call = step.call is not None or bool(getattr(reply, "tool_calls", ()))
        is_text = not (is_call or step.answer or is_structured(target))
        is_a_line = is_text and (not whole or (target is not None and not has_lines(target)))
        answer = (answer_in(reply) or None) if is_a_line else answer_of(step, reply)
        return None if answer is None else comparable(answer)
    is_exact = grader.name == "exact"
    if is_structured(target):
        return _graded_part(grader, structure_in(reply) if is_exact else structure_of(reply, target), target)
    if whole and (free := _free_text(step, grader, reply)) is not None:
        return comparable(free) if is_exact else lenient.meaning(lenient.bare(free), grader.decimal_mark)
    if target is None and (found := _object_in(grader, reply)) is not None:
        named = {name: value for name, value in found.items() if name.casefold() in grader.fields}
        return _graded_part(grader, named or without_remarks(found), None)
    if is_exact:
        answer = answer_in(reply)
        return comparable(answer) if answer and not (target is None and grader.fields) else None
    text, marked = stated_answer(reply)
    if not text or (target is None and grader.fields):
        return None
    target = target[0] if isinstance(target, AnyOf) else target
    if step.options or letter_of(target, ()):
        return option_chosen(text, step.options, grader.decimal_mark)
    kind = None if target is None else lenient.without_dressing(lenient.bare(as_text(target)))
    return lenient.meaning(reduced(text, marked, kind, step.input), grader.decimal_mark)


def _free_text(step: Step, grader: Grader, reply: str) -> str | None:
    """Return the whole answer if a vote must compare all of it, as no target says which part matters."""
    has_short_target = step.target is not None and grader.name in COMPARISONS and not has_lines(step.target)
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
    text, _ = stated_answer(reply)
    return whole if lenient.is_explained(text) and " " in lenient.gist(text, step.input) else None


def _graded_part(grader: Grader, given: object, shape: object) -> Hashable | None:
    """Return the fields that `shape` has, or all where it is None. The result is None if one is missing."""
    if isinstance(given, Mapping):
        fields = {str(name).casefold(): value for name, value in given.items()}
        wanted = shape if isinstance(shape, Mapping) else dict.fromkeys(fields)
        shapes = sorted((str(name).casefold(), name) for name in wanted)
        if any(name not in fields for name, _ in shapes):
            return None
        return tuple((name, _graded_part(grader, fields[name], wanted[own])) for name, own in shapes)
    if isinstance(given, list) and not isinstance(shape, Mapping):
        item = shape[0] if isinstance(shape, list | tuple) and shape else None
        items = [_graded_part(grader, each, item) for each in given]
        return tuple(sorted(set(items), key=str) if isinstance(shape, SetOf) else items)
    if is_structured(shape):
        return None
    if grader.name == "exact":
        return comparable(given)
    return lenient.meaning(
        lenient.bare(as_text(given)), grader.decimal_mark if isinstance(given, str) else "."
    )


def samples(step: Step) -> tuple[str, str]:
    """Return a right and a wrong reply, for the simulator."""
    if step.call is not None and not step.samples:
        return call_of(step.call).line, ToolCall("", step.call["name"] + "_by_mistake").line
    target = step.target[0] if isinstance(step.target, AnyOf) else step.target
    return step.samples or (f"ANSWER: {as_text(target)}", SIMULATED_MISTAKE)
