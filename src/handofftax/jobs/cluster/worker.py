"""A Ray actor that runs episodes and embedded models. It has no study, no budget and no key."""

import asyncio
import os
import pickle
from contextlib import AsyncExitStack
from functools import partial
from importlib.metadata import version

from handofftax.core.calls import Connection, Model, ModelInfo, ModelSettings, Reply, Request
from handofftax.core.errors import CannotFinish
from handofftax.core.progress import SILENT
from handofftax.jobs.cluster.link import Link
from handofftax.jobs.runner import Executor, Run
from handofftax.jobs.study.grades import Ending
from handofftax.tasks.agent.conversation import CallSettings
from handofftax.tasks.loading import TaskRecipe, load_task


class Worker:
    """What Ray sees: the two ends of a link."""

    async def collect(self) -> list[bytes]:
        return await self._link().collect()

    async def deliver(self, batch: list[bytes]) -> None:
        self._link().deliver(batch)

    def _link(self) -> Link:
        if not hasattr(self, "_services"):
            self._services = _Services()
        return self._services.link


class _Services:
    """What the driver may ask for."""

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
