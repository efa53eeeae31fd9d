"""`trial --prediction`: put one of the paper's six predictions to the test."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from handofftax.core.budget import Budget
from handofftax.core.caveats import SIMULATED
from handofftax.core.errors import BadInput
from handofftax.measuring.loop import run_job, run_sync
from handofftax.measuring.probe import probing
from handofftax.measuring.probe.measure import default_budget
from handofftax.measuring.setup import resume_setup
from handofftax.options.shared import ChoiceOptions, PlanOptions, TaskTrialOptions
from handofftax.reporting.progress import shown_progress
from handofftax.reproduction.predictions import chains
from handofftax.reproduction.predictions.contest import Contest, Untestable, dry_run, run_contests
from handofftax.reproduction.predictions.redundancy import run_verifiers, verifier_design, votes_or_thinking
from handofftax.reproduction.predictions.results import STATEMENTS, PredictionResult, judge
from handofftax.routes.steps.evidence import curve_of
from handofftax.study.configuration import Configuration, load_configuration, stored_configurations
from handofftax.study.dry_run import DryRun
from handofftax.study.session import JobSetup
from handofftax.study.store import DEFAULT_CONFIG, Study

DEFAULT_EPISODES = 400

_VERIFIER_JOB = "prediction-6"
_CONTESTS: dict[int, Callable[..., list[Contest]]] = {
    1: chains.crossover,
    2: chains.models_differ,
    3: chains.chunk_size,
    4: chains.note_length,
}
_NOT_FOR_PREDICTIONS = ("chunk", "note_tokens", "objective", "ray", *ChoiceOptions.model_fields)


def try_prediction(study: Study, number: int, options: TaskTrialOptions) -> PredictionResult | DryRun:
    if options.baseline is not None or options.policies:
        raise BadInput("A prediction sets its own designs, so it takes no --baseline or --policy.")
    options.refuse(["early"], "{} needs a trial of graded steps, and a --prediction is none.")
    if number not in STATEMENTS:
        raise BadInput(f"The predictions are numbered 1 to 6, not {number!r}.")
    options.refuse(_NOT_FOR_PREDICTIONS, "{} does not apply to a prediction, which sets its own designs.")
    name = options.config
    if number == 2 and name is None and DEFAULT_CONFIG not in (stored := stored_configurations(study)):
        name = next((each for each in stored if each != options.against), None)
    setup, episodes = _resume(load_configuration(study, name), options), options.episodes or DEFAULT_EPISODES
    try:
        if number == 6:
            result = _verifiers(study, setup, episodes, options)
        else:
            contests = _contests(study, number, setup, options)
            result = _contested(study, number, contests, episodes, options)
    except Untestable as why:
        result = PredictionResult(
            prediction=number, statement=STATEMENTS[number], verdict="undecided", reason=str(why)
        )
    if isinstance(result, DryRun):
        return result
    if setup.configuration.simulated:
        result = structs.replace(result, warnings=(SIMULATED,))
    if not options.dry_run:
        study.put(f"{setup.configuration.name}/prediction", str(number), result)
    return result


def _resume(stored: Configuration, options: TaskTrialOptions) -> JobSetup:
    return resume_setup(stored, options, options.check or (stored.aim.check if stored.aim else None))


def _contests(study: Study, number: int, setup: JobSetup, options: TaskTrialOptions) -> list[Contest]:
    if number == 5:
        probes = probing.stored_probes(study, setup.configuration.name)
        return votes_or_thinking(setup, [probe for probe in probes if setup.check in (None, probe.check)])
    models = [_calibrated(study, setup, options)]
    if number == 2:
        other = _other(study, setup, options.against)
        if {"base_url", "header", "prices"} & options.given.keys():
            raise BadInput(
                "Each model is reached and priced as it was measured, so prediction 2 takes no --base-url, "
                "--header or --prices."
            )
        models.append(_calibrated(study, _resume(other, options), options))

    return _CONTESTS[number](*models)


def _calibrated(study: Study, setup: JobSetup, options: TaskTrialOptions) -> chains.CalibratedModel:
    source = curve_of(
        study, PlanOptions.parse(config=setup.configuration.name, check=setup.check, method=options.method)
    )
    goal = replace(source.goal, depth=options.depth or source.goal.depth)
    return chains.CalibratedModel(replace(setup, check=source.profile.check), source.profile, goal)


def _other(study: Study, setup: JobSetup, name: str | None) -> Configuration:
    own = setup.configuration

    def task_of(configuration: Configuration) -> object:
        return configuration.settings.task, configuration.settings.task_settings | {"seed": 0}

    others = [
        each
        for each in stored_configurations(study).values()
        if each.name != own.name and each.aim and task_of(each) == task_of(own) and name in (None, each.name)
    ]
    if len(others) == 1:
        return others[0]
    if others:
        raise BadInput(
            f"Say which to compare with, as --against NAME: {', '.join(each.name for each in others)}."
        )
    raise BadInput(
        "Prediction 2 compares two models on one task. Calibrate another into this study first, with "
        f"`measure --model MODEL --config {name or 'NAME'}`.",
        "no_data",
    )


def _contested(
    study: Study, number: int, contests: list[Contest], episodes: int, options: TaskTrialOptions
) -> PredictionResult | DryRun:
    if options.dry_run:
        return dry_run(number, contests, episodes)
    budget = Budget()
    for contest in contests:
        others = (*contest.better.other_models, *contest.worse.other_models)
        budget = default_budget(contest.setup, options, others)
        contest.setup.require_ready(budget, others)
    with shown_progress(options.progress) as progress:
        shown = [replace(contest, setup=replace(contest.setup, progress=progress)) for contest in contests]
        return judge(number, *run_sync(run_contests(study, number, shown, episodes, budget)))


def _verifiers(
    study: Study, setup: JobSetup, episodes: int, options: TaskTrialOptions
) -> PredictionResult | DryRun:
    aim = setup.configuration.aim
    design = verifier_design(setup, options.depth or (aim.depth if aim else setup.task.depth), episodes)
    budget = default_budget(setup, options, ())
    if options.dry_run:
        return probing.dry_run(setup, design, budget, study.spent(setup.configuration.name, _VERIFIER_JOB))
    setup.require_ready(budget)
    session, claims = run_job(
        study, setup, _VERIFIER_JOB, budget, options.progress, lambda own: run_verifiers(own, design)
    )
    return judge(6, claims, session.ceiling.spent)
