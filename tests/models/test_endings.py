"""However a cut-off, a filter or an overflow arrives, it stops no job and is no ordinary answer."""

import gzip
import json
from itertools import pairwise

import pytest

from handofftax import measure, run
from handofftax.core.calls import WindowReached
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.messages import Message, ToolCall
from handofftax.models import weights
from handofftax.models.api import in_words
from handofftax.models.faults import classify
from tests.models.calls import connect, request, with_tools
from tests.models.server import ChatServer, Raw, error, in_turn
from tests.models.test_wild_faults import altered, reply_to
from tests.study.test_faults import sums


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
        ("Input length (40000 tokens) exceeds the maximum allowed length (32762 tokens).", 32_762),
        ("Input prompt (2716 tokens) is too long and exceeds limit of 4096", 4096),
        ("The prompt is too long: 262377, model maximum context length: 262143", 262_143),
        ("Please reduce the length of the messages. Current length is 9000 while limit is 8192", 8192),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32_768),
        ("This model's maximum prompt length is 131072 but the request contains 537812 tokens.", 131_072),
        ("prompt tokens (320666) exceed customer model maximum (278528) for small", 278_528),
        ("Requested input length 600010 exceeds maximum input length 131071", 131_071),
        ("Reached context length of 4096 tokens with model (arch: gpt-oss)", 4096),
        ("too many tokens: size limit exceeded by 99 tokens. The limit for this model is 4096 tokens.", 4096),
        ("`inputs` must have less than 4095 tokens. Given: 5000", 4095),
        ("too many total text bytes: 17929476 > 16000000", None),
        ("Input Tokens Exceeded: Number of input tokens exceeds maximum length.", None),
        ("total tokens exceeds the model's max of 4096", None),
        ("tokens in request more than max tokens allowed", None),
        ("Invalid 'messages[3].content': string too long. Expected a string with maximum length 9999", None),
        ("Prompt 超长", None),
        ("The prompt is too long.\nMessages: `[{'content': 'What is my rate limit?'}]`", None),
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
        (500, "Too many tokens, please wait before trying again."),
        (400, "Tokens per hour limit exceeded - too many tokens processed."),
        (403, "Daily token limit exceeded"),
        (402, "Prompt token limit exceeded: 14856 > 9376"),
        (400, "too many tokens: max tokens must be less than or equal to 4096, the maximum output length"),
        (400, "Invalid 'user': string too long. Expected a string with maximum length 64"),
        (422, "[{'type': 'missing', 'msg': 'Field required', 'input': {'content': 'My input is too long'}}]"),
    ],
)
def test_what_only_sounds_like_one(status, words):
    assert not isinstance(classify(status, {"error": {"message": words}}), WindowReached)


def test_an_overflow_in_a_list_of_errors():
    words = "The estimated number of tokens (900047) exceeded this model context window limit (32000)."
    assert classify(400, {"errors": [{"message": words, "code": 5021}]}).window == 32_000


@pytest.mark.parametrize(
    "passing",
    [
        error(400, "ThrottlingException: Too many tokens, please wait before trying again."),
        lambda call: call.answer("ANSWER: 9") | {"stop_reason": "server_timeout"},
    ],
)
async def test_a_throttle_or_a_servers_own_time_out_is_asked_again(passing):
    assert (await reply_to(in_turn(passing, "ANSWER: 1"), name="anthropic/small")).text == "ANSWER: 1"


WRITTEN = '{"name": "say", "words": "The prompt is too long, and was flagged."'


