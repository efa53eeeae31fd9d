"""Anthropic's Messages."""

import re
from collections.abc import Iterable

from handofftax.core.calls import Reply
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.wire import content
from handofftax.core.wire.content import Json, objects, string
from handofftax.core.wire.usage import decode_usage

NOTHING_SAID = "(no reply)"
"""Stands for an empty turn, which the protocol does not allow."""
_NOT_IN_AN_ID = re.compile(r"[^a-zA-Z0-9_-]")


def encode_system(messages: Iterable[Message]) -> str:
    """Return the request's `system`, which `encode_messages` leaves out."""
    return "\n\n".join([message.content for message in messages if message.role == "system"]).strip()


def encode_messages(messages: Iterable[Message]) -> list[Json]:
    turns: list[Json] = []
    results: list[Json] = []
    for message in messages:
        text = message.content if message.content.strip() else ""
        if message.role == "tool":
            # The results of parallel calls must arrive in one turn.
            if not turns or turns[-1]["content"] is not results:
                turns.append({"role": "user", "content": (results := [])})
            result: Json = {"type": "tool_result", "tool_use_id": _id(message.tool_call_id)}
            results.append(result | {"content": message.content, "is_error": message.is_error})
        elif message.tool_calls:
            blocks: list[Json] = [{"type": "text", "text": text}] if text else []
            turns.append(
                {"role": "assistant", "content": blocks + [_use(call) for call in message.tool_calls]}
            )
        elif message.role != "system":
            turns.append({"role": message.role, "content": text or NOTHING_SAID})
    return turns


def _use(call: ToolCall) -> Json:
    return {
        "type": "tool_use",
        "id": _id(call.id),
        "name": call.name,
        "input": content.encode_arguments(call),
    }


def _id(text: str) -> str:
    return _NOT_IN_AN_ID.sub("_", text)


def encode_tools(tools: Iterable[Tool]) -> list[Json]:
    return [content.encode_function(tool, "input_schema") for tool in tools]


def decode_messages(messages: Iterable[Json], system: object = None) -> list[Message]:
    history = [Message("system", content.shown_in(system))] if system else []
    for message in messages:
        role, rest = content.role_of(message), message.get("content")
        blocks = objects(rest)
        if blocks:
            rest = [block for block in blocks if block.get("type") not in ("tool_use", "tool_result")]
        if role == "assistant":
            content.add_assistant(history, content.shown_in(rest), _calls(blocks))
            continue
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for result in results:
            text, answered = content.shown_in(result.get("content")), string(result.get("tool_use_id"))
            history.append(
                Message("tool", text, tool_call_id=answered, is_error=bool(result.get("is_error")))
            )
        if rest or not results:
            history.append(Message(role, content.shown_in(rest)))
    return history


def decode_reply(payload: Json) -> Reply:
    blocks = objects(payload.get("content"))
    return content.make_reply(
        content.said_in(payload.get("content")),
        _calls(blocks),
        [payload.get("stop_reason")],
        decode_usage(payload, cache_apart=True),
        string(payload.get("model")),
        reasoned=any(block.get("type") in content.THINKING for block in blocks),
    )


def _calls(blocks: list[Json]) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(
            string(block.get("id")), string(block.get("name")), content.decode_arguments(block.get("input"))
        )
        for block in blocks
        if block.get("type") == "tool_use"
    )
