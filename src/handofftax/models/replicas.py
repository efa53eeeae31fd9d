"""Sends each conversation to one of a model's servers, at a pace that the server can take."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from dataclasses import dataclass

from handofftax.core.calls import Connection, Fault, PerConversation, Reply, Request
from handofftax.core.wire.content import Json
from handofftax.models.faults import Busy, Unreachable
from handofftax.models.transport import Transport

FIRST_LIMIT = 8
_REST_SECONDS = 30.0
_FAULTS_BEFORE_REST = 5


@dataclass(eq=False)
class Replica:
    transport: Transport
    gate: ConcurrencyLimit
    conversations: int = 0
    faults_in_a_row: int = 0
    resting_until: float = 0.0


class Replicas:
    def __init__(self, replicas: list[Replica], connection: Connection) -> None:
        self._replicas = replicas
        self._homes: PerConversation[Replica] = PerConversation()
        self._requests = RateLimit(connection.requests_per_minute) if connection.requests_per_minute else None
        self._tokens = RateLimit(connection.tokens_per_minute) if connection.tokens_per_minute else None

    def home_of(self, request: Request) -> Replica:
        """Return the server that holds this conversation's cache, unless it is down."""
        if len(self._replicas) == 1:
            return self._replicas[0]
        now = time.monotonic()
        home = self._homes.get(request.key)
        if home is None or home.resting_until > now:
            awake = [replica for replica in self._replicas if replica.resting_until <= now]
            home = min(
                awake or self._replicas,
                key=lambda replica: (replica.gate.demand / replica.gate.most, replica.conversations),
            )
            home.conversations += 1
        self._homes.put(request.key, home)
        return home

    async def send(self, replica: Replica, request: Request, path: str, data: bytes) -> Json:
        await replica.gate.enter()
        try:
            if self._tokens:
                await self._tokens.take(request.estimated_load)
            if self._requests:
                await self._requests.take(1)
            payload = await replica.transport.send(path, data)
        except Fault as fault:
            replica.faults_in_a_row += 1
            if isinstance(fault, Busy):
                replica.gate.narrow()
            if isinstance(fault, Unreachable) or replica.faults_in_a_row >= _FAULTS_BEFORE_REST:
                replica.resting_until = time.monotonic() + _REST_SECONDS
            raise
        else:
            replica.faults_in_a_row = 0
            replica.gate.widen()
            return payload
        finally:
            replica.gate.leave()

    def count(self, request: Request, reply: Reply) -> None:
        if self._tokens:
            self._tokens.correct(reply.usage.tokens - request.estimated_load)


class ConcurrencyLimit:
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


class RateLimit:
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
