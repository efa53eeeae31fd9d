import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from pytest import approx

from handofftax import theory as t
from tests.theory import brute


def linear_cases(count):
    for seed in range(count):
        chain, g = brute.random_chain(seed, "linear")
        terms = {"step_tokens": chain.step_tokens, "note_tokens": chain.note_tokens, "tax": chain.tax}
        yield chain, g, terms | {"slope": chain.curve.slope}


def test_equation_10_and_theorem_3():
    for chain, g, terms in linear_cases(200):
        for depth in (1, 9):
            gain = brute.loss(chain, g, depth, depth) - brute.loss(chain, g, depth, 1)
            assert t.linear_advantage(depth, **terms) == approx(gain, abs=1e-12)
        crossover = int(t.linear_crossover(**terms))
        assert brute.wins(chain, g, crossover, 1) and not brute.wins(chain, g, crossover - 1, 1)


def test_a_tie_is_not_a_win_whatever_the_rounding():
    for tie in range(2, 120):
        tax = round(tie * 0.001 - 0.0015, 4)
        assert t.linear_crossover(slope=5e-6, step_tokens=400, note_tokens=300, tax=tax) == tie + 1
        assert t.first_win(t.Chain(t.Linear(0.002, 5e-6), 1000, 400, 300, tax)) == tie + 1


def test_closed_forms_on_a_flat_curve():
    flat = {"slope": 0, "step_tokens": 400, "tax": [0, 0.1]}
    assert t.linear_crossover(**flat, note_tokens=0).tolist() == [math.inf] * 2
    assert t.knee_crossover(**flat, knee=9000, base_tokens=0).tolist() == [math.inf] * 2
    assert t.linear_chunk(30, **flat).tolist() == [30, 30]


def test_equation_13_and_theorem_4():
    for seed, (chain, g, terms) in enumerate(linear_cases(120)):
        depth = Random(seed).choice([1, 2, 4, 17, 36, 60])
        losses = {m: brute.loss(chain, g, depth, m) for m in range(1, depth + 1) if depth % m == 0}
        closed = t.linear_chain_loss(
            depth, list(losses), g0=chain.curve.g0, base_tokens=chain.base_tokens, **terms
        )
        assert closed == approx(list(losses.values()))
        assert losses[t.linear_best_divisor(depth, **terms)] == approx(min(losses.values()))

        grid = np.linspace(1, depth, 20_001)
        cost = (
            terms["slope"] * (depth * chain.step_tokens / 2 - chain.note_tokens) * grid
            + chain.tax * depth / grid
        )
        assert t.linear_chunk(depth, **terms) == approx(grid[cost.argmin()], abs=3e-3)


def test_proposition_1_is_near_the_exact_depth():
    for seed in range(60):
        rng = Random(seed)
        shape = {"knee": rng.uniform(3000, 30_000), "slope": 10 ** rng.uniform(-6, -4.5)}
        work = {"base_tokens": 200, "step_tokens": rng.uniform(200, 2000), "tax": rng.uniform(0.001, 0.1)}
        exact = t.first_win(t.Chain(t.Knee(0.01, **shape), note_tokens=300, **work))
        # The integral moves the root by between ½ and 2 steps, and the exact depth is that root rounded up.
        assert -0.5 <= t.knee_crossover(**shape, **work) - exact < 2


@pytest.mark.parametrize("kind", brute.KINDS)
def test_definition_1_gives_back_the_tax_that_was_put_in(kind):
    chain, g = brute.random_chain(2, kind)
    from_note = sum(g(200 + 180 + 400 * i) for i in range(1, 6)) + 0.07
    from_history = sum(g(200 + 4800 + 400 * i) for i in range(1, 6))
    sizes = {"base_tokens": 200, "step_tokens": 400, "note_tokens": 180, "history_tokens": 4800}
    assert t.handoff_tax(from_note, from_history, curve=chain.curve, chunk=5, **sizes) == approx(0.07)


@pytest.mark.parametrize(("slope", "chunk"), [(5e-6, 1), (5e-6, 4), (2e-3, 1)])
def test_proposition_2_matches_a_search_over_lengths(slope, chunk):
    tax = t.NoteTax(reset=0.3, floor=0.01, scale=200)
    chain = t.Chain(t.Linear(0.002, slope), 1000, 400)
    found = t.best_note(chain, 20, tax=tax, note_tokens=np.arange(0, 1500, 5), chunk=chunk)
    assert tax.best_length(slope, chunk) == approx(found.note_tokens, abs=2.6)


def test_best_note_finds_a_threshold_with_its_own_chunk():
    chain, g = t.Chain(t.Linear(0.002, 5e-6), 1000, 400), lambda c: 0.002 + 5e-6 * c
    found = t.best_note(chain, 30, tax=lambda s: 0.02 if s >= 400 else 0.5, note_tokens=[0, 200, 400, 800])
    best = min(brute.loss(replace(chain, note_tokens=400, tax=0.02), g, 30, m) for m in range(1, 31))
    assert (found.note_tokens, found.loss) == (400, approx(best))
