"""A policy as the model of an Inspect AI agent."""

import json
from collections.abc import Callable, Mapping, Sequence

from handofftax.core import wire
from handofftax.core.calls import Reply
from handofftax.core.errors import import_extra
from handofftax.core.handoff.notes import NoteCall
from handofftax.core.handoff.turns import Turn, make_turn
from handofftax.core.messages import Message, ToolCall
from handofftax.core.usage import Usage
from handofftax.core.verifier import REVIEWER
from handofftax.integrations import deciding
from handofftax.integrations.compaction import METADATA_KEY, Adapter, to_carry
from handofftax.integrations.memories import RequestContext
from handofftax.integrations.plain import note_ending
from handofftax.integrations.policies import PolicySource

try:
    from inspect_ai.agent import Agent, AgentState
    from inspect_ai.model import (
        ChatMessage,
        ChatMessageAssistant,
        ChatMessageSystem,
        ChatMessageUser,
        ContentReasoning,
        GenerateConfig,
        Model,
        ModelOutput,
        get_model,
    )
    from inspect_ai.tool import Tool, ToolDef
except ImportError:
    import_extra("inspect_ai", "inspect")
    raise

__all__ = ["Handoff"]


class Handoff(Adapter[ChatMessage]):
    """Applies a policy in `react(tools=tools, model=Handoff(policy).model())`.

    The arguments are those of `Compactor`. Inspect's own `compaction=` cannot count steps, and ends the
    sample when a note fails. The log keeps every message; only what the model receives is compacted.
    """

    def __init__(
        self,
        policy: PolicySource = None,
        *,
        keep_first: int | None = None,
        note_models: Mapping[str, Model | str] | None = None,
    ) -> None:
        self._start(_InspectMessages(), policy, keep_first, note_models)

    def model(self, model: Model | str | None = None) -> Agent:
        """Return an agent that takes one step under the policy, by default on the model being evaluated."""

        async def generate(state: AgentState, tools: list[Tool]) -> AgentState:
            """Generate the next reply.

            Args:
                state: The conversation.
                tools: The tools that the model may call.
            """

            async def write(call: NoteCall[ChatMessage]) -> Reply:
                writer = get_model(call.model or model)
                config = GenerateConfig(max_tokens=call.max_tokens + (writer.config.reasoning_tokens or 0))
                output = await writer.generate(call.messages, tools if call.with_tools else [], config=config)
                return _reply(output)

            async def sample(call: deciding.PendingCall[ChatMessage]) -> deciding.SampledReply:
                if call.kind == "review":
                    output = await get_model(model).generate(
                        [ChatMessageSystem(content=REVIEWER), *call.messages]
                    )
                else:
                    output = await get_model(model).generate(call.messages, tools)
                return deciding.SampledReply(output, _reply(output), _counted(output))

            beside = [(tool.name, tool.description, tool.parameters) for tool in map(ToolDef, tools)]
            carried = ((each.metadata or {}).get(METADATA_KEY) for each in reversed(state.messages))
            call = await self._compaction.aprepare(
                state.messages, write, RequestContext(beside, carried=carried)
            )
            if self._compaction.decides:
                output, stands = await deciding.adecide(self._compaction, call, sample)
                state.output = output if stands else ModelOutput.from_content(output.model, "")
            else:
                state.output = await get_model(model).generate(call.messages, tools)
                self._compaction.record(call, _counted(state.output), _usage(state.output))
            reply = state.output.message
            reply.metadata = {**(reply.metadata or {}), METADATA_KEY: to_carry(call)}
            state.messages.append(reply)
            return state

        return generate


class _InspectMessages:
    def read(self, message: ChatMessage) -> Turn:
        calls = [
            (call.id, call.function, call.arguments) for call in getattr(message, "tool_calls", None) or ()
        ]
        details = (getattr(message, "function", None), getattr(message, "error", None))
        return make_turn(message.role, message.content, calls, details=details)

    def write(self, message: Message) -> ChatMessage:
        if message.role == "assistant":
            return ChatMessageAssistant(content=message.content)
        return ChatMessageUser(content=message.content)

    def as_messages(self, messages: Sequence[ChatMessage]) -> Sequence[Message]:
        return [
            Message(
                each.role, each.text or getattr(getattr(each, "error", None), "message", ""), _calls(each)
            )
            for each in messages
        ]

    def edit_result(self, message: ChatMessage, edit: Callable[[str], str]) -> ChatMessage:
        # Inspect's log stores a message once for each id.
        return message.model_copy(update={"content": edit(message.text), "id": f"{message.id}-edited"})

    def without_thinking(self, message: ChatMessage) -> ChatMessage:
        if isinstance(message.content, str) or "claude" not in (getattr(message, "model", None) or ""):
            return message
        rest = [part for part in message.content if not isinstance(part, ContentReasoning)]
        return message.model_copy(update={"content": rest or "", "id": f"{message.id}-edited"})


def _calls(message: ChatMessage) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(call.id, call.function, json.dumps(call.arguments, ensure_ascii=False, default=str))
        for call in getattr(message, "tool_calls", None) or ()
    )


def _reply(output: ModelOutput) -> Reply:
    if output.empty:
        return Reply(text="", usage=_usage(output))
    finish, flags = note_ending(None if output.stop_reason == "unknown" else output.stop_reason)
    return Reply(
        text=wire.without_reasoning(output.completion),
        usage=_usage(output),
        finish=finish,
        flags=flags,
        tool_calls=_calls(output.message),
    )


def _counted(output: ModelOutput) -> Usage:
    return Usage(output.input_context_tokens or _usage(output).prompt_tokens)


def _usage(output: ModelOutput) -> Usage:
    if (usage := output.usage) is None:
        return Usage()
    cached, written = usage.input_tokens_cache_read or 0, usage.input_tokens_cache_write or 0
    return Usage(usage.input_tokens + cached + written, usage.output_tokens, cached, written)
