import numpy as np
import pytest
from scipy import stats

from handofftax.inference.estimate import proportions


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
    assert proportions.sign_flip(differences) == pytest.approx(proportions.mcnemar(18, 37), abs=0.003)


def test_the_paired_gain_covers():
    cells = np.random.default_rng(0).multinomial(40, [0.25, 0.1, 0.65], size=2000)
    intervals = [proportions.paired_gain(new, old, 40) for new, old, _ in cells]
    assert 0.93 < np.mean([each.low <= 0.15 <= each.high for each in intervals]) < 0.98


def test_intervals_of_step_accuracy_cover_when_failures_cluster_by_episode():
    rng, scored, shares, gains = np.random.default_rng(1), np.full(30, 24), [], []
    for _ in range(1500):
        failure = rng.beta(2, 6, size=30)
        old, new = rng.binomial(24, 1 - failure), rng.binomial(24, 1 - failure / 2)
        share, gain = proportions.clustered_share(old, scored), proportions.clustered_gain(new - old, scored)
        shares.append(share.low <= 0.75 <= share.high)
        gains.append(gain.low <= 0.125 <= gain.high)
    assert 0.93 < np.mean(shares) < 0.97
    assert 0.93 < np.mean(gains) < 0.97
