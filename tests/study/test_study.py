import sqlite3

import pytest

from handofftax.core.calls import CallKey, GradedCall, Reply, Request
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.messages import Message, ToolCall
from handofftax.core.policy import Assignment
from handofftax.core.usage import Usage
from handofftax.study.calls import Overflow
from handofftax.study.database import connect
from handofftax.study.store import Study
from handofftax.study.upgrades.schema import MIGRATIONS
from tests.models.calls import TOOLS, with_tools

REPLY = Reply(text="é", usage=Usage(9, 2, 4), served_by="m", flags=("odd",))


def request(step, episode=0, word="x"):
    messages = tuple(Message("user", f"{word * 2000} {n}") for n in range(step))
    return Request(key=CallKey("single", episode, step), messages=messages, max_output_tokens=5)


def test_a_call_is_found_again_whole(tmp_path):
    with Study.open(tmp_path, write=True) as study:
        study.calls().store(request(1), REPLY, 0.5)
        study.calls().store(request(2), Overflow(4096), 0.0)
    with Study.open(tmp_path) as study:
        assert [study.calls().find(request(step)) for step in (1, 2, 3)] == [REPLY, Overflow(4096), None]
        assert study.calls(job="trial-1").find(request(1)) is None
        assert (study.spent().calls, study.spent().tokens, study.spent().usd) == (2, 11, 0.5)
        assert study.observations().window == 9


def test_a_changed_request_under_the_same_key_is_refused(tmp_path):
    with Study.open(tmp_path, write=True) as study:
        study.calls().store(request(1), REPLY, None)
        with pytest.raises(BadInput, match="the task has changed"):
            study.calls().find(request(1, word="y"))


def test_tools_their_calls_and_their_results_are_kept(tmp_path):
    call = ToolCall("c3", "read", '{"path": "\ud83d')
    reply = Reply(text="", tool_calls=(call,))
    later = with_tools(Message("assistant", "", (call,)), Message("tool", "", tool_call_id="c3"), step=2)
    with Study.open(tmp_path, write=True) as study:
        log = study.calls()
        log.store(with_tools(), reply, None)
        log.store(later, REPLY, None)
    with Study.open(tmp_path) as study:
        assert (study.calls().find(with_tools()), study.calls().find(later)) == (reply, REPLY)
        first, second = study.every_call()
        assert first["tool_calls"] == [{"id": "c3", "name": "read", "arguments": call.arguments}]
        assert (study.prompt(second["id"]), study.tools(second["id"])) == (later.messages, TOOLS)
        for others in ((), TOOLS[:1]):
            with pytest.raises(BadInput, match="the task has changed"):
                study.calls().find(with_tools(tools=others))


def test_each_message_is_kept_once_and_every_prompt_can_be_rebuilt(tmp_path):
    with Study.open(tmp_path, write=True) as study:
        log = study.calls()
        for step in range(1, 201):
            for episode in (0, 1):
                log.store(request(step, episode), REPLY, None)
        last = list(study.every_call())[-1]
        assert study.prompt(last["id"]) == request(200).messages
        assert last["input"] == request(200).messages[-1].content
    # The prompts come to 80 MB, and the distinct messages to 0.4 MB.
    assert (tmp_path / "study.sqlite").stat().st_size < 1_000_000


def test_grades_are_read_under_any_check(tmp_path):
    same = {"position": 1, "generation": 0, "chunk": 0, "note_tokens": 0, "output_tokens": 1, "capped": False}
    checks = [{"a": True, "b": False}, {"a": None, "b": True}, {"a": False, "b": True}]
    with Study.open(tmp_path, write=True) as study:
        grades = study.grades()
        run = grades.begin("single", 7, Assignment(episode=7, depth=3))
        for step in (3, 1, 2, 3):
            grades.record(
                run, GradedCall(kind="step", step=step, load=step, answer="", checks=checks[step - 1], **same)
            )
        grades.end(run, "done")
        assert study.observations(check="a").steps.failed.tolist() == [0, -1, 1]
        assert study.observations(check="b").steps.failed.tolist() == [1, 0, 0]
        assert grades.outcome(run, "a") == ("done", 3, 2, 1, 0, 0)


def test_a_second_writer_is_refused_and_a_reader_is_not(tmp_path):
    with Study.open(tmp_path, write=True) as study:
        study.put("kind", "name", {"a": 1})
        with pytest.raises(CannotFinish, match="in use by another process"), Study.open(tmp_path, write=True):
            pass
        with Study.open(tmp_path) as reader:
            assert reader.get("kind", "name") == {"a": 1}


def test_a_writer_migrates_the_file_and_a_reader_only_a_copy(tmp_path):
    later = (*MIGRATIONS, "ALTER TABLE documents ADD COLUMN extra DEFAULT 5")
    with Study.open(tmp_path, write=True) as study:
        study.put("kind", "name", 1)
    with connect(tmp_path, write=False, migrations=later) as db:
        assert db.execute("SELECT body, extra FROM documents").fetchall() == [("1", 5)]
    with Study.open(tmp_path) as study:
        assert study.get("kind", "name") == 1
    with connect(tmp_path, write=True, migrations=later) as db:
        assert db.execute("SELECT body, extra FROM documents").fetchall() == [("1", 5)]
    with pytest.raises(BadInput, match="needs a newer handofftax"), Study.open(tmp_path):
        pass


def test_a_migration_that_fails_leaves_the_file_as_it_was(tmp_path):
    with Study.open(tmp_path, write=True) as study:
        study.put("kind", "name", 1)
    broken = (*MIGRATIONS, "DELETE FROM documents; NOT SQL")
    with pytest.raises(sqlite3.OperationalError), connect(tmp_path, write=True, migrations=broken):
        pass
    with Study.open(tmp_path) as study:
        assert study.get("kind", "name") == 1


def test_a_file_that_is_no_study_is_left_alone(tmp_path):
    file = tmp_path / "study.sqlite"
    file.write_text("my notes " * 100)
    with pytest.raises(BadInput, match="is not a study"), Study.open(tmp_path, write=True):
        pass
    assert file.read_text() == "my notes " * 100
