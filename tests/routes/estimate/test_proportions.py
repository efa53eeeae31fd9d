import numpy as np
import pytest
from scipy import stats

from handofftax.advice.rates import proportions


@pytest.mark.parametrize(
    ("first", "second", "printed"), [(0, 11, 0.00098), (18, 37, 0.0145), (0, 0, 1), (4, 4, 1)]
)
def test_exact_mcnemar_gives_the_papers_values(first, second, printed):
    assert proportions.mcnemar(first, second) == pytest.approx(printed, rel=0.005)


@pytest.mark.parametrize(("successes", "trials"), [(0, 5), (5, 5), (17, 40), (1, 1000)])
def test_wilson_agrees_with_scipy(successes, trials):
    ours = proportions.wilson(successes, trials)
    assert (ours.low, ours.high) == pytest.approx(
        stats.binomtest(successes, trials).proportion_ci(method="wilson")
    )


def test_sign_flip_is_mcnemar_on_differences_of_one():
    differences = [1] * 18 + [-1] * 37 + [0] * 45
    assert proportions.sign_flip(differences) == pytest.approx(proportions.mcnemar(18, 37))


def test_sign_flip_agrees_with_scipy_on_differences_of_any_size():
    for differences in ([3, -1, 4, 1, 5, 0, 2, 6], [0.31, -0.12, 0.45, 0.07, 0.58, -0.2, 0.26]):
        exact = stats.permutation_test((differences,), np.sum, permutation_type="samples").pvalue
        assert proportions.sign_flip(differences) == pytest.approx(exact)


def test_the_paired_gain_covers():
    cells = np.random.default_rng(0).multinomial(40, [0.25, 0.1, 0.65], size=2000)
    intervals = [proportions.paired_comparison(np.repeat([1, -1, 0], cell)).gain for cell in cells]
    assert 0.93 < np.mean([each.low <= 0.15 <= each.high for each in intervals]) < 0.98


def test_intervals_of_step_accuracy_cover_when_failures_cluster_by_episode():
    rng, scored, shares, gains = np.random.default_rng(1), np.full(30, 24), [], []
    for _ in range(1500):
        failure = rng.beta(2, 6, size=30)
        old, new = rng.binomial(24, 1 - failure), rng.binomial(24, 1 - failure / 2)
        share, gain = (
            proportions.clustered_rate(old, scored).rate,
            proportions.paired_comparison(new - old, scored).gain,
        )
        shares.append(share.low <= 0.75 <= share.high)
        gains.append(gain.low <= 0.125 <= gain.high)
    assert 0.93 < np.mean(shares) < 0.97
    assert 0.93 < np.mean(gains) < 0.97


def test_a_rate_covers_when_episodes_are_wholly_right_or_wholly_wrong():
    wrong = np.random.default_rng(2).random((500, 8)) < 0.15
    rates = [proportions.clustered_rate(24 * ~row, 24).rate for row in wrong]
    assert np.mean(~wrong.any(axis=1)) > 0.2
    assert np.mean([rate.low <= 0.85 <= rate.high for rate in rates]) > 0.95


def test_the_interval_of_a_gain_and_its_test_agree():
    rng, significant = np.random.default_rng(3), []
    for _ in range(300):
        episodes, steps = rng.integers(1, 15), rng.choice([1, 12])
        leads = rng.binomial(steps, rng.uniform(0.5, 1), episodes) - rng.binomial(steps, 0.4, episodes)
        gain, p_value = proportions.paired_comparison(leads, steps)
        assert (gain.low > 0 or gain.high < 0) == (p_value < 0.05)
        significant.append(p_value < 0.05)
    assert 0.1 < np.mean(significant) < 0.9
