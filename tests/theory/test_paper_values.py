"""The worked values of the paper's theory. Its measurements are in tests/paper."""

import pytest
from pytest import approx

from handofftax import theory as t

RUNNING = {"slope": 5e-6, "step_tokens": 400, "note_tokens": 300}


def running_example(tax):
    return t.Chain(t.Linear(0.002, 5e-6), 1000, 400, 300, tax)


@pytest.mark.parametrize(("tax", "depth"), [(0.02, 22), (0.05, 52)])
def test_crossover_of_the_running_example(tax, depth):
    assert t.linear_crossover(**RUNNING, tax=tax) == t.first_win(running_example(tax)) == depth


def test_long_run_chunk_of_the_running_example():
    assert t.linear_chunk(**RUNNING, tax=0.02) == approx(4.472, abs=5e-4)


@pytest.mark.parametrize(
    ("depth", "loss", "success", "single"),
    [(20, 0.3425, 0.70999, approx(0.57121, abs=5e-6)), (100, 1.8225, 0.16162, approx(2.04e-5, abs=5e-8))],
)
def test_best_chain_of_the_running_example(depth, loss, success, single):
    chain = running_example(0.02)
    assert chain.best_chunk(depth) == 5
    assert chain.loss(depth, 5) == approx(loss)
    assert chain.success(depth, 5) == approx(success, abs=5e-6)
    assert chain.success(depth) == single


def test_a_short_task_whose_best_chunk_is_far_from_the_square_root():
    chain = t.Chain(t.Linear(0, 0.01), 0, 1, 0, 0.044)
    assert chain.loss(4, [1, 2, 3, 4]) == approx([0.172, 0.104, 0.114, 0.100])
    assert chain.best_chunk(4) == 4
    assert t.linear_chunk(4, slope=0.01, step_tokens=1, tax=0.044) == approx(2.97, abs=5e-3)


def test_a_saturating_curve_where_only_longer_chunks_win():
    chain = t.Chain(t.Saturating(0.02, 0.2, 10), 0, 1, 0, 0.204)
    assert chain.attention_limit() == approx(0.16287, abs=5e-6)
    assert chain.avoidable_tax() == approx(1.7115, abs=5e-5)
    assert chain.eventually_wins() and not chain.eventually_wins(1)
    assert [t.first_win(chain, chunk) for chunk in (1, 2, 3, 5)] == [None, 26, 15, 9]
    assert [t.always_wins_from(chain, chunk) for chunk in (1, 2, 3, 5)] == [None, 28, 17, 12]


def test_votes_against_thinking():
    thinking = t.Thinking(start=0.30, floor=0.08)
    assert thinking(1) == approx(0.160933, abs=5e-7)
    assert thinking(3) == approx(0.09095, abs=5e-6)
    assert t.threshold_correlation(thinking(1), 0.08) == approx(0.4971, abs=5e-5)
    laws = t.CommonShock(thinking(1), [0, 0.2, 0.5, 0.8])
    assert t.vote_failure(laws, 3) == approx([0.06936, 0.08768, 0.11515, 0.14262], abs=5e-6)
    assert t.voting_wins(laws, 0.08).tolist() == [True, True, False, False]
    for votes in (3, 5, 11, 51, 201):
        gains = t.vote_advantage(laws, votes, thinking=thinking, budget=1)
        assert (gains > 0).tolist() == [True, True, False, False]


def test_floor_and_bound_of_one_transaction():
    assert t.CommonShock(0.055, 0.12).shared_failure == approx(0.0066)
    assert t.floor_bound(0.055, 0.12) == approx(0.030534, abs=5e-7)


def test_twenty_disk_hanoi():
    assert t.ahead_by_needed([0.0022, 0.0358], 2**20 - 1, 0.95).tolist() == [3, 6]
