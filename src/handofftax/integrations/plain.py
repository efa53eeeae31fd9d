"""Messages and replies as the providers' own APIs have them: Chat Completions, Responses and Messages."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from handofftax.core import wire
from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput
from handofftax.core.handoff.turns import Turn, as_data, make_turn, text_of
from handofftax.core.messages import Message, Role
from handofftax.core.usage import Usage
from handofftax.core.wire.content import ROLES, SIGNED_THINKING


class PlainMessages:
    def read(self, message: Any) -> Turn:
        data = as_data(message)
        return make_turn(_role(data), data.get("content"), {k: v for k, v in data.items() if k != "content"})

    def write(self, message: Message) -> Any:
        return {"role": message.role, "content": message.content}

    def edit_result(self, message: Any, edit: Callable[[str], str]) -> Any:
        data = as_data(message)
        if data.get("role") == "user":
            return {
                **data,
                "content": [
                    {**block, "content": edit(text_of(block.get("content")))}
                    if block.get("type") == "tool_result"
                    else block
                    for block in _blocks(data)
                ],
            }
        if "role" in data:
            return {**data, "content": edit(text_of(data.get("content")))}
        if data["type"] in ("function_call_output", "custom_tool_call_output"):
            return {**data, "output": edit(text_of(data.get("output")))}
        return message  # The results of hosted tools have shapes of their own.

    def without_thinking(self, message: Any) -> Any:
        data = as_data(message)
        content = without_thinking_blocks(data.get("content"))
        return message if content is data.get("content") else {**data, "content": content}


def without_thinking_blocks(content: Any) -> Any:
    """The same object if there is nothing to take out, or if nothing would be left."""
    if not isinstance(content, list):
        return content
    rest = [b for b in content if isinstance(b, str) or as_data(b).get("type") not in SIGNED_THINKING]
    return rest if 0 < len(rest) < len(content) else content


def read_usage(reply: Any) -> Usage:
    """From a whole reply, its `usage`, or a count of prompt tokens."""
    if isinstance(reply, int):
        return Usage(max(reply, 0))
    data = as_data(reply)
    return wire.decode_usage(data) if isinstance(data, Mapping) else Usage()


def read_note(reply: Any) -> Reply:
    """From what a user's note-writer returned."""
    if reply is None or isinstance(reply, str):
        return Reply(text=wire.without_reasoning(reply or ""))
    data = as_data(reply)
    with suppress(ValueError):
        if isinstance(data, Mapping):
            return wire.decode_reply(data)
    raise BadInput(f"A note-writer returns text or its provider's reply, not {type(reply).__name__}.")


def _blocks(data: Mapping[str, Any]) -> list[Any]:
    content = data.get("content") or []
    blocks = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": block} if isinstance(block, str) else as_data(block) for block in blocks]


def _role(data: object) -> Role:
    if not isinstance(data, Mapping) or not (data.get("role") in ROLES or "type" in data):
        raise BadInput(
            f"A message needs a role ({', '.join(ROLES)}) or a type; this {type(data).__name__} has none."
        )
    if data.get("role") not in ROLES:
        return "tool" if data["type"].endswith(("_output", "_response")) else "assistant"
    if data["role"] == "user" and any(block.get("type") == "tool_result" for block in _blocks(data)):
        return "tool"
    return ROLES[data["role"]]
