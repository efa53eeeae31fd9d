"""What the protocols share: content blocks, tools and their arguments, reasoning, and why a reply ended."""

import json
import re
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from handofftax.core.calls import Finish, Reply
from handofftax.core.messages import Message, Role, Tool, ToolCall, estimate_tokens
from handofftax.core.usage import Usage

Json = dict[str, Any]

ESTIMATED_USAGE = "estimated_usage"
ANSWER_IN_REASONING = "answer_in_reasoning"
MALFORMED = "malformed_output"
WINDOW_FULL = "window_full"

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
SIGNED_THINKING = ("thinking", "redacted_thinking")
THINKING = (*SIGNED_THINKING, "reasoning")
BROKEN_OFF = (
    *("error", "abort", "network_error", "insufficient_system_resource", "failed", "cancelled"),
    *("timeout", "server_timeout"),
)
_AT_WINDOW = ("model_length", "model_context_window_exceeded", "context_length_exceeded", "context_length")
_UNPARSED = (
    *("malformed_function_call", "malformed_tool_use", "malformed_model_output", "malformed_response"),
    *("function_call_filter", "unexpected_tool_call", "schema_enforcement_failed"),
)
_FLAGS = dict.fromkeys(_AT_WINDOW, WINDOW_FULL) | dict.fromkeys(_UNPARSED, MALFORMED)
_CUT_OFF = (
    *("length", "max_tokens", "max_output_tokens", "max_completion_tokens", "token_limit", "time_limit"),
    *("repetition", "pause_turn", "continuation", "too_many_tool_calls", *_FLAGS),
)
_REFUSED = (
    *("content_filter", "content_filtered", "refusal", "safety", "recitation", "guardrail_intervened"),
    *("sensitive", "prohibited_content", "blocklist", "spii", "image_safety", "error_toxic", "model_armor"),
    *("language", "escalation", "image_prohibited_content", "image_recitation"),
)
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys((*_CUT_OFF, *BROKEN_OFF, "incomplete"), "capped"),
    **dict.fromkeys(_REFUSED, "refused"),
}
_REASONING_TAGS = (
    ("<think>", "</think>"),
    ("<seed:think>", "</seed:think>"),
    ("<mm:think>", "</mm:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
    ("<|channel>thought", "<channel|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
)
_OPENINGS = tuple(opening for opening, _ in _REASONING_TAGS)
# A chat template may have opened the reasoning, so a closing tag counts alone, but not in a `quotation`.
_CLOSING = re.compile(rf"`[^`\n]*`|({'|'.join(re.escape(closing) for _, closing in _REASONING_TAGS)})")
# gpt-oss's channels, from a server that drops the special tokens between them.
_BARE_CHANNELS = re.compile(r"\Aanalysis.*assistantfinal", re.DOTALL)
_MUSING = re.compile(
    r"\A\s*<(reasoning|analysis(?=>.*<summary>))>|^[ \t]*<(think|thinking|thought|scratchpad)>",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
_CALL_MARKUP = re.compile(
    r"^[ \t]*(<(\w+:)?(tool_call|function_calls)>|<function=|<invoke name=|\[TOOL_CALLS\]"
    r"|<[|｜]+(DSML|tool.call|python_tag))",
    re.MULTILINE,
)
_LONGEST_PREAMBLE = 300
_TEXT = ("text", "input_text", "output_text", None)
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def part(payload: Json, name: str) -> Json:
    """Return a nested object, or an empty one where the server left it out or set it to null."""
    value = payload.get(name)
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list | tuple) else []


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def role_of(message: Json) -> Role:
    if (role := ROLES.get(string(message.get("role")))) is None:
        raise ValueError(f"A message needs a role ({', '.join(ROLES)}), not {message.get('role')!r}.")
    return role


def reason_of(reason: object) -> str:
    """Return why a reply ended, in one word. Gemini adds a detail after a colon."""
    return str(getattr(reason, "value", reason)).partition(":")[0].strip().lower()


def finish_of(reason: object) -> Finish:
    """Translate any provider's or framework's word for a finish. A reply that broke off counts as cut off."""
    return _FINISHES.get(reason_of(reason), "stop")


def ending_of(*reasons: object) -> tuple[Finish, tuple[str, ...]]:
    """Return a reply's finish and flags, from all that its server and a gateway say of why it ended."""
    words = [*map(reason_of, filter(None, reasons))]
    finishes = [_FINISHES[word] for word in words if word in _FINISHES]
    flags = [_FLAGS[word] for word in words if word in _FLAGS]
    return "refused" if "refused" in finishes else "capped" if finishes else "stop", tuple(flags[:1])


def without_reasoning(text: str) -> str:
    """Return what follows the last `</think>`, or its like. Reasoning that never closes leaves no answer."""
    text = _BARE_CHANNELS.sub("", text)
    end = max((found.end() for found in _CLOSING.finditer(text) if found[1]), default=0)
    if (said := text[end:].lstrip()).startswith(_OPENINGS):
        closing = next(closing for opening, closing in _REASONING_TAGS if said.startswith(opening))
        return said.partition(closing)[2].lstrip()  # A stray backtick may have hidden it.
    return said if end else text


def without_musing(note: str) -> str:
    """Return a note without the other tags that models think aloud in.

    A task may ask for such tags, so only a note loses them.
    """
    while opened := _MUSING.search(note):
        closing = re.compile(rf"</{opened[1] or opened[2]}>\s*", re.IGNORECASE)
        if not (closed := closing.search(note, opened.end())):
            return ""
        note = note[: opened.start()] + note[closed.end() :]
    return note


def is_a_written_call(note: str) -> bool:
    """Return whether a note is a tool call in text, as a server with no tools or no parser passes it on."""
    return _CALL_MARKUP.search(note[:_LONGEST_PREAMBLE]) is not None


def said_in(content: object) -> str:
    """Return the text of a reply, whose content is a string, null, or a list of blocks."""
    if not isinstance(content, list):
        return string(content)
    return "".join(
        string(block.get("text")) if isinstance(block, dict) and block.get("type") in _TEXT else string(block)
        for block in content
    )


def shown_in(content: object) -> str:
    """Return the text of a message in a history.

    A block that is not text or thinking is named, as in `[image]`.
    """
    if not isinstance(content, list):
        return string(content) if content is None or isinstance(content, str) else _dumps(content)
    return "\n".join(text for block in content if (text := _shown(block)))


def _shown(block: object) -> str:
    if not isinstance(block, dict):
        return shown_in(block)
    kind = block.get("type")
    if kind in _TEXT or kind == "refusal":
        return (
            string(block.get(kind or "text", block.get("text"))) if kind or "text" in block else _dumps(block)
        )
    return "" if kind in THINKING else f"[{str(kind).removeprefix('input_').removesuffix('_url')}]"


def add_assistant(history: list[Message], text: str, calls: Iterable[ToolCall] = ()) -> None:
    """Add to the assistant's turn if one is open, since transcripts give each block a line of its own."""
    # Only a text that opens with the tag: an agent may well write about such tags.
    text, calls = without_reasoning(text) if text.lstrip().startswith("<think>") else text, tuple(calls)
    if history and history[-1].role == "assistant":
        earlier = history.pop()
        text, calls = "\n".join(filter(None, (earlier.content, text))), earlier.tool_calls + calls
    history.append(Message("assistant", text, calls))


def decode_arguments(arguments: object) -> str:
    return (arguments if isinstance(arguments, str) else _dumps(arguments or {})) or "{}"


def encode_arguments(call: ToolCall) -> Json:
    """Return a call's arguments as an object. Anything else that the model wrote goes under `input`."""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        arguments = None
    return arguments if isinstance(arguments, dict) else {"input": call.arguments}


def encode_function(tool: Tool, schema_key: str = "parameters") -> Json:
    schema = tool.parameters or {"type": "object", "properties": {}}
    return {"name": tool.name, "description": tool.description, schema_key: schema}


def decode_tools(tools: object) -> tuple[Tool, ...]:
    """Decode tool definitions in any protocol.

    A free-text tool takes one string, `input`. A nameless one is left out.
    """
    found: list[Tool] = []
    for entry in objects(tools):
        tool = part(entry, "function") or part(entry, "custom") or entry
        schema = part(tool, "parameters") or part(tool, "input_schema")
        if entry.get("type") == "namespace":
            found += decode_tools(entry.get("tools"))
        elif name := string(tool.get("name")):
            schema = schema or (_FREE_TEXT if entry.get("type") == "custom" else {})
            found.append(Tool(name, string(tool.get("description")), schema))
    return tuple(found)


def make_reply(
    content: str,
    calls: tuple[ToolCall, ...],
    reasons: Iterable[object],
    usage: Usage,
    served_by: str,
    reasoned: bool,
) -> Reply:
    """Build a reply without inline reasoning, which still counts as output if the server gave no count."""
    text = without_reasoning(content)
    finish, flags = ending_of(*reasons)
    if (reasoned or text != content) and finish != "refused" and not (flags or calls or text.strip()):
        flags += (ANSWER_IN_REASONING,)
    if (content or calls) and not usage.output_tokens:
        written = content + "".join(call.name + call.arguments for call in calls)
        usage = replace(usage, output_tokens=estimate_tokens(written))
        flags += (ESTIMATED_USAGE,)
    return Reply(text=text, usage=usage, finish=finish, tool_calls=calls, served_by=served_by, flags=flags)


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
