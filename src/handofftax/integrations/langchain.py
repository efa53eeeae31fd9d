"""A policy as LangChain middleware."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, cast

from handofftax.core.calls import Reply
from handofftax.core.errors import import_extra
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.notes import NoteCall
from handofftax.core.verifier import REVIEWER
from handofftax.integrations import deciding
from handofftax.integrations.compaction import Adapter
from handofftax.integrations.memories import RequestContext
from handofftax.integrations.policies import PolicySource

try:
    from langchain.agents import factory
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ToolStrategy
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AnyMessage, BaseMessage, SystemMessage
    from langchain_core.runnables import RunnableLambda

    from handofftax.integrations import langchain_messages as shared
except ImportError:
    import_extra("langchain.agents", "langchain")
    raise

__all__ = ["HandoffMiddleware"]

_APOLOGY = re.compile(r"error|exception|fail|sorry|unable|unavailable|try again|went wrong", re.IGNORECASE)


class HandoffMiddleware(AgentMiddleware[Any, Any, Any], Adapter[BaseMessage]):
    """Applies a policy in `create_agent(..., middleware=[HandoffMiddleware(policy)])`.

    The arguments are those of `Compactor`. The state keeps every message; only what the model receives is
    compacted.
    """

    def __init__(
        self,
        policy: PolicySource = None,
        *,
        keep_first: int | None = None,
        note_models: Mapping[str, BaseChatModel] | None = None,
    ) -> None:
        super().__init__()
        self._start(shared.LangChainMessages(), policy, keep_first, note_models)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        def write(call: NoteCall[BaseMessage]) -> Reply:
            def send(_: None) -> ModelResponse[Any]:
                return handler(_note_request(request, call))

            return _read_note(RunnableLambda(send).invoke(None, shared.unheard()))

        def sample(call: deciding.PendingCall[BaseMessage]) -> deciding.SampledReply:
            def send(_: None) -> ModelResponse[Any]:
                return handler(_sample_request(request, call))

            response = RunnableLambda(send).invoke(None, shared.unheard(name=f"handoff_{call.kind}"))
            return shared.sample_of(response, response.result[0])

        call = self._compaction.prepare(request.messages, write, _context(request))
        if self._compaction.decides:
            return _kept(deciding.decide(self._compaction, call, sample, request.system_prompt), call)
        return self._record(call, handler(_with_messages(request, call.messages)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        async def write(call: NoteCall[BaseMessage]) -> Reply:
            async def send(_: None) -> ModelResponse[Any]:
                return await handler(_note_request(request, call))

            return _read_note(await RunnableLambda(send).ainvoke(None, shared.unheard()))

        async def sample(call: deciding.PendingCall[BaseMessage]) -> deciding.SampledReply:
            async def send(_: None) -> ModelResponse[Any]:
                return await handler(_sample_request(request, call))

            response = await RunnableLambda(send).ainvoke(None, shared.unheard(name=f"handoff_{call.kind}"))
            return shared.sample_of(response, response.result[0])

        call = await self._compaction.aprepare(request.messages, write, _context(request))
        if self._compaction.decides:
            return _kept(await deciding.adecide(self._compaction, call, sample, request.system_prompt), call)
        return self._record(call, await handler(_with_messages(request, call.messages)))

    def _record(self, call: Prompt[BaseMessage], response: ModelResponse[Any]) -> ModelResponse[Any]:
        shared.record(self._compaction, call, response.result[0])
        return response


def _kept(decision: deciding.Decision, call: Prompt[BaseMessage]) -> ModelResponse[Any]:
    response: ModelResponse[Any] = decision.response
    reply = shared.kept(decision, call, response.result[0])
    return response if decision.stands else ModelResponse([reply])


def _sample_request(request: ModelRequest[Any], call: deciding.PendingCall[BaseMessage]) -> ModelRequest[Any]:
    step = _with_messages(request, call.messages).override(model=shared.capped(request.model, None))
    if call.kind == "step":
        return step
    question = step.override(tool_choice=None, response_format=None)
    if call.kind == "question":
        return question.override(tools=[*request.tools, *_output_tools(request)])
    return question.override(tools=[], system_message=SystemMessage(REVIEWER))


def _read_note(response: ModelResponse[Any]) -> Reply:
    """Read a note, unless later middleware answered in the model's place.

    `ModelRetryMiddleware` does so, by putting an error into words.
    """
    reply = response.result[0]
    # A model's reply has its provider's id, or else that of its run. One from a cache may have neither.
    stands_in = (reply.id or "lc_").startswith("lc_") and "lc_run" not in str(reply.id)
    if stands_in and not reply.response_metadata and _APOLOGY.search(reply.text[:100]):
        raise RuntimeError(reply.text)
    return shared.read_note(reply)


def _context(request: ModelRequest[Any]) -> RequestContext:
    instructions = request.system_prompt, shared.describe_tools(request.tools)
    return shared.context_of(request.messages, instructions, None, getattr(request.runtime, "context", None))


def _with_messages(request: ModelRequest[Any], messages: list[BaseMessage]) -> ModelRequest[Any]:
    return request.override(messages=cast("list[AnyMessage]", messages))


def _output_tools(request: ModelRequest[Any]) -> list[Any]:
    """Return the tools that stand for a response format. They are part of the cached prefix."""
    form = request.response_format
    if isinstance(form, AutoStrategy):
        is_native = getattr(factory, "_supports_provider_strategy", lambda *_, **__: True)
        form = None if is_native(request.model, tools=request.tools) else ToolStrategy(form.schema)
    specs = form.schema_specs if isinstance(form, ToolStrategy) else []
    return shared.describe_tools([OutputToolBinding.from_schema_spec(spec).tool for spec in specs])


def _note_request(request: ModelRequest[Any], call: NoteCall[BaseMessage]) -> ModelRequest[Any]:
    return _with_messages(request, call.messages).override(
        model=shared.capped(call.model or request.model, call.max_tokens),
        tools=[*request.tools, *_output_tools(request)] if call.with_tools else [],
        model_settings={} if call.model else request.model_settings,
        tool_choice=None,
        response_format=None,
    )
