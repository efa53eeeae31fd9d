"""`--ray`: episodes and embedded models run on workers, and every call passes through this process.

So there is still one writer of the study, one budget and one pace, and keys stay here. A worker holds nothing
that is not stored: when one dies, its episodes start again elsewhere and replay what they had bought.
"""

import asyncio
import itertools
import logging
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from handofftax.core.calls import (
    Connection,
    GradedCall,
    Model,
    ModelInfo,
    ModelSettings,
    Reply,
    Request,
    WindowReached,
)
from handofftax.core.errors import BadInput, BudgetSpent, CannotFinish, import_extra
from handofftax.core.progress import Progress
from handofftax.core.threads import in_background, threads_asked
from handofftax.study.cluster.link import LinkBroken
from handofftax.study.cluster.pool import Member, Pool
from handofftax.study.grades import Ending
from handofftax.study.runner import Executor, Run
from handofftax.tasks.agent.handoffs import Record
from handofftax.tasks.base import Task
from handofftax.tasks.loading import TaskRecipe

_MOST_DEATHS = 4
_asking: ContextVar[Member | None] = ContextVar("asking", default=None)
"""The worker whose episode made the call in hand. Its embedded model holds that conversation's cache."""
_CONNECT_SECONDS = 5


@dataclass
class _Job:
    """One run on one worker."""

    member: Member
    model: Model
    record: Record
    calls: set[asyncio.Task[Any] | None] = field(default_factory=set)
    error: Exception | None = None
    """What went wrong at this end, such as a full disk. It is raised here as it is."""


class Cluster:
    pool: Pool

    def __init__(self) -> None:
        self._jobs: dict[int, _Job] = {}
        self._numbers = itertools.count()

    async def run(self, executor: Executor, run: Run, model: Model, record: Record) -> Ending | None:
        """Do what `executor(run, model, record)` does, on a worker."""
        for _ in range(_MOST_DEATHS):
            member, number = await self.pool.idlest(), next(self._numbers)
            job = self._jobs[number] = _Job(member, model, record)
            member.episodes += 1
            try:
                ending: Ending | None = await member.link.call("run", number, run, executor.settings)
            except LinkBroken:
                # What it had asked for is stored first, or the next worker would buy it again.
                await asyncio.gather(*filter(None, job.calls))
            except CannotFinish:
                if job.error is None:
                    raise
            else:
                if job.error is None:
                    return ending
            finally:
                member.episodes -= 1
                del self._jobs[number]
            if job.error:
                raise job.error
        raise CannotFinish(
            f"{_MOST_DEATHS} Ray workers died on episode {run.episode}. Is there memory enough?"
        )

    @asynccontextmanager
    async def open_embedded(
        self, settings: ModelSettings, connection: Connection, progress: Progress
    ) -> AsyncIterator[tuple[Model, ModelInfo]]:
        """Do what `models.embedded.open_embedded` does, with a copy of the model on each worker."""

        async def model(request: Request) -> Reply:
            async with places:
                reply: Reply = await self._on_a_worker("generate", settings, request)
            return reply

        progress.stage("Loading the model on the workers")
        info = await self._on_a_worker("describe", settings)
        concurrency = connection.concurrency or self.pool.size * info.concurrency
        places = asyncio.Semaphore(concurrency)
        yield model, replace(info, concurrency=concurrency)

    async def _on_a_worker(self, method: str, *arguments: object) -> Any:
        member = _asking.get()
        for _ in range(_MOST_DEATHS):
            if member is None or member.link.broken:
                member = await self.pool.idlest()
            member.episodes += 1
            try:
                return await member.link.call(method, *arguments)
            except LinkBroken:
                continue
            finally:
                member.episodes -= 1
        raise CannotFinish(f"{_MOST_DEATHS} Ray workers died running the model. Is there memory enough?")

    async def ask(self, number: int, request: Request) -> Reply:
        """Answer a request that a worker sends to the model."""
        if (job := self._jobs.get(number)) is None or job.error:
            raise CannotFinish("This run has been stopped.")
        _asking.set(job.member)
        job.calls.add(asyncio.current_task())
        try:
            return await job.model(request)
        except (WindowReached, BudgetSpent):
            raise
        except Exception as error:
            job.error = error
            raise CannotFinish("This run has been stopped.") from None
        finally:
            job.calls.discard(asyncio.current_task())

    def record(self, number: int, call: GradedCall) -> None:
        """Record a call that a worker has graded."""
        if job := self._jobs.get(number):
            try:
                job.record(call)
            except Exception as error:
                job.error = error


@asynccontextmanager
async def open_cluster(
    address: str, task: Task, recipe: TaskRecipe, progress: Progress
) -> AsyncIterator[Cluster]:
    """Join a Ray cluster. A program that has joined one already keeps its connection."""
    threads = threads_asked() or 1
    progress.stage("Starting Ray's workers")
    ray = import_extra("ray", "ray")
    start = (version("handofftax"), pack(ray, task, recipe), threads)
    joined = not ray.is_initialized()
    if joined:
        await in_background(connect, ray, address)
    try:
        cluster = Cluster()
        cluster.pool = Pool(ray, threads, cluster, start, progress)
        try:
            await cluster.pool.fill()
            yield cluster
        finally:
            await cluster.pool.close()
    finally:
        if joined:
            ray.shutdown()


def connect(ray: ModuleType, address: str) -> None:
    if address != "auto":
        _require_listener(address)
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        raise _cannot_join(address, str(error).strip().partition("\n")[0]) from error


def _require_listener(address: str) -> None:
    """Refuse an address at which nothing listens, since Ray itself would go on trying for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise BadInput(f"--ray takes HOST:PORT, ray://HOST:PORT or auto, not {address!r}.")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise _cannot_join(address, f"{error.strerror or error}; `ray start --head` starts one") from None


def _cannot_join(address: str, why: str) -> CannotFinish:
    return CannotFinish(f"Cannot join a Ray cluster at {address} ({why.rstrip('.')}).", "unreachable")


def pack(ray: ModuleType, task: Task, recipe: TaskRecipe) -> bytes | TaskRecipe:
    """Return the task with its data and the user's own modules, or else the recipe that loads it there."""
    own = _users_modules(Path(recipe.source.rpartition(":")[0]).parent.resolve())
    for module in own:
        ray.cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(ray.cloudpickle.dumps(task))
    except Exception as error:
        if recipe.source:
            return recipe
        raise BadInput(
            f"The task cannot be sent to Ray's workers ({error}). Give it as file.py:name."
        ) from error
    finally:
        for module in own:
            ray.cloudpickle.unregister_pickle_by_value(module)


def _users_modules(folder: Path) -> list[ModuleType]:
    """Return the modules in the task's folder that are not installed there."""
    found = []
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        ours = name.partition(".")[0] in ("handofftax", "__main__") or name != getattr(module, "__name__", "")
        installed = "site-packages" in file.parts or file.is_relative_to(Path(logging.__file__).parents[1])
        if file.suffix == ".py" and file.is_relative_to(folder) and not (ours or installed):
            found.append(module)
    return found
