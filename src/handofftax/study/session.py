"""One job at work: `memo(budget(retry(model)))`, and the episodes that run on it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec.structs import replace

from handofftax import models
from handofftax.core.budget import Budget
from handofftax.core.calls import (
    Connection,
    Fault,
    GradedCall,
    Model,
    ModelInfo,
    ModelSettings,
    Reply,
    Request,
)
from handofftax.core.errors import BadInput
from handofftax.core.garbage import collected_after
from handofftax.core.handoff.engine import ENGINE_VERSION
from handofftax.core.policy import Assignment
from handofftax.core.prices import Prices, lookup
from handofftax.core.progress import SILENT, Progress
from handofftax.models.address import IN_PROCESS, split_name
from handofftax.study.budget import Ceiling, Overbilling
from handofftax.study.configuration import Configuration, register, stored_configurations
from handofftax.study.dry_run import expected_outlay, guess_sizes
from handofftax.study.grades import GradeLog
from handofftax.study.grading_check import GradingCheck, make_way
from handofftax.study.memo import Memo
from handofftax.study.runner import Executor, Run, in_sequence
from handofftax.study.server import has_moved, require_same_model, require_same_weights, servers_of
from handofftax.study.store import CALIBRATION, OVERBILLING, Study
from handofftax.study.trust import trust
from handofftax.tasks.agent.conversation import CallSettings
from handofftax.tasks.base import Task
from handofftax.tasks.loading import is_code

if TYPE_CHECKING:
    from handofftax.study.cluster import Cluster

T = TypeVar("T")

_SECONDS_BETWEEN_UPDATES = 0.1
_SIMULATED_EPISODES_PER_WORKER = 8
_WAVE_MARGIN = 6
_GRADES_PER_WRITE = 64


def may_cost_money(settings: ModelSettings, connection: Connection, prices: Prices | None) -> bool:
    """Return whether calls may cost money.

    A model with a price may be a paid one behind a gateway on this machine.
    """
    is_served = split_name(settings.name)[0] not in IN_PROCESS
    return is_served and (prices is not None or models.is_remote(settings, connection))


@dataclass(frozen=True, kw_only=True)
class JobSetup:
    """The task, the model and the connection that a job runs on."""

    configuration: Configuration
    task: Task
    connection: Connection = field(default_factory=Connection)
    check: str | None = None
    progress: Progress = SILENT
    ray: str | None = None
    checks_grading: bool = False
    """Whether to stop if the first replies nearly all fail."""
    any_server: bool = False
    """Whether to meet whatever model now stands behind the name, as a gate does."""
    guard: Callable[[Model], Model] = lambda model: model
    """Wraps the model before any reply is stored. A replay uses it to hide the secrets in replies."""

    def known_models(self, other_models: Iterable[str | None] = ()) -> list[str]:
        """Return every model of a job, and refuse a name that cannot work.

        A dry run needs no more, and no key.
        """
        own = self.configuration.settings.model.name
        judge = self.task.grader.judge if self.task.grader else None
        names = [own, *filter(None, (*other_models, judge))]
        for name in names:
            if name.startswith("sim/") != self.configuration.simulated:
                raise BadInput(f"{name} and {own} cannot share a study: only one is simulated.")
            if name.startswith("sim/"):
                _simulator(self.configuration, name)
            split_name(name)
        return names

    def require_ready(self, budget: Budget, other_models: Iterable[str | None] = ()) -> None:
        """Refuse what is sure to fail, before anything is written or sent."""
        settings = self.configuration.settings.model
        for name in self.known_models(other_models):
            own = (settings, self.connection)
            reached = own if name == settings.name else models.other_model(*own, name)
            models.check(*reached)
            if budget == Budget() and may_cost_money(*reached, self.prices_of(name)):
                raise BadInput(
                    f"Nothing is sent to {name} without a ceiling. Give a --budget, such as 10M (tokens) "
                    "or 5usd. --dry-run shows what it would buy.",
                    "no_budget",
                )
            if budget.usd is not None and self.prices_of(name) is None:
                raise BadInput(
                    f"The price of {name} is unknown, so a budget in money cannot be kept. Give --prices "
                    "IN,OUT in dollars per million tokens, or a budget in tokens.",
                    "unknown_price",
                )

    def prices_of(self, model: str | None) -> Prices | None:
        """Return a model's prices. One with no listed price is charged at the study's."""
        if model is None or model == self.configuration.settings.model.name:
            return self.configuration.prices
        return lookup(model, next(iter(self.configuration.base_urls), None)) or self.configuration.prices


@dataclass(kw_only=True)
class Session:
    study: Study
    setup: JobSetup
    configuration: Configuration
    job: str
    model: Model
    info: ModelInfo
    ceiling: Ceiling
    grades: GradeLog
    executor: Executor
    grading_check: GradingCheck
    cluster: Cluster | None = None
    steps_expected: int | None = None
    """Where a job knows its size, progress is by steps; otherwise it is by budget."""
    _steps_done: int = 0
    _shown_at: float = 0.0

    def begin(self, assignment: Assignment) -> int:
        """Begin a run, and return its number in the study."""
        run = Run.of(assignment, self.setup.task)
        return self.grades.begin(run.design, run.episode, assignment)

    async def run(self, assignments: Sequence[Assignment]) -> bool:
        """Run the assignments, and return whether all finished.

        What the budget cuts off is resumed by running it again.
        """
        # Numbered before any starts, so that the order of the grades owes nothing to timing.
        numbers = {assignment: self.begin(assignment) for assignment in assignments}
        finished = True

        async def run_group(group: list[Run]) -> None:
            nonlocal finished
            for run in group:
                if not await self._run_one(run, numbers[run.assignment]):
                    finished = False
                    return

        for wave in self._waves(in_sequence(Run.of(each, self.setup.task) for each in assignments)):
            await self.for_each(wave, run_group)
        self.study.commit()
        return finished

    async def for_each(self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        """Work on as many items at once as the model can usefully take.

        The first error stops the rest, and is raised as it is.
        """
        waiting = iter(items)

        async def worker() -> None:
            for item in waiting:
                await work(item)

        workers = [asyncio.create_task(worker()) for _ in range(self._width())]
        try:
            await asyncio.gather(*workers)
        finally:
            for task in workers:
                task.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    def _width(self) -> int:
        if self.cluster is None:
            return self.info.concurrency
        per_worker = _SIMULATED_EPISODES_PER_WORKER if self.configuration.simulated else 1
        return max(self.info.concurrency, per_worker * self.cluster.pool.size)

    def _waves(self, groups: list[list[Run]]) -> Iterator[list[list[Run]]]:
        """Yield the groups that may run together.

        A simulation must not depend on timing, as it would if the budget ran out on several episodes at once.
        So on a cluster, groups go together only while all are sure to fit.
        """
        budget, task = self.ceiling.budget, self.setup.task
        limit = budget.tokens or budget.usd
        if not (self.cluster and self.configuration.simulated and limit):
            yield groups
            return
        sizes, need = guess_sizes(task), 0.0
        wave: list[list[Run]] = []
        for group in groups:
            outlay = expected_outlay([run.assignment for run in group], task, sizes, self.ceiling.prices)
            cost = outlay.tokens if budget.tokens else outlay.usd or 0.0
            if wave and _WAVE_MARGIN * (need + cost) > limit * (1 - (self.ceiling.share_used or 0)):
                yield wave
                wave, need = [], 0.0
            wave.append(group)
            need += cost
        yield wave

    async def _run_one(self, run: Run, number: int) -> bool:
        # Written in bulk, which is cheaper. Were they lost, replaying the stored calls would give them again.
        graded: list[GradedCall] = []
        branches: list[str | None] = []

        def write() -> None:
            for call in graded:
                self.grades.record(number, call)
            graded.clear()

        def record(call: GradedCall) -> None:
            graded.append(call)
            if call.kind == "step":
                branches.append(call.branch)
            if len(graded) == _GRADES_PER_WRITE:
                write()
            self.grading_check.see(call)
            self.advance(call.kind == "step")

        execute = partial(self.cluster.run, self.executor) if self.cluster else self.executor
        try:
            ending = await execute(run, self.model, record)
        finally:
            write()
        self.grades.end(number, ending)
        if self.job == CALIBRATION and run.trunk is None:
            self.study.put_branches(self.configuration.name, run.episode, branches)
        return ending is not None

    def advance(self, steps: int = 1) -> None:
        self._steps_done += steps
        if (now := time.monotonic()) - self._shown_at >= _SECONDS_BETWEEN_UPDATES:
            self._shown_at = now
            by_steps = self._steps_done / self.steps_expected if self.steps_expected else None
            shares = [share for share in (by_steps, self.ceiling.share_used) if share is not None]
            self.setup.progress.advance(max(shares, default=None), self.ceiling.spent)


@asynccontextmanager
async def open_session(study: Study, setup: JobSetup, job: str, budget: Budget) -> AsyncIterator[Session]:
    """Open a session for one job: a calibration, trial or run. Each has its own calls, and its own budget."""
    make_way(study, setup.configuration)
    _require_this_engine(study, setup.configuration.name, job)
    servers = servers_of(setup.configuration.settings.model.name, setup.connection)
    wanted = replace(setup.configuration, servers=servers, folder=str(study.folder.resolve()))
    stored = stored_configurations(study).get(wanted.name) if study.has_calls(wanted.name) else None
    is_comparable = stored and stored.settings.model.name == wanted.settings.model.name
    moved = (
        stored
        if stored and is_comparable and not setup.any_server and has_moved(study, stored, servers)
        else None
    )
    # The study keeps its earlier address until the server at the new one is known to be the same.
    kept = stored if stored and (moved or setup.any_server) else wanted
    configuration = register(study, replace(wanted, servers=kept.servers, base_urls=kept.base_urls))
    for named in (*filter(is_code, (wanted.recipe.source, wanted.recipe.grader or "")), *wanted.base_urls):
        trust(study.folder, named)
    grading_check = GradingCheck(
        study,
        configuration.name,
        setup.check,
        wanted=setup.checks_grading,
        independent=setup.task.independent,
    )
    settings = configuration.settings
    calls = study.calls(configuration.name, job)

    def on_fault(request: Request, fault: Fault) -> None:
        calls.count_fault(request, fault)
        ceiling.count_fault(request, fault)

    async with AsyncExitStack() as stack:
        # A collection stalls every call in flight, and by default there is one every few calls.
        stack.enter_context(collected_after())
        cluster = None
        if setup.ray:
            from handofftax.study.cluster import open_cluster

            joining = open_cluster(setup.ray, setup.task, configuration.recipe, setup.progress)
            cluster = await stack.enter_async_context(joining)
        if configuration.simulated:
            model, info = _simulators(configuration)
        else:
            settled = configuration.info.settled if configuration.info else None
            local = cluster.open_embedded if cluster else None
            opening = models.open_model(
                settings.model, setup.connection, setup.progress, on_fault, local, settled
            )
            model, info = await stack.enter_async_context(opening)
        if stored and setup.any_server:
            info = replace(info, weights=stored.info.weights if stored.info else "")
        elif stored:
            require_same_weights(study, stored, info)
        configuration = register(study, replace(configuration, info=info))
        document = (OVERBILLING, f"{configuration.name}/{job}")
        over = msgspec.convert(study.get(*document) or {}, Overbilling)
        spent = study.spent(configuration.name, job)
        ceiling = Ceiling(
            setup.guard(model), budget, spent, setup.prices_of, over, partial(study.put, *document)
        )
        stack.enter_context(grading_check.stopping())
        try:
            if moved:
                await require_same_model(study, moved, ceiling.ask_without_storing)
                configuration = replace(configuration, servers=servers, base_urls=wanted.base_urls)
            call_settings = CallSettings(
                max_output_tokens=settings.max_output_tokens,
                raises_cap=configuration.raises_cap,
                # Calibration is there to find the window, so its runs end at it.
                skips_oversize=setup.task.independent and job != CALIBRATION,
                thinking_tokens=thinking if isinstance(thinking := settings.model.thinking, int) else 0,
                prefill=info.prefill,
                seed=settings.model.seed,
                concurrent=info.concurrency > 1,
                independent=setup.task.independent,
                votes_on_whole=_votes_on_whole(study, configuration.name, job, ceiling.spent.calls),
                check=setup.check or next(iter(setup.task.checks), "answer"),
            )
            yield Session(
                study=study,
                setup=setup,
                configuration=configuration,
                job=job,
                model=Memo(
                    grading_check.before(ceiling),
                    calls,
                    commit=study.commit,
                    cost=ceiling.cost,
                    free=configuration.simulated,
                ),
                info=info,
                grading_check=grading_check,
                ceiling=ceiling,
                cluster=cluster,
                grades=study.grades(configuration.name, job),
                executor=Executor(setup.task, call_settings),
            )
        finally:
            setup.progress.advance(None, ceiling.spent)
            # Refused parameters come to light on the way.
            register(study, replace(configuration, info=info))


def _require_this_engine(study: Study, config: str, job: str) -> None:
    """Stamp a new job with the engine's version. A job of another engine cannot be resumed."""
    name = f"{config}/{job}"
    if not study.spent(config, job).calls:
        study.put("engine", name, ENGINE_VERSION)
    elif study.get("engine", name) != ENGINE_VERSION:
        raise BadInput(
            f"This job of {study.folder} was begun by a version of handofftax that handed off in another "
            "way, so it cannot be resumed. `plan`, `report` and `export` still read it. To measure again, "
            "give another --study.",
            "other_engine",
        )


def _votes_on_whole(study: Study, config: str, job: str, calls: int) -> bool:
    """Return whether the job's votes compare whole answers. Those of older jobs compared first lines."""
    if not calls:
        study.put("whole votes", f"{config}/{job}", True)
    return bool(study.get("whole votes", f"{config}/{job}"))


def _simulator(configuration: Configuration, name: str) -> tuple[Model, ModelInfo]:
    from handofftax.models.simulator import open_simulator

    return open_simulator(replace(configuration.settings.model, name=name))


def _simulators(configuration: Configuration) -> tuple[Model, ModelInfo]:
    own, info = _simulator(configuration, configuration.settings.model.name)
    other = cache(partial(_simulator, configuration))

    async def model(request: Request) -> Reply:
        return await (own if request.model is None else other(request.model)[0])(request)

    return model, info
