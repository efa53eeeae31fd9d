"""What users of other compactors have reported: lost words, wrong sizes, and stranded conversations."""

import asyncio
import json
import re
import sys
from base64 import b64encode
from copy import deepcopy
from itertools import pairwise

import pytest

from handofftax import Compactor
from handofftax.core.calls import Fault
from handofftax.core.errors import BadInput
from handofftax.core.handoff import MASK
from handofftax.core.policy import Policy
from handofftax.integrations.plain import PlainMessages
from handofftax.routes.agent.agents import make_agent
from tests.integrations.server import TASK, notes_in, pages_in, text, unpaired
from tests.integrations.test_compactor import OPENING, Writer, chat_step, claude_step, history

PIXELS = "QUJD" * 100_000
URL = f"data:image/png;base64,{PIXELS}"
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
PROSE = "word" * 60_000
PDF = b"%PDF-1.7 /Type /Pages " + b"<< /Type /Page >> " * 30
FOUND = {"type": "web_search_result", "encrypted_content": b64encode(PROSE[:60_000].encode()).decode()}
SEARCH = {"type": "web_search_tool_result", "content": [FOUND]}


def user(content, **more):
    return {"role": "user", "content": content, **more}


def encoded(data):
    return b64encode(data).decode()


def sent_last(policy, steps, opening=OPENING, keep_returned=False):
    compactor, messages = Compactor({"note_tokens": 50} | policy, Writer()), list(opening)
    loads = []
    for step in steps:
        sent = compactor.compact(messages := messages + step)
        messages = sent if keep_returned else messages
        loads.append(compactor.loads[-1])
    return sent, max(loads)


