"""Token counts under their many names. Some formats count cached tokens within the input, some beside it."""

from collections.abc import Mapping
from typing import Any

from handofftax.core.numbers import try_number
from handofftax.core.usage import MOST_TOKENS, Usage
from handofftax.core.wire.content import Json, part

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
)
_WRITTEN = (
    *("cache_creation_input_tokens", "cache_creation.input_tokens", "input_tokens_cache_write"),
    *("prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens"),
    *("cache_write_tokens", "prompt_details.cache_write", "input_cache_creation"),
    "details.cache_write_tokens",
)
_REASONING = (
    *("completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens"),
    *("output_tokens_details.thinking_tokens", "reasoning_output_tokens", "reasoning_tokens"),
)


def decode_usage(counts: Mapping[str, Any], *, cache_apart: bool | None = None) -> Usage:
    """From a whole reply or from its counts. The load is 0 if they do not give it.

    `cache_apart` is the format's own rule, followed where the numbers leave the matter open. By default only
    Anthropic's spelling counts the cache apart.
    """
    if isinstance(counts.get("usage"), dict):
        counts = {**counts["usage"], "timings": {"cache_n": part(dict(counts), "timings").get("cache_n")}}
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
    return Usage(load, output + unlisted, read, written, reasoning or unlisted or reasoning)


def as_count(value: object) -> int | None:
    number = try_number(value) if isinstance(value, str) else value
    return int(number) if isinstance(number, (int, float)) and 0 <= number <= MOST_TOKENS else None


def dotted(value: Mapping[str, Any], prefix: str = "") -> Json:
    """Nested objects as one, with dotted keys."""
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
