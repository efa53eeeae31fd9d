"""`trial`: put a study's forecast to the test."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import structs

from handofftax.advice.planning import Plan
from handofftax.advice.probes import COMBINATIONS, Probe
from handofftax.api.plan import plan_for
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT
from handofftax.integrations.policies import load_policy
from handofftax.measuring import trial as trials
from handofftax.measuring.loop import run_job
from handofftax.measuring.notices import call_notices, new_name
from handofftax.measuring.results import DryRun, TrialResult
from handofftax.measuring.setup import resume_setup
from handofftax.options.declaring import public
from handofftax.options.shared import PlanOptions, TrialOptions
from handofftax.routes import agent as tuning
from handofftax.routes.steps.evidence import read_source
from handofftax.study.budget import Budget
from handofftax.study.store import Study

if TYPE_CHECKING:
    from handofftax.paper.predictions.results import PredictionResult


def trial_with(options: TrialOptions) -> TrialResult | PredictionResult | DryRun:
    """Store the forecast, then run the choice, or `policies`, against `baseline` on held-out episodes.

    The baseline is one agent unless given. `task` is needed only where the study's was a Python object.
    `command` names the agent of a study of `tune`, if that is a function or the study is from elsewhere.
    `early` names smaller depths, at which the same runs are also forecast and judged.
    A `gate` buys new episodes for the choice alone, and says whether its forecast and target still hold.
    With `prediction`, from 1 to 6, that one of the paper's is tested instead. The second compares the study's
    configuration with the one named by `against`.
    """
    study, prediction, episodes = options.study, options.prediction, options.episodes
    if options.against is not None and prediction != 2:
        raise BadInput("--against names the other model's configuration, for --prediction 2.")
    if prediction is not None and (options.baseline is not None or options.policies):
        raise BadInput("A prediction sets its own designs, so it takes no --baseline or --policy.")
    if options.gate:
        options.refuse(
            ("baseline", "prediction"), "A gate tests the choice against its forecast, so it takes no {}."
        )
    with Study.open(study) as opened:
        is_tuned = tuning.is_tuned(opened)
    if options.early is not None and (is_tuned or prediction is not None):
        raise BadInput("--early needs a trial of graded steps: not a --prediction, nor a study of `tune`.")
    if is_tuned and prediction is None:
        from handofftax.routes.agent.measure import confirm

        return confirm(options)

    options.refuse(["command"], "This study was not made by `tune`, so it has no agent for {} to name.")
    first = ONE_AGENT if options.baseline is None else load_policy(options.baseline)
    others = [load_policy(policy) for policy in options.policies]
    with Study.open(study, write=not options.dry_run) as opened:
        if prediction is not None:
            from handofftax.api.prediction import try_prediction

            return try_prediction(opened, prediction, options)

        source = read_source(opened, config=options.config, check=options.check, method=options.method)
        if source.configuration is None:
            raise BadInput(
                "This study's plan rests on fitted files, so it has no task to run a trial on. "
                "If it also holds measurements, --config default tries those alone."
            )
        setup = resume_setup(source.configuration, options, source.profile.check)
        plan = plan_for(source, PlanOptions.of(options), brief=True)
        if options.baseline is None and (searched := _searched(plan)):
            first = searched.rules[0].policy
        arms = tuple(others or [plan.policy]) if options.gate else trials.arms_to_try(plan, first, others)
        frozen = trials.freeze(
            opened,
            setup,
            plan,
            arms,
            source.profile,
            options.early or (),
            named=bool(others),
            gate=bool(options.gate),
        )
        others_named = [model for policy in arms for model in policy.other_models]
        if options.dry_run:
            setup.known_models(others_named)
            return trials.dry_run(setup, frozen, episodes, source.profile)

        budget = options.budget or Budget()
        setup.require_ready(budget, others_named)
        job = trials.store(opened, setup, frozen)
        session, result = run_job(
            opened, setup, job, budget, options.progress, lambda own: trials.run_trial(own, frozen, episodes)
        )
        notices = call_notices(opened, session.configuration, job)
        return structs.replace(
            result, warnings=(*result.warnings, *notices, *new_name(opened, session.configuration, job))
        )


def _searched(plan: Plan) -> Probe | None:
    return next((probe for probe in plan.profile.probes if probe.name == COMBINATIONS), None)


trial = public(TrialOptions, trial_with)
