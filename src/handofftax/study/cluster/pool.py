"""Keeps one worker alive on each of a Ray cluster's processors."""

import asyncio
import os
import pickle
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from types import ModuleType
from typing import Any

from handofftax.core.calls import Connection, Model, ModelInfo, ModelSettings, Reply, Request
from handofftax.core.errors import CannotFinish
from handofftax.core.progress import SILENT, Progress
from handofftax.study.cluster.link import Link, LinkBroken
from handofftax.study.grades import Ending
from handofftax.study.runner import Executor, Run
from handofftax.tasks.agent.conversation import CallSettings
from handofftax.tasks.loading import TaskRecipe, load_task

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
        """Start the workers. `handlers` serves their calls, and `start` is what each is started with."""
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
        """Run one worker until it dies, and return whether it had started."""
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


class Worker:
    """A Ray actor that runs episodes and embedded models. It has no study, no budget and no key."""

    async def collect(self) -> list[bytes]:
        return await self._link().collect()

    async def deliver(self, batch: list[bytes]) -> None:
        self._link().deliver(batch)

    def _link(self) -> Link:
        if not hasattr(self, "_services"):
            self._services = _Services()
        return self._services.link


class _Services:
    """The calls that the driver may make on a worker."""

    def __init__(self) -> None:
        self.link = Link(self)
        self._stack = AsyncExitStack()
        self._models: dict[str, tuple[Model, ModelInfo]] = {}
        self._opening = asyncio.Lock()

    async def start(self, drivers_version: str, task: bytes | TaskRecipe, threads: int) -> None:
        if version("handofftax") != drivers_version:
            raise CannotFinish(f"it has handofftax {version('handofftax')}, and not {drivers_version}")
        os.environ["HANDOFFTAX_THREADS"] = str(threads)
        self._task = pickle.loads(task) if isinstance(task, bytes) else load_task(task)

    async def run(self, job: int, run: Run, settings: CallSettings) -> Ending | None:
        executor = Executor(self._task, settings)
        return await executor(
            run, partial(self.link.call, "ask", job), partial(self.link.tell, "record", job)
        )

    async def describe(self, settings: ModelSettings) -> ModelInfo:
        return (await self._open(settings))[1]

    async def generate(self, settings: ModelSettings, request: Request) -> Reply:
        return await (await self._open(settings))[0](request)

    async def _open(self, settings: ModelSettings) -> tuple[Model, ModelInfo]:
        from handofftax.models.embedded import open_embedded

        async with self._opening:
            if settings.name not in self._models:
                opening = open_embedded(settings, Connection(), SILENT)
                self._models[settings.name] = await self._stack.enter_async_context(opening)
        return self._models[settings.name]
