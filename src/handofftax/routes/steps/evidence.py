"""A study's calibration and probes, as a curve."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from handofftax.advice.evidence import CurveEvidence, Evidence
from handofftax.advice.goal import Goal
from handofftax.advice.profile import Profile
from handofftax.advice.results import Observed
from handofftax.core import prices
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.measuring.curves import curve_of_probes, probes_under, stored_curve
from handofftax.measuring.notices import calibration_notices
from handofftax.measuring.probe.probing import stored_probes
from handofftax.options.shared import PlanOptions
from handofftax.routes.steps import estimate as estimation
from handofftax.routes.steps.bins import before_any_handoff, binned, starts_of_bins
from handofftax.routes.steps.calibrate.rounds import observe, require_one_model
from handofftax.routes.steps.undecided import estimate_with_undecided
from handofftax.study.configuration import load_configuration
from handofftax.study.runner import design_name
from handofftax.study.store import Study

_DESIGN = re.compile(r"(?P<policy>.*?)(?P<branched> branched)?(?P<lap> lap=\d+)?")


def add_curve(study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
    return replace(earlier, curve=curve_of(study, options))


def curve_of(study: Study, options: PlanOptions) -> CurveEvidence:
    """Return the curve of the configuration that the options name, or else of the study's usual one."""
    configuration = load_configuration(study, options.config)
    if (aim := configuration.aim) is None:
        return curve_of_probes(study, configuration, options.check)
    observations = observe(study, configuration, options.check or aim.check)
    require_one_model(observations)
    method = cast("estimation.Method", options.method or aim.method)
    grades = study.grades(configuration.name)
    profile = estimate_with_undecided(observations, grades, method, configuration.recipe.seed)
    notices = calibration_notices(study, configuration, observations)
    probes, left_out = probes_under(profile.check, stored_probes(study, configuration.name))
    profile = replace(profile, probes=probes, caveats=(*notices, *profile.caveats, *left_out))
    host = configuration.base_urls[:1]
    goal = Goal(
        depth=aim.depth,
        objective=aim.objective,
        chunks=aim.chunks,
        window=None if profile.window else prices.listed_window(configuration.settings.model.name, *host),
        prices=configuration.prices,
        note_prices=prices.lookup(aim.template.note_model, *host) if aim.template.note_model else None,
        template=aim.template,
        independent=aim.independent,
    )
    curve = stored_curve(study, configuration, profile, goal, study.spent(configuration.name))
    first = before_any_handoff(observations.steps)
    curve = replace(curve, source=observations, points=tuple(binned(first, starts_of_bins(first))))
    if observations.last_stale_run is not None:
        return curve
    return replace(curve, observed=_whole_runs(study, configuration.name, profile, aim.depth))


def _whole_runs(
    study: Study, config: str, profile: Profile, depth: int
) -> Callable[[Policy], Observed | None]:
    """Count the runs of each design that went to the end of the job, in the calibration and in any trial."""
    recorded = profile.recorded
    lengths = dict(zip(recorded.episodes, recorded.depths, strict=False)) if recorded else {}
    runs, succeeded, steps, steps_right = (Counter[str]() for _ in range(4))
    for job in study.job_names(config):
        ended = study.grades(config, job).ended_runs(profile.check)
        first_failures = {(run.design, run.episode): run.first_failure for run in ended}
        for run in ended:
            named = _DESIGN.fullmatch(run.design)
            if named is None or not (
                run.ending == "window" or run.last_step == lengths.get(run.episode, depth)
            ):
                continue
            # A branched run shares its first steps with one agent's run of the same episode.
            trunk = (design_name(ONE_AGENT) + (named["lap"] or ""), run.episode)
            shared_failure = first_failures.get(trunk) if named["branched"] else None
            failed_early = shared_failure is not None and shared_failure <= run.first_step
            runs[named["policy"]] += 1
            succeeded[named["policy"]] += (
                run.ending == "done" and run.first_failure is None and not failed_early
            )
            if run.ending == "done" and not named["branched"]:
                steps[named["policy"]] += run.scored_steps
                steps_right[named["policy"]] += run.steps_right

    def observed(policy: Policy) -> Observed | None:
        name = design_name(policy)
        return Observed(runs[name], succeeded[name], steps[name], steps_right[name]) if runs[name] else None

    return observed
