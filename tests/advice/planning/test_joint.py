"""One planner over every probe, against worlds whose truth is known."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import handofftax
from benchmarks.redundancy.replay import solves
from handofftax.advice import profile_file
from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import forecast_policy, make_plan
from handofftax.advice.profile import HandoffCost, Profile
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.core.prices import Prices
from handofftax.measuring.probe.probing import stored_probes
from handofftax.models.simulator.catalogue import REDUNDANT_WORLDS
from handofftax.reporting.words.reasons import reasons
from handofftax.study.store import Study
from handofftax.tasks.builtin.hanoi import hanoi
from tests.api.plans import forecasts_in

BY_STEPS = {"objective": "step-accuracy"}


def probed(folder, world, *names, task="hanoi", **options):
    for name in names:
        handofftax.measure(task, model=f"sim/{world}", study=folder, probe=name, **options)
    return folder


@pytest.fixture(scope="module")
def low(tmp_path_factory):
    return probed(tmp_path_factory.mktemp("low"), "low-correlation", "samples", "thinking", problems=800)


def test_below_the_threshold_correlation_votes_win(low):
    plan = handofftax.plan(low, job_budget=31 * 6000, **BY_STEPS)
    assert plan.joint.family == "votes" and plan.choice.cost <= 31 * 6000
    (thinking,) = (rival for rival in plan.joint.rivals if rival.family == "thinking")
    assert thinking.within_budget and thinking.probability > 0.95
    assert plan.joint.floors.votes.value < plan.joint.floors.thinking.value
    assert "a large enough vote beats any amount of thinking" in " ".join(reasons(plan))
    assert plan.to_dict()["unmeasured"] == ["verifier"]


def test_above_it_thinking_wins(tmp_path):
    plan = handofftax.plan(
        probed(tmp_path, "high-correlation", "samples", "thinking", problems=800),
        job_budget="186k",
        **BY_STEPS,
    )
    assert (
        plan.joint.family == "thinking" and plan.joint.floors.thinking.value < plan.joint.floors.votes.value
    )


def test_a_budget_is_kept_or_refused(low):
    assert handofftax.plan(low, job_budget="40k", **BY_STEPS).choice.cost <= 40_000
    assert handofftax.plan(low, job_budget="1usd", prices="1,10", **BY_STEPS).choice.usd <= 1
    for budget, cause in (
        ("1k", "the cheapest takes"),
        ("1usd", "price is unknown"),
        ("5min", "tokens or money"),
    ):
        with pytest.raises(BadInput, match=cause):
            handofftax.plan(low, job_budget=budget)


def test_an_exported_profile_gives_the_same_plan(low):
    plan = handofftax.plan(low, job_budget="150k", **BY_STEPS)
    saved = json.loads(
        json.dumps(profile_file.profile_to_dict(plan.profile, plan.goal, plan.spent, plan.label))
    )
    assert forecasts_in(handofftax.plan(saved).to_dict()) == forecasts_in(plan.to_dict())


def test_a_trial_runs_the_choice_and_finds_its_forecast(low):
    options = {"job_budget": "150k", **BY_STEPS}
    _, arm = handofftax.trial(low, episodes=20, **options).arms
    assert arm.policy == handofftax.plan(low, **options).policy and arm.policy.handoff == "state"
    assert arm.observed.low <= arm.forecast.high and arm.forecast.low <= arm.observed.high


def test_a_million_steps_get_the_lead_that_the_formula_gives_and_say_what_that_assumes(tmp_path):
    study = probed(tmp_path, "hanoi", "samples", problems=3000, samples=5, set={"disks": 20})
    plan = handofftax.plan(study, target=0.99)
    assert plan.goal.depth == 1_048_575 and plan.target.reached
    assert plan.policy == Policy(chunk=1, note_tokens=0, strategy="state", ahead_by=4)
    assert plan.warns("unproven_floor") and plan.choice.success.low < 0.01

    out = tmp_path / "moves.jsonl"
    small = {
        "model": "sim/hanoi",
        "study": tmp_path / "small",
        "set": {"disks": 9},
        "episodes": 1,
        "out": out,
    }
    handofftax.run("hanoi", policy=plan.policy, **small)
    start, end = re.findall(r"on peg (\w)", hanoi(disks=9).episode(0, 511).system)
    assert solves((json.loads(line)["answer"] for line in out.read_text().splitlines()), 9, start, end)


def test_with_shared_failures_no_lead_will_do(low):
    plan = handofftax.plan(low, depth=1_048_575, target=0.99)
    assert not plan.target.reached and plan.warns("shared_failures") and not plan.warns("unproven_floor")
    assert "No k will do" in str(plan)


def test_a_batch_that_only_leaves_records_out_is_as_accurate_and_so_is_chosen(tmp_path):
    path = tmp_path / "records.jsonl"
    path.write_text("".join(json.dumps({"input": f"{n} + 1?", "target": n + 1}) + "\n" for n in range(1000)))
    study = probed(tmp_path / "study", "batches", "batch", task=path, levels="20", system="Add up. " * 100)
    assert handofftax.plan(study).policy.batch == 20
    assert handofftax.plan(study, objective="cost-per-success").policy.batch == 20


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    """The world's true curve and tax, with real probes of a chain of 6."""
    folder = probed(
        tmp_path_factory.mktemp("chain"),
        "rising",
        "verifier",
        "samples",
        task="ledger",
        chunk=6,
        problems=900,
    )
    with Study.open(folder) as study:
        probes = stored_probes(study, "default")
    note = HandoffCost(note_tokens=300, note_tokens_produced=200, added_tokens=225, tax=np.array([0.045]))
    profile = Profile(
        curve=REDUNDANT_WORLDS["rising"][0].curve,
        base_tokens=170,
        step_tokens=400,
        handoffs=(note,),
        difficulty_variance=np.array([0.3]),
        scored_share=0.9,
        output_tokens=4,
        probes=probes,
    )
    return folder, profile


@pytest.mark.parametrize("rule", [{"votes": 3}, {"verify": "fresh"}])
def test_a_rule_is_carried_to_other_chunks_with_its_failure_and_its_cost(calibrated, rule):
    folder, profile = calibrated
    policy = Policy(chunk=3, **rule)
    option = forecast_policy(profile, policy, Goal(depth=24))
    done = handofftax.run("ledger", model="sim/rising", study=folder, policy=policy, depth=24, episodes=60)
    assert option.approximate is None
    assert done.step_accuracy == pytest.approx(option.step_accuracy.value, abs=0.012)
    assert done.spent.tokens / 60 == pytest.approx(option.cost, rel=0.06)


def test_only_loads_that_were_probed_are_considered(calibrated):
    _, profile = calibrated
    goal = Goal(depth=50, prices=Prices(input=1.0, output=4.0))
    plan, without = make_plan(profile, goal), make_plan(replace(profile, probes=()), goal)
    assert (
        plan.choice.success.value > without.choice.success.value + 0.1
        and plan.choice.usd > without.choice.usd
    )
    ruled = [
        option
        for option in plan.options
        if option.policy.votes or option.policy.ahead_by or option.policy.verify
    ]
    assert ruled and max(option.chunk for option in ruled) <= 6
    assert "lighter loads" in forecast_policy(profile, Policy(votes=3), goal).approximate
    assert "ignores" in forecast_policy(profile, Policy(chunk=3, thinking="high"), goal).approximate
    assert (without.joint, without.unmeasured) == (None, ("samples", "thinking", "verifier"))
