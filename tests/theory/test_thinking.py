import math
from random import Random

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize, stats

from handofftax import theory as t
from tests.theory import brute

SURFACE = t.Surface(t.Linear(0.002, 5e-6), t.Thinking(0.3, 0.01, 150), doubling_load=4000)
SIZES = {"base_tokens": 1000, "step_tokens": 400, "note_tokens": 300}


def g(load, budget):
    return 0.002 + 5e-6 * load - math.log(0.99 - 0.29 * math.exp(-budget / (150 * (1 + load / 4000))))


def overhead(chunk, note_budget=600):
    return t.writer_overhead(SURFACE, chunk, budget=500, note_budget=note_budget, **SIZES)


def test_equation_2_matches_a_sum():
    for chunk in (2, 3, 40):
        loads = [1300 + 400 * i for i in range(1, chunk + 1)]
        assert overhead(chunk) == approx(sum(g(c, 500 - 600 / chunk) - g(c, 500) for c in loads))
    assert overhead([1, 5], note_budget=0).tolist() == [0, 0]


def test_a_chunk_that_cannot_pay_for_its_note_is_never_chosen():
    chain = t.Chain(SURFACE.at(500), **SIZES, tax=0.02, overhead=overhead)
    losses = [brute.loss(chain, lambda c: g(c, 500), 30, chunk) for chunk in range(1, 31)]
    assert losses[0] == chain.loss(30, 1) == math.inf
    assert chain.loss(1, 1) == approx(g(1400, 500))
    assert chain.best_chunk(30) == np.argmin(losses) + 1
    assert t.crossover_depth(chain) == min(t.first_win(chain, chunk) for chunk in range(2, 20))


def test_overhead_is_sensitivity_times_note_budget_when_that_is_constant():
    rises = t.writer_overhead(
        lambda c, b: 0.1 - 1e-5 * b + 0 * c, [2, 9], budget=500, note_budget=600, **SIZES
    )
    assert rises == approx([0.006, 0.006])


def test_a_surface_at_one_budget_knows_its_limit():
    for doubling_load in (4000, math.inf):
        curve = t.Surface(t.Flat(0.01), SURFACE.thinking, doubling_load).at(300)
        assert curve.limit == approx(curve(1e15))


@pytest.mark.parametrize("total", [40, 900, 6000])
def test_a_total_budget_is_shared_as_a_general_optimiser_shares_it(total):
    loads = [1400, 1800, 2200, 1700, 2100, 2500, 1700]
    found = t.total_budget_loss(SURFACE, 7, 3, total=total + 200, note_budget=100, tax=0.02, **SIZES)
    reference = optimize.minimize(
        lambda shares: sum(g(c, total * share) for c, share in zip(loads, shares, strict=True)),
        np.full(7, 1 / 7),
        bounds=[(0, 1)] * 7,
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
        tol=1e-14,
    )
    assert found.loss == approx(reference.fun + 0.04, abs=1e-9)
    assert found.budgets == approx(total * reference.x, abs=total * 1e-3)


def test_edges_of_a_total_budget():
    assert t.total_budget_loss(SURFACE, 7, 1, total=500, note_budget=100, **SIZES).loss == math.inf
    assert t.total_budget_loss(SURFACE, 1, total=500, **SIZES).loss == approx(g(1400, 500))
    assert t.Surface(t.Flat(0), SURFACE.thinking).share([10, 9000], 1e9) == approx([5e8, 5e8])


def test_clustered_success_is_an_average_over_difficulty():
    for seed in range(8):
        loss, variance = Random(seed).uniform(0, 5), Random(-seed - 99).uniform(0.05, 1)
        density = stats.gamma(1 / variance, scale=variance).pdf
        expected = integrate.quad(lambda z, G=loss, pdf=density: math.exp(-z * G) * pdf(z), 0, np.inf)[0]
        assert t.clustered_success(loss, variance) == approx(expected)
        assert t.implied_variance(loss, expected) == approx(variance, rel=1e-5)
    assert t.clustered_success([2, 2, math.inf], [0, 1e-15, 0.3]) == approx([math.exp(-2)] * 2 + [0])
    assert t.implied_variance(1, [0, 0.2]).tolist() == [0, 0]


@pytest.mark.parametrize("variance", [0.3, 3])
def test_clustering_that_spares_the_tax_delays_the_crossover(variance):
    chain, untaxed = (t.Chain(t.Linear(0.002, 5e-6), **SIZES, tax=tax) for tax in (0.02, 0))

    def success(depth, chunk):
        steps = brute.loss(untaxed, lambda c: 0.002 + 5e-6 * c, depth, chunk)
        return (1 + variance * steps) ** (-1 / variance) * math.exp(-0.02 * (math.ceil(depth / chunk) - 1))

    expected = next((d for d in range(2, 200) if success(d, 1) > success(d, d)), None)
    assert t.clustered_first_win(chain, variance, max_depth=199) == expected
    assert t.clustered_first_win(chain, 0) == 22 < (expected or math.inf)
