"""Seeded conversations in each wire format, with all that real ones hold, against a strict server."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from functools import cache
from hashlib import sha1
from random import Random
from typing import Annotated

import pytest

from handofftax import Compactor
from handofftax.core.handoff import MASK
from handofftax.core.handoff.media import BLANK_PICTURE

pytestmark = pytest.mark.filterwarnings("ignore::handofftax.integrations.PolicyWarning")

TASK, PIXELS, WINDOW = "Audit the ledger.", "QUJD" * 300, 20_000
URL = f"data:image/png;base64,{PIXELS}"


def say(role, content, **more):
    return {"role": role, "content": content, **more}


class Chat:
    reminds = "developer"

    def reply(self, text, calls, signature):
        made = [{"id": i, "type": "function", "function": {"name": "look", "arguments": "{}"}} for i in calls]
        thought = {"text": "Hmm.", "format": "anthropic-claude-v1", "signature": signature}  # By OpenRouter.
        return [say("assistant", text, reasoning_details=[thought], **({"tool_calls": made} if made else {}))]

    def results(self, results, picture, words):
        shown = [{"type": "text", "text": "The screen:"}, {"type": "image_url", "image_url": {"url": URL}}]
        return [
            *(say("tool", text, tool_call_id=i) for i, text in results),
            *[say("user", words)] * bool(words),
            *[say("user", shown[picture % 2 :])] * bool(picture),
        ]

    def sdk_type(self):
        from openai.types.chat import ChatCompletionMessageParam

        return ChatCompletionMessageParam

    def events(self, message):
        """The calls that it makes, and those that it answers."""
        return [call["id"] for call in message.get("tool_calls", ())], [message.get("tool_call_id")]


class Ollama(Chat):
    reminds = "system"

    def reply(self, text, calls, signature):
        made = [{"function": {"name": i, "arguments": {}}} for i in calls]
        return [say("assistant", text, thinking="Hmm.", tool_calls=made)]

    def results(self, results, picture, words):
        given = [say("tool", text, tool_name=i) for i, text in results]
        if picture == 1:
            given[0]["images"] = [PIXELS]
        return (
            given + [say("user", words)] * bool(words) + [say("user", "", images=[PIXELS])] * (picture == 2)
        )

    def sdk_type(self):
        from ollama import Message
        from pydantic import BeforeValidator

        def wrap_images(message):  # As its client does.
            return message | {"images": [{"value": image} for image in message.get("images", ())]}

        return Annotated[Message, BeforeValidator(wrap_images)]

    def events(self, message):
        return [call["function"]["name"] for call in message.get("tool_calls", ())], [
            message.get("tool_name")
        ]


class Claude:
    reminds = None

    def reply(self, text, calls, signature):
        made = [{"type": "tool_use", "id": i, "name": "look", "input": {}} for i in calls]
        thought = {"type": "thinking", "thinking": "Hmm.", "signature": signature}
        return [say("assistant", [thought, {"type": "text", "text": text}, *made])]

    def results(self, results, picture, words):
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXELS}}
        blocks = [
            {"type": "tool_result", "tool_use_id": i, "content": [{"type": "text", "text": text}]}
            for i, text in results
        ]
        blocks[0]["content"] += [image] * (picture == 1)
        beside = [{"type": "text", "text": words or "<system-reminder>Be brief.</system-reminder>"}]
        return [say("user", blocks + beside + [image] * (picture == 2))]

    def sdk_type(self):
        from anthropic.types import MessageParam

        return MessageParam

    def events(self, message):
        blocks = blocks_of(message)
        return [b["id"] for b in blocks if b["type"] == "tool_use"], [b.get("tool_use_id") for b in blocks]


class Responses:
    reminds = "developer"

    def reply(self, text, calls, signature):
        made = [{"type": "function_call", "call_id": i, "name": "look", "arguments": "{}"} for i in calls]
        if calls and calls[0].endswith("0-0"):
            screenshot = {
                "action": {"type": "screenshot"},
                "pending_safety_checks": [],
                "status": "completed",
            }
            made[0] = {"type": "computer_call", "id": "i", "call_id": calls[0], **screenshot}
        thought = {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x" * 300}
        return [thought, say("assistant", text), *made]

    def results(self, results, picture, words):
        given = [{"type": "function_call_output", "call_id": i, "output": text} for i, text in results]
        if results[0][0].endswith("0-0"):
            screen = {"type": "computer_screenshot", "image_url": URL}
            given[0] |= {"type": "computer_call_output", "output": screen}
        image = {"type": "input_image", "image_url": URL, "detail": "auto"}
        return given + [say("user", words)] * bool(words) + [say("user", [image])] * bool(picture)

    def sdk_type(self):
        from openai.types.responses import ResponseInputItemParam

        return ResponseInputItemParam

    def events(self, item):
        kind, call = item.get("type", ""), [item.get("call_id")]
        return call * kind.endswith("_call"), call * kind.endswith("_output")


FORMATS = {"chat": Chat(), "ollama": Ollama(), "anthropic": Claude(), "responses": Responses()}


def blocks_of(message):
    return message["content"] if isinstance(message.get("content"), list) else []


def seal(messages, tools):
    """Claude binds thinking to the tools and the messages before it, their thinking aside."""
    said = [[b for b in blocks_of(m) if b["type"] != "thinking"] or m.get("content") for m in messages]
    return sha1(repr([said, tools]).encode()).hexdigest()[:20]


def count(messages):
    """The server's tokens: 1,000 a picture, and 3.5 characters of the rest."""
    read = [{key: part for key, part in each.items() if key != "reasoning_details"} for each in messages]
    text = json.dumps(read).replace("x" * 300, "").replace(BLANK_PICTURE, "")
    return 1000 * text.count(PIXELS) + round(len(text.replace(PIXELS, "")) / 3.5)


