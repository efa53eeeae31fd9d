"""OpenAI's Responses, in which a turn is several items: reasoning, a message, and one for each call."""

from collections.abc import Iterable

from handofftax.core.calls import Reply
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.wire import content
from handofftax.core.wire.content import Json, objects, string
from handofftax.core.wire.usage import decode_usage


def encode_messages(messages: Iterable[Message], *, phases: bool = False) -> list[Json]:
    """Encode a history.

    With `phases`, words beside a tool call are marked, so that they are not taken for a final answer.
    """
    items: list[Json] = []
    for message in messages:
        if message.role == "tool":
            items.append(
                {"type": "function_call_output", "call_id": message.tool_call_id, "output": message.content}
            )
        elif message.content or not message.tool_calls:
            items.append({"role": message.role, "content": message.content})
            if phases and message.role == "assistant":
                items[-1]["phase"] = "commentary" if message.tool_calls else "final_answer"
        for call in message.tool_calls:
            items.append(
                {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            )
    return items


def encode_tools(tools: Iterable[Tool]) -> list[Json]:
    # Unlike the other protocols, this one would by default rewrite the schema to make every field required.
    return [{"type": "function", **content.encode_function(tool), "strict": False} for tool in tools]


def decode_messages(items: Iterable[Json], instructions: object = None) -> list[Message]:
    """Decode a history. What the server did by itself, such as a web search, is named by a placeholder."""
    history = [Message("system", content.shown_in(instructions))] if instructions else []
    for item in items:
        kind = string(item.get("type")) or "message"
        if call := decode_call(item):
            content.add_assistant(history, "", [call])
        elif kind.endswith("_call_output"):
            output = item.get("output")
            text = content.shown_in([output] if isinstance(output, dict) else output)
            answered = string(item.get("call_id") or item.get("id"))
            history.append(
                Message("tool", text, tool_call_id=answered, is_error=item.get("status") == "failed")
            )
        elif kind != "message":
            if kind != "reasoning":
                content.add_assistant(history, f"[{kind}]")
        elif (role := content.role_of(item)) == "assistant":
            content.add_assistant(history, content.shown_in(item.get("content")))
        else:
            history.append(Message(role, content.shown_in(item.get("content"))))
    return history


def decode_reply(payload: Json) -> Reply:
    items, usage = objects(payload.get("output")), decode_usage(payload)
    said = [item.get("content") for item in items if item.get("type", "message") == "message"]
    reasons = [content.part(payload, "incomplete_details").get("reason"), payload.get("status")]
    if any(block.get("type") == "refusal" for blocks in said for block in objects(blocks)):
        reasons = ["refusal"]
    return content.make_reply(
        "".join(map(content.said_in, said)),
        tuple(filter(None, map(decode_call, items))),
        reasons,
        usage,
        string(payload.get("model")),
        reasoned=bool(usage.reasoning_tokens) or any(item.get("type") == "reasoning" for item in items),
    )


def decode_call(item: Json) -> ToolCall | None:
    """Decode a call that the client must answer.

    One to a built-in tool, such as `local_shell`, is named by its type.
    """
    kind = string(item.get("type"))
    if not kind.endswith("_call") or not (item.get("call_id") or kind == "function_call"):
        return None
    arguments = item.get("arguments") or item.get("action") or item.get("operation")
    return ToolCall(
        string(item.get("call_id")),
        string(item.get("name")) or kind.removesuffix("_call"),
        content.decode_arguments({"input": item["input"]} if "input" in item else arguments),
    )
