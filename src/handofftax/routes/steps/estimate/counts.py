"""The last check of a fit: it is compared with the failures counted at each load and under each design.

The fit gives way only where it plainly disagrees with the counts, and there the counts replace it.
"""

import numpy as np

from handofftax.advice.profile import CurveDraws, Floats, Ints

_PLAINLY = 3.3
"""Standard errors. Chance alone gives such a difference once in a thousand comparisons."""
_RARELY = 0.001
_LEAST_RATIO = 1.5
_SAME_DESIGN = 1.5
"""Whole runs count as one design while their numbers of agents lie within this ratio."""


def loss_from_counts(
    failed: Floats, weight: Floats, episode: Ints, fitted: Floats, variance: Floats, rng: np.random.Generator
) -> Floats | None:
    """Return draws of the loss that some steps' grades show, or None if the fit agrees with them.

    `fitted` holds each step's fitted chance of failing, and `variance` the draws of the episodes' difficulty.
    """
    member = np.unique(episode, return_inverse=True)[1]
    seen, expected = np.bincount(member, weight * failed), np.bincount(member, weight * fitted)
    calls, failures, forecast = weight.sum(), seen.sum(), expected.sum()
    if not forecast > 0 or 1 / _LEAST_RATIO < failures / forecast < _LEAST_RATIO:
        return None
    # Failures that share an episode are worth fewer than their number.
    scatter = np.sum((seen - expected * failures / forecast) ** 2) / max(failures, 1.0)
    bunching = max(scatter, 1 + variance.mean() * (expected @ expected) / forecast)
    if 2 * abs(np.sqrt(failures + 0.375) - np.sqrt(forecast + 0.375)) < _PLAINLY * np.sqrt(bunching):
        return None
    right = rng.beta((calls - failures) / bunching + 0.5, failures / bunching + 0.5, len(variance))
    return np.asarray(np.expm1(-variance * np.log(np.maximum(right, 1e-6))) / variance)


def held_to_whole_runs(
    departure: CurveDraws,
    lost: Floats,
    agents: Floats,
    succeeded: Floats,
    weight: Floats,
    rng: np.random.Generator,
) -> CurveDraws | None:
    """Return the departure that makes each refuted design's forecast its count, or None if none is refuted.

    `lost` holds draws by runs of the nats that the fit expects a run to lose, before any departure.
    """
    design = _design_of(agents)
    forecast, refuted = np.exp(-lost * np.exp(departure(agents))), {}
    for runs in (design == each for each in np.unique(design)):
        count, successes = weight[runs].sum(), weight[runs] @ succeeded[runs]
        if count < 1:
            continue
        counted = rng.beta(successes + 0.5, count - successes + 0.5, len(lost)).clip(1e-9, 1 - 1e-9)
        chance = forecast[:, runs] @ weight[runs] / count
        # The forecast is refuted if its draws would hardly ever give a count as far out as this one.
        replicas = rng.binomial(round(count), chance.clip(0, 1), (10, len(chance)))
        if min(np.mean(replicas <= np.ceil(successes)), np.mean(replicas >= np.floor(successes))) < _RARELY:
            fitted = np.exp(-lost[:, runs]).mean(axis=1).clip(1e-300, 1 - 1e-9)
            refuted[design[runs][0]] = np.log(np.log(counted) / np.log(fitted))
    if not refuted:
        return None
    knots = np.union1d(agents, departure.knots)
    loss = departure(knots)
    for each, draws in refuted.items():
        loss[:, _design_of(knots) == each] = draws[:, None]
    return CurveDraws(knots, loss)


def _design_of(agents: Floats) -> Floats:
    """Number the designs, with 0 for one agent."""
    return np.asarray(np.ceil(np.log(agents) / np.log(_SAME_DESIGN) - 1e-9))
