"""Messages and replies as the providers' own APIs have them: Chat Completions, Responses and Messages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from handofftax.core.errors import BadInput
from handofftax.core.messages import Message
from handofftax.integrations.notes import Note
from handofftax.integrations.tally import Usage
from handofftax.integrations.turns import Speaker, Turn, as_data, make_turn, text_of

_SPEAKERS: dict[str, Speaker] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_THINKING = ("thinking", "redacted_thinking")
FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "status", "done_reason")
UNFINISHED = (
    "length",
    "max_tokens",
    "model_context_window_exceeded",
    "incomplete",
    "content_filter",
    "refusal",
)


class PlainDialect:
    def read(self, message: Any) -> Turn:
        data = as_data(message)
        return make_turn(
            _speaker(data), data.get("content"), {k: v for k, v in data.items() if k != "content"}
        )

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
    rest = [b for b in content if isinstance(b, str) or as_data(b).get("type") not in _THINKING]
    return rest if 0 < len(rest) < len(content) else content


def read_usage(reply: Any) -> Usage | None:
    """From a whole reply, its `usage`, or a count of prompt tokens."""
    if isinstance(reply, int):
        return Usage(reply)
    data = as_data(reply)
    if not isinstance(data, Mapping):
        return None
    usage = as_data(data.get("usage")) or data
    if "prompt_eval_count" in usage:
        return Usage(usage["prompt_eval_count"], usage.get("eval_count") or 0)
    prompt = usage.get("prompt_tokens") or usage.get("input_tokens")
    if prompt is None:
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or usage
    cached = details.get("cached_tokens") or usage.get("cache_read_input_tokens") or 0
    if "prompt_tokens" not in usage:  # Anthropic counts the cache apart from `input_tokens`.
        prompt += sum(usage.get(f"cache_{use}_input_tokens") or 0 for use in ("read", "creation"))
    return Usage(prompt, usage.get("completion_tokens") or usage.get("output_tokens") or 0, cached)


def read_note(reply: Any) -> Note:
    """From what a user's note-writer returned."""
    if reply is None or isinstance(reply, str):
        return Note(reply or "")
    data = as_data(reply)
    if not isinstance(data, Mapping) or not data.keys() & {"choices", "message", "output", "content", "role"}:
        raise BadInput(f"A note-writer returns text or its provider's reply, not {type(reply).__name__}.")
    choice = (data.get("choices") or [data])[0]
    items = data.get("output") or [choice.get("message") or choice]
    blocks = [block for item in items if item.get("type") != "reasoning" for block in _blocks(item)]
    kinds = {piece.get("type") for piece in (*items, *blocks)}
    return Note(
        "".join(block["text"] for block in blocks if block.get("type") in ("text", "output_text")),
        cut_off=any(choice.get(key) in UNFINISHED for key in FINISH_KEYS),
        called_tool=bool(kinds & {"tool_use", "function_call"})
        or any(item.get("tool_calls") for item in items),
        usage=read_usage(data),
    )


def _blocks(data: Mapping[str, Any]) -> list[Any]:
    content = data.get("content") or []
    blocks = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": block} if isinstance(block, str) else as_data(block) for block in blocks]


def _speaker(data: object) -> Speaker:
    if not isinstance(data, Mapping) or not (data.get("role") in _SPEAKERS or "type" in data):
        raise BadInput(
            f"A message needs a role ({', '.join(_SPEAKERS)}) or a type; this {type(data).__name__} has none."
        )
    if data.get("role") not in _SPEAKERS:
        return "tool" if data["type"].endswith(("_output", "_response")) else "assistant"
    if data["role"] == "user" and any(block.get("type") == "tool_result" for block in _blocks(data)):
        return "tool"
    return _SPEAKERS[data["role"]]
