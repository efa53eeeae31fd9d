"""The one message: text, tool calls and tool results, whichever protocol or transcript it came from."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]

CHARACTERS_PER_TOKEN = 4
CALL_LABEL = "CALL: "


def weighted_length(text: str) -> int:
    """Return the length of English text that takes as many tokens.

    A character that is two bytes in UTF-8 (Cyrillic, Greek, Arabic) counts as 1.5, one of three (Chinese,
    Japanese, Korean, Thai) as 3.5, and one of four (emoji) as 6.
    """
    if text.isascii():
        return len(text)
    two_or_more = len(text) - len(text.encode("ascii", "ignore"))
    four = len(text.encode("utf-16-le", "surrogatepass")) // 2 - len(text)
    three_or_more = len(text.encode("utf-8", "surrogatepass")) - len(text) - two_or_more - four
    return len(text) + (two_or_more + 4 * three_or_more + 5 * four) // 2


def estimate_tokens(text: str) -> int:
    """Return a rough size, for when no server has counted the text."""
    return -(-weighted_length(text) // CHARACTERS_PER_TOKEN)


class Tool(Struct, frozen=True):
    """A function that a model may call."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = {}
    """The JSON Schema of its arguments."""


def tools_text(tools: Sequence[Tool]) -> str:
    """Return the definitions in ASCII, to size and to identify them. Stored studies depend on this form."""
    return json.dumps([(tool.name, tool.description, tool.parameters) for tool in tools]) if tools else ""


class ToolCall(Struct, frozen=True, gc=False):
    """A model's call of a tool."""

    id: str
    """What the message with its result names as `tool_call_id`."""
    name: str
    arguments: str = "{}"
    """JSON as the model wrote it, so it may be malformed."""

    @property
    def line(self) -> str:
        """The call as one line, for a reader or for a model that is asked about it."""
        return f"{CALL_LABEL}{self.name} {self.arguments}"


@dataclass(frozen=True, slots=True)
class Message:
    """One turn. An assistant's may call tools, and each result is then a message of the role `tool`."""

    role: Role
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    is_error: bool = False
    """The tool failed, and `content` says how."""
    digest: bytes = field(init=False, repr=False, compare=False)
    weighted_length: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Hashed once here, because every later prompt of the conversation carries this message again.
        # Stored studies depend on the digest of a message that is text alone.
        text = f"{self.role}:{self.content}"
        if self.tool_calls or self.tool_call_id or self.is_error:
            calls = [(call.id, call.name, call.arguments) for call in self.tool_calls]
            text = ascii((text, calls, self.tool_call_id, self.is_error))
        digest = blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
        object.__setattr__(self, "digest", digest)
        object.__setattr__(self, "weighted_length", weighted_length(self.text))

    @property
    def text(self) -> str:
        """All the text that a model reads in this message."""
        if not self.tool_calls:
            return self.tool_call_id + self.content
        return self.content + "".join(call.id + call.name + call.arguments for call in self.tool_calls)

    @property
    def shown(self) -> str:
        """The message's words, and a line for each tool call."""
        return "\n".join(filter(None, (self.content, *(call.line for call in self.tool_calls))))

    @property
    def characters(self) -> int:
        return len(self.text)
