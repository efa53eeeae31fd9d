"""Chains that also vote: the million-step condition (Corollary 4), and votes on whole chunks (4.1)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from handofftax.core.errors import BadInput
from handofftax.theory import _checks as check
from handofftax.theory._checks import Floats, Values
from handofftax.theory.chain import Chain, handoffs_loss, over_chunks, prefix_sums
from handofftax.theory.curves import to_loss
from handofftax.theory.laws import Law, as_law
from handofftax.theory.voting import ahead_by_failure, vote_failure


def voted_chain_loss(depth: ArrayLike, *, step_failure: ArrayLike, tax: ArrayLike) -> Values:
    """Corollary 4, for single-step agents: `-ln S ≤ -L·ln(1 - E_vote) + (L - 1)·h`.

    `step_failure` is the vote's failure at a fresh agent's load.
    """
    depths = check.count("depth", depth)
    each = to_loss(check.probability("step_failure", step_failure))
    return check.plain(depths * each + (depths - 1) * check.non_negative("tax", tax))


def step_failure_allowed(depth: ArrayLike, target: ArrayLike, *, tax: ArrayLike = 0.0) -> Values:
    """Corollary 4: a step may fail `1 - exp((ln t + (L - 1)·h)/L)` of the time, and at least 0."""
    depths = check.count("depth", depth)
    left = -np.log(check.target("target", target)) - (depths - 1) * check.non_negative("tax", tax)
    return check.plain(0.0 - np.expm1(-np.maximum(left, 0.0) / depths))


def tax_allowed(depth: ArrayLike, target: ArrayLike) -> Values:
    """Corollary 4: `S ≤ exp(-(L - 1)·h)` however good the vote, so h may be at most `-ln t / (L - 1)`."""
    with np.errstate(divide="ignore"):
        return check.plain(-np.log(check.target("target", target)) / (check.count("depth", depth) - 1))


def votes_needed(
    law: Law | float, depth: int, target: float, *, tax: float = 0.0, max_votes: int = 9_999
) -> int | None:
    """Corollary 4: the least N with `E_vote(N) ≤ step_failure_allowed`, or None if above `max_votes`."""
    allowed = check.single("depth, target and tax", np.asarray(step_failure_allowed(depth, target, tax=tax)))
    rates = as_law(law)
    check.single("law", np.asarray(rates.failure))
    counts = np.arange(1, check.whole("max_votes", max_votes) + 1, 2)
    if tax > tax_allowed(depth, target):
        return None
    # More votes can do harm on problems that fail more often than not, so this is a scan, not a bisection.
    for start in range(0, len(counts), 64):
        batch = counts[start : start + 64]
        enough = np.flatnonzero(vote_failure(rates, batch) <= allowed)
        if enough.size:
            return int(batch[enough[0]])
    return None


class VotedChunks(NamedTuple):
    loss: Values
    calls: Values
    """Steps generated, on average, over all samples."""


def voted_chunks(chain: Chain, depth: int, chunk: ArrayLike, *, ahead_by: int) -> VotedChunks:
    """Section 4.1, when whole chunks are sampled independently until one is ahead by k.

    The right chunk races each rival that errs at one step, so the loss is about Equation 5 with every
    step's failure that of its own race. The tax stays, since all samples share the note. The cost is the law
    of Meyerson et al., `k / (p^(m-1)·(2p - 1))` samples a chunk, infinite if a step fails half the time.
    """
    last, lead = check.whole("depth", depth), check.whole("ahead_by", ahead_by)
    chunks = np.minimum(check.count("chunk", chunk), last)
    loads = chain.loads(int(chunks.max(initial=1)))
    first, later = chain.curve(loads), chain.curve(loads + chain.note_tokens)

    def losses(steps: Floats) -> Floats:
        return prefix_sums(to_loss(ahead_by_failure(-np.expm1(-steps), lead)))

    def calls(steps: Floats) -> Floats:
        with np.errstate(divide="ignore", over="ignore"):
            margin = np.maximum(0.0, 1 - np.expm1(np.maximum.accumulate(steps)))
            return np.append(0.0, np.arange(1, len(steps) + 1) * lead * np.exp(np.cumsum(steps)) / margin)

    loss = over_chunks(losses(first), losses(later), last, chunks)
    with np.errstate(over="ignore"):
        spent = over_chunks(calls(first), calls(later), last, chunks)
    return VotedChunks(
        check.plain(loss + handoffs_loss(last, chunks, chain.handoff_loss(chunks))), check.plain(spent)
    )


def best_voted_chunk(chain: Chain, depth: int, *, ahead_by: int, price: float) -> int:
    """Section 4.1's joint optimum: the chunk of least `loss + price·calls`, the price in nats a call."""
    weight = check.scalar("price", price)
    last = check.single("depth", check.steps("depth", depth))
    loss, calls = voted_chunks(chain, last, np.arange(1, last + 1), ahead_by=ahead_by)
    total = loss + weight * calls if weight else loss
    if np.isinf(total).all():
        raise BadInput(
            "chain has a step that fails half the time or more at every chunk, so no vote settles it."
        )
    return int(np.argmin(total)) + 1
