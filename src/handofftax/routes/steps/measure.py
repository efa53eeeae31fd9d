"""`measure`: calibrate into a study."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from handofftax.core import handoff
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.core.secrets import hide_json
from handofftax.measuring.loop import run_job
from handofftax.measuring.notices import calibration_notices
from handofftax.measuring.results import DryRun, Measurement
from handofftax.measuring.setup import (
    default_budget,
    model_names,
    setup_to_measure,
    spent_so_far,
    study_folder,
    task_options,
)
from handofftax.options.declaring import public
from handofftax.options.shared import MeasureOptions
from handofftax.routes.steps.calibrate.rounds import calibrate, dry_run, fixed_schedule, observe, schedule_for
from handofftax.routes.transcripts.measure import (
    ONLY_FOR_TRANSCRIPTS,
    advise_on_transcripts,
    transcripts_named,
)
from handofftax.study.budget import Budget
from handofftax.study.configuration import Aim
from handofftax.study.session import Setup
from handofftax.study.store import CALIBRATION, DEFAULT_CONFIG, Study
from handofftax.tasks.base import Task

_NEVER_STORED = ("header", "proxy", "base_url", "progress", "dry_run", "study", "ray")


def measure_with(options: MeasureOptions) -> Measurement | DryRun:
    """Calibrate a model on a task. The same call again resumes; a larger `budget` adds to the study.

    A `probe` measures votes (`samples`), `thinking`, a `verifier` or a `batch` in place of the curve and
    the tax, on `problems` steps. `levels` are the amounts of thinking, or the batch sizes, to try.
    """
    if paths := transcripts_named(options):
        return _of_transcripts(paths, options)
    options.refuse(ONLY_FOR_TRANSCRIPTS, "{} is for transcripts, and this is a task.")
    if options.probe is not None:
        from handofftax.measuring.probe.measure import measure_probe

        return measure_probe(options.probe, options)
    options.refuse(("problems", "samples", "levels"), "{} sizes a --probe. Name one.")
    task, protocol = options.task, None
    if options.preset is not None:
        from handofftax.paper import presets

        task = task or "ledger"
        protocol = presets.preset(str(task), task_options(options), options.episodes)
        defaults = {"method": "paper", "depth": protocol.depth, "note_tokens": protocol.note_tokens}
        unstated = {
            name: value for name, value in (defaults | protocol.options).items() if name not in options.given
        }
        options = options.changed(**unstated, set=protocol.task_options)
    elif options.episodes is not None:
        raise BadInput("--episodes sizes a --preset. Calibration itself is sized by --budget.")
    if len(model_names(options)) > 1:
        raise BadInput(
            "Several models make an ensemble for --probe samples. To compare models, measure each."
        )

    setup = setup_to_measure(task, options)
    aim = _aim(setup, options)
    setup = replace(setup, configuration=structs.replace(setup.configuration, aim=aim))
    schedule = fixed_schedule(protocol.assignments) if protocol else schedule_for(aim)
    folder, budget = study_folder(setup, options, options.preset), options.budget or Budget()
    if budget == Budget() and not protocol:
        budget = default_budget(setup, dry_run=options.dry_run)
    if options.dry_run:
        setup.known_models([aim.template.note_model])
        return dry_run(setup, aim, schedule, budget, spent_so_far(folder, setup, CALIBRATION))

    setup.require_ready(budget, [aim.template.note_model])
    with Study.open(folder, write=True) as study:
        session, calibration = run_job(
            study, setup, CALIBRATION, budget, options.progress, lambda own: calibrate(own, aim, schedule)
        )
        measured = session.configuration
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


measure = public(MeasureOptions, measure_with)


def _of_transcripts(paths: list[str], options: MeasureOptions) -> Measurement | DryRun:
    if not options.model:
        raise BadInput("Transcripts are measured by replaying them to a --model. `advise` needs none.")
    if isinstance(advice := advise_on_transcripts(paths, options), DryRun):
        return advice
    return Measurement(
        study=Path(str(advice.study)),
        config=DEFAULT_CONFIG,
        rounds=1,
        budget=str(options.budget or "the default"),
        budget_reached=advice.warns("budget"),
        spent=advice.spent,
        warnings=tuple(advice.warnings),
        analysis=advice,
    )


def _aim(setup: Setup, options: MeasureOptions) -> Aim:
    task, shape = setup.task, options.note_shape()
    shape["note_prompt"] = _note_prompt(task, shape.get("note_prompt"))
    if options.within is not None and options.method == "paper":
        raise BadInput("--within steers the default method. The paper's is sized by --budget alone.")
    return Aim(
        depth=options.depth or task.max_depth or task.depth,
        objective=options.objective or task.objective,
        check=setup.check,
        note_tokens=options.note_tokens or task.note_tokens,
        chunks=options.chunk,
        within=options.within / 100 if options.within is not None else None,
        method=options.method or "posterior",
        template=Policy(**shape),
        independent=task.independent,
        preset=options.preset,
        command=_command(setup, options),
    )


def _note_prompt(task: Task, prompt: str | None) -> str | None:
    """Where every episode's note must carry the same things, the policy says so too, for use elsewhere."""
    carried = {task.episode(index, task.depth).note for index in range(task.size or 3)}
    carry = carried.pop() if len(carried) == 1 else None
    return handoff.request_template(carry=carry, prompt=prompt) if carry else prompt


def _command(setup: Setup, options: MeasureOptions) -> str:
    """The command that measures this again, less anything that could hold a key."""
    source = setup.configuration.recipe.source or setup.task.name
    task = os.path.relpath(source) if Path(source).is_absolute() else source
    stored = options.changed(**dict.fromkeys(_NEVER_STORED)).changed(base_url=setup.configuration.base_urls)
    if options.extra_body:
        stored = stored.changed(extra_body=hide_json(options.extra_body))
    if callable(options.grader):
        stored = stored.changed(grader=setup.configuration.recipe.grader)
    return shlex.join(["handofftax", "measure", task, *stored.words()])
