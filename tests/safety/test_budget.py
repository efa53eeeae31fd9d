"""A budget is a ceiling, whatever the server leaves unsaid."""

import json
from pathlib import Path

import pytest

import handofftax
from tests.models.server import HANG_UP, ChatServer

ONE_EACH = {"chunk": 1, "note_tokens": 0}
PRICES = "1.25,10"


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ({"input": f"Record {n}. " + "word " * 40, "target": "ok"} for n in range(400))
    Path("records.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def most_billed(server):
    """A model that reasons up to its cap on every call."""
    return sum(call.prompt_tokens * 1.25 + call.cap * 10 for call in server.calls) / 1e6


def run(server, **options):
    options = {"model": "openai/mock", "prices": PRICES} | options
    return handofftax.run("records.jsonl", policy=ONE_EACH, base_url=server.url, **options)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 60}, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_a_call_with_no_usage_is_charged_its_reserve_also_after_resuming(usage):
    with ChatServer(lambda call: call.answer("ANSWER: ok") | {"usage": usage}) as server:
        for _ in range(3):
            with pytest.raises(handofftax.CannotFinish, match="budget"):
                run(server, budget="0.10usd")
    assert 0.07 < most_billed(server) <= 0.10


def test_a_reply_that_never_arrived_is_charged_its_reserve():
    with (
        ChatServer(lambda call: HANG_UP if call.number % 2 else "ANSWER: ok") as server,
        pytest.raises(handofftax.CannotFinish, match="budget"),
    ):
        run(server, budget="0.03usd", concurrency=8)
    assert 0 < sum(call.number % 2 for call in server.calls) * 512 * 10 / 1e6 <= 0.03


@pytest.mark.parametrize("priced", [{"model": "openai/gpt-5-pro", "prices": None}, {}])
def test_a_priced_model_needs_a_budget_on_loopback(priced):
    with ChatServer(lambda call: "ANSWER: ok") as server:
        options = {"model": "openai/mock", "prices": PRICES, "base_url": server.url} | priced
        for command in (
            lambda: run(server, **priced),
            lambda: handofftax.measure("records.jsonl", **options),
            lambda: handofftax.measure("records.jsonl", probe="samples", **options),
            lambda: handofftax.advise("records.jsonl", target=0.9, **options),
        ):
            with pytest.raises(handofftax.BadInput, match="without a ceiling"):
                command()
        assert not server.calls
        assert run(server, prices=None, episodes=2).spent.calls > 0
