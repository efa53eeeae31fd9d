"""A study never shows one server's replies as another's, and stores no key to a server."""

import json
import random
import secrets
from pathlib import Path

import pytest

import handofftax
from tests.models.server import ChatServer

ONE_EACH = {"chunk": 1, "note_tokens": 0}


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ({"input": f"Say {n}.", "target": n} for n in range(40))
    Path("records.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def echo(name="mock", opening=lambda: ""):
    return lambda call: call.answer(f"{opening()}ANSWER: {call.last.split()[-1][:-1]}") | {"model": name}


def run(url, **options):
    return handofftax.run("records.jsonl", policy=ONE_EACH, model="openai/mock", base_url=url, **options)


@pytest.mark.parametrize(
    "other", [echo("larger"), echo(opening=lambda: "Certainly. ")], ids=["name", "replies"]
)
def test_another_model_at_another_port_is_refused_each_time(other):
    with ChatServer(echo()) as first, ChatServer(other) as second:
        run(first.url)
        for _ in range(2):
            with pytest.raises(handofftax.BadInput, match="another server"):
                run(second.url)
        run(first.url)
        assert len(first.calls) == 40
        assert run(second.url, config="other").spent.calls == 40


def test_another_model_at_the_same_address_is_refused_where_the_server_names_it():
    def listing(root):
        return {"/v1/models": {"data": [{"id": "mock", "owned_by": "vllm", "root": root}]}}

    with ChatServer(echo(), pages=listing("org/small")) as server:
        run(server.url)
        server.pages = listing("org/large")
        with pytest.raises(handofftax.BadInput, match="had loaded 'small'"):
            run(server.url)


def test_a_server_at_another_path_or_from_the_environment_is_refused_unasked(monkeypatch):
    with ChatServer(echo()) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        run(None)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.origin}/other/v1")
        with pytest.raises(handofftax.BadInput, match="another server"):
            run(None)
        assert len(server.calls) == 40


@pytest.mark.parametrize(("warm", "asked"), [(False, 1), (True, 2)])
def test_a_server_that_only_moved_resumes_after_one_check(warm, asked):
    luck = random.Random(0)
    script = echo(opening=lambda: f"{luck.random()} " if warm else "")
    with ChatServer(script) as first, ChatServer(script) as second:
        run(first.url)
        for _ in range(2):
            assert run(second.url).spent.calls == 40
        assert len(second.calls) == asked


def test_a_key_in_the_body_or_the_path_is_sent_but_never_stored_and_must_be_given_again():
    in_body, in_path = f"sk-ant-{secrets.token_urlsafe(30)}", f"tok{secrets.token_hex(20)}"
    with ChatServer(echo()) as server:
        reach = {
            "base_url": f"{server.origin}/{in_path}/v1",
            "extra_body": {"api_key": in_body, "top_p": 0.9},
        }
        options = {"model": "openai/mock", "budget": "20k", "chunk": "1,2", "study": "study"}
        handofftax.advise("records.jsonl", **options, **reach)
        assert all(call.body["api_key"] == in_body and in_path in call.path for call in server.calls)
        for missing in reach:
            with pytest.raises(handofftax.BadInput, match="holds a key"):
                handofftax.trial("study", episodes=1, policies=[ONE_EACH], **reach | {missing: None})
        handofftax.trial("study", episodes=1, policies=[ONE_EACH], **reach)
        assert server.calls[-1].body["api_key"] == in_body
        with pytest.raises(handofftax.BadInput, match="other settings"):
            handofftax.advise("records.jsonl", **options, **reach | {"extra_body": {"top_p": 0.5}})
    for path in Path("study").iterdir():
        assert in_body.encode() not in path.read_bytes()
        assert in_path.encode() not in path.read_bytes()
