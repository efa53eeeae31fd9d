"""A study that a release saved opens whole, and resumes under its rules with nothing bought twice."""

import json
from collections import Counter

import pytest

import handofftax
from tests.release.archive import CALLS, GRADES, MESSAGES, RUNS, sql
from tests.release.shapes import attributes_of, facts_of, keys_of, lost, walk
from tests.release.stand_ins import METER
from tests.release.studies import SERVER, STUDIES

STOPPED = [name for name, saved in STUDIES.items() if saved.stopped_by]
CALIBRATIONS = ["calibrated", "served", "paper-method"]


def agent_runs(study):
    stored = sql(study, "SELECT kind, name, body FROM documents WHERE kind LIKE 'tune:%/run'")
    runs = [(kind, json.loads(body)) for kind, _, body in stored]
    return Counter(
        (kind, run["round"], run["place"], *(str(run["outcome"][key]) for key in ("success", "loads")))
        for kind, run in runs
    )


def records(study):
    """Every value in the documents that are written once: rounds, runs and forecasts."""
    return {
        (kind, name, path, value)
        for kind, name, body in sql(study, "SELECT kind, name, body FROM documents")
        if kind.endswith(("round", "run", "forecast"))
        for path, value in walk(json.loads(body))
        if not isinstance(value, dict | list)
    }


def rows(study):
    return [*(sql(study, table) for table in (CALLS, GRADES, MESSAGES)), records(study)]


def purchases(study):
    return len(sql(study, CALLS)) + agent_runs(study).total()


def resume(name, study, url):
    """Gives the study's commands again. No stored row changes, and each purchase makes a new one."""
    commands, before, had = STUDIES[name].commands, rows(study), purchases(study)
    results = [command.in_python(study, url) for command in commands]
    for old, new in zip(before, rows(study), strict=True):
        assert old - new == set()
    if name in ("tuned", "tuned-trial") or commands[0].options.get("base_url") == SERVER:
        assert len(METER.bought) == purchases(study) - had
    return results


def assert_same_facts(results, pinned):
    for result, facts in zip(results, pinned, strict=True):
        found = facts_of(result.to_dict())
        assert {path: found.get(path) for path in facts} == facts


@pytest.mark.parametrize("study", [*STUDIES, *(f"{name}-half" for name in STOPPED)])
def test_it_is_read_whole_and_left_as_it_is(study, unpack, said, tmp_path):
    unpack(study)
    saved, released = (tmp_path / study / "study.sqlite").read_bytes(), said["studies"][study]
    if released["plan"] is not None:
        assert_same_facts([handofftax.plan(study)], [released["plan"]])
    if released["report"]:
        assert "</html>" in handofftax.report(study).path.read_text(encoding="utf-8")

    calls = sql(study, CALLS)
    for config in {call[0] for call in calls}:
        exported = handofftax.export(study, to="calls", config=config).to_dict()["calls"]
        stored = Counter(call[-3:] for call in calls if call[0] == config)
        assert Counter((c["reply"], c["prompt_tokens"], c["output_tokens"]) for c in exported) == stored
    if runs := [run for run in agent_runs(study) if run[0].endswith("/tune/run")]:
        exported = handofftax.export(study, to="calls").to_dict()["calls"]
        assert Counter((str(c["success"]), str(c["loads"])) for c in exported) == Counter(r[3:] for r in runs)
    assert (tmp_path / study / "study.sqlite").read_bytes() == saved
    assert METER.bought == []


@pytest.mark.parametrize("name", STUDIES)
def test_a_finished_one_buys_nothing_again(name, unpack, said, shapes, url):
    unpack(name)
    had = purchases(name)
    results = resume(name, name, url)
    # A tuning is held to its number of runs, however it chooses them.
    if not STUDIES[name].adaptive or name == "tuned":
        assert purchases(name) == had
        assert_same_facts(results, said["results"][name])
    for number, result in enumerate(results):
        if shape := shapes.get(f"{name} {number}"):
            content = result.to_dict()
            assert lost(shape["keys"], keys_of(content), content) == []
            assert lost(shape["attributes"], attributes_of(result), content) == []


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_a_calibration_replays_its_stored_calls(name, unpack, url):
    """It may go on to buy new ones, so the proof is that grades lost in a kill come back as they were."""
    unpack(name)
    grades, runs, calls = (sql(name, table) for table in (GRADES, RUNS, CALLS))
    sql(name, "DELETE FROM grades")
    sql(name, "UPDATE runs SET ending = NULL")
    resume(name, name, url)
    assert grades - sql(name, GRADES) == set()
    finished = {run[:4] for run in runs if run[4]}
    assert [call for call in sql(name, CALLS) - calls if call[:4] in finished] == []


@pytest.mark.parametrize("name", STOPPED)
def test_a_half_finished_one_ends_as_the_release_would_have_ended_it(name, unpack, said, url):
    half = f"{name}-half"
    unpack(name, half)
    assert 0 < purchases(half) < purchases(name)
    begun = {run[:4] for run in sql(half, RUNS)}
    rounds = len(sql(half, "SELECT name FROM documents WHERE kind LIKE 'tune:%/tune/round'"))
    results = resume(name, half, url)

    if not STUDIES[name].adaptive:
        assert [sql(half, table) for table in (CALLS, GRADES)] == [sql(name, t) for t in (CALLS, GRADES)]
        assert agent_runs(half) == agent_runs(name)
        assert_same_facts(results, said["results"][name])
        return
    # Later rounds may be chosen in another way. Those that were stored must end the same.
    for table in (CALLS, GRADES):
        ours, theirs = ({row for row in sql(study, table) if row[:4] in begun} for study in (half, name))
        assert ours == theirs
    ours, theirs = (
        [run for run in agent_runs(study).elements() if run[1] < rounds] for study in (half, name)
    )
    assert sorted(ours) == sorted(theirs)
    assert agent_runs(half).total() == agent_runs(name).total()


@pytest.mark.parametrize("name", ["fitted-tables", "fitted-transcripts"])
def test_saved_fits_still_give_a_curve_and_a_workload_without_their_files(name, unpack, tmp_path):
    unpack(name)
    for path in tmp_path.glob("*.*"):
        path.unlink()
    assert handofftax.fit(study=name, tax=0.01).guidance.forecasts
    assert handofftax.plan(name).curve
