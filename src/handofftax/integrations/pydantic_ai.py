"""A policy as a Pydantic AI capability."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from handofftax.core import wire
from handofftax.core.calls import Reply
from handofftax.core.errors import import_extra
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.notes import NoteCall
from handofftax.core.handoff.turns import Turn, make_turn
from handofftax.core.messages import Message, ToolCall
from handofftax.core.usage import Usage
from handofftax.integrations.compaction import Adapter, writers_of
from handofftax.integrations.policies import PolicySource

try:
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import (
        ModelMessage,
        ModelRequest,
        ModelResponse,
        SystemPromptPart,
        TextPart,
        ThinkingPart,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import Model, ModelRequestContext, infer_model
except ImportError:
    import_extra("pydantic_ai", "pydantic-ai")
    raise

__all__ = ["HandoffCapability"]


class HandoffCapability(AbstractCapability[Any], Adapter[ModelMessage]):
    """For `Agent(..., capabilities=[HandoffCapability(policy)])`. The arguments are `Compactor`'s.

    `all_messages()` keeps every message; only what the model receives is compacted.
    """

    def __init__(
        self,
        policy: PolicySource = None,
        *,
        keep_first: int | None = None,
        note_models: Mapping[str, Model | str] | None = None,
    ) -> None:
        super().__init__()
        writers = {name: infer_model(writer) for name, writer in writers_of(note_models).items()}
        self._start(_PydanticMessages(), policy, keep_first, writers)
        self._prompt: Prompt[ModelMessage] | None = None

    async def for_run(self, ctx: RunContext[Any]) -> HandoffCapability:
        """Runs share the counts, but each has its own prompt in flight."""
        return copy(self)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        parameters = request_context.model_request_parameters

        async def write(call: NoteCall[ModelMessage]) -> Reply:
            settings: Any = {} if call.model else dict(request_context.model_settings or {})
            settings.pop("tool_choice", None)
            # Claude refuses a cap below its thinking budget.
            settings["max_tokens"] = call.max_tokens + settings.get("anthropic_thinking", {}).get(
                "budget_tokens", 0
            )
            for_text = replace(
                parameters,
                function_tools=parameters.function_tools if call.with_tools else [],
                output_mode="text",
                output_object=None,
                output_tools=[],
                allow_text_output=True,
            )
            model = call.model or request_context.model
            reply = await model.request(model.prepare_messages(_joined(call.messages)), settings, for_text)
            ctx.usage.incr(reply.usage)
            return Reply(
                text=wire.without_reasoning(reply.text or ""),
                usage=_usage(reply),
                finish="refused" if reply.finish_reason == "error" else wire.finish_of(reply.finish_reason),
                tool_calls=tuple(ToolCall(made.tool_call_id, made.tool_name) for made in reply.tool_calls),
            )

        tools = [*parameters.function_tools, *parameters.output_tools]
        beside = (
            [part.content for part in parameters.instruction_parts or ()],
            [(tool.name, tool.description, tool.parameters_json_schema) for tool in tools],
        )
        self._prompt = await self._compaction.aprepare(
            _one_part_each(request_context.messages), write, beside
        )
        return replace(request_context, messages=_joined(self._prompt.messages))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self._prompt is not None:
            self._compaction.record(self._prompt, _usage(response))
        return response


class _PydanticMessages:
    """Of requests with one part each, since one request can mix the system prompt, results and user input."""

    def read(self, message: ModelMessage) -> Turn:
        content = [
            getattr(part, name, None)
            for part in message.parts
            for name in ("content", "args", "tool_call_id")
        ]
        if isinstance(message, ModelResponse):
            return make_turn("assistant", content)
        part = message.parts[0]
        if isinstance(part, SystemPromptPart):
            return make_turn("system", content)
        return make_turn("tool" if getattr(part, "tool_name", None) else "user", content)

    def write(self, message: Message) -> ModelMessage:
        if message.role == "assistant":
            return ModelResponse([TextPart(message.content)])
        return ModelRequest([UserPromptPart(message.content)])

    def edit_result(self, message: ModelMessage, edit: Callable[[str], str]) -> ModelMessage:
        part: Any = message.parts[0]
        # The subclasses hold structures that the framework itself reads back.
        if not isinstance(message, ModelRequest) or part.__class__ != ToolReturnPart:
            return message
        return replace(message, parts=[replace(part, content=edit(part.model_response_str()))])

    def without_thinking(self, message: ModelMessage) -> ModelMessage:
        if not isinstance(message, ModelResponse):
            return message
        rest = [
            p for p in message.parts if not (isinstance(p, ThinkingPart) and p.provider_name == "anthropic")
        ]
        return replace(message, parts=rest or message.parts)


def _one_part_each(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    split: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelRequest):
            split += (replace(message, parts=[part]) for part in message.parts)
        else:
            split.append(message)
    return split


def _joined(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    joined: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelRequest) and joined and isinstance(last := joined[-1], ModelRequest):
            instructions = message.instructions or last.instructions
            joined[-1] = replace(message, parts=[*last.parts, *message.parts], instructions=instructions)
        else:
            joined.append(message)
    return joined


def _usage(reply: ModelResponse) -> Usage:
    usage = reply.usage
    return Usage(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
