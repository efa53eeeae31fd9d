"""What every reader gives."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from handofftax.core.caveats import Caveat
from handofftax.core.usage import Usage
from handofftax.data.files.rows import Record


class Call(Struct, kw_only=True, gc=False):
    """One request that an agent made."""

    conversation: str
    usage: Usage
    agent: str = ""
    invocation: str = ""
    """Changes when the agent is started again, with or without its history."""
    model: str = ""
    time: float = 0.0
    """Orders a conversation's calls; ties keep the order of the file."""
    key: str = ""
    """Two reports with one key are the same call."""
    scored_as: tuple[str, ...] = ()
    """Ids besides the conversation's that a score may name: the span, the trace, the problem."""
    after_compaction: bool = False


class Span(Struct, kw_only=True, gc=False):
    """A node of a trace, whichever tool exported it."""

    trace: str
    id: str
    parent: str = ""
    name: str = ""
    time: float = 0.0
    kind: str = ""
    """`call`, `agent`, `tool`, `grader`, `other`, or empty where the span does not say."""
    conversation: str = ""
    agent: str = ""
    model: str = ""
    response: str = ""
    usage: Usage = Usage()


class Score(Struct, frozen=True, gc=False):
    of: str
    """The id of a conversation, trace, span or problem."""
    name: str
    value: Any


@dataclass
class Reading:
    """One file's content."""

    name: str
    format: str = ""
    calls: list[Call] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    """Turned into calls once every file is read, since a trace can be spread over several."""
    outcomes: list[Record] = field(default_factory=list)
    """One a graded run, as the rows of a table."""
    scores: list[Score] = field(default_factory=list)
    first_of: str = ""
    """A column whose values each grade the same runs again: one is used, by default the first."""
    left_out: Counter[str] = field(default_factory=Counter)
    warnings: list[Caveat] = field(default_factory=list)
