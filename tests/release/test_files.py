"""Profiles, policies and LangGraph checkpoints that a release saved."""

import json
from pathlib import Path

import pytest

import handofftax
from handofftax.integrations import load_policy
from tests.release import graphs
from tests.release.archive import ARCHIVE, facts_of
from tests.release.second_release import PROFILES, SECOND

SAVED = [
    *((ARCHIVE, name) for name in ("calibrated", "paper-method", "probes", "tuned", "fitted-transcripts")),
    *((SECOND, name) for name in PROFILES),
]

FULL_POLICIES = [
    {"chunk": 4, "compact_at_tokens": 3300, "note_tokens": 200, "strategy": "note", "keep_recent": 2},
    {"chunk": 4, "note_prompt": "Sum up.", "note_model": "openai/a", "thinking": "high", "branches": True},
    {"votes": 5, "vote_rule": "majority", "ensemble": ["openai/a", "openai/b"], "verify": "fresh"},
    {"chunk": 1, "strategy": "state", "ahead_by": 3, "thinking": 2048, "verify": "self"},
    {"chunk": 10, "note_tokens": 0, "strategy": "reset", "batch": 10},
]


@pytest.mark.parametrize(("archive", "name"), SAVED)
def test_a_profile_plans(archive, name, unpack):
    said = unpack(archive)["profiles"][name]
    advice = handofftax.plan(f"{name}.profile.json")
    facts, saved = facts_of(advice.to_dict()), json.loads(Path(f"{name}.profile.json").read_text())
    released = said if archive == ARCHIVE else facts_of(said)
    assert {path: facts.get(path) for path in released} == released
    assert advice.to_dict()["depth"] == saved["job"]["depth"]
    # A profile that had lost its draws would be taken as exact.
    assert advice.choice.success.low < advice.choice.success.high


@pytest.mark.parametrize(("archive", "name"), SAVED)
def test_a_policy_file_loads_whole(archive, name, unpack):
    unpack(archive)
    saved = json.loads(Path(f"{name}.policy.json").read_text())
    policy = load_policy(f"{name}.policy.json")
    assert {key: getattr(policy, key) for key in saved if key != "version"} | {"version": 1} == saved


@pytest.mark.parametrize("saved", FULL_POLICIES)
def test_every_field_of_a_policy_is_read_and_written(saved, monkeypatch):
    monkeypatch.setenv("HANDOFFTAX_POLICY", json.dumps(saved | {"version": 1}))
    written = json.loads(json.dumps(load_policy().to_dict()))
    assert {key: written[key] for key in saved} == saved
    assert {"version", "chunk", "compact_at_tokens", "note_tokens"} <= written.keys()


@pytest.mark.parametrize("name", graphs.POLICIES)
def test_a_checkpoint_resumes_from_its_handoff_with_no_new_note(name, unpack):
    said = unpack(ARCHIVE)
    reader = graphs.Reader(graphs.POLICIES[name], Path(f"{name}.checkpoint").read_bytes())
    assert reader.turn(graphs.TURNS_SAVED + 1) == said["prompts"][name]
    assert reader.handoff.handoffs == 0
