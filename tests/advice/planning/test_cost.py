import numpy as np
import pytest

from handofftax.advice.goal import Goal
from handofftax.advice.planning.designs import Designs
from handofftax.advice.planning.joint import make_plan
from handofftax.core import prices
from handofftax.core.handoff import note_request
from handofftax.core.messages import estimate_tokens
from handofftax.core.policy import Policy
from tests.advice.planning.profiles import typed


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
    assert Designs(profile, goal, np.array([2]), profile.handoffs[0]).bill.usd == pytest.approx(
        [(asking + 600) / 1e6]
    )
