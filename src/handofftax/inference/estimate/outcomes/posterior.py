"""Each policy's success, from whole-run outcomes under the policies assigned.

Outcomes are summarised by generalised least squares on the arcsine scale, where a run's variance does not
depend on its rate, with runs of one case correlated. Each world of the prior is then a Gaussian around
that world's own forecast, so the posterior is a mixture with exact weights. With few runs the worlds lend
strength between policies; with many, each policy's own runs prevail, whether or not any world fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from msgspec.structs import replace

from handofftax.core.policy import DEFAULT_NOTE_TOKENS, ONE_AGENT, Policy
from handofftax.inference.estimate.outcomes.runs import ObservedRun
from handofftax.inference.estimate.outcomes.typical import KNOTS, Exposure, TypicalRun
from handofftax.inference.profile import Floats

DRAWS = 2000
_PASSES = 2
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
_BEYOND_COMPACTION_MISFIT = 0.4
MISFIT_SCALES = {0.5: 0.3, 1.2: 0.4, 3.0: 0.22, 8.0: 0.07, 30.0: 0.01}


@dataclass(frozen=True, kw_only=True, eq=False)
class Posterior:
    policies: tuple[Policy, ...]
    workload: TypicalRun
    exposures: tuple[Exposure, ...]
    success: Floats
    """Draws by policies, over the population that the cases come from."""
    curve: Floats
    """Draws by the workload's knots, in nats a step."""
    tax: Floats
    """Draws by policies, in nats a handoff."""
    case_correlation: float

    def of(self, policy: Policy) -> Floats:
        return self.success[:, self.policies.index(policy)]


def fit(results: Sequence[ObservedRun], wanted: Sequence[Policy], seed: int = 0) -> Posterior:
    """For the policies wanted, those run, and one agent."""
    policies = tuple(dict.fromkeys([ONE_AGENT, *wanted, *(result.policy for result in results)]))
    workload = TypicalRun.of(results)
    exposures = tuple(map(workload.exposure, policies))
    runs, wins = tabulate(results, policies, [result.outcome.success for result in results])

    curves, taxes = _curves(exposures[0]), _taxes(policies)
    shapes = curves @ np.column_stack([e.steps_at for e in exposures])
    shapes += taxes * [e.handoffs for e in exposures]
    share = runs.sum(axis=0) / runs.sum()
    level = _level(shapes, share, (wins.sum() + 0.5) / (runs.sum() + 1))
    forecasts = np.exp(-level[:, None] * shapes)
    centres = _to_arcsine(forecasts)
    always, scaled = _misfit(policies, exposures)

    rng = np.random.default_rng(seed)
    rates = (wins.sum(axis=0) + 4 * forecasts.mean(axis=0)) / (runs.sum(axis=0) + 4)
    for _ in range(_PASSES):
        precision, pull, correlation = _summarise(runs, wins, rates)
        chosen, angles = _draw(centres, always, scaled, precision, pull, rng)
        success = np.sin(np.clip(angles, 0, np.pi) / 2) ** 2
        rates = success.mean(axis=0)

    # The curve and the tax take up the uncertainty in the level.
    drawn_rate = np.clip(success @ share, 1e-6, 1 - 1e-6)
    scale = (level[chosen] * np.log(drawn_rate) / np.log(forecasts[chosen] @ share))[:, None]
    return Posterior(
        policies=policies,
        workload=workload,
        exposures=exposures,
        success=success,
        curve=scale * curves[chosen],
        tax=scale * taxes[chosen],
        case_correlation=correlation,
    )


def tabulate(
    results: Sequence[ObservedRun], policies: Sequence[Policy], values: Sequence[float]
) -> tuple[Floats, Floats]:
    """Cases by policies: the number of runs, and the total of their values."""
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
    """For each world, the factor on its losses that gives the runs their overall rate, by Newton's method."""
    level = -np.log(rate) / (shapes @ share)
    for _ in range(6):
        rates = np.exp(-level[:, None] * shapes)
        level += (rates @ share - rate) / ((rates * shapes) @ share)
    return np.asarray(level)


