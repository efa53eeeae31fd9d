"""The forecast for a policy that someone names: that of the nearest design that was measured."""

import math
from dataclasses import replace

import numpy as np
from msgspec import structs

from handofftax.core.errors import CannotFinish
from handofftax.core.policy import Policy
from handofftax.inference.plan import thresholds
from handofftax.inference.plan.designs import Designs, considered_handoffs, equal_steps, steps_within
from handofftax.inference.plan.goal import Goal
from handofftax.inference.plan.results import Option
from handofftax.inference.profile import Profile

_UNFORECAST = ("note_prompt", "note_model", "keep_recent", "votes", "ahead_by", "verify", "batch", "thinking")


def designs_for(profile: Profile, policy: Policy, goal: Goal) -> Designs:
    """With the policy's own chunk or threshold, and the nearest note length that has a tax."""
    limit, recorded = policy.compact_at_tokens, thresholds.applies(profile, goal) and not policy.chunk
    first = policy.chunk or (max(1, steps_within(profile, limit)) if limit else goal.depth)
    if recorded and not limit:
        return thresholds.replayed(profile, goal)
    if first >= goal.depth and not recorded:
        return Designs.single(profile, goal)
    handoffs = considered_handoffs(profile, replace(goal, note_tokens=None))
    if not handoffs:
        raise CannotFinish("No handoff has been measured, so a chain cannot be forecast.", "too_little_data")
    wanted = _allowance(policy)
    handoff = min(handoffs, key=lambda known: abs(math.log1p(known.note_tokens) - math.log1p(wanted)))
    if recorded:
        return thresholds.replayed(profile, goal, handoff, [limit])
    designs = Designs(profile, goal, np.array([first]), handoff)
    if policy.chunk or not limit:
        return designs
    # On equal steps every later agent does as the second does, so two handoffs tell all.
    longest = (2 * limit + handoff.note_tokens + abs(handoff.added_tokens)) / profile.step_tokens + 3
    run = equal_steps(profile).run(int(2 * min(longest, goal.depth)))
    replay = run.replay(Policy(compact_at_tokens=limit, note_tokens=handoff.note_tokens), designs.carryover)
    first, second = [*np.flatnonzero(replay.handoffs).tolist(), 2 * goal.depth, 3 * goal.depth][:2]
    if first >= goal.depth:
        return Designs.single(profile, goal)
    return Designs(profile, goal, np.array([second - first]), handoff, first=first)


def forecast_nearest(profile: Profile, policy: Policy, goal: Goal) -> Option:
    """Where the policy departs from what was measured, `approximate` says how."""
    designs = designs_for(profile, policy, goal)
    option = designs.options[0]
    modelled = option.policy
    names = _UNFORECAST if designs.handoff else _UNFORECAST[3:]
    differing = [name for name in names if getattr(policy, name) != getattr(modelled, name)]
    if designs.handoff and policy.handoff != modelled.handoff:
        differing.insert(0, "strategy")
    gaps = [f"it ignores the policy's {', '.join(differing)}"] if differing else []
    if designs.handoff and modelled.note_tokens != _allowance(policy):
        gaps.append(f"it uses the tax measured at note_tokens {modelled.note_tokens}")
    approximate = f"This policy was not measured as it stands: {' and '.join(gaps)}." if gaps else None
    return structs.replace(option, policy=policy, approximate=approximate)


def _allowance(policy: Policy) -> int:
    return 0 if policy.handoff == "reset" else policy.note_tokens
