"""Others' JSON, taken as it comes: a field of the wrong type reads as absent."""

from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from handofftax.core.errors import BadInput
from handofftax.core.usage import Usage
from handofftax.core.wire.content import Json
from handofftax.core.wire.usage import as_count, decode_usage
from handofftax.data import files


def at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def first(value: Json, *keys: str) -> Any:
    """Return the first of these fields that is present and not empty."""
    return next((found for key in keys if (found := value.get(key)) not in (None, "")), None)


def as_object(value: Any) -> Json:
    """Return a value as an object, parsing it where an exporter put the object into a string."""
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = files.parse_json(value, "a field")
        except BadInput:
            return {}
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""


def named(provider: Any, model: Any) -> str:
    """Return `PROVIDER/NAME`, as agents' settings spell a model, or the name if there is no provider."""
    return "/".join(filter(None, (as_text(provider), as_text(model)))) if as_text(model) else ""


def as_usage(counts: Json, *, cache_apart: bool) -> Usage:
    """Decode usage.

    In 2025, LiteLLM's `prompt_tokens` held what Claude read from the cache, and not what it wrote.
    """
    usage = decode_usage(counts, cache_apart=cache_apart)
    given = as_count(at(counts, "usage", "prompt_tokens") or counts.get("prompt_tokens")) or 0
    read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return replace(usage, prompt_tokens=given + written) if 0 < read <= given < read + written else usage


def as_time(value: Any) -> float:
    """Return seconds since 1970, from ISO 8601 or from a count of seconds, milli-, micro- or nanoseconds."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip()) if "-" in value or ":" in value else float(value)
        except ValueError:
            return 0.0
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    if not isinstance(value, int | float) or not 0 <= value < 1e30:
        return 0.0
    while value > 1e11:
        value /= 1000
    return float(value)
