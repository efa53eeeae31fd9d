"""A budget is a ceiling: a call reserves the most that it can cost before it is sent."""

import asyncio
import time
from collections.abc import Callable
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from handofftax.core.budget import Budget
from handofftax.core.calls import Fault, LastPrompts, Model, Reply, Request, Spent, WindowReached
from handofftax.core.errors import BudgetSpent
from handofftax.core.messages import tools_text
from handofftax.core.prices import Prices
from handofftax.core.usage import Usage
from handofftax.core.wire.content import ESTIMATED_USAGE

# No tokenizer makes more than one token of a byte; these cover what a chat template adds.
_TOKENS_PER_MESSAGE = 16
_TOKENS_PER_PROMPT = 128
_TOKENS_PER_TOOL = 64
"""Around a definition, a call or a result."""
_TOKENS_FOR_TOOL_USE = 1024
"""The instructions that a provider adds to a prompt with tools."""
GUESSED_TOKENS_PER_SECOND = 1_000
_GUESSED_OUTPUT_SHARE = 0.05
_FIRST_REPLIES = 32
"""So few say little of how long a model may reason, so calls in flight leave more room until then."""
_TAIL = 12
"""Reasoning outside the cap has no bound, and a heavy tail. So many times the longest yet is held back,
up to a quarter of the budget."""


QUICK_BUDGET = Budget(seconds=240)
DEFAULT_BUDGET = Budget(tokens=10_000_000)


def tokens_left(
    budget: Budget, spent: Spent, prices: Prices | None, elapsed: float = 0.0, rate: float | None = None
) -> int:
    if budget.seconds is not None:
        return max(0, int((budget.seconds - elapsed) * (rate or GUESSED_TOKENS_PER_SECOND)))
    if budget.usd is not None and prices is not None:
        guess = prices.cost(1000 * (1 - _GUESSED_OUTPUT_SHARE), 1000 * _GUESSED_OUTPUT_SHARE) / 1000
        per_token = spent.usd / spent.tokens if spent.usd else guess
        return max(0, int((budget.usd - (spent.usd or 0)) / per_token)) if per_token else 10**9
    return max(0, (budget.tokens or 10**12) - spent.tokens)


class Overbilling(Struct, frozen=True, kw_only=True):
    """The amount that a server has billed beyond a job's stored calls and their bounds.

    The study keeps it.
    """

    prompt_tokens: int = 0
    """The most that a prompt counted above our bound: a hidden prompt, say."""
    output_tokens: int = 0
    """The most that a reply was billed above its cap."""
    discarded: Spent = Spent(usd=0.0)
    """What no stored call accounts for: replies that broke off and were asked for again, and the rest of
    the reserve of each call for which the server gave no count."""


