import math
from itertools import product
from random import Random

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

from handofftax import theory as t
from tests.theory import brute

RATES = [0, 1e-12, 0.01, 0.3, 0.49, 0.5, 0.51, 0.9, 1 - 1e-12, 1]


def race(p, lead):
    """The chance that the wrong answer wins, and the mean length, from the walk's own equations."""
    size = 2 * lead - 1
    walk = np.eye(size) - p * np.eye(size, k=1) - (1 - p) * np.eye(size, k=-1)
    return np.linalg.solve(walk, p * np.eye(size)[-1])[lead - 1], np.linalg.solve(walk, np.ones(size))[
        lead - 1
    ]


@pytest.mark.parametrize("votes", [1, 3, 21, 201])
def test_independent_votes_match_exact_arithmetic(votes):
    expected = [brute.majority_wrong(p, votes) for p in RATES]
    assert t.vote_failure(RATES, votes) == approx(expected, rel=1e-9, abs=1e-300)


@pytest.mark.parametrize("p", [0.375, 0.4921875, 0.5, 0.515625])
def test_thousands_of_votes_match_exact_arithmetic(p):
    assert t.vote_failure(p, 5001) == approx(brute.majority_wrong(p, 5001), rel=1e-9, abs=0)


def test_common_shock_matches_every_outcome_of_five_samples():
    for seed in range(30):
        rng = Random(seed)
        eps, rho, recall = (rng.choice([0, 1, rng.random(), rng.random()]) for _ in range(3))
        chance = {}
        for wrong in product((0, 1), repeat=5):
            alone = math.prod(eps if w else 1 - eps for w in wrong)
            chance[wrong] = (1 - rho) * alone + rho * {5: eps, 0: 1 - eps}.get(sum(wrong), 0)
        law = t.CommonShock(eps, rho)
        assert t.vote_failure(law, 5) == approx(sum(p for wrong, p in chance.items() if sum(wrong) > 2))
        assert t.selector_failure(law, 5, recall) == approx(1 - recall * (1 - chance[(1,) * 5]))
        assert law.failure == approx(eps)
        assert law.correlation == approx(rho if 0 < eps < 1 else 0)
        assert t.selector_floor(law, recall) == approx(t.selector_failure(law, 10**7, recall))
        assert law.shared_failure == approx(t.vote_failure(law, 10**9 + 1))


def test_an_atom_at_one_half_counts_for_half():
    law = t.Atoms([0.1, 0.5, 0.8], [0.7, 0.2, 0.1])
    assert law.shared_failure == approx(0.2) == t.vote_failure(law, 9001)


