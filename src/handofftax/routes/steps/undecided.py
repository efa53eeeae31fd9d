"""A calibration's forecasts, widened for the steps on which the grader could not tell."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from handofftax.advice.planning import success as forecast
from handofftax.advice.profile import CurveDraws, Floats, HandoffCost, Ints, Profile
from handofftax.advice.rates.undecided import FOR_ITS_RIVALS, FOR_THE_BASELINE, widened_draws
from handofftax.routes.steps.estimate import Method, estimate
from handofftax.routes.steps.estimate.merge import with_merge
from handofftax.study.grades import GradeLog
from handofftax.study.observations import Observations

_KNOTS = 24
_JUST_A_CHAIN = 1 + 1e-6
_RATES = (1e-300, 1 - 1e-12)
_Rate = Callable[[Profile, int, Ints, HandoffCost | None], Floats]


def estimate_with_undecided(
    observations: Observations, grades: GradeLog, method: Method, seed: int
) -> Profile:
    """Estimate with undecided steps wrong, as `observations` has them, and widen by a fit with them right.

    The widening is kept with each design's departure from the fit, which every forecast of the job applies.
    """
    profile = with_merge(estimate(observations, method=method, seed=seed), observations, seed)
    if (runs := profile.whole_runs) is None or not grades.undecided(observations.check):
        return profile
    steps = grades.columns("step", observations.check, undecided_fails=False)
    hopeful = observations.regraded(steps)
    at_best = estimate(hopeful, method=method, seed=seed)
    if profile.branches is not None:
        if_right = with_merge(profile, hopeful, seed).branches
        profile = replace(profile, branches=replace(profile.branches, at_best=if_right))

    def widened(departure: CurveDraws, rate: _Rate) -> CurveDraws:
        agents = np.union1d(departure.knots, np.geomspace(_JUST_A_CHAIN, max(runs.depth, 2), _KNOTS))
        factors = _factors(profile, at_best, runs.depth, agents, rate)
        return CurveDraws(agents, departure(agents) + factors)

    on_steps = widened(runs.on_steps, forecast.step_accuracy)
    on_success = widened(runs.on_success, forecast.success)
    return replace(profile, whole_runs=replace(runs, on_steps=on_steps, on_success=on_success))


def _factors(at_worst: Profile, at_best: Profile, depth: int, agents: Floats, rate: _Rate) -> Floats:
    """Return draws by `agents` of the log of the factor on a design's lost nats. The first is one agent."""

    def rates(profile: Profile) -> Floats:
        alone = rate(profile, depth, np.array([depth]), None)
        chunks = np.clip(depth / agents[1:], 1, max(depth - 1, 1)).round().astype(np.int64)
        chains = [rate(profile, depth, chunks, handoff) for handoff in profile.handoffs]
        best = np.max(chains, axis=0) if chains else alone.repeat(len(chunks), axis=1)
        return np.asarray(np.hstack([alone, best]).clip(*_RATES))

    if_wrong, if_right = rates(at_worst), rates(at_best)
    draws = np.column_stack(
        [
            widened_draws(if_wrong[:, knot], if_right[:, knot], FOR_ITS_RIVALS if knot else FOR_THE_BASELINE)
            for knot in range(len(agents))
        ]
    )
    return np.asarray(np.log(np.log(draws.clip(*_RATES)) / np.log(if_wrong)))
