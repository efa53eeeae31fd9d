"""The tokens and money that a design takes for one job, in closed form, for many designs at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from handofftax.core.handoff import note_request
from handofftax.core.messages import estimate_tokens
from handofftax.core.prices import MILLION, Prices
from handofftax.inference.plan.goal import Goal
from handofftax.inference.profile import Floats, Handoff, Ints, Profile

SHORTEST_CACHED_PROMPT = 1024
"""Providers cache nothing shorter."""


class Bill:
    """One entry a design. `depth` and `chunks` broadcast; a chunk at or above its depth is one agent."""

    def __init__(
        self, profile: Profile, goal: Goal, depth: ArrayLike, chunks: ArrayLike, handoff: Handoff | None
    ) -> None:
        self.profile, self.goal = profile, goal
        self.depth, chunk = np.broadcast_arrays(np.atleast_1d(depth), np.atleast_1d(chunks))
        self.chunk = np.minimum(chunk, self.depth)
        self.handoffs = (self.depth - 1) // self.chunk
        self._last = self.depth - self.handoffs * self.chunk
        self._fresh = profile.base_tokens + (handoff.added_tokens if handoff else 0.0)
        self._note = handoff.note_tokens_produced if handoff else 0.0
        self._writes_notes = bool(handoff and handoff.note_tokens)
        self.asking_tokens = 0.0
        """What the call for a note adds to the step before it: that step's reply, and the request."""
        if handoff and handoff.note_tokens:
            request = note_request(handoff.note_tokens, prompt=goal.template.note_prompt)
            self.asking_tokens = profile.output_tokens + estimate_tokens(request)

    @cached_property
    def peak_load(self) -> Floats:
        """The longest prompt of any step."""
        step = self.profile.step_tokens
        later = self._fresh + step * np.where(self.handoffs > 1, self.chunk, self._last)
        return np.asarray(
            np.maximum(self.profile.base_tokens + step * self.chunk, later * (self.handoffs > 0))
        )

    @cached_property
    def fits(self) -> np.typing.NDArray[np.bool_]:
        """Whether every prompt is within the window, those that ask for a note included."""
        window = self.goal.window or self.profile.window
        if window is None:
            return np.ones(len(self.chunk), dtype=bool)
        base = self.profile.base_tokens
        writer = (
            np.where(self.handoffs > 1, max(base, self._fresh), base) + self.profile.step_tokens * self.chunk
        )
        return np.asarray(
            np.maximum(self.peak_load, (writer + self.asking_tokens) * (self.handoffs > 0)) <= window
        )

    @cached_property
    def prompt_tokens(self) -> Floats:
        reading = Prices(input=MILLION, output=0.0)
        return self._total(reading, reading, cache=False)

    @cached_property
    def output_tokens(self) -> Floats:
        return np.asarray(self.depth * self.profile.output_tokens + self.handoffs * self._note)

    def usd(self, *, cache: bool) -> Floats | None:
        prices = self.goal.prices
        return None if prices is None else self._total(prices, self.goal.note_prices or prices, cache=cache)

    @cached_property
    def cost(self) -> Floats:
        """What designs are ranked by: money, or tokens where the price is unknown or nothing."""
        usd = self.usd(cache=self.goal.cache)
        if usd is not None and usd.all():
            return usd
        return np.asarray(np.maximum(self.prompt_tokens + self.output_tokens, 1e-9))

    def _total(self, prices: Prices, note_prices: Prices, *, cache: bool) -> Floats:
        base, chunk = self.profile.base_tokens, self.chunk
        tariff = _Tariff(prices, cache)
        # Another model has nothing of this conversation in its cache.
        note_tariff = _Tariff(note_prices, cache and self.goal.template.note_model is None)

        def note(start: float) -> Floats | float:
            history = start + self.profile.step_tokens * chunk
            return (
                note_tariff.call(history + self.asking_tokens, self._note, history)
                if self._writes_notes
                else 0.0
            )

        first = tariff.run(self.profile, base, chunk, shared=0.0)
        middle = tariff.run(self.profile, self._fresh, chunk, shared=base) + note(self._fresh)
        last = tariff.run(self.profile, self._fresh, self._last, shared=base)
        return np.asarray(first + (self.handoffs > 0) * (note(base) + (self.handoffs - 1) * middle + last))


@dataclass(frozen=True)
class _Tariff:
    """With the cache on, a prompt reads the one before it from the cache, and writes what is new."""

    prices: Prices
    cache: bool

    def call(self, prompt: Floats, output: float, seen: Floats | float) -> Floats:
        """Dollars for calls whose first `seen` tokens were sent before."""
        tiers = (self.prices, *self.prices.tiers)
        table = np.array(
            [
                (
                    tier.input,
                    (tier.input if tier.cache_read is None else tier.cache_read),
                    (tier.input if tier.cache_write is None else tier.cache_write),
                    tier.output,
                )
                for tier in tiers
            ]
        )
        plain, read, write, out = table[np.searchsorted([t.above for t in self.prices.tiers], prompt)].T
        cached = np.where(np.asarray(seen) >= SHORTEST_CACHED_PROMPT, np.minimum(seen, prompt), 0.0)
        through_cache = cached * read + (prompt - cached) * write
        paid = np.where(self.cache & (prompt >= SHORTEST_CACHED_PROMPT), through_cache, prompt * plain)
        return np.asarray(self.prices.per_call + (paid + output * out) / MILLION)

    def run(self, profile: Profile, start: float, steps: Ints, shared: float) -> Floats:
        """Dollars for one agent's `steps` steps, at loads `start + i * step_tokens`.

        A call's price is linear in i between the few steps where a rule changes, so each stretch of steps
        costs its length times the price at its middle.
        """
        step, output = profile.step_tokens, profile.output_tokens
        total = self.call(np.array([start + step]), output, shared) * np.ones(len(steps))
        ends = {float(steps.max(initial=1))}
        if step > 0:
            uncached = np.ceil((SHORTEST_CACHED_PROMPT - start) / step) - 1
            ends |= {uncached, uncached + 1} if self.cache else set()
            ends |= {(tier.above - start) // step for tier in self.prices.tiers}
        done = 1.0
        for end in sorted(end for end in ends if end > 1):
            pair = start + step * np.array([done + 1, end])
            at_first, at_end = self.call(pair, output, pair - step)
            count = np.clip(steps - done, 0, end - done)
            total += count * (at_first + (at_end - at_first) / max(end - done - 1, 1) * (count - 1) / 2)
            done = end
        return total
