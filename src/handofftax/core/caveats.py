"""Warnings that travel with a result."""

from __future__ import annotations

from msgspec import Struct


class Caveat(Struct, frozen=True):
    """A warning: a stable code for scripts, and plain words for people."""

    code: str
    message: str


SIMULATED = Caveat("simulated", "These results are simulated. They say nothing of a real model.")
