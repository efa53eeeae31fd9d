"""Running a job from ordinary code, or from a notebook whose own event loop is already running."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from handofftax.core.budget import Budget
from handofftax.reporting.progress import shown_progress
from handofftax.study.session import JobSetup, Session, open_session
from handofftax.study.store import Study

T = TypeVar("T")


def run_job(
    study: Study,
    setup: JobSetup,
    job: str,
    budget: Budget,
    show: bool,
    work: Callable[[Session], Awaitable[T]],
) -> tuple[Session, T]:
    """Do `work` in a session, with progress if `show`. The session comes back closed, to be read."""

    async def in_session(shown: JobSetup) -> tuple[Session, T]:
        async with open_session(study, shown, job, budget) as session:
            return session, await work(session)

    with shown_progress(show) as progress:
        return run_sync(in_session(replace(setup, progress=progress)))


def run_sync(job: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_beside(job)
    return asyncio.run(job)


def _run_beside(job: Coroutine[Any, Any, T]) -> T:
    loop = asyncio.new_event_loop()
    task = loop.create_task(job)
    ended = threading.Event()

    def drive() -> None:
        try:
            loop.run_until_complete(asyncio.wait([task]))
            loop.run_until_complete(loop.shutdown_asyncgens())
        finally:
            ended.set()

    threading.Thread(target=drive, daemon=True).start()
    try:
        ended.wait()
    except KeyboardInterrupt:
        loop.call_soon_threadsafe(task.cancel)
        ended.wait()
        raise
    finally:
        if ended.is_set():
            loop.close()
    return task.result()
