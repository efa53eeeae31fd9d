"""Worlds that an agent might live in, before any run.

In each, a run's loss in nats is in proportion to `1 + attention + tax * handoffs`: what no policy
changes, what long prompts add, and what handoffs add. Only the proportions are drawn; the data set the
level.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from msgspec.structs import replace

from handofftax.core.policy import DEFAULT_NOTE_TOKENS, Policy
from handofftax.inference.estimate.outcomes.typical import KNOTS, Exposure
from handofftax.inference.profile import Floats

WORLDS = 2500
_FLAT_SHARE = 0.25
_FREE_HANDOFF_SHARE = 0.1
_RESET_TAX = 4.0

# How far the truth may lie from any such world, on the arcsine scale, where 0.02 is at most a point.
_LEVEL_MISFIT = 0.5
_SMOOTH_MISFIT = 0.05
_OWN_MISFIT = 0.018
_KIND_MISFIT = 0.04
_BEYOND_COMPACTION_MISFIT = 0.4
MISFIT_SCALES = {0.5: 0.3, 1.2: 0.4, 3.0: 0.22, 8.0: 0.07, 30.0: 0.01}


@dataclass(frozen=True)
class Worlds:
    rise: Floats
    """Worlds by knots: the shape of the curve above its floor."""
    attention: Floats
    """What that adds to one agent's run."""
    tax: Floats
    note_exponent: Floats
    """The tax falls with this power of the note's length."""


@cache
def worlds() -> Worlds:
    rng = np.random.default_rng(0)

    def spread(low: float, high: float, zero_share: float) -> Floats:
        return np.exp(rng.uniform(np.log(low), np.log(high), WORLDS)) * (rng.random(WORLDS) >= zero_share)

    knee = np.maximum(rng.uniform(-0.3, 0.75, (WORLDS, 1)), 0)
    power = np.exp(rng.normal(0.1, 0.4, (WORLDS, 1)))
    return Worlds(
        rise=np.maximum(np.linspace(0, 1, KNOTS) - knee, 0) ** power,
        attention=spread(0.05, 100, _FLAT_SHARE),
        tax=spread(0.003, 4, _FREE_HANDOFF_SHARE),
        note_exponent=np.maximum(rng.uniform(-0.3, 0.9, WORLDS), 0),
    )


def kind_of(policy: Policy) -> tuple[object, ...]:
    """Policies of one kind differ only in when they hand off and how long the note is."""
    return (policy.handoff, policy.note_model, policy.note_prompt, policy.keep_recent)


def taxes(policies: Sequence[Policy]) -> Floats:
    """Worlds by policies: the cost of one handoff."""
    drawn = worlds()
    kinds = list(dict.fromkeys(kind_of(policy) for policy in policies if policy.hands_off))
    factors = np.exp(np.random.default_rng(1).normal(0, 0.8, (len(kinds), WORLDS)))
    columns = []
    for policy in policies:
        tax = drawn.tax * factors[kinds.index(kind_of(policy))] if policy.hands_off else 0 * drawn.tax
        if policy.handoff == "note":
            tax = tax * (DEFAULT_NOTE_TOKENS / policy.note_tokens) ** drawn.note_exponent
        columns.append(tax * (_RESET_TAX if policy.handoff == "reset" else 1))
    return np.column_stack(columns)


def curves(single: Exposure) -> Floats:
    """Worlds by knots: the loss of one step."""
    drawn = worlds()
    height = drawn.attention / np.maximum(drawn.rise @ single.steps_at, 1e-9)
    return np.asarray(1 / single.steps_at.sum() + height[:, None] * drawn.rise)


def misfit(policies: Sequence[Policy], exposures: Sequence[Exposure]) -> tuple[Floats, Floats]:
    """Covariances of what the worlds leave out: a part that is always there, and one of unknown scale."""
    busy = np.log1p([exposure.handoffs for exposure in exposures])
    reached = np.array([exposure.reached for exposure in exposures])
    near = np.exp(-0.5 * (busy[:, None] - busy) ** 2)
    both_reach = np.outer(reached, reached)
    scaled = (
        _SMOOTH_MISFIT**2 * near
        + _KIND_MISFIT**2 * _same([kind_of(policy) for policy in policies]) * both_reach * (0.5 + 0.5 * near)
        + _OWN_MISFIT**2 * (np.eye(len(busy)) + _same([p.note_tokens for p in policies]) * both_reach)
    )
    timeless = {"chunk": None, "compact_at_tokens": None, "note_tokens": 0, "keep_recent": 0}
    others = [replace(p, **timeless, strategy=None, note_model=None, note_prompt=None) for p in policies]
    return _LEVEL_MISFIT**2 + _BEYOND_COMPACTION_MISFIT**2 * _same(others), scaled


def _same(items: Sequence[object]) -> Floats:
    return np.array([[first == second for second in items] for first in items], dtype=float)
