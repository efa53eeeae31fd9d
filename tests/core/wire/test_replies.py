"""Replies, built with the providers' own SDK types where they have one."""

import pytest
from anthropic.types import Message as AnthropicMessage
from ollama import ChatResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from handofftax.core import wire
from handofftax.core.messages import ToolCall
from handofftax.core.usage import Usage

CALL = ToolCall("c1", "read", '{"path": "é"}')
CHAT = {
    "id": "r",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "choices": [
        {
            "index": 0,
            "finish_reason": "length",
            "message": {
                "role": "assistant",
                "content": "<think>Hm.</think>\nDone.",
                "tool_calls": [
                    {
                        "id": "c1",
                        "type": "function",
                        "function": {"name": "read", "arguments": CALL.arguments},
                    }
                ],
            },
        }
    ],
    "usage": {
        "prompt_tokens": 100,
        "completion_tokens": 9,
        "total_tokens": 109,
        "prompt_tokens_details": {"cached_tokens": 60},
    },
}
RESPONSES = {
    "id": "r",
    "object": "response",
    "created_at": 1,
    "model": "m",
    "status": "incomplete",
    "incomplete_details": {"reason": "max_output_tokens"},
    "output": [
        {
            "type": "reasoning",
            "id": "t",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": "Hm."}],
        },
        {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "incomplete",
            "content": [{"type": "output_text", "text": "Done.", "annotations": []}],
        },
        {"type": "function_call", "call_id": "c1", "name": "read", "arguments": CALL.arguments},
    ],
    "usage": {
        "input_tokens": 100,
        "output_tokens": 9,
        "total_tokens": 109,
        "input_tokens_details": {"cached_tokens": 60},
    },
}
ANTHROPIC = {
    "id": "r",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "stop_reason": "max_tokens",
    "content": [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "text", "text": "Do"},
        {"type": "text", "text": "ne."},
        {"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "é"}},
    ],
    "usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 9},
}
OLLAMA = {
    "model": "m",
    "done": True,
    "done_reason": "length",
    "prompt_eval_count": 100,
    "prompt_eval_cached_count": 60,
    "eval_count": 9,
    "message": {
        "role": "assistant",
        "content": "Done.",
        "thinking": "Hm.",
        "tool_calls": [{"id": "c1", "function": {"name": "read", "arguments": {"path": "é"}}}],
    },
}


@pytest.mark.parametrize(
    "payload",
    [
        *(CHAT, RESPONSES, ANTHROPIC, OLLAMA),
        ChatCompletion.model_validate(CHAT).model_dump(),
        Response.construct(**RESPONSES).model_dump(),
        AnthropicMessage.model_validate(ANTHROPIC).model_dump(),
    ],
)
def test_every_protocol_gives_the_same_reply(payload):
    reply = wire.decode_reply(payload)
    assert (reply.text, reply.finish, reply.tool_calls) == ("Done.", "capped", (CALL,))
    assert reply.usage == wire.decode_usage(payload) == Usage(100, 9, 60)
    assert (reply.served_by, reply.flags) == ("m", ())


def test_a_call_without_an_id_is_given_one():
    [call] = wire.decode_reply(ChatResponse.model_validate(OLLAMA).model_dump()).tool_calls
    assert call.id
    assert (call.name, call.arguments) == (CALL.name, CALL.arguments)


@pytest.mark.parametrize(
    ("message", "finish", "calls"),
    [
        (CHAT["choices"][0], "capped", (CALL,)),
        (CHAT["choices"][0]["message"], "stop", (CALL,)),
        (RESPONSES["output"][1], "capped", ()),
        ({"role": "assistant", "content": ANTHROPIC["content"]}, "stop", (CALL,)),
        (OLLAMA["message"], "stop", (CALL,)),
        ({"content": ["Do", {"type": "text", "text": "ne."}]}, "stop", ()),
    ],
)
def test_a_bare_message_is_a_reply_of_unknown_load(message, finish, calls):
    reply = wire.decode_reply(message)
    assert (reply.text, reply.finish, reply.tool_calls) == ("Done.", finish, calls)
    assert (reply.usage.prompt_tokens, reply.flags) == (0, ("estimated_usage",))


@pytest.mark.parametrize(
    "payload",
    [
        {"choices": [{"finish_reason": "stop", "message": {"content": None, "refusal": "No."}}]},
        {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]},
        {"output": [], "status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
        {"content": [], "stop_reason": "refusal"},
    ],
)
def test_refusals(payload):
    assert (wire.decode_reply(payload).finish, wire.decode_reply(payload).text) == ("refused", "")


def test_what_is_no_reply_is_refused():
    with pytest.raises(ValueError, match="not a Chat Completions"):
        wire.decode_reply({"summary": "Done."})


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        ({}, Usage()),
        ({"input_tokens": 100, "cache_read_input_tokens": 60, "output_tokens": 9}, Usage(160, 9, 60)),
        ({"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 9}, Usage(100, 9, 60)),
        ({"input_tokens": 3, "cache_creation_input_tokens": 60}, Usage(63, 0, None, 60)),
        ({"prompt_tokens": 100, "cache_read_input_tokens": 60}, Usage(100, 0, 60)),
        (
            {"prompt_tokens": 20, "completion_tokens": 198, "total_tokens": 623},
            Usage(20, 603, None, None, 405),
        ),
        ({"usage": {"prompt_tokens": 100}, "timings": {"cache_n": 60}}, Usage(100, 0, 60)),
        ({"prompt_tokens": "100", "completion_tokens": -1, "prompt_tokens_details": None}, Usage(100)),
    ],
)
def test_counts(counts, usage):
    assert wire.decode_usage(counts) == usage


def test_finish_reasons():
    reasons = (None, "end_turn", "tool_calls", "MAX_TOKENS", "model_length", "error", "SAFETY")
    assert [*map(wire.finish_of, reasons)] == [*["stop"] * 3, *["capped"] * 3, "refused"]


@pytest.mark.parametrize(
    ("text", "answer"), [(" 4", " 4"), ("<think>a</think>\n4", "4"), ("a</think>4", "4"), ("<think>a", "")]
)
def test_reasoning_is_no_answer(text, answer):
    assert wire.without_reasoning(text) == answer
