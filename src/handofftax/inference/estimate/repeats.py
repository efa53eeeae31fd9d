"""Several samples of each problem: how their failures hang together, and what a vote can reach."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from handofftax import theory
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.estimates import Estimate
from handofftax.inference.estimate import repeats_votes as votes
from handofftax.inference.estimate.repeats_laws import (
    Floats,
    SampleCounts,
    ShapeFree,
    fit_beta,
    fit_common_shock,
)

_DRAWS = 2000
_SAMPLES_FOR_A_LAW = 256
_MISFIT = 11.34 / 2
"""A family is rejected this far below the shape-free log-likelihood: chi-squared, 3 degrees, 1%."""


class FittedLaw(Struct, frozen=True, kw_only=True):
    failure: float
    correlation: float
    floor: Estimate
    """Its interval holds only if the law has this shape."""
    fits: bool


class Repeats(Struct, frozen=True, kw_only=True):
    """Problems weigh alike. `pass_at`, `pass_all`, `majority` and `plurality` are shares right, by k."""

    problems: int
    samples: int
    failure: Estimate
    correlation: Estimate
    """Between the failures of two samples of one problem."""
    vote_floor: Estimate
    """The failure that no majority vote removes, with no shape assumed for the law."""
    floor_bound: Estimate | None
    """The most that failure and correlation allow the floor to be (Corollary 3), if failure < ½."""
    laws: dict[str, FittedLaw]
    """`common_shock` and `beta`."""
    pass_at: dict[int, float]
    pass_all: dict[int, float]
    majority: dict[int, float]
    plurality: dict[int, float] | None
    """None without answers."""
    mostly_wrong: int
    """Problems with under half of their samples right."""
    never_right: int
    plurality_of_all: float | None
    """The share of problems whose commonest answer is right."""


def estimate_repeats(
    failures: ArrayLike,
    samples: ArrayLike,
    wrong_answers: Iterable[Sequence[int]] | None = None,
    *,
    seed: int = 0,
) -> Repeats:
    """From each problem's count of failures and of samples.

    `wrong_answers` gives, for each problem, how many samples gave each distinct wrong answer. Failures
    that it leaves out gave no answer, and cast no vote.
    """
    wrong, drawn = _checked(failures, samples)
    rng = np.random.default_rng(seed)
    tally, thinned = SampleCounts.of(wrong, drawn), _thinned(wrong, drawn, rng)
    failure, correlation, bound = _moments(tally, rng)
    free = ShapeFree(thinned)
    shaped = {"common_shock": fit_common_shock(thinned), "beta": fit_beta(thinned)}
    sizes = votes.sizes(tally)
    ballots = None if wrong_answers is None else _ballots(wrong, drawn, wrong_answers)
    plurality = None
    if ballots is not None:
        plurality = {1: votes.pass_at(tally, 1)} | {
            k: votes.plurality_right(ballots, k, rng) for k in sizes[1:]
        }
    return Repeats(
        problems=len(drawn),
        samples=int(drawn.sum()),
        failure=failure,
        correlation=correlation,
        vote_floor=free.floor,
        floor_bound=bound,
        laws={
            name: FittedLaw(
                failure=law.failure,
                correlation=law.correlation,
                floor=law.floor,
                fits=free.log_likelihood - law.log_likelihood < _MISFIT,
            )
            for name, law in shaped.items()
        },
        pass_at={k: votes.pass_at(tally, k) for k in sizes},
        pass_all={k: votes.pass_all(tally, k) for k in sizes},
        majority={k: votes.majority_right(tally, k) for k in sizes},
        plurality=plurality,
        mostly_wrong=int((2 * wrong > drawn).sum()),
        never_right=int((wrong == drawn).sum()),
        plurality_of_all=None if ballots is None else votes.plurality_of_all(ballots),
    )


def law_draws(failures: ArrayLike, samples: ArrayLike, draws: int = 200, *, seed: int = 0) -> theory.Atoms:
    """Shape-free laws that the counts allow, one a draw, for `theory.vote_failure` and its kin."""
    rng = np.random.default_rng(seed)
    return ShapeFree(_thinned(*_checked(failures, samples), rng)).draws(draws, rng)


def _checked(failures: ArrayLike, samples: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    wrong, drawn = np.broadcast_arrays(
        np.atleast_1d(failures).astype(np.int64), np.asarray(samples, np.int64)
    )
    if ((wrong < 0) | (wrong > drawn) | (drawn < 1) | (drawn >= 10**9)).any():
        raise BadInput("Each problem needs from 1 to a billion samples, and no more failures than samples.")
    if (drawn > 1).sum() < 2:
        raise CannotFinish("Dependence among samples needs two problems or more with two samples or more.")
    return wrong, drawn


def _thinned(wrong: NDArray[np.int64], drawn: NDArray[np.int64], rng: np.random.Generator) -> SampleCounts:
    """More samples than this would tell rates apart more finely than the laws' grid does."""
    kept = np.minimum(drawn, _SAMPLES_FOR_A_LAW)
    return SampleCounts.of(rng.hypergeometric(wrong, drawn - wrong, kept), kept)


def _ballots(
    wrong: NDArray[np.int64], drawn: NDArray[np.int64], wrong_answers: Iterable[Sequence[int]]
) -> Counter[votes.Ballots]:
    problems = zip(wrong.tolist(), drawn.tolist(), wrong_answers, strict=True)
    return Counter((f - sum(given), n - f, *sorted(given, reverse=True)) for f, n, given in problems)


def _moments(tally: SampleCounts, rng: np.random.Generator) -> tuple[Estimate, Estimate, Estimate | None]:
    """Failure, correlation and their bound on the floor, by a Bayesian bootstrap over problems.

    Each end allows for one more problem of the kind that would move it most, as Clopper and Pearson's does:
    a rare problem on which every sample fails decides the correlation, and a small set may hold none.
    """
    paired = tally.samples > 1
    rates = tally.failures / tally.samples
    both = tally.failures * (tally.failures - 1) / np.maximum(tally.samples * (tally.samples - 1), 1)
    parts = np.stack([np.ones_like(rates), rates, paired, rates * paired, both], axis=1)
    if len(parts) > _DRAWS:
        sums = rng.multivariate_normal(tally.problems @ parts, (parts.T * tally.problems) @ parts, _DRAWS)
    else:
        sums = rng.gamma(tally.problems, size=(_DRAWS, len(rates))) @ parts
    extra = rng.exponential(size=(_DRAWS, 1))
    unseen = np.array([[1, 0, 1, 0, 0], [1, 1, 1, 1, 1], [1, 0.5, 1, 0.5, 0]])
    values = _statistics((tally.problems @ parts)[None])[:, 0]
    ends = np.array(
        [np.quantile(_statistics(sums + extra * kind), [0.025, 0.975], axis=1) for kind in unseen]
    )
    failure, correlation, bound = (
        Estimate(float(value), float(min(low, value)), float(max(high, value)))
        for value, low, high in zip(values, ends[:, 0].min(axis=0), ends[:, 1].max(axis=0), strict=True)
    )
    return failure, correlation, bound if failure.value < 0.5 else None


def _statistics(sums: Floats) -> Floats:
    problems, rates, paired, paired_rates, both = sums.T
    failure, mean = np.clip(rates / problems, 0, 1), paired_rates / paired
    spread = mean * (1 - mean)
    correlation = np.clip((both / paired - mean**2) / np.where(spread > 1e-12, spread, np.inf), 0, 1)
    bound = theory.floor_bound(np.where(failure < 0.5, failure, 0), correlation)
    return np.array([failure, correlation, np.where(failure < 0.5, bound, 1.0)])
