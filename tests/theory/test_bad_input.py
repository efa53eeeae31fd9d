"""Every public name, with each of its numbers in turn made impossible."""

import math
import re

import pytest

from handofftax import theory as t
from handofftax.core.errors import BadInput

CURVE = t.Linear(0.002, 5e-6)
CHAIN = t.Chain(CURVE, 1000, 400, 300, 0.02)
THINKING = t.Thinking(0.3, 0.08)
SURFACE = t.Surface(CURVE, THINKING)
SIZES = {"base_tokens": 1000.0, "step_tokens": 400.0, "note_tokens": 300.0}
LINEAR = {"slope": 5e-6, "step_tokens": 400.0, "note_tokens": 300.0, "tax": 0.02}

# An int stands for a count, and a float for a quantity.
CALLS = [
    (t.Flat, {"g0": 0.1}),
    (t.Linear, {"g0": 0.1, "slope": 1e-6}),
    (t.Knee, {"g0": 0.1, "knee": 10.0, "slope": 1e-6}),
    (t.Saturating, {"g0": 0.1, "g_max": 0.2, "scale": 10.0}),
    (t.Formula, {"function": abs, "limit": 1.0}),
    (CURVE.failure, {"loads": 10.0}),
    (t.to_loss, {"failure": 0.1}),
    (t.to_failure, {"loss": 0.1}),
    (t.to_success, {"loss": 0.1}),
    (t.Chain, {"curve": CURVE, **SIZES, "tax": 0.1, "overhead": 0.1}),
    *[(f, {"depth": 9, "chunk": 3}) for f in (CHAIN.loss, CHAIN.success, CHAIN.advantage, CHAIN.loads)],
    *[(f, {"depth": 9}) for f in (CHAIN.best_chunk, CHAIN.single_loss)],
    *[(f, {"chunk": 3}) for f in (CHAIN.avoidable_tax, CHAIN.eventually_wins, CHAIN.handoff_loss)],
    (CHAIN.attention_tax, {"step": 3}),
    *[(f, {"chain": CHAIN, "chunk": 3, "max_depth": 99}) for f in (t.first_win, t.always_wins_from)],
    (t.crossover_depth, {"chain": CHAIN, "max_depth": 99}),
    (t.linear_crossover, LINEAR),
    *[(f, {"depth": 9, **LINEAR}) for f in (t.linear_advantage, t.linear_chunk, t.linear_best_divisor)],
    (t.linear_chain_loss, {"depth": 9, "chunk": 3, "g0": 0.1, **SIZES, **LINEAR}),
    (t.knee_crossover, {"knee": 9e3, "slope": 1e-6, "base_tokens": 1.0, "step_tokens": 1.0, "tax": 0.1}),
    (
        t.handoff_tax,
        {
            "loss_from_note": 0.1,
            "loss_from_history": 0.1,
            "curve": CURVE,
            "chunk": 3,
            "history_tokens": 9.0,
            **SIZES,
        },
    ),
    (t.ChunkTax, {"tax": 0.1, "chunk": 8, "power": 1}),
    (t.NoteTax, {"reset": 0.3, "floor": 0.1, "scale": 9.0}),
    (t.best_note, {"chain": CHAIN, "depth": 9, "tax": abs, "note_tokens": 1.0, "chunk": 3}),
    (t.Thinking, {"start": 0.3, "floor": 0.1, "scale": 9.0}),
    (t.Surface, {"curve": CURVE, "thinking": THINKING, "doubling_load": 9.0}),
    (t.writer_overhead, {"surface": SURFACE, "chunk": 3, "budget": 9.0, "note_budget": 1.0, **SIZES}),
    (
        t.total_budget_loss,
        {"surface": SURFACE, "depth": 9, "chunk": 3, "total": 9.0, "note_budget": 1.0, **SIZES},
    ),
    (t.branch_losses, {"chain": CHAIN, "depth": 9, "width": 3, "chunk": 3}),
    (t.clustered_success, {"loss": 1.0, "difficulty_variance": 0.3}),
    (t.implied_variance, {"loss": 1.0, "success": 0.5}),
    (t.clustered_first_win, {"chain": CHAIN, "difficulty_variance": 0.3, "chunk": 3, "max_depth": 99}),
    (t.Atoms, {"rates": 0.1, "weights": 1.0}),
    *[
        (f, {"failure": 0.1, "correlation": 0.1})
        for f in (t.CommonShock, t.Beta, t.floor_bound, t.floor_bound_is_tight)
    ],
    (t.vote_failure, {"law": 0.1, "votes": 3}),
    (t.selector_failure, {"law": 0.1, "samples": 4, "recall": 0.9}),
    (t.selector_floor, {"law": 0.1, "recall": 0.9}),
    (t.voting_wins, {"law": 0.1, "thinking_floor": 0.05}),
    (t.threshold_correlation, {"failure": 0.1, "thinking_floor": 0.05}),
    (t.vote_advantage, {"law": 0.1, "votes": 3, "thinking": THINKING, "budget": 1.0}),
    *[(f, {"law": 0.1, "ahead_by": 2}) for f in (t.ahead_by_failure, t.ahead_by_samples)],
    (t.ahead_by_needed, {"failure": 0.1, "depth": 9, "target": 0.9}),
    (t.voted_chain_loss, {"depth": 9, "step_failure": 0.1, "tax": 0.1}),
    (t.step_failure_allowed, {"depth": 9, "target": 0.9, "tax": 0.1}),
    (t.tax_allowed, {"depth": 9, "target": 0.9}),
    (t.votes_needed, {"law": 0.1, "depth": 9, "target": 0.9, "tax": 0.1, "max_votes": 99}),
    (t.voted_chunks, {"chain": CHAIN, "depth": 9, "chunk": 3, "ahead_by": 2}),
    (t.best_voted_chunk, {"chain": CHAIN, "depth": 9, "ahead_by": 2, "price": 0.1}),
    (t.effective_recall, {"recall": 0.9, "dependence": 0.1}),
    (t.verified_failure, {"failure": 0.1, "recall": 0.9, "dependence": 0.1, "retry_failure": 0.1}),
    (t.verifier_saving, {"failure": 0.1, "recall": 0.9, "dependence": 0.1}),
    (t.place_verifiers, {"chain": CHAIN, "depth": 9, "chunk": 3, "verifiers": 2, "recall": 0.9}),
    (t.VerifiedChain, {"chain": CHAIN, "step_failure": 0.1}),
    (
        t.split_budget,
        {"thinking": THINKING, "budget": 9.0, "note_budget": 1.0, "verifier_budget": 1.0, "recall": 0.9},
    ),
]
PROBABILITIES = re.compile(
    r".*failure|law|correlation|recall|dependence|target|success|rates|weights|start|thinking_floor"
)


