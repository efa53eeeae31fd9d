"""`trial`: put a study's forecast to the test."""

from __future__ import annotations

from typing import TYPE_CHECKING

from handofftax.advice.trial_results import TrialResult
from handofftax.api.public import public
from handofftax.core.errors import BadInput
from handofftax.options.declaring import Options
from handofftax.options.shared import PlanOptions, TaskTrialOptions
from handofftax.routes import every_route, evidence_in
from handofftax.study.dry_run import DryRun
from handofftax.study.store import Study

if TYPE_CHECKING:
    from handofftax.reproduction.predictions.results import PredictionResult


def trial_with(given: Options) -> TrialResult | PredictionResult | DryRun:
    """Store the forecast, then run the choice, or `policies`, against `baseline` on held-out episodes.

    The baseline is one agent unless given. `task` is needed only where the study's was a Python object.
    `command` names the agent of a study of `tune`, if that is a function or the study is from elsewhere.
    `early` names smaller depths, at which the same runs are also forecast and judged.
    A `gate` buys new episodes for the choice alone, and says whether its forecast and target still hold.
    With `prediction`, from 1 to 6, that one of the paper's is tested instead. The second compares the study's
    configuration with the one named by `against`.
    """
    options = TaskTrialOptions.of(given)
    if options.against is not None and options.prediction != 2:
        raise BadInput("--against names the other model's configuration, for --prediction 2.")
    if options.gate:
        options.refuse(
            ("baseline", "prediction"), "A gate tests the choice against its forecast, so it takes no {}."
        )
    with Study.open(options.study):
        pass  # Opening it to write would make a study where there is none.
    with Study.open(options.study, write=not options.dry_run) as study:
        if options.prediction is not None:
            from handofftax.reproduction.predictions.trial import try_prediction

            return try_prediction(study, options.prediction, given.narrowed(TaskTrialOptions, "a prediction"))
        evidence = evidence_in(study, PlanOptions.of(options))
        if not evidence.route:
            raise BadInput(f"The study in {study.folder} holds no measurements yet.", "no_data")
        route = every_route()[evidence.route]
        own = route.options.get("trial")
        return route.trial(study, evidence, given.narrowed(own, route.subject) if own else given)


trial = public("trial", trial_with)
