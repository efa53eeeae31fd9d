from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handofftax.advice.candidates import ChainLead, tokens_to_settle
from handofftax.advice.planning import success as forecast
from handofftax.advice.profile import CurveDraws, HandoffCost, Profile, TaxShape
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.world import Sizes
from handofftax.theory.curves import Knee, Linear


def exact(curve, tax, *, base=1000, step=400, note=300, variance=0.0, draws=1, shape=None):
    handoff = HandoffCost(
        note_tokens=300, note_tokens_produced=note, added_tokens=note, tax=np.full(draws, tax), shape=shape
    )
    variances = np.full(draws, variance)
    profile = Profile(
        curve=curve, base_tokens=base, step_tokens=step, handoffs=(handoff,), difficulty_variance=variances
    )
    return profile, handoff


def test_the_running_example_of_the_paper():
    profile, handoff = exact(Linear(0.002, 5e-6), 0.02)
    found = forecast.success(profile, [20, 20, 100], [5, 20, 5], handoff)[0]
    assert found == pytest.approx([0.70999, 0.57121, 0.16162], abs=1e-5)


def test_a_remainder_chunk_pays_the_whole_tax():
    profile, handoff = exact(Linear(0, 0.01), 0.044, base=0, step=1, note=0)
    assert forecast.loss(profile, 4, [1, 2, 3, 4], handoff)[0] == pytest.approx([0.172, 0.104, 0.114, 0.1])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 400), st.integers(1, 450), st.floats(0, 0.5))
def test_one_draw_equals_a_sum_over_the_steps(depth, chunk, tax):
    curve = Knee(0.001, 5000, 1e-7)
    profile, handoff = exact(curve, tax)
    generation, before = np.divmod(np.arange(depth), chunk)
    losses = curve(1000 + 300 * (generation > 0) + 400 * (before + 1)) + tax * (generation > 0) * (
        before == 0
    )
    assert forecast.loss(profile, depth, chunk, handoff).item() == pytest.approx(losses.sum(), rel=1e-12)
    accuracy = forecast.step_accuracy(profile, depth, chunk, handoff).item()
    assert accuracy == pytest.approx(np.exp(-losses).mean(), rel=1e-12)


@pytest.mark.parametrize(("placement", "weights"), [("first", [1, 0, 0, 0]), ("even", [1, 1, 1, 1])])
def test_a_shaped_tax_agrees_with_a_world_that_has_that_shape(placement, weights):
    world = replace(WORLDS["growing-tax"], placement=placement, decay=0.1, drift=2e-4)
    shape = TaxShape(
        weights=np.array([weights], dtype=float),
        whole=np.ones(1),
        chunk_exponent=np.array([0.8]),
        decay=np.array([0.1]),
        generations=50,
    )
    profile, handoff = exact(world.curve, 0.08, base=200, note=200, variance=0.3, shape=shape)
    profile = replace(profile, by_step=CurveDraws(np.array([1.0, 51.0]), np.array([[0, 50 * 2e-4]])))
    chunks = range(1, 50)
    for found, true, tolerance in (
        (forecast.success, lambda chunk: world.success(50, chunk, 300, Sizes()), 1e-9),
        (forecast.tax, lambda chunk: world.tax(50, chunk, 300), 1e-9),
        (forecast.step_accuracy, lambda chunk: world.step_accuracy(50, chunk, 300, Sizes()), 5e-4),
    ):
        assert found(profile, 50, chunks, handoff)[0] == pytest.approx([*map(true, chunks)], abs=tolerance)


def test_decay_is_held_level_past_the_handoffs_measured():
    none = np.zeros(1)
    shape = TaxShape(
        weights=np.ones((1, 4)), whole=none, chunk_exponent=none, decay=none + 0.5, generations=3
    )
    assert shape.generation_total(np.arange(6))[0] == pytest.approx([0, 1, 2.5, 4.5, 6.5, 8.5])


def test_many_draws_at_a_great_depth_agree_with_the_exact_sum():
    curve, chunks = Knee(1e-7, 2e6, 1e-13), [1, 7, 300, 5001, 333_333, 10**6]
    one, many = (exact(curve, 1e-4, draws=draws) for draws in (1, 3))
    for found in (forecast.loss, forecast.step_accuracy):
        expected = found(one[0], 10**6, chunks, one[1])[0]
        assert found(many[0], 10**6, chunks, many[1])[2] == pytest.approx(expected, rel=1e-3)


def test_designs_are_still_ranked_where_success_underflows():
    profile, handoff = exact(Linear(0.002, 5e-6), 0.02)
    chunks = np.arange(1, 10**6 + 1)
    assert chunks[forecast.log_success(profile, 10**6, chunks, handoff).argmax()] in (4, 5)


def test_success_rests_on_the_steps_before_any_error_and_accuracy_on_all():
    clean, _ = exact(Linear(0.01, 0), 0.02)
    profile, handoff = exact(Linear(0.3, 0), 0.0)
    profile = replace(profile, before_errors=clean)
    assert forecast.success(profile, 10, 5, handoff).item() == pytest.approx(np.exp(-0.12))
    assert forecast.step_accuracy(profile, 10, 5, handoff).item() == pytest.approx(np.exp(-0.3))


def test_the_tokens_that_would_settle_a_verdict_follow_the_square_law():
    noise = np.random.default_rng(0).standard_normal(20_000)
    # Half the draws of a centred normal lie beyond 0.674 errors, and a verdict needs 1.645.
    assert tokens_to_settle(0.5 * noise, 10**6) == pytest.approx(((1.645 / 0.674) ** 2 - 1) * 1e6, rel=0.1)
    assert tokens_to_settle(0.05 * (noise + 1.5), 10**6) == 500_000
    assert tokens_to_settle(np.array([0.01]), 10**6) is None


def test_one_agent_is_not_called_enough_while_another_chain_may_gain_clearly():
    gain, rival = np.zeros(1000), np.random.default_rng(0).normal(-0.03, 0.07, 1000)
    open_, closed = (
        ChainLead(gain, 0.4, np.maximum(rival, 0)),
        ChainLead(gain, 0.4, np.maximum(rival / 10, 0)),
    )
    assert (open_.verdict(), closed.verdict()) == ("undecided", "single")
    assert open_.tokens_to_settle(10**6) > 5 * 10**6
