"""What is particular to one framework: checkpoints, streaming, subagents, concurrent runs."""

import asyncio
import json

import pytest

from handofftax.core.errors import BadInput
from tests.integrations import frameworks
from tests.integrations.frameworks import chat_model, paste, read_page
from tests.integrations.server import NOTE_REQUEST, SYSTEM, TASK, notes_in, page, pages_in, text
from tests.integrations.test_compactor import recollection
from tests.models.server import ChatServer, error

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


@pytest.mark.parametrize("framework", ["langchain", "langgraph"])
async def test_the_note_reaches_no_event_or_callback_but_is_asked_for_as_a_stream(framework, server):
    from langchain_core.callbacks import BaseCallbackHandler

    class Listener(BaseCallbackHandler):
        def on_llm_new_token(self, token, **_):
            heard.append(token)

    server.pages, heard = 4, []
    events = build(framework, server).astream_events(START, {"callbacks": [Listener()]}, version="v2")
    heard += [str(event["data"]) async for event in events if event["event"] == "on_chat_model_stream"]

    assert notes_in(server.steps[-1]) == ["NOTE-1"]
    assert ("All read." in str(heard), "NOTE" in str(heard)) == (True, False)
    assert all(request["stream"] for request in server.requests)


async def test_a_streamed_run_asks_for_its_notes_as_streams(server):
    import agents
    import pydantic_ai

    model = paste("openai-agents", {"chunk": 3}, model=frameworks.agents_model(server), tools=[])["handoff"]
    agent = agents.Agent(name="auditor", model=model, tools=[agents.function_tool(read_page)])
    events = [str(event) async for event in agents.Runner.run_streamed(agent, TASK).stream_events()]
    assert (model.handoffs, "NOTE" in str(events)) == (2, False)

    capability = paste("pydantic-ai", {"chunk": 3}, model="test", tools=[])["handoff"]
    agent = pydantic_ai.Agent(frameworks.pydantic_model(server), tools=[read_page], capabilities=[capability])
    async with agent.run_stream(TASK) as result:
        assert await result.get_output() == "All read."
    assert capability.handoffs == 2
    assert all(request["stream"] for request in server.requests)


async def test_after_a_restart_the_note_comes_from_stored_messages_or_saved_notes(server):
    import agents
    from pydantic_ai.messages import ModelMessagesTypeAdapter as Stored

    def pydantic_agent():
        return paste("pydantic-ai", {"chunk": 3}, model=frameworks.pydantic_model(server), tools=[read_page])

    def openai_agent():
        tools = [agents.function_tool(read_page)]
        return paste("openai-agents", {"chunk": 3}, model=frameworks.agents_model(server), tools=tools)

    server.pages = 4
    stored = (await pydantic_agent()["agent"].run(TASK)).all_messages_json()
    await pydantic_agent()["agent"].run("Anything odd?", message_history=Stored.validate_json(stored))
    assert (len(server.note_calls), notes_in(server.steps[-1])) == (1, ["NOTE-1"])

    first, second, session = openai_agent(), openai_agent(), agents.SQLiteSession("s")
    await agents.Runner.run(first["agent"], TASK, session=session)
    second["handoff"].restore_notes(saved := first["handoff"].save_notes())
    await agents.Runner.run(second["agent"], "Anything odd?", session=session)
    session.close()
    assert (len(server.note_calls), notes_in(server.steps[-1]), saved.count("NOTE")) == (2, ["NOTE-2"], 1)


@pytest.mark.parametrize("framework", ["langchain", "pydantic-ai"])
def test_the_tools_that_stand_for_an_output_type_are_sent_with_the_note(framework, server):
    from langchain.agents import create_agent
    from pydantic import BaseModel
    from pydantic_ai import Agent, UnexpectedModelBehavior

    class Audit(BaseModel):
        faults: int

    server.pages = 4
    if framework == "langchain":
        handoff = paste(framework, {"chunk": 3}, model=(model := chat_model(server)), tools=[])["handoff"]
        agent = create_agent(model, [read_page], response_format=Audit, middleware=[handoff])
        next(state for state in agent.stream(START) if server.note_calls)
    else:
        handoff = paste(framework, {"chunk": 3}, model="test", tools=[])["handoff"]
        model = frameworks.pydantic_model(server)
        with pytest.raises(UnexpectedModelBehavior):  # This model never gives its answer in that type.
            asyncio.run(Agent(model, tools=[read_page], output_type=Audit, capabilities=[handoff]).run(TASK))
    assert len(server.steps[0]["tools"]) == 2
    assert server.note_calls[0]["tools"] == server.steps[0]["tools"]


@pytest.mark.parametrize(("provider", "kept"), [("anthropic", ["text"]), ("openai", ["reasoning", "text"])])
def test_claudes_thinking_is_known_in_langchains_own_format(provider, kept):
    from langchain_core.messages import AIMessage

    from handofftax.integrations.langchain_messages import LangChainMessages

    blocks = [{"type": "reasoning", "extras": {"signature": "s"}}, {"type": "text", "text": "Next."}]
    reply = AIMessage(blocks, response_metadata={"model_provider": provider, "output_version": "v1"})
    assert [block["type"] for block in LangChainMessages().without_thinking(reply).content] == kept


def long_chat():
    turns = (turn for number in range(30) for turn in (("assistant", "Next."), ("user", page(number))))
    return [{"role": role, "content": words} for role, words in (("user", TASK), *turns)]


