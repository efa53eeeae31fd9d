"""One agent against a chain of them, on any curve: Equations 4, 5 and 7 to 9, and Section 4.2's branches."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handofftax.core.errors import BadInput
from handofftax.theory import _checks as check
from handofftax.theory._checks import Floats, Ints, Values
from handofftax.theory.curves import Curve, Saturating

PerHandoff: TypeAlias = float | Callable[[Ints], ArrayLike]
"""Nats: one number, or a vectorised function of the chunk size."""

TIE = 1e-10
"""Losses within this share of each other are equal: a million rounded terms can differ by that much."""


@dataclass(frozen=True)
class Chain:
    """A task on a model: step t of one agent has load `c0 + k·t`, and step i after a note `c0 + s + k·i`."""

    curve: Curve
    base_tokens: float
    """The tokens of the instructions, which the paper calls c0."""
    step_tokens: float
    """The tokens that each step adds, which the paper calls k."""
    note_tokens: float = 0.0
    """The tokens of a note, which the paper calls s."""
    tax: PerHandoff = 0.0
    """The tax on a handoff, which the paper calls h."""
    overhead: PerHandoff = 0.0
    """The paper's Δo, as `writer_overhead` gives it."""

    def __post_init__(self) -> None:
        if not isinstance(self.curve, Curve):
            raise BadInput("curve must be one of the curves here. Wrap a function of your own in Formula.")
        for name in ("base_tokens", "step_tokens", "note_tokens"):
            check.scalar(name, getattr(self, name))
        check.positive("step_tokens", self.step_tokens)
        for name in ("tax", "overhead"):
            if not callable(getattr(self, name)):
                check.scalar(name, getattr(self, name))

    def handoff_loss(self, chunk: ArrayLike = 1) -> Values:
        """`h_eff = h + Δo` (Equation 5)."""
        chunks = check.count("chunk", chunk)
        total = np.zeros(chunks.shape)
        for name, part in (("tax", self.tax), ("overhead", self.overhead)):
            total = total + check.loss(name, part(chunks) if callable(part) else part)
        return check.plain(total)

    def loads(self, depth: int, chunk: int | None = None) -> Floats:
        """The load of every step (Assumption 3). With no chunk, one agent does them all."""
        done = np.arange(check.single("depth", check.steps("depth", depth)))
        size = len(done) if chunk is None else check.whole("chunk", chunk)
        return np.asarray(self._loads(done % size + 1, self.note_tokens * (done >= size)))

    def single_loss(self, depth: ArrayLike) -> Values:
        """Equation 4: `G = Σ_{t≤L} g(c0 + k·t)`."""
        return self.loss(depth, depth)

    def loss(self, depth: ArrayLike, chunk: ArrayLike) -> Values:
        """Equation 5: `G = U_m + (n-1)(V_m + h_eff) + [r>0](V_r + h_eff)`, where `L = n·m + r`.

        A chunk of the whole depth, or more, is one agent.
        """
        depths, chunks = check.steps("depth", depth), check.count("chunk", chunk)
        sums = Sums(self, int(np.max(np.minimum(depths, chunks), initial=1)))
        return check.plain(np.maximum(depths * sums.level + sums.chain(depths, chunks), 0.0))

    def success(self, depth: ArrayLike, chunk: ArrayLike | None = None) -> Values:
        """Equation 1: `S = exp(-G)`. With no chunk, one agent's."""
        return check.plain(np.exp(-self.loss(depth, depth if chunk is None else chunk)))

    def advantage(self, depth: ArrayLike, chunk: ArrayLike = 1) -> Values:
        """Equation 8, for any chunk: `D = G_single - G_chain`. The chain wins where it is above 0."""
        depths, chunks = check.steps("depth", depth), check.count("chunk", chunk)
        return check.plain(Sums(self, int(np.max(depths, initial=1))).advantage(depths, chunks))

    def best_chunk(self, depth: int) -> int:
        """The chunk that minimises Equation 5, from 1 to the depth. A tie goes to the fewer handoffs."""
        depths = check.steps("depth", depth)
        last = check.single("depth", depths)
        losses = Sums(self, last).chain(depths, np.arange(1, last + 1))
        least = losses.min()
        return int(np.flatnonzero(losses <= least + TIE * abs(least))[-1]) + 1

    def attention_tax(self, step: ArrayLike) -> Values:
        """Equation 7: `a_t = g(c0 + k·t) - g(c0 + s + k)`."""
        return check.plain(self.curve(self._loads(check.count("step", step))) - self._fresh_loss())

    def attention_limit(self) -> float:
        """`a∞ = g(∞) - g(c0 + s + k)`. Single-step agents win in the end iff it exceeds h_eff (Theorem 1)."""
        return self.curve.limit - self._fresh_loss()

    def avoidable_tax(self, chunk: int | None = None) -> float:
        """Theorem 2's `Σ_{i≤m} g_max - g(c0 + s + k·i)`. With no chunk, its limit A∞ (Equation 9)."""
        size = None if chunk is None else check.whole("chunk", chunk)
        curve, start = self.curve, self.base_tokens + self.note_tokens
        if math.isinf(curve.limit):
            return math.inf
        if isinstance(curve, Saturating):
            rate = self.step_tokens / curve.scale
            first = (curve.g_max - curve.g0) * math.exp(-start / curve.scale - rate)
            return first * math.expm1(-rate * (size or math.inf)) / math.expm1(-rate)
        terms = min(size or math.inf, max(1.0, (curve.level_from - start) / self.step_tokens + 1))
        gaps = curve.limit - curve(
            self._loads(np.arange(1, int(min(terms, _MOST_TERMS)) + 1), self.note_tokens)
        )
        if terms > _MOST_TERMS and abs(gaps[-1]) * _MOST_TERMS > 1e-6 * max(abs(gaps.sum()), 1.0):
            raise BadInput(
                f"curve is still short of its limit after {_MOST_TERMS:,} steps: give a smaller chunk."
            )
        return float(gaps.sum())

    def eventually_wins(self, chunk: int | None = None) -> bool:
        """Theorems 1 and 2: whether this chunk beats one agent at every large depth.

        With no chunk, whether some chunk does, which the theorem settles for a tax that is one number.
        """
        if chunk is None and not self.fixed_tax:
            raise BadInput("chunk is needed, because this chain's tax or overhead depends on it.")
        cost = self.handoff_loss(1 if chunk is None else chunk)
        if chunk is None and not self.curve.monotone and math.isfinite(self.curve.level_from):
            # Partial sums can pass their own limit when the curve falls.
            steps = np.arange(1, min(int(self.curve.level_from / self.step_tokens) + 2, _MOST_TERMS))
            avoided = np.cumsum(self.curve.limit - self.curve(self._loads(steps, self.note_tokens))).max()
        else:
            avoided = self.avoidable_tax(chunk)
        return bool(avoided > cost * (1 + TIE))

    @property
    def fixed_tax(self) -> bool:
        """Whether a handoff costs the same at every chunk size."""
        return not callable(self.tax) and not callable(self.overhead)

    def _loads(self, positions: ArrayLike, note_tokens: ArrayLike = 0.0) -> Floats:
        return np.asarray(
            self.base_tokens + np.add(note_tokens, np.multiply(float(self.step_tokens), positions))
        )

    def _fresh_loss(self) -> float:
        return float(self.curve(self._loads(1, self.note_tokens)))


