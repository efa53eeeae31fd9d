"""Token counts under their many names. Some formats count cached tokens within the input, some beside it."""

from __future__ import annotations

from handofftax.data.readers.fields import Object, as_count, dotted
from handofftax.data.readers.records import Usage

_INPUT = (
    "input_tokens",
    "prompt_tokens",
    "input",
    "prompt",
    "inputTokens",
    "promptTokens",
    "promptTokenCount",
)
_OUTPUT = (
    *("output_tokens", "completion_tokens", "output", "completion"),
    *("outputTokens", "completionTokens", "candidatesTokenCount"),
)
_TOTAL = ("total_tokens", "total", "totalTokens")
_READ = (
    *("cache_read_input_tokens", "cache_read.input_tokens", "input_tokens_cache_read", "cache_read_tokens"),
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens", "prompt_cache_hit_tokens"),
    *("prompt_details.cache_read", "input_cached_tokens", "input_cache_read", "cached_input_tokens"),
    *("cached_tokens", "details.cache_read_tokens", "details.cache_read_input_tokens"),
    "cachedContentTokenCount",
)
_WRITTEN = (
    *("cache_creation_input_tokens", "cache_creation.input_tokens", "input_tokens_cache_write"),
    *(
        "cache_write_tokens",
        "prompt_details.cache_write",
        "input_cache_creation",
        "details.cache_write_tokens",
    ),
)


def read_usage(counts: Object, *, cache_apart: bool = False) -> Usage:
    """`cache_apart` is the format's own rule, followed where the numbers leave the matter open."""
    counts = dotted(counts)
    given, output, total = _count(counts, _INPUT), _count(counts, _OUTPUT) or 0, _count(counts, _TOTAL)
    read, written = _count(counts, _READ), _count(counts, _WRITTEN) or 0
    if given is None:
        return Usage(output=output)
    cache = (read or 0) + written
    if cache > given or total == given + cache + output:
        cache_apart = True
    elif total == given + output or "prompt_tokens" in counts:
        cache_apart = False
    # No prompt is empty: 0 is what exporters write when they do not know.
    return Usage((given + cache if cache_apart else given) or None, output, read, written)


def _count(counts: Object, names: tuple[str, ...]) -> int | None:
    for name in names:
        if name in counts and (found := as_count(counts[name])) is not None:
            return found
    return None
