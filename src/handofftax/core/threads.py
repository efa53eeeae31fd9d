"""Blocking work that must not hold up the event loop, or Ctrl-C."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

from handofftax.core.errors import BadInput

P = ParamSpec("P")
T = TypeVar("T")


async def in_background(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a function in a thread, like `asyncio.to_thread`, but do not wait for it once cancelled."""
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)


def threads_asked() -> int | None:
    """Return how many threads each embedded model is to use, if the user says."""
    if not (threads := os.environ.get("HANDOFFTAX_THREADS")):
        return None
    if not threads.isdecimal() or not int(threads):
        raise BadInput(f"HANDOFFTAX_THREADS must be a whole number above zero, not {threads!r}.")
    return int(threads)
