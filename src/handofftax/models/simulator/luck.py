"""Chance as a hash, so that the order of calls, resuming and many machines change nothing."""

from __future__ import annotations

import random
from functools import lru_cache
from hashlib import blake2b


def luck(seed: int, *names: int | str) -> float:
    """A uniform number in [0, 1), the same whenever the arguments are."""
    digest = blake2b("\0".join(map(str, (seed, *names))).encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53


@lru_cache(maxsize=4096)
def difficulty(seed: int, episode: int, variance: float) -> float:
    """What an episode's losses are multiplied by: a gamma variable of mean 1."""
    if variance == 0:
        return 1.0
    return random.Random(luck(seed, "difficulty", episode)).gammavariate(1 / variance, variance)
