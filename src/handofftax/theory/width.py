"""Section 4.2: a task with independent branches."""

from __future__ import annotations

from typing import NamedTuple

from numpy.typing import ArrayLike

from handofftax.theory import _checks as check
from handofftax.theory._checks import Values
from handofftax.theory.chain import Chain


class Branches(NamedTuple):
    shared: Values
    """The loss of one context that holds every branch."""
    separate: Values
    """The loss with a fresh context for each branch."""

    @property
    def advantage(self) -> Values:
        return self.shared - self.separate


def branch_losses(
    chain: Chain, depth: ArrayLike, width: ArrayLike, *, chunk: ArrayLike | None = None
) -> Branches:
    """Section 4.2, for W branches of L steps: `U_{WL}` in one context, against `W·(U_L + h_eff)`.

    Each fresh context starts from the task alone, and pays one tax to hand in its result. With a
    chunk, each branch is itself a chain. On a linear curve the advantage is `λk·W(W - 1)L²/2 - W·h`.
    """
    depths, widths = check.steps("depth", depth), check.steps("width", width)
    chunks = depths if chunk is None else chunk
    separate = widths * (chain.loss(depths, chunks) + chain.handoff_loss(chunks))
    return Branches(
        chain.single_loss(check.steps("depth times width", depths * widths)), check.plain(separate)
    )
