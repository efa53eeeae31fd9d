"""The default estimator: one likelihood over every graded call, kept as draws."""

from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from handofftax.inference.estimate import checks
from handofftax.inference.estimate.posterior.fit import fit
from handofftax.inference.estimate.posterior.sampler import Effort
from handofftax.inference.estimate.sizes import measure_sizes
from handofftax.inference.observations import UNSCORED, Observations
from handofftax.inference.profile import Profile

__all__ = ["FULL", "QUICK", "estimate"]

FULL = Effort(particles=400, moves=6, copies=2)
QUICK = Effort(particles=250, moves=4, copies=1)
"""Enough to choose what to measure next."""

_THREADS = ThreadpoolController()


def estimate(observations: Observations, *, seed: int = 0, effort: Effort = FULL) -> Profile:
    workload = measure_sizes(observations)
    steps = observations.steps.where(observations.steps.failed != UNSCORED)
    rng = np.random.default_rng(seed % 2**64)
    # The matrices are small: threads only slow them, and by much beside a busy model.
    with _THREADS.limit(limits=1, user_api="blas"):
        as_run = fit(observations, workload, effort, rng)
        profile = as_run.profile
        residuals = checks.Residuals.of(steps, as_run.step_losses, float(profile.difficulty_variance.mean()))
        cascade = checks.find_cascade(residuals)
        if cascade is not None:
            clean = replace(observations, steps=steps.where(~cascade.tainted))
            profile = replace(profile, before_errors=fit(clean, workload, effort, rng).profile)
    return replace(profile, caveats=checks.caveats(profile, observations, residuals, cascade))
