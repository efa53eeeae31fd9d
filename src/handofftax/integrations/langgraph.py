"""A policy around the chat model of a plain LangGraph graph."""

from collections.abc import Mapping
from typing import Any

from handofftax.core.calls import Reply
from handofftax.core.errors import import_extra, require
from handofftax.core.handoff.notes import NoteCall
from handofftax.integrations.compaction import Adapter
from handofftax.integrations.policies import PolicySource

try:
    from langchain_core.language_models import BaseChatModel, LanguageModelInput
    from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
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
_FOR_A_STEP = (
    *("tool_choice", "response_format", "output_format", "ls_structured_output_format", "stop"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
)


class HandoffModel(Runnable[LanguageModelInput, BaseMessage], Adapter[BaseMessage]):
    """For `HandoffModel(model.bind_tools(tools), policy).invoke(state["messages"])` in a node.

    The state keeps every message and needs no new key: the note travels in each reply's metadata, so a
    checkpointer keeps it. The other arguments are `Compactor`'s.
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

        history = _messages(input)
        call = self._compaction.prepare(history, write, shared.context_of(history, tools, config, kwargs))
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

        history = _messages(input)
        call = await self._compaction.aprepare(
            history, write, shared.context_of(history, tools, config, kwargs)
        )
        reply: BaseMessage = await self._model.ainvoke(call.messages, config, **kwargs)
        shared.record(self._compaction, call, reply)
        return reply

    def _writer(self, call: NoteCall[BaseMessage], given: Mapping[str, Any]) -> Any:
        model = _for_note(call.model or self._model, call, {} if call.model else given)
        # A binding would add the node's own listeners again, so it runs under a parent that has none.
        return RunnableLambda(model.invoke, model.ainvoke)


def _messages(given: LanguageModelInput) -> list[BaseMessage]:
    if isinstance(given, str):
        return [HumanMessage(given)]
    return given.to_messages() if isinstance(given, PromptValue) else convert_to_messages(given)


def _for_note(model: Any, call: NoteCall[BaseMessage], given: Mapping[str, Any]) -> Any:
    """What is bound stays, such as cache marks and thinking, but for what shapes a step's reply."""
    if isinstance(model, RunnableBinding):
        return _for_note(model.bound, call, {**model.kwargs, **given})
    if isinstance(model, RunnableRetry):
        return model.model_copy(update={"bound": _for_note(model.bound, call, given)})
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (_for_note(each, call, given) for each in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    unwanted = _FOR_A_STEP if call.with_tools else _FOR_A_STEP + _FOR_TOOLS
    kept = {name: value for name, value in given.items() if name not in unwanted}
    model = shared.capped(model, call.max_tokens)
    return model.bind(**kept) if kept else model
