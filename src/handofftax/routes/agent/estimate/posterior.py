"""Each policy's success or mean score, from whole-run outcomes under the policies assigned.

Outcomes are summarised by generalised least squares on the arcsine scale, where a run's variance does not
depend on its rate, with runs of one case correlated. Each world of the prior is then a Gaussian around
that world's own forecast, so the posterior is a mixture with exact weights. With few runs the worlds lend
strength between policies; with many, each policy's own runs prevail, whether or not any world fits.

A score is taken as a share of its range, which varies less than a pass or fail of the same mean would.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from handofftax.advice.profile import Floats, Ints
from handofftax.advice.scores import ScoreRange
from handofftax.core.policy import DEFAULT_NOTE_TOKENS, ONE_AGENT, Policy
from handofftax.routes.agent.estimate.runs import ObservedRun
from handofftax.routes.agent.estimate.scores import shares_of
from handofftax.routes.agent.estimate.typical import KNOTS, AverageRun, TypicalRun

DRAWS = 2000
_PASSES = 2
_UNSEEN_RUNS, _UNSEEN_RUNS_FOR_THE_MEAN = 2.5, 0.05
"""Scores that have been alike so far are allowed the variance of so many runs at the far end of the range.

That is for the intervals. The means get little of it, or the prior would outweigh a small and steady lead.
"""
_RUNS_OF_POOLED_VARIANCE = 4
_USUAL_CORRELATION = 0.3
_PAIRS_OF_PRIOR = 10
_CASES_OF_DOUBT = 6
WORLDS = 2500
_FLAT_SHARE = 0.25
_FREE_HANDOFF_SHARE = 0.1
_RESET_TAX = 4.0

# How far the truth may lie from any such world, on the arcsine scale, where 0.02 is at most a point.
_LEVEL_MISFIT = 0.5
_SMOOTH_MISFIT = 0.05
_OWN_MISFIT = 0.018
_KIND_MISFIT = 0.04
_DESIGN_MISFIT = 0.8
MISFIT_SCALES = {0.5: 0.3, 1.2: 0.4, 3.0: 0.22, 8.0: 0.07, 30.0: 0.01}
_UNLIKE_KINDS_MISFIT, _UNLIKE_KINDS_CHANCE = 0.9, 0.12
"""One note prompt may drop the very fact that another keeps."""

Misfits = list[tuple[float, Floats]]
"""Covariances of what the worlds leave out, each with its prior weight."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Posterior:
    policies: tuple[Policy, ...]
    workload: TypicalRun
    exposures: tuple[AverageRun, ...]
    rate: Floats
    """Draws by policies, of success or of the score's share, over the population of the cases."""
    curve: Floats
    """Draws by the workload's knots, in nats a step."""
    tax: Floats
    """Draws by policies, in nats a handoff."""
    case_correlation: float
    dispersion: float
    """A run's variance, against that of a pass or fail with the same mean."""

    def of(self, policy: Policy) -> Floats:
        return self.rate[:, self.policies.index(policy)]

    def lead_variance(self, baseline: int) -> Floats:
        """Return for each policy the variance of one run's lead over the baseline's on the same case."""
        own = self.dispersion * (self.rate * (1 - self.rate)).mean(axis=0)
        return np.asarray(own + own[baseline] - 2 * self.case_correlation * np.sqrt(own * own[baseline]))


