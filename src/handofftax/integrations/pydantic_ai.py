"""A policy as a Pydantic AI capability."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import replace
from typing import Any

from handofftax.core import wire
from handofftax.core.calls import Reply
from handofftax.core.errors import import_extra
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.notes import NoteCall
from handofftax.core.handoff.turns import Turn, make_turn, text_of
from handofftax.core.messages import Message, ToolCall
from handofftax.core.usage import Usage
from handofftax.core.verifier import REVIEWER
from handofftax.core.wire.anthropic import NOTHING_SAID
from handofftax.integrations import deciding
from handofftax.integrations.compaction import METADATA_KEY, Adapter, Compaction, to_carry, writers_of
from handofftax.integrations.memories import RequestContext
from handofftax.integrations.plain import note_ending
from handofftax.integrations.policies import PolicySource

try:
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import (
        InstructionPart,
        ModelMessage,
        ModelRequest,
        ModelResponse,
        SystemPromptPart,
        TextPart,
        ThinkingPart,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import (
        CompletedStreamedResponse,
        Model,
        ModelRequestContext,
        ModelRequestParameters,
        StreamedResponse,
        infer_model,
    )
    from pydantic_ai.models.wrapper import WrapperModel
except ImportError:
    import_extra("pydantic_ai", "pydantic-ai")
    raise

__all__ = ["HandoffCapability"]


class HandoffCapability(AbstractCapability[Any], Adapter[ModelMessage]):
    """Applies a policy in `Agent(..., capabilities=[HandoffCapability(policy)])`.

    The arguments are those of `Compactor`. `all_messages()` keeps every message; only what the model receives
    is compacted.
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
        self._start(_PydanticMessages(), policy, keep_first, writers, _fields)
        self._prompt: Prompt[ModelMessage] | None = None

    async def for_run(self, ctx: RunContext[Any]) -> HandoffCapability:
        """Return a copy for one run. Runs share the counts, but each has its own prompt in flight."""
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
            model = call.model or request_context.model
            asked = model.prepare_messages(_joined(call.messages))
            for_text = _for_text(parameters, with_tools=call.with_tools)
            reply = await _send(model, asked, settings, for_text, streaming=request_context.streaming)
            ctx.usage.incr(reply.usage)
            return _reply(reply)

        tools = [*parameters.function_tools, *parameters.output_tools]
        beside = (
            [part.content for part in parameters.instruction_parts or ()],
            [(tool.name, tool.description, tool.parameters_json_schema) for tool in tools],
        )
        carried = ((each.metadata or {}).get(METADATA_KEY) for each in reversed(request_context.messages))
        context = RequestContext(beside, thread=ctx.conversation_id, carried=carried)
        self._prompt = await self._compaction.aprepare(
            _one_part_each(request_context.messages), write, context
        )
        model = request_context.model
        if self._compaction.decides:
            model = _DecidingModel(model, self._compaction, self._prompt, ctx)
        return replace(request_context, model=model, messages=_joined(self._prompt.messages))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self._prompt is not None:
            if not self._compaction.decides:
                self._compaction.record(self._prompt, _counted(response), _usage(response))
            response.metadata = {**(response.metadata or {}), METADATA_KEY: to_carry(self._prompt)}
        return response


class _DecidingModel(WrapperModel):
    """Answers one step by the policy's vote and verifier. Only the reply that stands is streamed."""

    def __init__(
        self,
        model: Model,
        compaction: Compaction[ModelMessage],
        prompt: Prompt[ModelMessage],
        run: RunContext[Any],
    ) -> None:
        super().__init__(model)
        self._compaction, self._prompt, self._run = compaction, prompt, run

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        return await self._decide(messages, model_settings, model_request_parameters, streaming=False)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        reply = await self._decide(messages, model_settings, model_request_parameters, streaming=True)
        yield CompletedStreamedResponse(
            reply, model_request_parameters=model_request_parameters, replay_events=True
        )

    async def _decide(
        self,
        messages: list[ModelMessage],
        settings: Any,
        parameters: ModelRequestParameters,
        *,
        streaming: bool,
    ) -> ModelResponse:
        replies: list[ModelResponse] = []

        async def sample(call: deciding.PendingCall[ModelMessage]) -> deciding.SampledReply:
            own, asked = settings, parameters
            if call.kind != "step":
                own = {name: value for name, value in (settings or {}).items() if name != "tool_choice"}
                asked = _for_text(parameters, with_tools=call.kind == "question")
            if call.kind == "review":
                asked = replace(asked, instruction_parts=[InstructionPart(REVIEWER)], native_tools=[])
            reply = await _send(self.wrapped, _joined(call.messages), own, asked, streaming=streaming)
            replies.append(reply)
            return deciding.SampledReply(reply, _reply(reply), _counted(reply))

        # Later capabilities may have changed the messages since they were compacted.
        sent = _one_part_each(messages)
        prompt = replace(self._prompt, messages=sent, turns=[*map(self._compaction.form.read, sent[-1:])])
        system = "\n\n".join(part.content for part in parameters.instruction_parts or ())
        decision = await deciding.adecide(self._compaction, prompt, sample, system)
        self._prompt.memory = prompt.memory
        kept: ModelResponse = decision.response
        for reply in replies:
            if reply is not kept:
                self._run.usage.incr(reply.usage)
        return kept if decision.stands else replace(kept, parts=[TextPart("")], finish_reason="stop")


