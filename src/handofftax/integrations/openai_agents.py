"""A policy around a model of the OpenAI Agents SDK."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Any

from msgspec import structs

from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput, import_extra, require
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.notes import NoteCall
from handofftax.core.usage import Usage
from handofftax.integrations.compaction import Adapter, writers_of
from handofftax.integrations.memories import Context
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
    """For `Agent(model=HandoffModel(model, policy))`. The other arguments are `Compactor`'s.

    It wraps the model because the SDK's input filter sees neither the tools nor the usage. Results and
    sessions keep every item; only what the model receives is compacted.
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
        request["input"] = call.messages
        response = await self._model.get_response(**request)
        billed = _usage(response)
        self._compaction.record(call, Usage() if has_hosted_calls(response.output) else billed, billed)
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        request = dict(zip(_ARGUMENTS, args, strict=False), **kwargs)
        call = await self._prepare(request, streaming=True)
        request["input"] = call.messages
        async for event in self._model.stream_response(**request):
            if event.type == "response.completed":
                self._compaction.record(call, *read_usage(event.response))
            yield event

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
            note = await (_streamed_note if streaming else _note)(model, request | changes)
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
        context = Context(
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


async def _note(model: Model, request: dict[str, Any]) -> Reply:
    response = await model.get_response(**request)
    return structs.replace(read_note({"output": response.to_input_items()}), usage=_usage(response))


async def _streamed_note(model: Model, request: dict[str, Any]) -> Reply:
    """Some endpoints answer in no other way. Its events go no further than here."""
    note = Reply(text="", finish="capped")
    async for event in model.stream_response(**request):
        if event.type in ("response.completed", "response.incomplete"):
            note = read_note(getattr(event, "response", None))
    return note


def _resolve(model: Model | str | None) -> Model:
    require(isinstance(model, Model | str | None), "model", "a Model or its name", model)
    return model if isinstance(model, Model) else MultiProvider().get_model(model)


def _usage(response: ModelResponse) -> Usage:
    usage = response.usage
    return Usage(usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens or 0)
