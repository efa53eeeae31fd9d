"""Keeps one worker alive on each of a Ray cluster's processors."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from handofftax.core.errors import CannotFinish
from handofftax.core.progress import Progress
from handofftax.jobs.cluster.link import Link, LinkBroken
from handofftax.jobs.cluster.worker import Worker

_PATIENCE_SECONDS = 120
_STRAGGLER_SECONDS = 15
_FAILED_STARTS = 3


@dataclass(eq=False)
class Member:
    link: Link
    episodes: int = 0


class Pool:
    def __init__(
        self, ray: ModuleType, cpus_each: int, handlers: object, start: tuple[object, ...], progress: Progress
    ) -> None:
        """`handlers` serves the workers' calls, and `start` is what each is started with."""
        self._ray, self._handlers, self._start, self._progress = ray, handlers, start, progress
        self._actor = ray.remote(num_cpus=cpus_each)(Worker)
        self.size = max(1, int(ray.available_resources().get("CPU", 0)) // cpus_each)
        self.members: list[Member] = []
        self._serving: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._failure: CannotFinish | None = None
        self._keepers = [asyncio.create_task(self._keep()) for _ in range(self.size)]

    async def fill(self) -> None:
        """Wait for one worker, and a little for the rest, so that the first episodes are spread."""
        await self.idlest()
        with suppress(TimeoutError):
            await self._until(lambda: len(self.members) == self.size, _STRAGGLER_SECONDS)

    async def idlest(self) -> Member:
        try:
            await self._until(lambda: bool(self.members), _PATIENCE_SECONDS)
        except TimeoutError:
            raise CannotFinish("The Ray cluster has had no free processor for two minutes.") from None
        return min(self.members, key=lambda member: member.episodes)

    async def close(self) -> None:
        tasks = [
            *self._keepers,
            *self._serving,
            *(task for each in self.members for task in each.link.serving),
        ]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _until(self, holds: Callable[[], bool], seconds: float) -> None:
        async with asyncio.timeout(seconds):
            while self._failure is None and not holds():
                self._changed.clear()
                await self._changed.wait()
        if self._failure:
            raise self._failure

    async def _keep(self) -> None:
        failed_starts = 0
        try:
            while failed_starts < _FAILED_STARTS:
                failed_starts = 0 if await self._live_one_life() else failed_starts + 1
            why = "it dies as it starts"
        except Exception as error:
            why = str(error).strip().rpartition("\n")[2]
        self._failure = CannotFinish(
            f"A Ray worker cannot run this task ({why}). Every node needs the same handofftax, and whatever "
            "the task imports."
        )
        self._changed.set()

    async def _live_one_life(self) -> bool:
        """Returns, once the worker has died, whether it had started."""
        actor, member = self._actor.remote(), Member(Link(self._handlers))
        carriers = [asyncio.create_task(self._carry(way, actor, member.link)) for way in (_send, _receive)]
        try:
            await member.link.call("start", *self._start)
            self.members.append(member)
            self._changed.set()
            await asyncio.wait(carriers, return_when=asyncio.FIRST_COMPLETED)
            self._progress.tell("A Ray worker died. Its episodes carry on from their stored calls.")
            return True
        except LinkBroken:
            return False
        finally:
            self._serving = {task for task in self._serving | member.link.serving if not task.done()}
            for carrier in carriers:
                carrier.cancel()
            self._ray.kill(actor)

    async def _carry(self, way: Callable[[Any, Link], Awaitable[None]], actor: Any, link: Link) -> None:
        try:
            with suppress(self._ray.exceptions.RayError):
                while True:
                    await way(actor, link)
        finally:
            self.members = [member for member in self.members if member.link is not link]
            link.break_off()


async def _send(actor: Any, link: Link) -> None:
    await actor.deliver.remote(await link.collect())


async def _receive(actor: Any, link: Link) -> None:
    batch = await actor.collect.remote()
    if not link.broken:
        link.deliver(batch)
