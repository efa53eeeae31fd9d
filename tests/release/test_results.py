"""Every JSON key and attribute that a release's results had is still there. `keys.json` lists them."""

import csv
import json
from pathlib import Path

import pytest

import handofftax
from tests.release.command_line import json_of
from tests.release.shapes import attributes_of, keys_of, lost
from tests.release.studies import QUESTIONS, STUDIES


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_result_keeps_its_keys_and_attributes(name, unpack, shapes):
    question, shape = QUESTIONS[name], shapes[name]
    unpack(*(word for word in (*question.arguments, question.options.get("study")) if word in STUDIES))
    result = question.in_python()
    for content in (result.to_dict(), question.on_the_command_line()):
        assert lost(shape["keys"], keys_of(content), content) == []
    assert lost(shape["attributes"], attributes_of(result), result.to_dict()) == []


def test_a_lost_key_is_noticed_unless_advice_left_its_parent_empty():
    pinned = {"": "choice, cheaper", "choice": "usd", "cheaper": "gain", "cheaper.gain": "value"}
    for content, missing in [
        ({"choice": {"usd": None, "new": 1}, "cheaper": None}, []),
        ({"choice": None, "cheaper": None}, ["choice.usd"]),
        ({"choice": {"usd": 1}, "cheaper": {"gain": {}}}, ["cheaper.gain.value"]),
        ({"choice": {"usd": 1}}, ["cheaper", "cheaper.gain", "cheaper.gain.value"]),
    ]:
        assert lost(pinned, keys_of(content), content) == missing


def test_an_error_keeps_its_keys_and_exit_status(unpack):
    unpack()
    error = json_of("plan", "nowhere", status=2)["error"]
    assert (error["code"], type(error["message"])) == ("not_found", str)
    spent = json_of("run", "ledger", "--model", "sim/flat", "--policy", "{}", "--budget", "2k", status=1)
    assert spent["error"]["code"] == "budget_spent"


def test_files_of_answers_and_calls_keep_their_columns(unpack, shapes):
    unpack()
    handofftax.run(
        "records.jsonl", model="sim/flat", policy={"chunk": 1}, study="a", out="a.jsonl", episodes=1
    )
    answer = json.loads(Path("a.jsonl").read_text().splitlines()[0])
    assert {"episode", "step", "answer", "correct", "record"} <= answer.keys()
    handofftax.export("a", to="calls", out="a.csv")
    columns = next(csv.reader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert set(columns) >= set(shapes["export of calls"]["keys"]["calls"].split(", "))


def test_an_adapter_keeps_its_outcome_line(capsys):
    def reply(text):
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}

    notes = iter(["", "The count is 2."])
    writers = {"openai/small": lambda messages, max_tokens: reply(next(notes))}
    compactor = handofftax.Compactor({"chunk": 2, "note_model": "openai/small"}, note_models=writers)
    messages = [{"role": "user", "content": "Count."}]
    for _ in range(4):
        compactor.compact(messages)
        compactor.record(reply("Done."))
        messages += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "One more."}]
    compactor.report(True, score=0.5, cost_usd=0.25)

    line = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert line == compactor.outcome(True, score=0.5, cost_usd=0.25)
    counted = {"success": True, "loads": [100] * 4, "handoffs": 1, "failed_notes": 1}
    assert line.items() >= (counted | {"score": 0.5, "cost_usd": 0.25}).items()
    assert line["usage"].items() >= {"prompt_tokens": 600, "output_tokens": 60, "cached_tokens": 0}.items()
    assert (
        line["note_usage"].items() >= {"prompt_tokens": 200, "output_tokens": 20, "cached_tokens": 0}.items()
    )
