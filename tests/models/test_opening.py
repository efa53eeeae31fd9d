import asyncio

import pytest

from handofftax import models
from handofftax.core.calls import Connection, ModelSettings
from handofftax.core.errors import BadInput, CannotFinish
from tests.models.calls import connect, request
from tests.models.server import ChatServer, Raw, error, in_turn


@pytest.mark.parametrize(
    ("settings", "connection", "words"),
    [
        ({"name": "openai/gpt"}, {}, "Set OPENAI_API_KEY"),
        ({"name": "openai-responses/gpt"}, {}, "Set OPENAI_API_KEY"),
        ({"name": "anthropic/claude"}, {}, "Set ANTHROPIC_API_KEY"),
        ({"name": "azure/mine"}, {}, "AZURE_OPENAI_ENDPOINT"),
        ({"name": "gpt-5"}, {}, "PROVIDER/NAME"),
        ({"name": "openai/"}, {}, "PROVIDER/NAME"),
        ({"name": "openai/x"}, {"base_urls": ("localhost:8000",)}, "http://localhost:8000/v1"),
        ({"name": "ollama/x"}, {"concurrency": 0}, "--concurrency"),
        ({"name": "ollama/x", "extra_body": {"stream": True}}, {}, "stream"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(settings, connection, words):
    with pytest.raises(BadInput, match=words):
        models.check(ModelSettings(**settings), Connection(**connection))


@pytest.mark.parametrize(
    ("name", "connection", "remote"),
    [
        ("openai/x", {}, True),
        ("openai/x", {"base_urls": ("http://localhost:1/v1", "http://[::1]:2", "http://127.0.0.2")}, False),
        ("openai/x", {"base_urls": ("http://localhost:1/v1", "http://gpu.test")}, True),
        ("openai/x", {"base_urls": ("http://127.0.0.1.example.test",)}, True),
        ("openai/x", {"base_urls": ("http://localhost",), "proxy": "http://proxy.test"}, True),
        ("ollama/x", {}, False),
        ("ollama/x", {"base_urls": ("0.0.0.0",)}, False),
        ("ollama/x:120b-cloud", {}, True),
        ("local/x", {}, False),
        ("sim/x", {}, False),
    ],
)
def test_remote_means_beyond_loopback(name, connection, remote):
    assert models.is_remote(ModelSettings(name=name), Connection(**connection)) is remote


@pytest.mark.parametrize(
    ("name", "given", "path"),
    [
        ("openai/a/b", "/v1/", "/v1/chat/completions"),
        ("openai/a/b", "/d/chat/completions?api-version=1", "/d/chat/completions?api-version=1"),
        ("openai-responses/a/b", "/v1/responses", "/v1/responses"),
        ("anthropic/a/b", "", "/v1/messages"),
        ("anthropic/a/b", "/v1", "/v1/messages"),
        ("ollama/a/b", "/v1", "/api/chat"),
    ],
)
async def test_base_urls_as_people_paste_them(name, given, path):
    with ChatServer() as server:
        async with connect(server.origin + given, name=name) as client:
            await client()
    assert (server.calls[0].path, server.calls[0].body["model"]) == (path, "a/b")


@pytest.mark.parametrize("name", ["openai/x", "anthropic/x", "ollama/x"])
async def test_a_dead_server_is_named(name):
    with ChatServer() as server:
        server.stop()
        with pytest.raises(CannotFinish, match=f"Cannot reach {server.origin}.*refused"):
            async with connect(server, name=name) as client:
                await client()


@pytest.mark.parametrize(
    ("refusal", "code", "words"),
    [
        (error(404, "The model does not exist."), "unknown_model", "has no model 'small'"),
        (error(400, "No such model.", code="model_not_found"), "unknown_model", "has no model 'small'"),
        (error(401), "no_key", "in HANDOFFTAX_API_KEY. OPENAI_API_KEY is sent only"),
        (error(403), "no_key", "in HANDOFFTAX_API_KEY. OPENAI_API_KEY is sent only"),
        (Raw(422, {"detail": [{"msg": "Field required"}]}), "rejected", "Field required"),
    ],
)
async def test_a_mistake_is_met_once_however_many_calls_wait(refusal, code, words):
    with ChatServer(in_turn(refusal)) as server:
        async with connect(server) as client:
            stopped = await asyncio.gather(*(client() for _ in range(20)), return_exceptions=True)
    assert {(type(reason), reason.code) for reason in stopped} == {(BadInput, code)}
    assert words in stopped[0].message
    assert len(server.calls) == 1


async def test_a_server_gets_more_patience_once_it_has_answered():
    for script, attempts in ((in_turn(error(500)), 7), (in_turn("Yes.", error(500)), 24)):
        with ChatServer(script) as server:
            async with connect(server) as client:
                with pytest.raises(CannotFinish, match=f"failed {attempts} times"):
                    await client()
                    await client()


@pytest.mark.parametrize(
    "stall", [lambda call: asyncio.sleep(3600), error(429, headers={"Retry-After": "80"})]
)
async def test_cancelling_ends_a_call_or_a_wait(stall):
    with ChatServer(in_turn(stall)) as server:
        async with asyncio.timeout(30), connect(server) as client:
            call = asyncio.create_task(client())
            while not server.calls:
                await asyncio.sleep(0.05)
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call


@pytest.mark.parametrize(("ending", "prefill"), [("", True), ("<|im_end|>\n<|im_start|>assistant\n", False)])
async def test_a_prefix_is_used_only_where_the_server_shows_that_it_continues_it(ending, prefill):
    pages = {
        "/v1/models": {"data": [{"id": "file.gguf", "owned_by": "llamacpp"}]},
        "/props": {"total_slots": 3, "default_generation_settings": {"n_ctx": 2048}},
        "/apply-template": {"prompt": "<|im_start|>assistant\nThe next word is" + ending},
    }
    with ChatServer(pages=pages) as server:
        async with connect(server) as client:
            assert (client.info.prefill, client.info.window, client.info.concurrency) == (prefill, 2048, 3)
    assert server.calls == []


@pytest.mark.parametrize("said", [" 4", "Ben is in room 4"])
async def test_a_reply_holds_its_prefix_once(said):
    with ChatServer(in_turn(said)) as server:
        async with connect(server) as client:
            assert (await client(request(prefix="Ben is in room"))).text == "Ben is in room 4"
    assert server.calls[0].messages[-1] == {"role": "assistant", "content": "Ben is in room"}
