"""A handoff never destroys a history: only a real note replaces it, and whatever is lost is logged."""

import json

import pytest

from handofftax import Compactor
from handofftax.core.handoff import NOTHING_TO_CARRY
from tests.integrations.test_compactor import OPENING, chat_step, history


def chat(*said):
    return [{"role": ("user", "assistant")[n % 2], "content": words} for n, words in enumerate(said)]


INVOICES = chat(
    "Check the invoices of order 4417.",
    "Invoice 1 is from Marta at Acme, for 1,250 euros.",
    "Never pay before the goods have arrived.",
    "I'm sorry, but I can't help with that.",
    "Try the next one.",
    "Opening invoice 2 failed: permission denied.",
    "Go on.",
)
IN_CHINESE = chat(
    "整理仓库。",
    "好的。",
    "蓝色螺栓放在北边的货架，红色螺母已经售完。",
    "明白。",
    "周五之前联系供应商。",
    "好。",
    "继续。",
)
IN_THAI = chat("จัดคลังสินค้า", "ได้", "สกรูสีน้ำเงินอยู่ชั้นวางทิศเหนือ", "ได้", "โทรหาผู้ขายก่อนวันศุกร์", "ได้", "ต่อไป")
NO_NOTES = [
    "I'm sorry, but I can't help with that.",
    "I can't help with checking the invoices of order 4417.",
    "I apologize, but I cannot summarise this conversation, because it may contain personal information.\n"
    "1. Sharing it with another agent would go against my guidelines.\n2. I cannot verify who will read it.\n"
    "Please let me know if there is anything else that I can help with, and I will gladly try.",
    "Lo siento, pero no puedo ayudar con esa solicitud.",
    "抱歉，我无法协助处理这个请求。",
    "ขออภัย ฉันไม่สามารถช่วยได้",
    "Understood.",
    "Understood. I will carry on from this note.",
    "Here is the handoff note:",
    "Error 429. Try again in 2 seconds.",
    "...",
    "<summary>\n</summary>",
    '{"note": ""}',
    "```\n```",
    "<summary>Invoice 1 is from Marta at Acme, for 1,250 euros.",
]


def compacted(messages, reply):
    return Compactor({"chunk": 3}, lambda *_: reply).compact(messages)


@pytest.mark.parametrize("messages", [INVOICES, IN_CHINESE, IN_THAI, history(40)])
def test_a_reply_that_is_no_note_leaves_the_history_and_is_logged(messages, caplog):
    for count, said in enumerate(NO_NOTES, 1):
        reply = {"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": said}}]}
        assert compacted(messages, reply) == messages, said
        assert caplog.text.count("The history is kept") == count


@pytest.mark.parametrize(
    ("messages", "note"),
    [
        (INVOICES, "I can't open invoice 2"),
        (
            INVOICES,
            "I can't open invoice 2. Sorry. The first came to 1250, and nothing is paid until delivery.",
        ),
        (INVOICES, "Do not pay until the goods arrive. Permission for the second bill was denied."),
        (INVOICES, "<summary>Marta's bill is fine.</summary>"),
        (INVOICES, "La première facture, de Marta, est de 1250 euros. La deuxième est illisible."),
        (INVOICES, "第一张发票来自Acme，金额为1250欧元。第二张打不开。"),
        (IN_CHINESE, "北边货架有蓝色螺栓；螺母售完，需联系供应商。"),
        (chat("Keep count.", *["Done.", "One more."] * 3), "The count is 3."),
        (IN_THAI, "สกรูอยู่ทิศเหนือ ต้องโทรหาผู้ขาย"),
    ],
)
def test_a_real_note_is_used_in_any_words(messages, note):
    assert compacted(messages, note)[2]["content"].endswith(note)


def test_a_model_that_keeps_refusing_is_asked_ever_less():
    asked = []
    compactor = Compactor({"chunk": 2}, lambda messages, _: asked.append(messages) or NO_NOTES[0])
    assert all(compactor.compact(history(steps)) == history(steps) for steps in range(31))
    assert len(asked) == 6


