"""The thinking budget: its curve, what writing a note takes from it, and how to share a total."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from handofftax.core.errors import BadInput
from handofftax.theory import _checks as check
from handofftax.theory._checks import Floats, Values
from handofftax.theory.chain import Chain
from handofftax.theory.curves import Curve, Flat, Formula


@dataclass(frozen=True)
class Thinking:
    """`ε(b) = floor + (start - floor)·exp(-b/scale)`: the probability of failure at a budget."""

    start: float
    floor: float
    """The failure that remains however long the model thinks, which the paper calls ε∞."""
    scale: float = 1.0

    def __post_init__(self) -> None:
        for name in ("start", "floor"):
            check.single(name, check.probability(name, getattr(self, name)))
        check.single("scale", check.positive("scale", self.scale))
        check.require("start", self.start, self.start < 1, "below 1, so that the loss is finite")
        check.require("floor", self.floor, self.floor <= self.start, f"at most start ({self.start:g})")

    def __call__(self, budget: ArrayLike) -> Values:
        budgets = check.non_negative("budget", budget)
        return check.plain(self.floor + (self.start - self.floor) * np.exp(-budgets / self.scale))


@dataclass(frozen=True)
class Surface:
    """`g(c, b)` in nats: a step fails by its load or, independently, for want of thinking.

    The thinking that a step needs grows with its load, to twice as much at `doubling_load`.
    """

    curve: Curve
    thinking: Thinking
    doubling_load: float = math.inf

    def __post_init__(self) -> None:
        load = check.single("doubling_load", check.numbers("doubling_load", self.doubling_load))
        check.require("doubling_load", load, load > 0, "above 0")

    def __call__(self, loads: ArrayLike, budget: ArrayLike) -> Floats:
        shortfall = self.thinking(check.non_negative("budget", budget) / self._stretch(loads))
        return np.asarray(self.curve(loads) - np.log1p(-shortfall))

    def at(self, budget: float) -> Curve:
        """The curve over load at one budget."""
        check.scalar("budget", budget)
        far = self.thinking(budget if math.isinf(self.doubling_load) else 0.0)
        return Formula(
            lambda loads: self(loads, budget),
            limit=self.curve.limit - math.log1p(-far),
            monotone=self.curve.monotone,
        )

    def share(self, loads: ArrayLike, total: float) -> Floats:
        """The budgets, one a step and `total` in all, of least loss.

        Every step that gets any saves the same loss with its last token.
        """
        check.scalar("total", total)
        thinking = self.thinking
        scales = thinking.scale * self._stretch(loads)
        if scales.ndim != 1 or not scales.size:
            raise BadInput("loads must be a list of at least one number.")
        if thinking.start == thinking.floor or total == 0:
            return np.full(scales.shape, total / scales.size)
        log_reach = math.log((thinking.start - thinking.floor) / (1 - thinking.floor))

        def budgets(worth: float) -> Floats:
            """Where `-∂g/∂b` has fallen to `exp(-worth)`."""
            return np.asarray(scales * np.maximum(0.0, log_reach + np.logaddexp(0.0, worth - np.log(scales))))

        low, high = -750.0, total / scales.min() + math.log(scales.max()) - log_reach
        for _ in range(100):
            middle = (low + high) / 2
            low, high = (middle, high) if budgets(middle).sum() < total else (low, middle)
        found = budgets(high)
        return np.asarray(found * (total / found.sum()))

    def _stretch(self, loads: ArrayLike) -> Floats:
        return 1 + check.non_negative("loads", loads) / self.doubling_load


def writer_overhead(
    surface: Callable[[Floats, float], Floats],
    chunk: ArrayLike,
    *,
    budget: float,
    note_budget: float,
    base_tokens: float,
    step_tokens: float,
    note_tokens: float,
) -> Values:
    """Equation 2: `Δo = Σ_{i≤m} g(c0 + s + k·i, b - o/m) - g(c0 + s + k·i, b)`, for any `g(loads, budget)`.

    Infinite for a chunk whose whole budget does not pay for the note.
    """
    chunks = check.steps("chunk", chunk)
    b, o = check.scalar("budget", budget), check.scalar("note_budget", note_budget)
    loads = (
        Chain(Flat(0), base_tokens, step_tokens, note_tokens).loads(int(chunks.max(initial=1))) + note_tokens
    )
    sizes, where = np.unique(chunks, return_inverse=True)
    rises = [
        np.sum(surface(loads[:m], b - o / m) - surface(loads[:m], b)) if o / m <= b else np.inf
        for m in sizes.tolist()
    ]
    return check.plain(np.asarray(rises)[where].reshape(chunks.shape))


class SharedBudget(NamedTuple):
    loss: float
    budgets: Floats
    """The budget of each step."""


def total_budget_loss(
    surface: Surface,
    depth: int,
    chunk: int | None = None,
    *,
    total: float,
    note_budget: float = 0.0,
    base_tokens: float,
    step_tokens: float,
    note_tokens: float = 0.0,
    tax: float = 0.0,
) -> SharedBudget:
    """Equations 4 and 5 when the job has one total budget, which Section 11 leaves open.

    Each note takes `note_budget` from the total, and the steps share the rest as well as it can be shared.
    The loss is infinite if the notes alone cost more. With no chunk, one agent does every step.
    """
    chain = Chain(surface.curve, base_tokens, step_tokens, note_tokens, tax)
    loads = chain.loads(depth, chunk)
    handoffs = 0 if chunk is None else (len(loads) - 1) // chunk
    left = check.scalar("total", total) - handoffs * check.scalar("note_budget", note_budget)
    if left < 0:
        return SharedBudget(math.inf, np.zeros(len(loads)))
    budgets = surface.share(loads, left)
    return SharedBudget(float(surface(loads, budgets).sum() + handoffs * tax), budgets)