def fit(
    results: Sequence[ObservedRun],
    wanted: Sequence[Policy],
    seed: int = 0,
    scores: ScoreRange | None = None,
    workload: TypicalRun | None = None,
) -> Posterior:
    """Fit the policies wanted, those that were run, and one agent.

    With a range of `scores` it fits the score.
    """
    policies = tuple(dict.fromkeys([ONE_AGENT, *wanted, *(result.policy for result in results)]))
    workload = workload or TypicalRun.of(results)
    exposures = tuple(map(workload.exposure, policies))
    values = shares_of(results, scores)
    runs, totals = tabulate(results, policies, values)
    table = _Table(runs, totals, tabulate(results, policies, values**2)[1])
    alike = _same([(kind_of(p), design_of(p)) if p.hands_off else p for p in policies])

    curves, taxes = _curves(exposures[0]), _taxes(policies)
    shapes = curves @ np.column_stack([e.steps_at for e in exposures])
    shapes += taxes * [e.handoffs for e in exposures]
    share = runs.sum(axis=0) / runs.sum()
    level = _level(shapes, share, (totals.sum() + 0.5) / (runs.sum() + 1))
    forecasts = np.exp(-level[:, None] * shapes)
    centres = _to_arcsine(forecasts)
    handed_off = tabulate(results, policies, [result.outcome.handoffs > 0 for result in results])[1]
    misfits = _misfits(policies, exposures, handed_off.sum(axis=0) / np.maximum(runs.sum(axis=0), 1))

    rng = np.random.default_rng(seed)
    rates = (totals.sum(axis=0) + 4 * forecasts.mean(axis=0)) / (runs.sum(axis=0) + 4)

    def drawn(rates: Floats, unseen: float) -> tuple[_Likelihood, Ints, Floats]:
        likelihood = _summarise(table, rates, alike, unseen if scores else None)
        chosen, angles = _draw(centres, misfits, likelihood.precision, likelihood.pull, rng)
        return likelihood, chosen, np.sin(angles / 2) ** 2

    for _ in range(_PASSES):
        likelihood, chosen, rate = drawn(rates, _UNSEEN_RUNS_FOR_THE_MEAN)
        rates = rate.mean(axis=0)
    if scores:
        _, chosen, rate = drawn(rates, _UNSEEN_RUNS)
        rate = np.clip(rate - rate.mean(axis=0) + rates, 0, 1)

    # The curve and the tax take up the uncertainty in the level.
    drawn_rate = np.clip(rate @ share, 1e-6, 1 - 1e-6)
    scale = (level[chosen] * np.log(drawn_rate) / np.log(forecasts[chosen] @ share))[:, None]
    return Posterior(
        policies=policies,
        workload=workload,
        exposures=exposures,
        rate=rate,
        curve=scale * curves[chosen],
        tax=scale * taxes[chosen],
        case_correlation=likelihood.case_correlation,
        dispersion=likelihood.dispersion,
    )


def tabulate(
    results: Sequence[ObservedRun], policies: Sequence[Policy], values: Sequence[float] | Floats
) -> tuple[Floats, Floats]:
    """Return the number of runs and the total of their values, as cases by policies."""
    columns = {policy: column for column, policy in enumerate(policies)}
    cases, rows = np.unique([result.case for result in results], return_inverse=True)
    cells = (rows, np.array([columns[result.policy] for result in results]))
    runs, totals = np.zeros((2, len(cases), len(policies)))
    np.add.at(runs, cells, 1)
    np.add.at(totals, cells, values)
    return runs, totals


def _to_arcsine(rates: Floats) -> Floats:
    return 2 * np.arcsin(np.sqrt(rates))


def _level(shapes: Floats, share: Floats, rate: float) -> Floats:
    """Find for each world the factor on its losses that gives the runs' overall rate, by Newton's method."""
    level = -np.log(rate) / (shapes @ share)
    for _ in range(6):
        rates = np.exp(-level[:, None] * shapes)
        level += (rates @ share - rate) / ((rates * shapes) @ share)
    return np.asarray(level)


class _Table(NamedTuple):
    """The counts and sums of the runs, as cases by policies."""

    runs: Floats
    totals: Floats
    squares: Floats


class _Likelihood(NamedTuple):
    """The likelihood `exp(pull @ x - x @ precision @ x / 2)`, where x holds the policies' arcsine rates."""

    precision: Floats
    pull: Floats
    case_correlation: float
    dispersion: float


