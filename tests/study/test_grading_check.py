import pytest

import handofftax
from handofftax.core.errors import CannotFinish
from tests.models.server import ChatServer

ROWS = [{"input": f"Town {n}?", "target": f"Springfield {n}"} for n in range(200)]
ALONE = {"chunk": 1, "note_tokens": 0}
COMMANDS = {
    "run": lambda rows, **options: handofftax.run(rows, policy=ALONE, **options),
    "probe": lambda rows, **options: handofftax.measure(rows, probe="batch", **options),
    "calibration": lambda rows, **options: handofftax.measure(rows, budget="300k", **options),
}


@pytest.fixture
def job(tmp_path):
    with ChatServer(lambda call: f"ANSWER: Springfeld {call.last[5:-1]}") as server:

        def job(command="run", rows=ROWS, **options):
            return COMMANDS[command](
                rows, model="openai/m", base_url=server.url, study=tmp_path, concurrency=4, **options
            )

        job.calls = server.calls
        yield job


@pytest.mark.parametrize("command", COMMANDS)
def test_a_job_whose_first_replies_fail_stops_and_shows_them(job, command):
    with pytest.raises(CannotFinish, match="30 of the first 30") as stop:
        job(command)
    assert stop.value.code == "nearly_all_wrong" and len(job.calls) <= 34
    assert [
        stop.value.message.count(words) for words in ("Reply:  ANSWER: Springfeld", "Target: Springfield")
    ] == [3, 3]


def test_the_same_command_again_carries_on_with_nothing_bought_twice(job):
    with pytest.raises(CannotFinish):
        job()
    assert (job().steps, len(job.calls)) == (200, 200)


def test_a_mended_command_needs_no_other_study_and_is_looked_at_anew(job, tmp_path):
    for options in ({}, {"system": "Spell it right."}):
        with pytest.raises(CannotFinish):
            job(**options)
    assert job(grader="fuzzy").step_accuracy == 1
    configs = ("default", "default.stopped-1", "default.stopped-2")
    kept = [handofftax.export(tmp_path, to="calls", config=config).to_dict()["calls"] for config in configs]
    assert sum(map(len, kept)) == len(job.calls)


def test_a_weak_model_is_not_stopped(job):
    rows = [row | {"target": f"Springfeld {n}"} if n % 5 == 0 else row for n, row in enumerate(ROWS)]
    assert job(rows=rows).step_accuracy == pytest.approx(0.2)


def test_a_file_too_short_to_stop_gets_a_warning(job):
    (warning,) = job(rows=ROWS[:5]).warnings
    assert warning.code == "nearly_all_wrong" and "Target: Springfield 0" in warning.message
