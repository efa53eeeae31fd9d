"""Section 4.1: closed forms for linear and knee-shaped curves. Every argument may be an array."""

import math

import numpy as np
from numpy.typing import ArrayLike

from handofftax.theory import _checks as check
from handofftax.theory._checks import Floats, Values

_ROUNDING = 1e-12
"""Keeps a threshold that is a whole number in decimals from landing just under it in binary."""


def _terms(
    slope: ArrayLike, step_tokens: ArrayLike, note_tokens: ArrayLike, tax: ArrayLike
) -> tuple[Floats, ...]:
    return (
        check.non_negative("slope", slope),
        check.positive("step_tokens", step_tokens),
        check.non_negative("note_tokens", note_tokens),
        check.non_negative("tax", tax),
    )


def linear_advantage(
    depth: ArrayLike, *, slope: ArrayLike, step_tokens: ArrayLike, note_tokens: ArrayLike, tax: ArrayLike
) -> Values:
    """Equation 10, for single-step agents: `D = (L - 1)(λkL/2 - λs - h)`."""
    depths = check.count("depth", depth)
    lam, k, s, h = _terms(slope, step_tokens, note_tokens, tax)
    return check.plain((depths - 1) * (lam * k * depths / 2 - lam * s - h))


def linear_crossover(
    *, slope: ArrayLike, step_tokens: ArrayLike, note_tokens: ArrayLike, tax: ArrayLike
) -> Values:
    """Theorem 3: `L* = max(2, floor(2(h + λs)/(λk)) + 1)`. Infinite on a flat curve (Corollary 1)."""
    lam, k, s, h = _terms(slope, step_tokens, note_tokens, tax)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        threshold = np.where(lam > 0, 2 * (h / lam + s) / k, np.inf)
    return check.plain(np.maximum(2, np.floor(threshold * (1 + _ROUNDING)) + 1))


def knee_crossover(
    *, knee: ArrayLike, slope: ArrayLike, base_tokens: ArrayLike, step_tokens: ArrayLike, tax: ArrayLike
) -> Values:
    """Proposition 1: `L* ≈ T + (h + sqrt(h² + 2λk·h·T))/(λk)`, where `T = (knee - c0)/k`.

    It holds while a fresh agent's step, note included, is below the knee, and is then within two steps.
    """
    lam, k, _, h = _terms(slope, step_tokens, 0, tax)
    knees = check.non_negative("knee", knee)
    reached = (knees - check.non_negative("base_tokens", base_tokens)) / k
    check.require("knee", knees, reached >= 1, "at least base_tokens + step_tokens")
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        beyond = (h + np.sqrt(h**2 + 2 * lam * k * h * reached)) / (lam * k)
    return check.plain(np.where(lam > 0, reached + beyond, np.inf))


def linear_chain_loss(
    depth: ArrayLike,
    chunk: ArrayLike,
    *,
    g0: ArrayLike,
    slope: ArrayLike,
    base_tokens: ArrayLike,
    step_tokens: ArrayLike,
    note_tokens: ArrayLike,
    tax: ArrayLike,
) -> Values:
    """Equation 13, for m dividing L: `G = L(g0 + λc0) + λs(L - m) + Lλk(m + 1)/2 + (L/m - 1)h`."""
    depths, m = check.count("depth", depth), check.count("chunk", chunk)
    check.require("chunk", m, depths % m == 0, "a divisor of depth (Chain.loss takes any chunk)")
    lam, k, s, h = _terms(slope, step_tokens, note_tokens, tax)
    floor = check.non_negative("g0", g0) + lam * check.non_negative("base_tokens", base_tokens)
    return check.plain(
        depths * floor + lam * s * (depths - m) + depths * lam * k * (m + 1) / 2 + (depths / m - 1) * h
    )


def linear_chunk(
    depth: ArrayLike | None = None,
    *,
    slope: ArrayLike,
    step_tokens: ArrayLike,
    note_tokens: ArrayLike = 0,
    tax: ArrayLike,
) -> Values:
    """Theorem 4: `m* = sqrt(2h / (λ(k - 2s/L)))`, within 1 and L, and L itself when `λ(k - 2s/L) ≤ 0`.

    With no depth it is the limit for long tasks. For a writer's overhead, add `β·o` to the tax.
    """
    depths = np.inf if depth is None else check.count("depth", depth)
    lam, k, s, h = _terms(slope, step_tokens, note_tokens, tax)
    alpha = lam * (k - 2 * s / depths)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return check.plain(np.where(alpha > 0, np.clip(np.sqrt(2 * h / alpha), 1, depths), depths))


def linear_best_divisor(
    depth: int, *, slope: float, step_tokens: float, note_tokens: float = 0, tax: float
) -> int:
    """Theorem 4: the best chunk that divides the depth is one of the two that bracket `linear_chunk`."""
    last = check.single("depth", check.steps("depth", depth))
    ideal = linear_chunk(last, slope=slope, step_tokens=step_tokens, note_tokens=note_tokens, tax=tax)
    small = [size for size in range(1, math.isqrt(last) + 1) if last % size == 0]
    divisors = small + [last // size for size in small]
    bracket = min(size for size in divisors if size >= ideal), max(size for size in divisors if size <= ideal)
    alpha = slope * (step_tokens - 2 * note_tokens / last)
    return int(min(bracket, key=lambda size: alpha * size / 2 + tax / size))
