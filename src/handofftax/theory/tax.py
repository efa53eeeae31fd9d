"""The handoff tax: its definition, and how it may depend on the chunk and on the note."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from handofftax.core.errors import BadInput
from handofftax.theory import _checks as check
from handofftax.theory._checks import Values
from handofftax.theory.chain import Chain
from handofftax.theory.curves import Curve


def handoff_tax(
    loss_from_note: ArrayLike,
    loss_from_history: ArrayLike,
    *,
    curve: Curve,
    chunk: int,
    base_tokens: float,
    step_tokens: float,
    note_tokens: float,
    history_tokens: float,
) -> Values:
    """Definition 1 (Equation 3): `h = G_note - G_history + Σ_{i≤m} g(c0 + |H| + k·i) - g(c0 + s + k·i)`.

    A measured value can be negative. Assumption 4 clips it at 0 before the theorems use it.
    """
    loads = Chain(curve, base_tokens, step_tokens, note_tokens).loads(check.whole("chunk", chunk))
    attention = curve(loads + check.scalar("history_tokens", history_tokens)) - curve(loads + note_tokens)
    gap = check.non_negative("loss_from_note", loss_from_note) - check.non_negative(
        "loss_from_history", loss_from_history
    )
    return check.plain(gap + attention.sum())


@dataclass(frozen=True)
class ChunkTax:
    """`h(m) = tax·(m/chunk)^power`: a longer chunk asks more of its note. Pass it as a chain's tax."""

    tax: float
    chunk: int
    power: float

    def __post_init__(self) -> None:
        check.scalar("tax", self.tax)
        check.whole("chunk", self.chunk)
        check.single("power", check.finite("power", self.power))

    def __call__(self, chunk: ArrayLike) -> Values:
        return check.plain(self.tax * (check.count("chunk", chunk) / self.chunk) ** self.power)


@dataclass(frozen=True)
class NoteTax:
    """`h(s) = floor + (reset - floor)·exp(-s/scale)`: convex and falling, as Proposition 2 asks."""

    reset: float
    """The tax with no note at all."""
    floor: float
    scale: float

    def __post_init__(self) -> None:
        for name in ("reset", "floor", "scale"):
            check.scalar(name, getattr(self, name))
        check.positive("scale", self.scale)
        check.require("floor", self.floor, self.floor <= self.reset, f"at most reset ({self.reset:g})")

    def __call__(self, note_tokens: ArrayLike) -> Values:
        lengths = check.non_negative("note_tokens", note_tokens)
        return check.plain(self.floor + (self.reset - self.floor) * np.exp(-lengths / self.scale))

    def best_length(self, slope: float, chunk: int = 1) -> float:
        """Proposition 2: the s at which `-h'(s) = λ`, or `m·λ` when m steps carry the note."""
        carrying = check.scalar("slope", slope) * check.whole("chunk", chunk)
        saving = (self.reset - self.floor) / self.scale
        if saving <= carrying:
            return 0.0
        return self.scale * math.log(saving / carrying) if carrying else math.inf


class NoteChoice(NamedTuple):
    note_tokens: float
    chunk: int
    loss: float


def best_note(
    chain: Chain,
    depth: int,
    *,
    tax: Callable[[float], float],
    note_tokens: ArrayLike,
    chunk: int | None = None,
) -> NoteChoice:
    """Proposition 2 for any curve and any h(s): the best of the given lengths, by Equation 5.

    Each length replaces the chain's own note and tax, and gets its own best chunk unless one is given.
    Trying them all is what finds the best when h(s) has a threshold, and so several local optima.
    """
    choices = []
    for length in np.unique(check.non_negative("note_tokens", note_tokens)).tolist():
        candidate = replace(chain, note_tokens=length, tax=tax(length))
        size = candidate.best_chunk(depth) if chunk is None else chunk
        choices.append(NoteChoice(length, size, candidate.loss(depth, size)))
    if not choices:
        raise BadInput("note_tokens must have at least one length.")
    return min(choices, key=lambda choice: choice.loss)
