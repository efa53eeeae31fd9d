import asyncio
from contextlib import suppress
from random import Random

import pytest

import handofftax
from handofftax.core.budget import Budget, parse_budget
from handofftax.core.calls import CallKey, Reply, Request, Spent
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.prices import Prices
from handofftax.core.usage import Usage
from handofftax.models import retry
from handofftax.study.budget import Ceiling
from tests.models.calls import TOOLS, with_tools
from tests.models.server import ChatServer


@pytest.mark.parametrize(
    ("text", "budget"),
    [
        *[
            ("10M", Budget(tokens=10**7)),
            ("500k", Budget(tokens=500_000)),
            ("1.5m", Budget(tokens=1_500_000)),
        ],
        *[
            ("12,000", Budget(tokens=12_000)),
            (300, Budget(tokens=300)),
            ("2M tokens", Budget(tokens=2 * 10**6)),
        ],
        *[("5usd", Budget(usd=5)), ("$0.50", Budget(usd=0.5)), ("5 USD", Budget(usd=5))],
        *[("5min", Budget(seconds=300)), ("90s", Budget(seconds=90)), ("2 hours", Budget(seconds=7200))],
    ],
)
def test_budgets_as_people_type_them(text, budget):
    assert parse_budget(text) == budget == parse_budget(str(budget))


@pytest.mark.parametrize("text", ["", "0", "-5", "lots", "5eur", "nan", "0.5", "5ms", "$5min", "1..2"])
def test_what_is_no_budget(text):
    with pytest.raises(BadInput, match="is not a budget"):
        parse_budget(text)


async def spend(budget, *, tokens_per_byte, hidden_prompt=0, prices=None):
    """Sixteen conversations that go on until they are refused. Returns what the server billed."""
    rng, billed, in_flight = Random(0), [], []

    async def server(request):
        size = sum(len(message.content.encode()) for message in request.messages)
        reply = Reply(
            text="",
            usage=Usage(
                int(size * tokens_per_byte) + 4 * len(request.messages) + hidden_prompt,
                rng.randint(1, request.max_output_tokens),
            ),
        )
        billed.append(reply)
        in_flight.append(ceiling._in_flight)
        for _ in range(rng.randint(1, 20)):
            await asyncio.sleep(0)
        return reply

    async def converse(episode):
        messages = ()
        with pytest.raises(BudgetSpent):
            for step in range(10_000):
                messages += (Message("user", "語a" * rng.randint(1, 100)),)
                await ceiling(
                    Request(key=CallKey("d", episode, step), messages=messages, max_output_tokens=200)
                )

    ceiling = Ceiling(server, budget, Spent(), lambda _: prices)
    await asyncio.gather(*map(converse, range(16)))
    return billed, max(in_flight)


@pytest.mark.parametrize(("tokens_per_byte", "hidden_prompt"), [(0.25, 0), (1, 0), (0.25, 3000)])
@pytest.mark.parametrize("limit", [20_000, 500_000])
async def test_tokens_stay_under_the_ceiling_and_most_are_used(limit, tokens_per_byte, hidden_prompt):
    billed, peak = await spend(
        Budget(tokens=limit), tokens_per_byte=tokens_per_byte, hidden_prompt=hidden_prompt
    )
    assert limit - 10_000 < sum(reply.usage.tokens for reply in billed) <= limit
    assert peak > 1


async def test_money_stays_under_the_ceiling():
    billed, _ = await spend(Budget(usd=0.5), tokens_per_byte=1, prices=Prices(input=3, output=15))
    assert (
        0.48
        < sum(3 * reply.usage.prompt_tokens + 15 * reply.usage.output_tokens for reply in billed) / 1e6
        <= 0.5
    )


async def test_earlier_spend_counts():
    ceiling = Ceiling(None, Budget(tokens=1000), Spent(calls=1, prompt_tokens=990), lambda _: None)
    with pytest.raises(BudgetSpent):
        await ceiling(Request(key=CallKey("d", 0, 1), messages=(), max_output_tokens=20))


