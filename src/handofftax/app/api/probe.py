"""`measure --probe`: votes, thinking, a verifier or batches, measured into a study."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast, get_args

from msgspec import structs

from handofftax.app.api.loop import run_sync
from handofftax.app.api.options import Counts, count, counts
from handofftax.app.api.setup import Options, budget_of, make_setup, model_names, study_folder, thinking_level
from handofftax.app.api.sources import read_source
from handofftax.app.report.blocks import Block
from handofftax.app.report.progress import shown_progress
from handofftax.app.report.words import probe as probe_words
from handofftax.core.calls import Spent
from handofftax.core.display import Displayable
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.inference.plan import make_plan
from handofftax.inference.probes import Probe, ProbeName, Setting
from handofftax.jobs import probe as probing
from handofftax.jobs.budget import DEFAULT_BUDGET, QUICK_BUDGET, Budget
from handofftax.jobs.configuration import Aim, stored_configurations
from handofftax.jobs.results import DryRun, Measurement
from handofftax.jobs.session import Setup, open_session
from handofftax.jobs.study import Study
from handofftax.tasks.loading import TaskSource

USUAL_SAMPLES = 9
MOST_SAMPLES = 256
USUAL_PROBLEMS = 2_000
MANY_PROBLEMS = 20_000
"""For a job longer than the usual probe, or where a budget sets the size."""

_BATCH_SIZES = (2, 5, 10, 20, 50, 100)
_NOT_FOR_PROBES = ("preset", "episodes", "method", "ray", "within")


@dataclass(frozen=True)
class ProbeAnalysis(Displayable):
    probe: Probe

    def to_dict(self) -> dict[str, Any]:
        return self.probe.to_dict()

    def blocks(self) -> list[Block]:
        return probe_words.blocks(self.probe)


def measure_probe(
    task: TaskSource | None,
    name: str,
    options: Options,
    *,
    problems: int | None,
    samples: int | None,
    levels: Counts | None,
) -> Measurement | DryRun:
    models = model_names(options)
    _refuse_what_does_not_apply(name, options, models, samples, levels)
    setup = make_setup(task, options)
    if not setup.task.labelled:
        raise BadInput(f"{setup.task.name} has no targets, so nothing can be measured. `run` needs none.")
    setup.configuration.require_step_check(setup.check)
    if name == "batch" and not setup.task.independent:
        raise BadInput("--probe batch is for a file of flat records: this task's steps depend on each other.")

    folder = study_folder(setup, options)
    aim, setting = _setting(folder, setup, options)
    if aim is not None and aim.check and "check" not in options:
        setup = replace(setup, check=aim.check)
    depth = options.get("depth", aim.depth if aim else setup.task.depth)
    usual = MANY_PROBLEMS if "budget" in options or depth > USUAL_PROBLEMS else USUAL_PROBLEMS
    design = probing.Design(
        name=cast("ProbeName", name),
        setting=setting,
        problems=usual if problems is None else count("problems", problems, 2),
        depth=depth,
        objective=options.get("objective", aim.objective if aim else setup.task.objective),
        samples=_samples(samples, models),
        ensemble=models if len(models) > 1 else (),
        levels=_thinking_levels(levels, setup) if name == "thinking" else (),
        sizes=_batch_sizes(levels, setting.steps) if name == "batch" else (),
    )
    budget = default_budget(setup, options, (*setting.policy.other_models, *models))
    if options.get("dry_run"):
        return probing.dry_run(setup, design, budget, _spent(folder, setup, design.job))

    setup.require_ready(budget, [*setting.policy.other_models, *design.ensemble])
    with Study.open(folder, write=True) as study, shown_progress(options.get("progress", False)) as progress:
        return run_sync(_probe(study, replace(setup, progress=progress), design, budget))


async def _probe(study: Study, setup: Setup, design: probing.Design, budget: Budget) -> Measurement:
    async with open_session(study, setup, design.job, budget) as session:
        probe, budget_reached = await probing.run_probe(session, design)
    return Measurement(
        study=study.folder,
        config=session.configuration.name,
        rounds=1,
        budget=str(budget),
        budget_reached=budget_reached,
        spent=probe.spent,
        warnings=probe.warnings,
        analysis=ProbeAnalysis(probe),
    )


def _refuse_what_does_not_apply(
    name: str, options: Options, models: tuple[str, ...], samples: object, levels: object
) -> None:
    if name not in get_args(ProbeName):
        raise BadInput(f"There is no probe {name!r}. The probes are: {', '.join(get_args(ProbeName))}.")
    for option in _NOT_FOR_PROBES:
        if option in options:
            raise BadInput(f"--{option} does not apply to a probe, which --problems and --budget size.")
    if name != "samples" and (len(models) > 1 or samples is not None):
        raise BadInput("--samples, and several models as an ensemble, are for --probe samples.")
    if levels is not None and name not in ("thinking", "batch"):
        raise BadInput("--levels is for --probe thinking and --probe batch.")
    if len(set(models)) < len(models):
        raise BadInput("A model is named twice. The models of an ensemble must differ.")


def default_budget(setup: Setup, options: Options, other_models: tuple[str, ...]) -> Budget:
    """As for calibration, except that the simulator needs no ceiling: the number of problems ends it."""
    if "budget" in options or setup.configuration.simulated:
        return budget_of(options)
    if not options.get("dry_run"):
        # A default ceiling is no consent to send anything away, to any model of an ensemble.
        setup.require_ready(Budget(), other_models)
    return QUICK_BUDGET if setup.configuration.settings.model.name.startswith("local/") else DEFAULT_BUDGET


def _setting(folder: Path, setup: Setup, options: Options) -> tuple[Aim | None, Setting]:
    """As the options say; else as the study's earlier probes; else the task's own design, or the plan's."""
    task, config = setup.task, setup.configuration.name
    aim = earlier = planned = None
    if Study.exists(folder):
        with Study.open(folder) as study:
            stored = stored_configurations(study).get(config)
            if stored is not None and study.has_calls(config):
                aim, earlier = stored.aim, probing.stored_setting(study, config)
            if aim and not earlier and "chunk" not in options and probing.own_policy(task) is None:
                planned = _planned(study, config)
    depth = options.get("depth", aim.depth if aim else task.depth)
    if (asked := _asked_policy(setup, options, aim, depth)) is None and earlier is not None:
        return aim, earlier
    return aim, probing.usual_setting(task, task.steps_in(0, depth), asked or planned)


