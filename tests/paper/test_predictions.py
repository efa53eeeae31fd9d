"""Each prediction comes out supported in a world that keeps it, and contradicted in one built against it.

Predictions 1 to 4 start here from a world's first handoff, taken as exact.
benchmarks/redundancy/predictions.py starts them from a calibration.
"""

import asyncio

import numpy as np
import pytest

import handofftax
from handofftax.advice.goal import Goal
from handofftax.advice.profile import HandoffCost, Profile
from handofftax.core.budget import Budget
from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate
from handofftax.measuring.setup import make_setup
from handofftax.models.simulator.catalogue import REDUNDANT_WORLDS
from handofftax.options.shared import SetupOptions
from handofftax.reproduction.predictions.chains import (
    CalibratedModel,
    chunk_size,
    crossover,
    models_differ,
    note_length,
)
from handofftax.reproduction.predictions.contest import Untestable, run_contests
from handofftax.reproduction.predictions.results import Claim, judge
from handofftax.study.store import Study


def known(world, config="default", depth=30):
    truth, _ = REDUNDANT_WORLDS[world]
    notes = tuple(
        HandoffCost(
            note_tokens=note.allowance,
            note_tokens_produced=note.produced,
            added_tokens=note.produced + 25,
            tax=np.array([note.tax]),
        )
        for note in truth.notes
    )
    profile = Profile(
        curve=truth.curve, base_tokens=170, step_tokens=400, handoffs=notes, difficulty_variance=np.zeros(1)
    )
    return CalibratedModel(
        make_setup("ledger", SetupOptions(model=f"sim/{world}", config=config)), profile, Goal(depth=depth)
    )


def verdict(folder, number, contests, episodes, budget=Budget()):  # noqa: B008
    with Study.open(folder, write=True) as study:
        return judge(number, *asyncio.run(run_contests(study, number, contests, episodes, budget)))


def test_the_crossover_is_equation_11s():
    slope = 2e-5
    assert known("rising").crossover() == int(2 * (0.05 + slope * 225) / (slope * 400)) + 1


@pytest.mark.parametrize(
    ("number", "design", "world", "episodes", "expected"),
    [
        (1, crossover, "against-1", 15, "contradicted"),
        (3, chunk_size, "rising", 60, "supported"),
        (3, chunk_size, "against-3", 20, "contradicted"),
        (4, note_length, "against-4", 25, "contradicted"),
    ],
)
def test_predictions_about_chains(tmp_path, number, design, world, episodes, expected):
    contests = design(known(world))
    assert verdict(tmp_path, number, contests[:1] if number == 4 else contests, episodes).verdict == expected


def test_a_flatter_model_whose_chain_wins_early_contradicts_the_second(tmp_path):
    contests = models_differ(known("rising", "steeper"), known("against-2"))
    assert ["against-2" in contest.words for contest in contests] == [True, False]
    assert verdict(tmp_path, 2, contests[:1], 30).verdict == "contradicted"


def test_thinking_that_turns_harmful_contradicts_the_fifth(tmp_path):
    for name in ("samples", "thinking"):
        handofftax.measure(
            "hanoi",
            model="sim/against-5",
            study=tmp_path,
            probe=name,
            problems=1500,
            samples=9 if name == "samples" else None,
        )
    result = handofftax.trial(tmp_path, prediction=5, episodes=15)
    assert result.verdict == "contradicted" and result.claims[0].words.startswith("one call at thinking")


@pytest.mark.parametrize(("world", "expected"), [("verifier", "supported"), ("against-6", "contradicted")])
def test_the_sixth(tmp_path, world, expected):
    handofftax.measure("ledger", model=f"sim/{world}", study=tmp_path, probe="verifier", problems=2)
    dry_run = handofftax.trial(tmp_path, prediction=6, episodes=25, dry_run=True)
    result = handofftax.trial(tmp_path, prediction=6, episodes=25)
    assert result.claims[0].verdict == expected and (result.verdict == "contradicted") is (
        expected == "contradicted"
    )
    assert result.spent.calls == pytest.approx(dry_run.calls, rel=0.15)


def test_a_budget_is_shared_and_too_few_episodes_decide_nothing(tmp_path):
    result = verdict(tmp_path, 3, chunk_size(known("against-3")), 100, Budget(tokens=1_000_000))
    assert result.verdict == "undecided" and result.spent.tokens <= 1_000_000
    assert all(0 < claim.episodes < 10 for claim in result.claims)


def test_a_forecast_that_was_unsure_cannot_contradict():
    miss = Claim(words="a beats b", gain=Estimate(-0.2, -0.3, -0.1), episodes=50, binding=False)
    assert judge(1, [miss], Spent()).verdict == "undecided"


def test_a_flat_curve_leaves_nothing_to_test():
    with pytest.raises(Untestable, match="no crossover"):
        crossover(known("hanoi"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prediction": 7}, "1 to 6"),
        ({"prediction": 1}, "measured handoff"),
        ({"prediction": 5}, "both floors"),
        ({"prediction": 6, "baseline": {"chunk": 2}}, "its own designs"),
        ({"against": "other"}, "prediction 2"),
    ],
)
def test_what_is_missing_is_named(tmp_path, options, cause):
    handofftax.measure("hanoi", model="sim/hanoi", study=tmp_path, probe="verifier", problems=2)
    with pytest.raises(BadInput, match=cause):
        handofftax.trial(tmp_path, **options)
