"""What goes on the wire, checked against the official SDKs' own types."""

from collections.abc import Iterator

import ollama
import pytest
from anthropic.types import Message
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses import Response
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter, ValidationError

from handofftax.core.calls import ModelSettings
from handofftax.core.errors import BadInput
from handofftax.core.messages import ToolCall
from handofftax.core.wire import decode_tools
from handofftax.models.api import Server
from handofftax.models.openai import ChatCompletionsApi
from tests.models.calls import TOOLS, connect, request, with_tools
from tests.models.server import ChatServer, Raw, error

OPENAI = TypeAdapter(CompletionCreateParamsNonStreaming)
ANTHROPIC = TypeAdapter(MessageCreateParamsNonStreaming)
RESPONSES = TypeAdapter(ResponseCreateParamsNonStreaming)
TURNS = ("One.", "", "Two.")


def chat_body(asked, settings, flavour="llamacpp"):
    return ChatCompletionsApi(settings, Server(flavour=flavour)).body(asked)


def validated(adapter, body):
    """What is left of a body that has been through the SDK's type: unknown fields are gone."""

    def whole(value):
        if isinstance(value, dict):
            return {name: whole(item) for name, item in value.items()}
        return [whole(item) for item in value] if isinstance(value, list | Iterator) else value

    return whole(adapter.validate_python(body))


async def sent(asked, **options):
    with ChatServer() as server:
        async with connect(server, **options) as client:
            await client(asked)
    return server.calls[0]


def test_the_check_can_fail():
    body = chat_body(request(), ModelSettings(name="openai/x"), "openai")
    assert validated(OPENAI, body | {"max_output": 1}) == body
    with pytest.raises(ValidationError):
        validated(OPENAI, body | {"messages": [{"role": "narrator", "content": ""}]})


@pytest.mark.parametrize("thinking", [None, 0, "high"])
@pytest.mark.parametrize("name", ["openai/x", "azure/x", "gemini/x"])
async def test_openai_style_requests_fit_openais_types(name, thinking):
    call = await sent(request(*TURNS), name=name, temperature=0.5, thinking=thinking)
    assert validated(OPENAI, call.body) == call.body
    assert call.body.get("reasoning_effort") == {0: "none"}.get(thinking, thinking)
    assert ("seed" in call.body, "max_completion_tokens" in call.body) == (
        name != "gemini/x",
        name == "azure/x",
    )
    ChatCompletion.model_validate(call.answer("So is the test server's reply."))


@pytest.mark.parametrize(
    ("thinking", "kind"), [(None, None), (0, "disabled"), ("low", "adaptive"), (2000, "enabled")]
)
async def test_anthropic_requests_fit_anthropics_types(thinking, kind):
    call = await sent(request(*TURNS, cap=4000), name="anthropic/x", thinking=thinking)
    assert validated(ANTHROPIC, call.body) == call.body
    assert call.body.get("thinking", {}).get("type") == kind
    assert (call.body["system"], call.body["cache_control"]) == ("Be exact.", {"type": "ephemeral"})
    assert all(turn["content"] for turn in call.body["messages"])
    assert call.headers["anthropic-version"] == "2023-06-01"
    Message.model_validate(call.answer("So is the test server's reply."))


@pytest.mark.parametrize("thinking", [None, 0, "low"])
async def test_ollama_requests_fit_ollamas_types(thinking):
    call = await sent(request("One.", "1", "Two."), name="ollama/x", temperature=0.5, thinking=thinking)
    # The server takes these two; its Python client has no field for them.
    assert (call.body.pop("truncate"), call.body.pop("shift")) == (False, False)
    assert ollama._types.ChatRequest.model_validate(call.body).model_dump(exclude_none=True) == call.body
    assert ollama.Options(**call.body["options"]).model_dump(exclude_none=True) == call.body["options"]
    ollama.ChatResponse.model_validate(call.answer("So is the test server's reply."))


@pytest.mark.parametrize("thinking", [None, 0, "high"])
async def test_responses_requests_fit_openais_types_and_leave_nothing_behind(thinking):
    call = await sent(request(*TURNS), name="openai-responses/x", temperature=0.5, thinking=thinking)
    assert validated(RESPONSES, call.body) == call.body
    assert (call.path, call.body["model"], call.body["temperature"]) == ("/v1/responses", "x", 0.5)
    assert (call.body["store"], call.body["truncation"]) == (False, "disabled")
    assert call.body.get("reasoning", {}).get("effort") == {0: "none"}.get(thinking, thinking)
    Response.model_validate(call.answer("So is the test server's reply."))


