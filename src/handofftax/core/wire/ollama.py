"""Ollama's own protocol: Chat Completions, but for its arguments, which are objects, and its reply."""

from collections.abc import Iterable

from handofftax.core.calls import Reply
from handofftax.core.messages import Message
from handofftax.core.wire import content
from handofftax.core.wire.chat import decode_messages, decode_tool_calls, encode_tools
from handofftax.core.wire.content import Json
from handofftax.core.wire.usage import decode_usage

__all__ = ["decode_messages", "decode_reply", "encode_messages", "encode_tools"]


def encode_messages(messages: Iterable[Message]) -> list[Json]:
    turns, names = [], {}
    for message in messages:
        turn: Json = {"role": message.role, "content": message.content}
        for call in message.tool_calls:
            names[call.id] = call.name
            function = {"name": call.name, "arguments": content.encode_arguments(call)}
            turn.setdefault("tool_calls", []).append({"id": call.id, "function": function})
        if message.tool_call_id:
            turn |= {"tool_call_id": message.tool_call_id, "tool_name": names.get(message.tool_call_id, "")}
        turns.append(turn)
    return turns


def decode_reply(payload: Json) -> Reply:
    message = content.part(payload, "message")
    return content.make_reply(
        content.said_in(message.get("content")),
        decode_tool_calls(message),
        [payload.get("done_reason")],
        decode_usage(payload),
        content.string(payload.get("model")),
        reasoned=bool(message.get("thinking")),
    )