def _for_text(parameters: ModelRequestParameters, *, with_tools: bool) -> ModelRequestParameters:
    """Return parameters that allow a text reply.

    The output tools open the cached prefix with the others, so they stay.
    """
    output_tools = parameters.output_tools if with_tools else []
    return replace(
        parameters,
        function_tools=parameters.function_tools if with_tools else [],
        output_mode="tool" if output_tools else "text",
        output_object=None,
        output_tools=output_tools,
        allow_text_output=True,
    )


async def _send(
    model: Model,
    messages: list[ModelMessage],
    settings: Any,
    parameters: ModelRequestParameters,
    *,
    streaming: bool,
) -> ModelResponse:
    if not streaming:
        return await model.request(messages, settings, parameters)
    async with model.request_stream(messages, settings, parameters) as stream:  # Some endpoints need it.
        async for _ in stream:
            pass
    return stream.get()


def _reply(response: ModelResponse) -> Reply:
    finish, flags = note_ending(
        response.finish_reason, (response.provider_details or {}).get("finish_reason")
    )
    return Reply(
        text=wire.without_reasoning(response.text or ""),
        usage=_usage(response),
        finish=finish,
        flags=flags,
        tool_calls=_calls(response),
    )


def _calls(response: ModelResponse) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(made.tool_call_id, made.tool_name, made.args_as_json_str()) for made in response.tool_calls
    )


def _counted(response: ModelResponse) -> Usage:
    """Return the count of one prompt, which is unknown where the server ran tools and reports a sum."""
    is_a_sum = any(part.part_kind == "builtin-tool-call" for part in response.parts)
    return Usage() if is_a_sum else _usage(response)


class _PydanticMessages:
    """The format of Pydantic AI's messages, with one part to each request.

    One of its own requests can mix the system prompt, results and user input.
    """

    def read(self, message: ModelMessage) -> Turn:
        content = [
            getattr(part, name, None)
            for part in message.parts
            for name in ("content", "args", "tool_call_id")
        ]
        names = [getattr(part, "tool_name", None) for part in message.parts]
        if isinstance(message, ModelResponse):
            return make_turn("assistant", content, details=names)
        part = message.parts[0]
        if isinstance(part, SystemPromptPart):
            return make_turn("system", content)
        if isinstance(part, ToolReturnPart) and not isinstance(part.content, str):
            # It is sent as JSON, keys and all, and a row whose `type` is "file" is no file.
            sent = make_turn("tool", part.model_response_str(), part.files, part.tool_call_id, details=names)
            return sent._replace(digest=make_turn("tool", content).digest)
        if getattr(part, "tool_name", None):
            return make_turn("tool", content, details=names)
        # A request to retry is the framework's, and not the user's words.
        return make_turn("user", content, said=content if isinstance(part, UserPromptPart) else "")

    def write(self, message: Message) -> ModelMessage:
        if message.role == "assistant":
            return ModelResponse([TextPart(message.content)])
        return ModelRequest([UserPromptPart(message.content)])

    def as_messages(self, messages: Sequence[ModelMessage]) -> Sequence[Message]:
        return [self._as_message(each) for each in _one_part_each(messages)]

    def _as_message(self, message: ModelMessage) -> Message:
        if isinstance(message, ModelResponse):
            return Message("assistant", message.text or "", _calls(message))
        part = message.parts[0]
        is_result = isinstance(part, ToolReturnPart)
        content = (
            part.model_response_str() if isinstance(part, ToolReturnPart) else getattr(part, "content", "")
        )
        return Message("tool" if is_result else self.read(message).role, text_of(content))

    def edit_result(self, message: ModelMessage, edit: Callable[[str], str]) -> ModelMessage:
        part: Any = message.parts[0]
        # The subclasses hold structures that the framework itself reads back.
        if not isinstance(message, ModelRequest) or part.__class__ != ToolReturnPart:
            return message
        return replace(message, parts=[replace(part, content=edit(part.model_response_str()))])

    def without_thinking(self, message: ModelMessage) -> ModelMessage:
        if not isinstance(message, ModelResponse):
            return message
        if message.provider_name != "anthropic" and "claude" not in (message.model_name or ""):
            return message
        rest = [part for part in message.parts if not isinstance(part, ThinkingPart)]
        return replace(message, parts=rest or [TextPart(NOTHING_SAID)])


def _fields(messages: Sequence[ModelMessage]) -> list[object]:
    return [[*map(vars, message.parts)] for message in messages]


def _one_part_each(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    split: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelRequest) and len(message.parts) != 1:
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
