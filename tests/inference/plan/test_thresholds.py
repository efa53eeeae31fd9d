import numpy as np
import pytest
from pytest import approx

from handofftax import theory
from handofftax.core.handoff import note_request
from handofftax.core.messages import estimate_tokens
from handofftax.core.prices import Prices, Tier
from handofftax.inference.plan.thresholds import Billing, Histories, bill, uncompacted
from handofftax.inference.plan.thresholds_choice import Replays, averaged_over_steps
from handofftax.inference.profile import CurveDraws

NOTE = 300


def histories(runs):
    return Histories(
        np.array([not n for run in runs for n in range(len(run))]), np.concatenate(runs).astype(float)
    )


def uneven_runs():
    rng = np.random.default_rng(0)
    return [
        np.cumsum([rng.integers(500, 3000), *rng.lognormal(6, 1.2, rng.integers(0, 60)).round()])
        for _ in range(40)
    ]


def one_call_at_a_time(run, threshold):
    """Each call as its load and, where a handoff came first, the history that was summarised."""
    load = run[0]
    yield load, None
    for step in np.diff(run):
        history = load if load + step > threshold and load > run[0] + NOTE else None
        load = (run[0] + NOTE if history else load) + step
        yield load, history


@pytest.mark.parametrize("threshold", [1000, 4000, 20_000, 10**9])
def test_replay_and_bill_match_a_plain_loop(threshold):
    runs = uneven_runs()
    prices = Prices(
        input=3, output=15, cache_read=0.3, cache_write=3.75, tiers=(Tier(above=9000, input=6, output=20),)
    )
    expected, usd, compacting = [], 0.0, 0
    for run in runs:
        calls, seen = list(one_call_at_a_time(run, threshold)), 0
        compacting += any(history for _, history in calls)
        for load, history in calls:
            if history:
                asking = history + 50 + estimate_tokens(note_request(NOTE))
                usd, seen = usd + prices.cost(asking, NOTE, history, asking - history), run[0]
            usd, seen = usd + prices.cost(load, 50, seen, load - seen), load
            expected.append(load)
    joined = histories(runs)
    size = len(joined.loads)
    billing = Billing(
        np.full(size, 50.0), 1.0 * ~joined.starts, np.ones(size), np.zeros(size, np.int32), [prices]
    )
    found = bill(joined, billing, threshold, NOTE)
    assert joined.replay(threshold, NOTE)[0].tolist() == expected
    assert (found.usd, found.compacting) == (approx(usd), compacting)


def test_a_history_that_was_compacted_is_joined_up_again():
    loads = np.array([1000.0, 1500, 2000, 1200, 1700, 800, 1300])
    joined = uncompacted(np.isin(range(7), [0, 5]), loads, np.arange(7) == 3)
    assert joined.loads.tolist() == [1000, 1500, 2000, 2500, 3000, 800, 1300]


def test_with_equal_steps_the_forecast_is_equation_5():
    linear, knots = theory.Linear(0.002, 5e-6), np.array([0.0, 50_000])
    # The first prompt is all base, so that a fresh agent's chunk of 5 is one step longer for the first agent.
    run = 1000 + 400 * np.arange(21)
    replays = Replays(histories([run]), CurveDraws(knots, linear(knots)[None]), [3000, 5000], 0)
    loss = linear(1000.0) + theory.Chain(linear, 1000, 400, 0, 0.02).loss(20, 5)
    assert replays.success(0.02)[3000].value == approx(np.exp(-loss))


def test_each_rule_holds_up_to_its_tax_and_no_further():
    knots = np.array([0.0, 3000, 200_000])
    curve = CurveDraws(knots, np.array([[0.002, 0.002, 0.2]]))
    replays = Replays(histories(uneven_runs()), curve, [4000, 8000, 16_000, 32_000], NOTE)
    rules = replays.rules()
    assert [rule.compact_at_tokens for rule in rules] == [4000, 8000, 16_000, 32_000]
    for rule in rules:
        for tax, wins in ((0.85 * rule.max_tax, True), (1.2 * rule.max_tax, False)):
            success = {size: each.value for size, each in replays.success(tax).items()}
            assert (max(success, key=success.get) == rule.compact_at_tokens) == wins


def test_uneven_steps_meet_a_cliff_that_their_mean_never_reaches():
    cliff = CurveDraws(np.array([0.0, 8000, 8001, 10**6]), np.array([[0.0, 0.0, 1.0, 1.0]]))
    growth = np.array([100.0] * 9 + [4100.0])
    averaged = averaged_over_steps(cliff, 1000, growth, np.random.default_rng(0))
    tenth = np.array([1000 + 10 * growth.mean()])
    # Past 8,000 after ten steps takes two large ones.
    assert cliff(tenth)[0, 0] == 0
    assert averaged(tenth)[0, 0] == approx(1 - 0.9**10 - 0.9**9, abs=0.04)