def _summarise(runs: Floats, wins: Floats, rates: Floats) -> tuple[Floats, Floats, float]:
    """The likelihood as `exp(pull @ x - x @ precision @ x / 2)`, linearised at `rates`."""
    margin = 1 / (runs.sum() + 10)
    rates = np.clip(rates, margin, 1 - margin)
    spread = np.sqrt(rates * (1 - rates))
    totals = (wins - runs * rates) / spread
    squares = (wins * (1 - rates) ** 2 + (runs - wins) * rates**2) / spread**2
    by_case, by_cell = _correlations(runs, totals, squares)

    weights = runs / (1 - by_cell + (by_cell - by_case) * runs)
    working = _to_arcsine(rates) + totals / np.maximum(runs, 1)
    shared = by_case / (1 + by_case * weights.sum(axis=1))
    precision = np.diag(weights.sum(axis=0)) - weights.T @ (shared[:, None] * weights)
    weighted = weights * working
    pull = weighted.sum(axis=0) - weights.T @ (shared * weighted.sum(axis=1))
    # The variances above are themselves estimates. As Student's t does, trust few cases less.
    trust = len(runs) / (len(runs) + _CASES_OF_DOUBT)
    return trust * precision, trust * pull, by_case


def _correlations(runs: Floats, totals: Floats, squares: Floats) -> tuple[float, float]:
    """Between runs of one case under two policies, and under the same one: near 1 at temperature 0."""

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
    centres: Floats, always: Floats, scaled: Floats, precision: Floats, pull: Floats, rng: np.random.Generator
) -> tuple[np.ndarray, Floats]:
    """Worlds in proportion to their evidence, and for each a draw of every policy's arcsine rate."""
    gaps = pull - centres @ precision
    at_centre = ((gaps + pull) * centres).sum(axis=1) / 2
    roots, evidence = [], []
    for scale, weight in MISFIT_SCALES.items():
        before = np.linalg.cholesky(always + scale**2 * scaled)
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
class Worlds:
    """Those that an agent might live in, before any run. Only proportions are drawn; the data set the level.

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
def worlds() -> Worlds:
    rng = np.random.default_rng(0)

    def spread(low: float, high: float, zero_share: float) -> Floats:
        return np.exp(rng.uniform(np.log(low), np.log(high), WORLDS)) * (rng.random(WORLDS) >= zero_share)

    knee = np.maximum(rng.uniform(-0.3, 0.75, (WORLDS, 1)), 0)
    power = np.exp(rng.normal(0.1, 0.4, (WORLDS, 1)))
    return Worlds(
        rise=np.maximum(np.linspace(0, 1, KNOTS) - knee, 0) ** power,
        attention=spread(0.05, 100, _FLAT_SHARE),
        tax=spread(0.003, 4, _FREE_HANDOFF_SHARE),
        note_exponent=np.maximum(rng.uniform(-0.3, 0.9, WORLDS), 0),
    )


def kind_of(policy: Policy) -> tuple[object, ...]:
    """Policies of one kind differ only in when they hand off and how long the note is."""
    return (policy.handoff, policy.note_model, policy.note_prompt, policy.keep_recent)


def _taxes(policies: Sequence[Policy]) -> Floats:
    """Worlds by policies: the cost of one handoff."""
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


def _curves(single: Exposure) -> Floats:
    """Worlds by knots: the loss of one step."""
    drawn = worlds()
    height = drawn.attention / np.maximum(drawn.rise @ single.steps_at, 1e-9)
    return np.asarray(1 / single.steps_at.sum() + height[:, None] * drawn.rise)


def _misfit(policies: Sequence[Policy], exposures: Sequence[Exposure]) -> tuple[Floats, Floats]:
    """Covariances of what the worlds leave out: a part that is always there, and one of unknown scale."""
    busy = np.log1p([exposure.handoffs for exposure in exposures])
    reached = np.array([exposure.reached for exposure in exposures])
    near = np.exp(-0.5 * (busy[:, None] - busy) ** 2)
    both_reach = np.outer(reached, reached)
    scaled = (
        _SMOOTH_MISFIT**2 * near
        + _KIND_MISFIT**2 * _same([kind_of(policy) for policy in policies]) * both_reach * (0.5 + 0.5 * near)
        + _OWN_MISFIT**2 * (np.eye(len(busy)) + _same([p.note_tokens for p in policies]) * both_reach)
    )
    timeless = {"chunk": None, "compact_at_tokens": None, "note_tokens": 0, "keep_recent": 0}
    others = [replace(p, **timeless, strategy=None, note_model=None, note_prompt=None) for p in policies]
    return _LEVEL_MISFIT**2 + _BEYOND_COMPACTION_MISFIT**2 * _same(others), scaled


def _same(items: Sequence[object]) -> Floats:
    return np.array([[first == second for second in items] for first in items], dtype=float)
