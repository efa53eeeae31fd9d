"""What the LangChain, LangGraph and deepagents adapters share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.utils.function_calling import convert_to_openai_tool

from handofftax.core.messages import Message
from handofftax.integrations.core import Call, Core
from handofftax.integrations.notes import Note
from handofftax.integrations.plain import FINISH_KEYS, UNFINISHED, without_thinking_blocks
from handofftax.integrations.splice import Memory
from handofftax.integrations.tally import Usage
from handofftax.integrations.turns import Turn, make_turn, text_of

UNSTREAMED: RunnableConfig = {"tags": ["nostream"], "run_name": "handoff_note"}
"""LangGraph would otherwise stream the note to the user as the agent's words."""

_METADATA_KEY = "handofftax"
_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")


class LangChainDialect:
    def read(self, message: BaseMessage) -> Turn:
        if isinstance(message, AIMessage):
            # Some providers repeat each tool call among the content blocks.
            return make_turn("assistant", message.text, message.tool_calls)
        if isinstance(message, ToolMessage):
            return make_turn("tool", message.content, message.tool_call_id)
        return make_turn("system" if isinstance(message, SystemMessage) else "user", message.content)

    def write(self, message: Message) -> BaseMessage:
        return (HumanMessage if message.role == "user" else AIMessage)(message.content)

    def edit_result(self, message: BaseMessage, edit: Callable[[str], str]) -> BaseMessage:
        return message.model_copy(update={"content": edit(text_of(message.content))})

    def without_thinking(self, message: BaseMessage) -> BaseMessage:
        return message.model_copy(update={"content": without_thinking_blocks(message.content)})


def restore(core: Core[BaseMessage], history: Sequence[BaseMessage]) -> None:
    """Take up a conversation from a checkpoint, which another process may have written."""
    for message in reversed(history):
        if stored := message.response_metadata.get(_METADATA_KEY):
            core.remember(msgspec.json.decode(stored, type=Memory))
            return


def record(core: Core[BaseMessage], call: Call[BaseMessage], reply: BaseMessage) -> None:
    """Count the reply, and have it carry the memory into the checkpoint, so that no graph needs a new key."""
    core.record(call, _usage(reply))
    reply.response_metadata[_METADATA_KEY] = msgspec.json.encode(call.memory).decode()


def read_note(reply: BaseMessage) -> Note:
    reasons = (str(reply.response_metadata.get(key)).lower() for key in FINISH_KEYS)
    return Note(
        str(reply.text),
        cut_off=any(reason in UNFINISHED for reason in reasons),
        called_tool=bool(getattr(reply, "tool_calls", None) or getattr(reply, "invalid_tool_calls", None)),
        usage=_usage(reply),
    )


def capped(model: Any, max_tokens: int) -> Any:
    """The model with a cap on its output, under whichever name its provider has for that."""
    thinking = getattr(model, "thinking", None)
    if isinstance(thinking, dict):  # Claude refuses a cap below its thinking budget.
        max_tokens += thinking.get("budget_tokens") or 0
    for name in _CAP_FIELDS:
        if name in getattr(type(model), "model_fields", ()):
            return model.model_copy(update={name: max_tokens})
    return model


def describe_tools(tools: Sequence[Any]) -> list[Any]:
    return [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in tools]


def _usage(reply: BaseMessage) -> Usage | None:
    usage = getattr(reply, "usage_metadata", None)
    if not usage:
        return None
    cached = usage.get("input_token_details", {}).get("cache_read") or 0
    return Usage(usage["input_tokens"], usage["output_tokens"], cached)