class Ceiling:
    """A model that tallies what it spends, and stays within its budget, counting calls in flight."""

    def __init__(
        self,
        model: Model,
        budget: Budget,
        spent: Spent,
        prices_of: Callable[[str | None], Prices | None],
        over: Overbilling | None = None,
        keep: Callable[[Overbilling], None] = lambda _: None,
    ) -> None:
        self._model, self.budget, self._prices_of = model, budget, cache(prices_of)
        self.prices = prices = prices_of(None)
        self.spent = replace(spent, usd=(spent.usd or 0.0) if prices else None)
        if prices and spent.calls and spent.usd is None:
            # Calls from before a price was known are charged in full, never as free.
            self.spent = replace(spent, usd=prices.worst_cost(spent.prompt_tokens, spent.output_tokens))
        self._started = time.monotonic()
        self._slowest = 0.0
        self._reserved = 0.0
        self._in_flight = 0
        self._settled = asyncio.Event()
        self._loads = LastPrompts()
        self._over, self._keep = over or Overbilling(), keep
        self._replies, self._reasons = 0, self._over.output_tokens > 0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def share_used(self) -> float | None:
        limit = self.budget.tokens or self.budget.usd or self.budget.seconds
        return self._used() / limit if limit else None

    def cost(self, request: Request, reply: Reply | None) -> float | None:
        """Return a call's cost in dollars, or None where the price is unknown."""
        if (prices := self._prices_of(request.model)) is None:
            return None
        if reply is None:
            return 0.0
        usage = reply.usage
        cached = (usage.cached_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens)
        return prices.cost(usage.prompt_tokens, usage.output_tokens, *cached)

    def _used(self) -> float:
        if self.budget.seconds is not None:
            return self.elapsed
        return self.spent.tokens if self.budget.usd is None else self.spent.usd or 0.0

    async def __call__(self, request: Request) -> Reply:
        if self.budget.seconds is not None:
            return await self._in_time(request, self.budget.seconds)
        limit = self.budget.tokens or self.budget.usd
        if limit is None:
            return await self._send(request)

        prompt_bound = self._prompt_bound(request)
        while True:
            over, cap = self._over, request.max_output_tokens
            prompt, room = prompt_bound + 2 * over.prompt_tokens, self._room(request, limit)
            if (worst := self._worst_cost(request, prompt, cap)) > room:
                raise self._spent_error()
            if over.output_tokens:
                worst = self._worst_cost(request, prompt, cap + 2 * over.output_tokens)
            # Where replies get discarded, each call in flight also leaves room to be sent again.
            margin = max(
                _FIRST_REPLIES * self._reasons / (self._replies or 1), 1 + bool(over.discarded.tokens)
            )
            may_join = self._replies and margin * (self._reserved + worst) <= room
            if may_join or not self._in_flight:
                break
            self._settled.clear()
            await self._settled.wait()

        self._reserved += worst
        self._in_flight += 1
        try:
            reply = await self._send(request)
        finally:
            self._reserved -= worst
            self._in_flight -= 1
            self._settled.set()
        self._replies += 1
        usage, over = reply.usage, self._over
        above = (usage.prompt_tokens - prompt_bound, usage.output_tokens - request.max_output_tokens)
        self._reasons = self._reasons or above[1] > 0 or bool(usage.reasoning_tokens)
        if above[0] > over.prompt_tokens or above[1] > over.output_tokens:
            self._learn(
                prompt_tokens=max(above[0], over.prompt_tokens),
                output_tokens=max(above[1], over.output_tokens),
            )
        if ESTIMATED_USAGE in reply.flags:
            self._charge_unstored(request, Usage(max(0, -above[0]), max(0, -above[1])))
        if request.model is None:
            load = prompt_bound if ESTIMATED_USAGE in reply.flags else usage.prompt_tokens
            self._loads.remember(request, load)
        return reply

    def count_fault(self, request: Request, fault: Fault) -> None:
        """Count a fault, and raise `BudgetSpent` if what it was billed leaves no room to ask again."""
        self.spent += Spent(faults=1, usd=0.0)
        billed = fault.billed
        if fault.may_be_billed and not billed.tokens and (self.budget.tokens or self.budget.usd):
            billed = Usage(self._prompt_bound(request), request.max_output_tokens)
        if not billed.tokens:
            return
        self._charge_unstored(request, billed)
        limit = self.budget.tokens or self.budget.usd
        if limit and self._reserved > self._room(request, limit):
            raise self._spent_error()

    async def ask_without_storing(self, request: Request) -> Reply:
        """Make a call that the study will not hold, and keep its cost for when the job is resumed."""
        reply = await self(request)
        self.spent = replace(self.spent, calls=self.spent.calls - 1)
        self._learn(discarded=self._over.discarded + replace(self._charge(request, reply), calls=0))
        return reply

    def _charge_unstored(self, request: Request, billed: Usage) -> None:
        charge = replace(self._charge(request, Reply(text="", usage=billed)), calls=0)
        self.spent += charge
        self._learn(discarded=self._over.discarded + charge)

    def _learn(self, **changes: object) -> None:
        self._over = replace(self._over, **changes)
        self._keep(self._over)

    def _room(self, request: Request, limit: float) -> float:
        longest = self._over.output_tokens and self._worst_cost(request, 0, self._over.output_tokens)
        return limit - self._used() - max(longest, min(_TAIL * longest, limit / 4))

    async def _in_time(self, request: Request, seconds: float) -> Reply:
        sent = self.elapsed
        # Stop a little early rather than pay for a reply that the deadline would cut off.
        if sent + min(self._slowest, seconds / 10) >= seconds:
            raise self._spent_error()
        try:
            async with asyncio.timeout(seconds - sent) as deadline:
                reply = await self._send(request)
        except TimeoutError:
            if deadline.expired():
                raise self._spent_error() from None
            raise
        self._slowest = max(0.95 * self._slowest, self.elapsed - sent)
        return reply

    async def _send(self, request: Request) -> Reply:
        try:
            reply = await self._model(request)
        except WindowReached as overflow:
            self.spent += self._charge(request, overflow.billed)
            raise
        self.spent += self._charge(request, reply)
        return reply

    def _charge(self, request: Request, reply: Reply | None) -> Spent:
        usage = reply.usage if reply else Usage()
        return Spent(
            calls=1,
            prompt_tokens=usage.prompt_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens or 0,
            usd=self.cost(request, reply) or 0.0,
        )

    def _prompt_bound(self, request: Request) -> int:
        known_load, counted = self._loads.recall(request) if request.model is None else (None, 0)
        added = request.messages[counted:]
        texts = [message.text for message in added] + ([request.prefix] if request.prefix else [])
        size = sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)
        tools = sum(len(message.tool_calls) + (message.role == "tool") for message in added)
        if request.tools and not known_load:
            size += _TOKENS_FOR_TOOL_USE + len(tools_text(request.tools))
            tools += len(request.tools)
        framing = _TOKENS_PER_MESSAGE * len(texts) + _TOKENS_PER_TOOL * tools
        return (known_load or _TOKENS_PER_PROMPT) + size + framing

    def _worst_cost(self, request: Request, prompt_tokens: int, output_tokens: int) -> float:
        if self.budget.usd is not None and (prices := self._prices_of(request.model)):
            return prices.worst_cost(prompt_tokens, output_tokens)
        return prompt_tokens + output_tokens

    def _spent_error(self) -> BudgetSpent:
        more = "The same command again" if self.budget.seconds else "A larger --budget"
        return BudgetSpent(f"The budget of {self.budget} is spent. {more} carries on from here.")
