"""`measure --within`, `trial --early`, and checks that grade a whole episode."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

import handofftax
from handofftax.core.errors import BadInput
from tests.cli.commands import as_json

CLIFF = ["ledger", "--model", "sim/cliff", "--depth", 12, "--objective", "step-accuracy", "--study", "s"]


def half_widths(plan):
    rates = [plan[design]["step_accuracy"] for design in ("single", "choice")]
    return [(rate["high"] - rate["low"]) / 2 for rate in rates]


def test_within_goes_on_after_the_choice_is_settled_and_stops_when_the_forecasts_are_sharp(capsys):
    settled = as_json(capsys, "measure", *CLIFF, "--budget", "100M")
    assert max(half_widths(as_json(capsys, "plan", "s"))) > 0.015
    sharp = as_json(capsys, "measure", *CLIFF, "--budget", "100M", "--within", 1)
    assert 0.005 < max(half_widths(as_json(capsys, "plan", "s"))) <= 0.01
    assert sharp["spent"]["calls"] > settled["spent"]["calls"]
    assert not settled["budget_reached"] and not sharp["budget_reached"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--within", 0], "between 0 and 50"),
        (["--within", "nan"], "between 0 and 50"),
        (["--within", 3, "--method", "paper"], "default method"),
        (["--within", 3, "--probe", "samples"], "does not apply to a probe"),
        (["--check", "final"], "whole episode"),
        (["--check", "final", "--probe", "samples"], "whole episode"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_a_study_is_made(capsys, words, cause):
    assert cause in as_json(capsys, "measure", *CLIFF, *words, status=2)["error"]["message"]
    assert not Path("s").exists()


def test_early_depths_equal_a_count_of_the_exported_calls_and_a_plan_at_that_depth(capsys):
    as_json(capsys, "measure", *CLIFF, "--budget", "500k", "--check", "answer")
    chain = ["--policy", '{"chunk": 3, "note_tokens": 300}', "--episodes", 60]
    trial = as_json(capsys, "trial", "s", *chain, "--early", "9,3")
    assert [part["depth"] for part in trial["early"]] == [3, 9]

    handofftax.export("s", to="calls", out="calls.jsonl")
    passed = defaultdict(list)
    for call in map(json.loads, Path("calls.jsonl").read_text().splitlines()):
        if call["job"] == "trial-1" and call["kind"] == "step":
            passed[call["design"] != "single", call["episode"]].append(call["checks"]["answer"])
    for part in trial["early"]:
        depth = part["depth"]
        plan = as_json(capsys, "plan", "s", "--depth", depth)
        assert part["arms"][0]["forecast"] == pytest.approx(plan["single"]["step_accuracy"])
        for chained, arm in enumerate(part["arms"]):
            runs = [steps[:depth] for (own, _), steps in passed.items() if own == chained]
            assert arm["observed"]["value"] == pytest.approx(sum(map(sum, runs)) / (60 * depth))
            assert arm["observations"]["success"]["value"] == pytest.approx(sum(map(all, runs)) / 60)

    # Naming no early depth carries the same trial on. A depth that had no forecast makes a new one.
    assert as_json(capsys, "trial", "s", *chain) == trial
    assert as_json(capsys, "trial", "s", *chain, "--early", 6)["arms"] != trial["arms"]
    assert (
        "below the trial's own" in as_json(capsys, "trial", "s", "--early", 12, status=2)["error"]["message"]
    )


def test_a_few_episodes_never_show_an_interval_that_contradicts_the_test():
    handofftax.measure(
        "ledger", model="sim/cliff", depth=30, objective="step-accuracy", budget="500k", study="s"
    )
    trial = handofftax.trial("s", episodes=5)
    (comparison,) = trial.comparisons
    assert comparison.gain.low <= 0 < comparison.gain.value and comparison.p_value > 0.05
    shown = " ".join(str(trial).split())
    assert "could not be told from the baseline" in shown
    assert f"95%: {100 * comparison.gain.low:+.1f} to" in shown


def test_a_check_of_the_users_own_may_be_named_final():
    def task(seed, depth=4):
        step = handofftax.Step("Go.", grade=lambda reply: {"final": reply == "y"}, samples=("y", "n"))
        return handofftax.Episode("Say y.", [step] * depth)

    advice = handofftax.advise(task, model="sim/flat", check="final", budget="50k")
    assert advice.single.step_accuracy.value > 0.9
    handofftax.measure("ledger", model="sim/flat", depth=4, budget="50k", study="ledger")
    with pytest.raises(BadInput, match="whole episode"):
        handofftax.plan("ledger", check="final")
