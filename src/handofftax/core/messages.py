"""The one message."""

from __future__ import annotations

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Literal

Role = Literal["system", "user", "assistant"]


CHARACTERS_PER_TOKEN = 4


def estimate_tokens(text: str) -> int:
    """A rough size, for when no server has counted the text."""
    return -(-len(text) // CHARACTERS_PER_TOKEN)


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str
    digest: bytes = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Hashed once here, because every later prompt of the conversation carries this message again.
        text = f"{self.role}:{self.content}".encode(errors="surrogatepass")
        object.__setattr__(self, "digest", blake2b(text, digest_size=8).digest())
