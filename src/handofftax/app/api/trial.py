"""`trial`: put a study's forecast to the test."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from handofftax.app.api.arguments import public
from handofftax.app.api.loop import run_sync
from handofftax.app.api.options import PlanOptions, TrialOptions
from handofftax.app.api.plan import plan_for
from handofftax.app.api.setup import make_connection, public_urls
from handofftax.app.api.sources import read_source
from handofftax.app.report.progress import shown_progress
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT
from handofftax.inference.plan import forecast_policy
from handofftax.integrations.policies import load_policy
from handofftax.jobs import trial as trials
from handofftax.jobs import tune as tuning
from handofftax.jobs.budget import Budget
from handofftax.jobs.configuration import Configuration
from handofftax.jobs.notices import call_notices
from handofftax.jobs.results import DryRun, TrialResult
from handofftax.jobs.session import Setup, open_session
from handofftax.jobs.study import Study
from handofftax.jobs.trial_results import Frozen
from handofftax.tasks.loading import load_task

if TYPE_CHECKING:
    from handofftax.app.paper.predictions.results import PredictionResult


def trial_with(options: TrialOptions) -> TrialResult | PredictionResult | DryRun:
    """Store the forecast, then run the choice, or `policies`, against `baseline` on held-out episodes.

    The baseline is one agent unless given. `task` is needed only where the study's was a Python object.
    `early` names smaller depths, at which the same runs are also forecast and judged.
    With `prediction`, from 1 to 6, that one of the paper's is tested instead. The second compares the study's
    configuration with the one named by `against`.
    """
    study, prediction, episodes = options.study, options.prediction, options.episodes
    if options.against is not None and prediction != 2:
        raise BadInput("--against names the other model's configuration, for --prediction 2.")
    if prediction is not None and (options.baseline is not None or options.policies):
        raise BadInput("A prediction sets its own designs, so it takes no --baseline or --policy.")
    with Study.open(study) as opened:
        is_tuned = tuning.is_tuned(opened)
    if options.early is not None and (is_tuned or prediction is not None):
        raise BadInput("--early needs a trial of graded steps: not a --prediction, nor a study of `tune`.")
    if is_tuned and prediction is None:
        from handofftax.app.api.tune import confirm

        return confirm(options)

    first = ONE_AGENT if options.baseline is None else load_policy(options.baseline)
    others = [load_policy(policy) for policy in options.policies]
    with Study.open(study, write=not options.dry_run) as opened:
        if prediction is not None:
            from handofftax.app.api.prediction import try_prediction

            def resume(stored: Configuration) -> Setup:
                measured = stored.aim.check if stored.aim else None
                return resume_setup(stored, options, options.check or measured)

            return try_prediction(opened, prediction, resume, options)

        source = read_source(opened, config=options.config, check=options.check, method=options.method)
        if source.configuration is None:
            raise BadInput(
                "This study's plan rests on fitted files, so it has no task to run a trial on. "
                "If it also holds measurements, --config default tries those alone."
            )
        setup = resume_setup(source.configuration, options, source.profile.check)
        plan = plan_for(source, PlanOptions.of(options), brief=True)
        arms = trials.arms_to_try(plan, first, others)
        forecast = partial(forecast_policy, source.profile)
        frozen = trials.freeze(opened, setup, plan, arms, forecast, options.early or ())
        if options.dry_run:
            return trials.dry_run(setup, frozen, episodes, source.profile)

        budget = options.budget or Budget()
        setup.require_ready(budget, [model for policy in arms for model in policy.other_models])
        with shown_progress(options.progress) as progress:
            return run_sync(_trial(opened, replace(setup, progress=progress), frozen, episodes, budget))


trial = public(TrialOptions, trial_with)


def resume_setup(stored: Configuration, options: TrialOptions, check: str | None) -> Setup:
    """A study's own task and model, reached as the options say, or as they were before."""
    loaded = load_task(stored.recipe, options.task)
    connection = make_connection(options, stored.base_urls)
    configuration = structs.replace(
        stored,
        settings=structs.replace(stored.settings, task_settings=dict(loaded.settings)),
        base_urls=public_urls(connection),
        prices=options.prices or stored.prices,
    )
    return Setup(
        configuration=configuration, task=loaded, connection=connection, check=check, ray=options.ray
    )


async def _trial(
    study: Study, setup: Setup, frozen: Frozen, episodes: int | None, budget: Budget
) -> TrialResult:
    job = trials.store(study, setup, frozen)
    async with open_session(study, setup, job, budget) as session:
        result = await trials.run_trial(session, frozen, episodes)
    return structs.replace(
        result, warnings=(*result.warnings, *call_notices(study, session.configuration, job))
    )
