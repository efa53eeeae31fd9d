"""What the reference says in its own words is held to the code too."""

import re

import pytest

import handofftax
from docs import reference
from handofftax import Policy
from handofftax.advice.profile_file import _File
from tests.release.second_release import write_more_inputs
from tests.release.stand_ins import agent, write_inputs


def test_every_field_of_a_policy_and_of_a_profile_is_described():
    assert list(reference.attributes("Policy")) == list(Policy.__struct_fields__)
    assert {*reference.PROFILE, "draws", "job", "spent"} == set(_File.__struct_fields__)


@pytest.mark.parametrize(
    "command",
    [
        lambda: handofftax.advise("sessions"),
        lambda: handofftax.advise("ledger", model="sim/flat", depth=8, budget="200k"),
        lambda: handofftax.tune(agent, "cases.jsonl", episodes=12),
        lambda: handofftax.fit("long-curve.csv"),
        lambda: handofftax.run("records.jsonl", model="sim/flat"),
    ],
)
def test_every_top_level_key_of_a_result_is_named(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    write_more_inputs()
    assert command().to_dict().keys() <= set(re.findall(r"`(\w+)`", reference.reference()))
