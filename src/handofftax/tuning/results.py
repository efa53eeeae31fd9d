"""A plan for a user's own agent: the planner's, with what the runs themselves showed."""

from __future__ import annotations

from dataclasses import dataclass, field

from handofftax.planning import Option, Plan
from handofftax.planning.results import Alternative
from handofftax.records import Estimate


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
    """`cheaper` is set against the baseline. docs/your-agent.md defines the added fields."""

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
    study: str
