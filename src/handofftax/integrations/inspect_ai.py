"""A policy as the model of an Inspect AI agent."""

from collections.abc import Callable, Mapping

from handofftax.core.errors import import_extra
from handofftax.core.messages import Message
from handofftax.integrations.core import Adapter
from handofftax.integrations.notes import Note, NoteCall
from handofftax.integrations.policies import PolicySource
from handofftax.integrations.tally import Usage
from handofftax.integrations.turns import Turn, make_turn

try:
    from inspect_ai.agent import Agent, AgentState
    from inspect_ai.model import (
        ChatMessage,
        ChatMessageAssistant,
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
    """For `react(tools=tools, model=Handoff(policy).model())`. The arguments are `Compactor`'s.

    Inspect's own `compaction=` cannot count steps, and ends the sample when a note fails. The log keeps
    every message; only what the model receives is compacted.
    """

    def __init__(
        self,
        policy: PolicySource = None,
        *,
        keep_first: int | None = None,
        note_models: Mapping[str, Model | str] | None = None,
    ) -> None:
        self._start(_Dialect(), policy, keep_first, note_models)

    def model(self, model: Model | str | None = None) -> Agent:
        """One step of generation under the policy; by default on the model being evaluated."""

        async def generate(state: AgentState, tools: list[Tool]) -> AgentState:
            """Generate the next reply.

            Args:
                state: The conversation.
                tools: The tools that the model may call.
            """

            async def write(call: NoteCall[ChatMessage]) -> Note:
                writer = get_model(call.model or model)
                config = GenerateConfig(max_tokens=call.max_tokens + (writer.config.reasoning_tokens or 0))
                output = await writer.generate(call.messages, tools if call.with_tools else [], config=config)
                if output.empty:
                    return Note("", usage=_usage(output))
                cut_off = output.stop_reason in ("max_tokens", "model_length", "content_filter")
                return Note(output.completion, cut_off, bool(output.message.tool_calls), _usage(output))

            beside = [(tool.name, tool.description, tool.parameters) for tool in map(ToolDef, tools)]
            call = await self._core.aprepare(state.messages, write, beside)
            state.output = await get_model(model).generate(call.messages, tools)
            state.messages.append(state.output.message)
            self._core.record(call, _usage(state.output))
            return state

        return generate


class _Dialect:
    def read(self, message: ChatMessage) -> Turn:
        calls = [
            (call.id, call.function, call.arguments) for call in getattr(message, "tool_calls", None) or ()
        ]
        return make_turn(message.role, message.content, calls)

    def write(self, message: Message) -> ChatMessage:
        if message.role == "assistant":
            return ChatMessageAssistant(content=message.content)
        return ChatMessageUser(content=message.content)

    def edit_result(self, message: ChatMessage, edit: Callable[[str], str]) -> ChatMessage:
        # Inspect's log stores a message once for each id.
        return message.model_copy(update={"content": edit(message.text), "id": f"{message.id}-edited"})

    def without_thinking(self, message: ChatMessage) -> ChatMessage:
        if isinstance(message.content, str) or "claude" not in (getattr(message, "model", None) or ""):
            return message
        rest = [part for part in message.content if not isinstance(part, ContentReasoning)]
        return message.model_copy(update={"content": rest or "", "id": f"{message.id}-edited"})


def _usage(output: ModelOutput) -> Usage | None:
    if (usage := output.usage) is None:
        return None
    cached = usage.input_tokens_cache_read or 0
    return Usage(
        usage.input_tokens + cached + (usage.input_tokens_cache_write or 0), usage.output_tokens, cached
    )
