"""Whether an episode's steps need anything from each other, judged from their inputs and right answers."""

import re
from collections.abc import Sequence
from decimal import Decimal

from handofftax.core.handoff.substance import terms
from handofftax.tasks import grading
from handofftax.tasks.base import Episode

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def needs_no_earlier_fact(episode: Episode) -> bool:
    """Return whether a note that holds nothing can be right for this episode.

    That takes steps that are known in advance and have right answers, so that a mistaken guess is measured
    as a loss. A step whose answer is not in its own input or in the instructions points to earlier steps if
    its answer was given in one, if it continues a running total, or if the same input had another answer
    before. Each can happen by chance, so most of such steps must do so.
    """
    if episode.note or not isinstance(episode.steps, Sequence):
        return False
    instructions = terms(episode.system or "")
    earlier: set[str] = set()
    answers: dict[str, str] = {}
    last = ""
    points_back = []
    for step in episode.steps:
        given = terms(step.input)
        if (target := step.call["arguments"] if step.call else step.target) is not None:
            answer = grading.as_text(
                list(target.values()) if isinstance(target, dict) else target, ascii=False
            )
            changed = answers.setdefault(step.input, answer) != answer
            if (missing := terms(answer) - given - instructions) or changed:
                points_back.append(changed or missing <= earlier or _continues(last, step.input, answer))
            last = answer
        earlier |= given | terms(step.result if isinstance(step.result, str) else "")
    return bool(answers) and 2 * sum(points_back) < max(len(points_back), 1)


def _continues(last: str, given: str, answer: str) -> bool:
    """Return whether the answer differs from the last one by a number in the input."""
    if not (_NUMBER.fullmatch(last) and _NUMBER.fullmatch(answer)):
        return False
    change = abs(Decimal(answer) - Decimal(last))
    return any(abs(Decimal(number)) == change for number in _NUMBER.findall(given))
