"""This study was written in format 1 by a real run. It must open, whole, in every later release."""

import shutil
from pathlib import Path

import pytest

import handofftax
from handofftax.study.configuration import load_configuration
from handofftax.study.store import Study
from handofftax.tasks.loading import load_task


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "release/rooms-135m", tmp_path / "study")


@pytest.mark.parametrize("write", [False, True])
def test_it_opens_whole_and_its_task_still_asks_the_same(saved, write):
    with Study.open(saved, write=write) as study:
        calls = list(study.every_call())
        assert len(calls) == study.spent().calls == 447
        assert len(study.observations().steps) == sum(call["kind"] == "step" for call in calls)
        first = next(call for call in calls if (call["kind"], call["step"]) == ("step", 1))
        episode = load_task(load_configuration(study).recipe).episode(first["episode"], 24)
        asked = [episode.system, *(turn.content for turn in episode.examples), next(episode.steps).input]
        assert [message.content for message in study.prompt(first["id"])] == asked


def test_it_plans(saved):
    advice = handofftax.plan(saved)
    assert advice.verdict == "chain"
    assert advice.choice.step_accuracy.value == pytest.approx(0.8, abs=0.05)


def test_reading_leaves_an_old_study_as_it_was(saved, tmp_path):
    before = {file.name: file.read_bytes() for file in saved.iterdir()}
    (saved / "study.sqlite").chmod(0o444)
    saved.chmod(0o555)
    handofftax.plan(saved)
    handofftax.report(saved, out=tmp_path / "report.html")
    handofftax.export(saved, to="calls", out=tmp_path / "calls.jsonl")
    assert {file.name: file.read_bytes() for file in saved.iterdir()} == before
    saved.chmod(0o755)
