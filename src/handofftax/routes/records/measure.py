"""`advise` on a file of records with a target: the cheapest way to reach it, over one model or several."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from msgspec import structs

from handofftax.advice.evidence import Advice
from handofftax.advice.planning import Goal
from handofftax.advice.ranking import rank
from handofftax.api.plan import goal_for, plan_for, with_other_models
from handofftax.core import prices
from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput
from handofftax.measuring.loop import run_job
from handofftax.measuring.probe.measure import default_budget, thinking_levels
from handofftax.measuring.results import DryRun
from handofftax.measuring.setup import begun, model_names, setup_to_measure, spent_so_far, study_folder
from handofftax.options.shared import AdviseOptions, ChoiceOptions, MeasureOptions, PlanOptions
from handofftax.routes.records import combinations
from handofftax.routes.steps.evidence import keep_goal, read_source
from handofftax.study.budget import Budget
from handofftax.study.configuration import keep_ranking
from handofftax.study.session import Setup
from handofftax.study.store import Study

_FOR_CALIBRATION = ("chunk", "note_tokens", "method", "within", "note_prompt", "note_model", "keep_recent")
_EPISODES = (5, 10, 20, 30, 50, 100)
"""Records. No batch is larger than an episode, and each of these has many divisors."""
_FEWEST_EPISODES = 10


def records_setup(options: AdviseOptions) -> Setup | None:
    """None where a task is to be calibrated: its steps depend on each other, or that was asked, or begun."""
    calibrating = any(name in options.given for name in _FOR_CALIBRATION)
    if options.target is None or calibrating or options.objective not in (None, "step-accuracy"):
        return None
    setup = setup_to_measure(options.task, options.changed(progress=False))
    folder = _folder(setup, options)
    if not setup.task.independent or ((stored := begun(folder, options.config)) and stored.aim):
        return None
    fitting = [size for size in _EPISODES if size * _FEWEST_EPISODES <= sum(setup.task.lengths or ())]
    depth = options.depth or (None if stored else max(fitting, default=None))
    return setup_to_measure(options.task, options.changed(depth=depth, study=folder))


def _folder(setup: Setup, options: AdviseOptions) -> Path:
    return study_folder(setup, options, "and-others" if options.model[1:] else None)


def advise_on_records(first: Setup, options: AdviseOptions) -> Advice | DryRun:
    """Each model has a configuration of its own in the one study. The advice is the best one's."""
    options.note_shape()
    options.refuse(["ray"], "{} does not apply to records, which are searched from this machine.")
    models, folder = model_names(options), _folder(first, options)
    if len(set(models)) < len(models):
        raise BadInput("A model is named twice.")
    setups = [first, *(_on_model(first, name, options) for name in models[1:])]
    budget = default_budget(first, MeasureOptions.of(options), models)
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

    choice = PlanOptions.of(options, ChoiceOptions.declared)
    with Study.open(folder, write=True) as study:
        for place, setup in enumerate(setups):
            own = setup.configuration
            job = Goal(depth=setup.task.depth, objective="step-accuracy", prices=own.prices, independent=True)
            goal, levels = goal_for(job, choice), thinking_levels(None, setup)
            search = partial(combinations.find_combination, goal=goal, levels=levels)
            spent = [study.spent(each.configuration.name, combinations.JOB) for each in setups]
            run_job(study, setup, combinations.JOB, _share(budget, spent, place), options.progress, search)
            keep_goal(study, own.name, goal)
        names = [each.configuration.name for each in setups]
        plans = [plan_for(read_source(study, config=name), choice) for name in names]
        best = plans.index(cast(Advice, rank(plans).best)) if plans[1:] else 0
        keep_ranking(study, [names.pop(best), *names])
        return with_other_models(study, replace(plans[best], study=study.folder), choice)


def _on_model(first: Setup, name: str, options: AdviseOptions) -> Setup:
    """`--prices` is the first model's, and stands for another only where that has no list price."""
    from handofftax import models

    configuration, settings = first.configuration, first.configuration.settings
    _, connection = models.other_model(settings.model, first.connection, name)
    base_urls = configuration.base_urls if connection.base_urls else ()
    own = structs.replace(
        configuration,
        name=re.sub(r"[^\w.-]+", "-", "-".join(filter(None, (options.config, name)))),
        settings=structs.replace(settings, model=structs.replace(settings.model, name=name)),
        base_urls=base_urls,
        prices=prices.lookup(name, *base_urls[:1]) or options.prices,
    )
    return replace(first, configuration=own, connection=connection)


def _share(budget: Budget, spent: list[Spent], place: int) -> Budget:
    """An even part of what the models before it left, and never what another has spent already."""
    if budget.seconds is not None:
        return Budget(seconds=budget.seconds / len(spent))
    used = [each.tokens if budget.tokens else each.usd or 0.0 for each in spent]
    whole = budget.tokens or budget.usd or 0.0
    part = min((whole - sum(used[:place])) / len(used[place:]), whole - sum(used) + used[place])
    part = max(part, used[place], 1e-9)
    return Budget(tokens=budget.tokens and max(1, int(part)), usd=budget.usd and part)
