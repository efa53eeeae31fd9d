"""What replaying recorded runs to a model found. Agreement with a recording is a proxy for quality."""

from typing import Any

from msgspec import Struct

from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate, as_json
from handofftax.core.policy import Policy


class HandoffEffect(Struct, frozen=True, kw_only=True):
    """One way of handing off. Its figures are further actions for one handoff, net of the full history's."""

    policy: Policy
    cuts: int
    changed: Estimate
    reread: Estimate
    """The part of `changed` that fetches something again."""
    behind: Estimate | None = None
    """How many more it changes than the least harmful way, at the same cuts. None for that way."""
    leaked: float
    """The part that agreed only because a recorded step gave away a fact that the agent had lacked."""
    by_action: tuple[float, ...]
    """`changed` at the first action after the cut, the second, and so on."""
    tokens_shed: int
    """The tokens that a handoff frees, on average."""
    failed_notes: int = 0
    dropped: bool = False
    """It was clearly worse than another, and was not asked at later cuts."""

    def changed_within(self, actions: int) -> float:
        """Return the actions changed where only so many follow the handoff."""
        return sum(self.by_action[:actions])


class LoadEffect(Struct, frozen=True, kw_only=True):
    """The same steps behind padding from other runs."""

    load: int
    unpadded_load: int
    actions: int
    changed: Estimate
    """The further share of actions that differ."""


class ChangedAction(Struct, frozen=True, kw_only=True):
    policy: Policy
    note: str
    recorded: str
    action: str


class ReplayFindings(Struct, frozen=True, kw_only=True):
    cuts: int
    runs: int
    lookahead: int
    """The actions asked for after each cut. A loss that falls due later is not seen."""
    noise: Estimate
    """The share of actions that differ from the recording even with the full history."""
    handoffs: tuple[HandoffEffect, ...]
    """The least harmful first."""
    loads: tuple[LoadEffect, ...]
    examples: tuple[ChangedAction, ...] = ()
    spent: Spent = Spent()
    warnings: tuple[Caveat, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON without the examples, which quote the transcripts and are for the report alone."""
        plain: dict[str, Any] = as_json(self)
        for shown, effect in zip(plain["handoffs"], self.handoffs, strict=True):
            shown["policy"] = effect.policy.to_dict()
        return {key: value for key, value in plain.items() if key != "examples"}
