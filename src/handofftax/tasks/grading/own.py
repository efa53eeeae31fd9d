"""The user's own function as the grader."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from handofftax.core.calls import Checks
from handofftax.core.errors import BadInput
from handofftax.tasks.base import Step
from handofftax.tasks.grader import AnyOf, Grader
from handofftax.tasks.grading import answer_of, standard_checks

_OFFERED = ("reply", "target", "answer", "input", "row")


def own_grader(name: str, function: Callable[..., Any]) -> Grader:
    """Wrap the user's function as a grader.

    A parameter gets what its name says. Two of other names get the reply and the target.
    """
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise BadInput(f"The grader {name} must be a function, as in: def grade(reply, target).") from None
    names = {each.name for each in parameters}
    spare = (["reply"] if not names & {"reply", "answer"} else []) + (
        ["target"] if "target" not in names else []
    )
    placed: list[str] = []
    named: list[str] = []
    for each in parameters:
        is_needed = each.default is each.empty and each.kind != each.VAR_KEYWORD
        if each.name in _OFFERED:
            (placed if is_needed and each.kind != each.KEYWORD_ONLY else named).append(each.name)
        elif each.kind == each.VAR_POSITIONAL:
            placed += spare
        elif is_needed and spare and each.kind != each.KEYWORD_ONLY:
            placed.append(spare.pop(0))
        elif is_needed:
            raise BadInput(f"The grader {name} asks for {each.name!r}. It can have: {', '.join(_OFFERED)}.")
    if not {"reply", "answer"} & {*placed, *named}:
        raise BadInput(f"The grader {name} must take the reply, as in: def grade(reply, target).")

    def call(**offered: object) -> Any:
        return function(*(offered[each] for each in placed), **{each: offered[each] for each in named})

    return Grader(name=name, function=call, needs_target="target" in (*placed, *named))


def graded_by(grader: Grader, step: Step, row: Mapping[str, object]) -> Step:
    """Give a step this grader, unless it has its own way to be graded."""
    function = grader.function
    if function is None or step.grade or step.call or (step.target is None and grader.needs_target):
        return replace(step, grader=grader)
    target = list(step.target) if isinstance(step.target, AnyOf) else step.target
    plain = replace(step, grader=grader)

    def grade(reply: str) -> Checks:
        answer = answer_of(plain, reply) or ""
        verdict = function(reply=reply, answer=answer, target=target, input=step.input, row=row)
        if isinstance(verdict, Mapping):
            return {name: _passed(grader, each) for name, each in verdict.items()}
        return standard_checks(_passed(grader, verdict), reply)

    return replace(plain, grade=grade)


def _passed(grader: Grader, verdict: Any) -> bool | None:
    """Read a grader's verdict, refusing scores and text, since nearly any of those would count as a pass."""
    if isinstance(verdict, str) or (isinstance(verdict, int | float) and verdict not in (0, 1)):
        raise BadInput(
            f"The grader {grader.name} returned {verdict!r:.60}. Return True, False, or a dict of them.",
            "task",
        )
    return bool(verdict)
