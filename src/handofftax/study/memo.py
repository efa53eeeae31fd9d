"""The study as a memo of the model: a stored call is replayed, and only a missing one is bought."""

import asyncio
import sqlite3
from collections.abc import Callable

from msgspec.structs import replace

from handofftax.core.calls import Model, Reply, Request, WindowReached
from handofftax.study.calls import CallLog, Overflow
from handofftax.study.database import storable

_FREE_CALLS_PER_COMMIT = 256
_REPLIES_AT_ONCE = 12
"""A burst of replies taken all at once would leave all at once too, and so come back as a burst."""


class Memo:
    def __init__(
        self,
        model: Model,
        log: CallLog,
        *,
        commit: Callable[[], None],
        cost: Callable[[Request, Reply | None], float | None],
        free: bool = False,
    ) -> None:
        """Wrap a model.

        `free` calls, the simulator's, come out the same if they are lost, so they are written in bulk.
        """
        self._model, self._log, self._commit, self._cost, self._free = model, log, commit, cost, free
        self._stored = self._committed = self._free_calls = 0
        self._failure: sqlite3.Error | None = None
        self._intake = asyncio.Semaphore(_REPLIES_AT_ONCE)

    async def __call__(self, request: Request) -> Reply:
        outcome = self._log.find(request)
        if outcome is None and not self._free:
            await self._keep(request, outcome := await self._buy(request))
        else:
            if outcome is None:
                self._store(request, outcome := await self._buy(request))
            self._free_calls += 1
            if self._free_calls % _FREE_CALLS_PER_COMMIT == 0:
                # Also lets Ctrl-C and the progress bar in: nothing else on this path waits.
                await self._make_durable()
        if isinstance(outcome, Overflow):
            raise WindowReached(outcome.window)
        return outcome

    async def _buy(self, request: Request) -> Reply | Overflow:
        try:
            reply = await self._model(request)
        except WindowReached as error:
            return Overflow(error.window, error.billed)
        # What is built on now must be what a replay will give.
        return reply if reply.text.isascii() else replace(reply, text=storable(reply.text))

    async def _keep(self, request: Request, outcome: Reply | Overflow) -> None:
        try:
            await self._intake.acquire()
        finally:
            # It is paid for, so it is stored even if the job is cancelled while it waits.
            self._store(request, outcome)
        try:
            await self._make_durable()
        finally:
            self._intake.release()

    def _store(self, request: Request, outcome: Reply | Overflow) -> None:
        billed = outcome.billed if isinstance(outcome, Overflow) else outcome
        self._write(lambda: self._log.store(request, outcome, self._cost(request, billed)))

    async def _make_durable(self) -> None:
        """Let the replies that arrived together be stored, then write them all at once."""
        self._stored += 1
        mine = self._stored
        await asyncio.sleep(0)
        if self._committed < mine:
            self._write(self._commit)
            self._committed = self._stored

    def _write(self, write: Callable[[], None]) -> None:
        """Write, and remember any failure.

        A failed write rolls back all that was pending, so a later commit would succeed without it.
        """
        if self._failure is not None:
            raise self._failure
        try:
            write()
        except sqlite3.Error as error:
            self._failure = error
            raise
