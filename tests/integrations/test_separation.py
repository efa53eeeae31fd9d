"""Conversations that share one adapter never share a word, however alike they are."""

import asyncio
import json
import re
from copy import deepcopy
from dataclasses import dataclass, field
from random import Random

import pytest

from handofftax import Compactor
from tests.integrations import frameworks
from tests.integrations.server import NOTE_REQUEST, text
from tests.models.server import ChatServer

POLICY = {"chunk": 2, "note_tokens": 100}
SCHEMA = {"type": "object", "properties": {}}


def secrets_in(value):
    return set(re.findall(r"secret\d+", json.dumps(value, default=str)))


def answer(messages, *beside):
    """A note repeats all that its writer was shown. Every other reply is the same."""
    if NOTE_REQUEST not in text(messages[-1]):
        return "Go on."
    buttons = re.findall(r"button\d+", json.dumps(messages))
    return f"NOTE: {' '.join([*sorted(secrets_in([messages, beside])), *buttons])}."


@pytest.fixture
def model():
    with ChatServer(lambda call: answer(call.body["messages"], call.body.get("tools"))) as server:
        yield server


def python_adapter(server):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=server.url, api_key="unused")

    async def ask(messages, max_tokens, tools):
        return await client.chat.completions.create(model="m", messages=messages, tools=tools)

    compactor = Compactor(POLICY, ask)

    async def step(chat, said):
        tools = [{"type": "function", "function": {"name": "look", "description": chat.tool}}]
        history = [*chat.history, {"role": "user", "content": said}]
        sent = await compactor.acompact([{"role": "system", "content": chat.system}, *history], tools=tools)
        return [*history, (await ask(sent, None, tools)).choices[0].message]

    return compactor, step


def langchain_adapter(server):
    from langchain.agents import create_agent
    from langchain_core.tools import StructuredTool

    from handofftax.integrations.langchain import HandoffMiddleware

    handoff, model = HandoffMiddleware(POLICY), frameworks.chat_model(server)

    async def step(chat, said):
        tool = StructuredTool(name="look", description=chat.tool, args_schema=SCHEMA, func=str)
        agent = create_agent(model, [tool], system_prompt=chat.system, middleware=[handoff])
        return (await agent.ainvoke({"messages": [*chat.history, ("user", said)]}))["messages"]

    return handoff, step


def langgraph_adapter(server):
    from handofftax.integrations.langgraph import HandoffModel

    model = HandoffModel(frameworks.chat_model(server), POLICY)

    async def step(chat, said):
        tools = [{"type": "function", "function": {"name": "look", "description": chat.tool}}]
        history = [*chat.history, ("user", said)]
        return [*history, await model.ainvoke([("system", chat.system), *history], tools=tools)]

    return model, step


def openai_agents_adapter(server):
    from agents import Agent, FunctionTool, Runner

    from handofftax.integrations.openai_agents import HandoffModel

    model = HandoffModel(frameworks.agents_model(server), POLICY)

    async def step(chat, said):
        tools = [FunctionTool("look", chat.tool, dict(SCHEMA), str)]
        agent = Agent(name="clerk", instructions=chat.system, model=model, tools=tools)
        return (await Runner.run(agent, [*chat.history, {"role": "user", "content": said}])).to_input_list()

    return model, step


def pydantic_ai_adapter(server):
    from pydantic_ai import Agent, Tool

    from handofftax.integrations.pydantic_ai import HandoffCapability

    handoff, model = HandoffCapability(POLICY), frameworks.pydantic_model(server)

    async def step(chat, said):
        tools = [Tool.from_schema(str, "look", chat.tool, SCHEMA)]
        agent = Agent(model, instructions=chat.system, tools=tools, capabilities=[handoff])
        return (await agent.run(said, message_history=chat.history)).all_messages()

    return handoff, step


def inspect_adapter(server):
    from inspect_ai.agent import AgentState
    from inspect_ai.model import ChatMessageSystem, ChatMessageUser, get_model
    from inspect_ai.tool import ToolDef

    from handofftax.integrations.inspect_ai import Handoff

    handoff = Handoff(POLICY)
    model = get_model("openai-api/local/agent", base_url=server.url, api_key="unused", memoize=False)

    async def step(chat, said):
        async def look() -> str:
            return ""

        messages = [ChatMessageSystem(content=chat.system), *chat.history, ChatMessageUser(content=said)]
        tools = [ToolDef(look, "look", chat.tool, {}).as_tool()]
        return (await handoff.model(model)(AgentState(messages=messages), tools)).messages[1:]

    return handoff, step


ADAPTERS = [
    *(python_adapter, langchain_adapter, langgraph_adapter),
    *(openai_agents_adapter, pydantic_ai_adapter, inspect_adapter),
]


@dataclass
class Chat:
    """It differs from the others only by its secrets."""

    system: str = "Serve the customer."
    tool: str = "Look it up."
    told: set = field(default_factory=set)
    history: list = field(default_factory=list)
    steps: int = 0

    @property
    def secrets(self):
        return self.told | secrets_in([self.system, self.tool])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("adapter", ADAPTERS)
