"""From the schedule to the plan, on jobs that break the model's first assumptions. Their truth is known."""

import json
from functools import cache

import numpy as np
import pytest

from benchmarks.advice.awkward import AWKWARD
from benchmarks.advice.bulk import BulkStudy, RoughStudy
from benchmarks.advice.cases import Case
from benchmarks.advice.methods import is_false, plan_of, regret
from benchmarks.advice.rough import LISTED, rough
from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import make_plan
from handofftax.advice.profile_file import parse_profile, profile_to_dict
from handofftax.core.policy import ONE_AGENT, Assignment, Policy
from handofftax.models.simulator.world import NoteLength, World
from handofftax.routes.steps.calibrate import adaptive
from handofftax.theory.curves import Flat

JOBS = {job.name: job for job in LISTED}


@cache
def advised(name, seed=0):
    study = RoughStudy(JOBS[name], seed)
    study.calibrate(adaptive.next_round, 10**7)
    return plan_of(JOBS[name], study)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def codes(plan):
    return {warning.code for warning in (*plan.warnings, *plan.findings)}


@pytest.mark.parametrize("name", JOBS)
def test_the_advice_is_near_the_best_and_claims_nothing_false(name):
    job, plan = JOBS[name], advised(name)
    assert regret(job, plan.policy) <= 8
    assert holds(plan.choice.success, job.rate_of(plan.policy))
    assert not is_false(job, plan)


def test_uneven_steps_get_a_threshold_in_tokens_that_never_overflows():
    job, policy = JOBS["overflow"], advised("overflow").policy
    assert policy.chunk is None and 0.8 * job.window < policy.compact_at_tokens < job.window
    assert job.paths([policy]).load.max() <= job.window


def test_a_chunk_that_fits_on_average_is_forecast_with_its_overflows():
    job, asked = JOBS["overflow"], Goal(depth=110, chunks=(52,))
    chain = make_plan(advised("overflow").profile, asked).best_chain
    assert job.rate_of(chain.policy) < 0.8 * job.best
    assert holds(chain.success, job.rate_of(chain.policy))


def test_facts_that_are_missed_only_at_the_end_count_against_short_chunks():
    plan = advised("late-facts-steep")
    short = make_plan(plan.profile, Goal(depth=100, chunks=(5,))).best_chain
    assert "late_loss" in codes(plan) and short.success.value < 0.05


@pytest.mark.parametrize("seed", range(6))
def test_what_many_handoffs_lose_is_no_verdict_against_one(seed):
    job = next(each for each in AWKWARD if each.name == "large-need-first")
    study = RoughStudy(job, seed)
    study.calibrate(adaptive.next_round, 10**7)
    assert job.best > job.rate_of(ONE_AGENT) + 0.1 and plan_of(job, study).verdict != "single"


def test_large_hard_steps_are_not_blamed_on_the_load():
    plan = advised("big-hard")
    assert "hard_steps" in codes(plan) and holds(plan.single.success, JOBS["big-hard"].rate_of(ONE_AGENT))


def test_long_episodes_are_planned_whole():
    plan = advised("lengths")
    assert max(plan.profile.recorded.depths) == 200 and plan.policy.hands_off
    assert holds(plan.single.success, JOBS["lengths"].rate_of(ONE_AGENT))


@pytest.mark.parametrize("seed", range(3))
def test_short_chunks_on_short_episodes_do_not_speak_for_long_ones(seed):
    assert "runs_disagree" not in codes(advised("lengths", seed))


@pytest.mark.parametrize("seed", range(3))
def test_an_inherited_error_is_not_taken_for_tax(seed):
    plan = advised("inherited", seed)
    assert "cascade" in codes(plan) and plan.tax.value < 0.08


@pytest.mark.parametrize("name", ["overflow", "late-facts-steep", "inherited"])
def test_a_saved_profile_gives_the_same_plan(name):
    plan = advised(name)
    again = make_plan(parse_profile(json.loads(json.dumps(profile_to_dict(plan.profile)))).profile, plan.goal)
    assert (again.verdict, again.policy) == (plan.verdict, plan.policy)
    assert again.choice.success.value == pytest.approx(plan.choice.success.value, abs=0.005)


def test_a_chain_that_never_ran_to_the_end_gets_no_verdict():
    job, study = JOBS["late-facts-steep"], RoughStudy(JOBS["late-facts-steep"], 0)
    chain = Policy(chunk=10, note_tokens=100)
    study.run([Assignment(episode=n, depth=90, policy=p) for n in range(100) for p in (ONE_AGENT, chain)])
    plan = plan_of(job, study)
    assert plan.chain_probability > 0.95
    assert plan.verdict == "undecided" and "not_run_whole" in codes(plan)


def test_where_the_fit_cannot_see_why_a_design_fails_the_whole_runs_prevail():
    study = RoughStudy(JOBS["hard-phase"], 0)
    job, chunks = JOBS["hard-phase"], (None, 50, 25, 10, 4)
    policies = [Policy(chunk=chunk, note_tokens=100) for chunk in chunks]
    study.run([Assignment(episode=n, depth=100, policy=each) for n in range(60) for each in policies])
    # No curve or tax makes one middling design worse than both of its neighbours.
    rng = np.random.default_rng(0)
    for steps in study.steps[2 :: len(chunks)]:
        steps[:, -1] |= rng.random(len(steps)) < 0.02
    forecast = make_plan(plan_of(job, study).profile, Goal(depth=100, chunks=(25,)))
    assert "runs_disagree" in codes(forecast)
    assert holds(forecast.best_chain.success, job.rate_of(policies[2]) * 0.98**100)


@pytest.mark.parametrize("objective", ["success", "step-accuracy"])
@pytest.mark.parametrize(("loss", "warning", "most"), [(0, "few_failures", 3e7), (99, "too_weak", 3e6)])
def test_a_model_that_is_always_right_or_always_wrong_keeps_one_agent(loss, warning, most, objective):
    case = Case("sure", World(Flat(loss), (NoteLength(300, 200, 0),)), depth=30, objective=objective)
    study = BulkStudy(case, 0)
    study.calibrate(adaptive.next_round, 10**9)
    plan = plan_of(case, study)
    assert (plan.verdict, plan.policy.hands_off, plan.tokens_to_settle) == ("single", False, None)
    assert codes(plan) == {warning} and study.tokens < most


@pytest.mark.parametrize("seed", range(8))
def test_the_benchmarks_runs_succeed_as_often_as_its_truth_says(seed):
    job = rough(seed)
    study, policy = RoughStudy(job, seed), job.thresholds(4)[2]
    study.pool, runs = np.arange(len(job.sizes)), 10 * len(job.sizes)
    won = 0
    for episode in range(runs):
        study.luck = study.rng.random(job.sizes.shape)
        study.run([Assignment(episode=episode, depth=job.depth, policy=policy)])
        won += (
            len(study.steps[-1]) == job.lengths[study.episode_of(episode)]
            and not study.steps[-1][:, -1].any()
        )
    assert won / runs == pytest.approx(job.rate_of(policy), abs=1.5 / runs**0.5)
