import json
import re
import subprocess
import sys
from copy import deepcopy

import pytest

from handofftax.core import handoff
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.integrations import Compactor, load_policy
from handofftax.integrations.policies import COMPACTING, DECIDING
from tests.integrations.server import SYSTEM, TASK, notes_in, page, pages_in, text, unpaired

OPENING = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]


def chat_step(number, result=None):
    call = {"id": f"c{number}", "type": "function", "function": {"name": "read_page", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": result or page(number)},
    ]


def claude_step(number):
    thinking = {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}
    call = {"type": "tool_use", "id": f"c{number}", "name": "read_page", "input": {}}
    result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": page(number)}
    return [{"role": "assistant", "content": [thinking, call]}, {"role": "user", "content": [result]}]


def responses_step(number):
    return [
        {"type": "reasoning", "id": f"r{number}", "summary": [], "encrypted_content": "x" * 9000},
        {"type": "function_call", "call_id": f"c{number}", "name": "read_page", "arguments": "{}"},
        {"type": "function_call_output", "call_id": f"c{number}", "output": page(number)},
    ]


def history(steps, step=chat_step):
    return OPENING + [message for number in range(1, steps + 1) for message in step(number)]


def recollection(messages):
    """A fact from the history, in a form that `pages_in` does not take for the page itself."""
    return "".join(re.findall(r"PAGE-\d+|Question \d+", json.dumps(messages))[-1:]).lower()


class Writer:
    def __init__(self, *replies):
        self.replies, self.calls = list(replies), []

    def __call__(self, messages, max_tokens):
        self.calls.append((messages, max_tokens))
        reply = self.replies.pop(0) if self.replies else f"NOTE-{len(self.calls)} {recollection(messages)}"
        if isinstance(reply, Exception):
            raise reply
        return reply


def drive(compactor, steps, *, keep_returned=False):
    messages, sent = list(OPENING), []
    for number in range(1, steps + 2):
        sent.append({"messages": compactor.compact(messages)})
        messages = (sent[-1]["messages"] if keep_returned else messages) + chat_step(number)
    return sent


@pytest.mark.parametrize("trigger", [{"chunk": 3}, {"compact_at_tokens": 750}])
@pytest.mark.parametrize("shape", [{}, {"keep_recent": 2}, {"strategy": "mask"}, {"note_tokens": 0}])
def test_keeping_the_returned_list_is_the_same_as_keeping_the_history(trigger, shape):
    policy = {"note_tokens": 50} | trigger | shape
    whole, replaced = Compactor(policy, Writer()), Compactor(policy, Writer())

    assert drive(whole, 12) == drive(replaced, 12, keep_returned=True)
    assert 3 <= whole.handoffs == replaced.handoffs <= 6


def test_the_callers_messages_are_left_alone_and_a_retry_buys_no_second_note():
    writer, messages = Writer(), history(4, claude_step)
    compactor, before = Compactor({"chunk": 3}, writer), deepcopy(messages)

    assert compactor.compact(messages) == compactor.compact(messages) != messages
    assert (messages, len(writer.calls)) == (before, 1)


def test_a_moving_cache_mark_or_clock_keeps_the_note_but_an_edit_does_not():
    compactor = Compactor({"chunk": 3}, Writer())
    compactor.compact(
        [{"role": "system", "content": "It is 2026-03-01 11:59."}, *history(3, claude_step)[1:]]
    )
    messages = deepcopy(history(4, claude_step))
    messages[0]["content"] = "It is 2026-03-01 12:00."
    messages[1]["content"] = [{"type": "text", "text": TASK, "cache_control": {"type": "ephemeral"}}]
    messages[3]["content"][0]["cache_control"] = {"type": "ephemeral"}
    sent = compactor.compact(messages)
    assert (sent[0], notes_in({"messages": sent})) == (messages[0], ["NOTE-1"])

    messages[3]["content"][0]["content"] = "Another page."
    assert notes_in({"messages": compactor.compact(messages)}) == ["NOTE-2"]


def test_claudes_tail_keeps_its_results_and_loses_its_signed_thinking():
    compactor = Compactor({"chunk": 3, "keep_recent": 1}, Writer())
    compactor.compact(history(3, claude_step))
    sent = compactor.compact(history(4, claude_step))

    kinds = [[block["type"] for block in message["content"]] for message in sent[4:]]
    assert kinds == [["tool_use"], ["tool_result"]] * 2 + [["thinking", "tool_use"], ["tool_result"]]


def test_a_responses_call_stays_with_its_reasoning_and_its_output():
    assert Compactor({"chunk": 3}, Writer()).compact(history(3, responses_step))[4:] == responses_step(3)


@pytest.mark.parametrize("step", [chat_step, claude_step, responses_step])
def test_mask_in_each_format(step):
    sent = json.dumps(Compactor({"chunk": 3, "strategy": "mask"}).compact(history(3, step)))
    assert (sent.count(handoff.MASK), sent.count("PAGE-"), sent.count('"c1"')) == (2, 1, 2)


def test_the_request_being_worked_on_and_later_instructions_are_kept():
    later = [{"role": "assistant", "content": "Done."}, {"role": "system", "content": "Use euros."}]
    messages = [*history(2), *later, {"role": "user", "content": "Now Bergen."}, *chat_step(3), *chat_step(4)]
    sent = Compactor({"chunk": 3}, Writer()).compact(messages)

    assert {TASK, "Use euros.", "Now Bergen."} <= set(map(text, sent))
    assert (pages_in({"messages": sent}), unpaired(sent)) == ([4], False)


def test_worked_examples_are_kept_and_are_not_steps():
    opening = [
        *OPENING,
        {"role": "assistant", "content": "An example."},
        {"role": "user", "content": "Begin."},
    ]
    compactor = Compactor({"chunk": 2}, Writer(), keep_first=3)

    assert len(compactor.compact(opening + chat_step(1))) == 6
    assert compactor.compact(opening + chat_step(1) + chat_step(2))[:4] == opening
    assert compactor.handoffs == 1


def test_a_huge_result_is_clipped_when_it_overflows_the_note_call(caplog):
    writer = Writer(RuntimeError("The prompt is too long."), "NOTE-2: call c1 read the file.")
    messages = OPENING + chat_step(1, "START" + "x" * 400_000 + "END") + chat_step(2)
    sent = Compactor({"compact_at_tokens": 5000}, writer).compact(messages)

    clipped = writer.calls[1][0][3]["content"]
    assert (clipped[:5], clipped[-3:], len(clipped) < 5000) == ("START", "END", True)
    assert notes_in({"messages": sent}) == ["NOTE-2"]
    assert "1 long message was clipped" in caplog.text


def test_a_picture_is_not_counted_by_its_encoding():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 1_000_000}}
    compactor = Compactor({})
    compactor.compact([{"role": "user", "content": [picture]}])
    assert 500 < compactor.loads[0] < 2000


