"""What the reference says in its own words is held to the code too."""

import json
import re
from pathlib import Path

from docs import reference
from handofftax import Policy
from handofftax.advice.profile_file import _File

RELEASED = json.loads((Path(__file__).parent / "release/keys.json").read_text())


def test_every_field_of_a_policy_and_of_a_profile_is_described():
    assert list(reference.attributes("Policy")) == list(Policy.__struct_fields__)
    assert {*reference.PROFILE, "draws", "job", "spent"} == set(_File.__struct_fields__)


def test_every_top_level_key_of_a_result_is_named():
    named = set(re.findall(r"`(\w+)`", reference.reference()))
    assert {key for result in RELEASED.values() for key in result["keys"][""].split(", ")} <= named


def test_every_key_named_beside_the_tables_is_one_that_a_result_has():
    keys = {
        key for result in RELEASED.values() for keys in result["keys"].values() for key in keys.split(", ")
    }
    values = {"flat", "falling", "costly", "shallow", "rising", "steep", "verifier", "fit", "export"}
    named = {key for _, _, more in reference.RESULTS for key in re.findall(r"`(\w+)`", more)}
    assert named - keys - values == set()
