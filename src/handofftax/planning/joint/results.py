"""What the probes added to a plan."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from msgspec import Struct

from handofftax.planning.results import Option
from handofftax.probed import Family
from handofftax.records import Estimate


class Rival(Struct, frozen=True, kw_only=True):
    """Another family's best design for the same outlay; or its cheapest, if none is within that."""

    family: Family
    option: Option
    within_budget: bool
    lead: Estimate
    """The choice's, in success, or in step accuracy where that is the objective."""
    probability: float
    """That the choice is the better."""


class Floors(Struct, frozen=True, kw_only=True):
    """Theorem 6: at a large enough budget, the lower floor wins."""

    votes: Estimate
    thinking: Estimate
    winner: Literal["votes", "thinking", "undecided"]


class Joint(Struct, frozen=True, kw_only=True):
    family: Family
    """The choice's."""
    changed: bool
    """False when the choice is the one that chunks and notes alone would have given."""
    rivals: tuple[Rival, ...]
    floors: Floors | None

    def to_dict(self) -> dict[str, Any]:
        rivals = [{**msgspec.to_builtins(rival), "option": rival.option.to_dict()} for rival in self.rivals]
        return {**msgspec.to_builtins(self), "rivals": rivals}
