"""Messages and replies as the providers' own APIs have them: Chat Completions, Responses and Messages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from handofftax.core import wire
from handofftax.core.calls import Finish, Reply
from handofftax.core.errors import BadInput
from handofftax.core.handoff.media import BLANK_PICTURE
from handofftax.core.handoff.turns import Turn, as_data, is_media, make_turn, text_of
from handofftax.core.messages import Message, Role
from handofftax.core.usage import Usage
from handofftax.core.wire import anthropic, chat, responses
from handofftax.core.wire.anthropic import NOTHING_SAID
from handofftax.core.wire.content import ROLES, SIGNED_THINKING, ending_of, objects, part

NO_FINISH_REASON = "no_finish_reason"
"""The flag of a note that came without word of why it ended, so that it may have been cut off."""
FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "status", "done_reason")

_LANGCHAINS_TYPES = ("human", "ai", "tool", "system")
_HOSTED_CALLS = (
    *("server_tool_use", "mcp_tool_use", "server_tool_call", "mcp_call"),
    *("web_search_call", "file_search_call", "code_interpreter_call"),
)


class PlainMessages:
    def read(self, message: Any) -> Turn:
        data = as_data(message)
        role, said = _role(data), None
        if role == "tool" and data.get("role") == "user":
            said = [block.get("text") for block in _blocks(data) if block.get("type") == "text"]
        rest = {key: value for key, value in data.items() if key != "content"}
        return make_turn(role, data.get("content"), rest, said=said)

    def write(self, message: Message) -> Any:
        return {"role": message.role, "content": message.content}

    def as_messages(self, messages: Sequence[Any]) -> Sequence[Message]:
        items = [dict(as_data(message)) for message in messages]
        for item in items:
            if isinstance(item.get("content"), list):
                item["content"] = _blocks(item)
            if item.get("tool_calls"):
                item["tool_calls"] = [*map(as_data, item["tool_calls"])]
        kinds = {block.get("type") for item in items for block in objects(item.get("content"))}
        if kinds & {"tool_use", "tool_result"}:
            return anthropic.decode_messages(items)
        is_responses = any("role" not in item for item in items) or kinds & {"input_text", "output_text"}
        return responses.decode_messages(items) if is_responses else chat.decode_messages(items)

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
                    if not is_media(block)
                ],
            }
        if "role" in data:
            rest = {key: value for key, value in data.items() if key != "images"}
            return {**rest, "content": edit(text_of(data.get("content")))}
        if data["type"] == "computer_call_output":
            return {**data, "output": {"type": "computer_screenshot", "image_url": BLANK_PICTURE}}
        if data["type"] in ("function_call_output", "custom_tool_call_output", "local_shell_call_output"):
            return {**data, "output": edit(text_of(data.get("output")))}
        if data["type"] == "shell_call_output":
            printed = [
                {**each, **{name: edit(each[name]) for name in ("stdout", "stderr") if each.get(name)}}
                for each in map(as_data, data.get("output") or ())
            ]
            return {**data, "output": printed}
        return message  # The results of hosted tools have shapes of their own.

    def without_thinking(self, message: Any) -> Any:
        data = as_data(message)
        signed = _signed_fields(data)
        content = without_thinking_blocks(data.get("content"))
        if content is data.get("content") and not signed:
            return message
        rest = {key: value for key, value in data.items() if key not in signed}
        return rest | {"content": content} if "content" in rest else rest


def _signed_fields(data: Mapping[str, Any]) -> list[str]:
    """Return the fields in which gateways put Claude's thinking.

    Other models' must be sent back, so it stays.
    """
    if data.get("type") == "reasoning" and "claude" in str(data.get("provider_data")):
        return ["content", "encrypted_content"]
    details = data.get("reasoning_details")
    if isinstance(details, list) and any("claude" in str(as_data(each).get("format")) for each in details):
        return ["reasoning_details", "reasoning"]
    return ["thinking_blocks"] if data.get("thinking_blocks") else []


def without_thinking_blocks(content: Any, kinds: tuple[str, ...] = SIGNED_THINKING) -> Any:
    """Return the content without thinking blocks, or the same object if there is nothing to take out."""
    if not isinstance(content, list):
        return content
    rest = [block for block in content if isinstance(block, str) or _kind(as_data(block)) not in kinds]
    return content if len(rest) == len(content) else rest or [{"type": "text", "text": NOTHING_SAID}]


def _kind(block: Mapping[str, Any]) -> object:
    """Return a block's type, looking inside those that LangChain wraps because it has no type for them."""
    return (block.get("value", {}) if block.get("type") == "non_standard" else block).get("type")


