"""A transcript with its content, for replaying to a model."""

from dataclasses import dataclass

from handofftax.core.messages import Message, Tool


@dataclass(frozen=True, kw_only=True)
class Recording:
    """One agent's growing context, from its start or a compaction to its end or the next one."""

    run: str
    """The session. Recordings of one session are one cluster."""
    messages: tuple[Message, ...]
    """As the model saw them, without thinking. The system prompt is first, if the transcript has it."""
    tools: tuple[Tool, ...] = ()
    """Empty if the transcript does not define them."""
    agent: str = ""
    model: str = ""
    succeeded: bool | None = None
