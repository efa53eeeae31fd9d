"""What `fit` hands back. docs/reference.md defines each field."""

from typing import Any

import msgspec
from msgspec import Struct

from handofftax.advice.rates.observed import ObservedComparison, Point, ThinkingPoint
from handofftax.advice.rates.repeats import Repeats
from handofftax.advice.recorded.results import Restart, Threshold
from handofftax.advice.results import NextStep
from handofftax.core.blocks import Block, Command, Paragraph, cautions, spaced
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.estimates import Estimate
from handofftax.routes.tables import words
from handofftax.routes.tables.summaries import Arm, ThresholdGuidance, WorkloadSummary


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
        next_steps: The commands to type next, each with its `purpose`.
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
    guidance: ThresholdGuidance | None = None
    columns: dict[str, str] = {}
    files: list[dict[str, Any]] = []
    left_out: dict[str, int] = {}
    warnings: list[Caveat] = []
    study: str | None = None
    next_steps: list[NextStep] = []

    def blocks(self) -> list[Block]:
        return spaced(
            [
                *words.sources(self.files, self.columns),
                *words.total(self.failures, self.observations, self.failure),
            ],
            words.curve(self.curve),
            words.thinking(self.thinking, self.cutoffs),
            words.samples(self.samples),
            words.arms(self.arms),
            words.comparisons(self.comparisons),
            words.workload(self.workload),
            words.thresholds(self.thresholds, self.restart, self.note_tokens),
            words.guidance(self.guidance),
            cautions(self.warnings),
            [Paragraph(f"Saved in {self.study}.")] if self.study else [],
            [Command(step.command, step.purpose) for step in self.next_steps],
        )

    def warns(self, code: str) -> bool:
        return any(warning.code == code for warning in self.warnings)

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = msgspec.to_builtins(self, str_keys=True)
        if self.guidance and self.guidance.policy:
            content["guidance"]["policy"] = self.guidance.policy.to_dict()
        return content
