"""Short ways to put requests to a model."""

from contextlib import asynccontextmanager

from handofftax import models
from handofftax.core.calls import CallKey, Connection, ModelSettings, Request
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.progress import Progress

TOOLS = (
    Tool("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}}),
    Tool("stop", "", {"type": "object", "properties": {}}),
)
HISTORY = (
    Message("system", "Be exact."),
    Message("user", "Compare a and b."),
    Message(
        "assistant", "", (ToolCall("c1", "read", '{"path": "a"}'), ToolCall("c2", "read", '{"path": "b"}'))
    ),
    Message("tool", "Größe", tool_call_id="c1"),
    Message("tool", "No such file.", tool_call_id="c2", is_error=True),
)


def with_tools(*more, tools=TOOLS, step=1):
    return Request(
        key=CallKey("single", 0, step), messages=(*HISTORY, *more), tools=tools, max_output_tokens=50
    )


def request(*texts, episode=0, step=1, kind="step", sample=0, cap=50, **fields):
    """A system message, then turns that alternate from the user's."""
    turns = [
        Message("assistant" if index % 2 else "user", text) for index, text in enumerate(texts or ["Hi."])
    ]
    return Request(
        key=CallKey("single", episode, step, kind, sample),
        messages=(Message("system", "Be exact."), *turns),
        max_output_tokens=cap,
        **fields,
    )


def prose(tokens):
    return "the old cat sat " * (tokens // 4)


def conversation(steps, tokens=100, **fields):
    """The requests of one growing conversation."""
    texts = []
    for step in range(1, steps + 1):
        texts.append(f"Step {step}. {prose(tokens)}")
        yield request(*texts, step=step, **fields)
        texts.append("ANSWER: 1")


class Client(Progress):
    """An open model, with what it has reported."""

    def __init__(self):
        self.faults, self.told = [], []

    def tell(self, words):
        self.told.append(words)

    async def __call__(self, asked=None):
        return await self.model(asked or request())


@asynccontextmanager
async def connect(*servers, name="openai/small", connection=None, **settings):
    urls = tuple(server if isinstance(server, str) else server.url for server in servers)
    client = Client()
    async with models.open_model(
        ModelSettings(name=name, **settings),
        Connection(base_urls=urls, **(connection or {})),
        client,
        lambda _, fault: client.faults.append(fault),
    ) as (client.model, client.info):
        yield client
