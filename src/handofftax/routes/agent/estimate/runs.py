"""What tuning asks of an agent, and keeps of its answer. Studies store these, so fields only grow."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from handofftax.core.policy import Policy
from handofftax.core.usage import Count, Usage


class AgentCall(Struct, frozen=True, array_like=True):
    usage: Usage
    model: str = ""


class AgentOutcome(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The last line that an agent prints."""

    success: bool | None = None
    loads: tuple[Count, ...]
    handoffs: Count
    failed_notes: Count = 0
    score: Annotated[float, Meta(ge=-1e12, le=1e12)] | None = None
    cost_usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    usage: Usage | None = None
    note_usage: Usage | None = None
    """The part of `usage` that went on notes."""
    simulated: bool = False
    overflow: bool = False
    """A prompt outgrew the window, which ended the run."""
    calls: tuple[AgentCall, ...] = ()
    """Every call that was billed, where they are known one by one. `usage` is their sum."""
    list_usd: float | None = None
    """What those cost when they were made, each at its own model's list price."""
    agent: str | None = None
    """The coding agent that wrote its transcript."""
    applied: tuple[str, ...] | None = None
    """The fields of a policy that the agent says it applies. None if it says nothing."""


class PlannedRun(Struct, frozen=True):
    """One case under one policy."""

    case: int
    policy: Policy


class AgentRun(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One invocation of the agent. It has an outcome or a fault, never both."""

    round: int
    place: int
    slot: PlannedRun
    outcome: AgentOutcome | None = None
    fault: str | None = None
    seconds: float = 0.0
    void: bool = False
    """It was paid for, but the agent was not working as it should, so its slot is run again."""
    retry: bool = False
    """It was the first fault of its slot, which is therefore tried once more."""


class ObservedRun(Struct, frozen=True):
    """A run that counts as evidence."""

    case: int
    policy: Policy
    outcome: AgentOutcome
    crashed: bool = False
    """The agent gave no outcome again and again. That is a failure, of which no loads or costs are known."""


_FAILURE = AgentOutcome(success=False, loads=(), handoffs=0)


def results_of(runs: Iterable[AgentRun]) -> list[ObservedRun]:
    """Return the outcomes that the agent reported, in the order assigned, so that timing changes nothing."""
    return [
        ObservedRun(run.slot.case, run.slot.policy, run.outcome)
        for run in sorted(runs, key=lambda run: (run.round, run.place))
        if run.outcome is not None and not run.void
    ]


def results_by_slot(runs: Iterable[AgentRun]) -> dict[tuple[int, int], ObservedRun]:
    """Return each slot's outcome or repeated crash, by round and place, in the order assigned.

    A single fault may be the network's, and is no result. It is a failure once it repeats: in the same slot,
    or on a case that has never given an outcome.
    """
    valid = sorted((run for run in runs if not run.void), key=lambda run: (run.round, run.place))
    faults = [run for run in valid if run.outcome is None]
    in_slot = Counter((run.round, run.place) for run in faults)
    on_case = Counter(run.slot.case for run in faults)
    answered = {run.slot.case for run in valid if run.outcome is not None}
    results = {}
    for run in valid:
        place, case = (run.round, run.place), run.slot.case
        if run.outcome is not None:
            results[place] = ObservedRun(case, run.slot.policy, run.outcome)
        elif in_slot[place] > 1 or (on_case[case] > 1 and case not in answered):
            results[place] = ObservedRun(case, run.slot.policy, _FAILURE, crashed=True)
    return results
