"""`advise` on a file of records with a target: the cheapest way to reach it, over one model or several."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from handofftax.advice.evidence import Evidence, advice_from, goal_for
from handofftax.advice.goal import Goal
from handofftax.advice.probes import COMBINATIONS
from handofftax.core import prices
from handofftax.core.budget import Budget
from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput
from handofftax.measuring.curves import keep_goal
from handofftax.measuring.loop import run_job
from handofftax.measuring.probe.measure import default_budget, thinking_levels
from handofftax.measuring.results import Measurement
from handofftax.measuring.setup import begun, model_names, setup_to_measure, spent_so_far, study_folder
from handofftax.options.shared import ChoiceOptions, PlanOptions
from handofftax.routes.records import combinations
from handofftax.routes.records.evidence import add_searches
from handofftax.routes.records.options import RecordOptions
from handofftax.study.configuration import keep_ranking
from handofftax.study.dry_run import DryRun
from handofftax.study.session import JobSetup
from handofftax.study.store import Study

_EPISODES = (5, 10, 20, 30, 50, 100)
"""Records. No batch is larger than an episode, and each of these has many divisors."""
_FEWEST_EPISODES = 10
_THREE_GRADES = "three grades"


def is_for_a_search(options: RecordOptions) -> bool:
    """Return whether the task is of independent records, and no calibration of it was asked for or begun."""
    if options.objective not in (None, "step-accuracy"):
        return False
    setup = setup_to_measure(options.task, options.changed(progress=False))
    stored = begun(_folder(setup, options), options.config)
    return setup.task.independent and not (stored and stored.aim)


def _setup(options: RecordOptions) -> JobSetup:
    setup = setup_to_measure(options.task, options.changed(progress=False))
    stored = begun(folder := _folder(setup, options), options.config)
    fitting = [size for size in _EPISODES if size * _FEWEST_EPISODES <= sum(setup.task.lengths or ())]
    depth = options.depth or (None if stored else max(fitting, default=None))
    return setup_to_measure(options.task, options.changed(depth=depth, study=folder))


def _folder(setup: JobSetup, options: RecordOptions) -> Path:
    return study_folder(setup, options, "and-others" if options.model[1:] else None)


def search_records(options: RecordOptions) -> Measurement | DryRun:
    """Search the records with each model, which has a configuration of its own in the one study."""
    first = _setup(options)
    options.refuse(["ray"], "{} does not apply to records, which are searched from this machine.")
    models, folder = model_names(options), _folder(first, options)
    if len(set(models)) < len(models):
        raise BadInput("A model is named twice.")
    setups = [first, *(_on_model(first, name, options) for name in models[1:])]
    budget = default_budget(first, options, models)
    if options.dry_run:
        for setup in setups:
            setup.known_models()
        spent = [spent_so_far(folder, each, combinations.JOB) for each in setups]
        first_outlay, *others = (
            combinations.dry_run(each, _share(budget, spent, place), spent[place])
            for place, each in enumerate(setups)
        )
        return sum(others, first_outlay)
    for setup in setups:
        setup.require_ready(budget)

    choice = PlanOptions.of(options, ChoiceOptions.model_fields)
    with Study.open(folder, write=True) as study:
        study.add_evidence("records")
        for place, setup in enumerate(setups):
            own = setup.configuration
            job = Goal(depth=setup.task.depth, objective="step-accuracy", prices=own.prices, independent=True)
            goal, levels = goal_for(job, choice), thinking_levels(None, setup)
            only_replays = _was_finished_with_two_grades(study, own.name, goal)
            search = partial(
                combinations.find_combination, goal=goal, levels=levels, only_replays=only_replays
            )
            spent = [study.spent(each.configuration.name, combinations.JOB) for each in setups]
            share = Budget(tokens=1) if only_replays else _share(budget, spent, place)
            run_job(study, setup, combinations.JOB, share, options.progress, search)
            if not only_replays:
                study.put(_THREE_GRADES, own.name, True)
            keep_goal(study, own.name, options)
        names = [each.configuration.name for each in setups]
        keep_ranking(study, names)
        # The model that is advised comes first, so that later commands take it by default.
        best = advice_from(add_searches(study, PlanOptions(), Evidence()), choice, brief=True).config
        keep_ranking(study, sorted(names, key=lambda name: name != best))
        first_spent, *others_spent = (study.spent(name, combinations.JOB) for name in names)
        return Measurement.of_study(study.folder, sum(others_spent, first_spent), budget)


def _was_finished_with_two_grades(study: Study, config: str, goal: Goal) -> bool:
    """Return whether a version that knew only right and wrong finished this very search."""
    probe = study.get(f"{config}/probe", COMBINATIONS)
    if probe is None or study.get(_THREE_GRADES, config):
        return False
    is_finished = all(each["code"] != "budget" for each in probe.get("warnings", ()))
    return is_finished and probe["findings"].get("target") == goal.target


def _on_model(first: JobSetup, name: str, options: RecordOptions) -> JobSetup:
    from handofftax import models

    configuration, settings = first.configuration, first.configuration.settings
    _, connection = models.other_model(settings.model, first.connection, name)
    base_urls = configuration.base_urls if connection.base_urls else ()
    own = structs.replace(
        configuration,
        name=re.sub(r"[^\w.-]+", "-", "-".join(filter(None, (options.config, name)))),
        settings=structs.replace(settings, model=structs.replace(settings.model, name=name)),
        base_urls=base_urls,
        prices=prices.stated_or_listed(options.prices, name, *base_urls[:1]),
    )
    return replace(first, configuration=own, connection=connection)


def _share(budget: Budget, spent: list[Spent], place: int) -> Budget:
    """Return a model's budget, which is an even part of what the other models have left."""
    if budget.seconds is not None:
        return Budget(seconds=budget.seconds / len(spent))
    used = [each.tokens if budget.tokens else each.usd or 0.0 for each in spent]
    whole = budget.tokens or budget.usd or 0.0
    part = min((whole - sum(used[:place])) / len(used[place:]), whole - sum(used) + used[place])
    part = max(part, used[place], 1e-9)
    return Budget(tokens=budget.tokens and max(1, int(part)), usd=budget.usd and part)
