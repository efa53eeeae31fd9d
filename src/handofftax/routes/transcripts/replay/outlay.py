"""What a replay would cost, found by replaying to a stand-in that only counts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_UP, Context
from itertools import chain
from typing import Self

import numpy as np

from handofftax.advice.bill import USUAL_CACHE, Bill, Calls, Tariff, bill
from handofftax.advice.profile import Floats
from handofftax.core.budget import Budget
from handofftax.core.calls import CallKey, Reply, Request, Spent
from handofftax.core.messages import estimate_tokens
from handofftax.core.policy import Policy
from handofftax.core.prices import Prices
from handofftax.core.usage import Usage
from handofftax.reporting.numbers import counted
from handofftax.routes.transcripts.replay.cuts import Replayer
from handofftax.routes.transcripts.replay.design import FEWEST_RUNS, CutRequests, ReplayDesign
from handofftax.study.dry_run import DryRun, as_dry_run


class _StandIn:
    """A stand-in for the model, whose actions are as long as the recorded ones and whose notes fill their
    allowance.
    """

    def __init__(self, stored: Iterable[CallKey]) -> None:
        self._bought = set(stored)
        self._calls: list[tuple[int, int, int]] = []
        self._sent: dict[int, int] = {}
        """The load of each prompt, by its hash. Some providers cache only where a prompt ended."""

    async def __call__(self, request: Request) -> Reply:
        assert request.tag is not None
        is_note = request.key.kind == "note"
        text = "word" * (request.tag.note_tokens or 1) if is_note else request.tag.right
        usage = Usage(request.estimated_load, estimate_tokens(text))
        start, seen = hash((request.model, bool(request.tools))), 0
        for message in request.messages:
            start = hash((start, message.digest))
            seen = self._sent.get(start, seen)
        self._sent[start] = usage.prompt_tokens
        if request.key not in self._bought:
            self._bought.add(request.key)
            self._calls.append((usage.prompt_tokens, usage.output_tokens, seen))
        return Reply(text=text, usage=usage, served_by="simulator")

    def take(self) -> Calls:
        """Return the calls made since this was last asked."""
        made, self._calls = self._calls, []
        return Calls(*np.array(made).reshape(-1, 3).T)


async def calls_of(
    design: ReplayDesign,
    pieces: Iterable[CutRequests],
    ways: Sequence[Policy],
    stored: Iterable[CallKey] = (),
) -> list[Calls]:
    """Return the calls of each piece of the replay. The stand-in is never cut off, so it needs no cap."""
    stand_in, found = _StandIn(stored), []
    replayer = Replayer(design, stand_in, 1)
    for piece in pieces:
        await replayer.run(piece, ways)
        found.append(stand_in.take())
    return found


async def replay_calls(design: ReplayDesign) -> Calls:
    """Return the calls of the whole replay, with no way dropped."""
    calls = await calls_of(design, chain(*design.rounds), design.ways)
    return Calls(*np.hstack([np.array([each.prompt, each.output, each.seen]) for each in calls]))


def cached_usd(calls: Calls, prices: Prices) -> float:
    return float(_total([calls], prices, cached=True).usd or 0)


def _total(calls: Sequence[Calls], prices: Prices | None, *, cached: bool) -> Bill:
    tariff = Tariff.of(prices, USUAL_CACHE) if cached else Tariff.of(prices)
    return Bill.joined([bill([each], tariff).total() for each in (Calls(0, 0, count=0), *calls)]).total()


@dataclass(frozen=True)
class RemainingBudget:
    """The part of a budget in tokens or money that is left.

    One in time sets no limit that is known beforehand.
    """

    left: float
    prices: Prices | None
    """None where it is in tokens."""
    cached: bool

    @classmethod
    def of(cls, budget: Budget, spent: Spent, prices: Prices | None) -> Self:
        """Return what is left. The cache's discount is counted on once the server has shown it."""
        if budget.usd is not None and prices:
            return cls(budget.usd - (spent.usd or 0), prices, bool(spent.cached_tokens))
        return cls((budget.tokens or math.inf) - spent.tokens, None, bool(spent.cached_tokens))

    def costs(self, calls: Sequence[Calls]) -> Floats:
        """Return the cost of the first piece, of the first two, and so on."""
        bills = (_total([each], self.prices, cached=self.cached) for each in calls)
        return np.cumsum([b.prompt_tokens + b.output_tokens if b.usd is None else b.usd for b in bills])

    def holds(self, calls: Sequence[Calls], margin: float = 1.0) -> int:
        """Return how many of these pieces the budget holds, from the first."""
        return int((margin * self.costs(calls) <= max(self.left, 0)).sum())


async def replay_outlay(
    design: ReplayDesign, prices: Prices | None, budget: Budget, spent: Spent, stored: Iterable[CallKey]
) -> DryRun:
    """Estimate as much of the whole replay as the budget buys, less the calls that are `stored`."""
    pieces = list(chain(*design.rounds))
    calls, room = (
        await calls_of(design, pieces, design.ways, stored),
        RemainingBudget.of(budget, spent, prices),
    )

    def reach(count: int) -> str:
        cut = [piece.number for piece in pieces[:count] if not piece.padded]
        return f"{counted(len(cut), 'cut')} of {counted(len(set(cut)), 'run')}"

    def budget_for(count: int) -> Budget:
        """Return the budget that buys so many pieces, rounded up to two figures."""
        need = room.costs(calls[:count])[-1] + ((spent.usd or 0) if room.prices else spent.tokens)
        rounded = float(Context(prec=2, rounding=ROUND_UP).create_decimal(float(need)))
        return Budget(usd=rounded) if room.prices else Budget(tokens=int(rounded))

    bought, every, ways = room.holds(calls), len(pieces), counted(len(design.ways), "way")
    said = [f"The whole replay is {reach(every)}, each handed off in {ways}."]
    if spent.calls:
        said.append(f"The study's {spent.calls:,} calls count against the budget, and are not bought again.")
    if bought < every:
        said.append(f"It takes a budget of about {budget_for(every)}, and {budget} buys {reach(bought)}.")
        if bought < FEWEST_RUNS <= len(design.cuts):
            fewest = f"{FEWEST_RUNS} runs, or about {budget_for(FEWEST_RUNS)}"
            said.append(f"To tell any effect from none takes {fewest}.")
    elif budget.seconds:
        said.append(f"How much of it fits in {budget} depends on the model's speed.")
    elif room.left < math.inf:
        said.append(f"The budget of {budget} covers it.")
    usd, cached = (float(_total(calls, prices, cached=each).usd or 0) for each in (room.cached, True))
    if cached < usd:
        more = replace(room, cached=True).holds(calls)
        buys = f", and {budget} buys {reach(more)}" if more > bought else ""
        said.append(f"With a prompt cache the whole is about ${cached:,.2f}{buys}.")
    said.append("A replay stops sooner if its answer is sharp.")
    return replace(as_dry_run(_total(calls[:bought], prices, cached=room.cached)), remark=" ".join(said))


def nothing_to_buy(prices: Prices | None) -> DryRun:
    remark = "This replay is finished, so running it again buys nothing."
    return replace(as_dry_run(_total([], prices, cached=False)), remark=remark)
