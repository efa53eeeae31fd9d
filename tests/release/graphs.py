"""A LangGraph agent with a tool, whose checkpoints were saved. Changing it breaks those."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from handofftax.integrations.langgraph import HandoffModel
from tests.release.stand_ins import NOTE_REQUEST

POLICIES = {
    "note": {"chunk": 5, "note_tokens": 40},
    "threshold": {"compact_at_tokens": 900, "note_tokens": 40, "keep_recent": 2},
    "mask": {"chunk": 5, "strategy": "mask"},
}
TURNS_SAVED = 3

THREAD = {"configurable": {"thread_id": "1", "checkpoint_ns": ""}}


class Model(BaseChatModel):
    prompts: list
    _llm_type = "scripted"

    def _generate(self, messages, *_, **__):
        self.prompts.append(
            [[each.type, each.text, len(getattr(each, "tool_calls", ()))] for each in messages]
        )
        last, load = messages[-1], sum(len(each.text) for each in messages) // 3
        usage = {"input_tokens": load, "output_tokens": 9, "total_tokens": load + 9}
        if NOTE_REQUEST in last.text:
            reply = AIMessage("Some pages are read.", usage_metadata=usage)
        elif last.type == "tool":
            reply = AIMessage("That page is read.", usage_metadata=usage)
        else:
            call = {"name": "read", "args": {"request": last.text}, "id": f"call-{last.text[-2]}"}
            reply = AIMessage("", tool_calls=[call], usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Reader:
    def __init__(self, policy, checkpoint=None):
        self.model, self.saver = Model(prompts=[]), InMemorySaver()
        self.handoff = HandoffModel(self.model, policy)
        if checkpoint:
            saved = self.saver.serde.loads_typed(("msgpack", checkpoint))
            self.saver.put(THREAD, saved, {"source": "loop", "step": 99}, saved["channel_versions"])

        def read(state):
            (call,) = state["messages"][-1].tool_calls
            page = "A line of the café's ledger. " * (2 if call["id"] == "call-4" else 34)
            return {"messages": [ToolMessage(page, tool_call_id=call["id"])]}

        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [self.handoff.invoke(state["messages"])]})
        graph.add_node("read", read)
        graph.add_edge(START, "model").add_edge("read", "model")
        graph.add_conditional_edges("model", lambda state: "read" if state["messages"][-1].tool_calls else [])
        self.graph = graph.compile(checkpointer=self.saver)

    def turn(self, number):
        """The prompts that the model gets: one that it answers with a call, and one with the result."""
        self.model.prompts.clear()
        self.graph.invoke({"messages": [("user", f"Read page {number}.")]}, THREAD)
        return list(self.model.prompts)

    def checkpoint(self):
        kind, saved = self.saver.serde.dumps_typed(self.saver.get(THREAD))
        assert kind == "msgpack"
        return saved
