"""The options of `advise` and `measure` on a task with known answers."""

from typing import Annotated

from handofftax.measuring.probe.options import ProbeOptions
from handofftax.options import kinds
from handofftax.options.declaring import JOB
from handofftax.options.shared import ChoiceOptions, GoalOptions, NoteOptions, SetupOptions, SourceOptions


class CalibrationOptions(SourceOptions, SetupOptions, GoalOptions, NoteOptions):
    within: Annotated[
        float | None,
        kinds.number(
            JOB,
            "Go on until one agent and the best chain are forecast to ± this many points.",
            "of points between 0 and 50",
            lambda points: 0 < points < 50,
        ),
    ] = None


class AdviseOptions(CalibrationOptions, ChoiceOptions):
    pass


class MeasureOptions(CalibrationOptions, ProbeOptions):
    preset: Annotated[str | None, kinds.choice(JOB, "Run the paper's own protocol.", "paper")] = None
    episodes: Annotated[int | None, kinds.whole(JOB, "A preset's size. The paper's is 100.")] = None
