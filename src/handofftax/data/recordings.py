"""A transcript with its content, for replaying to a model."""

import json
from dataclasses import dataclass, replace
from typing import Any

from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.secrets import Secrets


@dataclass(frozen=True, kw_only=True)
class Recording:
    """One agent's growing context, from its start or a compaction to its end or the next one."""

    run: str
    """The session. Recordings of one session are one cluster."""
    messages: tuple[Message, ...]
    """The messages as the model saw them, without thinking. Any system prompt comes first."""
    tools: tuple[Tool, ...] = ()
    """Empty if the transcript does not define them."""
    agent: str = ""
    model: str = ""
    succeeded: bool | None = None

    def teach(self, secrets: Secrets) -> None:
        """Let `secrets` recognise the keys and passwords in this recording."""
        for message in self.messages:
            secrets.learn(message.content)
            for call in message.tool_calls:
                secrets.learn([call.name, _arguments(call)])
        for tool in self.tools:
            secrets.learn([tool.name, tool.description, tool.parameters])

    def without(self, secrets: Secrets) -> "Recording":
        """Return this recording with a placeholder for each of the secrets."""
        messages = [
            replace(
                message,
                content=secrets.hide(message.content),
                tool_calls=tuple(call_without(call, secrets) for call in message.tool_calls),
            )
            for message in self.messages
        ]
        tools = [Tool(*secrets.hide([tool.name, tool.description, tool.parameters])) for tool in self.tools]
        return replace(self, messages=tuple(messages), tools=tuple(tools))


def _arguments(call: ToolCall) -> Any:
    try:
        return json.loads(call.arguments)
    except (ValueError, RecursionError):
        return call.arguments


def call_without(call: ToolCall, secrets: Secrets) -> ToolCall:
    """Return a tool call with the secrets hidden in its decoded values, so that it stays valid JSON."""
    given = _arguments(call)
    hidden = secrets.hide(given)
    text = hidden if given is call.arguments else json.dumps(hidden, ensure_ascii=False)
    return ToolCall(call.id, secrets.hide(call.name), call.arguments if hidden == given else text)
