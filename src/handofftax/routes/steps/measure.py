"""Calibrating a model on a task, into a study."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from msgspec import structs

from handofftax.advice.planning.joint import make_plan
from handofftax.core import handoff
from handofftax.core.budget import Budget
from handofftax.core.display import Displayable
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.policy import Assignment, Policy
from handofftax.core.secrets import hide_json
from handofftax.measuring.curves import keep_goal
from handofftax.measuring.loop import run_job
from handofftax.measuring.notices import calibration_notices
from handofftax.measuring.probe.measure import measure_probe
from handofftax.measuring.probe.options import ProbeOptions
from handofftax.measuring.results import Measurement
from handofftax.measuring.setup import (
    default_budget,
    model_names,
    setup_to_measure,
    spent_so_far,
    study_folder,
)
from handofftax.options.shared import ChoiceOptions, PlanOptions
from handofftax.routes.steps.branch_rounds import with_branch_runs
from handofftax.routes.steps.calibrate.rounds import (
    Calibration,
    calibrate,
    dry_run,
    fixed_schedule,
    observe,
    schedule_for,
)
from handofftax.routes.steps.evidence import curve_of
from handofftax.routes.steps.options import CalibrationOptions, MeasureOptions
from handofftax.study.configuration import CalibrationRequest
from handofftax.study.dry_run import DryRun
from handofftax.study.session import JobSetup, Session
from handofftax.study.store import CALIBRATION, Study
from handofftax.tasks.base import Task

_NEVER_STORED = ("header", "proxy", "base_url", "progress", "dry_run", "study", "ray")


class FixedDesign(Protocol):
    """A calibration whose runs are all set beforehand, as those of the paper's own protocol are."""

    @property
    def assignments(self) -> Sequence[Assignment]: ...

    def analyse(self, study: Study, config: str) -> Displayable: ...


def measure_task(options: CalibrationOptions) -> Measurement | DryRun:
    if isinstance(options, MeasureOptions):
        if options.probe is not None:
            return measure_probe(options.narrowed(ProbeOptions, "a probe"), _planned)
        options.refuse(("problems", "samples", "levels"), "{} sizes a --probe. Name one.")
        options.refuse(["episodes"], "{} sizes a --preset. Calibration itself is sized by --budget.")
    return calibrate_task(options)


def _planned(study: Study, config: str) -> Policy | None:
    try:
        curve = curve_of(study, PlanOptions.parse(config=config))
    except CannotFinish:
        return None
    return make_plan(curve.profile, curve.goal, brief=True).policy


def calibrate_task(
    options: CalibrationOptions, preset: str | None = None, protocol: FixedDesign | None = None
) -> Measurement | DryRun:
    if len(model_names(options)) > 1:
        raise BadInput(
            "Several models are compared only on records, with a --target. To compare them on this task, "
            "give each its own `advise`, and then both studies to one `plan`. They also make an ensemble for "
            "--probe samples."
        )
    setup = setup_to_measure(options.task, options)
    aim = _aim(setup, options, preset)
    setup = replace(setup, configuration=structs.replace(setup.configuration, aim=aim))
    schedule = fixed_schedule(protocol.assignments) if protocol else schedule_for(aim)
    if not protocol and aim.method == "posterior":
        schedule = with_branch_runs(schedule)
    folder, budget = study_folder(setup, options, preset), options.budget or Budget()
    if budget == Budget() and not protocol:
        budget = default_budget(setup, dry_run=options.dry_run)
    if options.dry_run:
        setup.known_models([aim.template.note_model])
        outlay = dry_run(setup, aim, schedule, budget, spent_so_far(folder, setup, CALIBRATION))
        what = f"It would measure {setup.configuration.settings.model.name} on the task {setup.task.name!r}."
        return replace(outlay, remark=f"{what} {outlay.remark}".rstrip())

    async def looking_first(session: Session) -> Calibration:
        session.grading_check.aim_at(options.target if isinstance(options, ChoiceOptions) else None)
        return await calibrate(session, aim, schedule)

    setup.require_ready(budget, [aim.template.note_model])
    with Study.open(folder, write=True) as study:
        study.add_evidence("steps")
        session, calibration = run_job(study, setup, CALIBRATION, budget, options.progress, looking_first)
        measured = session.configuration
        keep_goal(study, measured.name, options)
        return Measurement(
            study=study.folder,
            config=measured.name,
            rounds=calibration.rounds,
            budget=str(budget),
            budget_reached=calibration.budget_reached,
            spent=study.spent(measured.name),
            warnings=tuple(calibration_notices(study, measured, observe(study, measured, aim.check))),
            analysis=protocol.analyse(study, measured.name) if protocol else None,
        )


def _aim(setup: JobSetup, options: CalibrationOptions, preset: str | None) -> CalibrationRequest:
    task, shape = setup.task, options.note_shape()
    shape["note_prompt"] = _note_prompt(task, shape.get("note_prompt"))
    if options.within is not None and options.method == "paper":
        raise BadInput("--within steers the default method. The paper's is sized by --budget alone.")
    return CalibrationRequest(
        depth=options.depth or task.max_depth or task.depth,
        objective=options.objective or task.objective,
        check=setup.check,
        note_tokens=options.note_tokens or task.note_tokens,
        chunks=options.chunk,
        within=options.within / 100 if options.within is not None else None,
        method=options.method or "posterior",
        template=Policy(**shape),
        independent=task.independent,
        preset=preset,
        command=_command(setup, options),
    )


def _note_prompt(task: Task, prompt: str | None) -> str | None:
    """Return the note prompt for the policy.

    Where every episode's note must carry the same things, it says so too, for use elsewhere.
    """
    carried = {task.episode(index, task.depth).note for index in range(task.size or 3)}
    carry = carried.pop() if len(carried) == 1 else None
    return handoff.request_template(carry=carry, prompt=prompt) if carry else prompt


def _command(setup: JobSetup, options: CalibrationOptions) -> str:
    """Return the command that measures this again, less anything that could hold a key."""
    source = setup.configuration.recipe.source or setup.task.name
    task = os.path.relpath(source) if Path(source).is_absolute() else source
    options = MeasureOptions.of(options)
    stored = options.changed(**dict.fromkeys(_NEVER_STORED)).changed(base_url=setup.configuration.base_urls)
    if options.extra_body:
        stored = stored.changed(extra_body=hide_json(options.extra_body))
    if callable(options.grader):
        stored = stored.changed(grader=setup.configuration.recipe.grader)
    return shlex.join(["handofftax", "measure", task, *stored.words()])
