"""One test for each fault that users of real servers have reported."""

import asyncio
import time
from email.utils import formatdate

import pytest

from handofftax.core.calls import WindowReached
from handofftax.core.errors import CannotFinish
from handofftax.models.faults import retry_hint
from tests.models.calls import connect, conversation, prose, request
from tests.models.server import HANG_UP, ChatServer, Raw, error, in_turn, tokens_in

OLLAMA, ANTHROPIC = "ollama/small", "anthropic/small"


def altered(text="ANSWER: 1", *, usage=None, message=None, choice=None):
    def script(call):
        payload = call.answer(text)
        payload["usage"] |= usage or {}
        if call.protocol == "openai":
            payload["choices"][0]["message"] |= message or {}
            payload["choices"][0] |= choice or {}
        return payload

    return script


async def reply_to(script, asked=None, **options):
    with ChatServer(script) as server:
        async with connect(server, **options) as client:
            return await client(asked)


@pytest.mark.parametrize("name", ["openai/small", OLLAMA, ANTHROPIC])
async def test_oldest_messages_dropped_in_silence(name):
    def keep_what_fits(call):
        sizes = [tokens_in(message["content"]) + 4 for message in call.messages]
        while sum(sizes) > 1000:
            del sizes[1]
        return call.answer("ANSWER: 1", prompt_tokens=sum(sizes))

    with ChatServer(keep_what_fits) as server:
        async with connect(server, name=name) as client:
            with pytest.raises(WindowReached) as reached:
                for asked in conversation(20):
                    await client(asked)
    whole, cut = server.calls[-2:]
    assert whole.prompt_tokens <= reached.value.window <= 1000 < cut.prompt_tokens
    assert reached.value.billed.usage.prompt_tokens <= 1000
    if name == OLLAMA:
        assert (cut.body["truncate"], cut.body["shift"]) == (False, False)


async def test_one_huge_message_cut_to_half_the_window():
    with pytest.raises(WindowReached) as reached:
        await reply_to(lambda call: call.answer("Invented.", prompt_tokens=16_387), request(prose(160_689)))
    assert reached.value.billed.usage.prompt_tokens == 16_387


@pytest.mark.parametrize("absent", [False, True])
async def test_no_prompt_count_on_a_cache_hit(absent):
    def cache_hit(call):
        payload = call.answer("ANSWER: 1", prompt_tokens=0)
        return {name: value for name, value in payload.items() if value or not absent}

    with ChatServer(in_turn("ANSWER: 1", cache_hit, "ANSWER: 1")) as server:
        async with connect(server, name=OLLAMA) as client:
            replies = [await client(asked) for asked in conversation(3, 400)]
    assert [reply.flags for reply in replies] == [(), ("estimated_usage",), ()]
    assert replies[1].usage.prompt_tokens == pytest.approx(server.calls[1].prompt_tokens, rel=0.05)


async def test_anthropic_counts_cached_tokens_apart():
    usage = {"input_tokens": 3, "cache_read_input_tokens": 1600, "cache_creation_input_tokens": 400}
    reply = await reply_to(altered(usage=usage), request(prose(2000)), name=ANTHROPIC)
    assert (reply.usage.prompt_tokens, reply.usage.cached_tokens, reply.usage.cache_write_tokens) == (
        2003,
        1600,
        400,
    )
    assert reply.flags == ()


async def test_an_imitation_of_anthropic_counts_cached_tokens_twice():
    usage = {"input_tokens": 2003, "cache_read_input_tokens": 1600}
    reply = await reply_to(altered(usage=usage), request(prose(2000)), name=ANTHROPIC)
    assert (reply.usage.prompt_tokens, reply.flags) == (2003, ("cached_counted_twice",))


async def test_dense_text_is_not_taken_for_counting_twice():
    turns = [{"input_tokens": 1000, "cache_read_input_tokens": cached} for cached in (11, 1000, 2000)]
    with ChatServer(in_turn(*(altered(usage=usage) for usage in turns))) as server:
        async with connect(server, name=ANTHROPIC) as client:
            replies = [await client(asked) for asked in conversation(3, 400)]
    assert [(reply.usage.prompt_tokens, reply.flags) for reply in replies] == [
        (1011, ()),
        (2000, ()),
        (3000, ()),
    ]


async def test_thinking_tokens_that_appear_only_in_the_total():
    usage = {"prompt_tokens": 20, "completion_tokens": 198, "total_tokens": 623}
    reply = await reply_to(altered(usage=usage), request(cap=1000))
    assert (reply.usage.prompt_tokens, reply.usage.output_tokens, reply.usage.reasoning_tokens) == (
        20,
        603,
        405,
    )


async def test_null_details_leave_cache_use_unknown():
    reply = await reply_to(altered(usage={"prompt_tokens_details": None, "completion_tokens_details": None}))
    assert (reply.usage.cached_tokens, reply.usage.reasoning_tokens, reply.flags) == (None, None, ())


