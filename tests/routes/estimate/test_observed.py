import numpy as np
import pytest
from pytest import approx
from scipy import stats

from handofftax.advice.rates.observed import (
    ByProblem,
    compare,
    curve_draws,
    failure_rate,
    largest_fall,
    observed_curve,
)


def points(failures, trials=400):
    loads = 1000.0 * np.arange(1, len(failures) + 1)
    return observed_curve(loads, np.array(failures, float), np.full(len(failures), float(trials)), None)


def test_independent_trials_get_wilsons_interval():
    theirs = stats.binomtest(40, 400).proportion_ci(method="wilson")
    ours = points([40])[0].failure
    assert (ours.low, ours.high) == approx((theirs.low, theirs.high))


def test_intervals_cover_when_trials_cluster_on_problems():
    rng, problems = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    covered = np.zeros(2)
    for _ in range(400):
        failures = (rng.random(600) < rng.beta(0.4, 1.6, 30)[problems]).astype(float)
        rates = [failure_rate(failures, np.ones(600), known)[0] for known in (problems, None)]
        covered += [rate.low <= 0.2 <= rate.high for rate in rates]
    assert covered[0] >= 0.93 * 400 > 1.5 * covered[1]


def test_loads_scattered_around_levels_are_those_levels():
    rng = np.random.default_rng(0)
    loads = np.repeat([1000, 2000, 16_000, 128_000], [30, 70, 50, 200]) + rng.integers(0, 40, 350)
    found = observed_curve(loads.astype(float), np.zeros(350), np.ones(350), None)
    assert [point.observations for point in found] == [30, 70, 50, 200]


def test_loads_that_vary_freely_fill_equal_bins():
    loads = np.random.default_rng(0).lognormal(9, 1, 300)
    assert [point.observations for point in observed_curve(loads, np.zeros(300), np.ones(300), None)] == [
        50
    ] * 6


def test_a_flat_curve_is_seldom_said_to_fall_and_mostly_drawn_flat():
    rng = np.random.default_rng(1)
    curves = [points(rng.binomial(400, 0.2, 6)) for _ in range(200)]
    assert sum(largest_fall(curve) is not None for curve in curves) <= 10
    flat = [(np.ptp(curve_draws(curve, 50, rng).loss, axis=1) == 0).mean() for curve in curves[:40]]
    assert np.mean(flat) > 0.6


@pytest.mark.parametrize("failures", [[20, 60, 120], [120, 20, 200]])
def test_draws_follow_clear_data_up_or_down(failures):
    drawn = curve_draws(points(failures), 500, np.random.default_rng(0))
    assert -np.expm1(-drawn.loss.mean(axis=0)) == approx(np.array(failures) / 400, abs=0.01)


def test_paired_arms():
    new = np.array([1] * 12 + [0] * 3 + [1] * 20 + [np.nan], float)
    old = np.array([0] * 12 + [1] * 3 + [1] * 20 + [1], float)
    cost = np.linspace(1, 2, 36)
    found = compare(ByProblem(new, cost * 0.6), ByProblem(old, cost), model="", arm="a", baseline="b")
    assert (found.pairs, found.only_arm, found.only_baseline, found.both) == (35, 12, 3, 20)
    assert found.p_value == approx(stats.binomtest(3, 15).pvalue)
    assert (found.gain.value, found.gain_missing_as_failed) == approx((9 / 35, 8 / 36))
    assert found.cost_change.value == approx(-0.4)


def test_arms_with_several_trials_a_problem_are_compared_by_problem():
    rng = np.random.default_rng(0)
    new, old = rng.binomial(4, [[0.6], [0.5]], (2, 60)) / 4
    found = compare(
        ByProblem(new, new * np.nan), ByProblem(old, old * np.nan), model="", arm="a", baseline="b"
    )
    theirs = stats.ttest_rel(new, old)
    # Ours is Student's interval, widened for an outcome that 60 problems could have missed.
    low, high = theirs.confidence_interval()
    assert found.gain.low + found.gain.high == approx(low + high)
    assert 1 < (found.gain.high - found.gain.low) / (high - low) < 1.15
    flipped = stats.permutation_test([new - old], np.mean, permutation_type="samples", rng=0)
    assert found.p_value == approx(flipped.pvalue, abs=0.02)
    assert found.both is found.cost_change is None
