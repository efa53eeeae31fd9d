"""One fit of the model to a set of graded calls."""

from dataclasses import dataclass

import numpy as np

from handofftax.inference.estimate.posterior.cells import gather
from handofftax.inference.estimate.posterior.likelihood import Likelihood
from handofftax.inference.estimate.posterior.prior import Prior
from handofftax.inference.estimate.posterior.sampler import Array, Effort, sample
from handofftax.inference.estimate.sizes import MeasuredSizes
from handofftax.inference.observations import Observations
from handofftax.inference.profile import CurveDraws, Floats, HandoffCost, Profile, TaxShape

_BEYOND = np.geomspace(1.15, 4000, 32)
"""Loads beyond those measured, as multiples of their span. The curve there is the prior's continuation."""
_MOST_LOSS = 30.0


@dataclass(frozen=True)
class Fit:
    profile: Profile
    step_losses: Floats
    """Of each scored step, in an episode of mean difficulty."""


def fit(observations: Observations, workload: MeasuredSizes, effort: Effort, rng: np.random.Generator) -> Fit:
    cells = gather(observations, workload)
    prior = Prior(cells, workload, independent=observations.independent)
    likelihood = Likelihood(prior)
    points = sample(likelihood, prior.dimensions, effort, rng)

    lowest = cells.load_knots[0]
    knots = np.append(cells.load_knots, lowest + (cells.load_knots[-1] - lowest) * _BEYOND)
    parts = prior.parts(points, knots)
    terms = prior.terms(parts)
    scale = likelihood.scale(parts.level, terms)
    handoffs = tuple(
        HandoffCost(
            note_tokens=allowance,
            note_tokens_produced=size.produced,
            added_tokens=size.added,
            tax=_by_draw(parts.tax[note] * scale) * workload.scored_share,
            note_loss=_by_draw(parts.check_loss[note] * scale) if prior.checked[note] else None,
            shape=TaxShape(
                weights=_by_draw(parts.weights[note]),
                whole=_by_draw(parts.whole[note]),
                chunk_exponent=_by_draw(parts.chunk_exponent[note]),
                decay=_by_draw(parts.decay[note]),
                generations=cells.generations,
            ),
        )
        for note, (allowance, size) in enumerate(workload.notes.items())
    )
    profile = Profile(
        curve=CurveDraws(knots, np.minimum(_by_draw(parts.curve * scale), _MOST_LOSS)),
        by_step=CurveDraws(cells.step_knots, _by_draw(parts.by_step * scale)),
        base_tokens=workload.base_tokens,
        step_tokens=workload.step_tokens,
        handoffs=handoffs,
        difficulty_variance=_by_draw(parts.difficulty_variance),
        scored_share=workload.scored_share,
        output_tokens=workload.output_tokens,
        window=observations.window,
        measured_loads=workload.measured_loads,
        check=observations.check,
        method="posterior",
    )
    mean_terms = (terms * scale).mean(axis=1, dtype=np.float64)
    step_losses = np.maximum((mean_terms[cells.step_terms] * cells.step_shares).sum(axis=1), 1e-6)
    return Fit(profile, step_losses)


def _by_draw(values: Array) -> Floats:
    return np.ascontiguousarray(values.T, dtype=np.float64)
