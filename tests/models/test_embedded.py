import json

import numpy as np
import pytest

from handofftax import models
from handofftax.core.calls import CallKey, Connection, ModelSettings, Request, WindowReached
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message
from handofftax.measuring.setup import EMBEDDED_MODEL
from handofftax.models import weights
from handofftax.models.convert import _interleave_rotary_halves
from tests.cli.commands import as_json
from tests.models.calls import connect, with_tools


def asking(words, prefix="", tokens=3):
    message = Message("user", words)
    return Request(key=CallKey("d", 0, 1), messages=(message,), max_output_tokens=tokens, prefix=prefix)


@pytest.mark.embedded
async def test_the_converted_model_gives_known_continuations_and_meets_its_window():
    file = weights.resolve_gguf(EMBEDDED_MODEL.removeprefix("local/"))
    settings = ModelSettings(name=f"local/{file}", temperature=0, window=256)
    async with models.open_model(settings, Connection()) as (model, _):
        capital = await model(asking("What is the capital of France?", "The capital of France is", 1))
        # Copying from earlier in the prompt fails if the rotary weights are in the wrong order.
        copied = await model(asking("Ann is in room 48213. Where is Ann?", "Ann is in room", 6))
        with pytest.raises(WindowReached):
            await model(asking("word " * 300))
    assert (capital.text, copied.text) == ("The capital of France is Paris", "Ann is in room 48213")
    assert copied.usage.cached_tokens > 0


@pytest.mark.embedded
async def test_the_embedded_model_reads_tool_results_and_refuses_tools_that_it_would_not_see():
    async with models.open_model(ModelSettings(name=EMBEDDED_MODEL, temperature=0), Connection()) as (
        model,
        _,
    ):
        # Only the second result says so.
        assert "not exist" in (await model(with_tools(tools=()))).text
        with pytest.raises(BadInput, match="no place for tools"):
            await model(with_tools())


@pytest.mark.embedded
async def test_llama_cpp_reads_the_same_prompt_from_three_protocols():
    llama = pytest.importorskip("xllamacpp")
    params = llama.CommonParams()
    params.model.path = str(weights.resolve_gguf(EMBEDDED_MODEL.removeprefix("local/")))
    params.n_ctx, params.n_parallel, params.verbosity = 1024, 1, 0
    server = llama.Server(params)
    replies = []
    for name in ("openai/x", "openai-responses/x", "anthropic/x"):
        async with connect(f"{server.listening_address}/v1", name=name, temperature=0) as client:
            replies.append(await client(with_tools(tools=())))
            if name != "anthropic/x":
                with pytest.raises(BadInput, match="no place for tools"):
                    await client(with_tools())
    assert all("not exist" in reply.text and not reply.flags for reply in replies)
    assert len({reply.usage.tokens for reply in replies}) == 1


@pytest.mark.embedded
def test_the_main_job_on_the_real_model(capsys, tmp_path):
    advice = as_json(capsys, "advise", "--depth", 6, "--budget", "12k", "--study", tmp_path)
    assert 20 < advice["spent"]["calls"] < 60
    assert advice["spent"]["prompt_tokens"] + advice["spent"]["output_tokens"] <= 12_000
    assert (advice["objective"], advice["step_tokens"]) == ("step-accuracy", pytest.approx(30, abs=3))
    assert advice["single"]["step_accuracy"]["value"] > 0.5
    assert "simulated" not in {warning["code"] for warning in advice["warnings"]}


def test_rotary_rows_are_interleaved_within_each_head():
    rows = np.arange(8, dtype=np.float32)[:, None]
    assert _interleave_rotary_halves(rows, heads=2).ravel().tolist() == [0, 2, 1, 3, 4, 6, 5, 7]


GRANITE, LLAMA = ({"architectures": [name]} for name in ("GraniteMoeHybridForCausalLM", "LlamaForCausalLM"))


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, "its architecture is GPT2LMHeadModel"),
        (GRANITE | {"layer_types": ["attention", "mamba"]}, "layers other than attention"),
        (GRANITE | {"num_local_experts": 8}, "it has experts"),
        (LLAMA | {"rope_scaling": {"type": "linear", "factor": 2}}, "rope scaling"),
        (LLAMA | {"rope_parameters": {"rope_type": "llama3", "factor": 8}}, "rope scaling"),
    ],
)
def test_a_model_that_would_convert_to_nonsense_is_refused(tmp_path, monkeypatch, config, problem):
    monkeypatch.setenv("HANDOFFTAX_CACHE", str(tmp_path / "cache"))
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(BadInput, match=problem):
        weights.resolve_gguf(str(tmp_path))
    assert not list((tmp_path / "cache").glob("*.gguf"))


def test_a_folder_of_gguf_files_gives_its_best_or_asks(tmp_path):
    for name in ("m-Q2_K.gguf", "m-Q3_K.gguf", "mmproj-Q8_0.gguf"):
        (tmp_path / name).write_bytes(b"GGUF")
    with pytest.raises(BadInput, match=r"m-Q2_K\.gguf, m-Q3_K\.gguf\.$"):
        weights.resolve_gguf(str(tmp_path))
    (tmp_path / "m-Q4_K_M.gguf").write_bytes(b"GGUF")
    assert weights.resolve_gguf(str(tmp_path)).name == "m-Q4_K_M.gguf"


@pytest.mark.parametrize(
    ("content", "message"), [(b"text", "not a GGUF file"), (b"GGUF damaged", "cannot load")]
)
def test_a_file_that_is_no_model_is_refused(capsys, tmp_path, content, message):
    (tmp_path / "m.gguf").write_bytes(content)
    words = ["advise", "rooms", "--model", f"local/{tmp_path}/m.gguf", "--study", tmp_path / "s"]
    assert message in as_json(capsys, *words, status=2)["error"]["message"]
