"""The Responses protocol meets faults, the window and caps as the others do."""

import pytest

from handofftax import models
from handofftax.core.calls import Connection, ModelSettings, WindowReached
from handofftax.core.errors import BadInput, CannotFinish
from tests.models.calls import connect, prose, request
from tests.models.server import ChatServer, error, in_turn

NAME = "openai-responses/x"
ONLY_RESPONSES = "This model is only supported in v1/responses and not in v1/chat/completions."


def ended(**fields):
    return lambda call: call.answer("Half") | fields


async def reply_to(script, asked=None, **settings):
    with ChatServer(script) as server:
        async with connect(server, name=NAME, **settings) as client:
            return await client(asked), client, server


@pytest.mark.parametrize(
    "broken",
    [
        ended(status="failed", error={"code": "server_error", "message": "Try again."}),
        ended(status="failed"),
        ended(status="in_progress"),
        ended(output=None),
        error(429, code="rate_limit_exceeded"),
    ],
)
async def test_a_reply_that_broke_off_is_asked_for_again(broken):
    reply, client, _ = await reply_to(in_turn(broken, "Whole."))
    assert (reply.text, len(client.faults)) == ("Whole.", 1)


@pytest.mark.parametrize(
    "overflow",
    [
        error(400, "Your input exceeds the context window of this model.", code="context_length_exceeded"),
        ended(status="failed", error={"code": "context_length_exceeded", "message": "Too long."}),
        lambda call: call.answer("Cut in silence.", prompt_tokens=512),
    ],
)
async def test_the_window(overflow):
    with pytest.raises(WindowReached):
        await reply_to(in_turn(overflow), request(prose(4000)))


async def test_reasoning_that_used_up_the_cap():
    def script(call):
        return call.answer(prose(100)) | {"output": [{"type": "reasoning", "id": "r", "summary": []}]}

    reply, _, _ = await reply_to(script)
    assert (reply.text, reply.finish, reply.flags) == ("", "capped", ("reasoning_used_cap",))


async def test_a_cap_below_the_protocols_least_is_raised_and_a_whole_reply_stays_whole():
    reply, _, server = await reply_to(in_turn(prose(8)), request(cap=4))
    assert (server.calls[0].cap, reply.finish) == (16, "stop")


async def test_refused_fields_are_left_out():
    def script(call):
        refused = {"temperature": "temperature", "reasoning": "reasoning.effort"}
        return next((error(400, param=refused[name]) for name in refused if name in call.body), "Yes.")

    _, client, _ = await reply_to(script, temperature=0, thinking="low")
    assert list(client.info.settled) == ["temperature", "reasoning"]


async def test_extra_fields_cannot_change_the_prompt():
    with pytest.raises(BadInput, match="cannot set 'previous_response_id'"):
        await reply_to(in_turn("Yes."), extra_body={"previous_response_id": "resp_0"})


@pytest.mark.parametrize(
    "words",
    [ONLY_RESPONSES, "This is not a chat model and thus not supported in the v1/chat/completions endpoint."],
)
async def test_a_model_that_speaks_only_responses_is_switched_to_them_for_good(words):
    with ChatServer(lambda call: "Yes." if call.protocol == "responses" else error(404, words)) as server:
        async with connect(server) as client:
            assert [(await client(request(thinking=effort))).text for effort in ("low", None)] == ["Yes."] * 2
        assert "switched to Responses" in client.told[0]
        again = (ModelSettings(name="openai/small"), Connection(base_urls=(server.url,)))
        async with models.open_model(*again, settled=client.info.settled) as (model, _):
            await model(request())
    assert [call.protocol for call in server.calls] == ["openai", *["responses"] * 3]


async def test_replies_by_two_protocols_are_never_pooled():
    with ChatServer(in_turn("Yes.", error(400, ONLY_RESPONSES))) as server:
        async with connect(server) as client:
            await client()
            with pytest.raises(CannotFinish, match="Measure it as openai-responses/small"):
                await client()
