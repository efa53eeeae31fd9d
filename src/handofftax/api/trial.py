"""`trial`: put a study's forecast to the test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from msgspec import structs

from handofftax import prices
from handofftax.api.loop import run_sync
from handofftax.api.options import TrialOptions, checked, counts
from handofftax.api.setup import Options, budget_of, make_connection, public_urls
from handofftax.api.sources import read_source
from handofftax.errors import BadInput
from handofftax.experiments import trial as trials
from handofftax.experiments.budget import Budget
from handofftax.experiments.configuration import Configuration
from handofftax.experiments.notices import call_notices
from handofftax.experiments.session import Setup, open_session
from handofftax.experiments.trial_results import Frozen
from handofftax.integrations.policies import PolicySource, load_policy
from handofftax.planning import forecast_policy, make_plan
from handofftax.policy import ONE_AGENT
from handofftax.reporting.progress import shown_progress
from handofftax.results import DryRun, Trial
from handofftax.study import Study
from handofftax.tasks.loading import TaskSource, load_task


def trial(
    study: str | Path,
    *,
    baseline: PolicySource = None,
    policies: Sequence[PolicySource] = (),
    episodes: int | None = None,
    task: TaskSource | None = None,
    **options: Unpack[TrialOptions],
) -> Trial | DryRun:
    """Store the forecast, then run the choice, or `policies`, against `baseline` on held-out episodes.

    The baseline is one agent unless given. `task` is needed only where the study's was a Python object.
    """
    given = checked(options, TrialOptions.__annotations__, episodes=episodes)
    if not Study.exists(study):
        raise BadInput(f"There is no study in {study}.", "no_study")
    first = ONE_AGENT if baseline is None else load_policy(baseline)
    others = [load_policy(policy) for policy in policies]
    with Study.open(study, write=not given.get("dry_run")) as opened:
        source = read_source(
            opened, config=given.get("config"), check=given.get("check"), method=given.get("method")
        )
        if source.configuration is None:
            raise BadInput("This study was fitted from files, so it has no task to run a trial on.")
        setup = resume_setup(source.configuration, given, task, source.profile.check)
        goal = replace(
            source.goal,
            depth=given.get("depth", source.goal.depth),
            objective=given.get("objective", source.goal.objective),
            chunks=counts("chunk", given.get("chunk"), 1) or source.goal.chunks,
            note_tokens=counts("note_tokens", given.get("note_tokens"), 0),
        )
        plan = make_plan(source.profile, goal, source.spent)
        arms = trials.arms_to_try(plan, first, others)
        frozen = trials.freeze(opened, setup, plan, arms, partial(forecast_policy, source.profile))
        if given.get("dry_run"):
            return trials.rehearse(setup, frozen, episodes, source.profile)

        budget = budget_of(given)
        setup.require_ready(budget, [policy.note_model for policy in arms])
        with shown_progress(given.get("progress", False)) as progress:
            return run_sync(_trial(opened, replace(setup, progress=progress), frozen, episodes, budget))


def resume_setup(
    stored: Configuration, options: Options, task: TaskSource | None, check: str | None
) -> Setup:
    """A study's own task and model, reached as the options say, or as they were before."""
    loaded = load_task(stored.recipe, task)
    connection = make_connection(options, stored.base_urls)
    configuration = structs.replace(
        stored,
        settings=structs.replace(stored.settings, task_settings=dict(loaded.settings)),
        base_urls=public_urls(connection),
        prices=prices.parse(options["prices"]) if "prices" in options else stored.prices,
    )
    return Setup(
        configuration=configuration, task=loaded, connection=connection, check=check, ray=options.get("ray")
    )


async def _trial(study: Study, setup: Setup, frozen: Frozen, episodes: int | None, budget: Budget) -> Trial:
    job = trials.store(study, setup, frozen)
    async with open_session(study, setup, job, budget) as session:
        result = await trials.run_trial(session, frozen, episodes)
    return structs.replace(
        result, warnings=(*result.warnings, *call_notices(study, session.configuration, job))
    )
