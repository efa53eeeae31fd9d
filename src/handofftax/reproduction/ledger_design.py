"""The layout of Section 10's experiment, and its forecast."""

import numpy as np

from handofftax.advice.profile import Floats
from handofftax.core.policy import Policy

DEPTHS = (20, 50, 100)
CHUNK = 5
NOTE_TOKENS = 300
CHAIN = Policy(chunk=CHUNK, note_tokens=NOTE_TOKENS)
HISTORY_STEPS = 12
FORK_NOTE_TOKENS = (100, 300, 900)

POOL = len(DEPTHS)
GROUPS = POOL + 1
"""Episode e is in group `e % GROUPS`: one for each depth, and the pool that measures the tax."""

BIN_STARTS = (0, 2_000, 4_000, 6_000, 8_000, 10_000, 13_000, 16_000, 20_000, 25_000, 30_000, 36_000)
"""Table 5 prints seven of its twelve bins, and the other five are the gaps between them."""


def chain_loads(depth: int, base_tokens: float, step_tokens: float, note_tokens: float) -> Floats:
    done = np.arange(depth)
    return np.asarray(base_tokens + step_tokens * (done % CHUNK + 1) + note_tokens * (done >= CHUNK), float)


def forecast(scored: Floats, losses: Floats, *, step_tax: float = 0.0, handoff_cost: float = 0.0) -> Floats:
    """Return success at every depth up to the last, for each ledger, where `scored` is ledgers by steps.

    Each scored step loses what the curve says, and `step_tax` more once it is past the first chunk.
    `handoff_cost` is paid at every handoff, whether or not a scored step follows.
    """
    done = np.arange(scored.shape[-1])
    steps = np.cumsum(scored * (losses + step_tax * (done >= CHUNK)), axis=-1)
    return np.asarray(np.exp(-steps - handoff_cost * (done // CHUNK)))


def first_lead(chain: Floats, single: Floats) -> float:
    """Return the first depth at which the chain's success is the higher, or infinity if there is none."""
    ahead = chain > single * (1 + 1e-12)
    return float(ahead.argmax() + 1) if ahead.any() else np.inf
