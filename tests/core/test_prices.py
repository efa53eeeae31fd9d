import socket
import subprocess
import sys

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from handofftax.core import prices
from handofftax.core.errors import BadInput
from handofftax.core.prices import Prices, Tier

TIERED = prices.parse("input=3,output=15,cache_read=0.3,cache_write=3.75;above=200k,input=6,output=22.5")


def test_each_kind_of_token_has_its_own_rate():
    assert TIERED.cost(10_000, 1000, 6000, 3000) == pytest.approx(0.003 + 0.0018 + 0.01125 + 0.015)


def test_a_tier_prices_the_whole_call():
    assert TIERED.cost(200_000, 0) == pytest.approx(0.6)
    assert TIERED.cost(200_001, 1000) == pytest.approx(1.200006 + 0.0225)
    assert TIERED.tiers == (Tier(above=200_000, input=6, output=22.5, cache_read=0.6, cache_write=7.5),)


def test_an_unknown_cache_rate_is_the_input_rate():
    assert Prices(input=2, output=8).cost(1_000_000, 0, cached_tokens=900_000) == pytest.approx(2)


@settings(derandomize=True, max_examples=100)
@given(*[st.integers(0, 400_000)] * 4, st.integers(0, 50_000))
def test_no_smaller_call_costs_more_than_the_worst_case(prompt, output, cached, written, spare):
    assert TIERED.cost(prompt, output, cached, written) <= TIERED.worst_cost(prompt + spare, output) + 1e-12


@pytest.mark.parametrize("text", ["3,15", " $3 , $15 ", "Output=15,input=3", "3,15;"])
def test_short_forms(text):
    assert prices.parse(text) == Prices(input=3, output=15)


def test_a_tier_size_may_group_its_digits():
    assert prices.parse("3,15;above=200,000,input=6").tiers == (Tier(above=200_000, input=6, output=15),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a number"),
        ("3", "an input and an output"),
        ("3,abc", "'abc'"),
        ("3,-1", "output price"),
        ("nan,1", "input price"),
        ("input=3,inputs=4", "inputs=4"),
        ("1,2,3,4,5", "Cannot place '5'"),
        ("3,15;input=6", "'above'"),
        ("3,15;above=9k,input=6;above=2k,input=9", "rising"),
    ],
)
def test_bad_prices_name_their_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        prices.parse(text)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_list_prices_agree_with_genai_prices(provider, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    models = next(listed for listed in providers if listed.id == provider).models
    found = {model.id: prices.lookup(f"{provider}/{model.id}") for model in models}
    found = {name: price for name, price in found.items() if price}
    assert any(price.tiers for price in found.values())
    for name, price in found.items():
        for prompt in (5000, 600_000):
            usage = Usage(
                input_tokens=prompt, output_tokens=700, cache_read_tokens=3000, cache_write_tokens=900
            )
            theirs = calc_price(usage, name, provider_id=provider).total_price
            assert price.cost(prompt, 700, 3000, 900) == pytest.approx(float(theirs)), name


@pytest.mark.parametrize("name", ["openai/no-such-model", "ollama/gpt-4o", "local/gpt-4o", "sim/ledger", "x"])
def test_unknown_is_not_zero(name):
    assert prices.lookup(name) is None


def test_a_known_host_gives_its_own_price():
    assert "Groq" in prices.lookup("openai/llama-3.1-8b-instant", "https://api.groq.com/openai/v1").source
    assert prices.lookup("openai/llama-3.1-8b-instant", "http://127.0.0.1:8000/v1") is None
    assert prices.lookup("gemini/gemini-2.5-flash").input > 0


def test_the_price_list_is_not_loaded_for_a_local_model():
    code = (
        "import sys, handofftax.core.prices as p; p.lookup('local/x'); print('genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_stated_prices_take_a_listed_models_cache_rates_in_proportion():
    stated = prices.parse("6,30;above=200k,input=12")
    found = prices.stated_or_listed(stated, "anthropic/claude-sonnet-4-5")
    assert (found.cache_read, found.cache_write, found.tiers[0].cache_read) == pytest.approx((0.6, 7.5, 1.2))
    assert prices.stated_or_listed(stated, "openai/unlisted") == stated


def test_prices_with_no_cache_rate_say_so_wherever_the_cache_is_assumed(tmp_path):
    import handofftax

    handofftax.measure("ledger", model="sim/ledger", depth=10, budget="200k", study=tmp_path)

    def warned(**options):
        return [
            each.message for each in handofftax.plan(tmp_path, **options).warnings if "cache" in each.code
        ]

    assert warned(prices="3,15")[0].endswith("--prices 3,15,cache_read=0.3")
    assert warned(prices="3,15,cache_read=0.3") == warned(prices="3,15", no_cache=True) == []
