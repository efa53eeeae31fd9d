"""The tokens that a call used."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

MOST_TOKENS = 10**12
Count = Annotated[int, Meta(ge=0, le=MOST_TOKENS)]


class Usage(Struct, frozen=True, gc=False):
    """One call's tokens, or the sum of several. A count that is None was not reported."""

    prompt_tokens: Count = 0
    """The load: the whole prompt, with what was read from the cache or written to it. 0 if unknown."""
    output_tokens: Count = 0
    """This includes reasoning."""
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    cache_write_1h_tokens: Count | None = None
    """The part of `cache_write_tokens` that is kept for an hour, at a higher price."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.output_tokens + other.output_tokens,
            _sum(self.cached_tokens, other.cached_tokens),
            _sum(self.cache_write_tokens, other.cache_write_tokens),
            _sum(self.reasoning_tokens, other.reasoning_tokens),
            _sum(self.cache_write_1h_tokens, other.cache_write_1h_tokens),
        )


def _sum(first: int | None, second: int | None) -> int | None:
    return second if first is None else first + (second or 0)
