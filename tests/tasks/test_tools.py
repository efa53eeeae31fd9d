import json
import re

import pytest

import handofftax
from handofftax import BadInput, Episode, Step
from tests.models.server import ChatServer

FIND = {"name": "find", "description": "Find a bin.", "parameters": {"type": "object", "properties": {}}}
TAKE = {"type": "function", "function": {"name": "take", "parameters": {"type": "object", "properties": {}}}}


def episode(number):
    steps = []
    for part in range(3):
        item, bin_ = f"part{number}x{part}", 100 * number + part
        find = {"name": "find", "arguments": {"item": item}}
        steps.append({"input": f"Fetch {item}.", "call": find, "result": {"bin": bin_, "said": "x" * 40}})
        steps.append({"call": {"name": "take", "arguments": json.dumps({"bin": bin_})}, "result": "Taken."})
    return {"system": "Use the tools.", "tools": [FIND, TAKE], "steps": steps}


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bins.jsonl").write_text("".join(json.dumps(episode(n)) + "\n" for n in range(10)))
    return "bins.jsonl"


def clerk(call):
    last = json.dumps(call.messages[-1])
    if "handoff note" in last:
        return "Nothing is open."
    assert len(call.body["tools"]) == 2
    if item := re.search(r"Fetch (\w+)", last):
        return call.answer("", tool_calls=[(f"c{call.number}", "find", {"item": item[1]})])
    bin_ = re.search(r"bin\W+(\d+)", last)[1]
    return call.answer("Taking it.", tool_calls=[(f"c{call.number}", "take", {"bin": bin_, "gently": True})])


def address(server, provider):
    return {"model": f"{provider}/m", "base_url": server.url if "openai" in provider else server.origin}


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic", "ollama"])
@pytest.mark.parametrize("policy", [{"chunk": 2, "strategy": "mask", "votes": 3}, {"chunk": 3}])
def test_a_file_of_tool_calls_runs_on_every_protocol_and_resumes(task, provider, policy):
    with ChatServer(clerk) as server:
        for _ in range(2):
            done = handofftax.run(task, policy=policy, episodes=2, **address(server, provider))
            assert (done.steps, done.step_accuracy, done.spent.calls) == (12, 1, len(server.calls))
    assert ("omitted" in json.dumps(server.calls[-1].body)) == ("votes" in policy)


@pytest.mark.parametrize(
    ("calls", "checks"),
    [
        ([("a", "find", {"item": "PART0X0"})], (True, True, True)),
        ([("a", "find", {"item": "part0x0"}), ("b", "take", {})], (True, True, False)),
        ([("a", "find", {"item": "part9"})], (False, True, False)),
        ([("a", "take", {"item": "part0x0"})], (False, True, False)),
        ([], (False, False, False)),
    ],
)
def test_a_call_is_graded_by_name_and_arguments_and_the_job_goes_on(task, calls, checks):
    words = 'CALL: find {"item": "part0x0"}'
    with ChatServer(
        lambda call: clerk(call) if call.number else call.answer(words, tool_calls=calls)
    ) as server:
        done = handofftax.run(task, policy={}, episodes=1, **address(server, "openai"))
    first, *later = (call["checks"] for call in handofftax.export(done.study, to="calls").to_dict()["calls"])
    assert (first["answer"], first["format"], first["strict"]) == checks
    assert [each["answer"] for each in later] == [True] * 5


def test_a_generator_gets_the_calls_and_plays_the_tools(task):
    heard = []

    def store(seed, depth=2):
        def steps():
            reply = yield Step("Fetch nut.", result=lambda call: f"bin {len(call.arguments)}")
            heard.extend(reply.tool_calls)
            yield Step("", call={"name": "take", "arguments": {"bin": len(reply.tool_calls[0].arguments)}})

        return Episode("Use the tools.", steps(), tools=[FIND, TAKE])

    with ChatServer(clerk) as server:
        done = handofftax.run(store, policy={}, episodes=1, **address(server, "openai"))
    assert (done.step_accuracy, [call.name for call in heard]) == (1, ["find"])


def test_a_tools_result_that_is_an_object_is_sent_as_json(task):
    def store(seed):
        find = Step("Fetch nut.", result=lambda call: {"bin": 7, "näher": None})
        return Episode("Use the tools.", [find, Step("Fetch bolt.", "7")], tools=[FIND, TAKE])

    with ChatServer(clerk) as server:
        handofftax.run(store, policy={}, episodes=1, **address(server, "openai"))
    assert '{"bin": 7, "näher": null}' in [message["content"] for message in server.calls[-1].messages]


def test_calibration_a_probe_and_a_trial_work_on_tools(tmp_path):
    shared = {"model": "sim/cliff", "study": tmp_path, "depth": 16, "step_tokens": 300}
    advice = handofftax.advise("orders", budget="1M", **shared)
    # The simulator counts none of the chat template that a real step has.
    assert advice.verdict == "chain" and 250 < advice.profile.step_tokens < 300
    (comparison,) = handofftax.trial(tmp_path, episodes=20).comparisons
    assert comparison.gain.low > 0
    probed = handofftax.measure("orders", probe="verifier", problems=40, **shared).to_dict()["analysis"]
    assert probed["verifiers"]["fresh"]["unreadable"] == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tools": [TAKE]}, "line 1: a step calls 'find', which is not among"),
        ({"tools": "find"}, "line 1: tools must be a list"),
        ({"steps": [{"input": "Go.", "call": "find"}]}, "step 1: call must be an object"),
        ({"steps": [{"input": "Go.", "call": {"name": "find", "arguments": "[1"}}]}, "step 1: call must be"),
        ({"steps": [{"input": "Go.", "target": 3, "call": {"name": "find"}}]}, "target must be left out"),
        (
            {"steps": [{"input": "Go.", "call": {"name": "find", "with": {"item": "a"}}}]},
            "step 1: call must be",
        ),
        ({"steps": [{"call": {"name": "find"}}]}, '"input" is missing'),
    ],
)
def test_a_bad_episode_is_refused_by_its_line(tmp_path, change, message):
    (tmp_path / "t.jsonl").write_text(json.dumps(episode(0) | change))
    with pytest.raises(BadInput, match=message):
        handofftax.run(tmp_path / "t.jsonl", model="sim/flat", policy={}, study=tmp_path / "s")


@pytest.mark.parametrize("key", ["arguments", "args", "input", "parameters"])
def test_a_call_keeps_its_arguments_under_any_providers_name(key):
    step = Step("Go.", call={"type": "tool_use", "id": "a", "name": "take", key: {"bin": 7}})
    assert step.call == {"name": "take", "arguments": {"bin": 7}}


@pytest.mark.embedded
def test_granite_calls_tools_and_carries_an_id_from_one_to_the_other(tmp_path):
    model = "local/ibm-granite/granite-4.0-350m"
    done = handofftax.run(
        "orders", model=model, set={"distance": 1}, depth=2, episodes=1, policy={}, study=tmp_path
    )
    calls = handofftax.export(tmp_path, to="calls").to_dict()["calls"]
    assert [call["tool_calls"][0]["name"] for call in calls] == ["find_order", "ship_order"]
    assert done.step_accuracy == 1
