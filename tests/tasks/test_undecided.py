"""Seeded models of known accuracy whose replies are sometimes ungradable, through every kind of job."""

import re
from random import Random

import numpy as np
import pytest

import handofftax
from handofftax.advice.rates.undecided import FOR_ITS_RIVALS, FOR_THE_BASELINE, widened_draws
from handofftax.core.errors import CannotFinish
from tests.models.server import ChatServer

DEPTH = 6
MOSTLY_WRONG, MOSTLY_RIGHT = {"wrong": 0.7, "right": 0.01}, {"wrong": 0.0, "right": 0.08}
ACCURACY = 0.93
HIDDEN = pytest.mark.parametrize("hidden", [MOSTLY_WRONG, MOSTLY_RIGHT], ids=["wrong", "right"])
RECORDS = [{"input": f"Item {n}: how many?", "target": n + 1000} for n in range(900)]
EPISODES = [{"steps": RECORDS[first : first + DEPTH]} for first in range(0, len(RECORDS), DEPTH)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(hidden):
    """Each record's fate is fixed. `hidden` gives the shares of wrong and of right replies that hedge."""
    fates = Random(0).sample(range(len(RECORDS)), len(RECORDS))

    def script(call):
        if not (asked := re.findall(r"Item (\d+): how many\?", call.last)):
            return "Nothing needs carrying over, since every item stands by itself."
        number = int(asked[-1])
        place = fates[number] / len(RECORDS)
        if place >= ACCURACY:
            hedges = (place - ACCURACY) / (1 - ACCURACY) < hidden["wrong"]
            return f"ANSWER: under {number + 1000}" if hedges else "ANSWER: 1"
        return f"ANSWER: {'about ' * (place / ACCURACY < hidden['right'])}{number + 1000}"

    return ChatServer(script)


def on(server):
    return {"model": "openai/m", "base_url": server.url, "study": "s", "concurrency": 4}


def carrying_on(command, *arguments, **options):
    try:
        return command(*arguments, **options)
    except CannotFinish as stop:
        assert stop.code == "ungraded"
        return command(*arguments, **options)


@HIDDEN
def test_a_calibration_stops_for_a_judge_and_otherwise_covers_the_truth(hidden):
    with model(hidden) as server:
        options = {"budget": "150k", "target": 0.75, **on(server)}
        with pytest.raises(CannotFinish, match=r"(?s)cannot tell.*Reply:.*--grader judge:openai/m"):
            handofftax.advise(EPISODES, **options)
        assert len(server.calls) < 200
        advice = handofftax.advise(EPISODES, **options)
        trial = handofftax.trial(
            "s", task=EPISODES, base_url=server.url, policies=[{"chunk": 3, "note_tokens": 0}], early=[3]
        )
    for option in (advice.choice, advice.single):
        assert option.step_accuracy.low < ACCURACY < option.step_accuracy.high
        assert option.success.low < ACCURACY**DEPTH < option.success.high
        assert option.step_accuracy.value < ACCURACY + 0.01
    assert advice.target.probability < 0.5
    for result in (trial, *trial.early):
        for arm in result.arms:
            accuracy = arm.observations.step_accuracy
            assert accuracy.low < ACCURACY < accuracy.high
            assert arm.observed.low < ACCURACY**result.depth < arm.observed.high
        assert result.comparisons[0].gain.low < -0.05 < 0.05 < result.comparisons[0].gain.high


@HIDDEN
@pytest.mark.parametrize(
    "probe", [{"probe": "samples", "samples": 3}, {"probe": "thinking", "levels": ["low"]}]
)
def test_a_probe_covers_the_truth_and_claims_no_target_above_it(hidden, probe):
    with model(hidden) as server:
        found = carrying_on(handofftax.measure, RECORDS, problems=300, **probe, **on(server))
    assert "no_verdict" in [each.code for each in found.warnings]
    for rule in found.analysis.probe.rules:
        assert rule.failure.low < 1 - ACCURACY < rule.failure.high
    advice = handofftax.plan("s", target=0.96)
    assert advice.choice.step_accuracy.low < ACCURACY < advice.choice.step_accuracy.high
    assert advice.target.probability < 0.2


def test_a_gate_does_not_pass_on_replies_that_may_be_right():
    with model(MOSTLY_RIGHT) as server:
        carrying_on(handofftax.measure, RECORDS, probe="thinking", levels=["low"], problems=100, **on(server))
        trial = handofftax.trial("s", task=RECORDS, base_url=server.url, gate=True)
    assert not trial.gate.passed and "no grade" in trial.gate.reason
    assert trial.arms[0].observed.value < ACCURACY < trial.arms[0].observed.high


def test_a_lead_that_undecided_replies_could_reverse_is_never_sure():
    luck = np.random.default_rng(0).normal(0, 0.002, 800)
    baseline = widened_draws(0.80 + luck, 0.90 + luck, FOR_THE_BASELINE)
    rival = widened_draws(0.85 + luck, 0.95 + luck, FOR_ITS_RIVALS)
    assert np.mean(rival > baseline) < 0.95
    assert (baseline.mean(), rival.mean()) == pytest.approx((0.80, 0.85), abs=0.001)
