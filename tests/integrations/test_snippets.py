"""The adapters' snippets run in test_adapters.py. Here are Anthropic's, and text that must stay text."""

import ast
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from handofftax import export
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.integrations.snippets import FRAMEWORKS, snippet
from tests.integrations.frameworks import paste

AWKWARD = "\"\"\" ''' \\ {0} {x} @ \n\r\x00\x1b[31m\u2028\ud800\nraise SystemExit # coding: utf-7"
REQUEST = {"model": "claude", "max_tokens": 900}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_text_in_a_policy_stays_text(framework):
    def export(words):
        return snippet(
            framework,
            Policy(chunk=3, note_prompt=words, note_model=None if framework == "anthropic" else words),
        )

    code = export(AWKWARD)
    nodes, plain = (list(ast.walk(ast.parse(source))) for source in (code, export("plain")))
    assert [type(node) for node in nodes] == [type(node) for node in plain]
    assert any(isinstance(node, ast.Constant) and AWKWARD in str(node.value) for node in nodes)
    assert code.replace("\n", "").isprintable()


def test_the_comment_gives_the_share_of_the_window():
    code = snippet("langchain", Policy(compact_at_tokens=64_000), window=200_000)
    assert "64,000 prompt tokens (32.0% of the window)" in code


@pytest.mark.parametrize("fields", [{"chunk": 8, "batch": 8, "votes": 3}, {"chunk": 1, "votes": 3}])
def test_a_policy_for_records_is_said_to_be_for_run(fields):
    policy = Policy(note_tokens=0, **fields)
    for setting in ("langchain", "anthropic", "codex"):
        with pytest.raises(BadInput, match="handofftax run"):
            export(policy, to=setting)


def test_a_plain_reset_is_not_taken_for_one():
    made = export(Policy(chunk=1, note_tokens=0), to="langchain")
    assert (made.text.splitlines()[0], made.warnings) == ("# Reset the context after every step.", ())


def test_refusals():
    with pytest.raises(BadInput, match="Choose from: python, langchain"):
        snippet("crewai", Policy())
    with pytest.raises(BadInput, match="--to python"):
        snippet("anthropic", Policy(chunk=3, note_tokens=0))


@pytest.fixture
def claude():
    from anthropic import Anthropic

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            client.received.append(request | {"beta": self.headers["anthropic-beta"]})
            block = {"type": "text", "text": "Next."}
            if "compaction" in request:
                block = {"type": "compaction", "content": client.notes.pop(0)}
            load = {"input_tokens": 100, "cache_read_input_tokens": 500 * len(request["messages"])}
            reply = {
                "type": "message",
                "role": "assistant",
                "content": [block],
                "usage": load | {"output_tokens": 5},
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with Anthropic(base_url=f"http://127.0.0.1:{server.server_port}", api_key="unused") as client:
            client.received, client.notes = [], [None, "The note."]
            yield client
        server.shutdown()


@pytest.mark.parametrize(
    ("strategy", "beta", "kind"),
    [
        ("note", "compact-2026-01-12", "compact_20260112"),
        ("mask", "context-management-2025-06-27", "clear_tool_uses_20250919"),
    ],
)
def test_anthropics_setting_is_one_that_its_sdk_defines(claude, strategy, beta, kind):
    from anthropic.types.beta import BetaContextManagementConfigParam
    from pydantic import TypeAdapter

    setting = paste("anthropic", {"compact_at_tokens": 50_000, "strategy": strategy})["compaction"]
    claude.beta.messages.create(messages=[{"role": "user", "content": "Go."}], **REQUEST, **setting)

    (request,) = claude.received
    checker = TypeAdapter(BetaContextManagementConfigParam)
    (edit,) = checker.validate_python(request["context_management"])["edits"]
    assert [edit] == setting["context_management"]["edits"]
    assert (request["beta"], edit["type"], edit["trigger"]["value"]) == (beta, kind, 50_000)


@pytest.mark.parametrize("policy", [{"chunk": 3}, {"compact_at_tokens": 2000}])
def test_below_its_least_threshold_anthropic_is_asked_on_demand(claude, policy):
    names, messages = paste("anthropic", policy), [{"role": "user", "content": "Go."}]
    for _ in range(5):
        reply = claude.beta.messages.create(messages=messages, betas=names["betas"], **REQUEST)
        messages = [*messages, reply.to_param(), {"role": "user", "content": "More."}]
        messages = names["compact_if_due"](claude, messages, reply, **REQUEST)

    sizes = [(len(request["messages"]), "compaction" in request) for request in claude.received]
    assert sizes == [(1, False), (3, False), (5, False), (7, True), (7, False), (9, True), (1, False)]
    assert claude.received[-1]["messages"][0]["content"] == [{"type": "compaction", "content": "The note."}]
    assert "restating the task" in claude.received[3]["compaction"]["instructions"]


def test_the_request_for_compaction_leaves_out_what_only_shapes_a_reply(claude):
    shapes = {"stop_sequences": ["END"], "tool_choice": {"type": "any"}, "context_management": {"edits": []}}
    config = {"effort": "low", "format": {"type": "json_schema", "schema": {}}}
    messages = [{"role": role, "content": "Go."} for role in ("user", "assistant", "user")]
    paste("anthropic", {"chunk": 1})["compact_if_due"](
        claude, messages, None, output_config=config, **REQUEST, **shapes
    )
    (request,) = claude.received
    assert (shapes.keys() & request.keys(), request["output_config"]) == (set(), {"effort": "low"})
