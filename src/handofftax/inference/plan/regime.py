"""For exact numbers: the regime that they are in (Section 8.3), and what would change the answer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from handofftax.inference.plan.choice import beats
from handofftax.inference.plan.designs import Designs, sketched
from handofftax.inference.plan.goal import Goal
from handofftax.inference.plan.results import Regime
from handofftax.inference.plan.search import spread
from handofftax.inference.profile import HandoffCost, Profile

_TAXES = (1e-7, 1e4)
_STEP_TOKENS = (1.0, 1e7)
_PRECISION = 1.002


def regime(best: Designs, *, wins: bool, crosses: bool) -> Regime:
    """`best` is the best chain, which `wins` at this depth, or at least `crosses` one agent at some depth."""
    assert best.handoff is not None
    profile, goal, handoff = sketched(best.profile), best.goal, best.handoff
    chunks = best.chunks if goal.chunks else np.union1d(best.chunks, spread(goal.depth, goal.depth - 1))
    chunks = np.union1d(chunks, [chunk for chunk in goal.chunks or () if chunk < goal.depth]).astype(np.int64)

    def chain_wins(profile: Profile, handoff: HandoffCost) -> bool:
        chain = Designs(profile, goal, chunks, handoff)
        return bool(beats(chain.merit.max(), Designs.single(profile, goal).merit[0]))

    tax = float(handoff.tax[0])
    step = profile.step_tokens
    return Regime(
        name=_name(profile, goal, int(best.chunks[0]), wins=wins, crosses=crosses),  # type: ignore[arg-type]
        break_even_tax=_flip(
            lambda tax: chain_wins(profile, replace(handoff, tax=np.array([tax]))),
            max(tax, _TAXES[0]),
            _TAXES[wins],
        ),
        break_even_step_tokens=_flip(
            lambda step: chain_wins(replace(profile, step_tokens=step), handoff),
            max(step, _STEP_TOKENS[0]),
            _STEP_TOKENS[not wins],
        ),
    )


def _name(profile: Profile, goal: Goal, chunk: int, *, wins: bool, crosses: bool) -> str:
    if not Designs.single(profile, goal).fits[0]:
        return "window"
    loads = profile.base_tokens + profile.step_tokens * np.linspace(1, goal.depth, 200)
    rise = np.ravel(profile.curve(loads) - profile.curve(loads[:1]))
    if rise.max() <= 0:
        return "falling" if rise.min() < 0 else "flat"
    if wins:
        return "steep" if chunk == 1 and not goal.chunks else "rising"
    return "shallow" if crosses else "costly"


def _flip(answer: Callable[[float], bool], start: float, limit: float) -> float | None:
    """The value nearest to `start`, on the way to `limit`, at which the answer changes."""
    before = answer(start)
    way = np.geomspace(start, limit, 2 + int(abs(np.log(limit / start))))
    changed = next((n for n in range(1, len(way)) if answer(way[n]) != before), None)
    if changed is None:
        return None
    same, other = way[changed - 1], way[changed]
    while max(same / other, other / same) > _PRECISION:
        middle = np.sqrt(same * other)
        same, other = (middle, other) if answer(middle) == before else (same, middle)
    return float(f"{np.sqrt(same * other):.3g}")