def _summarise(table: _Table, rates: Floats, alike: Floats, unseen: float | None) -> _Likelihood:
    """Return the likelihood, linearised at `rates`.

    `alike` marks the pairs of policies that could go wrong in the same way.

    `unseen` is None for pass and fail, whose variance follows from the mean.
    """
    runs = table.runs
    margin = 1 / (runs.sum() + 10)
    rates = np.clip(rates, margin, 1 - margin)
    spread = np.sqrt(rates * (1 - rates))
    totals = (table.totals - runs * rates) / spread
    squares = (table.squares - 2 * rates * table.totals + runs * rates**2) / spread**2
    pooled = scale = 1.0
    if unseen is not None:
        # About each policy's own mean, so that a real difference is not taken for noise.
        scale, counts = max(squares.sum() / runs.sum(), 1e-9), runs.sum(axis=0)
        within = squares.sum() - (totals.sum(axis=0) ** 2 / np.maximum(counts, 1)).sum()
        pooled = float(np.clip((within + 2 * scale) / (runs.sum() - (counts > 0).sum() + 2), 1e-6, 1))
    by_case, by_cell = _correlations(runs, totals / scale**0.5, squares / scale)

    of_run, of_cell = (
        np.full(len(rates), pooled * (1 - by_cell)),
        np.full(len(rates), pooled * (by_cell - by_case)),
    )
    if unseen is not None:
        prior = _RUNS_OF_POOLED_VARIANCE
        own = (squares.sum(axis=0) + prior * pooled) / (runs.sum(axis=0) + prior)
        far = unseen * (np.maximum(rates, 1 - rates) / spread) ** 2
        more = np.maximum(own - pooled, 0) + far / np.maximum(alike @ runs.sum(axis=0), 1)
        of_run += np.minimum(more, 1 - pooled)

    # Near a rate of 0 or 1, runs that all ended alike say half as much as a Gaussian would have it.
    # Far from there they say more, so only a little is taken off where other policies' runs differ.
    rarer = min(table.totals.sum(), (runs - table.totals).sum())
    expected = alike @ (runs.sum(axis=0) * np.minimum(rates, 1 - rates))
    sharpness = np.minimum((rarer + 1) / (rarer + 2), (expected + 3) / (expected + 4))
    weights = sharpness * runs / (of_run + of_cell * runs)
    of_case = pooled * by_case / sharpness.max()
    working = _to_arcsine(rates) + totals / np.maximum(runs, 1)
    shared = of_case / (1 + of_case * weights.sum(axis=1))
    precision = np.diag(weights.sum(axis=0)) - weights.T @ (shared[:, None] * weights)
    weighted = weights * working
    pull = weighted.sum(axis=0) - weights.T @ (shared * weighted.sum(axis=1))
    # The variances above are themselves estimates. As Student's t does, trust few cases less.
    trust = len(runs) / (len(runs) + _CASES_OF_DOUBT)
    return _Likelihood(trust * precision, trust * pull, by_case, pooled)


def _correlations(runs: Floats, totals: Floats, squares: Floats) -> tuple[float, float]:
    """Estimate the correlation between runs of one case under two policies, and under the same one.

    The second is near 1 at temperature 0.
    """

    def shrunk(products: float, pairs: float, usual: float) -> float:
        return (products / 2 + _PAIRS_OF_PRIOR * usual) / (pairs / 2 + _PAIRS_OF_PRIOR)

    in_cells, cell_squares = (totals**2).sum(), (runs**2).sum()
    across = shrunk(
        (totals.sum(axis=1) ** 2).sum() - in_cells,
        (runs.sum(axis=1) ** 2).sum() - cell_squares,
        _USUAL_CORRELATION,
    )
    by_case = float(np.clip(across, 0, 0.85))
    within = shrunk(in_cells - squares.sum(), cell_squares - runs.sum(), by_case + 0.1)
    return by_case, float(np.clip(within, by_case, 0.99))


def _draw(
    centres: Floats, misfits: Misfits, precision: Floats, pull: Floats, rng: np.random.Generator
) -> tuple[np.ndarray, Floats]:
    """Draw worlds in proportion to their evidence, and for each draw every policy's arcsine rate."""
    gaps = pull - centres @ precision
    at_centre = ((gaps + pull) * centres).sum(axis=1) / 2
    roots, evidence = [], []
    for weight, covariance in misfits:
        before = np.linalg.cholesky(covariance)
        update = np.linalg.cholesky(np.eye(len(pull)) + before.T @ precision @ before)
        root = np.linalg.solve(update, before.T)
        roots.append(root)
        gain = ((gaps @ root.T) ** 2).sum(axis=1) / 2
        evidence.append(np.log(weight) - np.log(np.diag(update)).sum() + at_centre + gain)
    weights = np.exp(np.ravel(evidence) - np.max(evidence))
    scales, chosen = np.divmod(rng.choice(len(weights), DRAWS, p=weights / weights.sum()), len(centres))
    angles = centres[chosen]
    for index, root in enumerate(roots):
        own = scales == index
        angles[own] += (gaps[chosen[own]] @ root.T + rng.standard_normal((own.sum(), len(pull)))) @ root
    return chosen, angles