async def test_a_shared_context_that_is_full_lowers_concurrency():
    def two_fit(call):
        return error(500, "Context size has been exceeded.") if call.in_flight > 2 else "ANSWER: 1"

    with ChatServer(two_fit, latency=0.01) as server:
        async with connect(server, connection={"concurrency": 16}) as client:
            replies = await asyncio.gather(*(client(request(episode=episode)) for episode in range(60)))
    assert [reply.text for reply in replies] == ["ANSWER: 1"] * 60
    assert 0 < len(client.faults) < 40
    assert max(call.in_flight for call in server.calls[-20:]) <= 4


@pytest.mark.parametrize("counted", [False, True])
async def test_an_oversize_prompt_gets_a_200_and_no_text(counted):
    def silent_when_long(call):
        if call.prompt_tokens < 500:
            return "ANSWER: 1"
        return call.answer("", prompt_tokens=None if counted else 0, output_tokens=0)

    with ChatServer(silent_when_long) as server:
        async with connect(server) as client:
            with pytest.raises(WindowReached) as reached:
                for asked in conversation(9):
                    await client(asked)
    assert reached.value.window == server.calls[3].prompt_tokens < 500 < server.calls[4].prompt_tokens


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(altered("ANSWER: 9", choice={"finish_reason": "error"}), id="finish reason error"),
        pytest.param(
            Raw(200, {"error": {"code": 502, "message": "Bad"}, "choices": None}), id="error in a 200"
        ),
        pytest.param(Raw(200, "null"), id="null body"),
        pytest.param(Raw(200, {"choices": []}), id="no choices"),
        pytest.param(altered("ANSWER: 9", choice={"finish_reason": None}), id="no finish reason"),
        pytest.param(Raw(200, 'data: {"choices":[{"delta":{"content":"A"}}]}\n\n'), id="stream ends early"),
        pytest.param(Raw(200, '{"choices": [{"mess'), id="half a body"),
        pytest.param(lambda call: call.answer("", prompt_tokens=0, output_tokens=0), id="passing silence"),
        pytest.param(error(529, "Overloaded", type="overloaded_error"), id="overloaded"),
        pytest.param(Raw(502, "<html>Bad gateway</html>"), id="html"),
        pytest.param(error(408), id="408"),
        pytest.param(error(400, headers={"x-should-retry": "true"}), id="told to retry"),
        pytest.param(HANG_UP, id="hang-up"),
        pytest.param(
            Raw(
                429,
                [{"error": {"status": "RESOURCE_EXHAUSTED", "message": "You exceeded your current quota"}}],
            ),
            id="gemini's passing quota",
        ),
    ],
)
async def test_transport_faults_are_retried_counted_and_never_returned(fault):
    with ChatServer(in_turn(fault, fault, "ANSWER: 1")) as server:
        async with connect(server) as client:
            assert (await client()).text == "ANSWER: 1"
    assert len(client.faults) == 2
    assert server.calls[0].body == server.calls[2].body


async def test_a_time_out_is_a_fault():
    with ChatServer(in_turn(lambda call: asyncio.sleep(60), "ANSWER: 1")) as server:
        async with connect(server, connection={"timeout": 0.3}) as client:
            assert (await client()).text == "ANSWER: 1"
    assert "no reply in 0.3 s" in client.faults[0].reason


async def test_an_error_inside_a_200_is_sorted_by_its_own_code():
    with pytest.raises(CannotFinish, match="credit"):
        await reply_to(in_turn(Raw(200, {"error": {"code": 402, "message": "Pay."}})))
    raw = '{"error": {"message": "This model\'s maximum context length is 8192 tokens."}}'
    wrapped = {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}}
    with pytest.raises(WindowReached) as reached:
        await reply_to(in_turn(Raw(200, {"error": wrapped, "choices": None})))
    assert reached.value.window == 8192


async def test_reasoning_uses_up_the_cap():
    usage = {
        "completion_tokens": 50,
        "total_tokens": 0,
        "completion_tokens_details": {"reasoning_tokens": 50},
    }
    reply = await reply_to(
        altered(usage=usage, message={"content": None}, choice={"finish_reason": "length"})
    )
    assert (reply.text, reply.finish, reply.flags) == ("", "capped", ("reasoning_used_cap",))


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_an_answer_in_the_reasoning_field_is_not_graded(field):
    reply = await reply_to(altered(message={"content": "", field: "ANSWER: 1"}))
    assert (reply.text, reply.flags) == ("", ("answer_in_reasoning",))


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("<think>ANSWER: 9</think>\n\nANSWER: 1", "ANSWER: 1"),
        ("ANSWER: 9</think>ANSWER: 1", "ANSWER: 1"),
        ("<think>a</think>b</think>ANSWER: 1", "ANSWER: 1"),
        ("\n<think>ANSWER: 9", ""),
        ("analysisPerhaps ANSWER: 9.assistantfinalANSWER: 1", "ANSWER: 1"),
        ("analysis of the sum: ANSWER: 1", "analysis of the sum: ANSWER: 1"),
        ("Models write <think> first.", "Models write <think> first."),
    ],
)
async def test_reasoning_in_the_content(content, answer):
    assert (await reply_to(in_turn(content))).text == answer


