"""`measure`: calibrate into a study."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from msgspec import structs

from handofftax.app.api.loop import run_sync
from handofftax.app.api.options import Counts, MeasureOptions, checked, counts, texts
from handofftax.app.api.setup import Options, budget_of, make_setup, model_names, study_folder, task_options
from handofftax.app.report.progress import shown_progress
from handofftax.core import handoff
from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.jobs.budget import DEFAULT_BUDGET, QUICK_BUDGET, Budget
from handofftax.jobs.calibrate.rounds import calibrate, dry_run, fixed_schedule, observe, schedule_for
from handofftax.jobs.calibrate.schedule import Schedule
from handofftax.jobs.configuration import Aim
from handofftax.jobs.notices import calibration_notices
from handofftax.jobs.results import DryRun, Measurement
from handofftax.jobs.session import Setup, open_session
from handofftax.jobs.study import CALIBRATION, Study
from handofftax.tasks.base import Task
from handofftax.tasks.loading import TaskSource

_NEVER_STORED = ("header", "proxy", "base_url", "progress", "dry_run", "study", "ray")


def measure(
    task: TaskSource | None = None,
    *,
    preset: str | None = None,
    episodes: int | None = None,
    probe: str | None = None,
    problems: int | None = None,
    samples: int | None = None,
    levels: Counts | None = None,
    **options: Unpack[MeasureOptions],
) -> Measurement | DryRun:
    """Calibrate a model on a task. The same call again resumes; a larger `budget` adds to the study.

    A `probe` measures votes (`samples`), `thinking`, a `verifier` or a `batch` in place of the curve and
    the tax, on `problems` steps. `levels` are the amounts of thinking, or the batch sizes, to try.
    """
    given = checked(options, MeasureOptions.__annotations__, preset=preset, episodes=episodes)
    if probe is not None:
        from handofftax.app.api.probe import measure_probe

        return measure_probe(task, probe, given, problems=problems, samples=samples, levels=levels)
    if (problems, samples, levels) != (None, None, None):
        raise BadInput("--problems, --samples and --levels size a --probe. Name one.")
    protocol = None
    if preset is not None:
        from handofftax.app.paper import presets

        if preset != "paper":
            raise BadInput(f"There is no preset {preset!r}. The only one is 'paper'.")
        task = task or "ledger"
        protocol = presets.preset(str(task), task_options(given), episodes)
        defaults = {"method": "paper", "depth": protocol.depth, "note_tokens": protocol.note_tokens}
        given = {**defaults, **protocol.options, **given, "set": protocol.task_options}
    elif episodes is not None:
        raise BadInput("--episodes sizes a --preset. Calibration itself is sized by --budget.")
    if len(model_names(given)) > 1:
        raise BadInput(
            "Several models make an ensemble for --probe samples. To compare models, measure each."
        )

    setup = make_setup(task, given)
    if not setup.task.labelled:
        raise BadInput(f"{setup.task.name} has no targets, so nothing can be measured. `run` needs none.")
    aim = _aim(setup, given)
    setup = replace(setup, configuration=structs.replace(setup.configuration, aim=aim))
    schedule = fixed_schedule(protocol.assignments) if protocol else schedule_for(aim)
    folder, budget = study_folder(setup, given), budget_of(given)
    if budget == Budget() and not protocol and (given.get("dry_run") or not setup.is_remote):
        is_slow = setup.configuration.settings.model.name.startswith("local/") or setup.task.name == "rooms"
        budget = QUICK_BUDGET if is_slow and not setup.configuration.simulated else DEFAULT_BUDGET
    if given.get("dry_run"):
        return dry_run(setup, aim, schedule, budget, _spent_so_far(folder, setup))

    setup.require_ready(budget, [aim.template.note_model])
    with Study.open(folder, write=True) as study:
        with shown_progress(given.get("progress", False)) as progress:
            measurement = run_sync(_measure(study, replace(setup, progress=progress), aim, schedule, budget))
        if protocol is None:
            return measurement
        return replace(measurement, analysis=protocol.analyse(study, setup.configuration.name))


async def _measure(study: Study, setup: Setup, aim: Aim, schedule: Schedule, budget: Budget) -> Measurement:
    async with open_session(study, setup, CALIBRATION, budget) as session:
        calibration = await calibrate(session, aim, schedule)
    configuration = session.configuration
    return Measurement(
        study=study.folder,
        config=configuration.name,
        rounds=calibration.rounds,
        budget=str(budget),
        budget_reached=calibration.budget_reached,
        spent=study.spent(configuration.name),
        warnings=tuple(calibration_notices(study, configuration, observe(study, configuration, aim.check))),
    )


def _aim(setup: Setup, options: Options) -> Aim:
    task = setup.task
    setup.configuration.require_step_check(setup.check)
    if "within" in options and options.get("method") == "paper":
        raise BadInput("--within steers the default method. The paper's is sized by --budget alone.")
    return Aim(
        depth=options.get("depth", task.depth),
        objective=options.get("objective", task.objective),
        check=setup.check,
        note_tokens=counts("note_tokens", options.get("note_tokens"), 0) or task.note_tokens,
        chunks=counts("chunk", options.get("chunk"), 1),
        within=options["within"] / 100 if "within" in options else None,
        method=options.get("method", "posterior"),
        template=Policy(
            note_prompt=_note_prompt(task, options.get("note_prompt")),
            note_model=options.get("note_model"),
            keep_recent=options.get("keep_recent", 0),
        ),
        independent=task.independent,
        preset=options.get("preset"),
        command=_command(setup, options),
    )


def _note_prompt(task: Task, prompt: str | None) -> str | None:
    """Where every episode's note must carry the same things, the policy says so too, for use elsewhere."""
    carried = {task.episode(index, task.depth).note for index in range(task.size or 3)}
    carry = carried.pop() if len(carried) == 1 else None
    return handoff.request_template(carry=carry, prompt=prompt) if carry else prompt


def _command(setup: Setup, options: Options) -> str:
    """The command that measures this again, less anything that could hold a key."""
    source = setup.configuration.recipe.source or setup.task.name
    words = ["handofftax", "measure", os.path.relpath(source) if Path(source).is_absolute() else source]
    for name, value in {**options, "urls": setup.configuration.base_urls}.items():
        if name not in _NEVER_STORED:
            for each in _as_typed(name, value):
                words += ["--base-url" if name == "urls" else f"--{name.replace('_', '-')}", each]
    return shlex.join(words)


def _as_typed(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        return (
            tuple(f"{k}={json.dumps(v)}" for k, v in value.items()) if name == "set" else (json.dumps(value),)
        )
    if isinstance(value, list | tuple):
        return (",".join(map(str, value)),) if name in ("chunk", "note_tokens") else texts(value)
    return (str(value),)


def _spent_so_far(folder: Path, setup: Setup) -> Spent:
    if not Study.exists(folder):
        return Spent()
    with Study.open(folder) as study:
        return study.spent(setup.configuration.name)
