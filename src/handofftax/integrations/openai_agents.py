"""A policy around a model of the OpenAI Agents SDK."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from msgspec import structs

from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput, import_extra, require
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.notes import NoteCall
from handofftax.core.usage import Usage
from handofftax.core.verifier import REVIEWER
from handofftax.integrations import deciding
from handofftax.integrations.compaction import Adapter, writers_of
from handofftax.integrations.memories import RequestContext
from handofftax.integrations.plain import (
    NO_FINISH_REASON,
    PlainMessages,
    has_hosted_calls,
    read_note,
    read_usage,
)
from handofftax.integrations.policies import PolicySource

try:
    from agents import ItemHelpers, Model, ModelResponse, ModelSettings, MultiProvider, get_current_trace
    from agents.models.fake_id import FAKE_RESPONSES_ID
    from openai.types.responses import ResponseOutputMessage, ResponseOutputText
except ImportError:
    import_extra("agents", "openai-agents")
    raise

__all__ = ["HandoffModel"]

_ARGUMENTS = (
    "system_instructions",
    "input",
    "model_settings",
    "tools",
    "output_schema",
    "handoffs",
    "tracing",
)


class HandoffModel(Adapter[Any], Model):
    """Applies a policy in `Agent(model=HandoffModel(model, policy))`.

    The other arguments are those of `Compactor`. It wraps the model because the SDK's input filter sees
    neither the tools nor the usage. Results and sessions keep every item; only what the model receives is
    compacted.
    """

    def __init__(
        self,
        model: Model | str | None,
        policy: PolicySource = None,
        *,
        keep_first: int | None = None,
        note_models: Mapping[str, Model | str] | None = None,
    ) -> None:
        self._model = _resolve(model)
        writers = {name: _resolve(writer) for name, writer in writers_of(note_models).items()}
        self._start(PlainMessages(), policy, keep_first, writers)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        request = dict(zip(_ARGUMENTS, args, strict=False), **kwargs)
        call = await self._prepare(request, streaming=False)
        if self._compaction.decides:
            kept, stands = await self._decide(request, call, _sample)
            response: ModelResponse = kept if stands else replace(kept, output=[_empty_message()])
            return response
        request["input"] = call.messages
        response = await self._model.get_response(**request)
        billed = _usage(response)
        self._compaction.record(call, Usage() if has_hosted_calls(response.output) else billed, billed)
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        request = dict(zip(_ARGUMENTS, args, strict=False), **kwargs)
        call = await self._prepare(request, streaming=True)
        if self._compaction.decides:
            events, stands = await self._decide(request, call, _streamed_sample)
            for event in events if stands else _emptied(events):
                yield event
            return
        request["input"] = call.messages
        async for event in self._model.stream_response(**request):
            if event.type == "response.completed":
                self._compaction.record(call, *read_usage(event.response))
            yield event

    async def _decide(
        self,
        request: dict[str, Any],
        prompt: Prompt[Any],
        send: Callable[[Model, dict[str, Any]], Awaitable[deciding.SampledReply]],
    ) -> deciding.Decision:
        async def sample(call: deciding.PendingCall[Any]) -> deciding.SampledReply:
            settings = request["model_settings"]
            changes: dict[str, Any] = {"input": call.messages}
            if call.kind != "step":
                changes |= {"model_settings": replace(settings, tool_choice=None), "output_schema": None}
            if call.kind == "review":
                changes |= {"system_instructions": REVIEWER, "tools": [], "handoffs": []}
            made = await send(self._model, request | changes)
            # The SDK does not pass on why a completion ended.
            if settings.max_tokens and made.reply.usage.output_tokens >= settings.max_tokens:
                return made._replace(reply=structs.replace(made.reply, finish="capped"))
            return made

        return await deciding.adecide(self._compaction, prompt, sample, request["system_instructions"])

    async def _prepare(self, request: dict[str, Any], *, streaming: bool) -> Prompt[Any]:
        if request.get("previous_response_id") or request.get("conversation_id"):
            raise BadInput(
                "With previous_response_id or conversation_id the server holds the history, so it cannot be "
                "compacted here. Use a session, or pass result.to_input_list()."
            )

        async def write(call: NoteCall[Any]) -> Reply:
            settings = ModelSettings() if call.model else request["model_settings"]
            changes: dict[str, Any] = {
                "input": call.messages,
                "model_settings": replace(settings, max_tokens=call.max_tokens, tool_choice=None),
                "output_schema": None,
                **({} if call.with_tools else {"tools": [], "handoffs": []}),
            }
            model = call.model or self._model
            note = (await (_streamed_sample if streaming else _sample)(model, request | changes)).reply
            # The SDK does not pass on why a completion ended.
            capped = note.usage.output_tokens >= call.max_tokens
            flags = [flag for flag in note.flags if flag != NO_FINISH_REASON]
            flags += [] if note.usage.output_tokens else [NO_FINISH_REASON]
            return structs.replace(note, finish="capped" if capped else note.finish, flags=tuple(flags))

        tools = [
            [getattr(tool, field, None) for field in ("name", "description", "params_json_schema")]
            for tool in request["tools"]
        ]
        history = ItemHelpers.input_to_new_input_list(request["input"])
        handoffs = [(each.tool_name, each.tool_description) for each in request["handoffs"]]
        context = RequestContext(
            (request["system_instructions"], tools),
            thread=getattr(get_current_trace(), "group_id", None),
            settings=(request.get("prompt"), handoffs),
        )
        return await self._compaction.aprepare(history, write, context)

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._model.get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        return self._model.get_retry_advice(request)

    async def close(self) -> None:
        await self._model.close()

    def _get_request_settings(self, settings: ModelSettings, **options: Any) -> ModelSettings:
        return self._model._get_request_settings(settings, **options)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._model._cleanup_on_run_end(owner)

    def __getattr__(self, name: str) -> Any:
        # The runner looks for optional abilities, such as a prompt cache key, by attribute.
        if name == "_model":
            raise AttributeError(name)
        return getattr(self._model, name)


async def _sample(model: Model, request: dict[str, Any]) -> deciding.SampledReply:
    response = await model.get_response(**request)
    reply = structs.replace(read_note({"output": response.to_input_items()}), usage=_usage(response))
    return deciding.SampledReply(
        response, reply, Usage() if has_hosted_calls(response.output) else reply.usage
    )


async def _streamed_sample(model: Model, request: dict[str, Any]) -> deciding.SampledReply:
    """Take a sample by streaming, since some endpoints answer in no other way.

    The events are held back, as the sample's response.
    """
    events: list[Any] = [event async for event in model.stream_response(**request)]
    for event in reversed(events):
        if event.type in ("response.completed", "response.incomplete"):
            counted, billed = read_usage(event.response)
            return deciding.SampledReply(
                events, structs.replace(read_note(event.response), usage=billed), counted
            )
    return deciding.SampledReply(events, Reply(text="", finish="capped"), Usage())


def _empty_message() -> ResponseOutputMessage:
    content = ResponseOutputText(type="output_text", text="", annotations=[])
    return ResponseOutputMessage(
        id=FAKE_RESPONSES_ID, type="message", role="assistant", status="completed", content=[content]
    )


def _emptied(events: list[Any]) -> list[Any]:
    """Return the closing event of a stream, with an empty reply in place of its own."""
    return [
        event.model_copy(
            update={"response": event.response.model_copy(update={"output": [_empty_message()]})}
        )
        for event in events
        if event.type in ("response.completed", "response.incomplete")
    ]


def _resolve(model: Model | str | None) -> Model:
    require(isinstance(model, Model | str | None), "model", "a Model or its name", model)
    return model if isinstance(model, Model) else MultiProvider().get_model(model)


def _usage(response: ModelResponse) -> Usage:
    usage, details = response.usage, response.usage.input_tokens_details
    written = getattr(details, "cache_write_tokens", None) or None
    return Usage(usage.input_tokens, usage.output_tokens, details.cached_tokens or 0, written)