def test_a_writer_that_always_fails_is_asked_ever_less_and_its_error_is_not_quoted(caplog):
    writer = Writer(*[RuntimeError("Bad key sk-secret")] * 40)
    sent = drive(Compactor({"chunk": 2}, writer), 30)

    assert pages_in(sent[-1]) == [*range(1, 31)]
    assert len(writer.calls) == 6
    assert "RuntimeError" in caplog.text
    assert "sk-secret" not in caplog.text


@pytest.mark.parametrize(
    ("cut_off", "whole"),
    [
        (
            {"choices": [{"message": {"content": "NOTE-8"}, "finish_reason": "length"}]},
            {"choices": [{"message": {"content": "NOTE-9 page-2"}, "finish_reason": "stop"}]},
        ),
        (
            {"content": [{"type": "text", "text": "NOTE-8"}], "stop_reason": "max_tokens"},
            {
                "content": [
                    {"type": "thinking", "thinking": "NOTE-7"},
                    {"type": "text", "text": "NOTE-9 page-2"},
                ]
            },
        ),
        (
            {"status": "incomplete", "output": [{"content": [{"type": "output_text", "text": "NOTE-8"}]}]},
            {
                "status": "completed",
                "output": [{"content": [{"type": "output_text", "text": "NOTE-9 page-2"}]}],
            },
        ),
        (
            {"message": {"content": "NOTE-8"}, "done_reason": "length"},
            {"message": {"content": "NOTE-9 page-2"}},
        ),
    ],
)
def test_each_providers_cut_off_is_seen_and_earns_more_room(cut_off, whole):
    writer = Writer(cut_off, whole)
    sent = drive(Compactor({"chunk": 3}, writer), 4)

    assert [notes_in(request) for request in sent[3:]] == [[], ["NOTE-9"]]
    assert [cap for _, cap in writer.calls] == [600, 1200]


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 900, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 700}},
        {"input_tokens": 900, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 700}},
        {
            "input_tokens": 50,
            "output_tokens": 5,
            "cache_read_input_tokens": 700,
            "cache_creation_input_tokens": 150,
        },
    ],
)
def test_cached_tokens_count_once(usage):
    compactor = Compactor({})
    compactor.compact(OPENING)
    compactor.record({"usage": usage})
    written = {"cache_write_tokens": 150} if "cache_creation_input_tokens" in usage else {}
    assert compactor.outcome(False, score=0.5) == {
        "success": False,
        "loads": [900],
        "handoffs": 0,
        "applied": sorted((*COMPACTING, *DECIDING)),
        "usage": {"prompt_tokens": 900, "output_tokens": 5, "cached_tokens": 700, **written},
        "score": 0.5,
    }


