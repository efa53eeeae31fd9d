"""`measure --probe`: votes, thinking, a verifier or batches, measured into a study."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from handofftax.advice.probes import Probe, ProbeContext, ProbeName
from handofftax.core.blocks import Block
from handofftax.core.budget import Budget
from handofftax.core.display import Displayable
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.measuring.loop import run_job
from handofftax.measuring.probe import probing
from handofftax.measuring.probe.options import MOST_SAMPLES, ProbeOptions
from handofftax.measuring.results import Measurement
from handofftax.measuring.setup import model_names, setup_to_measure, spent_so_far, study_folder
from handofftax.options.kinds import as_size
from handofftax.options.shared import ConnectionOptions
from handofftax.reporting.words import probe as probe_words
from handofftax.study.budget import DEFAULT_BUDGET, QUICK_BUDGET
from handofftax.study.configuration import CalibrationRequest, stored_configurations
from handofftax.study.dry_run import DryRun
from handofftax.study.session import JobSetup
from handofftax.study.store import Study

USUAL_SAMPLES = 9
USUAL_PROBLEMS = 2_000
MANY_PROBLEMS = 20_000
"""The number of problems for a job longer than the usual probe, or where a budget sets the size."""

_BATCH_SIZES = (2, 5, 10, 20, 50, 100)
_NOT_FOR_PROBES = ("method", "ray")
Planner = Callable[[Study, str], Policy | None]


@dataclass(frozen=True)
class ProbeAnalysis(Displayable):
    probe: Probe

    def to_dict(self) -> dict[str, Any]:
        return self.probe.to_dict()

    def blocks(self) -> list[Block]:
        return probe_words.blocks(self.probe)


def measure_probe(options: ProbeOptions, planned: Planner | None = None) -> Measurement | DryRun:
    """Run a probe. Where the study has a calibration, it runs under the design that is `planned` from it."""
    assert options.probe is not None
    name: ProbeName = options.probe
    models = model_names(options)
    _refuse_what_does_not_apply(name, options, models)
    setup = setup_to_measure(options.task, options)
    if name == "batch" and not setup.task.independent:
        raise BadInput("--probe batch is for a file of flat records: this task's steps depend on each other.")

    folder = study_folder(setup, options)
    aim, setting = _setting(folder, setup, options, planned)
    if aim is not None and aim.check and options.check is None:
        setup = replace(setup, check=aim.check)
    depth = options.depth or (aim.depth if aim else setup.task.depth)
    usual = MANY_PROBLEMS if options.budget is not None or depth > USUAL_PROBLEMS else USUAL_PROBLEMS
    samples = options.samples or max(USUAL_SAMPLES, 2 * len(models))
    design = probing.Design(
        name=name,
        setting=setting,
        problems=options.problems or usual,
        depth=depth,
        objective=options.objective or (aim.objective if aim else setup.task.objective),
        samples=as_size("samples", samples, len(models), MOST_SAMPLES),
        ensemble=models if len(models) > 1 else (),
        levels=thinking_levels(options.levels, setup) if name == "thinking" else (),
        sizes=_batch_sizes(options.levels, setting.steps) if name == "batch" else (),
    )
    budget = default_budget(setup, options, (*setting.policy.other_models, *models))
    if options.dry_run:
        setup.known_models([*setting.policy.other_models, *design.ensemble])
        return probing.dry_run(setup, design, budget, spent_so_far(folder, setup, design.job))

    setup.require_ready(budget, [*setting.policy.other_models, *design.ensemble])
    with Study.open(folder, write=True) as study:
        study.add_evidence("records" if setup.task.independent else "steps")
        session, (probe, budget_reached) = run_job(
            study, setup, design.job, budget, options.progress, lambda own: probing.run_probe(own, design)
        )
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


def _refuse_what_does_not_apply(name: ProbeName, options: ProbeOptions, models: tuple[str, ...]) -> None:
    options.refuse(_NOT_FOR_PROBES, "{} does not apply to a probe, which --problems and --budget size.")
    if name != "samples" and (len(models) > 1 or options.samples):
        raise BadInput("--samples, and several models as an ensemble, are for --probe samples.")
    if options.levels and name not in ("thinking", "batch"):
        raise BadInput("--levels is for --probe thinking and --probe batch.")
    if len(set(models)) < len(models):
        raise BadInput("A model is named twice. The models of an ensemble must differ.")


def default_budget(setup: JobSetup, options: ConnectionOptions, other_models: tuple[str, ...]) -> Budget:
    """Return a probe's budget. The simulator needs no ceiling, since the number of problems ends it."""
    if options.budget is not None or setup.configuration.simulated:
        return options.budget or Budget()
    if not options.dry_run:
        # A default ceiling is no consent to send anything away, to any model of an ensemble.
        setup.require_ready(Budget(), other_models)
    return QUICK_BUDGET if setup.configuration.settings.model.name.startswith("local/") else DEFAULT_BUDGET


def _setting(
    folder: Path, setup: JobSetup, options: ProbeOptions, plan: Planner | None
) -> tuple[CalibrationRequest | None, ProbeContext]:
    """Choose where to probe: as the options say, or as earlier probes did, or by the task or the plan."""
    task, config = setup.task, setup.configuration.name
    aim = earlier = planned = None
    if Study.exists(folder):
        with Study.open(folder) as study:
            stored = stored_configurations(study).get(config)
            if stored is not None and study.has_calls(config):
                aim, earlier = stored.aim, probing.stored_setting(study, config)
            if plan and aim and not earlier and options.chunk is None and probing.own_policy(task) is None:
                planned = plan(study, config)
    depth = options.depth or (aim.depth if aim else task.depth)
    if (asked := _asked_policy(setup, options, aim, depth)) is None and earlier is not None:
        return aim, earlier
    return aim, probing.usual_setting(task, task.steps_in(0, depth), asked or planned)


def _asked_policy(
    setup: JobSetup, options: ProbeOptions, aim: CalibrationRequest | None, depth: int
) -> Policy | None:
    chunks, notes = options.chunk, options.note_tokens
    shape = options.note_shape()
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


def thinking_levels(given: tuple[int | str, ...] | None, setup: JobSetup) -> tuple[int | str, ...]:
    """Return the levels to probe.

    By default they are the study's own budget once, three and five times, or the efforts that most models
    take.
    """
    if given:
        return given
    model = setup.configuration.settings.model
    own = model.thinking if isinstance(model.thinking, int) else None
    unit = own or {"sim": 1024, "local": 128}.get(model.name.partition("/")[0])
    return (unit, 3 * unit, 5 * unit) if unit else ("low", "medium", "high")


def _batch_sizes(given: tuple[int | str, ...] | None, records: int) -> tuple[int, ...]:
    usual = (*(size for size in _BATCH_SIZES if size < records), records)
    sizes = tuple(sorted(as_size("levels", size) for size in given or usual))
    if max(sizes) > records:
        raise BadInput(
            f"A batch of {max(sizes)} is more than the {records} records of an episode. "
            f"Give --depth {max(sizes)}, on a file that has enough."
        )
    return sizes