def read_usage(reply: Any) -> tuple[Usage, Usage]:
    """Return the count of one prompt and all that was billed, from a reply, its `usage` or a number."""
    if isinstance(reply, int):
        return Usage(max(reply, 0)), Usage(max(reply, 0))
    if not isinstance(data := as_data(reply), Mapping):
        return Usage(), Usage()
    counts = part(dict(data), "usage") or dict(data)
    ran_tools = any(part(counts, "server_tool_use").values()) or has_hosted_calls(
        [*objects(data.get("output")), *objects(data.get("content"))]
    )
    is_a_sum = ran_tools and not counts.get("iterations")
    return Usage() if is_a_sum else wire.decode_usage(data), wire.decode_billed(data)


def has_hosted_calls(items: Iterable[Any]) -> bool:
    """Return whether the server ran tools itself, in which case it reports the sum of several prompts."""
    return any(
        (item.get("type") if isinstance(item, Mapping) else getattr(item, "type", None)) in _HOSTED_CALLS
        for item in items
    )


def note_ending(*reasons: object) -> tuple[Finish, tuple[str, ...]]:
    """Return a note's finish and flags from all that a framework says of why it ended."""
    return ending_of(*reasons) if any(reasons) else ("stop", (NO_FINISH_REASON,))


def read_note(reply: Any, sender: str = "A note-writer") -> Reply:
    """Read a note from what a user's function returned."""
    if reply is None or isinstance(reply, str):
        return Reply(text=wire.without_reasoning(reply or ""), flags=(NO_FINISH_REASON,))
    data = as_data(reply)
    if isinstance(data, Mapping) and data.get("error") and not data.get("usage"):
        raise RuntimeError(data["error"])  # A plain HTTP client returns what an SDK raises.
    with suppress(ValueError):
        if isinstance(data, Mapping):
            note = wire.decode_reply(data)
            places = (data, *objects(data.get("choices")))
            if any(place.get(key) for place in places for key in FINISH_KEYS):
                return note
            return replace(note, flags=(*note.flags, NO_FINISH_REASON))
    raise BadInput(f"{sender} returns text or its provider's reply, not {type(reply).__name__}.")


def _blocks(data: Mapping[str, Any]) -> list[Any]:
    content = data.get("content") or []
    blocks = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": block} if isinstance(block, str) else as_data(block) for block in blocks]


def _role(data: object) -> Role:
    if not isinstance(data, (dict, Mapping)) or not (data.get("role") in ROLES or "type" in data):
        raise BadInput(
            f"A message needs a role ({', '.join(ROLES)}) or a type; this {type(data).__name__} has none."
        )
    if data.get("role") not in ROLES:
        if data["type"] in _LANGCHAINS_TYPES:
            raise BadInput("These are LangChain's messages: use the langchain or the langgraph adapter.")
        return "tool" if data["type"].endswith(("_output", "_response")) else "assistant"
    for block in _blocks(data) if data["role"] == "user" else ():
        if block.get("type") == "tool_result":
            return "tool"
        if "toolResult" in block:
            raise BadInput(
                "Bedrock's Converse format is not supported. Use Anthropic's Messages or an adapter."
            )
    return ROLES[data["role"]]