def test_tools_and_system_count_before_any_reply():
    policy = {"compact_at_tokens": 1500, "note_tokens": 0}
    assert Compactor(policy).compact(history(4)) == history(4)
    assert len(Compactor(policy).compact(history(4), system="x" * 1500, tools=[{"name": "y" * 1500}])) == 4


async def test_an_async_writer():
    async def write(messages, max_tokens):
        return "NOTE-1"

    assert notes_in({"messages": await Compactor({"chunk": 3}, write).acompact(history(3))}) == ["NOTE-1"]
    with pytest.raises(BadInput, match="acompact"):
        Compactor({"chunk": 3}, write).compact(history(3))


def test_a_policy_comes_from_anywhere(tmp_path, monkeypatch):
    policy, file = Policy(compact_at_tokens=32_000), tmp_path / "policy.json"
    file.write_text('{"compact_at_tokens": "32k"}', encoding="utf-16")
    assert {
        load_policy(s) for s in (policy, policy.to_dict(), file, str(file), '{"compact_at_tokens": 32000}')
    } == {policy}
    for value in (str(file), json.dumps(policy.to_dict())):
        monkeypatch.setenv("HANDOFFTAX_POLICY", value)
        assert (load_policy(), load_policy({"chunk": 2})) == (policy, Policy(chunk=2))


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda: Compactor(), "set HANDOFFTAX_POLICY"),
        (lambda: Compactor("absent.json"), "absent.json"),
        (lambda: Compactor({"chunks": 3}), "chunks"),
        (lambda: Compactor({"chunk": 0}), "chunk"),
        (lambda: Compactor({"chunk": 3}), "write_note"),
        (lambda: Compactor({"chunk": 3}, lambda messages: ""), "max_tokens"),
        (lambda: Compactor({"chunk": 3, "strategy": "state"}), "'state'"),
        (lambda: Compactor({"chunk": 3, "note_model": "openai/mini"}, Writer()), "note_models"),
        (lambda: Compactor({"chunk": 3}, Writer(42)).compact(history(3)), "not int"),
        (lambda: Compactor({}).compact(["Hello"]), "needs a role"),
        (lambda: Compactor({}).record(10), "compact"),
    ],
)
def test_misuse_is_named(use, words):
    with pytest.raises(BadInput, match=words):
        use()


@pytest.mark.parametrize("part", [{"batch": 4}, {"thinking": 99}])
def test_what_cannot_be_applied_is_refused(part):
    with pytest.raises(BadInput, match=next(iter(part))):
        Compactor(part)


def test_it_imports_nothing_heavy():
    code = "from handofftax.integrations import Compactor; Compactor({}).compact([])"
    code += "; import sys; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "scipy", "aiohttp", "pydantic", "langchain_core", "openai", "rich"} & set(modules)
