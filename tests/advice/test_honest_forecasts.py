"""A forecast never contradicts the study's own counts, and no bound rests on designs that did not run."""

import itertools
import json
import re
from dataclasses import replace

import numpy as np
import pytest

import handofftax
from benchmarks.advice.awkward import AWKWARD
from benchmarks.advice.bulk import RoughStudy
from benchmarks.advice.families import FAMILIES, repeatable
from benchmarks.advice.methods import plan_of, product, regret
from benchmarks.advice.rough import RoughJob, linear
from handofftax.advice.goal import Goal
from handofftax.advice.planning.what_if import forecast_nearest
from handofftax.advice.profile import CurveDraws
from handofftax.core.policy import ONE_AGENT, Assignment, Policy
from handofftax.routes.steps.calibrate import adaptive
from handofftax.routes.steps.estimate.counts import held_to_whole_runs
from handofftax.routes.steps.estimate.posterior.cells import gather
from handofftax.routes.steps.estimate.posterior.prior import Prior
from handofftax.routes.steps.estimate.sizes import measure_sizes
from tests.models.server import ChatServer

STEEP = RoughJob(name="steep", sizes=np.full((40, 20), 500.0), curve=linear(0.002, 2e-5), tax=0.02)


def ran(job, chunks, episodes=20, depth=None):
    study = RoughStudy(job, 0)
    policies = [Policy(chunk=chunk, note_tokens=100) if chunk else ONE_AGENT for chunk in chunks]
    study.run(
        [Assignment(episode=n, depth=depth or job.depth, policy=p) for n in range(episodes) for p in policies]
    )
    return study


def test_no_draw_gives_a_step_a_loss_below_zero():
    seen = ran(STEEP, (None, 1, 4)).observations()
    cells = gather(seen, sizes := measure_sizes(seen))
    prior = Prior(cells, sizes)
    points = 2 * np.random.default_rng(0).standard_normal((prior.dimensions, 2000), np.float32)
    losses = (prior.terms(prior.parts(points))[cells.step_terms] * cells.step_shares[..., None]).sum(axis=1)
    assert losses.min() >= 0


@pytest.mark.parametrize("seed", range(2))
def test_repeatable_replies_on_a_small_file_give_a_possible_forecast(seed):
    outcome = product(replace(repeatable(seed), budget_scale=0.3), 1e7, seed)
    assert not outcome.impossible and not outcome.refuted


def test_the_counts_replace_a_curve_that_they_refute():
    def spike(load):
        return 0.01 + 0.4 * (abs(load - 5200) < 600)

    plan = plan_of(job := replace(STEEP, curve=spike), ran(job, (None, 5), episodes=100))
    losses = np.median(plan.profile.curve(np.array([5200.0, 9700.0])), axis=0)
    assert losses[0] > 0.15 and losses[1] < 0.05


def test_the_counts_replace_the_forecast_of_a_design_that_they_refute_and_no_other():
    agents, succeeded = np.repeat([1.0, 20.0], 43), np.tile(np.arange(43) < 34, 2).astype(float)
    lost = np.tile(np.repeat([0.23, 1e-6], 43), (800, 1))
    none = CurveDraws(np.array([1.0, 20.0]), np.zeros((800, 2)))
    held = held_to_whole_runs(none, lost, agents, succeeded, np.ones(86), np.random.default_rng(0))
    one_agent, chain = np.exp(-lost * np.exp(held(agents)))[:, [0, -1]].T
    assert one_agent == pytest.approx(np.exp(-0.23))
    assert chain.mean() == pytest.approx(34 / 43, abs=0.02) and 0.04 < chain.std() < 0.08


@pytest.mark.parametrize(
    ("chunks", "depth", "is_bounded"),
    [
        ((None, 1, 2, 3, 5, 8), 20, True),
        ((None, 1, 2, 3, 5, 8), 19, False),
        ((1, 2, 3, 5, 8), 20, False),
        ((None, 3), 20, False),
    ],
)
def test_regret_is_bounded_once_the_choice_a_rival_and_one_agent_have_run_whole(chunks, depth, is_bounded):
    plan = plan_of(STEEP, ran(STEEP, chunks, depth=depth))
    assert (plan.regret is not None) == is_bounded
    assert is_bounded or not plan.safe_to_stop


