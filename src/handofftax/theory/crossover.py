"""The depths at which a chain starts to win, by exact search on any curve."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from handofftax.theory import _checks as check
from handofftax.theory._checks import Ints
from handofftax.theory.chain import Chain, Sums

MAX_DEPTH = 1_000_000
MAX_SCANNED_DEPTH = 5_000


def first_win(chain: Chain, chunk: int = 1, *, max_depth: int = MAX_DEPTH) -> int | None:
    """The least depth at which this chunk beats one agent: Theorem 1's L* for a chunk of 1.

    None if there is none up to `max_depth`. `Chain.eventually_wins` says whether a deeper one exists.
    """
    size = check.whole("chunk", chunk)
    return least_depth(lambda depths: Sums(chain, len(depths)).wins(depths, size), max_depth)


def always_wins_from(chain: Chain, chunk: int = 1, *, max_depth: int = MAX_DEPTH) -> int | None:
    """The least depth from which this chunk wins at every depth, or None if `max_depth` does not show one.

    It can be later than `first_win`, because a short last chunk pays a whole tax for few steps.
    """
    size = check.whole("chunk", chunk)
    for horizon in _horizons(max_depth):
        start = horizon - 2 * size
        if start < 1:
            continue
        gains = Sums(chain, horizon).advantage(np.arange(1, horizon + 1), np.asarray(size))
        # One more chunk adds D(L+m) - D(L), which cannot shrink with L once the curve no longer falls.
        # So a run of m winning depths, where that step is not negative, proves all the later ones.
        settled = (
            chain.curve.monotone or chain.base_tokens + chain.step_tokens * start >= chain.curve.level_from
        )
        if settled and (gains[-size:] > 0).all() and (gains[-size:] >= gains[start:-size]).all():
            return int(np.flatnonzero(gains <= 0)[-1]) + 2
    return None


def crossover_depth(chain: Chain, *, max_depth: int | None = None) -> int | None:
    """Theorem 2: the least L with `max_m D(L, m) > 0`, or None if there is none up to `max_depth`.

    That is a million by default. It is 5,000 where every depth must be tried with every chunk: for a
    curve that falls, or a tax that depends on the chunk.
    """
    if chain.fixed_tax and chain.curve.monotone:
        return _bisect(chain, MAX_DEPTH if max_depth is None else max_depth)
    last = check.single(
        "max_depth", check.steps("max_depth", MAX_SCANNED_DEPTH if max_depth is None else max_depth)
    )
    if chain.fixed_tax and math.isfinite(chain.curve.level_from):
        # Past the level part, neither a later handoff nor a longer run after it gains anything more.
        last = min(last, 2 * int(chain.curve.level_from / chain.step_tokens) + 4)
    tried = 1
    for horizon in _horizons(last):
        # The tax is tabled once, since it may be costly to work out and every depth needs it.
        taxes = np.append(0.0, chain.handoff_loss(np.arange(1, horizon + 1)))
        sums = Sums(replace(chain, tax=taxes.take, overhead=0.0), horizon)
        for depth in range(tried + 1, horizon + 1):
            if sums.wins(depth, np.arange(1, depth)).any():
                return depth
        tried = horizon
    return None


def _bisect(chain: Chain, max_depth: int) -> int | None:
    # If a chain wins, one of its chunks repays its own tax, and would as the only handoff, no deeper.
    # On a rising curve that handoff gains no less a step later, so wins with one handoff are an up-set.
    for horizon in _horizons(max_depth):
        sums = Sums(chain, horizon)

        def wins(depth: int, sums: Sums = sums) -> bool:
            return bool(sums.wins(depth, np.arange((depth + 1) // 2, depth + 1)).any())

        if wins(horizon):
            return bisect_left(range(horizon + 1), True, lo=1, key=wins)
    return None


def least_depth(wins: Callable[[Ints], ArrayLike], max_depth: int) -> int | None:
    """The first depth that wins. `wins` is asked about all the depths from 1 to each horizon."""
    for horizon in _horizons(max_depth):
        if (found := np.flatnonzero(wins(np.arange(1, horizon + 1)))).size:
            return int(found[0]) + 1
    return None


def _horizons(max_depth: int) -> Iterator[int]:
    """Growing depths that end at the limit, so that an early answer is cheap."""
    last = check.single("max_depth", check.steps("max_depth", max_depth))
    horizon = 256
    while horizon < last:
        yield horizon
        horizon *= 8
    yield last
