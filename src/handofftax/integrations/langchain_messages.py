"""What the LangChain, LangGraph and deepagents adapters share."""

import json
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer
from langchain_core.utils.function_calling import convert_to_openai_tool

from handofftax.core import wire
from handofftax.core.calls import Reply
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.turns import Turn, make_turn, rough_tokens, text_of
from handofftax.core.messages import Message, ToolCall
from handofftax.core.usage import Usage
from handofftax.core.wire.content import ROLES, SIGNED_THINKING, objects, part
from handofftax.integrations.compaction import METADATA_KEY, Compaction, to_carry
from handofftax.integrations.deciding import Decision, SampledReply
from handofftax.integrations.memories import RequestContext
from handofftax.integrations.plain import FINISH_KEYS, has_hosted_calls, note_ending, without_thinking_blocks

_CLAUDES_THINKING = (*SIGNED_THINKING, "reasoning", "reasoning_content")
_HOSTED_RESULTS = ("_result", "mcp_call", "file_search_call", "code_interpreter_call")
_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")


class LangChainMessages:
    def read(self, message: BaseMessage) -> Turn:
        details = (message.name, message.additional_kwargs)
        if isinstance(message, AIMessage):
            # Some providers repeat each tool call among the content blocks.
            turn = make_turn(
                "assistant",
                message.text,
                message.tool_calls,
                details=(details, message.content, message.invalid_tool_calls),
            )
            hosted = [b for b in objects(message.content) if str(b.get("type")).endswith(_HOSTED_RESULTS)]
            return turn._replace(tokens=turn.tokens + rough_tokens(hosted)) if hosted else turn
        if isinstance(message, ToolMessage):
            return make_turn("tool", message.content, message.tool_call_id, details=(details, message.status))
        role = "system" if isinstance(message, SystemMessage) else getattr(message, "role", "")
        return make_turn(ROLES.get(role, "user"), message.content, details=details)

    def write(self, message: Message) -> BaseMessage:
        return (HumanMessage if message.role == "user" else AIMessage)(message.content)

    def as_messages(self, messages: Sequence[BaseMessage]) -> Sequence[Message]:
        return [
            Message(
                self.read(each).role,
                text_of(each.content) if each.type != "ai" else str(each.text),
                _calls(each),
            )
            for each in convert_to_messages(messages)
        ]

    def edit_result(self, message: BaseMessage, edit: Callable[[str], str]) -> BaseMessage:
        return message.model_copy(update={"content": edit(text_of(message.content))})

    def without_thinking(self, message: BaseMessage) -> BaseMessage:
        names = (str(message.response_metadata.get(key)) for key in ("model_provider", "model_name", "model"))
        # Other models' reasoning has the same type in LangChain's own format, and must be sent back.
        by_claude = any("anthropic" in name or "claude" in name for name in names)
        rest = without_thinking_blocks(message.content, _CLAUDES_THINKING if by_claude else SIGNED_THINKING)
        return message if rest is message.content else message.model_copy(update={"content": rest})


class _SilentStream(BaseCallbackHandler):
    """A model streams when a handler has these methods, and some endpoints answer in no other way."""

    def tap_output_iter(self, run_id: object, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def unheard(config: RunnableConfig | None = None, name: str = "handoff_note") -> RunnableConfig:
    """Return the config for a note or a sample, whose call is traced but reaches nobody's stream."""
    merged = merge_configs(ensure_config(config), {"tags": ["nostream"], "run_name": name})
    merged["callbacks"] = _without_listeners(merged.get("callbacks"))
    return merged


def _without_listeners(callbacks: Any) -> Any:
    if isinstance(callbacks, BaseCallbackManager):
        manager = callbacks.copy()
        manager.handlers = _without_listeners(manager.handlers)
        manager.inheritable_handlers = _without_listeners(manager.inheritable_handlers)
        return manager
    silent = [_SilentStream()] if any(hasattr(each, "tap_output_iter") for each in callbacks or ()) else []
    return [each for each in callbacks or () if not _listens(each)] + silent


def _listens(handler: BaseCallbackHandler) -> bool:
    deaf = (BaseCallbackHandler, AsyncCallbackHandler, BaseTracer, AsyncBaseTracer)
    hears_tokens = all(type(handler).on_llm_new_token is not kind.on_llm_new_token for kind in deaf)
    return hears_tokens or hasattr(handler, "tap_output_iter")


def context_of(
    history: Sequence[BaseMessage],
    instructions: object,
    config: RunnableConfig | None,
    settings: object = None,
) -> RequestContext:
    """Describe a request. Its messages may carry a memory that another process wrote into a checkpoint."""
    given = ensure_config(config).get("configurable", {})
    own = {
        name: value
        for name, value in sorted(given.items())
        if isinstance(value, str | int | UUID) and not name.startswith(("__", "checkpoint_"))
    }
    carried = (message.response_metadata.get(METADATA_KEY) for message in reversed(history))
    return RequestContext(
        instructions, (own.get("thread_id"), own.get("session_id")), (own, settings), carried
    )


def record(compaction: Compaction[BaseMessage], call: Prompt[BaseMessage], reply: BaseMessage) -> None:
    """Count the reply, and have it carry the memory into the checkpoint, so that no graph needs a new key."""
    compaction.record(call, _counted(reply), _usage(reply))
    reply.response_metadata[METADATA_KEY] = to_carry(call)


def sample_of(response: object, reply: BaseMessage) -> SampledReply:
    return SampledReply(response, read_note(reply), _counted(reply))


def kept(decision: Decision, call: Prompt[BaseMessage], reply: BaseMessage) -> BaseMessage:
    """Return the reply that a decided step keeps, with the memory that it carries into the checkpoint."""
    reply = reply if decision.stands else AIMessage("")
    reply.response_metadata[METADATA_KEY] = to_carry(call)
    return reply


def _counted(reply: BaseMessage) -> Usage:
    if part(reply.response_metadata, "usage").get("iterations"):
        return wire.decode_usage(reply.response_metadata)
    return Usage() if isinstance(reply.content, list) and has_hosted_calls(reply.content) else _usage(reply)


def _calls(reply: BaseMessage) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(
            call["id"] or "",
            call["name"] or "",
            call["args"]
            if isinstance(call["args"], str)
            else json.dumps(call["args"], ensure_ascii=False, default=str),
        )
        for call in (*getattr(reply, "tool_calls", ()), *getattr(reply, "invalid_tool_calls", ()))
    )


def read_note(reply: BaseMessage) -> Reply:
    finish, flags = note_ending(*map(reply.response_metadata.get, FINISH_KEYS))
    return Reply(
        text=wire.without_reasoning(str(reply.text)),
        usage=_usage(reply),
        finish=finish,
        flags=flags,
        tool_calls=_calls(reply),
    )


def capped(model: Any, max_tokens: int | None) -> Any:
    """Return the model without its token listeners, and with any cap under its provider's name for it."""
    if getattr(model, "callbacks", None):
        model = model.model_copy(update={"callbacks": _without_listeners(model.callbacks)})
    if max_tokens is None:
        return model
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
