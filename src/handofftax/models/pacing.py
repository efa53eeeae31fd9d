"""How many calls a server gets at once, and how often."""

from __future__ import annotations

import asyncio
import time
from collections import deque

FIRST_LIMIT = 8


class Gate:
    """A limit on calls in flight that follows the server.

    Each refusal takes one place away, so a burst of them leaves what the server did accept. The limit then
    creeps up, and doubles with each round trip once the server has been quiet for a while.
    """

    def __init__(self, most: int, *, start_full: bool) -> None:
        self.most = most
        self.limit = float(most if start_full else min(most, FIRST_LIMIT))
        self._in_flight = 0
        self._careful_calls = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @property
    def demand(self) -> int:
        return self._in_flight + len(self._waiting)

    async def enter(self) -> None:
        if not self._waiting and self._in_flight + 1 <= self.limit:
            self._in_flight += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        self._in_flight -= 1
        while self._waiting and self._in_flight + 1 <= self.limit:
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self._in_flight += 1
                turn.set_result(None)

    def widen(self) -> None:
        self._careful_calls -= 1
        self.limit = min(self.most, self.limit + (1 / (self.limit + 4) if self._careful_calls > 0 else 1))

    def narrow(self) -> None:
        self.limit = max(1, min(self.limit, self._in_flight) - 1)
        self._careful_calls = 2 * self.limit + 16


class Rate:
    """Spreads requests or tokens evenly, since providers enforce a minute's allowance by the second."""

    def __init__(self, per_minute: float) -> None:
        self._seconds_each = 60 / per_minute
        self._free_at = 0.0
        self._queue = asyncio.Lock()

    async def take(self, amount: int) -> None:
        async with self._queue:
            while (wait := self._free_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._free_at = time.monotonic() + amount * self._seconds_each

    def correct(self, amount: int) -> None:
        """Charge what a call used beyond what it took, or give back what it did not use."""
        self._free_at += amount * self._seconds_each
