"""Recorded runs replayed under other compaction thresholds, step by step at their own sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from handofftax.core.handoff import note_request
from handofftax.core.messages import estimate_tokens
from handofftax.core.prices import MILLION, Prices
from handofftax.inference.profile import Floats, Ints

Flags = NDArray[np.bool_]

_ROUND_THOUSANDS = (0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 200, 300, 400, 600, 800)
_MOST_THRESHOLDS = 14


@dataclass(frozen=True)
class Histories:
    """Runs end to end, one entry a call, as they would have grown had nothing been compacted."""

    starts: Flags
    loads: Floats

    @cached_property
    def firsts(self) -> Ints:
        return np.flatnonzero(self.starts)

    @cached_property
    def run(self) -> Ints:
        return np.cumsum(self.starts) - 1

    @cached_property
    def depths(self) -> Ints:
        return np.diff(self.firsts, append=len(self.loads))

    @cached_property
    def growth(self) -> Floats:
        return np.diff(self.loads)[~self.starts[1:]]

    @cached_property
    def _rising(self) -> Floats:
        """The largest load so far, lifted run by run, so that one sorted search serves all runs."""
        return np.maximum.accumulate(self.loads + self._lift[self.run])

    @cached_property
    def _lift(self) -> Floats:
        peaks = np.maximum.reduceat(self.loads, self.firsts)
        return np.asarray(np.cumsum(peaks) - peaks)

    def sample(self, most_runs: int, most_calls: int) -> Histories:
        """Evenly spaced runs of two calls or more, within both limits if a single run allows it."""
        runs = np.flatnonzero(self.depths > 1)
        count = min(len(runs), most_runs, max(1, len(runs) * most_calls // len(self.loads)))
        kept = np.isin(self.run, runs[np.linspace(0, len(runs) - 1, count).round().astype(int)])
        return Histories(self.starts[kept], self.loads[kept])

    def replay(self, threshold: float | None, note_tokens: float) -> tuple[Floats, Flags]:
        """Each call's load, and whether a handoff came just before it.

        A fresh agent starts from the run's first prompt, the note, and the step that would not have fitted.
        """
        handoffs = np.zeros(len(self.loads), np.bool_)
        if threshold is None:
            return self.loads, handoffs
        shed = np.zeros(len(self.loads))
        at, ends = self.firsts, self.firsts + self.depths
        fresh = self.loads[self.firsts] + note_tokens
        lift = self._lift
        while len(at):
            over = np.searchsorted(self._rising, threshold + shed[at] + lift, side="right")
            # A handoff that would not shorten the prompt is put off.
            longer = np.searchsorted(self._rising, fresh + shed[at] + lift, side="right") + 1
            at = np.maximum(np.maximum(over, longer), at + 1)
            going = at < ends
            at, ends, fresh, lift = at[going], ends[going], fresh[going], lift[going]
            handoffs[at] = True
            shed[at] = self.loads[at - 1] - fresh
        latest = np.maximum.accumulate(np.where(handoffs | self.starts, np.arange(len(shed)), 0))
        return np.maximum(self.loads - shed[latest], 1.0), handoffs


def uncompacted(starts: Flags, loads: Floats, compacted: Flags) -> Histories:
    """The step at which a run compacted has no known size, and is given the median."""
    growth = np.diff(loads, prepend=0.0)
    plain = growth[~starts & ~compacted]
    regained = np.cumsum(np.where(compacted, (np.median(plain) if len(plain) else 0.0) - growth, 0.0))
    run = np.cumsum(starts) - 1
    return Histories(starts, np.maximum(loads + regained - regained[starts][run], 1.0))


def candidates(histories: Histories, note_tokens: int) -> list[int]:
    """Round thresholds that leave a fresh agent room to work, and that some run reaches."""
    if not len(histories.growth):
        return []
    grown = histories.firsts[histories.depths > 1]
    least = np.median(histories.loads[grown]) + note_tokens + max(histories.growth.mean(), 0)
    rounds = (int(1000 * size) for size in _ROUND_THOUSANDS)
    found = [size for size in rounds if least <= size < histories.loads.max()]
    return found if len(found) <= _MOST_THRESHOLDS else found[::-2][::-1]


@dataclass(frozen=True)
class Billing:
    """What a replay is billed by, one entry a call."""

    output: Floats
    reuse: Floats
    """Tokens read from the cache for each token of the prompt before; for a first call, of its own."""
    written: Floats
    """The share of the uncached tokens that were written to the cache."""
    model: NDArray[np.int32]
    prices: Sequence[Prices] | None
    """By model."""

    def usd(
        self, rows: Flags | slice, prompt: Floats, output: Floats | float, cached: Floats
    ) -> float | None:
        if self.prices is None:
            return None
        total, written = 0.0, (prompt - cached) * self.written[rows]
        tokens = (prompt - cached - written, cached, written, np.broadcast_to(output, prompt.shape))
        for number, prices in enumerate(self.prices):
            own = self.model[rows] == number
            tier = np.searchsorted([tier.above for tier in prices.tiers], prompt)
            for level, rates in enumerate((prices, *prices.tiers)):
                billed = (own & (tier == level)).astype(np.float64)
                each = (
                    rates.input,
                    (rates.input if rates.cache_read is None else rates.cache_read),
                    (rates.input if rates.cache_write is None else rates.cache_write),
                    rates.output,
                )
                total += (
                    sum(rate * float(kind @ billed) for rate, kind in zip(each, tokens, strict=True))
                    / MILLION
                )
            total += prices.per_call * int(own.sum())
        return total


@dataclass(frozen=True)
class Bill:
    """For all runs together, notes included."""

    compacting: int
    handoffs: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None


def bill(histories: Histories, billing: Billing, threshold: int | None, note_tokens: int) -> Bill:
    loads, handoffs = histories.replay(threshold, note_tokens)
    before = np.where(histories.starts, loads, np.roll(loads, 1))
    # After a handoff, only the run's first prompt is still in the cache.
    seen = np.where(handoffs, histories.loads[histories.firsts][histories.run], before)
    usd = billing.usd(slice(None), loads, billing.output, np.minimum(billing.reuse * seen, loads))
    prompt, output, count = loads.sum(), billing.output.sum(), int(handoffs.sum())
    if count and note_tokens:
        history = before[handoffs]
        asking = history + np.roll(billing.output, 1)[handoffs] + estimate_tokens(note_request(note_tokens))
        notes = billing.usd(handoffs, asking, note_tokens, np.minimum(billing.reuse[handoffs], 1) * history)
        prompt, output = prompt + asking.sum(), output + count * note_tokens
        usd = None if usd is None or notes is None else usd + notes
    return Bill(len(np.unique(histories.run[handoffs])), count, round(prompt), round(output), usd)