def test_every_public_name_is_tried():
    untried = set(t.__all__) - {function.__name__ for function, _ in CALLS}
    assert untried == {"Curve", "Law", "Points", "Continuous"}


@pytest.mark.parametrize(("function", "good"), CALLS, ids=[function.__name__ for function, _ in CALLS])
def test_an_impossible_number_is_named(function, good):
    function(**good)
    for name, value in good.items():
        if not isinstance(value, int | float):
            continue
        impossible = [math.nan, "3", True, -math.inf]
        if name != "power":
            impossible += [-1] + [2.5] * isinstance(value, int) + [1.01] * bool(PROBABILITIES.fullmatch(name))
        for bad in impossible:
            with pytest.raises(BadInput, match=f"^{name} must be "):
                function(**good | {name: bad})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: t.vote_failure(0.1, [3, 4]), "votes must be odd.*not 4"),
        (lambda: t.floor_bound(0.5, 0.1), "failure must be below 0.5"),
        (lambda: t.Points([0, 9], [0.1]), "failure must have one value for each"),
        (lambda: t.Points([9, 9], [0.1, 0.2]), "loads must be in increasing order"),
        (lambda: t.Points([0, 9], [0.1, 1]), "failure must be below 1"),
        (lambda: t.Points([], []), "loads must be a list"),
        (lambda: t.Saturating(0.2, 0.1, 9), "g_max must be at least g0"),
        (lambda: t.Atoms([0.1, 0.2], [0.5, 0.4]), "sum of weights must be 1"),
        (lambda: t.Chain(CURVE, 0, 0), "step_tokens must be above 0"),
        (lambda: t.Chain(abs, 0, 1), "curve must be"),
        (lambda: t.Chain(CURVE, 0, 1, tax=lambda m: -m).loss(9, 3), "tax must be 0 or more"),
        (lambda: CHAIN.best_chunk(10**12), "depth must be at most 20,000,000"),
        (lambda: CHAIN.best_chunk([3, 4]), "depth must be one number"),
        (lambda: t.linear_chain_loss(9, 2, g0=0, base_tokens=0, **LINEAR), "chunk must be a divisor"),
        (lambda: t.place_verifiers(CHAIN, 3, verifiers=4, recall=1), "verifiers must be at most depth"),
    ],
)
def test_an_impossible_combination_is_named(call, message):
    with pytest.raises(BadInput, match=message):
        call()