@pytest.mark.parametrize(
    "tags",
    [
        *((f"<{name}>", f"</{name}>") for name in ("think", "THINK", "thinking", "mm:think", "reasoning")),
        ("[THINK]", "[/THINK]"),
        ("<|channel>thought", "<channel|>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
    ],
)
@pytest.mark.parametrize(
    ("shape", "notes"), [("{}NOTE-1{} NOTE-2", ["NOTE-2"]), ("{}NOTE-1{}", []), ("{}NOTE-1", [])]
)
def test_thinking_is_never_a_note(tags, shape, notes):
    sent = {"messages": Compactor({"chunk": 3}, Writer(shape.format(*tags))).compact(history(3))}
    assert (notes_in(sent), pages_in(sent)) == (notes, [3] if notes else [1, 2, 3])


@pytest.mark.parametrize(
    ("written", "notes"),
    [
        ("NOTE-1[/THINK]NOTE-2", ["NOTE-2"]),
        ("<thinking>NOTE-1</thinking><thinking>NOTE-1</thinking>NOTE-2", ["NOTE-2"]),
        ("NOTE-2\n<thinking>NOTE-1</thinking>\nNOTE-3", ["NOTE-2", "NOTE-3"]),
        ("Certainly.\n<think>NOTE-1", []),
        ("<analysis>NOTE-1</analysis><summary>NOTE-2</summary>", ["NOTE-2"]),
        ("<analysis>NOTE-1</analysis>", ["NOTE-1"]),
        ("NOTE-1: the parser now strips `<think>...</think>`. NOTE-2", ["NOTE-1", "NOTE-2"]),
        ("NOTE-1 `x`</think>`NOTE-2`", ["NOTE-2"]),
        ("<think>NOTE-1 `</think>`NOTE-2`", ["NOTE-2"]),
        ({"content": [{"type": "text", "text": "NOTE-1"}], "stop_reason": "pause_turn"}, []),
        ({"content": [{"type": "text", "text": "NOTE-1"}], "stop_reason": "server_timeout"}, []),
        ({"error": {"message": "NOTE-1 is overloaded."}}, []),
        ("analysisNOTE-1assistantfinalNOTE-2", ["NOTE-2"]),
        ("NOTE-1, let me look.\n<tool_call>{}</tool_call>", []),
        ('<｜｜DSML｜｜tool_calls><｜｜DSML｜｜invoke name="NOTE-1">', []),
        ("NOTE-1: the parser now reads <tool_call> tags.", ["NOTE-1"]),
    ],
)
def test_a_note_loses_its_thinking_and_nothing_else(written, notes):
    sent = Compactor({"chunk": 3}, lambda *_: written).compact(history(3))
    assert re.findall(r"NOTE-\d", json.dumps(sent)) == notes


@pytest.mark.parametrize("keep_returned", [False, True])
@pytest.mark.parametrize("strategy", ["note", "reset", "mask"])
@pytest.mark.parametrize("caption", ["", "The screen after step {}:"])
@pytest.mark.parametrize(
    "asked", ["Cancel order 4417.", [{"type": "text", "text": "Cancel order 4417."}, PICTURE]]
)
def test_screenshots_are_shed_and_the_request_before_them_is_kept(asked, caption, strategy, keep_returned):
    opening = [user("Hello."), {"role": "assistant", "content": "What shall I do?"}, user(asked)]
    steps = [
        [*chat_step(n, "Clicked."), user([{"type": "text", "text": caption.format(n)}, PICTURE])]
        for n in range(30)
    ]
    sent, most = sent_last({"compact_at_tokens": 8000, "strategy": strategy}, steps, opening, keep_returned)
    assert "4417" in json.dumps(sent)
    assert (most <= 8000, unpaired(sent)) == (True, False)


@pytest.mark.parametrize("keep_returned", [False, True])
@pytest.mark.parametrize("reminder", ["", "Steps used: {}.", "<system-reminder>Now do {}.</system-reminder>"])
def test_words_beside_a_result_outlast_many_handoffs_and_displace_no_request(reminder, keep_returned):
    steps = [claude_step(n) for n in range(12)]
    for n, (_, result) in enumerate(steps):
        result["content"].append({"type": "text", "text": "Do not push." if n == 1 else reminder.format(n)})
    opening = [*OPENING, {"role": "assistant", "content": "Done."}, user("Now Bergen.")]
    sent, _ = sent_last({"chunk": 3}, steps, opening, keep_returned)
    assert [str(sent).count(words) for words in (TASK, "Now Bergen.", "Do not push.")] == [1, 1, 1]
    assert "PAGE-1 " not in json.dumps(sent)


@pytest.mark.parametrize("keep_returned", [False, True])
@pytest.mark.parametrize("strategy", ["note", "mask"])
@pytest.mark.parametrize(
    "opens", [lambda n: f"To-do list at turn {n}:", lambda n: "".join(chr(97 + int(d)) for d in f"{n}")]
)
def test_a_reminder_sent_each_turn_is_shed_and_a_standing_instruction_is_not(opens, strategy, keep_returned):
    steps = [
        [*chat_step(n), {"role": "developer", "content": f"{opens(n)} " + "item " * 100}] for n in range(80)
    ]
    steps[3].append({"role": "developer", "content": "Use euros."})
    sent, most = sent_last(
        {"compact_at_tokens": 4000, "strategy": strategy}, steps, keep_returned=keep_returned
    )
    assert most <= 4000
    assert {"Use euros.", text(steps[-1][-1])} <= set(map(text, sent))


@pytest.mark.parametrize(
    ("message", "tokens"),
    [
        (user("What is this?", images=[PIXELS]), 1000),
        ({"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": URL}}, 1000),
        (user([{"type": "input_image", "image_url": URL}] * 2), 2000),
        (user([{"type": "document", "source": {"type": "text", "data": PROSE}}]), 60_000),
        (user([{"type": "document", "source": {"type": "content", "content": PROSE}}]), 60_000),
        (
            user([{"type": "input_file", "file_data": f"data:text/csv;base64,{encoded(PROSE.encode())}"}]),
            60_000,
        ),
        (user([{"type": "document", "source": {"type": "base64", "data": encoded(PDF)}}]), 60_000),
        (
            user([{"type": "file", "file": {"file_data": f"data:application/pdf;base64,{encoded(PDF)}"}}]),
            60_000,
        ),
        (user([{"inline_data": {"mime_type": "image/png", "data": PIXELS}}]), 1000),
        (user([{"type": "media", "mime_type": "image/png", "data": PIXELS}]), 1000),
        (
            user([{"type": "resource", "resource": {"mimeType": "application/pdf", "blob": encoded(PDF)}}]),
            60_000,
        ),
        ({"role": "assistant", "content": [SEARCH]}, 15_000),
        (user("仓库里有螺栓" * 1000), 5250),
        (user("привет" * 1000), 2250),
        (user("🔩" * 1000), 1500),
    ],
)
def test_sizes_before_a_server_has_counted(message, tokens):
    assert PlainMessages().read(message).tokens == pytest.approx(tokens, abs=20)