def asks_for_a_note(call):
    return NOTE_REQUEST in str(call.last)


@pytest.mark.parametrize("fails", [True, False])
def test_an_error_that_later_middleware_puts_into_words_is_no_note(fails):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelRetryMiddleware

    with ChatServer(
        lambda call: error(500) if fails and asks_for_a_note(call) else recollection(call.body)
    ) as server:
        handoff = paste("langchain", {"chunk": 30}, model=(model := chat_model(server)), tools=[])["handoff"]
        agent = create_agent(model, middleware=[handoff, ModelRetryMiddleware(max_retries=0)])
        agent.invoke({"messages": long_chat()})
    assert len(pages_in(server.calls[-1].body)) == (30 if fails else 1)


def test_a_note_that_later_middleware_has_stored_is_taken():
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_model_call
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    model = GenericFakeChatModel(messages=iter(()))
    handoff = paste("langchain", {"chunk": 30}, model=model, tools=[])["handoff"]
    stored = wrap_model_call(lambda request, handler: AIMessage("Pages 1 to 29 were read."))
    create_agent(model, middleware=[handoff, stored]).invoke({"messages": long_chat()})
    assert handoff.handoffs == 1


def test_a_fake_model_with_no_metadata_still_writes_notes():
    from langchain_core.language_models import GenericFakeChatModel

    names = paste(
        "langchain",
        {"chunk": 30},
        model=GenericFakeChatModel(messages=iter(["Read up to page 28.", "Next."])),
        tools=[],
    )
    names["agent"].invoke({"messages": long_chat()})
    assert names["handoff"].handoffs == 1


@pytest.mark.parametrize("wrapper", ["binding", "retry", "fallbacks"])
def test_langgraph_asks_for_a_note_with_what_is_bound_to_its_model(wrapper, server):
    from handofftax.integrations.langgraph import HandoffModel

    model = chat_model(server).bind_tools([read_page], tool_choice="any", parallel_tool_calls=False)
    model = model.bind(prompt_cache_key="ledger")
    model = {"retry": model.with_retry(), "fallbacks": model.with_fallbacks([model])}.get(wrapper, model)
    server.pages, server.bad_notes = 4, ["tool_call"] * 2
    handoff = HandoffModel(model, {"chunk": 3})
    frameworks.graph(lambda state: {"messages": [handoff.invoke(state["messages"])]}, None).invoke(START)

    fields = ("prompt_cache_key", "max_completion_tokens", "tool_choice", "parallel_tool_calls")
    asked = [("tools" in request, *map(request.get, fields)) for request in server.note_calls]
    assert asked == [(True, "ledger", 600, None, False), (False, "ledger", 600, None, None)]


async def test_inspect_reads_a_history_larger_than_the_window_in_pieces():
    from inspect_ai.agent import AgentState
    from inspect_ai.model import get_model, messages_from_openai

    from handofftax.integrations.inspect_ai import Handoff

    too_long = error(400, "The maximum context length is 2000 tokens.", code="context_length_exceeded")
    with ChatServer(
        lambda call: too_long if call.prompt_tokens > 2000 else recollection(call.body)
    ) as server:
        model = get_model("openai-api/local/agent", base_url=server.url, api_key="unused", memoize=False)
        state = AgentState(messages=await messages_from_openai(long_chat()))
        await Handoff({"compact_at_tokens": 1500}).model(model)(state, [])
    assert (state.output.completion, pages_in(server.calls[-1].body)) == ("page-29", [29])


async def test_a_note_that_openai_agents_raises_as_cut_off_earns_more_room():
    import agents
    from openai import AsyncOpenAI

    def script(call):
        return call.answer(recollection(call.body) + "." * 2800 if asks_for_a_note(call) else "Next.")

    with ChatServer(script) as server:
        model = agents.OpenAIResponsesModel("agent", AsyncOpenAI(base_url=server.url, api_key="unused"))
        names = paste("openai-agents", {"chunk": 29}, model=model, tools=[])
        for history in (long_chat()[:-2], long_chat()):
            await agents.Runner.run(names["agent"], history)
    assert [call.cap for call in server.calls if asks_for_a_note(call)] == [600, 1200]
    assert names["handoff"].handoffs == 1


@pytest.mark.parametrize("row", [{"type": "file", "name": "a.py"}, {"warehouse_number": 1, "status": "open"}])
def test_a_structured_result_is_sized_as_pydantic_ai_sends_it(row):
    from pydantic_ai.messages import ModelRequest, ToolReturnPart

    from handofftax.integrations.pydantic_ai import _PydanticMessages

    turn = _PydanticMessages().read(ModelRequest([ToolReturnPart("list", [row] * 200, "c1")]))
    assert turn.tokens == pytest.approx(len(json.dumps([row] * 200, separators=(",", ":"))) / 4, abs=10)


def test_langchains_hosted_results_are_sized_and_its_generic_messages_have_their_roles():
    from langchain_core.messages import AIMessage, ChatMessage

    from handofftax.integrations.langchain_messages import LangChainMessages

    read = LangChainMessages().read
    found = {"type": "mcp_tool_result", "content": [{"type": "text", "text": "word" * 20_000}]}
    assert read(AIMessage([found])).tokens == pytest.approx(20_000, abs=10)
    assert read(ChatMessage("Use euros.", role="developer")).role == "system"
