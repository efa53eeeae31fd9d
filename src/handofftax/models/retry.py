"""Retries faults, so that a caller sees an answer, the window, or one reason to stop."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable

from handofftax.core.calls import Fault, Model, Reply, Request
from handofftax.core.errors import CannotFinish, HandoffTaxError
from handofftax.core.progress import Progress
from handofftax.models.faults import Busy, TimedOut, Unreachable

OnFault = Callable[[Request, Fault], None]

FIRST_PAUSE = 0.2
MOST_DOUBLINGS = 5
_TELL_OF_PAUSE = 10.0
# Each pair is for before the first answer, when the cause is more likely a mistake, and for after it.
_ATTEMPTS = {Unreachable: (2, 8), TimedOut: (3, 8), Busy: (7, 60), Fault: (7, 24)}
_MOST_WAIT = (90.0, 900.0)


class Retrying:
    """The first call goes alone: a wrong key or name is then met once, and refused fields are settled."""

    def __init__(self, model: Model, where: str, progress: Progress, on_fault: OnFault | None) -> None:
        self._model = model
        self._where = where
        self._progress = progress
        self._on_fault = on_fault
        self._answered = False
        self._first = asyncio.Lock()
        self._failure: HandoffTaxError | None = None
        self._told = False

    async def __call__(self, request: Request, /) -> Reply:
        if not self._answered:
            async with self._first:
                if self._failure:
                    raise self._failure
                if not self._answered:
                    return await self._call_first(request)
        return await self._call(request)

    async def _call_first(self, request: Request) -> Reply:
        try:
            reply = await self._call(request)
        except HandoffTaxError as error:
            self._failure = error
            raise
        self._answered = True
        return reply

    async def _call(self, request: Request) -> Reply:
        faults: list[Fault] = []
        waited = 0.0
        while True:
            try:
                return await self._model(request)
            except Fault as fault:
                faults.append(fault.with_traceback(None))
            if self._on_fault:
                self._on_fault(request, faults[-1])
            pause = self._pause(faults, waited)
            waited += pause
            await asyncio.sleep(pause)

    def _pause(self, faults: list[Fault], waited: float) -> float:
        fault = faults[-1]
        kind = type(fault) if type(fault) in _ATTEMPTS else Fault
        if Counter(map(type, faults))[type(fault)] >= _ATTEMPTS[kind][self._answered]:
            raise gave_up(self._where, fault, len(faults))
        pause = FIRST_PAUSE * 2.0 ** min(len(faults) - 1, MOST_DOUBLINGS) * random.uniform(0.5, 1.25)
        if fault.retry_after is not None:
            pause = fault.retry_after + pause / 4
        if waited + pause > _MOST_WAIT[self._answered]:
            raise CannotFinish(
                f"{self._where} asks for a wait of {pause:,.0f} s ({fault.reason}). Try again later.",
                "rate_limited",
            )
        if waited + pause > _TELL_OF_PAUSE and not self._told:
            self._told = True
            self._progress.tell(f"Waiting to try {self._where} again ({fault.reason}).")
        return pause


def gave_up(where: str, fault: Fault, attempts: int) -> CannotFinish:
    if isinstance(fault, Unreachable):
        return CannotFinish(
            f"Cannot reach {where} ({fault.reason}). Check that the server is running, and its address.",
            "unreachable",
        )
    return CannotFinish(f"{where} failed {attempts} times on one call ({fault.reason}).", "server_failing")
