"""What every reader gives."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from handofftax.core.caveats import Caveat
from handofftax.core.messages import Message, Tool
from handofftax.core.usage import Usage
from handofftax.data.files.rows import Record

if TYPE_CHECKING:
    from handofftax.data.readers.packed import PackedCalls

SHRUNK = 0.75
"""A prompt below this share of the one before it has lost its history. Less is thinking being dropped."""
MARK_COMPACTIONS = ("claude-code", "codex", "opencode", "pi", "openhands", "swe-agent")
"""Where these agents mark no compaction, a smaller prompt is a rewind or old results being cleared."""


class Result(Struct, frozen=True, gc=False):
    """The size and the kind of what a tool returned, without its text."""

    tokens: int
    of: int
    """A hash of the file that the tool named, or else of the whole call."""
    reads: bool
    """It fetched something, or may have, where an edit, a test run or a plan does not."""
    tool: str
    """A built-in tool's name, or the group of any other."""


class LoggedCompaction(Struct, gc=False):
    """One that the transcript marks. A size that it does not show is None."""

    manual: bool = False
    note_tokens: int | None = None
    load: int | None = None
    """The load at which the compaction fired."""
    precomputed: bool = False
    """The summary was written early, and everything that came later was kept."""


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
    compaction: LoggedCompaction | None = None
    """The one that came just before it."""
    program: str = ""
    """The coding agent that wrote the transcript."""
    project: str = ""
    """The name of the folder in which its run began."""
    parent: str = ""
    """The conversation that delegated this one, where a sub-agent has a conversation of its own."""
    summary: bool = False
    """It wrote a compaction's summary, and is no step of the work."""
    after_user: bool = False
    """It directly follows a message that the user typed."""
    server_compacts: bool = False
    """The agent's provider writes summaries on its own server."""
    extends_to_summarise: bool = False
    """The agent is opencode 2, which asks for a summary at the end of the conversation itself."""
    side: bool = False
    relayed: bool = False
    """Whether its parent's file logged it, with less than its own file has."""
    forked: bool = False
    """Whether its history began as a copy of another run's."""
    estimated: bool = False
    visible_output: int = 0
    window: int | None = None
    threshold: int | None = None
    extra: tuple[tuple[str, Usage], ...] = ()
    """What else was billed with it, each with its model if that is another."""
    results: tuple[Result, ...] = ()
    """The tool results that this call is the first to see."""
    converted: bool = False
    """A harness rewrote the agent's transcript, and may have dropped the marks of its compactions."""

    @property
    def marks_compactions(self) -> bool:
        return self.program in MARK_COMPACTIONS and not self.converted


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


@dataclass(frozen=True)
class Context:
    """The messages between two compactions."""

    messages: list[Message]
    turns: list[tuple[int, Call]]
    """Each call, with the place of its reply among the messages."""
    tools: tuple[Tool, ...] = ()
    succeeded: bool | None = None


@dataclass
class Reading:
    """Everything that was read from one file."""

    name: str
    format: str = ""
    is_transcript: bool = False
    digest: bytes = b""
    """Equal for two copies of a file."""
    content: bool = False
    """Whether a transcript's messages are wanted, in `contexts`."""
    contexts: list[Context] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    packed: "PackedCalls | None" = None
    """The calls in place of `calls`, where only their numbers are wanted."""
    needs_others: bool = False
    """Other files were read with it."""
    agent_types: dict[tuple[str, str], str] = field(default_factory=dict)
    """The type of each sub-agent, by its conversation and its `agent`. Its calls may be in another file."""
    spans: list[Span] = field(default_factory=list)
    """Turned into calls once every file is read, since a trace can be spread over several."""
    outcomes: list[Record] = field(default_factory=list)
    """One a graded run, as the rows of a table."""
    graded: list[str] = field(default_factory=list)
    """Where the format names its runs, the one that each outcome is of."""
    repeats: Counter[str] = field(default_factory=Counter)
    """The runs of each problem so far."""
    scores: list[Score] = field(default_factory=list)
    first_of: str = ""
    """A column whose values each grade the same runs again: one is used, by default the first."""
    left_out: Counter[str] = field(default_factory=Counter)
    warnings: list[Caveat] = field(default_factory=list)
