import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handofftax.core.calls import Reply, WindowReached
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.usage import Usage
from handofftax.models.window import WindowWatch
from tests.models.calls import connect, conversation, prose, request, with_tools
from tests.models.server import ChatServer, Raw, error, in_turn

LLAMA = {"type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 4096}


@pytest.mark.parametrize(
    ("refusal", "window"),
    [
        (error(400, "Your input exceeds the limit.", code="context_length_exceeded"), None),
        (
            error(400, "This model's maximum context length is 32768 tokens. At least 32769 input tokens"),
            32768,
        ),
        (Raw(400, {"object": "error", "message": "maximum context length is 4096 tokens"}), 4096),
        (error(400, "request (9000 tokens) exceeds the available context size", **LLAMA), 4096),
        (error(500, "Too big.", **LLAMA), 4096),
        (Raw(400, {"error": json.dumps({"error": LLAMA})}), 4096),
        (Raw(400, {"error": "the input length exceeds the context length"}), None),
        (Raw(500, {"error": "the prompt is longer than the context length"}), None),
        (
            Raw(400, [{"error": {"message": "(9) exceeds the maximum number of tokens allowed (131072)"}}]),
            131072,
        ),
        (error(400, "prompt is too long: 210000 tokens > 200000 maximum"), 200000),
        (error(400, "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000"), 200000),
        (error(400, "Input is too long for requested model."), None),
    ],
)
async def test_an_overflow_is_the_window_and_is_never_retried(refusal, window):
    with ChatServer(in_turn(refusal)) as server:
        async with connect(server) as client:
            with pytest.raises(WindowReached) as reached:
                await client()
    assert (reached.value.window, len(server.calls), client.faults) == (window, 1, [])


async def test_anthropic_meets_the_window_while_writing():
    def script(call):
        return call.answer("ANS", output_tokens=9) | {"stop_reason": "model_context_window_exceeded"}

    with ChatServer(script) as server:
        async with connect(server, name="anthropic/small") as client:
            with pytest.raises(WindowReached) as reached:
                await client()
    assert reached.value.billed.usage.output_tokens == 9


async def test_a_prompt_far_over_a_known_window_is_not_sent():
    listed = {"data": [{"id": "small", "owned_by": "vllm", "max_model_len": 1000}]}
    with ChatServer(pages={"/v1/models": listed}) as server:
        async with connect(server) as client:
            with pytest.raises(WindowReached) as reached:
                await client(request(prose(5000)))
    assert (client.info.window, reached.value.window, server.calls) == (1000, 1000, [])


async def test_the_users_window_binds_where_the_server_would_go_on():
    with ChatServer() as server:
        async with connect(server, window=500) as client:
            await client(request(prose(480)))
            with pytest.raises(WindowReached) as reached:
                await client(request(prose(520)))
    assert reached.value.billed.usage.prompt_tokens == server.calls[1].prompt_tokens


@pytest.mark.parametrize(("window", "missed"), [(1024, 0), (1020, 1)])
async def test_a_count_that_stops_at_the_window_condemns_every_prompt_that_reaches_it(window, missed):
    with ChatServer(lambda call: call.answer("1", prompt_tokens=min(call.prompt_tokens, window))) as server:
        async with connect(server) as client:
            for episode in (0, 1):
                with pytest.raises(WindowReached) as reached:
                    for asked in conversation(20, 104, episode=episode):
                        await client(asked)
                assert reached.value.window == window - 1
    assert sum(call.prompt_tokens > window for call in server.calls) == 2 + missed


async def test_a_made_up_constant_count_is_not_a_window():
    with ChatServer(lambda call: call.answer("1", prompt_tokens=10)) as server:
        async with connect(server) as client:
            replies = [await client(asked) for asked in conversation(5)]
    assert replies[-1].flags == ("estimated_usage",)
    assert replies[-1].usage.prompt_tokens == pytest.approx(server.calls[-1].prompt_tokens, rel=0.1)


async def test_a_note_of_no_tokens_is_only_an_empty_note():
    with ChatServer(lambda call: call.answer("", output_tokens=0)) as server:
        async with connect(server) as client:
            assert (await client(request(prose(1000), kind="note"))).text == ""


async def test_a_model_that_ends_at_once_has_answered():
    with ChatServer(in_turn("")) as server:
        async with connect(server) as client:
            assert (await client(request(prose(1000)))).text == ""


TEXTS = [
    prose(300),
    "1 2 3 " * 200,
    " " * 3000,
    "=" * 3000,
    "预算 " * 200,
    "internationalisation " * 99,
    "",
    "7",
]
TOKENIZERS = [lambda text: len(text) // 4, lambda text: len(text.split()), lambda text: len(text.encode())]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(TEXTS), max_size=25), st.sampled_from(TOKENIZERS), st.integers(0, 99))
async def test_an_honest_count_is_never_taken_for_a_cut(texts, tokenizer, seed):
    async def honest(asked):
        count = 1 + sum(tokenizer(message.content) for message in asked.messages)
        return Reply(text="1", usage=Usage(count, 1))

    watch, history, luck = WindowWatch(honest, None), [prose(400)], random.Random(seed)
    for text in texts:
        if luck.random() < 0.2:
            await watch(request(*history, "1", "Write a note. " * 30, kind="note"))
            history = [prose(100)] if luck.random() < 0.5 else history
        history += ["1", text]
        assert (await watch(request(*history))).flags == ()


async def test_tools_and_their_calls_count_towards_the_window():
    long_tools = (Tool("read", prose(2000)),)
    long_call = Message("assistant", "", (ToolCall("c3", "write", json.dumps({"text": prose(2000)})),))
    for asked in (with_tools(tools=long_tools), with_tools(long_call)):
        with ChatServer(lambda call: call.answer("Cut in silence.", prompt_tokens=512)) as server:
            async with connect(server) as client:
                with pytest.raises(WindowReached):
                    await client(asked)


async def test_a_prompt_that_shrinks_by_its_tools_was_not_cut():
    with ChatServer() as server:
        async with connect(server) as client:
            first = await client(with_tools(tools=(Tool("read", prose(2000)),)))
            second = await client(with_tools(Message("user", prose(300)), tools=(), step=2))
    assert (second.usage.prompt_tokens < first.usage.prompt_tokens, second.flags) == (True, ())
