from itertools import combinations

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

from handofftax import BadInput, CannotFinish, theory
from handofftax.advice.rates.repeats import estimate_repeats, law_draws
from handofftax.advice.rates.repeats_laws import RATES, SampleCounts, ShapeFree, fit_beta


def covers(estimate, truth):
    return estimate.low - 1e-9 <= truth <= estimate.high + 1e-9


def test_every_share_matches_a_count_over_all_subsets():
    problems = ["RRaab-", "Raaabb", "RRRRRa", "abcRR-"]
    wrong_answers = [[p.count(a) for a in "abc" if a in p] for p in problems]
    found = estimate_repeats([6 - p.count("R") for p in problems], 6, wrong_answers)

    def plurality(chosen):
        votes = [chosen.count(answer) for answer in "Rabc"]
        return (votes[0] == max(votes) > 0) / votes.count(max(votes))

    for k in range(1, 7):
        subsets = [chosen for p in problems for chosen in combinations(p, k)]
        right = np.array([chosen.count("R") for chosen in subsets])
        assert found.pass_at[k] == approx((right > 0).mean())
        assert found.pass_all[k] == approx((right == k).mean())
        assert found.majority[k] == approx((1 + np.sign(2 * right - k)).mean() / 2)
        assert found.plurality[k] == approx(np.mean([plurality(chosen) for chosen in subsets]), abs=0.01)
    assert found.plurality_of_all == approx((0.5 + 0 + 1 + 1) / 4)


def test_the_correlation_is_pearsons_over_all_pairs_of_samples():
    rng = np.random.default_rng(0)
    failed = rng.random((80, 5)) < rng.beta(1, 3, (80, 1))
    first, second = np.array(
        [(row[i], row[j]) for row in failed for i in range(5) for j in range(5) if i != j]
    ).T
    found = estimate_repeats(failed.sum(axis=1), 5)
    assert found.correlation.value == approx(np.corrcoef(first, second)[0, 1])
    assert found.floor_bound.value == approx(theory.floor_bound(failed.mean(), found.correlation.value))


def test_the_fits_reach_the_likelihood_that_general_optimisers_do():
    rng = np.random.default_rng(1)
    failures = rng.binomial(12, rng.beta(0.6, 2, 200))
    tally = SampleCounts.of(failures, np.full(200, 12))
    best = optimize.minimize(lambda x: -stats.betabinom.logpmf(failures, 12, *np.exp(x)).sum(), [0, 0])
    a, b = np.exp(best.x)
    beta = fit_beta(tally)
    assert (beta.failure, beta.correlation) == approx((a / (a + b), 1 / (a + b + 1)), abs=0.003)
    # A mixture is the most likely exactly when no rate has a gradient above 1.
    chance = stats.binom.pmf(failures[:, None], 12, RATES)
    assert (chance / (chance @ ShapeFree(tally).weights)[:, None]).mean(axis=0).max() < 1.001


@pytest.mark.parametrize(
    ("name", "law"), [("common_shock", theory.CommonShock(0.2, 0.3)), ("beta", theory.Beta(0.2, 0.3))]
)
def test_a_law_is_recovered_and_the_other_is_rejected(name, law):
    rng = np.random.default_rng(2)
    rates, weights = law.atoms()
    found = estimate_repeats(rng.binomial(16, rng.choice(rates, 3000, p=weights)), 16)
    assert [each for each, fitted in found.laws.items() if fitted.fits] == [name]
    assert covers(found.laws[name].floor, law.shared_failure)
    assert covers(found.vote_floor, law.shared_failure)
    assert covers(found.correlation, 0.3)


def test_intervals_cover_a_law_that_hides_its_floor_just_above_one_half():
    law, rng = theory.Atoms([0.03, 0.55], [0.85, 0.15]), np.random.default_rng(3)
    rates, weights = law.atoms()
    fits = [estimate_repeats(rng.binomial(6, rng.choice(rates, 150, p=weights)), 6) for _ in range(25)]
    assert sum(covers(found.vote_floor, 0.15) for found in fits) >= 23
    assert sum(covers(found.correlation, law.correlation) for found in fits) >= 23
    assert sum(covers(found.failure, law.failure) for found in fits) >= 23
    assert np.median([found.vote_floor.high for found in fits]) < 0.25


def test_no_failure_leaves_the_correlation_unknown():
    found = estimate_repeats([0] * 50, 8)
    assert (found.correlation.low, found.correlation.high, found.vote_floor.value) == (0, 1, 0)
    assert found.failure.high == approx(stats.beta.ppf(0.975, 1, 50), rel=0.1)


def test_draws_of_the_law_agree_with_the_votes_that_were_seen():
    failures = np.repeat([0, 1, 2, 3, 4, 5], [60, 15, 8, 5, 4, 8])
    drawn = theory.vote_failure(law_draws(failures, 5, 60), 3)
    assert drawn.mean() == approx(1 - estimate_repeats(failures, 5).majority[3], abs=0.02)
    assert 0.02 < drawn.std() < 0.05


def test_impossible_counts():
    with pytest.raises(BadInput):
        estimate_repeats([3, 1], 2)
    with pytest.raises(CannotFinish):
        estimate_repeats([1, 0, 1], 1)
