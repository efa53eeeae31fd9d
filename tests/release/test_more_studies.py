"""Studies that today's estimates or readers would run in another way resume as the release began them."""

import json

import pytest

import handofftax
from tests.release.archive import CALLS, GRADES, files_in, sql
from tests.release.more_studies import CLIFF, MORE, STUDIES


@pytest.fixture(scope="module")
def files():
    return files_in(MORE)


@pytest.fixture(scope="module")
def said(files):
    return json.loads(files["said.json"])


def claims(result):
    return [(claim["words"], claim["episodes"], claim["gain"]["value"]) for claim in result.get("claims", ())]


@pytest.mark.parametrize("name", STUDIES)
def test_a_finished_one_buys_nothing_again(name, unpack, said):
    unpack(name)
    before = [sql(name, table) for table in (CALLS, GRADES)]
    result = STUDIES[name].commands[0].in_python(name).to_dict()
    assert [sql(name, table) for table in (CALLS, GRADES)] == before
    assert claims(result) == claims(said[name])
    assert result["spent"]["calls"] == said[name]["spent"]["calls"] > 0


def test_a_prediction_that_was_killed_carries_on_with_the_contests_that_it_began(unpack, said):
    unpack(name := "prediction-1")
    whole = sql(name, CALLS)
    second = "(SELECT id FROM jobs WHERE name LIKE 'prediction-1.2%')"
    sql(name, f"DELETE FROM calls WHERE id > (SELECT min(id) FROM calls WHERE job = {second})")
    sql(name, "UPDATE runs SET ending = NULL WHERE job >= " + second)
    sql(name, "DELETE FROM documents WHERE kind = 'default/prediction'")
    result = handofftax.trial(name, prediction=1, episodes=1).to_dict()
    assert claims(result)[:2] == claims(said[name])[:2]
    assert len(result["claims"]) == 3
    assert {call for call in whole if not call[1].startswith("prediction-1.3")} <= sql(name, CALLS)


def test_a_prediction_is_made_afresh_after_more_measuring(unpack, said):
    unpack(name := "prediction-1")
    handofftax.measure("ledger", study=name, **CLIFF | {"budget": "600k"}, within=1)
    remark = handofftax.trial(name, prediction=1, dry_run=True).remark
    assert not all(claim["words"] in remark for claim in said[name]["claims"])