_MOST_TERMS = 4_000_000


class Sums:
    """The prefix sums U and V, which give any depth and chunk in constant time.

    They are sums of the loss above the first step's `level`, so that a flat curve gives exact zeros.
    """

    def __init__(self, chain: Chain, steps: int) -> None:
        loads = chain.loads(steps)
        first = chain.curve(loads)
        self.level = float(first[0])
        self._first = prefix_sums(first - self.level)
        self._later = prefix_sums(chain.curve(loads + chain.note_tokens) - self.level)
        self._handoff_loss = chain.handoff_loss

    def chain(self, depths: Ints, chunks: Ints) -> Floats:
        chunks = np.minimum(chunks, depths)
        return over_chunks(self._first, self._later, depths, chunks) + handoffs_loss(
            depths, chunks, self._handoff_loss(chunks)
        )

    def advantage(self, depths: Ints, chunks: Ints) -> Floats:
        single = self._first[depths]
        gain = single - self.chain(depths, chunks)
        return np.where(np.abs(gain) <= TIE * np.abs(single), 0.0, gain)

    def wins(self, depths: ArrayLike, chunks: ArrayLike) -> NDArray[np.bool_]:
        return self.advantage(np.asarray(depths), np.asarray(chunks)) > 0


def prefix_sums(terms: Floats) -> Floats:
    return np.concatenate(([0.0], np.cumsum(terms)))


def over_chunks(first: Floats, later: Floats, depths: ArrayLike, chunks: Ints) -> Floats:
    """The total of what is `first[j]` for a first chunk of j steps, and `later[j]` for the others."""
    full, rest = np.divmod(depths, chunks)
    return np.asarray(first[chunks] + (full - 1) * np.where(full > 1, later[chunks], 0.0) + later[rest])


def handoffs_loss(depths: ArrayLike, chunks: Ints, each: ArrayLike) -> Floats:
    handoffs = np.subtract(depths, 1) // chunks
    # An unaffordable handoff has an infinite loss, which must not reach a design that makes none.
    return np.asarray(handoffs * np.where(handoffs > 0, each, 0.0))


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
