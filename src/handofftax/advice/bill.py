"""The one bill: calls, each at its own size, with what the cache and the price tiers make of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handofftax.advice.profile import Floats
from handofftax.core.prices import Prices

Amounts = NDArray[Any] | float


@dataclass(frozen=True, eq=False)
class Calls:
    """The sizes of some calls, with `count` equal calls for each entry. The arrays broadcast."""

    prompt: Amounts
    output: Amounts
    seen: Amounts = 0.0
    """How much of the prompt's start was sent before."""
    count: Amounts = 1.0
    note: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class PromptCache:
    """How a server treats a prompt. Where runs were recorded, each call keeps the luck that it had."""

    reuse: Amounts = 1.0
    """Tokens read from the cache for each that was sent before."""
    warm: Amounts = 0.0
    """Tokens read from it that this run never sent."""
    written: Amounts = 1.0
    """The share of the other tokens that is written to it."""
    for_an_hour: Amounts | None = None
    """The share of those that is kept for an hour, at a higher price."""
    shortest: int = 0
    """It holds no shorter prompt."""


USUAL_CACHE = PromptCache(shortest=1024)
NO_CACHE = PromptCache(reuse=0.0, written=0.0)


@dataclass(frozen=True, eq=False)
class Tariff:
    prices: Sequence[Prices] = ()
    """The prices of each model. With none, a bill is in tokens alone."""
    cache: PromptCache = NO_CACHE
    model: Amounts = 0
    """The model of each call, as an index into the prices."""
    for_notes: Tariff | None = None
    """The tariff for notes, where another model writes them."""

    @classmethod
    def of(cls, prices: Prices | None, cache: PromptCache = NO_CACHE, writer: Prices | None = None) -> Tariff:
        """Return the tariff.

        The `writer` of notes is another model, which has none of the conversation cached.
        """
        if prices and prices.shortest_cached > cache.shortest:
            cache = replace(cache, shortest=prices.shortest_cached)
        return cls([prices], cache, for_notes=cls([writer]) if writer else None) if prices else cls()

    @property
    def breaks(self) -> list[float]:
        """The loads at which a step's price changes its rule."""
        return [self.cache.shortest, *(tier.above for prices in self.prices for tier in prices.tiers)]

    def usd(self, calls: Calls) -> Floats:
        if calls.note and self.for_notes:
            return self.for_notes.usd(calls)
        cache, prompt = self.cache, np.asarray(calls.prompt, dtype=float)
        read = np.minimum(cache.reuse * calls.seen * (calls.seen >= cache.shortest) + cache.warm, prompt)
        read = read * (prompt >= cache.shortest)
        written = cache.written * (prompt - read) * (prompt >= cache.shortest)
        hourly = None if cache.for_an_hour is None else cache.for_an_hour * written
        output = np.asarray(calls.output, dtype=float)
        tokens: list[Any] = [prompt, output, read, written, hourly]
        if not np.ndim(self.model):
            return np.asarray(calls.count * self.prices[int(self.model)].cost(*tokens))
        # Each call is priced once, and most steps have no note before them.
        made, usd = np.asarray(calls.count) != 0, np.zeros(np.shape(self.model))
        for place, prices in enumerate(self.prices):
            own = np.flatnonzero(made & (self.model == place))
            usd[own] = prices.cost(*(part[own] if np.ndim(part) else part for part in tokens))
        return np.asarray(calls.count * usd)


@dataclass(frozen=True, eq=False)
class Bill:
    """The cost of some calls, notes included. It has one entry for each entry of its calls."""

    calls: Floats
    prompt_tokens: Floats
    output_tokens: Floats
    usd: Floats | None

    @classmethod
    def joined(cls, bills: Sequence[Bill]) -> Bill:
        """Return one bill whose entries are the totals of these bills."""
        calls, prompt, output, usd = np.array([[*vars(each).values()] for each in bills], dtype=float).T
        return cls(calls, prompt, output, None if bills[0].usd is None else usd)

    @property
    def cost(self) -> Floats:
        """The amount by which designs are ranked: money, or tokens where the price is unknown or zero."""
        if self.usd is not None and self.usd.all():
            return self.usd
        return np.maximum(self.prompt_tokens + self.output_tokens, 1e-9)

    def total(self, times: float = 1.0) -> Bill:
        """Return the sum of the entries, multiplied by `times`, as a bill with one entry."""
        calls, prompt, output = (
            np.asarray(times * part.sum()) for part in (self.calls, self.prompt_tokens, self.output_tokens)
        )
        return Bill(calls, prompt, output, None if self.usd is None else np.asarray(times * self.usd.sum()))


def bill(made: Iterable[Calls], tariff: Tariff) -> Bill:
    calls = prompt = output = usd = np.zeros(())
    for some in made:
        prompt, output = prompt + some.count * some.prompt, output + some.count * some.output
        calls = calls + some.count
        if tariff.prices:
            usd = usd + tariff.usd(some)
    calls, prompt, output, usd = np.broadcast_arrays(calls, prompt, output, usd)
    return Bill(calls, prompt, output, usd if tariff.prices else None)
