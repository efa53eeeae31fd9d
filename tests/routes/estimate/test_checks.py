from dataclasses import replace

import numpy as np
import pytest

from handofftax.advice.planning import success as forecast
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.world import NoteLength, Sizes, World
from handofftax.routes.steps.estimate import posterior
from handofftax.theory.curves import Flat
from tests.routes.estimate.drawn import drawn


def codes(observations):
    return [caveat.code for caveat in posterior.estimate(observations).caveats]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("falling", "not_monotone"),
        ("falling-first", "not_monotone"),
        ("cascade", "cascade"),
        ("drift", "drift"),
        ("easy-start", "easy_start"),
        ("growing-tax", "tax_grows"),
        ("decaying-notes", "notes_decay"),
    ],
)
def test_a_broken_assumption_gets_its_own_warning_alone(name, code):
    assert codes(drawn(WORLDS[name], 150)) == [code]


@pytest.mark.parametrize("name", ["ledger", "flat", "knee", "costly"])
def test_a_world_that_keeps_the_assumptions_gets_none(name):
    assert codes(drawn(WORLDS[name], 60)) == []


def test_hard_episodes_are_not_taken_for_a_cascade():
    assert codes(drawn(replace(WORLDS["costly"], difficulty_variance=2), 60)) == []


def test_a_note_better_than_its_history_keeps_its_negative_tax():
    world = World(Flat(0.05), (NoteLength(300, 200, -0.15),), placement="even")
    profile = posterior.estimate(drawn(world, 150, chunks=(5, 50)))
    assert [caveat.code for caveat in profile.caveats] == ["note_beats_history"]
    assert np.median(forecast.tax(profile, 50, 5, profile.handoffs[0])) == pytest.approx(-0.15, abs=0.04)


def test_an_error_that_ruins_the_rest_of_its_run_does_not_spoil_the_forecast_of_success():
    world = WORLDS["knee"]
    seen = drawn(world, 80)
    ruined = np.maximum.accumulate(seen.steps.failed.reshape(-1, 50), axis=1).ravel()
    profile = posterior.estimate(replace(seen, steps=replace(seen.steps, failed=ruined)))
    assert "across a handoff" in next(each.message for each in profile.caveats if each.code == "cascade")
    success = forecast.success(profile, 50, 17, profile.handoffs[0]).mean()
    assert success == pytest.approx(world.success(50, 17, 300, Sizes()), abs=0.06)


def test_a_change_of_model_is_seen_in_the_names_or_in_the_grades():
    before = drawn(WORLDS["flat"], 200, chunks=(10,))
    assert codes(replace(before, served_by={"a-1": 900, "a-2": 80})) == ["model_changed"]
    after = drawn(replace(WORLDS["flat"], curve=Flat(0.04)), 200, chunks=(10,))
    failed = np.where(before.steps.run < 120, before.steps.failed, after.steps.failed)
    assert codes(replace(before, steps=replace(before.steps, failed=failed))) == ["model_changed"]


def test_a_model_that_never_fails_is_said_to_show_nothing():
    assert codes(drawn(World(Flat(0), (NoteLength(300, 200, 0),)), 2)) == ["few_failures"]
