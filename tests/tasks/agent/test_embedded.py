"""Every probe and every agent, briefly, on the real small model. It is too weak to show their worth."""

import json

import pytest

import handofftax
from handofftax.study.store import Study

pytestmark = pytest.mark.embedded

ROOMS = {"temperature": 0.8, "depth": 2, "window": 2048}
BRIEF = {"max_output_tokens": 8, "window": 2048}


def calls(folder):
    with Study.open(folder) as study:
        made = list(study.every_call())
    assert all(call["prompt_tokens"] > 0 and "SmolLM2" in call["served_by"] for call in made)
    return made


@pytest.fixture
def records(tmp_path):
    path = tmp_path / "records.jsonl"
    path.write_text(
        "".join(json.dumps({"input": f"What is {n} + 1?", "target": n + 1}) + "\n" for n in range(4))
    )
    return path


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"probe": "samples", "samples": 3}, {"step"}),
        ({"probe": "thinking", "levels": "4"}, {"step", "thinking 4"}),
        ({"probe": "verifier"}, {"step", "verify self", "verify fresh"}),
    ],
    ids=["samples", "thinking", "verifier"],
)
def test_a_probe_of_steps(tmp_path, options, kinds):
    found = handofftax.measure("rooms", study=tmp_path, problems=2, **options, **ROOMS).to_dict()["analysis"]
    assert found["problems"] == 2 and kinds <= {call["kind"] for call in calls(tmp_path)}


def test_the_probe_of_batches(tmp_path, records):
    found = handofftax.measure(records, study=tmp_path, probe="batch", depth=2, **BRIEF).to_dict()["analysis"]
    assert [point["records"] for point in found["batches"]] == [1, 2]
    assert sum("RECORD 2:" in call["input"] for call in calls(tmp_path)) == 1


@pytest.mark.parametrize(
    ("policy", "least_calls"),
    [
        ({"votes": 3, "vote_rule": "majority"}, 3),
        ({"votes": 3, "vote_rule": "selector"}, 3),
        ({"votes": 2, "verify": "self"}, 3),
        ({"ahead_by": 2, "verify": "fresh"}, 3),
    ],
    ids=["majority", "selector", "plurality-self", "race-fresh"],
)
def test_a_rule(tmp_path, policy, least_calls):
    done = handofftax.run("rooms", study=tmp_path, policy=policy, episodes=1, **ROOMS | {"depth": 1})
    assert done.steps == 1 and len(calls(tmp_path)) >= least_calls


def test_explicit_state(tmp_path):
    policy = {"chunk": 1, "strategy": "state"}
    done = handofftax.run("hanoi", study=tmp_path, policy=policy, episodes=1, depth=2, **BRIEF)
    first, second = calls(tmp_path)
    assert done.steps == 2 and second["prompt_tokens"] < first["prompt_tokens"] + 30


def test_branches(tmp_path):
    shape = {"width": 2, "length": 1, "step_tokens": 20}
    done = handofftax.run(
        "branches", study=tmp_path, policy={"branches": True}, episodes=1, set=shape, **BRIEF
    )
    first, second, merge = (call["prompt_tokens"] for call in calls(tmp_path))
    assert done.steps == 3 and second < first + 15 < merge
