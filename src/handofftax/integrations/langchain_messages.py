"""What the LangChain, LangGraph and deepagents adapters share."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.utils.function_calling import convert_to_openai_tool

from handofftax.core import wire
from handofftax.core.calls import Reply
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.splice import Memory
from handofftax.core.handoff.turns import Turn, make_turn, text_of
from handofftax.core.messages import Message, ToolCall
from handofftax.core.usage import Usage
from handofftax.integrations.compaction import Compaction
from handofftax.integrations.plain import without_thinking_blocks

UNSTREAMED: RunnableConfig = {"tags": ["nostream"], "run_name": "handoff_note"}
"""LangGraph would otherwise stream the note to the user as the agent's words."""

_METADATA_KEY = "handofftax"
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "status", "done_reason")
_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")


class LangChainMessages:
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


def restore(compaction: Compaction[BaseMessage], history: Sequence[BaseMessage]) -> None:
    """Take up a conversation from a checkpoint, which another process may have written."""
    for message in reversed(history):
        if stored := message.response_metadata.get(_METADATA_KEY):
            compaction.remember(msgspec.json.decode(stored, type=Memory))
            return


def record(compaction: Compaction[BaseMessage], call: Prompt[BaseMessage], reply: BaseMessage) -> None:
    """Count the reply, and have it carry the memory into the checkpoint, so that no graph needs a new key."""
    compaction.record(call, _usage(reply))
    reply.response_metadata[_METADATA_KEY] = msgspec.json.encode(call.memory).decode()


def read_note(reply: BaseMessage) -> Reply:
    finishes = (wire.finish_of(str(reply.response_metadata.get(key)).lower()) for key in _FINISH_KEYS)
    calls = (*getattr(reply, "tool_calls", ()), *getattr(reply, "invalid_tool_calls", ()))
    return Reply(
        text=wire.without_reasoning(str(reply.text)),
        usage=_usage(reply),
        finish=next((finish for finish in finishes if finish != "stop"), "stop"),
        tool_calls=tuple(ToolCall(call["id"] or "", call["name"] or "") for call in calls),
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


def _usage(reply: BaseMessage) -> Usage:
    usage = getattr(reply, "usage_metadata", None)
    if not usage:
        return Usage()
    details = usage.get("input_token_details", {})
    return Usage(
        usage["input_tokens"],
        usage["output_tokens"],
        details.get("cache_read"),
        details.get("cache_creation"),
    )
