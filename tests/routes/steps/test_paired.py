from dataclasses import replace

import pytest

from handofftax.core.policy import Policy
from handofftax.routes.steps.calibrate import paired
from handofftax.routes.steps.calibrate.schedule import CalibrationState
from tests.routes.estimate.paired_runs import Truth, play

STATE = CalibrationState(
    round=0,
    depth=50,
    max_depth=None,
    objective="success",
    note_tokens=(100, 300),
    chunks=None,
    tokens_spent=0,
    tokens_left=10_000_000,
    next_episode=0,
    base_tokens=150,
    step_tokens=300,
)


def tokens(assignments):
    observations = play(assignments, Truth())
    return sum(
        int((calls.load + calls.output_tokens).sum()) for calls in (observations.steps, observations.notes)
    )


def calibrate(state):
    done, budget = [], state.tokens_left
    while assignments := paired.next_round(play(done, Truth()), state):
        done += assignments
        spent, last = tokens(done), max(each.episode for each in done)
        state = replace(
            state,
            round=state.round + 1,
            tokens_spent=spent,
            tokens_left=budget - spent,
            next_episode=last + 1,
        )
    return done


@pytest.mark.parametrize("budget", [300_000, 5_000_000])
@pytest.mark.parametrize("depth", [2, 8, 50, 1000])
def test_it_spends_the_budget_though_the_first_guess_of_sizes_is_low(budget, depth):
    budget = min(budget, depth * 100_000)
    done = calibrate(replace(STATE, depth=depth, tokens_left=budget))
    assert 0.85 * budget < tokens(done) <= budget
    assert len({each.episode for each in done}) >= 4
    assert max(each.depth for each in done) <= depth


def test_every_fork_is_the_papers_and_has_its_history_beside_it():
    done = calibrate(replace(STATE, tokens_left=12_000_000, template=Policy(keep_recent=2)))
    forks = [each for each in done if each.forked]
    assert {(each.depth, each.policy) for each in forks} == {
        (17, Policy(chunk=12, note_tokens=size, keep_recent=2)) for size in (100, 300)
    }
    assert {each.episode for each in forks} == {each.episode for each in done if each.depth == 17}
    assert 0.4 < tokens([each for each in done if each.depth == 50]) / tokens(done) < 0.6


def test_runs_stay_within_the_window_and_the_episodes():
    seen = replace(play([], Truth()), window=4000)
    assert max(each.depth for each in paired.next_round(seen, STATE)) == 12
    assert max(each.depth for each in paired.next_round(seen, replace(STATE, max_depth=6))) == 6


def test_a_one_step_job_has_nothing_to_fork():
    assert not any(each.forked for each in calibrate(replace(STATE, depth=1, tokens_left=50_000)))
