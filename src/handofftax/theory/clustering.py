"""Failures that cluster on hard episodes, which Section 11 leaves open.

Each episode's losses are scaled by a gamma variable of mean 1. Success then falls more slowly than
`exp(-G)`, but still falls with G: when the tax scales too, every winner and best chunk stays as it was.
"""

import numpy as np
from numpy.typing import ArrayLike

from handofftax.theory import _checks as check
from handofftax.theory._checks import Floats, Ints, Values
from handofftax.theory.chain import TIE, Chain, handoffs_loss
from handofftax.theory.crossover import MAX_DEPTH, least_depth


def _clustered_loss(loss: Floats, variance: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(variance > 0, np.log1p(variance * loss) / variance, loss)


def clustered_success(loss: ArrayLike, difficulty_variance: ArrayLike) -> Values:
    """`S = E[exp(-Z·G)] = (1 + v·G)^(-1/v)`, which is `exp(-G)` at a variance of 0."""
    variance = check.non_negative("difficulty_variance", difficulty_variance)
    return check.plain(np.exp(-_clustered_loss(check.loss("loss", loss), variance)))


def implied_variance(loss: ArrayLike, success: ArrayLike) -> Values:
    """The variance of difficulty at which a loss gives this success; 0 if `exp(-G)` already reaches it."""
    losses, observed = check.positive("loss", loss), check.probability("success", success)
    check.require("success", observed, observed < 1, "below 1")
    low, high = np.broadcast_arrays(-60.0, 60.0, losses, observed)[:2]
    for _ in range(60):
        middle = (low + high) / 2
        short = np.exp(-_clustered_loss(losses, np.exp(middle))) < observed
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return check.plain(np.where(observed <= np.exp(-losses), 0.0, np.exp(high)))


def clustered_first_win(
    chain: Chain, difficulty_variance: float, chunk: int = 1, *, max_depth: int = MAX_DEPTH
) -> int | None:
    """`first_win` when difficulty scales the steps' losses and leaves the tax alone.

    Clustering then helps one agent more than it helps a chain, so the win comes later, or never. It
    also ends: a chain's taxes add up in a straight line, and one agent's loss grows as a logarithm.
    """
    variance = np.asarray(check.scalar("difficulty_variance", difficulty_variance))
    size = np.asarray(check.whole("chunk", chunk))
    untaxed = Chain(chain.curve, chain.base_tokens, chain.step_tokens, chain.note_tokens)

    def wins(depths: Ints) -> ArrayLike:
        single = _clustered_loss(chain.single_loss(depths), variance)
        taxes = handoffs_loss(depths, size, chain.handoff_loss(size))
        return _clustered_loss(untaxed.loss(depths, size), variance) + taxes < single * (1 - TIE)

    return least_depth(wins, max_depth)
