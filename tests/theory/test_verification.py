import math
from itertools import combinations, product
from random import Random

import numpy as np
import pytest
from pytest import approx

from handofftax import theory as t
from tests.theory import brute


def test_equation_6_matches_every_path_of_a_step():
    for seed in range(40):
        rng = Random(seed)
        chances = [rng.choice([0, 1, rng.random(), rng.random()]) for _ in range(4)]
        expected = 0
        for path in product((True, False), repeat=4):
            wrong, noticed, shared, retry_wrong = path
            if wrong and (shared or not noticed or retry_wrong):
                expected += math.prod(
                    p if happens else 1 - p for p, happens in zip(chances, path, strict=True)
                )
        e, q, rho, retry = chances
        assert t.verified_failure(e, q, dependence=rho, retry_failure=retry) == approx(expected)


def test_the_saving_is_the_fall_in_loss():
    rates = np.array([0, 1e-9, 0.3, 0.999])
    fall = t.to_loss(rates) - t.to_loss(t.verified_failure(rates, 0.8, dependence=0.25))
    assert t.verifier_saving(rates, 0.8, dependence=0.25) == approx(fall)


@pytest.mark.parametrize("kind", brute.KINDS)
def test_placement_is_the_best_of_every_subset(kind):
    chain, g = brute.random_chain(6, kind)
    loads = [
        chain.base_tokens + chain.note_tokens * (i > 3) + chain.step_tokens * (i % 4 + 1) for i in range(9)
    ]
    rates = [1 - math.exp(-g(load)) for load in loads]
    saved = [math.log((1 - e * 0.4 - e * 0.6 * e) / (1 - e)) for e in rates]
    placed = t.place_verifiers(chain, 9, 4, verifiers=3, recall=0.6)
    best = max(map(sum, combinations(saved, 3)))
    assert placed.saving == approx(best) == sum(saved[step - 1] for step in placed.steps)


def test_verifiers_go_late_or_at_the_ends_of_chunks():
    chain = t.Chain(t.Linear(0.002, 5e-6), 1000, 400, 300, 0.02)
    assert t.place_verifiers(chain, 15, verifiers=3, recall=0.5).steps.tolist() == [13, 14, 15]
    assert t.place_verifiers(chain, 15, 5, verifiers=2, recall=0.5).steps.tolist() == [10, 15]
    assert t.place_verifiers(chain, 15, verifiers=0, recall=0.5).saving == 0


@pytest.mark.parametrize("kind", ["linear", "knee", "saturating"])
def test_corollary_2_matches_a_sum_and_never_delays_the_crossover(kind):
    for seed in range(10):
        chain, g = brute.random_chain(seed, kind)
        first = chain.base_tokens + chain.step_tokens
        failure = t.verified_failure(1 - math.exp(-g(first + chain.note_tokens)), 0.7)
        verified = t.VerifiedChain(chain, failure)
        losses = [
            g(first) + sum(chain.tax - math.log(1 - failure) for _ in range(1, d)) for d in range(1, 61)
        ]
        assert verified.loss(np.arange(1, 61)) == approx(losses)
        won = (d for d in range(2, 61) if losses[d - 1] < brute.loss(chain, g, d, d))
        assert verified.first_win(max_depth=60) == next(won, None)
        deep = verified.first_win(max_depth=50_000)
        assert (deep is not None) == verified.eventually_wins()
        assert (deep or math.inf) <= (t.first_win(chain, max_depth=50_000) or math.inf)


@pytest.mark.parametrize(("budget", "pays"), [(1000, True), (300, False)])
def test_a_verifier_pays_only_when_the_budget_can_spare_it(budget, pays):
    def failure(b):
        return 0.05 + 0.35 * math.exp(-b / 150)

    split = t.split_budget(
        t.Thinking(0.4, 0.05, 150), budget=budget, note_budget=50, verifier_budget=200, recall=0.5
    )
    left = budget - 250
    best = min(failure(b) * (0.5 + 0.5 * failure(left - b)) for b in range(left + 1))
    assert split.failure == approx(best, rel=1e-5)
    assert split.generation + split.retry == approx(left)
    assert split.unverified_failure == approx(failure(budget - 50))
    assert split.pays is pays