@pytest.mark.parametrize(
    ("name", "answer", "billed"),
    [
        ("openai", error(400, "No.", code="tool_use_failed", failed_generation=WRITTEN), 17),
        ("openai", error(400, "Parsing failed.", code="output_parse_failed", failed_generation=""), 50),
        ("openai", Raw(400, {"message": "Failed to generate tool_calls.", "code": "parser_error"}), 50),
        ("openai", error(500, f"Failed to parse input at pos 13: {WRITTEN}"), 50),
        ("openai", error(500, "The model produced output that does not match the expected peg format"), 50),
        ("openai", error(424, "Model produced invalid sequence as part of ToolUse."), 50),
        ("ollama", Raw(500, {"error": f"error parsing tool call: raw='{WRITTEN}'"}), 50),
        ("openai", altered(choice={"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}), 3),
        (
            "openai",
            altered(choice={"finish_reason": "error", "native_finish_reason": "MALFORMED_RESPONSE"}),
            3,
        ),
        ("openai", altered(choice={"error": {"message": "Failed to call a function."}}), 3),
        (
            "anthropic",
            lambda call: call.answer("ANSWER: 1") | {"stop_reason": "schema_enforcement_failed"},
            3,
        ),
    ],
)
async def test_what_the_server_cannot_parse_is_the_models_failure_and_is_not_asked_again(
    name, answer, billed
):
    reply = await reply_to(in_turn(answer, "ANSWER: 1"), name=f"{name}/small")
    assert (reply.finish, reply.flags[0], reply.usage.output_tokens) == ("capped", "malformed_output", billed)


@pytest.mark.parametrize(
    ("answer", "flag"),
    [
        (Raw(500, {"error": "prediction aborted, token repeat limit reached"}), "repetition"),
        (
            error(400, code="json_validate_failed", failed_generation="max completion tokens reached before"),
            "reasoning_used_cap",
        ),
    ],
)
async def test_other_cut_offs_that_arrive_as_errors(answer, flag):
    reply = await reply_to(in_turn(answer, "ANSWER: 1"))
    assert (reply.finish, reply.flags[0]) == ("capped", flag)


def test_a_malformed_call_fails_its_step_and_stops_no_job(tmp_path):
    def script(call):
        malformed = error(400, "Failed to call a function.", code="tool_use_failed", failed_generation="{")
        total = sum(map(int, call.last.partition("?")[0].split("+")))
        return malformed if "+3?" in call.last else f"ANSWER: {total}"

    with ChatServer(script) as server:
        done = run(
            sums, model="openai/m", base_url=server.url, policy={}, episodes=2, depth=5, study=tmp_path
        )
    assert (done.step_accuracy, done.warnings[0].code) == (0.8, "malformed_output")


async def test_a_malformed_call_of_a_round_size_is_not_the_window():
    script = altered(usage={"prompt_tokens": 253}, choice={"finish_reason": "malformed_tool_use"})
    assert (await reply_to(script)).usage.tokens == 256


async def test_the_usage_that_comes_with_a_filters_error_counts():
    answer = {"error": {"code": "content_filter"}, "usage": {"prompt_tokens": 12, "completion_tokens": 40}}
    reply = await reply_to(in_turn(Raw(200, answer)))
    assert (reply.finish, reply.usage.tokens) == ("refused", 52)


def test_malformed_calls_do_not_suggest_a_larger_cap(tmp_path):
    failed = error(400, "Failed to call a function.", code="tool_use_failed", failed_generation="<function")
    with ChatServer(lambda call: failed if "+3?" in call.last else "ANSWER: 1") as server:
        asked = {"model": "openai/small", "base_url": server.url, "budget": "40k", "study": tmp_path}
        codes = {warning.code for warning in measure(sums, depth=12, **asked).warnings}
    assert "malformed_output" in codes and "capped" not in codes


def as_mistral(call):
    roles = [message["role"] for message in call.messages]
    return ("tool", "user") in pairwise(roles) and "Unexpected role 'user' after role 'tool'"


def as_gemini(call):
    unsigned = any("extra_content" not in each for m in call.messages for each in m.get("tool_calls", ()))
    return unsigned and "Function call is missing a thought_signature in functionCall parts."


def as_deepseek(call):
    bare = any(m.get("tool_calls") and "reasoning_content" not in m for m in call.messages)
    return bare and "The reasoning_content in the thinking mode must be passed back to the API."


@pytest.mark.parametrize("objection", [as_mistral, as_gemini, as_deepseek])
async def test_a_shape_of_history_that_is_refused_is_mended_though_measuring_has_begun(objection):
    with ChatServer(lambda call: error(400, words) if (words := objection(call)) else "Noted.") as server:
        async with connect(server) as client:
            await client()
            replies = [await client(with_tools(Message("user", "A note."), step=step)) for step in (2, 3)]
    assert ([reply.text for reply in replies], len(server.calls)) == (["Noted."] * 2, 4)
    assert len(client.info.settled) == len(client.told) == 1


async def test_a_call_that_was_cut_off_does_not_spoil_later_requests():
    def script(call):
        return str([json.loads(each["function"]["arguments"]) for each in call.messages[-2]["tool_calls"]])

    made = Message("assistant", "", (ToolCall("c3", "read", '{"pa'),))
    reply = await reply_to(script, with_tools(made, Message("tool", "No.", tool_call_id="c3")))
    assert reply.text == str([{"input": '{"pa'}])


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
        {"choices": [{"finish_reason": "error", "native_finish_reason": "PROHIBITED_CONTENT"}]},
        {"choices": [{"finish_reason": "ESCALATION", "message": {"content": "The total"}}]},
        error(400, "Your request was rejected by the safety system."),
        error(400, "Claude refused to respond"),
        error(400, "系统检测到输入或生成内容可能包含不安全或敏感内容"),
        Raw(403, {"code": "permission-denied", "error": "Content violates usage guidelines."}),
    ],
)
async def test_a_filter_is_a_refusal(answer):
    assert (await reply_to(lambda _: answer)).finish == "refused"


@pytest.mark.parametrize(
    "answer",
    [
        error(400, "Invalid Responses API request", code="invalid_prompt"),
        Raw(422, {"detail": [{"msg": "Field required", "input": {"content": "This post was flagged."}}]}),
    ],
)
async def test_a_malformed_request_is_no_refusal(answer):
    with pytest.raises(BadInput):
        await reply_to(lambda _: answer)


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
    assert in_words("provider", "Groq") == sentence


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
