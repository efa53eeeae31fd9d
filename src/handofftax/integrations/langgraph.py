"""A policy around the chat model of a plain LangGraph graph."""

from collections.abc import Mapping
from typing import Any

from handofftax.core.calls import Reply
from handofftax.core.errors import import_extra, require
from handofftax.core.handoff.notes import NoteCall
from handofftax.core.verifier import REVIEWER
from handofftax.integrations import deciding
from handofftax.integrations.compaction import Adapter
from handofftax.integrations.policies import PolicySource

try:
    from langchain_core.language_models import BaseChatModel, LanguageModelInput
    from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, convert_to_messages
    from langchain_core.prompt_values import PromptValue
    from langchain_core.runnables import (
        Runnable,
        RunnableBinding,
        RunnableConfig,
        RunnableLambda,
        RunnableWithFallbacks,
    )
    from langchain_core.runnables.retry import RunnableRetry

    from handofftax.integrations import langchain_messages as shared
except ImportError:
    import_extra("langchain_core", "langgraph")
    raise

__all__ = ["HandoffModel"]

_FOR_TOOLS = ("tools", "parallel_tool_calls")
_FOR_A_STEP = ("tool_choice", "response_format", "output_format", "ls_structured_output_format", "stop")
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_LEFT_OUT = {"step": (), "question": _FOR_A_STEP, "review": _FOR_A_STEP + _FOR_TOOLS}


class HandoffModel(Runnable[LanguageModelInput, BaseMessage], Adapter[BaseMessage]):
    """Applies a policy in a node, as `HandoffModel(model.bind_tools(tools), policy).invoke(messages)`.

    The state keeps every message and needs no new key: the note travels in each reply's metadata, so a
    checkpointer keeps it. The other arguments are those of `Compactor`.
    """

    def __init__(
        self,
        model: Runnable[LanguageModelInput, Any],
        policy: PolicySource = None,
        *,
        keep_first: int | None = None,
        note_models: Mapping[str, BaseChatModel] | None = None,
    ) -> None:
        require(hasattr(model, "invoke"), "model", "a chat model", model)
        self._start(shared.LangChainMessages(), policy, keep_first, note_models)
        self._model = model
        self._bound = dict(getattr(model, "kwargs", {}))

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> BaseMessage:
        tools = (self._bound | kwargs).get("tools")

        def write(call: NoteCall[BaseMessage]) -> Reply:
            return shared.read_note(self._writer(call, kwargs).invoke(call.messages, shared.unheard(config)))

        def sample(call: deciding.PendingCall[BaseMessage]) -> deciding.SampledReply:
            model = _unbound(_changed(self._model, kwargs, _LEFT_OUT[call.kind]))
            reply = model.invoke(_to_send(call), shared.unheard(config, f"handoff_{call.kind}"))
            return shared.sample_of(reply, reply)

        history = _messages(input)
        call = self._compaction.prepare(history, write, shared.context_of(history, tools, config, kwargs))
        if self._compaction.decides:
            decision = deciding.decide(self._compaction, call, sample)
            return shared.kept(decision, call, decision.response)
        reply: BaseMessage = self._model.invoke(call.messages, config, **kwargs)
        shared.record(self._compaction, call, reply)
        return reply

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> BaseMessage:
        tools = (self._bound | kwargs).get("tools")

        async def write(call: NoteCall[BaseMessage]) -> Reply:
            return shared.read_note(
                await self._writer(call, kwargs).ainvoke(call.messages, shared.unheard(config))
            )

        async def sample(call: deciding.PendingCall[BaseMessage]) -> deciding.SampledReply:
            model = _unbound(_changed(self._model, kwargs, _LEFT_OUT[call.kind]))
            reply = await model.ainvoke(_to_send(call), shared.unheard(config, f"handoff_{call.kind}"))
            return shared.sample_of(reply, reply)

        history = _messages(input)
        call = await self._compaction.aprepare(
            history, write, shared.context_of(history, tools, config, kwargs)
        )
        if self._compaction.decides:
            decision = await deciding.adecide(self._compaction, call, sample)
            return shared.kept(decision, call, decision.response)
        reply: BaseMessage = await self._model.ainvoke(call.messages, config, **kwargs)
        shared.record(self._compaction, call, reply)
        return reply

    def _writer(self, call: NoteCall[BaseMessage], given: Mapping[str, Any]) -> Any:
        left_out = _LEFT_OUT["question" if call.with_tools else "review"] + _CAPS
        return _unbound(
            _changed(call.model or self._model, {} if call.model else given, left_out, call.max_tokens)
        )


def _unbound(model: Any) -> Any:
    """Return a model that runs without the node's listeners, which a binding would add again."""
    return RunnableLambda(model.invoke, model.ainvoke)


def _to_send(call: deciding.PendingCall[BaseMessage]) -> list[BaseMessage]:
    return [SystemMessage(REVIEWER), *call.messages] if call.kind == "review" else call.messages


def _messages(given: LanguageModelInput) -> list[BaseMessage]:
    if isinstance(given, str):
        return [HumanMessage(given)]
    return given.to_messages() if isinstance(given, PromptValue) else convert_to_messages(given)


def _changed(model: Any, given: Mapping[str, Any], left_out: tuple[str, ...], cap: int | None = None) -> Any:
    """Return the model with a cap, keeping all that is bound to it except the arguments in `left_out`."""
    if isinstance(model, RunnableRetry):
        return model.model_copy(update={"bound": _changed(model.bound, given, left_out, cap)})
    if isinstance(model, RunnableBinding):
        changed = _changed(model.bound, {**model.kwargs, **given}, left_out, cap)
        settings = model.config.get("configurable")
        return changed.with_config(configurable=settings) if settings else changed
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (_changed(each, given, left_out, cap) for each in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    kept = {name: value for name, value in given.items() if name not in left_out}
    model = shared.capped(model, cap)
    return model.bind(**kept) if kept else model
