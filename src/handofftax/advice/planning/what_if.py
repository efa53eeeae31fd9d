"""What was not measured as it stands: other sizes, a stated tax, or a policy near one that was."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
from msgspec import structs

from handofftax.advice.goal import MAX_DEPTH, MAX_TOKENS, Goal
from handofftax.advice.planning import thresholds
from handofftax.advice.planning.branches import BranchJob, branch_designs, job_of
from handofftax.advice.planning.designs import Designs, considered_handoffs, equal_steps, steps_within
from handofftax.advice.profile import HandoffCost, Profile
from handofftax.advice.results import Option
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.policy import DEFAULT_NOTE_TOKENS, Policy

_UNFORECAST = ("note_prompt", "note_model", "keep_recent", "votes", "ahead_by", "verify", "batch", "thinking")


def what_if(
    profile: Profile,
    *,
    base_tokens: float | None = None,
    step_tokens: float | None = None,
    tax: float | None = None,
    note_tokens: Sequence[int] | None = None,
) -> Profile:
    """Return the profile with some numbers changed.

    A stated `tax` is paid at every handoff, for each of `note_tokens`, or else for each known length.
    """
    caveats = []
    if base_tokens is not None or step_tokens is not None:
        base = profile.base_tokens if base_tokens is None else _amount("base_tokens", base_tokens, 0)
        step = profile.step_tokens if step_tokens is None else _amount("step_tokens", step_tokens, 1e-6)
        message = (
            f"This was measured at {profile.base_tokens:,.0f} base tokens and {profile.step_tokens:,.0f} a "
            f"step. The plan for {base:,.0f} and {step:,.0f} assumes that curve and tax carry over."
        )
        caveats.append(Caveat("resized", message))
        profile = profile.changed(base_tokens=base, step_tokens=step, recorded=None, whole_runs=None)
    if tax is not None:
        draws = np.full(profile.draws, _amount("tax", tax, -MAX_TOKENS))
        known = {handoff.note_tokens: handoff for handoff in profile.handoffs}
        stated = tuple(
            replace(known[size], tax=draws, note_loss=None, shape=None, due=())
            if size in known
            else HandoffCost.stated(size, draws)
            for size in sorted(set(note_tokens or known or (DEFAULT_NOTE_TOKENS,)))
        )
        profile = profile.changed(handoffs=stated, whole_runs=None)
    return profile if profile.method == "exact" else replace(profile, caveats=(*profile.caveats, *caveats))


def widened(profile: Profile, goal: Goal, width: int, depth: int | None) -> tuple[Profile, Goal]:
    """Return both for a job of `width` branches of `depth` steps, and one step that merges them.

    With no `depth`, the branches are as long as those measured, or else as the whole job was. If that gives
    the very job that was measured, nothing changes.
    """
    measured = job_of(profile, replace(goal, depth=profile.branches.depth)) if profile.branches else None
    depth = depth or (measured.longest.steps if measured else goal.depth)
    if (steps := width * depth + 1) > MAX_DEPTH:
        raise BadInput(f"{width:,} branches of {depth:,} steps come to more than {MAX_DEPTH:,} steps.")
    if measured == BranchJob.uniform(width, depth):
        return profile, replace(goal, depth=steps)
    # A last step that is hard, or that misses what notes have dropped, is still the last step.
    stretches = tuple(
        replace(each, depth=steps) if each.counted == "from the end" else each for each in profile.stretches
    )
    inner = profile.before_errors and widened(profile.before_errors, goal, width, depth)[0]
    changed = replace(profile, stretches=stretches, recorded=None, before_errors=inner)
    return changed, replace(goal, depth=steps, width=width)


def _amount(name: str, value: float, least: float) -> float:
    if not (isinstance(value, Real) and least <= value <= MAX_TOKENS):
        bound = "" if least < 0 else " above 0" if least else " of at least 0"
        raise BadInput(f"{name} must be a finite number{bound}, not {value!r}.")
    return float(value)


def designs_for(profile: Profile, policy: Policy, goal: Goal) -> Designs:
    """Return the design with the policy's own chunk or threshold, and the nearest note length with a tax."""
    limit, recorded = policy.compact_at_tokens, thresholds.applies(profile, goal, by_chunk=bool(policy.chunk))
    first = policy.chunk or (max(1, steps_within(profile, limit)) if limit else goal.depth)
    if policy.branches and (job := job_of(profile, goal)):
        handoff = _nearest_handoff(profile, policy, goal) if first < job.longest.steps else None
        return branch_designs(profile, goal, job, first, handoff)
    if recorded and (not policy.hands_off or (policy.chunk or 0) >= goal.depth):
        return thresholds.replayed(profile, goal)
    if first >= goal.depth and not recorded:
        return Designs.single(profile, goal)
    handoff = _nearest_handoff(profile, policy, goal)
    if recorded:
        return thresholds.replayed(
            profile, goal, handoff, [policy.chunk or limit], counts_steps=bool(policy.chunk)
        )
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


def _nearest_handoff(profile: Profile, policy: Policy, goal: Goal) -> HandoffCost:
    handoffs = considered_handoffs(profile, replace(goal, note_tokens=None))
    if not handoffs:
        raise CannotFinish("No handoff has been measured, so a chain cannot be forecast.", "too_little_data")
    wanted = _allowance(policy)
    return min(handoffs, key=lambda known: abs(math.log1p(known.note_tokens) - math.log1p(wanted)))


def forecast_nearest(profile: Profile, policy: Policy, goal: Goal) -> Option:
    """Forecast the measured design nearest to a policy. Where the two differ, `approximate` says how."""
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
