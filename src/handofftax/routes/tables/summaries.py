"""The parts of a fit's result that only this route has. docs/reference.md defines each field."""

from msgspec import Struct

from handofftax.advice.planning.thresholds import ThresholdRule
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy


class Arm(Struct, frozen=True, kw_only=True):
    """The trials of one model under one treatment. Costs are means, in dollars."""

    model: str
    arm: str
    observations: int
    failures: int
    success: Estimate
    cost: float | None
    note_cost: float | None
    handed_off: int | None
    """Trials with at least one handoff."""


class ShownRun(Struct, frozen=True, kw_only=True):
    agent: str
    loads: list[int]


class WorkloadSummary(Struct, frozen=True, kw_only=True):
    runs: int
    calls: int
    base_tokens: int
    """The median first prompt."""
    step_tokens: float | None
    """Mean growth from one call to the next. None if no run has two calls."""
    depth: int
    """The median calls in a run."""
    max_load: int
    max_depth: int
    step_quantiles: dict[str, float]
    compactions: int
    prompt_tokens: int
    cached_tokens: int | None
    output_tokens: int
    usd: float | None
    prices: str | None
    """Where the prices came from."""
    models: dict[str, int]
    agents: dict[str, int]
    """The number of calls that each agent made."""
    first_runs: list[ShownRun]
    """A few runs, for checking that the traces were read as intended."""


class ThresholdForecast(Struct, frozen=True):
    compact_at_tokens: int | None
    success: Estimate


class ThresholdGuidance(Struct, frozen=True, kw_only=True):
    """A curve set against a workload."""

    note_tokens: int
    rules: list[ThresholdRule]
    """The rules, by rising tax. Above the last, and if there is none, never hand off."""
    tax: float | None = None
    policy: Policy | None = None
    forecasts: list[ThresholdForecast] = []
    """These three are given only where a tax is known."""
