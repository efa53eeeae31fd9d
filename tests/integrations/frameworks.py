"""Each framework's real agent loop, put together by the very lines that `export` prints."""

import asyncio

from handofftax.integrations import load_policy
from handofftax.integrations.snippets import snippet
from tests.integrations.server import TASK, page

SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}}


def read_page(number: int) -> str:
    """Read one page of the ledger."""
    return page(number)


def paste(framework, policy, **names):
    exec(snippet(framework, load_policy(policy), window=128_000), names)
    return names


def chat_model(server, name="agent"):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=name, base_url=server.url, api_key="unused", max_retries=0, stream_usage=True)


def graph(call_model, checkpointer):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    builder = StateGraph(MessagesState).add_node("model", call_model).add_node("tools", ToolNode([read_page]))
    builder.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges(
        "model", tools_condition
    )
    return builder.compile(checkpointer)


def agents_model(server, name="agent"):
    from agents import OpenAIChatCompletionsModel, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    return OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url=server.url, api_key="unused", max_retries=0))


def pydantic_model(server, name="agent"):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(name, provider=OpenAIProvider(base_url=server.url, api_key="unused"))


def run_python(server, policy):
    from openai import OpenAI

    with OpenAI(base_url=server.url, api_key="unused", max_retries=0) as client:

        def cheap(messages, max_tokens):
            return client.chat.completions.create(model="cheap", messages=messages, max_tokens=max_tokens)

        names = paste("python", policy, client=client, model="agent", note_model=cheap)
        tools = [{"type": "function", "function": {"name": "read_page", "parameters": SCHEMA}}]
        messages = [{"role": "user", "content": TASK}]
        while (reply := names["next_reply"](messages, tools=tools).choices[0].message).tool_calls:
            messages.append(reply)
            for call in reply.tool_calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": page(call.id[5:])})
    return names["handoff"]


def run_langchain(server, policy, framework="langchain"):
    models = {"model": chat_model(server), "note_model": chat_model(server, "cheap")}
    names = paste(framework, policy, tools=[read_page], **models)
    names["agent"].invoke({"messages": [("user", TASK)]})
    return names["handoff"]


def run_deepagents(server, policy):
    return run_langchain(server, policy, "deepagents")


def run_langgraph(server, policy):
    from langgraph.checkpoint.memory import InMemorySaver

    models = {"model": chat_model(server), "note_model": chat_model(server, "cheap")}
    names = paste("langgraph", policy, tools=[read_page], **models)
    thread = {"configurable": {"thread_id": "1"}}
    graph(names["call_model"], InMemorySaver()).invoke({"messages": [("user", TASK)]}, thread)
    return names["handoff"]


def run_openai_agents(server, policy):
    from agents import Runner, function_tool

    models = {"model": agents_model(server), "note_model": agents_model(server, "cheap")}
    names = paste("openai-agents", policy, tools=[function_tool(read_page)], **models)
    asyncio.run(Runner.run(names["agent"], TASK, max_turns=50))
    return names["handoff"]


def run_pydantic_ai(server, policy):
    models = {"model": pydantic_model(server), "note_model": pydantic_model(server, "cheap")}
    names = paste("pydantic-ai", policy, tools=[read_page], **models)
    asyncio.run(names["agent"].run(TASK))
    return names["handoff"]


def inspect_tools():
    from inspect_ai.tool import ToolDef

    async def execute(number: int) -> str:
        return page(number)

    return [ToolDef(execute, "read_page", "Read one page of the ledger.", {"number": "Which."}).as_tool()]


def run_inspect(server, policy):
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import get_model

    agent, cheap = (
        get_model(f"openai-api/local/{name}", base_url=server.url, api_key="unused", memoize=False)
        for name in ("agent", "cheap")
    )
    names = paste("inspect", policy, tools=inspect_tools(), note_model=cheap)
    # `react` ends at a call to `submit`, which this model does not know: stop it at its last reply.
    last_reply = 3 + server.pages // server.at_once * (1 + server.at_once)
    task = Task([Sample(TASK)], solver=names["agent"], message_limit=last_reply)
    (log,) = eval(task, model=agent, display="none", log_realtime=False, ctl_server=False)
    assert log.status == "success", log.error
    return names["handoff"]


RUNS = {
    "python": run_python,
    "langchain": run_langchain,
    "langgraph": run_langgraph,
    "deepagents": run_deepagents,
    "openai-agents": run_openai_agents,
    "pydantic-ai": run_pydantic_ai,
    "inspect": run_inspect,
}
