"""Sends each conversation to one of a model's servers, at a pace that the server can take."""

from __future__ import annotations

import time
from dataclasses import dataclass

from handofftax.core.calls import Connection, Fault, PerConversation, Reply, Request
from handofftax.core.wire.content import Json
from handofftax.models.faults import Busy, Unreachable
from handofftax.models.pacing import Gate, Rate
from handofftax.models.transport import Transport

_REST_SECONDS = 30.0
_FAULTS_BEFORE_REST = 5


@dataclass(eq=False)
class Replica:
    transport: Transport
    gate: Gate
    conversations: int = 0
    faults_in_a_row: int = 0
    resting_until: float = 0.0


class Replicas:
    def __init__(self, replicas: list[Replica], connection: Connection) -> None:
        self._replicas = replicas
        self._homes: PerConversation[Replica] = PerConversation()
        self._requests = Rate(connection.requests_per_minute) if connection.requests_per_minute else None
        self._tokens = Rate(connection.tokens_per_minute) if connection.tokens_per_minute else None

    def home_of(self, request: Request) -> Replica:
        """The server that holds this conversation's cache, unless it is down."""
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