@pytest.mark.parametrize(
    ("name", "asking", "answering"),
    [
        ("openai/x", OPENAI, ChatCompletion),
        ("openai-responses/x", RESPONSES, Response),
        ("anthropic/x", ANTHROPIC, Message),
        ("ollama/x", None, ollama.ChatResponse),
    ],
)
async def test_tools_go_out_and_calls_come_back(name, asking, answering):
    def script(call):
        return call.answer("", tool_calls=[("c3", "read", {"path": "c"}), ("c4", "stop", {})])

    with ChatServer(script) as server:
        async with connect(server, name=name) as client:
            reply = await client(with_tools())
    assert reply.tool_calls == (ToolCall("c3", "read", '{"path": "c"}'), ToolCall("c4", "stop"))
    assert (reply.text, reply.finish, reply.flags, client.faults) == ("", "stop", (), [])
    [call] = server.calls
    answering.model_validate(script(call))
    assert decode_tools(call.body["tools"]) == TOOLS
    if asking:
        assert validated(asking, call.body) == call.body
    else:
        # Its Python client has no field for the ids, which the server takes.
        parsed = ollama._types.ChatRequest.model_validate(call.body)
        assert [tool.function.name for tool in parsed.tools] == ["read", "stop"]
        turns = [ollama.Message.model_validate(turn) for turn in call.body["messages"]]
        assert (turns[2].tool_calls[1].function.arguments, turns[4].tool_name) == ({"path": "b"}, "read")


@pytest.mark.parametrize(("window", "expected"), [(None, 8192), (4096, 4096), (99_999, 8192)])
async def test_ollamas_window_is_set_and_never_above_the_trained_length(window, expected):
    shown = {"model_info": {"general.architecture": "llama", "llama.context_length": 8192}}
    with ChatServer(pages={"/api/show": shown}) as server:
        async with connect(server, name="ollama/x", window=window) as client:
            await client()
    assert client.info.window == server.calls[0].body["options"]["num_ctx"] == expected


@pytest.mark.parametrize(
    ("flavour", "thinking", "fields"),
    [
        ("openrouter", "low", {"reasoning": {"effort": "low"}}),
        ("openrouter", 500, {"reasoning": {"max_tokens": 500}}),
        ("vllm", 0, {"chat_template_kwargs": {"enable_thinking": False}}),
        ("vllm", 500, {"thinking_token_budget": 500}),
        ("llamacpp", 500, {"thinking_budget_tokens": 500}),
        ("gemini", 500, {"extra_body": {"google": {"thinking_config": {"thinking_budget": 500}}}}),
    ],
)
def test_a_requests_thinking_overrides_the_setting_in_each_servers_words(flavour, thinking, fields):
    body = chat_body(request(thinking=thinking), ModelSettings(name="openai/x", thinking="max"), flavour)
    assert body | fields == body
    assert "max" not in body.values()


@pytest.mark.parametrize("name", ["openai/x", "openai-responses/x", "ollama/x", "anthropic/x"])
async def test_a_thinking_budget_that_cannot_be_kept_is_refused(name):
    with pytest.raises(BadInput, match="thinking budget"):
        await sent(request(cap=1500), name=name, thinking=2000)


async def test_each_amount_of_thinking_is_settled_by_itself_and_is_never_dropped():
    def script(call):
        effort = call.body.get("reasoning_effort")
        if effort == "max":
            return error(400, "No such effort.", param="reasoning_effort")
        return error(400, param="temperature") if effort and "temperature" in call.body else "Yes."

    with ChatServer(script) as server:
        async with connect(server, temperature=0) as client:
            for thinking in (None, "low", None):
                await client(request(thinking=thinking))
            assert "temperature" in server.calls[-1].body
            assert list(client.info.settled) == ["temperature (thinking low)"]
            with pytest.raises(Exception, match="No such effort"):
                await client(request(thinking="max"))


async def test_anthropic_refusing_a_temperature_with_no_code():
    def script(call):
        refusal = {"type": "invalid_request_error", "message": "`temperature` is deprecated for this model."}
        return Raw(400, {"type": "error", "error": refusal}) if "temperature" in call.body else "Yes."

    with ChatServer(script) as server:
        async with connect(server, name="anthropic/x", temperature=0) as client:
            await client()
    assert list(client.info.settled) == ["temperature"]


async def test_openrouter_is_held_to_one_backend_with_compression_and_its_cache_off():
    with ChatServer(lambda call: call.answer("Yes.") | {"provider": "Together"}) as server:
        async with connect(server, name="openrouter/maker/x") as client:
            await client()
            reply = await client(request(thinking="low"))
    first, second = server.calls
    assert first.body["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert first.headers["x-openrouter-cache"] == "false"
    assert second.body["provider"] == {
        "allow_fallbacks": False,
        "require_parameters": True,
        "only": ["Together"],
    }
    assert "Together" in client.info.settled["provider"]
    assert reply.served_by == "maker/x Together"


def test_extra_fields_are_merged_and_a_null_takes_one_out():
    extra = {"provider": {"only": ["groq"]}, "top_k": 5, "plugins": None}
    body = ChatCompletionsApi(
        ModelSettings(name="openrouter/x", extra_body=extra), Server(flavour="openrouter")
    ).body(request())
    assert body["provider"] == {"allow_fallbacks": False, "require_parameters": True, "only": ["groq"]}
    assert (body["top_k"], "plugins" in body) == (5, False)


def test_every_sample_has_a_seed_of_its_own_that_does_not_change():
    def seeds(seed):
        settings = ModelSettings(name="openai/x", seed=seed)
        return [chat_body(request(sample=sample), settings)["seed"] for sample in range(50)]

    assert seeds(0) == seeds(0)
    assert len({*seeds(0), *seeds(1)}) == 100