async def test_a_deadline_ends_a_call_that_hangs():
    ceiling = Ceiling(lambda _: asyncio.Event().wait(), Budget(seconds=0.05), Spent(), lambda _: None)
    with pytest.raises(BudgetSpent):
        await ceiling(Request(key=CallKey("d", 0, 1), messages=(), max_output_tokens=20))


@pytest.mark.parametrize("heavy", ["tools", "call", "result"])
async def test_tools_and_their_calls_count_against_the_ceiling(heavy):
    def text(where):
        return "x" * (20_000 if where == heavy else 1)

    async def server(request):
        return Reply(text="", usage=Usage(10, 1))

    call = Message("assistant", "", (ToolCall("c", "read", text("call")),))
    ceiling = Ceiling(server, Budget(tokens=10_000), Spent(), lambda _: None)
    await ceiling(with_tools())
    with pytest.raises(BudgetSpent):
        tools = (*TOOLS, Tool("more", text("tools"))) if heavy == "tools" else TOOLS
        await ceiling(with_tools(call, Message("tool", text("result"), tool_call_id="c"), tools=tools))


def reasons_outside_the_cap(tokens, field):
    def script(call):
        payload, thought = call.answer("ANSWER: 1"), tokens(Random(call.number))
        usage = payload["usage"]
        bill.append((usage["prompt_tokens"], usage["completion_tokens"] + thought))
        usage["total_tokens"] += thought
        if field == "completion_tokens":
            usage[field] += thought
        elif field == "details":
            usage |= {"total_tokens": None, "completion_tokens_details": {"reasoning_tokens": thought}}
        elif field == "broken off" and call.number % 3 == 2:
            payload["choices"][0]["finish_reason"] = "error"
        return payload

    bill = []
    return script, bill


@pytest.mark.parametrize("budget", ["1usd", "200k"])
@pytest.mark.parametrize(
    ("tokens", "field"),
    [
        (lambda _: 4000, "total_tokens"),
        (lambda rng: int(rng.lognormvariate(7, 1.2)), "completion_tokens"),
        (lambda rng: int(rng.lognormvariate(6, 0.5)), "details"),
        (lambda _: 0, "broken off"),
    ],
)
def test_whatever_the_server_bills_stays_under_the_ceiling_on_resuming_too(
    budget, tokens, field, tmp_path, monkeypatch
):
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.0002)
    script, bill = reasons_outside_the_cap(tokens, field)
    job = {"policy": {}, "episodes": 200, "depth": 10, "prices": "3,15", "progress": False}
    with ChatServer(script, latency=0.005) as server:
        for _ in range(3):
            with suppress(BudgetSpent):
                handofftax.run(
                    "ledger", model="openai/m", base_url=server.url, study=tmp_path, budget=budget, **job
                )
    prompt, output = map(sum, zip(*bill, strict=True))
    assert 0.5 < ((3 * prompt + 15 * output) / 1e6 if "usd" in budget else (prompt + output) / 200_000) <= 1


def test_prices_with_no_cache_rate_are_not_applied_to_cached_tokens_in_silence(tmp_path):
    def script(call):
        payload = call.answer("ANSWER: 1")
        payload["usage"]["prompt_tokens_details"] = {"cached_tokens": payload["usage"]["prompt_tokens"] // 2}
        return payload

    job = {"model": "openai/m", "policy": {}, "episodes": 1, "depth": 2, "budget": "1usd"}
    with ChatServer(script) as server:
        full, cheap = (
            handofftax.run(
                "ledger", base_url=server.url, study=tmp_path / str(len(given)), prices=given, **job
            )
            for given in ("3,15", "3,15,0.3")
        )
    assert ["no_cache_price" in {w.code for w in run.warnings} for run in (full, cheap)] == [True, False]
    assert cheap.spent.usd < 0.6 * full.spent.usd


def test_a_write_that_the_cache_keeps_for_an_hour_is_charged_as_one():
    prices = Prices(input=3, output=15, cache_read=0.3, cache_write=3.75)
    usage = Usage(10**6, 0, cache_write_tokens=10**6, cache_write_1h_tokens=10**6)
    ceiling = Ceiling(None, Budget(usd=10), Spent(), lambda _: prices)
    assert ceiling.cost(with_tools(), Reply(text="", usage=usage)) == pytest.approx(6)