async def test_interleaved_conversations_never_share_a_word(adapter, seed, model):
    rng, (handoff, step) = Random(seed), adapter(model)
    fresh = (f"secret{number}" for number in range(1000))
    chats = [
        *(Chat(system=f"Serve {next(fresh)}.") for _ in range(2)),
        *(Chat(tool=f"Look up {next(fresh)}.") for _ in range(2)),
        Chat(),
    ]

    async def take_a_step(chat, secret):
        chat.told |= secrets_in(secret)
        chat.history = await step(chat, f"Press button{chat.steps}. {secret}")
        chat.steps += 1

    for round_number in range(16):
        if round_number in (8, 11):  # A fork keeps the messages, and gets other instructions.
            fork = deepcopy(max(chats[: 2 if round_number == 8 else 4], key=lambda chat: chat.steps))
            fork.system, fork.tool = f"Serve {next(fresh)}.", "Look it up."
            chats.append(fork)
        together, before = rng.sample(chats, rng.choice([1, 1, 3, 4])), len(model.calls)
        told = [next(fresh) if chat.steps > 2 and rng.random() < 0.3 else "" for chat in together]
        await asyncio.gather(*map(take_a_step, together, told))
        for call in model.calls[before:]:
            assert any(secrets_in(call.body) <= chat.secrets for chat in together), call.body
    assert handoff.handoffs >= 5
    assert any(re.search(r"NOTE: secret", json.dumps(call.body)) for call in model.calls)


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def turns(count):
    return [m for n in range(count) for m in (say("user", f"Press button{n}."), say("assistant", "Go on."))]


def call_with(arguments):
    call = {"type": "tool_use", "id": "c", "name": "look", "input": arguments}
    return [
        say("assistant", [call]),
        say("user", [{"type": "tool_result", "tool_use_id": "c", "content": "ok"}]),
    ]


@pytest.mark.parametrize(
    "messages",
    [
        lambda secret: [*turns(1), say("system", secret), *turns(2)],
        lambda secret: [*turns(1), say("user", "Hello.", name=secret), *turns(2)],
        lambda secret: [*turns(2), say("user", "Look."), *call_with({secret: 1}), *turns(1)],
        lambda secret: [*turns(2), say("user", "Look."), *call_with({"status": secret}), *turns(1)],
        lambda secret: [*turns(3), say("user", secret), say("system", "Be brief.")],
        lambda secret: [*turns(3), say("system", secret)],
    ],
)
def test_any_difference_in_the_messages_parts_two_conversations(messages):
    compactor = Compactor(POLICY, lambda asked, _: answer(asked))
    for secret in ("secret1", "secret2"):
        assert secrets_in(compactor.compact([*messages(secret), say("user", "Next.")])) <= {secret}
    assert compactor.handoffs


def test_a_note_that_quotes_the_time_in_a_system_prompt_is_not_used_with_another_time():
    compactor = Compactor(POLICY, lambda asked, _: f"{answer(asked)} {asked[0]['content']}")
    for time in ("14:30", "16:45"):
        sent = compactor.compact([say("system", f"The visit is at {time}."), *turns(3), say("user", "When?")])
    assert (compactor.handoffs, "14:30" in str(sent)) == (2, False)


@pytest.mark.parametrize("parted_by", ["thread", "context", "replies"])
def test_what_later_middleware_adds_for_one_user_reaches_no_other(parted_by, model):
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_model_call
    from langchain_core.messages import SystemMessage

    from handofftax.integrations.langchain import HandoffMiddleware

    @wrap_model_call
    def personalise(request, handler):
        return handler(request.override(system_message=SystemMessage(secret)))

    handoff = HandoffMiddleware(POLICY)
    agent = create_agent(frameworks.chat_model(model), middleware=[handoff, personalise])
    for secret in ("secret1", "secret2"):
        if parted_by == "replies":
            history = []
            for said in turns(4)[::2]:
                history = agent.invoke({"messages": [*history, said]})["messages"]
        else:
            config = {"configurable": {"thread_id": secret}} if parted_by == "thread" else None
            context = {"user": secret} if parted_by == "context" else None
            agent.invoke({"messages": [*turns(3), say("user", "Next.")]}, config, context=context)
        assert secrets_in(model.calls[-1].body) == {secret}
    assert handoff.handoffs == 2


async def test_a_system_prompt_that_changes_within_a_conversation_keeps_the_note_in_its_replies(model):
    (handoff, step), chat = langchain_adapter(model), Chat()
    for number, mood in enumerate(("calm", "brief", "warm", "exact", "plain", "quick")):
        chat.system = f"Be {mood}."
        chat.history = await step(chat, f"Press button{number}.")
    assert handoff.handoffs == 2


def as_an_earlier_release_stored(memory):
    return {name: value for name, value in memory.items() if name not in ("key", "conversation", "borrowed")}


async def test_a_checkpoint_of_an_earlier_release_keeps_its_note(model):
    (_, step), chat = langchain_adapter(model), Chat()
    for number in range(3):
        chat.history = await step(chat, f"Press button{number}.")
    stored = chat.history[-1].response_metadata
    stored["handofftax"] = json.dumps(as_an_earlier_release_stored(json.loads(stored["handofftax"])))
    handoff, step = langchain_adapter(model)
    await step(chat, "Next.")
    assert (handoff.handoffs, "NOTE" in str(model.calls[-1].body)) == (0, True)


def test_notes_that_an_earlier_release_saved_go_to_one_conversation():
    first, second = (Compactor(POLICY, lambda asked, _: answer(asked)) for _ in range(2))
    history = [*turns(3), say("user", "Next.")]
    sent = first.compact([say("system", "secret1"), *history])
    second.restore_notes(json.dumps([*map(as_an_earlier_release_stored, json.loads(first.save_notes()))]))
    assert (second.compact([say("system", "secret1"), *history]), second.handoffs) == (sent, 0)
    assert secrets_in(second.compact([say("system", "secret2"), *history])) == {"secret2"}