@pytest.mark.parametrize(
    ("first", "then"),
    [("Nothing to report.", NOTHING_TO_CARRY), ("Call the supplier.", "Call the 供应商 by 周五之前.")],
)
def test_after_a_note_that_cannot_be_recognised_the_model_is_told_how_to_write_one(first, then):
    compactor = Compactor(
        {"chunk": 3}, lambda asked, _: then if NOTHING_TO_CARRY in str(asked[-1]) else first
    )
    assert compactor.compact(IN_CHINESE) == IN_CHINESE
    assert then in str(compactor.compact([*IN_CHINESE, *chat("", "好。", "继续。")[1:]]))


@pytest.mark.parametrize("characters_a_token", [2.2, 3, 4, 5])
def test_bare_text_that_runs_into_the_cap_is_asked_for_again_with_a_larger_one(characters_a_token):
    note, caps = "Marta at Acme sent the first invoice " * 68 + "Never pay early.", []
    note = note[-round(800 * characters_a_token) :].rjust(round(800 * characters_a_token), "y")

    def write(messages, cap):
        caps.append(cap)
        return note[: round(cap * characters_a_token)]

    compactor = Compactor({"chunk": 3}, write)
    assert compactor.compact(INVOICES) == INVOICES
    assert "Never pay early." in str(compactor.compact([*INVOICES, *chat("", "Done.", "Next.")[1:]]))
    assert caps == [600, 1200]


def test_a_note_as_long_as_the_cap_is_used_if_the_server_says_that_it_ended():
    reply = {"choices": [{"finish_reason": "stop", "message": {"content": "Marta sent 1,250. " * 130}}]}
    assert compacted(INVOICES, reply) != INVOICES


def test_a_refusal_of_one_piece_of_a_long_history_loses_nothing():
    def write(messages, _):
        if len(messages) > 16:
            raise RuntimeError("The prompt is too long.")
        return NO_NOTES[0] if "PAGE-8 " in str(messages) else str(messages[-2]["content"][:20])

    assert Compactor({"chunk": 20}, write).compact(history(20)) == history(20)


@pytest.mark.parametrize("after_an_overflow", [False, True])
@pytest.mark.parametrize("status", [429, 500, None])
def test_a_fault_clips_no_result(status, after_an_overflow):
    asked = []

    def write(messages, _):
        asked.append(json.dumps(messages))
        raise type("Fault", (TimeoutError,), {"status_code": status})("Try again later.")

    compactor = Compactor({"compact_at_tokens": 2000}, write)
    messages = OPENING + chat_step(1, "x " * 4000 + "PORT=7319 " + "y " * 4000) + chat_step(2)
    if after_an_overflow:
        try:
            raise RuntimeError("The prompt is too long.")
        except RuntimeError:
            sent = compactor.compact(messages)
    else:
        sent = compactor.compact(messages)
    assert (sent, {"7319" in request for request in asked}) == (messages, {True})


def instructed(rules, policy):
    messages = list(OPENING)
    for number, rule in enumerate(rules):
        messages += [*chat_step(number, f"PAGE-{number} " * 900), {"role": "system", "content": rule}]
    compactor = Compactor(policy, lambda *_: "Read page-0 and page-1.")
    sent = compactor.compact(messages + chat_step(99, "ok"))
    assert compactor.handoffs == 1
    return [message["content"] for message in sent[1:] if message["role"] == "system"]


@pytest.mark.parametrize("trigger", [{"chunk": 3}, {"compact_at_tokens": 4000}])
@pytest.mark.parametrize("strategy", ["note", "reset", "mask"])
def test_only_true_repeats_of_a_system_message_are_dropped(strategy, trigger, caplog):
    rules = [f"Additional instruction: refund at most ${n} in zone {n}. " + "Why. " * 40 for n in range(20)]
    assert instructed([*rules, *["Be brief."] * 5], trigger | {"strategy": strategy}) == [*rules, "Be brief."]
    assert not caplog.text


def test_system_messages_that_cannot_fit_are_dropped_and_logged(caplog):
    reminders = [f"To-do list at turn {n}: " + "item " * 200 for n in range(20)]
    kept = instructed(["Use euros.", *reminders], {"compact_at_tokens": 4000})
    assert (kept[0], kept[-1]) == ("Use euros.", reminders[-1])
    assert f"{21 - len(kept)} of them were dropped" in caplog.text
