from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handofftax.core import wire
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.wire import anthropic, chat, ollama, responses
from tests.models.calls import HISTORY, TOOLS

CODECS = [chat, responses, anthropic, ollama]
IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}


@pytest.mark.parametrize("codec", CODECS)
def test_a_history_and_its_tools_come_back_as_they_went(codec):
    stop = Message("assistant", "Stopping.", (ToolCall("c3", "stop"),))
    history = [*HISTORY, stop, Message("tool", "", tool_call_id="c3"), Message("user", "Why?")]
    encoded = codec.encode_messages(history)
    if codec is anthropic:
        assert [turn["role"] for turn in encoded] == ["user", *["assistant", "user"] * 2, "user"]
        assert codec.decode_messages(encoded, codec.encode_system(history)) == history
    else:
        assert codec.decode_messages(encoded) == [replace(turn, is_error=False) for turn in history]
    assert wire.decode_tools(codec.encode_tools(TOOLS)) == TOOLS


def test_an_anthropic_transcript_with_a_line_for_each_block():
    result = {
        "type": "tool_result",
        "tool_use_id": "t",
        "content": [{"type": "text", "text": "Shot:"}, IMAGE],
    }
    lines = [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "Strip the </think> tag."}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "look", "input": {}}]},
        {"role": "user", "content": [result, {"type": "text", "text": "Go on."}]},
    ]
    assert anthropic.decode_messages(lines, [{"type": "text", "text": "Be exact."}]) == [
        Message("system", "Be exact."),
        Message("assistant", "Strip the </think> tag.", (ToolCall("t", "look"),)),
        Message("tool", "Shot:\n[image]", tool_call_id="t"),
        Message("user", "Go on."),
    ]


def test_responses_items_of_every_kind():
    asked = [{"type": "input_text", "text": "Mend it."}, {"type": "input_image", "image_url": "data:"}]
    items = [
        {"type": "message", "role": "developer", "content": "Be exact."},
        {"role": "user", "content": asked},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "x"},
        {"type": "web_search_call", "id": "w", "action": {"query": "it"}},
        {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": "*** Begin"},
        {"type": "local_shell_call", "call_id": "b", "action": {"command": ["ls"]}},
        {
            "type": "custom_tool_call_output",
            "call_id": "a",
            "output": [{"type": "input_text", "text": "Done."}],
        },
        {"type": "shell_call_output", "call_id": "b", "output": [{"stdout": "it.py"}]},
    ]
    patch, shell = '{"input": "*** Begin"}', '{"command": ["ls"]}'
    assert responses.decode_messages(items) == [
        Message("system", "Be exact."),
        Message("user", "Mend it.\n[image]"),
        Message(
            "assistant",
            "[web_search_call]",
            (ToolCall("a", "apply_patch", patch), ToolCall("b", "local_shell", shell)),
        ),
        Message("tool", "Done.", tool_call_id="a"),
        Message("tool", '{"stdout": "it.py"}', tool_call_id="b"),
    ]
    [tool] = wire.decode_tools([{"type": "custom", "name": "apply_patch"}, {"type": "web_search"}])
    assert tool.parameters["required"] == ["input"]


def test_results_without_ids_are_matched_to_their_calls():
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("read", "stop")]
    history = ollama.decode_messages(
        [
            {"role": "user", "content": "See.", "images": ["AAAA"]},
            {"role": "assistant", "content": "<think>Hm.</think>Yes.", "tool_calls": calls},
            {"role": "tool", "content": "2", "tool_name": "stop"},
            {"role": "tool", "content": "1"},
            {"role": "assistant", "content": None, "function_call": {"name": "read", "arguments": ""}},
            {"role": "function", "name": "read", "content": "3"},
        ]
    )
    assert [message.content for message in history] == ["See.\n[image]", "Yes.", "2", "1", "", "3"]
    ids = [call.id for message in history for call in message.tool_calls]
    assert [history[at].tool_call_id for at in (3, 2, 5)] == ids == list(dict.fromkeys(ids))


def test_what_anthropic_would_refuse_is_mended():
    call = ToolCall("functions.read:0", "read", '{"path": ')
    use, result = anthropic.encode_messages(
        [Message("assistant", " ", (call,)), Message("tool", "?", (), call.id)]
    )
    assert use["content"] == [
        {"type": "tool_use", "id": "functions_read_0", "name": "read", "input": {"input": '{"path": '}}
    ]
    assert result["content"][0]["tool_use_id"] == "functions_read_0"
    assert anthropic.encode_tools([Tool("stop")])[0]["input_schema"]["type"] == "object"


WORDS = "role content type text message choices output usage tool_calls function name arguments input call_id"
KINDS = "user assistant tool text message tool_use tool_result function_call function_call_output refusal"
ANYTHING = st.recursive(
    st.none() | st.integers() | st.sampled_from(KINDS.split()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS.split()), inner),
    max_leaves=12,
)


@given(
    st.dictionaries(st.sampled_from(WORDS.split()), ANYTHING), st.sampled_from(["user", "assistant", "tool"])
)
def test_a_field_of_the_wrong_type_is_no_crash(payload, role):
    for codec in CODECS:
        assert isinstance(codec.decode_reply(payload).text, str)
        assert all(isinstance(turn.text, str) for turn in codec.decode_messages([payload | {"role": role}]))