@cache
def checker(form):
    from pydantic import TypeAdapter

    return TypeAdapter(form.sdk_type())


def consume(value):
    """pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict | list | Iterator):
        for part in value.values() if isinstance(value, dict) else value:
            consume(part)


@cache
def require_sdk_type(form, message):
    consume(checker(form).validate_python(json.loads(message)))


class TooLong(Exception):
    pass


class BadSignature(Exception):
    pass


def serve(form, messages, tools, *, is_note=False):
    waiting = set()
    for place, message in enumerate(messages):
        require_sdk_type(form, json.dumps(message))
        calls, answers = form.events(message)
        answers = set(filter(None, answers))
        assert answers <= waiting, "a result without its call"
        assert answers or not waiting or (calls and "type" in message), "a call without its result"
        waiting = (waiting - answers) | set(calls)
        if message.get("type") == "reasoning":
            assert messages[place + 1].get("role") == "assistant", "reasoning without its reply"
    assert not waiting, "a call without its result"
    assert TASK in json.dumps(messages)
    if count(messages) > WINDOW:
        raise TooLong(f"prompt is too long: {count(messages)} tokens > {WINDOW} maximum")
    signed = [(p, b) for p, m in enumerate(messages) for b in blocks_of(m) if b["type"] == "thinking"]
    signed += [(p, b) for p, m in enumerate(messages) for b in m.get("reasoning_details", ())]
    if any(block["signature"] != seal(messages[:place], tools) for place, block in signed[:1] + signed[-1:]):
        assert is_note, "a step was sent with thinking that was signed under another prompt"
        raise BadSignature("Invalid signature in thinking block.")


def converse(form, seed, met):
    rng, tools, failed = Random(seed), ["look"], []
    threshold = rng.choice([None, 7000, 7000, 10_000])
    policy = {
        "chunk": None if threshold else rng.randint(1, 4),
        "compact_at_tokens": threshold,
        "strategy": rng.choice(["note", "note", "reset", "mask"]),
        "note_tokens": 50,
        "keep_recent": rng.choice([0, 0, 2]),
    }
    failing, keep_returned = rng.choice([0, 0, 0.3]), rng.random() < 0.3

    def write_note(messages, max_tokens, tools):
        try:
            serve(form, messages, tools, is_note=True)
        except TooLong:
            met["pieces"] += 1
            raise
        except BadSignature:
            raise
        except Exception as error:
            pytest.fail(f"seed {seed}: {error}")  # The compactor would take an exception for a failed note.
        # At most twice running, which the window has room for.
        if len(failed) < 2 and not restarted and rng.random() < failing:
            failed.append(True)
            met["failed notes"] += 1
            call = {"id": "n", "function": {"name": "look"}}
            return rng.choice(["", "<think>THOUGHT", say("assistant", "", tool_calls=[call])])
        return "<think>THOUGHT</think>" + " ".join(re.findall(r"Reply \d+", json.dumps(messages))[-3:])

    compactor, history, latest, rested = Compactor(policy, write_note), [say("user", TASK)], TASK, True
    for step in range(40):
        if restarted := rng.random() < 0.1:
            saved, compactor = compactor.save_notes(), Compactor(policy, write_note)
            if step % 2:
                compactor.restore_notes(saved)
            met["restarts", step % 2] += 1
        before, handoffs = deepcopy(history[-6:]), compactor.handoffs
        sent = compactor.compact(history, tools=tools)
        serve(form, sent, tools)
        compactor.record(load := count(sent))

        text = json.dumps(sent)
        assert history[-6:] == before
        assert latest in text, "the user's latest words are lost"
        assert "THOUGHT" not in text
        handed_off = compactor.handoffs > handoffs
        if threshold and rested and (handed_off or not failed):
            # This server counts up to a fifth more than is estimated: of the newest messages, or of all
            # of them where a restart has lost its last count.
            uncounted = restarted and not step % 2
            assert load <= (1.2 if uncounted else 1.03) * threshold, f"at step {step}"
            met["near the threshold"] += load > 0.9 * threshold
        if handed_off:
            failed.clear()
            met[policy["strategy"]] += 1
            met["masked"] += MASK in text
        rested = not handed_off

        calls = [f"c{step}-{n}" for n in range(rng.choice([0, 1, 1, 1, 3]))]
        words = f"Steering {'ABCDEFGHIJ'[step % 10]}{step}." if not calls or rng.random() < 0.15 else ""
        results = [(call, "word " * rng.randint(20, 300)) for call in calls]
        history = [
            *(sent if keep_returned else history),
            *form.reply(f"Reply {step}.", calls, seal(sent, tools)),
            *(form.results(results, rng.choice([0, 0, 1, 2]), words) if calls else [say("user", words)]),
        ]
        if form.reminds and seed % 2:
            history.append(say(form.reminds, f"To-do list at turn {step}: " + "item " * 60))
        latest = words or latest
        if policy["strategy"] == "mask" and step == 20:
            break  # Calls and replies are never masked, so in the end they alone fill any threshold.


@pytest.mark.parametrize("name", FORMATS)
def test_every_request_is_valid_and_keeps_what_it_must(name):
    met = Counter()
    for seed in range(60):
        try:
            converse(FORMATS[name], seed, met)
        except (AssertionError, TooLong) as error:
            error.add_note(f"seed {seed}")
            raise
    assert len(met) == 9
    assert min(met.values()) >= 5
