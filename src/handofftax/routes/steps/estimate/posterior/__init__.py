"""The default estimator: one likelihood over every graded call, kept as draws."""

import math
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from handofftax.advice.profile import (
    REFERENCE_CHUNK,
    CurveDraws,
    Flags,
    Floats,
    HandoffCost,
    Profile,
    RecordedRuns,
    SizeEffects,
    TaxShape,
)
from handofftax.advice.replay import knot_weights
from handofftax.routes.steps.estimate import checks
from handofftax.routes.steps.estimate.counts import loss_from_counts
from handofftax.routes.steps.estimate.posterior.cells import Cells, gather
from handofftax.routes.steps.estimate.posterior.prior import Prior
from handofftax.routes.steps.estimate.posterior.sampler import Array, SamplerEffort, sample
from handofftax.routes.steps.estimate.sizes import MeasuredSizes, measure_sizes
from handofftax.routes.steps.estimate.whole_runs import RunPredictions, rejoined, whole_runs
from handofftax.study.observations import UNSCORED, Observations

FULL = SamplerEffort(particles=400, moves=6, copies=2)
QUICK = SamplerEffort(particles=250, moves=4, copies=1)
"""Enough to choose what to measure next."""

_THREADS = ThreadpoolController()
_BEYOND = np.geomspace(1.15, 4000, 32)
"""Loads beyond those measured, as multiples of their span. The curve there is the prior's continuation."""
_MOST_LOSS = 30.0
_LEAST_LOSS = 1e-7
_LOAD_RANGES = 8
_RUN_AWAY_SHARE = 0.1
_PRIOR_FAILURES = 0.5
_USUAL_DOUBT, _ROUGH_DOUBT, _DOUBT_OF_LOST_FACTS = 0.12, 0.4, 0.7
"""The prior chance that designs depart from the fit. A job that has broken one assumption is the likelier to
break another, and the model has only a rough shape for the facts that notes lose."""


def estimate(observations: Observations, *, seed: int = 0, effort: SamplerEffort = FULL) -> Profile:
    observations = rejoined(observations)
    workload = measure_sizes(observations)
    steps = observations.steps.where(observations.steps.failed != UNSCORED)
    rng = np.random.default_rng(seed % 2**64)
    # The matrices are small: threads only slow them, and by much beside a busy model.
    with _THREADS.limit(limits=1, user_api="blas"):
        as_run = fit(observations, workload, effort, rng)
        profile = as_run.profile
        residuals = checks.Residuals.of(steps, as_run.step_losses, float(profile.difficulty_variance.mean()))
        cascade = checks.find_cascade(residuals)
        tainted = cascade.tainted if cascade else np.zeros(len(steps), dtype=bool)
        if loses_facts := bool(observations.compares_cuts and profile.late_losses.max() > 0.5):
            tainted = tainted | checks.after_a_lost_fact(residuals)
        clean = fit(observations, workload, effort, rng, tainted) if cascade or tainted.any() else None
        is_rough = bool(cascade or profile.stretches or profile.recorded)
        doubt = _DOUBT_OF_LOST_FACTS if loses_facts else _ROUGH_DOUBT if is_rough else _USUAL_DOUBT
        runs, departs = whole_runs(
            observations, as_run.runs, clean.runs if clean else None, chance=doubt, rng=rng
        )
    profile = replace(profile, before_errors=clean.profile if clean else None, whole_runs=runs)
    departs = max(departs, (clean or as_run).refuted)
    return replace(profile, caveats=checks.caveats(profile, observations, residuals, cascade, departs))


@dataclass(frozen=True)
class Fit:
    profile: Profile
    step_losses: Floats
    """The loss of each scored step, in an episode of mean difficulty."""
    runs: RunPredictions
    refuted: bool
    """Whether the counts replaced the fitted curve at some loads."""


