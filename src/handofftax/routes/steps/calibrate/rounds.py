"""Calibration in rounds. Each is stored before it runs, so that resuming makes the same choices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from handofftax.advice.bill import NO_CACHE, USUAL_CACHE, Tariff
from handofftax.core.budget import Budget
from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.policy import Assignment
from handofftax.core.threads import in_background
from handofftax.measuring.episodes import calibration_episodes
from handofftax.routes.steps.calibrate.outlines import (
    outline_runs,
    outline_task,
    stored_outlines,
    task_outlines,
)
from handofftax.routes.steps.calibrate.schedule import CalibrationState, Schedule
from handofftax.study.budget import GUESSED_TOKENS_PER_SECOND, tokens_left
from handofftax.study.configuration import CalibrationRequest, Configuration
from handofftax.study.dry_run import DryRun, detectable_difference, expected_outlay, guess_sizes
from handofftax.study.observations import Columns, Observations
from handofftax.study.session import JobSetup, Session
from handofftax.study.store import CALIBRATION, Study

_SCHEDULE_VERSION = 2
_TYPICAL_STEP_FAILURE = 0.05


@dataclass(frozen=True)
class Calibration:
    rounds: int
    budget_reached: bool


def observe(study: Study, configuration: Configuration, check: str | None) -> Observations:
    """Return calibration's grades under `check`, or under the grader's own first check."""
    names = study.grades(configuration.name).check_names()
    if check is not None and names and check not in names:
        raise BadInput(f"This task has no check {check!r}. It has: {', '.join(names)}.")
    configuration.require_step_check(check)
    observations = study.observations(configuration.name, check or next(iter(names), "answer"))
    stored = {name: study.all(f"{configuration.name}/{CALIBRATION}/{name}") for name in ("round", "schedule")}
    return replace(
        observations.of_the_latest_model(),
        compares_cuts=bool(stored["schedule"]) or not stored["round"],
        window=_window(configuration, observations.window),
        independent=bool(configuration.aim and configuration.aim.independent),
        depth=configuration.aim.depth if configuration.aim else None,
        outlines=stored_outlines(study, configuration.name),
    )


def require_one_model(observations: Observations) -> None:
    """Raise an error if the served model changed, and no run was made wholly after the change."""
    if observations.last_stale_run is not None and not len(observations.steps):
        raise CannotFinish(
            f"The server answered as several models ({', '.join(filter(None, observations.served_by))}), and "
            "no run has been made since the last change. Name one fixed version with --model, or measure "
            "again with a larger budget.",
            "too_little_data",
        )


def _tokens_of(observations: Observations) -> int:
    both = (observations.steps, observations.notes)
    return sum(int(calls.load.sum() + calls.output_tokens.sum()) for calls in both)


def _window(configuration: Configuration, met: int | None = None) -> int | None:
    stated = (configuration.settings.model.window, configuration.info.window if configuration.info else None)
    return min((size for size in (met, *stated) if size is not None), default=None)


def schedule_for(aim: CalibrationRequest) -> Schedule:
    if aim.method == "paper":
        from handofftax.routes.steps.calibrate.paired import next_round
    else:
        from handofftax.routes.steps.calibrate.adaptive import next_round
    return next_round


def fixed_schedule(assignments: Sequence[Assignment]) -> Schedule:
    return lambda _, state: list(assignments) if state.round == 0 else []


async def calibrate(session: Session, aim: CalibrationRequest, schedule: Schedule) -> Calibration:
    study, setup, ceiling = session.study, session.setup, session.ceiling
    kind = f"{session.configuration.name}/{session.job}/round"
    rounds = [msgspec.convert(stored, list[Assignment]) for stored in study.all(kind).values()]
    index_of = calibration_episodes(setup.task, setup.configuration.recipe.seed)
    first_state = _first_state(setup, aim)
    at_start = ceiling.spent

    async def run(assignments: Sequence[Assignment]) -> bool:
        runs = [msgspec.structs.replace(each, episode=index_of(each.episode)) for each in assignments]
        finished = await session.run(runs)
        outline_runs(session, runs, aim.depth)
        return finished

    def episode_of(number: int) -> int:
        return index_of(number) % setup.task.size if setup.task.size else number

    outline_task(session)
    if rounds:
        setup.progress.stage("Resuming")
        if not await run([assignment for stored in rounds for assignment in stored]):
            return Calibration(len(rounds), budget_reached=True)
    was_emptied = False
    while True:
        observations = observe(study, session.configuration, aim.check)
        if was_emptied:
            require_one_model(observations)
        was_emptied = observations.last_stale_run is not None and not len(observations.steps)
        if len(observations.steps) and (observations.steps.failed < 0).all():
            raise BadInput(
                "No step was graded, so nothing can be measured. Give the steps a target or a grade."
            )
        spent = ceiling.spent
        rate = (spent.tokens - at_start.tokens) / ceiling.elapsed if spent.calls > at_start.calls else None
        caches, in_money = (
            2 * spent.cached_tokens > spent.prompt_tokens,
            bool(ceiling.budget.usd and spent.usd),
        )
        state = replace(
            first_state,
            round=len(rounds),
            tokens_spent=spent.tokens if observations.last_stale_run is None else _tokens_of(observations),
            tokens_left=tokens_left(ceiling.budget, spent, ceiling.prices, ceiling.elapsed, rate),
            next_episode=1 + max((each.episode for stored in rounds for each in stored), default=-1),
            prefix_reuse=float(ceiling.budget.seconds is not None and caches),
            tariff=Tariff.of(ceiling.prices, USUAL_CACHE if caches else NO_CACHE) if in_money else None,
            episode_of=episode_of,
        )
        assignments = await in_background(schedule, observations, state)
        if not assignments:
            return Calibration(len(rounds), budget_reached=(ceiling.share_used or 0) > 0.9)
        rounds.append(assignments)
        study.put(f"{session.configuration.name}/{session.job}/schedule", "version", _SCHEDULE_VERSION)
        study.put(kind, str(len(rounds)), assignments)
        setup.progress.stage(f"Round {len(rounds)}")
        if not await run(assignments):
            return Calibration(len(rounds), budget_reached=True)


def _first_state(setup: JobSetup, aim: CalibrationRequest) -> CalibrationState:
    sizes = guess_sizes(setup.task)
    return CalibrationState(
        round=0,
        depth=aim.depth,
        max_depth=setup.task.max_depth,
        objective=aim.objective,
        note_tokens=aim.note_tokens,
        chunks=aim.chunks,
        within=aim.within,
        tokens_spent=0,
        tokens_left=0,
        next_episode=0,
        base_tokens=sizes.base_tokens,
        step_tokens=sizes.step_tokens,
        template=aim.template,
        seed=setup.configuration.recipe.seed,
    )


def dry_run(
    setup: JobSetup, aim: CalibrationRequest, schedule: Schedule, budget: Budget, spent: Spent
) -> DryRun:
    """Estimate a preset's whole cost, or what a schedule would buy with the rest of the budget."""
    task, prices, sizes = setup.task, setup.configuration.prices, guess_sizes(setup.task)
    left = tokens_left(budget, spent, prices)
    state = replace(_first_state(setup, aim), tokens_left=left, tokens_spent=spent.tokens)
    nothing = Observations(
        steps=Columns.empty(),
        notes=Columns.empty(),
        independent=aim.independent,
        window=_window(setup.configuration),
        depth=aim.depth,
        outlines=task_outlines(task),
    )
    if aim.preset is not None:
        remark = "The whole protocol. A model that reasons will write more than this."
    elif budget.seconds is not None:
        remark = f"A guess at {GUESSED_TOKENS_PER_SECOND:,} tokens a second: the speed is not known yet."
    else:
        remark = (
            f"That is the whole budget of {budget}, and it may stop sooner. The number of calls depends on "
            "what is found, and may be half or twice that."
        )
    if aim.preset is None and aim.method != "paper":
        from handofftax.routes.steps.calibrate.adaptive.preview import preview

        usd = None if budget.usd is None else max(budget.usd - (spent.usd or 0), 0)
        outlay = preview(nothing, replace(state, output_tokens=sizes.output_tokens), prices, usd)
        return replace(outlay, remark=f"{remark} {outlay.remark}".strip())

    # These schedules' first rounds are like their later ones.
    outlay = expected_outlay(schedule(nothing, state), task, sizes, prices)
    scale = left / outlay.tokens if aim.preset is None and outlay.tokens else 1.0
    calls = round(outlay.calls * scale)
    return DryRun(
        calls=calls,
        prompt_tokens=int(outlay.prompt_tokens * scale),
        output_tokens=int(outlay.output_tokens * scale),
        usd=None if outlay.usd is None else min(outlay.usd * scale, budget.usd or float("inf")),
        detectable=detectable_difference(_TYPICAL_STEP_FAILURE, (calls + spent.calls) / 2),
        detectable_in="step failure between two designs, where about one step in twenty fails",
        remark=remark,
    )
