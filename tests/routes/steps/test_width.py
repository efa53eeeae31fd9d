"""An agent for each branch is measured, forecast and chosen like any other design."""

import json
import math
import random

import pytest

import handofftax
from benchmarks.width.simulated import Job, outcome
from handofftax import Episode, Policy, Step, theory
from handofftax.advice.planning.branches import BranchJob, ContextSteps
from handofftax.core.errors import BadInput
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.world import NoteLength, World
from handofftax.tasks import grading
from handofftax.tasks.builtin.rooms import room_in, rooms

STEEP = theory.Linear(0.001, 8e-6)
COSTLY_NOTES = (NoteLength(300, 200, 0.2),)
TYPED = {
    "curve": {"kind": "linear", "g0": 0.001, "slope": 2e-6},
    "base_tokens": 200,
    "step_tokens": 400,
    "handoffs": [{"note_tokens": 300, "tax": 0.05}],
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("width") / "study"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(WORLDS, "wide", World(STEEP, COSTLY_NOTES))
        handofftax.measure("branches", model="sim/wide", budget="3M", study=folder)
        yield folder


def test_advice_on_a_task_with_branches_gives_each_an_agent(study):
    plan = handofftax.plan(study)
    assert plan.policy == Policy(note_tokens=0, branches=True) and plan.verdict == "chain"
    assert (plan.branches.width, plan.branches.depth, plan.branches.measured) == (4, 6, True)
    assert (plan.choice.longest_path, plan.single.longest_path, plan.best_chain.longest_path) == (7, 25, 25)
    assert plan.choice.observed.runs >= 12 and plan.branches.option == plan.choice
    assert "give each branch an agent of its own" in " ".join(str(plan).split())
    assert plan.to_dict()["branches"]["option"]["policy"]["branches"] is True


def test_a_trial_bears_out_the_forecast_and_the_bill(study):
    plan, trial = handofftax.plan(study), handofftax.trial(study, episodes=40)
    assert [arm.policy for arm in trial.arms] == [plan.single.policy, plan.policy]
    assert all(arm.has_forecast and not arm.refuted for arm in trial.arms)
    each = sum(option.prompt_tokens + option.output_tokens for option in (plan.single, plan.choice))
    assert trial.spent.tokens == pytest.approx(40 * each, rel=0.01)


def test_the_measured_shape_is_no_what_if_and_another_is(study):
    same, wider = handofftax.plan(study, width=4), handofftax.plan(study, width=8, depth=3)
    assert same.choice == handofftax.plan(study).choice
    assert (wider.goal.depth, wider.branches.width, wider.branches.option.longest_path) == (25, 8, 4)
    assert not any(option.observed for option in wider.options)


def test_an_exported_profile_keeps_the_merge_and_the_page_maps_depth_against_width(study, tmp_path):
    handofftax.export(study, to="profile", out=tmp_path / "profile.json")
    assert handofftax.plan(tmp_path / "profile.json").choice.success == handofftax.plan(study).choice.success
    handofftax.report(study, out=tmp_path / "page.html")
    assert "Width 8, 12 steps in each branch" in (tmp_path / "page.html").read_text()
    assert "run_branches" in str(handofftax.export(study, to="langchain"))


def test_a_budget_for_the_job_may_choose_the_branches(study):
    assert handofftax.plan(study, job_budget="40k").policy.branches


@pytest.mark.parametrize("trouble", [{"merge_loss": 0.4}, {"dependence": 0.1}])
def test_branches_are_not_advised_where_the_merge_is_lossy_or_they_need_each_other(trouble):
    found = outcome(Job(World(STEEP, (NoteLength(300, 200, 0.03),), **trouble), 4, 6), seed=1, budget="3M")
    assert not found["chose branches"] and found["branches covered"] and not found["false verdict"]


def test_long_branches_get_chains_of_their_own():
    world = World(theory.Knee(0.001, 3000, 4e-5), (NoteLength(300, 200, 0.08),))
    assert outcome(Job(world, 2, 14), seed=1, budget="3M")["regret"] < 5
    option = handofftax.plan(TYPED, width=3, depth=60).branches.option
    assert option.policy.branches and 1 < option.policy.chunk < 60 and option.handoffs >= 3


@pytest.mark.parametrize(("width", "depth"), [(2, 5), (6, 8)])
def test_a_typed_profile_agrees_with_section_4_2(width, depth):
    plan = handofftax.plan(TYPED, width=width, depth=depth)
    (option,) = (each for each in plan.options if each.policy.branches and not each.handoffs)

    def loss(load):
        return 0.001 + 2e-6 * load

    branches = width * (sum(loss(200 + 400 * step) for step in range(1, depth + 1)) + 0.05)
    merge = loss(200 + width * 300 + 400)
    assert option.success.value == pytest.approx(math.exp(-branches - merge))
    shared = sum(loss(200 + 400 * step) for step in range(1, width * depth + 2))
    assert plan.single.success.value == pytest.approx(math.exp(-shared))
    assert option.calls == width * depth + 1 and not plan.branches.measured and plan.warns("resized")


def test_a_merge_that_nothing_speaks_of_is_refused():
    with pytest.raises(BadInput, match="--tax"):
        handofftax.plan(TYPED | {"handoffs": []}, width=3, depth=5)


def test_a_study_that_measured_no_branches_shows_no_forecast_for_them(tmp_path):
    handofftax.measure("branches", model="sim/ledger", budget="1M", method="paper", study=tmp_path)
    trial = handofftax.trial(tmp_path, policies=[{"branches": True}], episodes=3)
    assert [arm.has_forecast for arm in trial.arms] == [True, False]
    assert "none" in next(
        line for line in str(trial).splitlines() if line.startswith("an agent for each branch  ")
    )


def test_a_layout_may_share_steps_interleave_branches_and_merge_twice():
    job = BranchJob.of([(0, 0, 1, 2, 1, 2, 2, 0, 3, 4, 0)])
    assert (job.width, job.longest_path) == (4, 2 + 3 + 1 + 1 + 1)
    assert job.parts == {
        ContextSteps(2): 1,
        ContextSteps(2, earlier_steps=2): 1,
        ContextSteps(3, earlier_steps=2): 1,
        ContextSteps(1, True, 2, 2): 1,
        ContextSteps(1, False, 3, 2): 2,
        ContextSteps(1, True, 3, 4): 1,
    }


def test_a_file_of_uneven_branches_in_which_only_the_merge_is_graded(tmp_path):
    rng, rows = random.Random(0), []
    for _ in range(60):
        steps = [
            {"input": "Read this. " * 80, "branch": f"topic {topic}"}
            for topic in range(rng.randint(2, 4))
            for _ in range(rng.randint(2, 5))
        ]
        rows.append(
            {"system": "Research.", "steps": [*steps, {"input": "Answer.", "target": rng.randint(1, 99)}]}
        )
    (tmp_path / "task.jsonl").write_text("\n".join(map(json.dumps, rows)))
    plan = handofftax.advise(
        tmp_path / "task.jsonl", model="sim/lossy-merge", budget="2M", study=tmp_path / "s"
    )
    option = plan.branches.option
    truth = sum((1 + 0.3 * 0.25 * width) ** (-1 / 0.3) for width in (2, 3, 4)) / 3
    assert option.success.low < truth < option.success.high and not plan.policy.branches
    assert plan.branches.lost_at_merge.value == pytest.approx(1 - option.success.value, abs=0.02)


def test_branches_are_found_after_shared_steps_of_a_generator(tmp_path):
    def steps():
        for number in range(3):
            yield Step(f"Shared step {number}. " * 40, number)
        for branch in "abc":
            for number in range(4):
                yield Step(f"Step {number} of {branch}. " * 40, number, branch=branch)
        yield Step("Merge them.", 1)

    def episode(index):
        return Episode("Work.", steps())

    plan = handofftax.advise(episode, depth=16, model="sim/mild", budget="1M", study=tmp_path)
    assert (plan.branches.width, plan.branches.option.longest_path) == (3, 8)


def test_each_house_of_rooms_needs_no_other_and_the_merge_asks_for_one_result():
    steps = rooms(people=6, width=3, length=4).episode(5, 13).steps
    results, known = {}, {}
    for step in steps:
        own = results if step.branch is None else known.setdefault(step.branch, {})
        *facts, question = step.input.split(". ")
        own |= {fact.split()[0]: room_in(fact) for fact in facts}
        person = question.split()[-1].rstrip("?")
        assert grading.grade(step, f"{person} is in room {own[person]}")["answer"]
        if step.branch and sum(each.branch == step.branch for each in steps[: steps.index(step) + 1]) == 4:
            results[person] = own[person]
    assert len(results) == len(known) == 3 and steps[-1].branch is None
