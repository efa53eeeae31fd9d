"""Safetensors to GGUF Q8_0, without torch, for Llama with the SmolLM tokenizer and for dense Granite 4."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from handofftax.core.errors import BadInput
from handofftax.core.progress import Progress

_QUANTISED = gguf.GGMLQuantizationType.Q8_0
_BLOCK = gguf.GGML_QUANT_SIZES[_QUANTISED][0]
_ARCHITECTURES = {"LlamaForCausalLM": "llama", "GraniteMoeHybridForCausalLM": "granite"}
_SPLITTERS = {"llama": (["Digits", "ByteLevel"], "smollm"), "granite": (["Split", "ByteLevel"], "dbrx")}
"""Each architecture's pre-tokenizers, and llama.cpp's name for them."""


def check_convertible(folder: Path) -> str:
    """Return llama.cpp's name for the architecture, or refuse what would convert and then speak nonsense."""
    config = _read(folder, "config.json")
    stated = ", ".join(config.get("architectures") or ["not stated"])
    splitter = _read(folder, "tokenizer.json").get("pre_tokenizer") or {}
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (architecture := _ARCHITECTURES.get(stated)) is None:
        problem = f"its architecture is {stated}"
    elif config.get("num_local_experts") or set(config.get("layer_types") or ()) - {
        "attention",
        "full_attention",
    }:
        problem = "it has experts, or layers other than attention"
    elif rope.get("rope_type", rope.get("type", "default")) != "default":
        problem = "it uses rope scaling"
    elif config.get("position_embedding_type", "rope") != "rope":
        problem = "its positions are not rotary"
    elif config.get("attention_bias") or config.get("mlp_bias"):
        problem = "it uses biases"
    elif [part.get("type") for part in splitter.get("pretokenizers", [])] != _SPLITTERS[architecture][0]:
        problem = "its tokenizer is of another kind"
    elif not _chat_template(folder):
        problem = "it has no chat template"
    else:
        return architecture
    raise BadInput(
        f"Cannot convert this model: {problem}. The converter knows Llama with the SmolLM tokenizer, and "
        "Granite 4 without Mamba layers. For any other, name a GGUF file or a hub repository that has one.",
        "unknown_architecture",
    )


def convert(folder: Path, target: Path, progress: Progress) -> None:
    architecture, config = check_convertible(folder), _read(folder, "config.json")
    shards = sorted(folder.glob("*.safetensors"))
    if not shards:
        raise BadInput(f"{folder} has no .safetensors or .gguf file.")
    writer = gguf.GGUFWriter(target, architecture, use_temp_file=True)
    _describe_model(writer, config)
    if architecture == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    _describe_tokenizer(writer, folder, config, _SPLITTERS[architecture][1])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": _key_heads(config)}
    for source, weights in _tensors(shards, progress):
        name = names.get_name(source, try_suffixes=(".weight",))
        if name is None:
            raise BadInput(f"Cannot convert this model: it has an unknown tensor, {source}.")
        if head_count := heads.get(source.split(".")[-2]):
            weights = _interleave_rotary_halves(weights, head_count)
        if weights.ndim == 2 and weights.shape[1] % _BLOCK == 0:
            writer.add_tensor(name, gguf.quantize(weights, _QUANTISED), raw_dtype=_QUANTISED)
        else:
            writer.add_tensor(name, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(shards: list[Path], progress: Progress) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield the tensors under Llama's names. Granite stacks the gate on the up projection."""
    for done, shard in enumerate(shards):
        with safe_open(shard, framework="numpy") as tensors:
            sources = tensors.keys()
            for count, source in enumerate(sources):
                progress.advance((done + count / len(sources)) / len(shards))
                weights = tensors.get_tensor(source).astype(np.float32)
                if "shared_mlp.input_linear" in source:
                    for part, half in zip(("gate", "up"), np.split(weights, 2), strict=True):
                        yield source.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
                else:
                    yield source.replace("shared_mlp.output_linear", "mlp.down_proj"), weights


def _interleave_rotary_halves(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Reorder rows for llama.cpp, which rotates neighbours where Transformers pairs the halves of a head."""
    rows = np.arange(len(weights)).reshape(heads, 2, -1)
    return weights[rows.transpose(0, 2, 1).ravel()]


def _key_heads(config: dict[str, Any]) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    rope = config.get("rope_parameters") or config
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config.get("shared_intermediate_size") or config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(_key_heads(config))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(rope.get("rope_theta", 10_000.0))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any], splitter: str) -> None:
    tokenizer = _read(folder, "tokenizer.json")
    tokens = [f"[unused {number}]" for number in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(int(np.ravel(config["eos_token_id"])[0]))
    writer.add_add_bos_token(False)
    writer.add_chat_template(_chat_template(folder))


def _chat_template(folder: Path) -> str:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8")
    return str(_read(folder, "tokenizer_config.json").get("chat_template") or "")


def _read(folder: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(f"Cannot convert this model: its {name} is missing or unreadable.") from error
