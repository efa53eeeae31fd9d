"""However a cut-off, a filter or an overflow arrives, it stops no job and is no ordinary answer."""

import gzip
import json

import pytest

from handofftax.core.calls import WindowReached
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.models import weights
from handofftax.models.api import in_words
from handofftax.models.faults import classify
from tests.models.calls import connect, request
from tests.models.server import ChatServer, Raw, error
from tests.models.test_wild_faults import altered, reply_to


@pytest.mark.parametrize(
    ("words", "window"),
    [
        ("Please reduce the length of the messages or completion.", None),
        ("litellm.ContextWindowExceededError: Context Window exceeded for given call.", None),
        ("Input length 140000 exceeds the maximum allowed input length of 131040 tokens.", 131_040),
        ("Range of input length should be [1, 129024]", 129_024),
        ("Your request exceeded model token limit: 262144 (requested: 270000)", 262_144),
        ("invalid params, context window exceeds limit", None),
        ("prompt token count of 140000 exceeds the limit of 128000", 128_000),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 4000 `inputs` tokens", 4096),
        ("Prompt exceeds max length", None),
        ("Prompt has 9000 tokens, but the configured context size is 8192 tokens", 8192),
        ("Input tokens exceed the configured limit of 272000 tokens.", 272_000),
        ("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)", 1_048_575),
        ("prompt too long; exceeded max context length by 12 tokens", None),
        ("input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000", 200_000),
        ("The input (5000 tokens) is longer than the model's context length (4096 tokens).", 4096),
        ("the input token count is 40000 but model only supports up to 32768. Reduce it.", 32_768),
        ("Total tokens of image and text exceed max message tokens.", None),
        ("max_tokens must be at least 1, got -53.", None),
    ],
)
def test_wordings_of_an_overflow(words, window):
    reached = classify(400, {"error": {"message": words}})
    assert (type(reached), reached.window) == (WindowReached, window)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "ThrottlingException: Too many tokens, please wait before trying again."),
        (413, "Request too large for model on tokens per minute (TPM): Limit 6000, Requested 9000"),
        (400, "max_tokens: 99999 > 8192, which is the maximum allowed number of output tokens"),
        (400, "This model only supports up to 128 tools."),
    ],
)
def test_what_only_sounds_like_one(status, words):
    assert not isinstance(classify(status, {"error": {"message": words}}), WindowReached)


@pytest.mark.parametrize("name", ["azure/small", "openai-responses/small"])
async def test_a_cut_off_that_arrives_as_an_error_is_billed_its_cap(name):
    words = "Could not finish the message because max_tokens or model output limit was reached."
    reply = await reply_to(lambda _: error(400, words), name=name)
    assert (reply.finish, reply.usage.output_tokens, "reasoning_used_cap" in reply.flags) == (
        "capped",
        50,
        True,
    )


@pytest.mark.parametrize(
    "answer",
    [
        *(error(400, "No.", code=code) for code in ("invalid_prompt", "bio_policy", "cyber_policy")),
        error(400, "Output blocked by content filtering policy"),
        error(400, "Your request was rejected as a result of our safety system."),
        error(400, "The request was rejected because it was considered high risk"),
        error(400, "Input data may contain inappropriate content."),
        error(403, "This model requires moderation. Your input was flagged for violence."),
        error(200, "No.", code="data_inspection_failed"),
        {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
        {"choices": [{"finish_reason": "sensitive", "message": {"content": "The total"}}]},
        {"choices": [{"finish_reason": "stop", "native_finish_reason": "RECITATION", "message": {}}]},
    ],
)
async def test_a_filter_is_a_refusal(answer):
    assert (await reply_to(lambda _: answer)).finish == "refused"


async def test_a_malformed_request_is_no_refusal():
    with pytest.raises(BadInput):
        await reply_to(lambda _: error(400, "Invalid Responses API request", code="invalid_prompt"))


@pytest.mark.parametrize("reason", ["model_length", "model_context_window_exceeded"])
async def test_a_reply_that_the_window_cut_is_billed_and_not_graded(reason):
    with pytest.raises(WindowReached) as reached:
        await reply_to(altered(choice={"finish_reason": reason}))
    assert reached.value.billed.usage.output_tokens == 3


@pytest.mark.parametrize(
    ("takes", "said"), [("between_tools", "also turns thinking off"), (None, "cannot be turned off")]
)
async def test_claudes_thinking_is_turned_off_its_own_way_or_that_is_said(takes, said):
    def script(call):
        kind = call.body.get("thinking", {}).get("type")
        return (
            "ANSWER: 1" if kind in (takes, None) else error(400, f'"thinking.type.{kind}" is not supported.')
        )

    with ChatServer(script) as server:
        async with connect(server, name="anthropic/small", thinking="none") as client:
            await client()
    assert server.calls[-1].body.get("thinking", {}).get("type") == takes
    assert said in client.told[-1]


async def test_a_model_that_thinks_though_told_not_to_is_flagged():
    script = altered(usage={"completion_tokens_details": {"reasoning_tokens": 2}})
    assert (await reply_to(script, thinking="none")).flags == ("still_thinking",)


@pytest.mark.parametrize(("model", "cached"), [("anthropic/claude-sonnet-4.6", True), ("qwen/qwen3", False)])
async def test_openrouter_is_asked_to_cache_claude_and_its_backend_is_kept_by_name(model, cached):
    with ChatServer(lambda call: call.answer("ANSWER: 1") | {"provider": "Groq"}) as server:
        async with connect(server, name=f"openrouter/{model}") as client:
            await client()
    assert ("cache_control" in server.calls[0].body, client.info.settled) == (cached, {"provider": "Groq"})
    sentence = "held to the backend that answered first: Groq"
    assert in_words("provider", "Groq") == in_words("provider", sentence) == sentence


@pytest.mark.parametrize("headers", [{"Content-Encoding": "gzip"}, {"Set-Cookie": "a" * 70_000}])
async def test_an_odd_but_lawful_reply_is_read_the_first_time(headers):
    def script(call):
        body = json.dumps(call.answer("ANSWER: 1")).encode()
        return Raw(200, gzip.compress(body) if "Content-Encoding" in headers else body, headers)

    with ChatServer(script) as server:
        async with connect(server) as client:
            assert ((await client()).text, len(server.calls)) == ("ANSWER: 1", 1)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        pytest.param("[" * 100_000 + "]" * 100_000, "nested too deeply", id="deep"),
        pytest.param(json.dumps({"error": '{"a":' * 100_000}), "nested too deeply", id="deep error"),
        pytest.param("data: {}\n\ndata: [DONE]\n\n", "streams its replies", id="stream"),
    ],
)
async def test_an_absurd_reply_gets_one_message(body, said):
    with pytest.raises((BadInput, CannotFinish), match=said):
        await reply_to(lambda _: Raw(200, body), request())


def test_a_quantisation_is_matched_as_a_whole_tag():
    files = ["m-Q6_K.gguf", "m-Q6_K_L.gguf", "m-BF16.gguf", "m-Q4_K_M-00001-of-00002.gguf"]
    chosen = [
        weights._choose_gguf(files, tag, "r") for tag in ("Q6_K", "q6_k_l", "m-BF16.gguf", "Q4_K_M", None)
    ]
    assert chosen == [*files, files[0]]
    with pytest.raises(BadInput, match="Name one"):
        weights._choose_gguf(files, "F16", "r")