@pytest.mark.parametrize(
    ("eps", "rho"), [(0.055, 0.12), (0.3, 0.001), (0.01, 0.9), (1e-6, 0.3), (0.999, 0.2)]
)
def test_a_beta_law_matches_the_beta_binomial(eps, rho):
    a, b = eps * (1 / rho - 1), (1 - eps) * (1 / rho - 1)
    for law in (t.Beta(eps, rho), t.Continuous(stats.beta(a, b))):
        assert (law.failure, law.correlation) == approx((eps, rho))
        assert law.shared_failure == approx(stats.beta(a, b).sf(0.5))
        assert t.selector_floor(law, 0.9) == approx(0.1)
        for votes in (1, 7, 3001):
            wrong = stats.betabinom(votes, a, b).pmf(np.arange(votes + 1))
            assert t.vote_failure(law, votes) == approx(wrong[votes // 2 + 1 :].sum())
            assert t.selector_failure(law, votes) == approx(wrong[-1])


def test_a_beta_law_takes_draws_and_its_edges():
    law = t.Beta([0.2, 0.2, 0, 1, 0.2], [0, 1, 0.5, 0.5, 0.3])
    expected = [brute.majority_wrong(0.2, 5), 0.2, 0, 1, t.vote_failure(t.Beta(0.2, 0.3), 5)]
    assert t.vote_failure(law, [[1], [5]]) == approx(np.array([[0.2, 0.2, 0, 1, 0.2], expected]))


def test_any_density_matches_numerical_integration():
    density = stats.triang(0.2, scale=0.8)
    expected = integrate.quad(lambda p: race(p, 3)[0] * density.pdf(p), 0, 0.8, points=[0.16])[0]
    assert t.ahead_by_failure(t.Continuous(density), 3) == approx(expected, rel=1e-5)


def test_corollary_3_bounds_every_law_and_two_atoms_approach_it():
    rng = np.random.default_rng(0)
    laws = t.Atoms(rng.random((2000, 4)) ** 3, rng.dirichlet(np.ones(4), 2000))
    below = laws.failure < 0.5
    assert (laws.shared_failure[below] <= t.floor_bound(laws.failure[below], laws.correlation[below])).all()
    sharp = t.Atoms([0.02, 0.5 + 1e-9], [0.9, 0.1])
    assert t.floor_bound(sharp.failure, sharp.correlation) == approx(0.1)
    assert t.floor_bound_is_tight(sharp.failure, [sharp.correlation, 0.9]).tolist() == [True, False]


@pytest.mark.parametrize("lead", [1, 2, 7])
def test_first_to_be_ahead_matches_a_random_walk(lead):
    failures, lengths = zip(*(race(p, lead) for p in RATES), strict=True)
    assert t.ahead_by_failure(RATES, lead) == approx(failures)
    assert t.ahead_by_samples(RATES, lead) == approx(lengths)


def test_the_lead_needed_is_the_least_that_reaches_the_target():
    for seed in range(60):
        rng = Random(seed)
        p, depth, target = (
            rng.choice([0, 1e-9, rng.uniform(0, 0.4)]),
            rng.choice([1, 50, 10**6]),
            rng.random(),
        )
        least = next(lead for lead in range(1, 99) if (1 - race(p, lead)[0]) ** depth >= target)
        assert t.ahead_by_needed(p, depth, target) == least


def test_corollary_4_bounds_a_chain_and_is_exact_on_a_flat_curve():
    for kind in ("flat", "linear"):
        chain, g = brute.random_chain(4, kind)

        def voted(load, g=g):
            return -math.log1p(-brute.majority_wrong(-math.expm1(-g(load)), 5))

        fresh = t.vote_failure(
            chain.curve.failure(chain.base_tokens + chain.note_tokens + chain.step_tokens), 5
        )
        slack = t.voted_chain_loss(40, step_failure=fresh, tax=chain.tax) - brute.loss(chain, voted, 40, 1)
        assert slack == approx(0) if kind == "flat" else slack > -1e-12


def test_a_million_steps_need_a_tiny_failure_and_a_tiny_tax():
    allowed = t.step_failure_allowed(10**6, 0.5, tax=2e-7)
    assert t.voted_chain_loss(10**6, step_failure=allowed, tax=2e-7) == approx(math.log(2))
    assert t.tax_allowed([10**6 + 1, 1], 0.5) == approx([math.log(2) * 1e-6, math.inf])
    votes = t.votes_needed(0.05, 10**6, 0.5, tax=2e-7)
    assert brute.majority_wrong(0.05, votes) <= allowed < brute.majority_wrong(0.05, votes - 2)
    assert t.votes_needed(0, 10**6, 0.5, tax=1e-6) is None
    assert t.votes_needed(t.CommonShock(0.05, 0.01), 10**6, 0.5) is None


def test_voted_chunks_match_a_sum_and_the_cost_law_of_meyerson():
    chain, g = brute.random_chain(5, "linear")
    assert t.voted_chunks(chain, 23, [1, 5, 23], ahead_by=1).loss == approx(chain.loss(23, [1, 5, 23]))
    raced = brute.loss(chain, lambda c: -math.log(1 - race(-math.expm1(-g(c)), 3)[0]), 23, 5)
    assert t.voted_chunks(chain, 23, 5, ahead_by=3).loss == approx(raced)
    flat = t.Chain(t.Flat(-math.log(0.95)), 0, 1)
    expected = [60 * 3 / (0.95 ** (m - 1) * 0.9) for m in (1, 4, 60)]
    assert t.voted_chunks(flat, 60, [1, 4, 60], ahead_by=3).calls == approx(expected)


def test_the_price_of_calls_pulls_the_voted_chunk_down():
    chain = t.Chain(t.Linear(0.002, 5e-6), 1000, 400, 300, 0.02)
    chunks = [t.best_voted_chunk(chain, 1000, ahead_by=2, price=price) for price in (0, 1e-3, 1e-2, 10)]
    assert chunks == sorted(set(chunks), reverse=True) and chunks[-1] == 1
    loss, calls = t.voted_chunks(chain, 1000, np.arange(1, 60), ahead_by=2)
    assert chunks[1] == np.argmin(loss + 1e-3 * calls) + 1
