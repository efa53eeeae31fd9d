"""Calls in both directions between two processes, over anything that carries batches of bytes in order."""

import asyncio
import itertools
import pickle
from typing import Any

from handofftax.core.errors import CannotFinish


class LinkBroken(Exception):
    """The other process is gone."""


class Link:
    """One end of a link between processes. The other end's `call` and `tell` name methods of `handlers`."""

    def __init__(self, handlers: object) -> None:
        self._handlers = handlers
        self._numbers = itertools.count()
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._outbox: list[bytes] = []
        self._has_mail = asyncio.Event()
        self.serving: set[asyncio.Task[None]] = set()
        self.broken = False

    async def call(self, method: str, *arguments: object) -> Any:
        if self.broken:
            raise LinkBroken
        number = next(self._numbers)
        self._post("call", number, (method, arguments))
        self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            return await self._awaited[number]
        finally:
            del self._awaited[number]

    def tell(self, method: str, *arguments: object) -> None:
        """Run a plain method there, before anything that is sent later."""
        self._post("tell", 0, (method, arguments))

    async def collect(self) -> list[bytes]:
        """Return everything that waits to be sent, once there is something."""
        await self._has_mail.wait()
        self._has_mail.clear()
        batch, self._outbox = self._outbox, []
        return batch

    def deliver(self, batch: list[bytes]) -> None:
        for kind, number, content in map(pickle.loads, batch):
            if kind == "tell":
                getattr(self._handlers, content[0])(*content[1])
            elif kind == "call":
                task = asyncio.create_task(self._serve(number, *content))
                self.serving.add(task)
                task.add_done_callback(self.serving.discard)
            elif (awaited := self._awaited.get(number)) and not awaited.done():
                (awaited.set_result if kind == "result" else awaited.set_exception)(content)

    def break_off(self) -> None:
        self.broken = True
        for awaited in self._awaited.values():
            if not awaited.done():
                awaited.set_exception(LinkBroken())

    async def _serve(self, number: int, method: str, arguments: tuple[object, ...]) -> None:
        try:
            self._post("result", number, await getattr(self._handlers, method)(*arguments))
        except Exception as error:
            self._post("error", number, _portable(error))

    def _post(self, kind: str, number: int, content: object) -> None:
        self._outbox.append(pickle.dumps((kind, number, content)))
        self._has_mail.set()


def _portable(error: Exception) -> Exception:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return CannotFinish(f"{type(error).__name__} on a Ray worker: {error}")
    return error
