"""Task files whose steps and episodes differ in size, through the whole loop."""

import json
from random import Random

import pytest

import handofftax


def task_file(path, lengths, size):
    episodes = (
        {"system": "Answer.", "steps": [{"input": "word" * size(), "target": "1"} for _ in range(length)]}
        for length in lengths
    )
    path.write_text("\n".join(map(json.dumps, episodes)))
    return path


@pytest.fixture
def heavy_tailed(tmp_path):
    rng = Random(0)
    return task_file(tmp_path / "task.jsonl", [40] * 20, lambda: min(round(rng.lognormvariate(5, 1)), 1500))


def test_the_threshold_advised_fits_the_window_in_a_trial(heavy_tailed, tmp_path):
    study = tmp_path / "study"
    plan = handofftax.advise(heavy_tailed, model="sim/flat-costly", window=5000, budget="2M", study=study)
    assert plan.policy.chunk is None and 4000 < plan.policy.compact_at_tokens < 5000
    one_agent, advised = handofftax.trial(study).arms
    assert (one_agent.met_window, advised.met_window) == (one_agent.episodes, 0)


def test_the_longest_episodes_count_in_full_and_a_depth_is_a_what_if(tmp_path):
    task, study = task_file(tmp_path / "task.jsonl", [5, 6, 6, 60] * 6, lambda: 200), tmp_path / "study"
    plan = handofftax.advise(task, model="sim/cliff", budget="2M", study=study)
    assert plan.verdict == "chain" and plan.single.success.value == pytest.approx(0.74, abs=0.03)
    assert handofftax.plan(study, depth=6).single.success.value > 0.9


@pytest.mark.parametrize("model", ["sim/flat", "sim/knee"])
def test_a_dry_run_counts_the_calls_to_within_half(model, heavy_tailed):
    asked = {"model": model, "budget": "3M"}
    expected = handofftax.measure(heavy_tailed, dry_run=True, **asked)
    spent = handofftax.measure(heavy_tailed, study=heavy_tailed.parent / "study", **asked).spent
    assert expected.tokens == pytest.approx(3e6, rel=0.01)
    assert expected.calls == pytest.approx(spent.calls, rel=0.5)


def test_a_dry_run_says_what_the_budget_can_decide_of_this_job(heavy_tailed):
    def dry_run(budget, **more):
        return handofftax.advise(heavy_tailed, model="sim/flat", budget=budget, dry_run=True, **more)

    assert dry_run("300k").detectable is None and "a verdict needs" in dry_run("300k").remark
    assert dry_run("10M").detectable == pytest.approx(10 * dry_run("1000M").detectable, rel=0.01)
    assert dry_run("10M").detectable_in.startswith("success between a chain and one agent")
    assert "fit the window" in dry_run("10M", window=5000).detectable_in
    assert dry_run("20usd", prices="3,15").usd == pytest.approx(20)
