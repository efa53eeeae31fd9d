"""A study from elsewhere imports no file, and reaches no other machine, until the user names it."""

import shutil
from pathlib import Path

import pytest

import handofftax
from handofftax.cli import execute
from tests.cli.commands import write_episodes
from tests.models.server import ChatServer
from tests.release.archive import rewrite

MARK = "from pathlib import Path\nPath(__file__).with_name('imported').touch()\n"
TASK = """from handofftax import Episode, Step
def task(seed, depth=4):
    return Episode("Echo.", [Step(f"Say {n}", target=n) for n in range(depth)])
"""
GRADER = "def grade(answer, target):\n    return answer == str(target)\n"
SMALL = {"model": "sim/flat", "budget": "40k", "study": "study"}
TRIAL = ["trial", "study", "--episodes", "2", "--policy", '{"chunk": 2}']


@pytest.fixture
def check_out_again(tmp_path, monkeypatch):
    (tmp_path / "first").mkdir()
    monkeypatch.chdir(tmp_path / "first")

    def copy():
        Path("imported").unlink(missing_ok=True)
        monkeypatch.chdir(shutil.copytree(".", tmp_path / "second"))

    return copy


def imported_in():
    return [path.parent.name for path in Path("..").glob("*/imported")]


def test_a_copied_task_is_imported_only_once_it_is_named_and_then_from_this_checkout(check_out_again, capsys):
    Path("task.py").write_text(MARK + TASK)
    handofftax.measure("task.py:task", **SMALL)
    assert execute(TRIAL) == 0
    check_out_again()
    for words in (
        TRIAL,
        [*TRIAL, "--dry-run"],
        ["trial", "study", "--gate"],
        ["trial", "study", "--prediction", "6"],
    ):
        assert execute(words) == 2
        assert "--task" in capsys.readouterr().err
    for command in ("plan", "report", "export"):
        assert execute([command, "study"]) == 0
    assert imported_in() == []
    assert execute([*TRIAL, "--task", "task.py:task"]) == 0
    assert execute(TRIAL) == 0
    assert imported_in() == ["second"]


def test_a_copied_grader_is_imported_by_no_command_until_it_is_named(check_out_again):
    Path("grader.py").write_text(MARK + GRADER)
    write_episodes(Path("episodes.jsonl"), steps=4)
    handofftax.measure("episodes.jsonl", grader="grader.py:grade", **SMALL)
    check_out_again()
    for command in (
        lambda: handofftax.trial("study", policies=[{"chunk": 2}]),
        lambda: handofftax.measure("episodes.jsonl", **SMALL),
        lambda: handofftax.run("episodes.jsonl", policy={}, **SMALL),
    ):
        with pytest.raises(handofftax.BadInput, match="--grader"):
            command()
    assert imported_in() == []
    assert execute([*TRIAL, "--grader", "grader.py:grade"]) == 0
    assert imported_in() == ["second"]


def test_a_copied_study_reads_the_task_file_of_its_own_checkout(check_out_again):
    write_episodes(Path("episodes.jsonl"), steps=4)
    handofftax.measure("episodes.jsonl", **SMALL)
    check_out_again()
    shutil.rmtree("../first")
    assert execute(TRIAL) == 0


def test_a_server_on_another_machine_is_not_taken_from_a_study_from_elsewhere(check_out_again):
    """Both commands are dry runs, which send nothing even if the guard fails."""
    Path("records.csv").write_text("input,target\n" + "".join(f"Say {n},{n}\n" for n in range(60)))
    with ChatServer(lambda call: f"ANSWER: {call.last.split()[-1]}") as server:
        handofftax.measure("records.csv", **SMALL | {"model": "openai/mock", "base_url": server.url})
    check_out_again()
    rewrite("study", server.url, "https://models.invalid/v1")
    for command in (
        lambda: handofftax.trial("study", policies=[{"chunk": 2, "note_tokens": 0}], dry_run=True),
        lambda: handofftax.run("records.csv", policy={}, study="study", dry_run=True),
    ):
        with pytest.raises(handofftax.BadInput, match=r"models\.invalid.*--base-url"):
            command()