@pytest.mark.parametrize(
    ("message", "digest"),
    [
        (user("Größe", images=["QUJD"]), "4ec3193a7b6fd27ceae36e25f9c58829"),
        (user([PICTURE, {"type": "text", "text": "This."}]), "7d47689f8a044ebbdf951f16ebec6594"),
        (
            {"type": "computer_call_output", "output": {"image_url": "data:image/png;base64,AAAA"}},
            "1f43863c94ec79845d9d5410cc9cca31",
        ),
        (claude_step(1)[0], "9c4a54f3de50358b18d187e7fdc7493b"),
        (claude_step(1)[1], "ca81a515521ad1f70844906718d7d90d"),
    ],
)
def test_digests_are_those_that_the_first_release_put_in_checkpoints(message, digest):
    assert PlainMessages().read(message).digest.hex() == digest


@pytest.mark.parametrize("listed", [True, False])
def test_a_servers_tool_loop_is_billed_whole_but_is_not_one_prompt(listed):
    compactor, messages = Compactor({"compact_at_tokens": 100_000}, Writer()), history(1)
    compactor.compact(messages)
    compactor.record(55_000)
    one = {"type": "message", "input_tokens": 55_000, "output_tokens": 50}
    loop = {"iterations": [one, one]} if listed else {"server_tool_use": {"web_search_requests": 1}}
    compactor.compact(messages)
    compactor.record({"usage": {"input_tokens": 110_000, "output_tokens": 100, **loop}})
    compactor.compact(history(2))
    assert (compactor.loads[1], compactor.handoffs) == (55_000, 0)
    assert compactor.outcome(True)["usage"]["prompt_tokens"] == 165_000


@pytest.mark.parametrize("policy", [{"compact_at_tokens": 2000}, {"compact_at_tokens": 10_000}, {"chunk": 5}])
def test_a_history_larger_than_the_window_is_read_whole_in_pieces(policy):
    def write(messages, max_tokens):
        if len(json.dumps(messages)) > 12_000:
            raise RuntimeError("Please reduce the length of the messages.")
        assert not unpaired(messages)
        return " ".join(f"PAGE-{n}" for n in pages_in({"messages": messages}))

    messages = history(60)
    messages[40:40] = [{"role": "assistant", "content": "Done."}, user("word " * 9000)]
    messages += [{"role": "assistant", "content": "Done."}, user("Go on.")]
    sent = Compactor(policy, write).compact(messages)
    assert (pages_in({"messages": sent}), len(json.dumps(sent)) < 2000) == ([*range(1, 61)], True)


@pytest.mark.parametrize(
    "full",
    [
        {"error": {"message": "This model's maximum context length is 3000 tokens."}},
        {"content": [{"type": "text", "text": "So f"}], "stop_reason": "model_context_window_exceeded"},
        {"choices": [{"message": {"content": "So f"}, "finish_reason": "model_length"}]},
    ],
)
def test_an_overflow_that_is_returned_and_not_raised_is_read_in_pieces_too(full):
    compactor = Compactor({"chunk": 20}, lambda asked, _: full if len(asked) > 20 else "NOTE-1")
    assert notes_in({"messages": compactor.compact(history(20))}) == ["NOTE-1"]


