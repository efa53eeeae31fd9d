"""Chat Completions."""

from collections.abc import Iterable

from handofftax.core.calls import Reply
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.wire import content
from handofftax.core.wire.content import Json, objects, part, string
from handofftax.core.wire.usage import decode_usage


def encode_messages(messages: Iterable[Message]) -> list[Json]:
    return [
        _with_tools(message)
        if message.tool_calls or message.tool_call_id
        else {"role": message.role, "content": message.content}
        for message in messages
    ]


def _with_tools(message: Message) -> Json:
    if message.role == "tool":
        return {"role": "tool", "content": message.content, "tool_call_id": message.tool_call_id}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _parsable(call)}}
        for call in message.tool_calls
    ]
    return {"role": "assistant", "content": message.content or None, "tool_calls": calls}


def _parsable(call: ToolCall) -> str:
    """Return a call's arguments as valid JSON. llama.cpp and vLLM parse each call in a history, so one that
    was cut off would fail every request.
    """
    arguments = content.encode_arguments(call)
    return content.decode_arguments(arguments) if arguments == {"input": call.arguments} else call.arguments


def encode_tools(tools: Iterable[Tool]) -> list[Json]:
    return [{"type": "function", "function": content.encode_function(tool)} for tool in tools]


def decode_messages(messages: Iterable[Json]) -> list[Message]:
    """Decode a history.

    A result that names no call, as in Ollama and the older `function` role, answers the first open one.
    """
    history: list[Message] = []
    unanswered: list[ToolCall] = []
    for position, message in enumerate(messages):
        role, images = content.role_of(message), message.get("images")
        text = content.shown_in(message.get("content"))
        if images and isinstance(images, list):
            text = content.shown_in([text, *["[image]"] * len(images)])
        if role == "assistant":
            calls = decode_tool_calls(message, f"call_{position}")
            content.add_assistant(history, text or string(message.get("refusal")), calls)
            unanswered = list(history[-1].tool_calls)
        elif role == "tool":
            name = message.get("tool_name") or message.get("name")
            named = [call for call in unanswered if call.name == name] or unanswered
            answered = string(message.get("tool_call_id")) or (named[0].id if named else f"call_{position}")
            unanswered = [call for call in unanswered if call.id != answered]
            history.append(Message("tool", text, tool_call_id=answered))
        else:
            history.append(Message(role, text))
    return history


def decode_tool_calls(message: Json, stem: str = "call") -> tuple[ToolCall, ...]:
    """Decode a message's tool calls. One that has no id gets one from `stem` and its place."""
    if not (listed := message.get("tool_calls")) and not message.get("function_call"):
        return ()
    calls = []
    for place, call in enumerate(objects(listed or [{"function": message["function_call"]}])):
        function, custom = part(call, "function"), part(call, "custom")
        arguments = {"input": custom.get("input")} if custom else function.get("arguments")
        name = string((custom or function).get("name"))
        calls.append(
            ToolCall(string(call.get("id")) or f"{stem}_{place}", name, content.decode_arguments(arguments))
        )
    return tuple(calls)


def decode_reply(payload: Json) -> Reply:
    choice = next(iter(objects(payload.get("choices"))), {})
    message, usage = part(choice, "message"), decode_usage(payload)
    # A gateway may pass off a backend's reason that it does not know as "stop" or "error".
    reasons = (choice.get("native_finish_reason"), choice.get("finish_reason"))
    names = (payload.get(name) for name in ("model", "provider", "system_fingerprint"))
    return content.make_reply(
        content.said_in(message.get("content")),
        decode_tool_calls(message),
        ["refusal"] if message.get("refusal") else reasons,
        usage,
        " ".join([name for name in names if name and isinstance(name, str)]),
        reasoned=bool(usage.reasoning_tokens or message.get("reasoning") or message.get("reasoning_content")),
    )