async def test_a_cap_that_is_hit_but_reported_as_a_stop():
    reply = await reply_to(lambda call: call.answer("ANSWER: 1", output_tokens=call.cap))
    assert (reply.finish, reply.flags) == ("capped", ())


async def test_a_cap_that_is_ignored_is_sent_under_its_other_name():
    def knows_one_name(call):
        return call.answer("Words.", output_tokens=3 if "max_completion_tokens" in call.body else 900)

    with ChatServer(knows_one_name) as server:
        async with connect(server) as client:
            first, second = await client(), await client()
    assert (first.finish, first.flags, first.usage.output_tokens) == ("stop", ("cap_ignored",), 900)
    assert second.finish == "stop"
    assert "ignored" in client.info.settled["max_tokens"]


async def test_refused_fields_are_settled_once_and_shown():
    def fussy(call):
        if "max_tokens" in call.body:
            return error(400, "Use 'max_completion_tokens' instead.", param="max_tokens")
        if "temperature" in call.body:
            return error(400, "Only the default is supported.", code="unsupported_value", param="temperature")
        if "seed" in call.body:
            return Raw(400, [{"error": {"code": 400, "message": 'Invalid JSON. Unknown name "seed"'}}])
        return "ANSWER: 1"

    with ChatServer(fussy) as server:
        async with connect(server, temperature=0.7) as client:
            await asyncio.gather(*(client(request(episode=episode)) for episode in range(10)))
    assert (len(server.calls), server.served_calls, client.faults) == (13, 10, [])
    assert list(client.info.settled) == ["max_tokens", "temperature", "seed"]
    assert [field in words for field, words in zip(client.info.settled, client.told, strict=True)] == [
        True
    ] * 3


async def test_a_field_refused_after_measuring_began_stops_the_job():
    with ChatServer(in_turn("ANSWER: 1", error(400, "No temperature.", param="temperature"))) as server:
        async with connect(server, temperature=0.7) as client:
            await client()
            with pytest.raises(CannotFinish, match="No temperature"):
                await client()
    assert client.info.settled == {}


@pytest.mark.parametrize(
    "refusal",
    [
        error(429, "You exceeded your current quota.", code="insufficient_quota"),
        error(429, "Request too large for small on tokens per min: Limit 30000, Requested 41000."),
        error(503, headers={"x-should-retry": "false"}),
        error(429, headers={"Retry-After": "7200"}),
    ],
)
async def test_what_cannot_pass_stops_at_once(refusal):
    with ChatServer(in_turn("ANSWER: 1", refusal)) as server:
        async with connect(server) as client:
            await client()
            with pytest.raises(CannotFinish):
                await client()
    assert len(server.calls) == 2


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "150", "Retry-After": "9"}, 0.15),
        ({"retry-after-ms": "soon", "Retry-After": "0.2"}, 0.2),
        ({"retry-after-ms": "nan", "Retry-After": "Sun, 31 Feb 2027 00:00:00 GMT"}, None),
        ({"Retry-After": "-5"}, None),
    ],
)
async def test_the_first_sensible_retry_hint_is_obeyed(headers, seconds):
    arrivals = []

    def script(call):
        arrivals.append(time.monotonic())
        return "ANSWER: 1" if call.number else error(429, headers=headers)

    with ChatServer(script) as server:
        async with connect(server) as client:
            await client()
    assert client.faults[0].retry_after == seconds
    assert arrivals[1] - arrivals[0] >= (seconds or 0)


def test_a_retry_hint_may_be_a_date():
    assert retry_hint({"retry-after": formatdate(time.time() + 600, usegmt=True)}) == pytest.approx(
        600, abs=30
    )


async def test_a_content_filter_is_a_refusal_and_is_not_retried():
    assert (await reply_to(in_turn(error(400, code="content_filter"), "ANSWER: 1"))).finish == "refused"
    assert (await reply_to(altered(choice={"finish_reason": "content_filter"}))).finish == "refused"


async def test_ollama_giving_up_on_a_repeating_model_is_the_models_failure():
    def unfinished(text):
        return {"message": {"role": "assistant", "content": text}, "done": False}

    reply = await reply_to(in_turn(unfinished("ANSW"), unfinished("So" + " 0" * 31)), name=OLLAMA)
    assert (reply.text[:4], reply.finish) == ("So 0", "capped")
    assert "repetition" in reply.flags


@pytest.mark.parametrize("broken", [b"\xe2\x82", rb"\ud83d"])
async def test_half_a_character_does_not_spoil_a_reply(broken):
    body = b'{"choices": [{"message": {"content": "ANSWER: %s"}, "finish_reason": "length"}]}' % broken
    reply = await reply_to(in_turn(Raw(200, body)), request("Half of \ud83d"))
    assert reply.text.encode().startswith(b"ANSWER: ")
