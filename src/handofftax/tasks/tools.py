"""Steps whose right answer is a tool call: how one is stated, read from a reply, and answered."""

import json
from collections.abc import Mapping
from typing import Any

from handofftax.core.calls import Reply
from handofftax.core.errors import require
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.wire.content import decode_arguments, decode_tools, encode_arguments

_ARGUMENTS = frozenset({"arguments", "args", "input", "parameters"})


class ReplyWithCalls(str):
    """A reply as graders and a task's generator get it: its words, then a line for each of `tool_calls`."""

    tool_calls: tuple[ToolCall, ...] = ()


def said(reply: Reply) -> ReplyWithCalls:
    words = ReplyWithCalls(
        Message("assistant", reply.text, reply.tool_calls).shown if reply.tool_calls else reply.text
    )
    if reply.tool_calls:
        words.tool_calls = reply.tool_calls
    return words


def as_tools(given: object) -> tuple[Tool, ...]:
    """Read tools from `Tool`s, or from definitions as any provider takes them."""
    wanted = 'a list of Tools, or of definitions such as {"name", "description", "parameters"}'
    require(isinstance(given, list | tuple), "tools", wanted, given)
    assert isinstance(given, list | tuple)
    found = [(each,) if isinstance(each, Tool) else decode_tools([each]) for each in given]
    require(all(found), "tools", wanted, given)
    return tuple(tool for tools in found for tool in tools)


def as_call(given: object) -> dict[str, Any]:
    """Read a tool call, whose arguments may be an object or JSON text, under any provider's name for them."""
    stated = given.get("function", given) if isinstance(given, Mapping) else None
    wanted = 'an object such as {"name": "find", "arguments": {"who": "Ann"}}'
    require(isinstance(stated, Mapping) and isinstance(stated.get("name"), str), "call", wanted, given)
    assert stated is not None
    named = stated.keys() - {"name", "id", "type"}
    # Arguments under a name that is not known would be left out, and then any would pass.
    require(bool(named & _ARGUMENTS) or not named, "call", wanted, given)
    text = decode_arguments(stated[min(named & _ARGUMENTS)] if named else None)
    arguments = encode_arguments(ToolCall("", "", text))
    require(arguments != {"input": text}, "call", wanted, given)
    return {"name": stated["name"], "arguments": arguments}


def call_of(stated: Mapping[str, Any], call_id: str = "") -> ToolCall:
    return ToolCall(call_id, stated["name"], json.dumps(stated["arguments"], ensure_ascii=False))