@dataclass(frozen=True)
class PriorWorlds:
    """The worlds that an agent might live in, before any run.

    Only proportions are drawn; the data set the level.

    In each, a run's loss in nats is in proportion to `1 + attention + tax * handoffs`: what no policy
    changes, what long prompts add, and what handoffs add.
    """

    rise: Floats
    """Worlds by knots: the shape of the curve above its floor."""
    attention: Floats
    """What that adds to one agent's run."""
    tax: Floats
    note_exponent: Floats
    """The tax falls with this power of the note's length."""


@cache
def worlds() -> PriorWorlds:
    rng = np.random.default_rng(0)

    def spread(low: float, high: float, zero_share: float) -> Floats:
        return np.exp(rng.uniform(np.log(low), np.log(high), WORLDS)) * (rng.random(WORLDS) >= zero_share)

    knee = np.maximum(rng.uniform(-0.3, 0.75, (WORLDS, 1)), 0)
    power = np.exp(rng.normal(0.1, 0.4, (WORLDS, 1)))
    return PriorWorlds(
        rise=np.maximum(np.linspace(0, 1, KNOTS) - knee, 0) ** power,
        attention=spread(0.05, 100, _FLAT_SHARE),
        tax=spread(0.003, 4, _FREE_HANDOFF_SHARE),
        note_exponent=np.maximum(rng.uniform(-0.3, 0.9, WORLDS), 0),
    )


def kind_of(policy: Policy) -> tuple[object, ...]:
    """Return a policy's kind.

    Policies of one kind differ only in when they hand off and how long the note is.
    """
    return (policy.handoff, policy.note_model, policy.note_prompt, policy.keep_recent)


def design_of(policy: Policy) -> Policy:
    """Return a policy without its handoffs. No curve says how two designs compare."""
    timeless = {"chunk": None, "compact_at_tokens": None, "note_tokens": 0, "keep_recent": 0}
    return replace(policy, **timeless, strategy=None, note_model=None, note_prompt=None)


def _taxes(policies: Sequence[Policy]) -> Floats:
    """Return the cost of one handoff, as worlds by policies."""
    drawn = worlds()
    kinds = list(dict.fromkeys(kind_of(policy) for policy in policies if policy.hands_off))
    factors = np.exp(np.random.default_rng(1).normal(0, 0.8, (len(kinds), WORLDS)))
    columns = []
    for policy in policies:
        tax = drawn.tax * factors[kinds.index(kind_of(policy))] if policy.hands_off else 0 * drawn.tax
        if policy.handoff == "note":
            tax = tax * (DEFAULT_NOTE_TOKENS / policy.note_tokens) ** drawn.note_exponent
        columns.append(tax * (_RESET_TAX if policy.handoff == "reset" else 1))
    return np.column_stack(columns)


def _curves(single: AverageRun) -> Floats:
    """Return the loss of one step, as worlds by knots."""
    drawn = worlds()
    height = drawn.attention / np.maximum(drawn.rise @ single.steps_at, 1e-9)
    return np.asarray(1 / single.steps_at.sum() + height[:, None] * drawn.rise)


def _misfits(policies: Sequence[Policy], exposures: Sequence[AverageRun], seen: Floats) -> Misfits:
    """Return the ways in which policies may depart from the curve.

    `seen` is the share of each policy's runs that handed off, which the typical run may not foresee.
    """
    busy = np.log1p([exposure.handoffs for exposure in exposures])
    reached = np.maximum([exposure.reached for exposure in exposures], seen)
    near = np.exp(-0.5 * (busy[:, None] - busy) ** 2)
    both_reach = np.outer(reached, reached)
    by_kind = _same([kind_of(policy) for policy in policies]) * both_reach * (0.5 + 0.5 * near)
    scaled = (
        _SMOOTH_MISFIT**2 * near
        + _KIND_MISFIT**2 * by_kind
        + _OWN_MISFIT**2 * (np.eye(len(busy)) + _same([p.note_tokens for p in policies]) * both_reach)
    )
    always = _LEVEL_MISFIT**2 + _DESIGN_MISFIT**2 * _same([*map(design_of, policies)])
    misfits = [(weight, always + scale**2 * scaled) for scale, weight in MISFIT_SCALES.items()]
    if len({kind_of(policy) for policy in policies if policy.hands_off}) > 1:
        misfits.append((_UNLIKE_KINDS_CHANCE, always + scaled + _UNLIKE_KINDS_MISFIT**2 * by_kind))
    return misfits


def _same(items: Sequence[object]) -> Floats:
    places = np.array([items.index(item) for item in items])
    return np.asarray(places[:, None] == places, dtype=float)