def needs_room_to_think(messages, max_tokens, tools):
    return max_tokens <= 10_000 and "`max_tokens` must be greater than `thinking.budget_tokens`."


def thinks_past_its_cap(messages, max_tokens, tools):
    return max_tokens < 1000 and "Could not finish the message because max_tokens was reached."


def takes_no_user_after_a_tool(messages, max_tokens, tools):
    return messages[-2]["role"] == "tool" and "Unexpected role 'user' after role 'tool'"


def botches_a_call(messages, max_tokens, tools):
    return tools and "{'code': 'tool_use_failed', 'failed_generation': 'The prompt is too long'}"


@pytest.mark.parametrize(
    ("objection", "first_at"),
    [
        (needs_room_to_think, 3),
        (thinks_past_its_cap, 4),
        (takes_no_user_after_a_tool, 3),
        (botches_a_call, 3),
    ],
)
def test_an_error_that_every_note_would_meet_is_learnt_from(objection, first_at):
    def write(messages, max_tokens, tools):
        if words := objection(messages, max_tokens, tools):
            refused.append(len(counts))
            raise RuntimeError(words)
        return "NOTE-1"

    compactor, counts, refused = Compactor({"chunk": 3}, write), [], []
    for steps in range(8):
        compactor.compact(history(steps), tools=[{"name": "read_page"}])
        counts.append(compactor.handoffs)
    assert (counts.index(1), counts[-1], set(refused)) == (first_at, 2, {3})


def test_one_tool_call_does_not_strand_a_server_that_needs_the_tools():
    def write(messages, max_tokens, tools):
        if not tools:
            raise RuntimeError("The toolConfig field must be defined when using toolUse and toolResult.")
        return replies.pop(0)

    replies = [chat_step(9)[0], "NOTE-1"]
    compactor = Compactor({"chunk": 3}, write)
    sent = [compactor.compact(history(steps), tools=[{"name": "read_page"}]) for steps in (3, 4)]
    assert notes_in({"messages": sent[-1]}) == ["NOTE-1"]


@pytest.mark.parametrize("policy", [{"chunk": 4}, {"compact_at_tokens": 1500}])
@pytest.mark.parametrize("strategy", ["note", "mask"])
@pytest.mark.parametrize("role", ["developer", "user"])
def test_a_reminder_that_is_sent_last_and_not_kept_does_not_lose_the_note(role, strategy, policy):
    compactor, plain = (Compactor(policy | {"strategy": strategy}, Writer()) for _ in range(2))
    for steps in range(1, 21):
        reminder = {"role": role, "content": f"Step {steps}."}
        sent = compactor.compact([*history(steps), reminder])
        plain.compact(history(steps))
        roles = [message["role"] for message in sent]
        assert (sent[-1], unpaired(sent), ("assistant",) * 2 in pairwise(roles)) == (reminder, False, False)
    assert 2 <= compactor.handoffs <= plain.handoffs <= 5


def test_context_that_is_added_to_the_last_message_alone_does_not_lose_the_note_or_the_servers_count():
    compactor, messages = Compactor({"compact_at_tokens": 3000, "note_tokens": 50}, Writer()), [*OPENING]
    for number in range(20):
        messages += [{"role": "assistant", "content": "word " * 200}, user(f"Question {number}?")]
        sent = compactor.compact([*messages[:-1], user(f"From the manual: bolts. Question {number}?")])
        compactor.record(2 * sum(PlainMessages().read(message).tokens for message in sent))
    assert (compactor.handoffs, max(compactor.loads) <= 3000) == (3, True)


