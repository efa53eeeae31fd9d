"""On a real Ray cluster of two nodes, results are those of one process.

No test may import Ray as it is collected: the fixture must first set the environment that it reads.
"""

import os
import re
import sqlite3
import sys
from contextlib import closing

import pytest

from handofftax import measure
from handofftax.api.run import run
from handofftax.core.errors import BadInput, BudgetSpent, CannotFinish
from handofftax.study.calls import CallLog
from tests.models.server import ChatServer
from tests.study.local_cluster import local_cluster
from tests.study.stored import contents

pytestmark = pytest.mark.xdist_group("ray")

TASK = """
import os, signal
from pathlib import Path

from handofftax.tasks.base import Episode, Step
from neighbour import question

FOLDER = Path(__file__).parent


def counting(seed):
    def steps():
        for number in range(12):
            if (FOLDER / "watched").exists():
                (FOLDER / f"node-{os.getppid()}").touch()
            if (seed, number) == (11, 7) and (FOLDER / "doomed").exists():
                (FOLDER / "doomed").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            if number == 3 and (FOLDER / "broken").exists():
                raise KeyError("stock")
            yield Step(question(seed, number), str(seed + number))

    return Episode("Add.", steps())
"""


@pytest.fixture(scope="module")
def address():
    with pytest.MonkeyPatch.context() as patch, local_cluster() as (address, environment):
        for name, value in environment.items():
            patch.setenv(name, value)
        yield address


@pytest.fixture
def counting(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    sys.modules.pop("neighbour", None)
    (tmp_path / "counting.py").write_text(TASK)
    (tmp_path / "neighbour.py").write_text(
        "def question(a, b):\n    return f'{a} + {b}? ' + 'Go on. ' * 200\n"
    )
    return {"task": f"{tmp_path}/counting.py:counting", "policy": {"chunk": 5}, "depth": 12, "episodes": 24}


def adding(call):
    if "handoff note" in call.last:
        asked, said = (message["content"] for message in call.messages[-3:-1])
        return f"The last sum was {asked.partition('?')[0]} = {said}."
    return str(sum(map(int, re.findall(r"\d+", call.last)[:2])))


def test_a_calibration_is_the_same_as_in_one_process(address, tmp_path):
    options = {"model": "sim/ledger", "method": "paper", "depth": 8, "budget": "600k"}
    alone = measure("ledger", study=tmp_path / "alone", **options)
    shared = measure("ledger", study=tmp_path / "shared", ray=address, **options)
    assert alone.rounds > 1 and alone.spent == shared.spent
    assert contents(alone.study) == contents(shared.study)


def test_a_budget_cuts_off_the_same_calls_as_in_one_process(address, counting, tmp_path):
    for name, ray in (("alone", None), ("shared", address)):
        with pytest.raises(BudgetSpent):
            run(**counting, model="sim/costly", budget="200k", study=tmp_path / name, ray=ray)
    assert contents(tmp_path / "alone") == contents(tmp_path / "shared")


def test_rows_and_their_grader_reach_the_workers(address, tmp_path):
    rows = [{"input": f"Say {n}.", "target": n} for n in range(20)]
    options = {"model": "sim/flat", "policy": {"chunk": 1, "note_tokens": 0}, "study": tmp_path}
    done = run(rows, grader=lambda target, reply: target < 5, ray=address, **options)
    assert done.step_accuracy == 0.25


def test_a_worker_killed_midway_changes_nothing(address, counting, tmp_path):
    alone = run(**counting, model="sim/costly", study=tmp_path / "alone")
    for switch in ("watched", "doomed"):
        (tmp_path / switch).touch()
    shared = run(**counting, model="sim/costly", study=tmp_path / "shared", ray=address)
    assert not (tmp_path / "doomed").exists()
    assert len({file.name for file in tmp_path.glob("node-*")} - {f"node-{os.getppid()}"}) == 2
    assert 0 < alone.succeeded == shared.succeeded < 24
    assert contents(tmp_path / "alone") == contents(tmp_path / "shared")


def test_calls_in_flight_when_a_worker_dies_are_not_bought_again(address, counting, tmp_path):
    (tmp_path / "doomed").touch()
    with ChatServer(adding, latency=0.02) as server:
        done = run(**counting, model="openai/x", base_url=server.url, study=tmp_path / "study", ray=address)
    assert not (tmp_path / "doomed").exists()
    assert server.served_calls == done.spent.calls == 24 * 14


def test_errors_at_either_end_arrive_as_themselves(address, counting, tmp_path, monkeypatch):
    (tmp_path / "broken").touch()
    with pytest.raises(BadInput, match=r"KeyError at counting\.py, line \d+"):
        run(**counting, model="sim/flat", study=tmp_path / "broken-task", ray=address)

    def full_disk(*_):
        with closing(sqlite3.connect(":memory:")) as db:
            db.executescript("PRAGMA max_page_count = 1; CREATE TABLE t (x)")

    monkeypatch.setattr(CallLog, "store", full_disk)
    with pytest.raises(CannotFinish, match="disk is full"):
        run(**counting, model="sim/flat", study=tmp_path / "full", ray=address)


@pytest.mark.embedded
def test_the_embedded_model_runs_on_the_workers(address, tmp_path, monkeypatch):
    from handofftax.models import embedded, weights

    weights.resolve_gguf("HuggingFaceTB/SmolLM2-135M-Instruct")
    monkeypatch.setattr(embedded, "open_embedded", None)
    done = run("rooms", policy={}, depth=3, episodes=2, study=tmp_path, ray=address)
    replies = [row[-1] for row in contents(tmp_path)["calls"]]
    assert done.spent.calls == 6 and all(" is in room" in reply for reply in replies)


def test_an_address_with_no_cluster_is_named(tmp_path):
    with ChatServer() as server:
        server.stop()
    options = {"policy": {}, "model": "sim/flat", "episodes": 1, "study": tmp_path}
    with pytest.raises(CannotFinish, match=f"Cannot join a Ray cluster at 127.0.0.1:{server.port}"):
        run("ledger", ray=f"127.0.0.1:{server.port}", **options)
    with pytest.raises(BadInput, match="HOST:PORT"):
        run("ledger", ray="local", **options)
