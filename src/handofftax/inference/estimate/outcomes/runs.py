"""What tuning asks of an agent, and keeps of its answer. Studies store these, so fields only grow."""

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


class Slot(Struct, frozen=True):
    """One case under one policy."""

    case: int
    policy: Policy


class AgentRun(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One invocation of the agent. It has an outcome or a fault, never both."""

    round: int
    place: int
    slot: Slot
    outcome: AgentOutcome | None = None
    fault: str | None = None
    seconds: float = 0.0
    void: bool = False
    """It was paid for, but the agent was not working as it should, so its slot is run again."""


class ObservedRun(Struct, frozen=True):
    """A run that counts as evidence."""

    case: int
    policy: Policy
    outcome: AgentOutcome


def results_of(runs: Iterable[AgentRun]) -> list[ObservedRun]:
    """In the order assigned, so that which run ended first changes nothing."""
    return [
        ObservedRun(run.slot.case, run.slot.policy, run.outcome)
        for run in sorted(runs, key=lambda run: (run.round, run.place))
        if run.outcome is not None and not run.void
    ]