def test_what_a_shell_printed_is_masked():
    def step(number):
        printed = {
            "stdout": f"PAGE-{number} " * 50,
            "stderr": "",
            "outcome": {"type": "exit", "exit_code": 0},
        }
        return [
            {"type": "shell_call", "call_id": f"c{number}", "action": {"commands": ["cat"]}},
            {"type": "shell_call_output", "call_id": f"c{number}", "output": [printed]},
        ]

    sent = Compactor({"chunk": 3, "strategy": "mask"}).compact(history(3, step))
    assert [item["output"][0]["stdout"][:6] for item in sent[3::2]] == [MASK[:6], MASK[:6], "PAGE-3"]


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"type": "human", "content": "Go on."}, "LangChain"),
        (user([{"toolResult": {"toolUseId": "c1", "content": [{"text": "Done."}]}}]), "Converse"),
    ],
)
def test_a_format_that_would_be_cut_wrongly_is_refused(message, named):
    with pytest.raises(BadInput, match=named):
        Compactor({"chunk": 3}, Writer()).compact([message])


def test_a_note_that_failed_is_asked_for_again_though_no_step_could_be_taken():
    compactor = Compactor({"chunk": 3}, Writer(*[ConnectionError()] * 4))
    notes = [notes_in({"messages": compactor.compact([*history(3), user("Go on.")])}) for _ in range(5)]
    assert notes == [[]] * 4 + [["NOTE-5"]]


def test_saved_notes_carry_a_conversation_to_another_process():
    first, writer = Compactor({"chunk": 3}, Writer()), Writer()
    first.compact(history(3))
    second = Compactor({"chunk": 3}, writer)
    second.restore_notes(first.save_notes())
    assert (second.compact(history(4)), writer.calls) == (first.compact(history(4)), [])
    with pytest.raises(BadInput, match="save_notes"):
        second.restore_notes("{}")


@pytest.mark.parametrize(
    ("policy", "note", "thinks"),
    [
        ({"compact_at_tokens": 1.2}, "NOTE-1", False),
        ({"compact_at_tokens": 3}, "NOTE-1", True),
        ({"chunk": 3}, "", False),
        ({"chunk": 6}, "", True),
    ],
)
def test_thinking_that_a_lost_note_may_have_preceded_is_not_sent(policy, note, thinks):
    messages = history(6, claude_step)
    size = sum(PlainMessages().read(message).tokens for message in messages)
    policy = {name: int(value * (1 if name == "chunk" else size)) for name, value in policy.items()}
    compactor = Compactor(policy, Writer(note))
    sent = compactor.compact(messages)
    assert (len(sent), "signature" in json.dumps(sent), compactor.handoffs) == (len(messages), thinks, 0)
    if "compact_at_tokens" in policy:
        step = claude_step(7)
        assert compactor.compact(messages + step) == compactor.compact(sent + step) == sent + step


def test_a_long_history_that_is_edited_in_place_is_read_again():
    compactor, messages = Compactor({"chunk": 3, "strategy": "mask"}), deepcopy(history(40, claude_step))
    compactor.compact(messages)
    messages[1]["content"] = "Another task."
    messages[5]["content"][0]["content"] = "Short."
    messages[6]["content"][1]["cache_control"] = {"type": "ephemeral"}
    assert compactor.compact(messages) == Compactor({"chunk": 3, "strategy": "mask"}).compact(messages)
    del messages[6]["content"][1]["cache_control"]
    assert "cache_control" not in json.dumps(sent := compactor.compact(messages))
    assert json.dumps(sent).count(MASK) == 38


AGENT = """
from handofftax import Compactor
def agent(case, policy):
    Compactor(policy).compact([{"role": "user", "content": "word" * 100}])
    raise RuntimeError("The agent failed.") from ValueError(case)
async def awaited(case, policy):
    agent(case, policy)
"""


@pytest.mark.parametrize("kind", ["command", "agent", "awaited"])
def test_to_tune_an_overflow_is_a_failed_run_and_another_error_is_a_fault(kind):
    exec(AGENT, names := {})
    script = AGENT + "import os; agent(os.environ['HANDOFFTAX_CASE'], None)"
    agent = make_agent(names.get(kind) or [sys.executable, "-c", script])

    outcome = asyncio.run(agent("prompt is too long: 213462 tokens > 200000 maximum", Policy(), 1))
    assert (outcome.success, outcome.loads) == (False, (104,))
    with pytest.raises(Fault):
        asyncio.run(agent("No such file.", Policy(), 1))
