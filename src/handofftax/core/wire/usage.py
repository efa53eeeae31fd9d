"""Token counts under their many names. Some formats count cached tokens within the input, some beside it."""

from collections.abc import Mapping
from typing import Any

from handofftax.core.numbers import try_number
from handofftax.core.usage import MOST_TOKENS, Usage
from handofftax.core.wire.content import Json, objects, part, string

_INPUT = (
    *("input_tokens", "prompt_tokens", "input", "prompt"),
    *("inputTokens", "promptTokens", "promptTokenCount", "prompt_eval_count"),
)
_OUTPUT = (
    *("output_tokens", "completion_tokens", "output", "completion"),
    *("outputTokens", "completionTokens", "candidatesTokenCount", "eval_count"),
)
_TOTAL = ("total_tokens", "total", "totalTokens")
_READ = (
    *("cache_read_input_tokens", "cache_read.input_tokens", "input_tokens_cache_read", "cache_read_tokens"),
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens", "prompt_cache_hit_tokens"),
    *("prompt_details.cache_read", "input_cached_tokens", "input_cache_read", "cached_input_tokens"),
    *("cached_tokens", "details.cache_read_tokens", "details.cache_read_input_tokens"),
    *("cachedContentTokenCount", "prompt_eval_cached_count", "timings.cache_n"),
    *("cachedInputTokens", "inputTokenDetails.cacheReadTokens", "cacheReadInputTokens", "cacheRead"),
    *("input_token_details.cache_read", "cache.read"),
)
_WRITTEN = (
    *("cache_creation_input_tokens", "cache_creation.input_tokens", "input_tokens_cache_write"),
    *("prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens"),
    *("cache_write_tokens", "prompt_details.cache_write", "input_cache_creation"),
    *("details.cache_write_tokens", "cache_write_input_tokens", "cache_write.input_tokens", "cache.write"),
    *("inputTokenDetails.cacheWriteTokens", "cacheWriteInputTokens", "cacheWrite"),
    "input_token_details.cache_creation",
)
_WRITTEN_FOR_AN_HOUR = (
    *("cache_creation.ephemeral_1h_input_tokens", "input_token_details.ephemeral_1h_input_tokens"),
    *("prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens", "cacheWrite1h"),
)
_REASONING = (
    *("completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens"),
    *("output_tokens_details.thinking_tokens", "reasoning_output_tokens", "reasoning_tokens"),
    *("reasoningTokens", "outputTokenDetails.reasoningTokens"),
)
_OWN_TURNS = ("message", "fallback_message")


def decode_usage(counts: Mapping[str, Any], *, cache_apart: bool | None = None) -> Usage:
    """Decode the usage of a whole reply, or of its counts. The load is 0 if they do not give it.

    A load is one prompt: of a server's tool loop, this gives the last turn, and `decode_extra` the others.
    `cache_apart` is the format's own rule, followed where the numbers leave the matter open. By default only
    Anthropic's spelling counts the cache apart.
    """
    if isinstance(counts.get("usage"), dict):
        counts = {**counts["usage"], "timings": {"cache_n": part(dict(counts), "timings").get("cache_n")}}
    return _decode(_last_turn(counts) or counts, cache_apart)


def decode_extra(counts: Mapping[str, Any]) -> list[tuple[str, Usage]]:
    """Return what a server's tool loop billed besides its last turn, each with its model if that is named."""
    counts = part(dict(counts), "usage") or counts
    last = _last_turn(counts)
    others = objects(counts.get("iterations")) if last else []
    if last:
        others.remove(last)
    return [(string(turn.get("model")), _decode(turn, True)) for turn in others]


def decode_billed(counts: Mapping[str, Any]) -> Usage:
    """Return all that a reply was billed for. Its `prompt_tokens` is no load where the server ran a loop."""
    return sum((usage for _, usage in decode_extra(counts)), decode_usage(counts))


def decode_buckets(buckets: Mapping[str, Any]) -> Usage:
    """Decode counts in which each token is in one bucket alone, as Langfuse keeps them."""
    # A priority tier's tokens are the exception: they are not taken out of the others.
    counts = {name: as_count(value) for name, value in buckets.items() if "_priority" not in name}

    def total(*words: str, among: str) -> int | None:
        named = [n for name, n in counts.items() if among in name and any(w in name for w in words)]
        return sum(filter(None, named)) if named else None

    if "input" not in counts:
        return decode_usage(buckets, cache_apart=True)
    load, output = total("", among="input") or 0, total("", among="output") or 0
    read = total("cache_read", "cached", among="input")
    written = total("cache_creation", "cache_write", "ephemeral", among="input")
    if counts.get("total") == (counts["input"] or 0) + output:
        load = max(counts["input"] or 0, (read or 0) + (written or 0))
    return Usage(load, output, read, written, total("reasoning", among="output"), total("_1h", among="input"))


def _last_turn(counts: Mapping[str, Any]) -> Json | None:
    turns = [turn for turn in objects(counts.get("iterations")) if turn.get("type") in _OWN_TURNS]
    return turns[-1] if turns else None


def _decode(counts: Mapping[str, Any], cache_apart: bool | None) -> Usage:
    flat = dotted(counts)
    given, output, total = _first(flat, _INPUT), _first(flat, _OUTPUT) or 0, _first(flat, _TOTAL)
    read, written, reasoning = _first(flat, _READ), _first(flat, _WRITTEN), _first(flat, _REASONING)
    if given is None:
        return Usage(output_tokens=output, reasoning_tokens=reasoning)
    cache = (read or 0) + (written or 0)
    if cache > given or (
        total == given + cache + output and "prompt_tokens_details.cached_tokens" not in flat
    ):
        cache_apart = True
    elif total == given + output or "prompt_tokens" in flat:
        cache_apart = False
    elif cache_apart is None:
        cache_apart = "cache_read_input_tokens" in flat or "cache_creation_input_tokens" in flat
    load = given + cache if cache_apart else given
    # Gemini's thinking shows only in the total, and is billed as output.
    unlisted = max(0, total - load - output) if total and given and "prompt_tokens" in flat else 0
    if (
        not total and reasoning and reasoning > output
    ):  # It cannot be a part of the output, so it is beside it.
        unlisted = reasoning
    hour = _first(flat, _WRITTEN_FOR_AN_HOUR)
    hour = hour and min(hour, written or 0)
    return Usage(load, output + unlisted, read, written, reasoning or unlisted or reasoning, hour)


def as_count(value: object) -> int | None:
    number = try_number(value) if isinstance(value, str) else value
    return int(number) if isinstance(number, (int, float)) and 0 <= number <= MOST_TOKENS else None


def dotted(value: Mapping[str, Any], prefix: str = "") -> Json:
    """Flatten nested objects into one, with dotted keys."""
    flat: Json = {}
    for key, item in value.items():
        if isinstance(item, dict):
            flat |= dotted(item, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = item
    return flat


def _first(counts: Json, names: tuple[str, ...]) -> int | None:
    for name in names:
        if name in counts and (found := as_count(counts[name])) is not None:
            return found
    return None
