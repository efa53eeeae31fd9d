"""What a user is looking for, the policies worth trying for it, and the choice among them."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from handofftax.core.policy import DEFAULT_NOTE_TOKENS, ONE_AGENT, Policy, Strategy
from handofftax.inference.estimate.outcomes.posterior import Posterior
from handofftax.inference.estimate.outcomes.runs import AgentRun
from handofftax.inference.estimate.outcomes.typical import TypicalRun
from handofftax.inference.plan.choice import Candidates, log_of
from handofftax.inference.profile import Flags, Floats

MOST_POLICIES = 100
_THRESHOLDS = 12
_THRESHOLDS_OF_MANY_SHAPES = 6
_LONG_NOTE = 3 * DEFAULT_NOTE_TOKENS
_FEWEST_STEPS = 3
_USUAL_SHARE_OF_WINDOW = 0.85


class Search(Struct, frozen=True, kw_only=True, omit_defaults=True):
    baseline: Policy = ONE_AGENT
    margin: float | None = None
    """In points. With one, the choice is the cheapest policy that is surely within it of the baseline."""
    objective: Literal["success", "cost-per-success"] = "success"
    policies: tuple[Policy, ...] = ()
    """The only ones to try, beside the baseline."""
    thresholds: tuple[int, ...] = ()
    chunks: tuple[int, ...] = ()
    note_tokens: tuple[int, ...] = ()
    strategies: tuple[Strategy, ...] = ()
    note_models: tuple[str, ...] = ()
    note_prompt: str | None = None
    keep_recent: int = 0
    window: int | None = None


def policies_to_try(search: Search, workload: TypicalRun, runs: Sequence[AgentRun]) -> tuple[Policy, ...]:
    """The baseline first. Thresholds that were tried stay, and more join them if runs prove longer."""
    if search.policies:
        return tuple(dict.fromkeys((search.baseline, *search.policies)))
    given = [(None, tokens) for tokens in search.thresholds] + [(chunk, None) for chunk in search.chunks]
    tried = {run.slot.policy for run in runs} - {search.baseline}
    thresholds = sorted({policy.compact_at_tokens for policy in tried if policy.compact_at_tokens})
    count = _THRESHOLDS if len(_shapes(search)) <= 2 else _THRESHOLDS_OF_MANY_SHAPES
    step = 1 + 1.7 / count  # Any closer to one that is there, and a threshold adds nothing.
    for tokens in _thresholds(search, workload, count):
        growth = tokens - workload.first_load
        if not any(growth / step < other - workload.first_load < growth * step for other in thresholds):
            thresholds.append(tokens)
    found = []
    for chunk, threshold in given or [(None, tokens) for tokens in sorted(thresholds)]:
        for shape in _shapes(search):
            policy = Policy(chunk=chunk, compact_at_tokens=threshold, keep_recent=search.keep_recent, **shape)
            if given or policy in tried or _has_room(policy, workload):
                found.append(policy)
    return tuple(dict.fromkeys((search.baseline, *found)))


def _shapes(search: Search) -> list[dict[str, Any]]:
    strategies = search.strategies or (("note",) if search.margin is None else ("note", "mask"))
    lengths = search.note_tokens or (DEFAULT_NOTE_TOKENS, _LONG_NOTE)
    shapes: list[dict[str, Any]] = [
        {"note_tokens": length, "note_model": model, "note_prompt": search.note_prompt}
        for length in lengths
        for model in (None, *search.note_models)
        if length and "note" in strategies
    ]
    if "reset" in strategies or 0 in lengths:
        shapes.append({"note_tokens": 0})
    if "mask" in strategies:
        shapes.append({"note_tokens": 0, "strategy": "mask"})
    return shapes


def _thresholds(search: Search, workload: TypicalRun, count: int) -> list[int]:
    """Evenly spread in the log of the growth that they allow, up to where few runs would reach one."""
    note = min(search.note_tokens or (DEFAULT_NOTE_TOKENS,))
    restart = workload.restart_load(Policy(note_tokens=note, keep_recent=search.keep_recent), workload.depth)
    low = restart + (_FEWEST_STEPS - 0.5) * workload.step_tokens
    high = workload.load_at(0.7 * workload.depths[-3])
    if search.window:
        high = min(high, _USUAL_SHARE_OF_WINDOW * search.window)
    growth = np.geomspace(low - workload.first_load, max(low, high) - workload.first_load, count)
    # Round figures, but fine enough to tell steps apart behind a long system prompt.
    units = [10 ** math.floor(math.log10(max(size / 5, 1))) for size in growth]
    rounded = (
        unit * math.ceil((workload.first_load + size) / unit)
        for size, unit in zip(growth, units, strict=True)
    )
    return sorted(set(rounded))


def _has_room(policy: Policy, workload: TypicalRun) -> bool:
    """Whether it fires on a typical run, and then leaves a few steps before it fires again."""
    assert policy.compact_at_tokens is not None
    restart = workload.restart_load(policy, workload.depth)
    fires = policy.compact_at_tokens < workload.load_at(workload.depths[-1])
    return fires and policy.compact_at_tokens >= restart + (_FEWEST_STEPS - 1) * workload.step_tokens


def fault_prone(runs: Sequence[AgentRun]) -> set[Policy]:
    """Policies that crash far more than the rest. Their surviving runs would flatter them."""
    tallies: dict[Policy, list[bool]] = {}
    for run in runs:
        if not run.void:
            tallies.setdefault(run.slot.policy, []).append(run.outcome is None)
    total, count = sum(map(sum, tallies.values())), sum(map(len, tallies.values()))
    prone = set()
    for policy, faults in tallies.items():
        own, rest = sum(faults) / len(faults), (total - sum(faults)) / max(count - len(faults), 1)
        error = math.sqrt(
            total / count * (1 - total / count) * (1 / len(faults) + 1 / max(count - len(faults), 1))
        )
        if sum(faults) >= 3 and own - rest > max(0.1, 3 * error) and len(tallies) > 1:
            prone.add(policy)
    return prone


def candidates_of(search: Search, posterior: Posterior, cost: Floats) -> Candidates:
    per_cost = search.objective == "cost-per-success"
    return Candidates(log_rate=log_of(posterior.success), cost=cost, per_cost=per_cost)


def choose(search: Search, candidates: Candidates, baseline: int, allowed: Flags) -> int:
    if search.margin is None:
        return candidates.best(allowed)
    cheapest = candidates.cheapest_within(search.margin, baseline, allowed)
    return baseline if cheapest is None else cheapest
