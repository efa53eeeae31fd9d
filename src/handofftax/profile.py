"""What is known of a model on a task, as draws. A typed what-if is a profile with one draw."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handofftax.records import Caveat

Floats = NDArray[np.float64]

REFERENCE_CHUNK = 8


@dataclass(frozen=True, eq=False)
class CurveDraws:
    """Loss in nats against load: linear between knots, level beyond them."""

    knots: Floats
    loss: Floats
    """Draws by knots."""

    def __call__(self, loads: Floats) -> Floats:
        """Draws by loads."""
        place = np.interp(loads, self.knots, np.arange(len(self.knots)))
        below = np.floor(place).astype(np.intp)
        above = np.minimum(below + 1, len(self.knots) - 1)
        weight = place - below
        return np.asarray(self.loss[:, below] * (1 - weight) + self.loss[:, above] * weight)


@dataclass(frozen=True, kw_only=True, eq=False)
class Handoff:
    """What one note length costs. Arrays have one row a draw."""

    note_tokens: int
    """The allowance asked for; 0 is a plain reset."""
    note_tokens_produced: float
    added_tokens: float
    """How much heavier a fresh agent's prompt is for the note, its wrapping included."""
    tax: Floats
    """Nats lost on the steps of a chunk of REFERENCE_CHUNK that starts from this note."""
    note_loss: Floats | None = None
    """Nats lost once per handoff to notes that fail their own check. It touches success alone."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Profile:
    curve: CurveDraws | Callable[[Floats], Floats]
    """Loss of a scored step in an episode of mean difficulty. A formula gives one row for all draws."""
    base_tokens: float
    step_tokens: float
    """Step t of one agent has load `base_tokens + t * step_tokens`."""
    handoffs: tuple[Handoff, ...]
    difficulty_variance: Floats
    """One a draw. Each episode's losses are scaled by a gamma variable of mean 1 and this variance."""
    scored_share: float = 1.0
    output_tokens: float = 0.0
    """A step's, on average."""
    window: int | None = None
    measured_loads: tuple[float, float] | None = None
    """None for a curve that is taken as exact at every load."""
    check: str = "answer"
    method: str = "exact"
    caveats: tuple[Caveat, ...] = ()

    @property
    def draws(self) -> int:
        return len(self.difficulty_variance)