def fit(
    observations: Observations,
    workload: MeasuredSizes,
    effort: SamplerEffort,
    rng: np.random.Generator,
    tainted: Flags | bool = False,
) -> Fit:
    cells = gather(observations, workload, tainted)
    prior = Prior(cells, workload, independent=observations.independent)
    likelihood = Likelihood(prior)
    prior.shares_relief = observations.compares_cuts
    points = sample(likelihood, prior.dimensions, effort, rng)
    if not prior.shares_relief and _has_run_away(prior, points):
        prior.shares_relief = True
        points = sample(likelihood, prior.dimensions, effort, rng)

    lowest = cells.load_knots[0]
    knots = np.append(cells.load_knots, lowest + (cells.load_knots[-1] - lowest) * _BEYOND)
    parts = prior.parts(points, knots)
    terms = prior.terms(parts)
    luck = np.exp(math.sqrt(cells.shared_luck) * rng.standard_normal(len(parts.level), np.float32))
    scale = likelihood.scale(parts.level, terms) * luck
    counted = _curve_from_counts(observations, cells, terms * scale, parts.difficulty_variance, rng)
    for knot, losses in counted.items():
        # The curve beyond the loads measured moves with its last point.
        moved = slice(knot, None if knot == len(cells.load_knots) - 1 else knot + 1)
        parts.curve[moved] = np.maximum(parts.curve[moved] + losses / scale - parts.curve[knot], 0)
        terms[knot] = parts.curve[knot]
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
                once=_by_draw(parts.once[note]),
            ),
            due=tuple(_by_draw(due[note] * scale) for due in parts.due),
        )
        for note, (allowance, size) in enumerate(workload.notes.items())
    )
    curve = CurveDraws(knots, np.minimum(_by_draw(parts.curve * scale), _MOST_LOSS))
    recorded, on_average = _recorded(workload, curve, observations.steps_in_job), np.zeros(1)
    if (sizes := workload.own_sizes) is not None:
        effects = [CurveDraws(cells.size_knots, _by_draw(part * scale)) for part in parts.by_size]
        shares = knot_weights(cells.size_knots, sizes, 0 * sizes.astype(int), 1).T / len(sizes)
        on_average = np.sum([effect.loss for effect in effects], axis=0) @ shares
        own, on_next, after_handoff, *near_cut = effects
        by_size = SizeEffects(own, on_next, after_handoff, tuple(near_cut))
        recorded = recorded and replace(recorded, by_size=by_size, counts_steps=False)
    stretches = zip(cells.stretches, parts.own * scale, strict=True)
    profile = Profile(
        curve=CurveDraws(knots, curve.loss + on_average),
        recorded=recorded,
        stretches=tuple(replace(stretch, own=_by_draw(own)) for stretch, own in stretches),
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
    steps, variance = observations.steps, float(profile.difficulty_variance.mean())
    run = np.unique(steps.run, return_inverse=True)[1][steps.failed != UNSCORED]
    on_steps, on_notes = (_by_draw(part.astype(np.float32) @ (terms * scale)) for part in cells.run_terms)
    runs = RunPredictions(
        on_steps=on_steps,
        on_notes=on_notes,
        failures=np.bincount(
            run, 1 - (1 + variance * step_losses) ** (-1 / variance), len(cells.run_weights)
        ).astype(float),
        weights=cells.run_weights,
        difficulty_variance=profile.difficulty_variance,
    )
    return Fit(profile, step_losses, runs, bool(counted))


def _has_run_away(prior: Prior, points: Array) -> bool:
    """Return whether a good share of the draws give some step a loss below zero."""
    parts = prior.parts(points)
    relief = parts.tax.min(axis=0, initial=0) / REFERENCE_CHUNK
    return bool(np.mean(parts.curve.min(axis=0) + parts.by_step[0] + relief < 0) > _RUN_AWAY_SHARE)


def _curve_from_counts(
    observations: Observations, cells: Cells, terms: Array, variance: Array, rng: np.random.Generator
) -> dict[int, Floats]:
    """Return draws of the curve, by knot, over each range of loads whose grades refute the fit."""
    steps, knots = observations.steps.where(observations.steps.failed != UNSCORED), cells.load_knots
    losses = np.maximum((terms.mean(axis=1)[cells.step_terms] * cells.step_shares).sum(axis=1), 0)
    fitted = 1 - (1 + variance.mean() * losses) ** (-1 / variance.mean())
    nearest = np.rint(np.interp(steps.load, knots, np.arange(len(knots))))
    found: dict[int, Floats] = {}
    for near in np.array_split(np.arange(len(knots)), min(len(knots), _LOAD_RANGES)):
        rows = np.isin(nearest, near) & (cells.step_weights > 0)
        weight = cells.step_weights[rows]
        seen = (steps.failed[rows].astype(float), weight, steps.episode[rows])
        if (total := loss_from_counts(*seen, fitted[rows], _by_draw(variance), rng)) is not None:
            amounts = cells.step_shares[rows] * weight[:, None] / weight.sum()
            shares = np.bincount(cells.step_terms[rows].ravel(), amounts.ravel(), len(terms))
            curve = np.maximum(total - shares[len(knots) :] @ terms[len(knots) :], 0)
            found |= dict.fromkeys(near.tolist(), curve)
    return found


def _recorded(workload: MeasuredSizes, curve: CurveDraws, depth: int) -> RecordedRuns | None:
    if (episodes := workload.episodes) is None:
        return None
    return RecordedRuns(
        loads=np.concatenate(
            [base + sizes.cumsum() for base, sizes in zip(episodes.bases, episodes.sizes, strict=True)]
        ),
        depths=tuple(map(len, episodes.sizes)),
        curve=curve,
        episodes=tuple(episodes.ids.tolist()),
        bases=episodes.bases,
        job_depth=depth,
        counts_steps=True,
    )


def _by_draw(values: Array) -> Floats:
    return np.ascontiguousarray(values.T, dtype=np.float64)


class Likelihood:
    """A function of the prior's coordinates.

    The overall level is sampled as its distance from the level that would give the failures seen, since
    that is the one thing that the data pin down whatever the shape. Its own prior is Jeffreys'.
    """

    def __init__(self, prior: Prior) -> None:
        self.prior, self.cells = prior, prior.cells
        failures = self.cells.failures + _PRIOR_FAILURES
        self.rate = failures / (self.cells.calls + 1)
        self.level_error = math.sqrt(
            1 / failures / (1 - self.rate) + 0.4 / float(self.cells.group_sizes.sum())
        )

    def __call__(self, points: Array) -> Array:
        parts = self.prior.parts(points)
        terms = self.prior.terms(parts)
        terms *= self.scale(parts.level, terms)
        fit = log_likelihood(self.cells, terms, parts.difficulty_variance)
        # Above a mean loss of a few nats every call fails, and the data no longer bound the level.
        mean_loss = self._mean_loss(parts.level)
        jeffreys = _PRIOR_FAILURES * np.log(mean_loss) - 0.3 * mean_loss
        return np.asarray(fit + jeffreys + parts.level**2 / 2)

    def scale(self, level: Array, terms: Array) -> Array:
        """Return the factor that turns relative losses into nats."""
        total = np.maximum(self.cells.all_terms @ terms, 1e-3)
        return np.asarray(self._mean_loss(level) * self.cells.calls / total)

    def _mean_loss(self, level: Array) -> Array:
        usual = -math.log1p(-self.rate) * self.cells.rough_loss
        return np.asarray(usual * np.exp(np.clip(self.level_error * level, -20, 8)))


def log_likelihood(cells: Cells, terms: Array, difficulty_variance: Array) -> Array:
    """Return the chance of every grade, up to a constant, with each episode's difficulty integrated out.

    A call of loss x in an episode of difficulty z has likelihood (z·x)^events·exp(-z·x·exposure), with the
    events and exposure that `events` gives it. The gamma integral over z then has a closed form.
    """
    shape = np.reciprocal(difficulty_variance)
    after = shape + cells.group_events[:, None]
    exposure = shape + np.abs(cells.group_exposure @ terms)
    # ln Γ(after) - ln Γ(shape) + shape·ln(shape) - after·ln(exposure), with the large terms cancelled.
    episode = after * np.log(after / exposure) - 0.5 * np.log(after * difficulty_variance)
    episode += _stirling_rest(after) - _stirling_rest(shape)
    failures = np.log(np.maximum(cells.event_terms @ terms, _LEAST_LOSS))
    return np.asarray(cells.events @ failures + cells.group_sizes @ episode)


def _stirling_rest(x: Array) -> Array:
    """Return what Stirling's formula leaves of ln Γ(x), within 0.003 from x = 1/6 up."""
    return np.asarray(1 / (12 * x + 0.5 / (x + 0.5)))
