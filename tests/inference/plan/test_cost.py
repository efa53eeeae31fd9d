import numpy as np
import pytest

from handofftax.core import prices
from handofftax.core.handoff import note_request
from handofftax.core.messages import estimate_tokens
from handofftax.core.policy import Policy
from handofftax.inference.plan import Goal, make_plan
from handofftax.inference.plan.cost import Bill
from tests.inference.plan.profiles import measured, typed

PRICES = prices.parse("3,15,0.3,3.75;above=5000,input=6,output=20;above=9000,input=9")


def calls(profile, depth, chunk, handoff):
    """Each call of a job as (prompt, output, tokens sent before)."""
    for step in range(depth):
        agent, position = divmod(step, chunk)
        load = profile.base_tokens + profile.step_tokens * (position + 1) + handoff.added_tokens * bool(agent)
        yield (
            load,
            profile.output_tokens,
            load - profile.step_tokens if position else profile.base_tokens * bool(agent),
        )
        if position == chunk - 1 and step < depth - 1 and handoff.note_tokens:
            asking = profile.output_tokens + estimate_tokens(note_request(handoff.note_tokens))
            yield load + asking, handoff.note_tokens_produced, load


def price(prompt, output, seen):
    read = seen if seen >= 1024 else 0
    return PRICES.cost(prompt, output, read, prompt - read if prompt >= 1024 else 0)


@pytest.mark.parametrize("seed", range(25))
def test_closed_forms_agree_with_a_call_by_call_bill(seed):
    rng = np.random.default_rng(seed)
    sizes = {
        "base_tokens": float(rng.choice([0, 200, 624, 1024, 4800])),
        "step_tokens": rng.choice([37.5, 400, 6000]),
    }
    profile = measured(notes=(int(rng.choice([0, 100, 900])),), draws=2, **sizes)
    depth, handoff = int(rng.integers(1, 60)), profile.handoffs[0]
    bill = Bill(profile, Goal(depth=depth, prices=PRICES), depth, np.arange(1, depth + 1), handoff)
    jobs = [list(calls(profile, depth, chunk, handoff)) for chunk in range(1, depth + 1)]
    assert bill.prompt_tokens == pytest.approx([sum(call[0] for call in job) for job in jobs])
    assert bill.output_tokens == pytest.approx([sum(call[1] for call in job) for job in jobs])
    assert bill.usd(cache=True) == pytest.approx([sum(price(*call) for call in job) for job in jobs])
    assert bill.usd(cache=False) == pytest.approx(
        [sum(PRICES.cost(*call[:2]) for call in job) for job in jobs]
    )
    windowed = Bill(profile, Goal(depth=depth, window=7000), depth, np.arange(1, depth + 1), handoff)
    assert list(windowed.fits) == [max(call[0] for call in job) <= 7000 for job in jobs]


def test_caching_shrinks_the_ledgers_tenfold_input_bill_to_about_threefold():
    ledger = typed(base_tokens=197, step_tokens=398, handoffs=[{"note_tokens": 183, "tax": 0.036}])
    plan = make_plan(ledger, Goal(depth=100, chunks=(5,), prices=prices.parse("1,0,0.1")))
    assert plan.single.prompt_tokens == 2_029_600
    assert 9.5 < plan.single.usd_uncached / plan.choice.usd_uncached < 11
    assert 2 < plan.single.usd / plan.choice.usd < 3.5


def test_no_price_is_not_a_price_of_zero():
    assert {option["usd"] for option in make_plan(typed(), Goal(depth=5)).to_dict()["options"]} == {None}


def test_another_note_writer_has_its_own_price_and_a_cold_cache():
    goal = Goal(
        depth=4,
        prices=prices.parse("0,0"),
        note_prices=prices.parse("1,2,0.1"),
        template=Policy(note_model="openai/small"),
    )
    profile = typed()
    asking = 1800 + estimate_tokens(note_request(300))
    assert Bill(profile, goal, 4, 2, profile.handoffs[0]).usd(cache=True) == pytest.approx(
        [(asking + 600) / 1e6]
    )
