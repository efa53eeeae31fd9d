"""A plan for a user's own agent: the planner's, with what the runs themselves showed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import msgspec

from handofftax.core.estimates import Estimate
from handofftax.inference.plan import Option, Plan
from handofftax.inference.plan.results import Alternative


class TunedOption(Option, frozen=True, kw_only=True):
    """`step_accuracy` is implied: the rate a step that would give `success` at the typical depth."""

    episodes: int
    """Runs under this policy that gave an outcome."""
    succeeded: int
    reached: int
    """Those of them that handed off at least once."""
    faults: int
    steps: float
    score: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class TunedPlan(Plan):
    """`cheaper` is set against the baseline. docs/reference.md defines the added fields."""

    choice: TunedOption
    single: TunedOption
    options: tuple[TunedOption, ...] = field(repr=False)
    baseline: TunedOption
    against_baseline: Alternative
    margin: float | None
    extra_steps: Estimate | None
    detectable: float
    episodes: int
    cases: int

    def to_dict(self) -> dict[str, Any]:
        return {
            **super().to_dict(),
            "baseline": self.baseline.to_dict(),
            "against_baseline": self.against_baseline.to_dict(),
            "extra_steps": msgspec.to_builtins(self.extra_steps),
            **{name: getattr(self, name) for name in ("margin", "detectable", "episodes", "cases")},
        }
