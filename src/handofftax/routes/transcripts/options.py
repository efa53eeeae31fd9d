"""The options of `advise` and `measure` on transcripts."""

from typing import Annotated, Any

from handofftax.core.policy import Strategy
from handofftax.options import kinds
from handofftax.options.declaring import JOB, Flag
from handofftax.options.shared import ModelOptions, NoteOptions, RecordedOptions, SourceOptions


class TranscriptOptions(SourceOptions, RecordedOptions, ModelOptions, NoteOptions):
    more: Annotated[tuple[str, ...], Flag(kinds.as_paths, JOB, "More transcripts.", positional=True)] = ()
    strategy: Annotated[
        tuple[Strategy, ...],
        kinds.strategies("For a replay: note, mask or reset. By default, note and mask."),
    ] = ()
    lookahead: Annotated[
        int | None, kinds.whole(JOB, "Actions that a replay asks for after each cut; by default 5.")
    ] = None
    tools: Annotated[
        Any,
        Flag(
            kinds.as_file_or_list,
            JOB,
            "The tools' definitions, as JSON, for transcripts that omit them.",
            "FILE",
        ),
    ] = None


class MeasureOptions(TranscriptOptions):
    """`measure` replays transcripts, so it needs a model."""
