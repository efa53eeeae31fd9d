"""One contract, held by every adapter inside its real framework, as seen from the server."""

import json
from itertools import pairwise

import pytest

from handofftax import Compactor
from handofftax.core import handoff
from handofftax.core.errors import BadInput
from handofftax.integrations import PolicyWarning
from handofftax.integrations.snippets import FRAMEWORKS
from tests.integrations.frameworks import RUNS
from tests.integrations.server import TASK, notes_in, pages_in, text


@pytest.fixture(params=RUNS)
def run(request, server):
    def run_and_check(policy):
        adapter = RUNS[request.param](server, policy)
        assert all(TASK in map(text, sent["messages"]) for sent in server.requests), "the task was lost"
        assert max(pages_in(server.steps[-1])) == server.pages
        return adapter

    return run_and_check


def test_every_exported_adapter_is_held_to_the_contract():
    assert {*RUNS, "anthropic"} == set(FRAMEWORKS)


def test_a_note_replaces_the_history_and_is_asked_for_as_it_was_measured(run, server, capsys):
    adapter = run({"chunk": 3, "note_tokens": 120})

    assert [pages_in(step) for step in server.steps] == [
        *([], [1], [1, 2]),
        *([3], [3, 4], [3, 4, 5]),
        *([6], [6, 7], [6, 7, 8]),
    ]
    assert [notes_in(step) for step in server.steps] == [[]] * 3 + [["NOTE-1"]] * 3 + [["NOTE-2"]] * 3
    (spliced,) = handoff.note_turns("NOTE-1: nothing amiss up to page-2.", user_speaks_next=False)
    assert text(server.steps[3]["messages"][-3]) == spliced.content
    for before, call in zip(server.steps[2::3], server.note_calls, strict=False):
        assert call["messages"][:-1] == before["messages"], "the prompt cache would be missed"
        assert call["tools"] == before["tools"]
        assert text(call["messages"][-1]) == handoff.note_request(120)
        assert (call.get("max_tokens") or call["max_completion_tokens"]) == handoff.note_cap(120)
    for step in server.steps:
        assert ("user", "user") not in pairwise(message["role"] for message in step["messages"])

    adapter.report(True)
    line = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert line["loads"] == [step["load"] for step in server.steps]
    assert line["handoffs"] == len(server.note_calls) == 2
    assert line["usage"]["prompt_tokens"] == sum(sent["load"] for sent in server.requests)


@pytest.mark.parametrize("failure", ["error", "empty", "cut_off", "refusal"])
def test_a_failed_note_keeps_the_history_and_is_asked_for_again(run, server, failure):
    server.pages, server.bad_notes = 4, [failure]
    adapter = run({"chunk": 3})

    assert (pages_in(server.steps[3]), notes_in(server.steps[3])) == ([1, 2, 3], [])
    assert (pages_in(server.steps[4]), notes_in(server.steps[4])) == ([4], ["NOTE-2"])
    assert (adapter.handoffs, adapter.outcome(True)["failed_notes"]) == (1, 1)


def test_a_model_that_calls_a_tool_instead_is_asked_without_tools(run, server):
    server.pages, server.bad_notes = 3, ["tool_call"]
    run({"chunk": 3})

    assert [bool(call.get("tools")) for call in server.note_calls] == [True, False]
    assert notes_in(server.steps[3]) == ["NOTE-2"]


def test_the_tail_grows_to_keep_parallel_calls_with_their_results(run, server):
    server.at_once, server.pages = 3, 9
    run({"chunk": 3, "keep_recent": 2})

    assert pages_in(server.steps[3]) == [4, 5, 6, 7, 8, 9]


def test_the_threshold_holds_for_the_whole_request_by_the_servers_count(run, server, monkeypatch):
    server.characters_per_token, server.pages = 2.5, 1  # Far denser than any estimate assumes.
    run({})
    base, step = server.steps[0]["load"], server.steps[1]["load"] - server.steps[0]["load"]
    threshold = base + round(4.5 * step)
    server.pages, server.requests = 9, []
    monkeypatch.setenv("HANDOFFTAX_POLICY", json.dumps({"compact_at_tokens": threshold}))
    run({})

    assert threshold - step < max(step["load"] for step in server.steps) <= threshold
    assert len(server.note_calls) == 2


def test_a_threshold_below_the_fixed_prompt_warns_once_and_does_not_compact_every_turn(run, server, recwarn):
    run({"compact_at_tokens": 250})

    said = [str(warning.message) for warning in recwarn if warning.category is PolicyWarning]
    assert len(said) == 1
    assert "Raise the threshold" in said[0]
    assert 1 <= len(server.note_calls) <= 2


def test_mask_blanks_old_results_and_keeps_the_calls(run, server):
    server.pages = 4
    run({"chunk": 3, "strategy": "mask"})

    results = [text(message)[:21] for message in server.steps[4]["messages"] if message["role"] == "tool"]
    assert results[:2] == [handoff.MASK] * 2
    assert (len(results), pages_in(server.steps[4]), server.note_calls) == (4, [3, 4], [])


def test_reset_keeps_the_task_and_the_result_just_asked_for(run, server):
    server.pages = 3
    run({"chunk": 3, "note_tokens": 0})

    roles = [message["role"] for message in server.steps[3]["messages"]]
    assert [role for role in roles if role != "system"] == ["user", "assistant", "tool"]
    assert not server.note_calls


def test_another_model_writes_the_notes(run, server):
    server.pages = 3
    run({"chunk": 3, "note_model": "openai/cheap"})

    assert [call["model"].split("/")[-1] for call in server.note_calls] == ["cheap"]
    assert {step["model"].split("/")[-1] for step in server.steps} == {"agent"}


def test_what_an_adapter_cannot_apply_is_refused():
    with pytest.raises(BadInput, match="cannot apply this policy's batch, thinking"):
        Compactor({"chunk": 3, "batch": 3, "thinking": "high"}, lambda messages, max_tokens: "")
