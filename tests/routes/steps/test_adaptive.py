from dataclasses import replace

import numpy as np
import pytest

from benchmarks.advice.bulk import BulkStudy
from benchmarks.advice.cases import SMALL, Case
from handofftax.core.policy import Policy
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.world import NoteLength, World
from handofftax.routes.steps.calibrate import adaptive
from handofftax.routes.steps.calibrate.schedule import CalibrationState
from handofftax.study.observations import Columns, Observations
from handofftax.theory.curves import Flat
from tests.routes.estimate.drawn import drawn

NOTHING = Observations(steps=Columns.empty(), notes=Columns.empty())
FIRST = CalibrationState(
    round=0,
    depth=50,
    max_depth=None,
    objective="success",
    note_tokens=(300,),
    chunks=None,
    tokens_spent=0,
    tokens_left=10**7,
    next_episode=0,
    base_tokens=200,
    step_tokens=400,
)


def calibrated(case, budget, **limits):
    study, rounds = BulkStudy(case, seed=0), []

    def schedule(observations, state):
        rounds.append(adaptive.next_round(observations, replace(state, **limits)))
        return rounds[-1]

    study.calibrate(schedule, budget)
    return study, rounds


@pytest.mark.parametrize("budget", [3_000, 100_000, 5_000_000])
def test_every_round_fits_and_an_open_choice_uses_the_budget(budget):
    study, rounds = calibrated(Case("mild", WORLDS["mild"]), budget)
    runs = [(each.episode, each.policy) for assignments in rounds for each in assignments]
    assert len(set(runs)) == len(runs) == study.runs
    assert 0.7 * budget < study.tokens <= budget


def test_a_clear_choice_stops_early_however_large_the_budget():
    study, _ = calibrated(Case("late-knee", WORLDS["late-knee"]), 10**10)
    assert study.tokens < 30_000_000


def test_a_hopeless_model_is_given_up_soon():
    study, _ = calibrated(Case("weak", World(Flat(1.0), (NoteLength(300, 200, 0.1),))), 10**10)
    assert study.tokens < 10_000_000


def test_tokens_go_to_long_contexts_only_where_those_may_win():
    def long_share(name):
        steps = calibrated(Case(name, WORLDS[name]), 10**7)[0].observations().steps
        return steps.load[steps.load > 6000].sum() / steps.load.sum()

    assert long_share("cliff") < 0.15
    assert long_share("flat-costly") > 0.5


def test_the_same_calls_give_the_same_round():
    seen, state = drawn(WORLDS["mild"], 2), replace(FIRST, round=1, tokens_spent=2_200_000, next_episode=10)
    assert adaptive.next_round(seen, state) == adaptive.next_round(seen, state) != []


def test_only_the_users_designs_are_run():
    template = Policy(note_prompt="Sum up.")
    case = Case("mild", WORLDS["mild"], note_tokens=(100, 900))
    _, rounds = calibrated(case, 5 * 10**6, chunks=(3, 7), max_depth=20, template=template)
    assignments = [assignment for assignments in rounds for assignment in assignments]
    chains = {each.policy for each in assignments if each.policy.hands_off}
    assert chains == {
        Policy(chunk=m, note_tokens=s, note_prompt="Sum up.") for m in (3, 7) for s in (100, 900)
    }
    assert max(each.depth for each in assignments) == 20


def test_no_call_is_planned_past_a_known_window():
    seen = calibrated(Case("flat", WORLDS["flat"], window=6000), 5 * 10**6)[0].observations()
    assert 5000 < max(seen.steps.load.max(), seen.notes.load.max()) <= 6000


def test_a_job_of_one_step_is_run_plainly():
    assignments = adaptive.next_round(NOTHING, replace(FIRST, depth=1))
    assert {(each.depth, each.policy.hands_off) for each in assignments} == {(1, False)}


def test_a_note_length_added_later_is_tried_first():
    state = replace(FIRST, round=4, tokens_spent=2_200_000, note_tokens=(300, 900))
    assert {each.policy.note_tokens for each in adaptive.next_round(drawn(WORLDS["mild"], 2), state)} == {900}


def test_a_finite_task_is_not_gone_through_for_ever_once_repeats_tell_nothing():
    once = drawn(WORLDS["mild"], 2)
    laps = once.steps.where(np.tile(np.arange(len(once.steps)), 12))
    seen = replace(once, steps=replace(laps, run=np.arange(len(laps)) // 50))
    assert (
        adaptive.next_round(seen, replace(FIRST, round=5, tokens_spent=26 * 10**6, tokens_left=10**9)) == []
    )


def test_against_the_clock_a_cached_prefix_is_not_paid_for_again():
    study, _ = calibrated(SMALL[0], 40_000)
    assert 0.8 * 40_000 < study.charged <= 40_000 < study.tokens / 3
