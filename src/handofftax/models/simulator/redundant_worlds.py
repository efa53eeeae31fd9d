"""Worlds for votes, thinking, verifiers and batches, and one against each of the paper's predictions."""

from __future__ import annotations

import math
from dataclasses import replace

from handofftax.models.simulator.traits import Traits
from handofftax.models.simulator.world import NoteLength, World
from handofftax.theory.curves import Flat, Linear

USUAL_THINKING = 1024
_OVERTHINKING_FROM = 6000


def figure_3(tokens: float) -> float:
    """The paper's thinking curve, with the usual budget as its unit. ρ* is .497."""
    return 0.08 + 0.22 * math.exp(-tokens / USUAL_THINKING)


def _overthinking(tokens: float) -> float:
    return min(0.5, figure_3(tokens) + 1e-4 * max(0.0, tokens - _OVERTHINKING_FROM))


def _notes(tax: float) -> tuple[NoteLength, ...]:
    return (NoteLength(300, 200, tax),)


def _level(failure: float) -> World:
    """Every step fails equally often, whatever its load, its episode or its handoff."""
    return World(Flat(-math.log1p(-failure)), _notes(0.0), reset_tax=0.0, difficulty_variance=0.0)


_THINKER = Traits(thinking=figure_3, usual_thinking=USUAL_THINKING)
_RISING = World(
    Linear(0.01, 2e-5), (NoteLength(100, 70, 0.25), NoteLength(300, 200, 0.05), NoteLength(900, 900, 0.045))
)
# A note after one step loses next to nothing, which one tax for every chunk size cannot say.
_STEEP_TAX = replace(_RISING, notes=_notes(0.6), chunk_exponent=2.5)

REDUNDANT_WORLDS: dict[str, tuple[World, Traits]] = {
    "hanoi": (_level(0.0022), Traits()),
    "hanoi-shared": (_level(0.0022), Traits(correlation=0.2)),
    "low-correlation": (_level(0.0), replace(_THINKER, correlation=0.2)),
    "high-correlation": (_level(0.0), replace(_THINKER, correlation=0.8)),
    "scattered": (_level(0.35), Traits(correlation=0.2, law="beta", wrong_answers=20, malformed=0.1)),
    "verifier": (_RISING, Traits(fresh_recall=0.8, self_recall=0.6, self_fade=6000)),
    "batches": (_level(0.03), Traits(batch_loss=0.0, left_out=0.004)),
    # These keep every assumption of the paper, and are steep enough to test its predictions cheaply.
    "rising": (_RISING, Traits()),
    "rising-slowly": (replace(_RISING, curve=Linear(0.01, 4e-6)), Traits()),
    # Each of these contradicts the prediction of its number.
    "against-1": (replace(_RISING, decay=1.0), Traits()),
    "against-2": (replace(_STEEP_TAX, curve=Linear(0.01, 8e-6)), Traits()),
    "against-3": (_STEEP_TAX, Traits()),
    "against-4": (replace(_RISING, notes=_notes(0.4), reset_tax=0.0), Traits()),
    "against-5": (_level(0.0), replace(_THINKER, correlation=0.8, thinking=_overthinking)),
    "against-6": (_RISING, Traits(fresh_recall=0.3, self_recall=0.8)),
}
