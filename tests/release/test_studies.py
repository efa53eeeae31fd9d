"""A study that a release saved opens whole, and a finished job of d1ffe95 buys nothing again."""

import json
from collections import Counter
from pathlib import Path

import pytest

import handofftax
from tests.release.archive import ARCHIVE, CALLS, GRADES, MORE, facts_of, files_in, sql
from tests.release.second_release import SECOND, STUDIES
from tests.release.stand_ins import METER
from tests.release.studies import EDGES, STOCK

SAVED = [
    pytest.param(archive, Path(name).parent.name, id=f"{archive.name[:-7]}-{Path(name).parent.name}")
    for archive in (ARCHIVE, MORE, SECOND)
    for name in files_in(archive)
    if name.endswith("study.sqlite")
]
# Their plans now bill the recorded runs as `advise` does, and no longer by the library's own handoff.
REBILLED = ("transcripts-curve", "tables")


def agent_runs(study):
    stored = sql(study, "SELECT name, body FROM documents WHERE kind LIKE 'tune:%/tune/run'")
    outcomes = [json.loads(body)["outcome"] for _, body in stored]
    return Counter((str(outcome["success"]), str(outcome["loads"])) for outcome in outcomes)


@pytest.mark.parametrize(("archive", "study"), SAVED)
def test_it_is_read_whole_and_left_as_it_is(archive, study, unpack):
    said = unpack(archive, study)
    saved, released = Path(study, "study.sqlite").read_bytes(), said.get("studies", {}).get(study, {})
    if facts := released.get("plan"):
        found = facts_of(handofftax.plan(study).to_dict())
        assert {path: found.get(path) for path in facts} == facts
    if released.get("report") or study in said.get("plans", ()) or study.startswith("prediction"):
        assert "</html>" in handofftax.report(study).path.read_text(encoding="utf-8")

    calls = sql(study, CALLS)
    for config in {call[0] for call in calls}:
        exported = handofftax.export(study, to="calls", config=config).to_dict()["calls"]
        stored = Counter(call[-3:] for call in calls if call[0] == config)
        assert Counter((c["reply"], c["prompt_tokens"], c["output_tokens"]) for c in exported) == stored
    if runs := agent_runs(study):
        exported = handofftax.export(study, to="calls").to_dict()["calls"]
        assert Counter((str(run["success"]), str(run["loads"])) for run in exported) == runs
    assert Path(study, "study.sqlite").read_bytes() == saved
    assert METER.bought == []


@pytest.mark.parametrize(
    "study", [name for name in STUDIES if name not in ("records-run", "run-edges", *REBILLED)]
)
def test_the_choice_its_saving_and_its_intervals_are_those_of_the_release(study, unpack):
    released = unpack(SECOND, study)["plans"][study]
    advice = handofftax.plan(study).to_dict()
    assert (advice["basis"], advice["choice"]["policy"]) == (released["basis"], released["choice"]["policy"])
    for key in ("saving", "success", "step_accuracy", "usd", "prompt_tokens"):
        assert advice["choice"][key] == pytest.approx(released["choice"][key], abs=0.02), key


@pytest.mark.parametrize("study", STUDIES)
def test_a_finished_job_buys_nothing_again(study, unpack, url):
    unpack(SECOND, study)
    before = [sql(study, CALLS), sql(study, GRADES), agent_runs(study)]
    for command in STUDIES[study].commands:
        command.in_python(study, url)
    assert [sql(study, CALLS), sql(study, GRADES), agent_runs(study)] == before
    assert METER.bought == []


def test_a_job_of_the_first_engine_says_that_it_cannot_be_resumed(unpack, url):
    unpack(ARCHIVE, "run-edges-half")
    with pytest.raises(handofftax.BadInput, match="cannot be resumed"):
        options = STOCK | {"base_url": url, "study": "run-edges-half"}
        handofftax.run("stock.jsonl", policy=EDGES[0], episodes=2, **options)
    assert METER.bought == []


@pytest.mark.parametrize("study", ["fitted-tables", "fitted-transcripts"])
def test_saved_fits_still_give_a_curve_and_a_workload_without_their_files(study, unpack, tmp_path):
    unpack(ARCHIVE, study)
    for path in tmp_path.glob("*.*"):
        path.unlink()
    assert handofftax.fit(study=study, tax=0.01).guidance.forecasts
    assert handofftax.plan(study).curve
