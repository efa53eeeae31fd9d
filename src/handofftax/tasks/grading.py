"""The default grader: the last `ANSWER:` line, or else the whole reply, against the target."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

from handofftax.core.calls import Checks
from handofftax.core.messages import ToolCall
from handofftax.core.wire.content import encode_arguments
from handofftax.tasks.base import Step
from handofftax.tasks.tools import call_of

_LABEL = re.compile(r"^[ \t>#*_`-]*answer[*_` \t]*:(?:[*_]+(?=\s))?|\bANSWER:", re.MULTILINE | re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d*)?(?:e[-+]?\d{1,4})?", re.ASCII)
_FENCE = re.compile(r"```\w*\s*(.*?)```", re.DOTALL)
_EMPHASIS = re.compile(r"(\*\*|`)(.+)\1")


def _after_label(reply: str) -> str | None:
    labels = list(_LABEL.finditer(reply))
    return reply[labels[-1].end() :].strip() if labels else None


# Each of a step's checks reads the same reply.
@lru_cache(maxsize=8)
def answer_line(reply: str) -> str | None:
    """What follows the last `ANSWER:`, up to the end of its line."""
    rest = _after_label(reply)
    if rest is None:
        return None
    line = rest.partition("\n")[0].strip()
    if emphasised := _EMPHASIS.fullmatch(line):
        return emphasised[2]
    # `**ANSWER: 3**` leaves its closing half behind.
    return line.removesuffix("**") if line.count("**") == 1 else line


def answer_in(reply: str) -> str:
    line = answer_line(reply)
    return reply.strip() if line is None else line


@lru_cache(maxsize=8)
def as_number(text: str) -> Decimal | None:
    text = text.strip().lower().replace("−", "-")
    if not _NUMBER.fullmatch(text):
        return None
    try:
        return Decimal(text.replace(",", ""))
    except InvalidOperation:
        return None


def as_integer(text: str) -> int | None:
    number = as_number(text)
    return int(number) if number is not None and abs(number) < 10**15 and number % 1 == 0 else None


def integer_answer(read: Callable[[str], int | None], reply: str) -> str | None:
    """With `read` bound, a step's `answer`."""
    stated = read(reply)
    return None if stated is None else str(stated)


def matches(given: object, target: object) -> bool:
    """Equal but for case and outer spaces; numbers as numbers, objects field by field, lists in order."""
    if isinstance(target, Mapping):
        if not isinstance(given, Mapping):
            return False
        fields = {str(name).casefold(): value for name, value in given.items()}
        return all(
            str(name).casefold() in fields and matches(fields[str(name).casefold()], value)
            for name, value in target.items()
        )
    if isinstance(target, list | tuple):
        return isinstance(given, list) and len(given) == len(target) and all(map(matches, given, target))
    return _comparable(given) == _comparable(target)


def _comparable(value: object) -> Decimal | str:
    text = as_text(value)
    number = as_number(text)
    return text.strip().casefold() if number is None else number


def as_text(value: object) -> str:
    return json.dumps(value) if value is None or isinstance(value, Mapping | list | tuple) else str(value)


def _structure_in(reply: str) -> object:
    text = _after_label(reply) or reply
    if fenced := _FENCE.search(text):
        text = fenced[1]
    try:
        return json.JSONDecoder().raw_decode(text.strip().lstrip("`*"))[0]
    except (ValueError, RecursionError):
        return None


def _is_structured(target: object) -> bool:
    return isinstance(target, Mapping | list | tuple)


def standard_checks(right: bool, reply: str) -> dict[str, bool | None]:
    formatted = answer_line(reply) is not None
    return {"answer": right, "format": formatted, "strict": right and formatted}


def grade(step: Step, reply: str) -> Checks:
    """The step's named checks; none for a step that runs ungraded."""
    if step.grade is not None:
        verdict = step.grade(reply)
        if isinstance(verdict, Mapping):
            return {name: None if passed is None else bool(passed) for name, passed in verdict.items()}
        return standard_checks(bool(verdict), reply)
    if step.call is not None:
        return _call_checks(step.call, getattr(reply, "tool_calls", ()))
    if step.target is None:
        return {}
    given = _structure_in(reply) if _is_structured(step.target) else answer_in(reply)
    return standard_checks(matches(given, step.target), reply)


def _call_checks(right: Mapping[str, Any], calls: Sequence[ToolCall]) -> Checks:
    """The right call is among those made; some call was made; the right call was the only one."""
    made = any(
        call.name == right["name"] and matches(encode_arguments(call), right["arguments"]) for call in calls
    )
    return {"answer": made, "format": bool(calls), "strict": made and len(calls) == 1}


def answer_of(step: Step, reply: str) -> str | None:
    """The reply's answer as it is shown to the user, or None if the reply is malformed."""
    if step.answer is not None:
        return step.answer(reply)
    if (calls := getattr(reply, "tool_calls", ())) or step.call is not None:
        shown = (
            f"{call.name} {json.dumps(encode_arguments(call), sort_keys=True, ensure_ascii=False)}"
            for call in calls
        )
        return "\n".join(sorted(shown)) or None
    if _is_structured(step.target):
        structure = _structure_in(reply)
        return None if structure is None else json.dumps(structure, sort_keys=True, ensure_ascii=False)
    return answer_in(reply) or None


def samples(step: Step) -> tuple[str, str]:
    """A right and a wrong reply, for the simulator."""
    if step.call is not None and not step.samples:
        return call_of(step.call).line, ToolCall("", step.call["name"] + "_by_mistake").line
    return step.samples or (f"ANSWER: {as_text(step.target)}", "ANSWER: (a simulated mistake)")
