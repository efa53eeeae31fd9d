"""The options of `advise` and `measure` on transcripts."""

import re
import time
from datetime import datetime
from typing import Annotated, Any

from handofftax.core.errors import BadArgument
from handofftax.core.policy import Strategy
from handofftax.options import kinds
from handofftax.options.declaring import JOB, Flag
from handofftax.options.shared import ModelOptions, NoteOptions, RecordedOptions, SourceOptions


def _as_moment(name: str, value: object) -> float:
    """Return seconds since 1970. A date with no zone is in this machine's."""
    if days := re.fullmatch(r"(\d{1,5})d", str(value)):
        return time.time() - 86_400 * int(days[1])
    try:
        return datetime.fromisoformat(str(value)).timestamp()
    except (ValueError, OverflowError):
        raise BadArgument(
            f"{name} must be a date such as 2026-12-01, or days such as 30d, not {value!r}."
        ) from None


class TranscriptOptions(SourceOptions, RecordedOptions, ModelOptions, NoteOptions):
    more: Annotated[
        tuple[str, ...], Flag(kinds.as_paths, JOB, "More transcripts, or studies of them.", positional=True)
    ] = ()
    since: Annotated[
        float | None,
        Flag(_as_moment, JOB, "Use only the runs that began on or after this date, or within 30d.", "DATE"),
    ] = None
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


class ReplayOptions(TranscriptOptions):
    """The options of `measure` on transcripts, which replays them and so needs a model."""
