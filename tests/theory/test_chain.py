import math
import subprocess
import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from pytest import approx

from handofftax import theory as t
from tests.theory import brute

every_kind = pytest.mark.parametrize("kind", brute.KINDS)


def test_importing_theory_does_not_import_scipy():
    code = "import sys, handofftax.theory; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_loss_and_failure_are_inverses_at_the_edges():
    rates = [0, 1e-300, 1e-17, 0.5, 1 - 1e-12, 1]
    assert t.to_failure(t.to_loss(rates)) == approx(rates, rel=1e-12, abs=0)
    assert t.to_success([0, math.log(2), math.inf]) == approx([1, 0.5, 0])


@every_kind
def test_equations_4_and_5_match_a_sum_over_steps(kind):
    depths, chunks = np.array([1, 2, 7, 24]), np.array([1, 2, 5, 7, 24, 99])
    for seed in range(15):
        chain, g = brute.random_chain(seed, kind)
        chain = replace(chain, overhead=0.003 * (seed % 2))
        expected = np.array([[brute.loss(chain, g, depth, chunk) for chunk in chunks] for depth in depths])
        assert chain.loss(depths[:, None], chunks) == approx(expected)
        assert chain.single_loss(depths) == approx(expected[:, -1])
        assert chain.advantage(depths[:, None], chunks) == approx(expected[:, -1:] - expected, abs=1e-12)
        assert chain.curve(chain.loads(24, 5)).sum() + 4 * chain.handoff_loss() == approx(expected[3, 2])


@every_kind
def test_best_chunk_is_the_best_of_all(kind):
    for seed in range(15):
        chain, g = brute.random_chain(seed, kind)
        if seed % 3 == 0:
            chain = replace(chain, tax=t.ChunkTax(chain.tax, 8, 0.7))
        depth = Random(seed).choice([1, 2, 13, 40])
        losses = [brute.loss(chain, g, depth, chunk) for chunk in range(1, depth + 1)]
        assert losses[chain.best_chunk(depth) - 1] == approx(min(losses))


def test_best_chunk_at_a_million_steps_neighbours_the_square_root():
    chain = t.Chain(t.Linear(0.002, 5e-6), 1000, 400, 300, 10.0)
    assert chain.best_chunk(1_000_000) == 100


@every_kind
def test_equation_8_sums_the_attention_tax(kind):
    chain, _ = brute.random_chain(1, kind)
    taxes = chain.attention_tax(np.arange(2, 31))
    assert chain.advantage(30) == approx(taxes.sum() - 29 * chain.tax, abs=1e-12)


@pytest.mark.parametrize("tax", [0, 0.01])
def test_corollary_1_a_flat_curve_never_rewards_a_handoff(tax):
    chain = t.Chain(t.Flat(0.1), 1000, 400, 300, tax)
    assert (chain.advantage(np.arange(1, 201)[:, None], [1, 2, 5, 10]) <= 0).all()
    assert chain.best_chunk(100_000) == 100_000
    assert t.first_win(chain, max_depth=20_000) is t.crossover_depth(chain, max_depth=20_000) is None
    assert not chain.eventually_wins()


@every_kind
def test_first_win_and_always_wins_from(kind):
    for seed in range(12):
        chain, g = brute.random_chain(seed, kind)
        chunk = Random(seed).choice([1, 2, 3, 7])
        won = [depth for depth in range(1, 81) if brute.wins(chain, g, depth, chunk)]
        assert t.first_win(chain, chunk, max_depth=80) == (won[0] if won else None)

        always = t.always_wins_from(chain, chunk, max_depth=50_000)
        assert (always is not None) == chain.eventually_wins(chunk)
        if always is not None and always < 80:
            assert always - 1 not in won and set(range(always, 81)) <= set(won)
        if always is not None and chunk == 1 and chain.curve.monotone:
            assert always == t.first_win(chain), "Theorem 1: single-step agents cross once"


@every_kind
def test_crossover_depth_is_the_first_win_of_any_chunk(kind):
    for seed in range(12):
        chain, g = brute.random_chain(seed, kind)
        if seed % 4 == 0:
            chain = replace(chain, tax=t.ChunkTax(chain.tax, 8, 1.5))
        depths = (d for d in range(2, 27) if any(brute.wins(chain, g, d, chunk) for chunk in range(1, d)))
        assert t.crossover_depth(chain, max_depth=26) == next(depths, None)


def test_a_deep_crossover_is_found_by_bisection():
    # One handoff in the middle saves λk(L/2)², which passes h = 2.5e5·λk just after L = 1000.
    assert t.crossover_depth(t.Chain(t.Linear(0, 1e-9), 0, 100, 0, 0.025)) == 1001


@pytest.mark.parametrize("kind", ["flat", "saturating", "rising points", "any points"])
def test_avoidable_tax_matches_a_sum(kind):
    for seed in range(8):
        chain, g = brute.random_chain(seed, kind)
        start = chain.base_tokens + chain.note_tokens
        gaps = [g(1e9) - g(start + chain.step_tokens * i) for i in range(1, 1500)]
        assert chain.attention_limit() == approx(gaps[0], abs=1e-12)
        assert chain.avoidable_tax(4) == approx(sum(gaps[:4]), abs=1e-12)
        assert chain.avoidable_tax() == approx(sum(gaps), abs=1e-9)
        assert chain.eventually_wins() == (max(np.cumsum(gaps)) > chain.tax + 1e-12)


def test_an_unbounded_curve_rewards_every_chunk_in_the_end():
    chain = t.Chain(t.Knee(0, 1e9, 1e-12), 0, 1, 0, 5.0)
    assert chain.eventually_wins(1) and chain.avoidable_tax() == math.inf
    assert t.first_win(chain, max_depth=1000) is None


def test_a_formula_serves_as_a_curve():
    own = t.Formula(lambda loads: 0.2 - 0.18 * np.exp(-loads / 10), limit=0.2)
    assert t.Chain(own, 0, 1).avoidable_tax() == approx(0.18 / math.expm1(0.1))
    with pytest.raises(ValueError, match="short of its limit"):
        t.Chain(t.Formula(lambda loads: loads / (1 + loads), limit=1), 0, 1).avoidable_tax()


def test_width_matches_a_sum_and_its_linear_closed_form():
    chain, g = brute.random_chain(3, "linear")
    chain = replace(chain, tax=0.03)
    branches = t.branch_losses(chain, 6, 4)
    assert branches.shared == approx(brute.loss(chain, g, 24, 24))
    assert branches.separate == approx(4 * (brute.loss(chain, g, 6, 6) + 0.03))
    assert branches.advantage == approx(chain.curve.slope * chain.step_tokens * 4 * 3 * 36 / 2 - 4 * 0.03)
    assert t.branch_losses(chain, 6, 4, chunk=2).separate == approx(4 * (brute.loss(chain, g, 6, 2) + 0.03))
