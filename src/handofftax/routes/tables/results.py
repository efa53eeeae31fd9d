"""What `fit` hands back. docs/reference.md defines each field."""

from typing import Any

import msgspec
from msgspec import Struct

from handofftax.advice.planning.thresholds import ThresholdRule
from handofftax.advice.rates.observed import ObservedComparison, Point, ThinkingPoint
from handofftax.advice.rates.repeats import Repeats
from handofftax.advice.recorded.results import Restart, Threshold
from handofftax.core.blocks import Block
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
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
    """Where they came from."""
    models: dict[str, int]
    agents: dict[str, int]
    """Calls by each."""
    first_runs: list[ShownRun]
    """For checking that the traces were read as intended."""


class ThresholdForecast(Struct, frozen=True):
    compact_at_tokens: int | None
    success: Estimate


class Guidance(Struct, frozen=True, kw_only=True):
    """A curve set against a workload."""

    note_tokens: int
    rules: list[ThresholdRule]
    """By rising tax. Above the last, and if there is none, never hand off."""
    tax: float | None = None
    policy: Policy | None = None
    forecasts: list[ThresholdForecast] = []
    """These three are given only where a tax is known."""


class FitResult(Struct, Displayable, kw_only=True):
    """What tables and traces support, from `fit`. Whatever they did not support is None or empty.

    Attributes:
        observations: The trials that were read.
        failures: Those that failed.
        failure: Their share.
        curve: Failure in bins of load.
        thinking: Failure at each thinking budget or effort that was set.
        cutoffs: Failure, had thinking been cut off sooner.
        samples: What repeated samples of a problem say of votes.
        arms: The success and cost of each model and treatment.
        comparisons: Each arm against the baseline, on the same problems.
        workload: The sizes and the bill of the recorded runs.
        thresholds: Those runs, had they compacted at each size. A saving runs from `saving_low` to
            `saving_high`, and `too_low` marks a size that leaves no room to work.
        restart: What a compaction costs, as for `advise` on transcripts.
        note_tokens: The length of note that the thresholds assume.
        guidance: The threshold to use, where there is both a curve and a workload.
        columns: The column that was taken for each part.
        files: Each file's `name` and `format`.
        left_out: The rows that were not used, by reason.
        warnings: Each has a `code` and a `message`.
        study: The folder where it was saved, if any.
    """

    observations: int = 0
    failures: int = 0
    failure: Estimate | None = None
    curve: list[Point] = []
    thinking: list[ThinkingPoint] = []
    cutoffs: list[ThinkingPoint] = []
    samples: Repeats | None = None
    arms: list[Arm] = []
    comparisons: list[ObservedComparison] = []
    workload: WorkloadSummary | None = None
    thresholds: list[Threshold] = []
    restart: Restart | None = None
    note_tokens: int = 0
    guidance: Guidance | None = None
    columns: dict[str, str] = {}
    files: list[dict[str, Any]] = []
    left_out: dict[str, int] = {}
    warnings: list[Caveat] = []
    study: str | None = None

    def blocks(self) -> list[Block]:
        from handofftax.routes.tables.words import blocks

        return blocks(self)

    def warns(self, code: str) -> bool:
        return any(warning.code == code for warning in self.warnings)

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = msgspec.to_builtins(self, str_keys=True)
        if self.guidance and self.guidance.policy:
            content["guidance"]["policy"] = self.guidance.policy.to_dict()
        return content
