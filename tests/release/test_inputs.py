"""Inputs that the release took, and for which it did something sensible."""

import json
import math
from pathlib import Path

import pytest

import handofftax
from handofftax import Policy
from tests.release.archive import MESSAGES, sql

CHAT = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}]
STEPS = [{"input": f"Say {number}.", "target": number} for number in range(6)]


@pytest.fixture(autouse=True)
def saved_files(unpack):
    unpack()


def write(rows, name="task.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def run(task, **options):
    return handofftax.run(task, **{"model": "sim/flat", "policy": {}, "study": "s"} | options)


@pytest.mark.parametrize(("value", "is_dry"), [("yes", True), ("1", True), (2, True), ("", False)])
def test_a_switch_may_be_a_word_or_a_count(value, is_dry):
    run("stock.jsonl", episodes=1, dry_run=value)
    assert Path("s").exists() != is_dry


def test_a_no_that_was_a_dry_run_spends_nothing():
    with pytest.raises(handofftax.BadInput, match="dry_run must be True or False"):
        run("stock.jsonl", dry_run="no")


def test_no_note_is_a_plain_reset():
    assert Policy(chunk=2, note_tokens=None) == Policy(chunk=2, note_tokens=0)


def test_a_limit_may_be_endless(url):
    limits = dict.fromkeys(("timeout", "requests_per_minute", "tokens_per_minute"), math.inf)
    assert run("stock.jsonl", model="openai/stock", base_url=url, episodes=1, **limits).episodes == 1


@pytest.mark.parametrize(
    "rows",
    [
        [step | {"call": "2020-17"} for step in STEPS],
        [{"steps": STEPS, "tools": ["search", "calculator"]}],
        [{"steps": STEPS, "tools": "none"}],
    ],
)
def test_a_column_that_only_shares_a_name_with_tool_use_is_left_alone(rows):
    done = run(write(rows))
    assert (done.steps, done.step_accuracy is None) == (6, False)


@pytest.mark.parametrize("rows", [STEPS * 5, [{"steps": STEPS}] * 5])
@pytest.mark.parametrize("as_one_list", [False, True])
def test_a_task_file_with_messages_beside_its_targets_is_no_transcript(rows, as_one_list):
    task = write([row | {"messages": CHAT} for row in rows])
    if as_one_list:
        Path(task).write_text(json.dumps([row | {"messages": CHAT} for row in rows], indent=1))
    handofftax.measure(task, model="sim/flat", budget="5k", study="s")
    assert ("user", "Say 0.") in {message[1:] for message in sql("s", MESSAGES)}


def test_an_empty_system_leaves_the_records_their_own():
    run(write([step | {"system": "Echo."} for step in STEPS]), system="")
    assert ("system", "Echo.") in {message[1:] for message in sql("s", MESSAGES)}


def test_a_file_keeps_a_name_that_a_later_task_took():
    assert run(write(STEPS, "orders")).steps == 6
