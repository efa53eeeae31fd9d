"""A real Ollama, with a window of 512 tokens."""

import pytest

from handofftax.core.calls import WindowReached
from handofftax.core.errors import BadInput
from tests.models.calls import connect, conversation, request
from tests.servers.conftest import WINDOW

pytestmark = pytest.mark.servers


def small(origin, extra_body=None, **settings):
    fields = {"options": {"num_thread": 1}, **(extra_body or {})}
    return connect(origin, name="ollama/small", temperature=0, window=WINDOW, extra_body=fields, **settings)


async def test_it_answers_and_its_refusal_to_think_is_settled(ollama):
    async with small(ollama, thinking="low") as client:
        reply = await client(request("What is the capital of France?", cap=8))
    assert "Paris" in reply.text
    assert (reply.usage.prompt_tokens, reply.usage.output_tokens, reply.flags) == (24, 8, ())
    assert list(client.info.settled) == ["think"]


async def test_the_window_is_held_to_the_trained_length(ollama):
    async with connect(ollama, name="ollama/small") as client:
        assert client.info.window == 8192


@pytest.mark.parametrize("truncates", [False, True], ids=["by error", "by silent truncation"])
async def test_a_conversation_meets_the_window(ollama, truncates):
    loads = []
    async with small(ollama, {"truncate": True} if truncates else None) as client:
        with pytest.raises(WindowReached) as reached:
            for asked in conversation(9, cap=3):
                loads.append((await client(asked)).usage.prompt_tokens)
    assert loads == [122, 244, 366, 488]
    assert 488 <= reached.value.window <= WINDOW
    assert (reached.value.billed is not None, client.faults) == (truncates, [])


async def test_its_openai_style_protocol_answers_too(ollama):
    async with connect(f"{ollama}/v1", temperature=0) as client:
        reply = await client(request("What is the capital of France?", cap=2))
    assert (reply.usage.prompt_tokens, reply.usage.output_tokens, reply.finish) == (24, 2, "capped")


async def test_a_model_that_is_not_pulled_is_named(ollama):
    async with connect(ollama, name="ollama/absent") as client:
        with pytest.raises(BadInput, match="ollama pull absent"):
            await client()
