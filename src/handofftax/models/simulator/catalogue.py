"""The named worlds. Their curves suit steps of about 400 tokens and jobs of about 50 steps."""

import math
from dataclasses import replace

import numpy as np

from handofftax.models.simulator.world import Floats, NoteLength, SamplingTraits, World
from handofftax.theory.curves import Flat, Knee, Linear, Points

# The middles of the seven bins that the paper prints in Table 5, stationary kinds.
_LEDGER_CURVE = Points(
    loads=(1000, 5000, 9000, 14500, 22500, 33000, 40500),
    failure=(0.021, 0.049, 0.066, 0.129, 0.227, 0.548, 0.682),
)
_LEDGER_VARIANCE = 0.3
_LEDGER_NOTES = (
    NoteLength(100, produced=137, tax=0.077),
    NoteLength(300, produced=183, tax=0.026, check_loss=0.010),
    NoteLength(900, produced=255, tax=0.015),
)


def _observed_ledger(loads: Floats) -> Floats:
    """Return the curve whose average over easy and hard ledgers is the printed one."""
    return np.asarray(np.expm1(_LEDGER_VARIANCE * _LEDGER_CURVE(loads)) / _LEDGER_VARIANCE)


def _notes(tax: float) -> tuple[NoteLength, ...]:
    """Return note lengths around the usual one, which gives 200 tokens and this tax.

    Shorter notes lose more, and longer ones weigh more.
    """
    return (NoteLength(100, 70, 2 * tax), NoteLength(300, 200, tax), NoteLength(900, 600, 0.7 * tax))


def _falling_first(loads: Floats) -> Floats:
    return np.asarray(0.004 + 0.05 * np.exp(-loads / 1200) + 4e-6 * np.maximum(0, loads - 6000))


def _falling(loads: Floats) -> Floats:
    return np.asarray(0.003 + 0.03 * np.exp(-loads / 2500))


_RISING = Linear(0.002, 3e-6)

WORLDS: dict[str, World] = {
    "ledger": World(_observed_ledger, _LEDGER_NOTES, difficulty_variance=_LEDGER_VARIANCE),
    # The printed bins as the curve of a ledger of mean difficulty.
    "ledger-bins": World(_LEDGER_CURVE, _LEDGER_NOTES),
    "flat": World(Flat(0.01), _notes(0.05)),
    "knee": World(Knee(0.005, 8000, 1e-5), _notes(0.05)),
    "costly": World(_RISING, _notes(0.25)),
    "mild": World(Linear(0.002, 5e-7), _notes(0.02)),
    "steep": World(Knee(0.001, 600, 8e-6), _notes(0.005)),
    "cliff": World(Knee(0.003, 2000, 6e-5), _notes(0.02)),
    "late-knee": World(Knee(0.003, 11000, 4e-5), _notes(0.25)),
    "flat-costly": World(Flat(0.004), _notes(0.2)),
    # Each of these breaks an assumption of the paper.
    "growing-tax": World(_RISING, _notes(0.08), chunk_exponent=0.8),
    "easy-start": World(Linear(0.015, 3e-6), _notes(0.04), easy_steps=3),
    "decaying-notes": World(_RISING, _notes(0.02), decay=0.6),
    "falling-first": World(_falling_first, _notes(0.02)),
    "falling": World(_falling, _notes(0.02)),
    "cascade": World(_RISING, _notes(0.08), cascade=0.3),
    "drift": World(Flat(0.003), _notes(0.05), drift=0.0005),
    # An agent for each branch would win here, but for what the merge loses or the branches need.
    "lossy-merge": World(_RISING, _notes(0.02), merge_loss=0.25),
    "tangled": World(_RISING, _notes(0.02), dependence=0.06),
    # No step needs an earlier one, so a plain reset costs nothing.
    "independent": World(Linear(0.01, 5e-6), _notes(0.0), reset_tax=0.0),
}


# Worlds for votes, thinking, verifiers and batches, and one against each of the paper's predictions.
USUAL_THINKING = 1024
_OVERTHINKING_FROM = 6000


def figure_3(tokens: float) -> float:
    """Return the paper's thinking curve, with the usual budget as its unit. ρ* is .497."""
    return 0.08 + 0.22 * math.exp(-tokens / USUAL_THINKING)


def _overthinking(tokens: float) -> float:
    return min(0.5, figure_3(tokens) + 1e-4 * max(0.0, tokens - _OVERTHINKING_FROM))


def _one_note(tax: float) -> tuple[NoteLength, ...]:
    return (NoteLength(300, 200, tax),)


def _level(failure: float) -> World:
    """Return a world in which every step fails equally often, whatever its load, episode or handoff."""
    return World(Flat(-math.log1p(-failure)), _one_note(0.0), reset_tax=0.0, difficulty_variance=0.0)


_THINKER = SamplingTraits(thinking=figure_3, usual_thinking=USUAL_THINKING)
_STEEP = World(
    Linear(0.01, 2e-5), (NoteLength(100, 70, 0.25), NoteLength(300, 200, 0.05), NoteLength(900, 900, 0.045))
)
# A note after one step loses next to nothing, which one tax for every chunk size cannot say.
_STEEP_TAX = replace(_STEEP, notes=_one_note(0.6), chunk_exponent=2.5)

REDUNDANT_WORLDS: dict[str, tuple[World, SamplingTraits]] = {
    "hanoi": (_level(0.0022), SamplingTraits()),
    "hanoi-shared": (_level(0.0022), SamplingTraits(correlation=0.2)),
    "low-correlation": (_level(0.0), replace(_THINKER, correlation=0.2)),
    "high-correlation": (_level(0.0), replace(_THINKER, correlation=0.8)),
    "scattered": (_level(0.35), SamplingTraits(correlation=0.2, law="beta", wrong_answers=20, malformed=0.1)),
    "verifier": (_STEEP, SamplingTraits(fresh_recall=0.8, self_recall=0.6, self_fade=6000)),
    "batches": (_level(0.03), SamplingTraits(batch_loss=0.0, left_out=0.004)),
    # These keep every assumption of the paper, and are steep enough to test its predictions cheaply.
    "rising": (_STEEP, SamplingTraits()),
    "rising-slowly": (replace(_STEEP, curve=Linear(0.01, 4e-6)), SamplingTraits()),
    # Each of these contradicts the prediction of its number.
    "against-1": (replace(_STEEP, decay=1.0), SamplingTraits()),
    "against-2": (replace(_STEEP_TAX, curve=Linear(0.01, 8e-6)), SamplingTraits()),
    "against-3": (_STEEP_TAX, SamplingTraits()),
    "against-4": (replace(_STEEP, notes=_one_note(0.4), reset_tax=0.0), SamplingTraits()),
    "against-5": (_level(0.0), replace(_THINKER, correlation=0.8, thinking=_overthinking)),
    "against-6": (_STEEP, SamplingTraits(fresh_recall=0.3, self_recall=0.8)),
}