def _planned(study: Study, config: str) -> Policy | None:
    try:
        source = read_source(study, config=config)
    except CannotFinish:
        return None
    return make_plan(source.profile, source.goal, brief=True).policy


def _asked_policy(setup: Setup, options: Options, aim: Aim | None, depth: int) -> Policy | None:
    chunks, notes = (
        counts("chunk", options.get("chunk"), 1),
        counts("note_tokens", options.get("note_tokens"), 0),
    )
    shape = {name: options[name] for name in ("note_prompt", "note_model", "keep_recent") if name in options}
    if max(len(chunks or ()), len(notes or ())) > 1:
        raise BadInput("A probe runs under one design: give one --chunk, and one --note-tokens.")
    if chunks is None:
        if notes or (shape and aim is None):
            raise BadInput("Say at which --chunk the probe is to use that note.")
        return None
    if setup.task.independent:
        raise BadInput("Flat records are probed one to a context. --probe batch measures several in a call.")
    if chunks[0] >= depth:
        return ONE_AGENT
    note_tokens = (notes or (aim.note_tokens if aim else setup.task.note_tokens))[0]
    return structs.replace(
        aim.template if aim else Policy(), chunk=chunks[0], note_tokens=note_tokens, **shape
    )


def _samples(given: int | None, models: tuple[str, ...]) -> int:
    least = max(2, len(models))
    samples = max(USUAL_SAMPLES, 2 * len(models)) if given is None else count("samples", given, least)
    if samples > MOST_SAMPLES:
        raise BadInput(f"samples must be at most {MOST_SAMPLES}, not {samples}.")
    return samples


def _thinking_levels(given: Counts | None, setup: Setup) -> tuple[int | str, ...]:
    """By default, the study's own budget once, three and five times; or the efforts that most models take."""
    if given is not None:
        parts = given.split(",") if isinstance(given, str) else [given] if isinstance(given, int) else given
        if not parts:
            raise BadInput("levels needs at least one thinking budget or effort.")
        return tuple(dict.fromkeys(map(thinking_level, parts)))
    model = setup.configuration.settings.model
    own = model.thinking if isinstance(model.thinking, int) else None
    unit = own or {"sim": 1024, "local": 128}.get(model.name.partition("/")[0])
    return (unit, 3 * unit, 5 * unit) if unit else ("low", "medium", "high")


def _batch_sizes(given: Counts | None, records: int) -> tuple[int, ...]:
    sizes = counts("levels", given, 1) or (*(size for size in _BATCH_SIZES if size < records), records)
    if max(sizes) > records:
        raise BadInput(
            f"A batch of {max(sizes)} is more than the {records} records of an episode. "
            f"Give --depth {max(sizes)}, on a file that has enough."
        )
    return sizes


def _spent(folder: Path, setup: Setup, job: str) -> Spent:
    if not Study.exists(folder):
        return Spent()
    with Study.open(folder) as study:
        return study.spent(setup.configuration.name, job)
