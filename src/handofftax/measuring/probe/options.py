"""The options of `measure --probe`, which serves both tasks and records."""

from typing import Annotated, Literal

from handofftax.core.errors import require
from handofftax.options import kinds
from handofftax.options.declaring import JOB, Flag
from handofftax.options.shared import GoalOptions, NoteOptions, SetupOptions, SourceOptions

MOST_SAMPLES = 256


def _as_levels(name: str, value: object) -> tuple[int | str, ...]:
    levels = tuple(dict.fromkeys(kinds.as_thinking(name, part) for part in kinds.split(value)))
    require(bool(levels), name, "at least one thinking budget, effort or batch size", value)
    return levels


class ProbeOptions(SourceOptions, SetupOptions, GoalOptions, NoteOptions):
    probe: Annotated[
        Literal["samples", "thinking", "verifier", "batch"] | None,
        kinds.choice(
            JOB, "Measure this in place of calibrating.", "samples", "thinking", "verifier", "batch"
        ),
    ] = None
    problems: Annotated[
        int | None, kinds.size(JOB, "The most steps that a probe asks again.", "N", least=2)
    ] = None
    samples: Annotated[
        int | None, kinds.size(JOB, "Of each step, for --probe samples; by default 9.", "N", 2, MOST_SAMPLES)
    ] = None
    levels: Annotated[
        tuple[int | str, ...] | None,
        Flag(_as_levels, JOB, "A probe's thinking budgets or efforts, or its batch sizes.", "A[,B]"),
    ] = None
