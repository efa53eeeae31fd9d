"""What each protocol needs to be told about the earlier turns of a long history."""

import pytest

from handofftax.advice.bill import USUAL_CACHE, Calls, Tariff, bill
from handofftax.core.messages import Message, ToolCall
from handofftax.core.prices import lookup
from tests.models.calls import connect, conversation, with_tools
from tests.models.server import ChatServer, error, in_turn


def steps(count):
    for step in range(count):
        yield Message("assistant", "Looking.", (ToolCall(f"s{step}", "read", "{}"),))
        yield Message("tool", f"Line {step}.", tool_call_id=f"s{step}")


async def marked_turns(*requests):
    with ChatServer(lambda call: "Yes.") as server:
        async with connect(server, name="anthropic/x") as client:
            for asked in requests:
                await client(asked)
    return [
        [place for place, turn in enumerate(call.body["messages"]) if "cache_control" in str(turn)]
        for call in server.calls
    ]


async def test_claude_is_pointed_to_an_earlier_prompt_only_where_it_would_not_look_so_far_back():
    cuts = (with_tools(*steps(count)) for count in (1, 15, 16))
    assert await marked_turns(*cuts) == [[], [4], []]
    chat = list(conversation(20))
    assert await marked_turns(chat[1], chat[-1]) == [[], [2]]


async def test_words_beside_a_tool_call_are_commentary_unless_the_server_refuses_that():
    asked = with_tools(*steps(1), Message("assistant", "Done."), Message("user", "Again."))
    refusal = error(400, "Unknown parameter: 'input[6].phase'.", param="input[6].phase")
    with ChatServer(in_turn(refusal, "Yes.")) as server:
        async with connect(server, name="openai-responses/x") as client:
            assert (await client(asked)).text == "Yes."
    phases = [[item["phase"] for item in call.body["input"] if "phase" in item] for call in server.calls]
    assert phases == [["commentary", "final_answer"], []]


@pytest.mark.parametrize(
    ("model", "usd"),
    [("claude-haiku-4-5", 3500 / 1e6), ("claude-sonnet-4-5", (3400 * 0.3 + 100 * 3.75) / 1e6)],
)
def test_a_prompt_too_short_for_the_models_cache_is_forecast_at_its_full_price(model, usd):
    tariff = Tariff.of(lookup(f"anthropic/{model}"), USUAL_CACHE)
    assert bill([Calls(3500.0, 0.0, 3400.0)], tariff).usd == pytest.approx(usd)
