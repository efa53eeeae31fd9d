"""The stops of the page's two controls. The planner answers each one here, so the page computes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from handofftax.app.report.page.answer import Answer
from handofftax.inference.plan import Plan
from handofftax.inference.plan.goal import MAX_DEPTH

_ROUND = [multiple * 10**power for power in range(13) for multiple in (1, 2, 5)]
_NEAR = 1.2
"""A round number this close to the plan's own gives way to it."""


@dataclass(frozen=True)
class Control:
    stops: Sequence[int]
    start: int
    """The place of the plan's own value among the stops."""

    @classmethod
    def around(cls, own: int, each_way: int, least: int, most: int) -> Control:
        lower = [stop for stop in _ROUND if least <= stop <= own / _NEAR][-each_way:]
        higher = [stop for stop in _ROUND if own * _NEAR <= stop <= most][:each_way]
        return cls([*lower, own, *higher], len(lower))


@dataclass(frozen=True)
class Controls:
    depth: Control
    step_tokens: Control
    answers: dict[tuple[int, int], Answer]
    """By depth and tokens per step."""


def controls(plan: Plan, own: Answer, answer_for: Callable[[dict[str, int]], Answer]) -> Controls:
    """`own` is the plan's answer, and `answer_for` gives the one under other options."""
    own_depth, own_step = plan.goal.depth, round(plan.profile.step_tokens)
    fewer = bool(plan.profile.probes)  # each of their plans takes several times as long
    depths = Control.around(own_depth, 3 - fewer, least=2, most=MAX_DEPTH)
    steps = Control.around(own_step, 2 - fewer, least=1, most=_ROUND[-1])
    answers = {}
    for depth, step in product(depths.stops, steps.stops):
        # The measured step is no whole number, so its own stop leaves it alone.
        changes = {"depth": depth} if step == own_step else {"depth": depth, "step_tokens": step}
        answers[depth, step] = own if (depth, step) == (own_depth, own_step) else answer_for(changes)
    return Controls(depths, steps, answers)
