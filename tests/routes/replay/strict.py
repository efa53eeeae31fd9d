"""A server that holds each request to its SDK's types, and to the rules of order that providers enforce."""

import re

from ollama._types import ChatRequest

from tests.models.test_requests import ANTHROPIC, OPENAI, RESPONSES, validated

MODELS = {"openai/x": "/v1", "openai-responses/x": "/v1", "anthropic/x": "", "ollama/x": ""}


def events(call):
    """The conversation as (kind, id, tool), where the kind is a speaker, `call` or `result`."""
    for message in call.messages:
        if kind := {"function_call": "call", "function_call_output": "result"}.get(message.get("type")):
            yield kind, message["call_id"], message.get("name")
        elif message["role"] == "tool":
            yield "result", message.get("tool_call_id"), None
        elif call.protocol == "anthropic" and isinstance(message["content"], list):
            for block in message["content"]:
                assert block["type"] != "text" or block["text"].strip(), "an empty block"
                kind = {"tool_use": "call", "tool_result": "result"}.get(block["type"], message["role"])
                yield kind, block.get("id") or block.get("tool_use_id"), block.get("name")
        else:
            assert message.get("content") or message.get("tool_calls"), "an empty turn"
            yield message["role"], None, None
            for made in message.get("tool_calls", ()):
                yield "call", made.get("id"), made["function"]["name"]


def check(call):
    if call.protocol == "ollama":
        ChatRequest.model_validate(call.body)
    else:
        types = {"openai": OPENAI, "anthropic": ANTHROPIC, "responses": RESPONSES}[call.protocol]
        assert validated(types, call.body) == call.body, "an unknown field"
    names = [tool.get("function", tool)["name"] for tool in call.body.get("tools", ())]
    assert len(set(names)) == len(names) and all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
    kinds, waiting, used = [], [], set()
    for kind, id, tool in events(call):
        if kind == "call":
            assert tool in names, "a call to a tool that is not offered"
            assert id is None or (id not in used and re.fullmatch(r"[\w-]{1,40}", id)), "a bad id"
            used.add(id)
            waiting.append(id)
        elif kind == "result":
            assert waiting and id in (None, waiting.pop(0)), "a result without its call"
        else:
            assert not waiting, "a call without its result"
        kinds.append(kind)
    spoken = [kind for kind in kinds if kind not in ("system", "developer")]
    assert kinds[-len(spoken) :] == spoken, "instructions after the start"
    assert spoken[0] == "user" and spoken[-1] in ("user", "result") and not waiting
    assert str(call.body).count("'cache_control':") <= 4


class Strict:
    """A script for `ChatServer`. It keeps what was wrong, since an exception would only be retried."""

    def __init__(self):
        self.faults = []

    def __call__(self, call):
        try:
            check(call)
        except (AssertionError, ValueError) as fault:
            self.faults.append(f"call {call.number}: {fault!r}"[:400])
        return f"The work so far: {str(call.messages[:-1])[-600:]}."