def test_fixed_steps_win_where_a_threshold_cuts_just_before_the_steps_that_need_the_history():
    job = next(each for each in AWKWARD if each.name == "large-need-recent")
    study = RoughStudy(job, 0)
    study.calibrate(adaptive.next_round, 10**7)
    plan = plan_of(job, study)
    assert plan.policy.chunk and regret(job, plan.policy) <= 100 * plan.regret.high


def test_one_agent_that_never_fails_is_kept_though_a_chain_has_failed():
    study = ran(job := replace(STEEP, curve=linear(0.0), tax=0.004), (None, 2, 5), episodes=18)
    plan = plan_of(job, study)
    assert plan.profile.whole_runs.failures.any() and not plan.policy.hands_off


def ran_uneven(job, chunks=(), thresholds=(), episodes=20):
    study = ran(job, (None, *chunks), episodes)
    policies = [Policy(compact_at_tokens=size, note_tokens=100) for size in thresholds]
    study.run([Assignment(episode=n, depth=job.depth, policy=p) for n in range(episodes) for p in policies])
    return study


def forecast_errors(job, study, *policies):
    profile, goal = plan_of(job, study).profile, Goal(depth=job.depth)
    return [forecast_nearest(profile, each, goal).success.value - job.rate_of(each) for each in policies]


def test_runs_under_thresholds_do_not_bound_the_regret_of_a_number_of_steps():
    job = next(each for each in AWKWARD if each.name == "large-need-recent")
    thresholds = (1000, 1500, 2500, 4000, 6000, 9000)
    untried = plan_of(job, ran_uneven(job, (), thresholds))
    assert untried.policy.chunk and untried.verdict == "undecided"
    assert untried.regret is None and not untried.safe_to_stop
    assert plan_of(job, ran_uneven(job, (8, 12, 18, 27, 40), thresholds)).regret is not None


@pytest.mark.parametrize("family", ["before-large", "at-large", "after-large", "from-large"])
def test_a_threshold_and_a_chunk_are_each_forecast_by_where_they_cut(family):
    job = replace(FAMILIES[family](3), keep=0.5)
    study = ran_uneven(job, (4, 12), (1500, 4000), episodes=40)
    errors = forecast_errors(
        job, study, Policy(chunk=10, note_tokens=100), Policy(compact_at_tokens=3000, note_tokens=100)
    )
    assert np.abs(errors).max() < 0.1


def test_steps_that_need_one_lost_fact_lose_the_job_only_once():
    job = next(each for each in AWKWARD if each.name == "large-need-first")
    (error,) = forecast_errors(
        job, ran_uneven(job, (2, 4, 8), episodes=40), Policy(chunk=12, note_tokens=100)
    )
    assert abs(error) < 0.1


def test_a_study_of_uneven_steps_runs_both_kinds_of_cut_and_tells_them_apart(tmp_path):
    rng = np.random.default_rng(0)
    episodes = (
        {"steps": [{"input": "pad " * rng.choice([20, 20, 20, 400]), "target": "1"} for _ in range(12)]}
        for _ in range(30)
    )
    (task := tmp_path / "task.jsonl").write_text("\n".join(map(json.dumps, episodes)))
    plan = handofftax.advise(task, model="sim/ledger", budget="500k", study=tmp_path / "s")
    runs = plan.profile.whole_runs
    assert set(runs.by_threshold[runs.agents > 1]) == {True, False}


def test_a_model_that_is_replaced_in_mid_study_is_not_pooled_with_the_new_one(tmp_path):
    steps = [{"input": f"code {n}. " + "pad " * 50, "target": str(n)} for n in range(10)]
    task = tmp_path / "task.jsonl"
    task.write_text("\n".join(json.dumps({"system": f"Episode {n}.", "steps": steps}) for n in range(60)))
    calls = itertools.count()

    def answer(call):
        number, code = next(calls), re.match(r"code (\d+)", call.body["messages"][-1]["content"])
        is_late = number >= 300
        text = (
            f"ANSWER: {int(code[1]) + (is_late and number % 5 == 0)}" if code else "Every code is answered."
        )
        return call.answer(text) | {"model": "june" if is_late else "may"}

    with ChatServer(answer) as server:
        plan = handofftax.advise(
            task, model="openai/m", base_url=server.url, budget="250k", study=tmp_path / "s"
        )
    assert (
        plan.warns("model_changed") and plan.single.step_accuracy.low < 0.8 < plan.single.step_accuracy.high
    )
    assert plan.choice.step_accuracy.value < 0.85
