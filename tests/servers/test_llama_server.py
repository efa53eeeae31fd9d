"""A real llama-server, with a window of 512 tokens, through both of the protocols that it speaks."""

import json
import subprocess
import sys

import pytest

from handofftax.core.calls import WindowReached
from handofftax.core.errors import BadInput
from tests.models.calls import connect, conversation, prose, request
from tests.servers import programs
from tests.servers.conftest import WINDOW, require

pytestmark = pytest.mark.servers
both_protocols = pytest.mark.parametrize("name", ["openai/small", "anthropic/small"])


async def test_it_tells_its_window_and_slots_and_continues_a_prefix(llama_server):
    async with connect(f"{llama_server}/v1", temperature=0) as client:
        assert (client.info.window, client.info.concurrency, client.info.prefill) == (WINDOW, 1, True)
        reply = await client(request("What is the capital of France?", prefix="The capital is", cap=2))
    assert reply.text.startswith("The capital is Paris")
    assert (reply.finish, reply.usage.output_tokens, reply.flags) == ("capped", 2, ())


async def test_samples_differ_and_each_can_be_repeated(llama_server):
    async with connect(f"{llama_server}/v1", temperature=1.5) as client:
        texts = [(await client(request("Tell a story.", sample=n, cap=12))).text for n in (0, 1, 2, 1)]
    assert len(set(texts)) == 3 and texts[1] == texts[3]


@both_protocols
async def test_a_conversation_reuses_the_cache_until_it_meets_the_window(llama_server, name):
    replies = []
    async with connect(f"{llama_server}/v1", name=name, temperature=0) as client:
        with pytest.raises(WindowReached) as reached:
            for asked in conversation(9, cap=3):
                replies.append(await client(asked))
    assert [reply.usage.prompt_tokens for reply in replies] == [122, 244, 366, 488]
    assert replies[-1].usage.cached_tokens >= 366
    assert {reply.flags for reply in replies} == {()}
    assert (reached.value.window, client.faults) == (WINDOW, [])


@both_protocols
async def test_a_reply_that_runs_into_the_window_is_not_graded_as_cut_off(llama_server, name):
    async with connect(f"{llama_server}/v1", name=name, temperature=0) as client:
        with pytest.raises(WindowReached) as reached:
            await client(request(prose(440) + "Count from 1 to 200: 1, 2, 3, 4,", cap=200))
    assert reached.value.window == reached.value.billed.usage.tokens == WINDOW


async def test_a_key_is_asked_for_and_a_server_that_takes_no_prefix_is_noticed(
    tmp_path, monkeypatch, pytestconfig
):
    require("llama-server", pytestconfig)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    options = ("--ctx-size", 256, "--threads", 1, "--api-key", "open-sesame", "--no-prefill-assistant")
    with programs.llama_server(tmp_path, *options) as origin:
        async with connect(f"{origin}/v1") as client:
            with pytest.raises(BadInput, match="wants a key"):
                await client()
        monkeypatch.setenv("HANDOFFTAX_API_KEY", "open-sesame")
        async with connect(f"{origin}/v1") as client:
            assert (await client(request(cap=2))).text
    assert (client.info.window, client.info.prefill) == (256, False)


def test_the_main_job_runs_and_its_count_of_tokens_is_the_servers(tmp_path, pytestconfig):
    require("llama-server", pytestconfig)
    with programs.llama_server(
        tmp_path, "--ctx-size", 2048, "--parallel", 1, "--threads", 1, "--metrics"
    ) as origin:
        command = [
            "advise",
            "rooms",
            "--model",
            "openai/small",
            "--base-url",
            f"{origin}/v1",
            "--depth",
            "12",
        ]
        command += ["--budget", "25k", "--study", tmp_path / "study", "--json"]
        done = subprocess.run([sys.executable, "-m", "handofftax", *command], capture_output=True, text=True)
        metrics = programs.page(f"{origin}/metrics")
    assert done.returncode == 0, done.stdout + done.stderr
    plan = json.loads(done.stdout)
    assert plan["verdict"] in ("chain", "single", "undecided")
    assert 0.2 < plan["choice"]["step_accuracy"]["value"] < 1
    assert 10_000 < plan["spent"]["prompt_tokens"] + plan["spent"]["output_tokens"] <= 25_000
    assert f"llamacpp:tokens_predicted_total {plan['spent']['output_tokens']}\n" in metrics
    assert list((tmp_path / "study").glob("*.html"))
