"""What is particular to one framework: checkpoints, streaming, subagents, concurrent runs."""

import asyncio

import pytest

from handofftax.core.errors import BadInput
from tests.integrations import frameworks
from tests.integrations.frameworks import chat_model, paste, read_page
from tests.integrations.server import SYSTEM, TASK, notes_in, pages_in, text

START = {"messages": [("user", TASK)]}


def build(framework, server, checkpointer=None):
    from langchain.agents import create_agent

    names = paste(framework, {"chunk": 3}, model=chat_model(server), tools=[read_page])
    if framework == "langgraph":
        return frameworks.graph(names["call_model"], checkpointer)
    return create_agent(
        names["model"],
        [read_page],
        system_prompt=SYSTEM,
        middleware=[names["handoff"]],
        checkpointer=checkpointer,
    )


@pytest.mark.parametrize("framework", ["langchain", "langgraph"])
def test_a_new_adapter_carries_on_from_the_checkpoint_without_buying_the_note_again(framework, server):
    from langgraph.checkpoint.memory import InMemorySaver

    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    server.pages = 4
    build(framework, server, saver).invoke(START, thread)
    state = build(framework, server, saver).invoke({"messages": [("user", "Anything odd?")]}, thread)

    assert len(server.note_calls) == 1
    assert (notes_in(server.steps[-1]), pages_in(server.steps[-1])) == (["NOTE-1"], [3, 4])
    assert len(state["messages"]) == 1 + 2 * 4 + 1 + 2, "the state keeps every message"


@pytest.mark.parametrize("framework", ["langchain", "langgraph"])
async def test_the_note_is_not_streamed_to_the_user(framework, server):
    server.pages = 4
    stream = build(framework, server).astream(START, stream_mode="messages")
    streamed = "".join([message.text async for message, _ in stream])

    assert notes_in(server.steps[-1]) == ["NOTE-1"]
    assert "All read." in streamed
    assert "NOTE" not in streamed


async def test_a_langgraph_node_can_be_async(server):
    from handofftax.integrations.langgraph import HandoffModel

    model = HandoffModel(chat_model(server).bind_tools([read_page]), {"chunk": 3})

    async def call_model(state):
        return {"messages": [await model.ainvoke([("system", SYSTEM), *state["messages"]])]}

    await frameworks.graph(call_model, None).ainvoke(START)
    assert (model.handoffs, notes_in(server.steps[-1])) == (2, ["NOTE-2"])
    assert text(server.steps[-1]["messages"][0]) == SYSTEM


def test_deepagents_own_summariser_is_replaced(server):
    from deepagents import create_deep_agent

    from handofftax.integrations.deepagents import HandoffMiddleware

    def requests(*middleware):
        server.requests = []
        model = chat_model(server).model_copy(update={"profile": {"max_input_tokens": window}})
        create_deep_agent(model, [read_page], middleware=middleware).invoke(START)
        return server.requests

    window = 1_000_000
    window = requests()[-1]["load"] + 400  # The built-in one starts at 85% of this.
    assert len(requests()) > 9
    assert [pages_in(step) for step in requests(HandoffMiddleware({}))] == [
        [*range(1, n + 1)] for n in range(9)
    ]


async def test_openai_agents_streams_and_keeps_concurrent_runs_apart(server):
    from agents import Agent, Runner, function_tool

    from handofftax.integrations.openai_agents import HandoffModel

    model = HandoffModel(frameworks.agents_model(server), {"chunk": 3})
    agent = Agent(name="auditor", instructions=SYSTEM, model=model, tools=[function_tool(read_page)])

    async def stream(task):
        async for _ in Runner.run_streamed(agent, task, max_turns=20).stream_events():
            pass

    await asyncio.gather(stream("Audit A."), stream("Audit B."))
    seen = {"Audit A.": set(), "Audit B.": set()}
    for step in server.steps:
        seen[text(step["messages"][1])].update(notes_in(step))
    assert [len(notes) for notes in seen.values()] == [2, 2]
    assert not seen["Audit A."] & seen["Audit B."]
    assert sorted(model.loads) == sorted(step["load"] for step in server.steps)

    with pytest.raises(BadInput, match="the server holds the history"):
        await Runner.run(agent, TASK, previous_response_id="resp_1")


async def test_pydantic_ai_keeps_instructions_history_and_usage_across_runs(server):
    from pydantic_ai import Agent

    from handofftax.integrations.pydantic_ai import HandoffCapability

    server.pages = 4
    agent = Agent(
        frameworks.pydantic_model(server),
        system_prompt=SYSTEM,
        instructions="Be brief.",
        tools=[read_page],
        capabilities=[HandoffCapability({"chunk": 3})],
    )
    first = await agent.run(TASK)
    assert first.usage.input_tokens == sum(request["load"] for request in server.requests)
    async with agent.run_stream("Anything odd?", message_history=first.all_messages()) as second:
        await second.get_output()

    assert len(first.all_messages()) == 2 * 5
    assert (len(server.note_calls), notes_in(server.steps[-1])) == (1, ["NOTE-1"])
    assert all({SYSTEM, "Be brief."} <= set(map(text, sent["messages"])) for sent in server.requests)
