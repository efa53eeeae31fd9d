"""Several samples of each problem: how their failures hang together, and what a vote can reach."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import scipy
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from handofftax import theory
from handofftax.advice.rates.repeats_laws import Floats, SampleCounts, ShapeFree, fit_beta, fit_common_shock
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.estimates import Estimate

_DRAWS = 2000
_SAMPLES_FOR_A_LAW = 256
_MISFIT = 11.34 / 2
"""A family is rejected this far below the shape-free log-likelihood: chi-squared, 3 degrees, 1%."""
_SIMULATED_VOTES = 100_000
_MOST_PATTERNS = 1000
Ballots = tuple[int, ...]
"""One problem's samples: those that gave no answer, the right ones, then those for each wrong answer."""


class FittedLaw(Struct, frozen=True, kw_only=True):
    failure: float
    correlation: float
    floor: Estimate
    """Its interval holds only if the law has this shape."""
    fits: bool


class Repeats(Struct, frozen=True, kw_only=True):
    """The findings from repeated samples of each problem.

    Problems weigh alike. `pass_at`, `pass_all`, `majority` and `plurality` give the share right for each
    number of samples.
    """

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
    """The fitted distributions, under the names `common_shock` and `beta`."""
    pass_at: dict[int, float]
    pass_all: dict[int, float]
    majority: dict[int, float]
    plurality: dict[int, float] | None
    """This is None where the answers themselves are not known."""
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
    """Estimate what repeated samples can do, from each problem's count of failures and of samples.

    `wrong_answers` gives, for each problem, how many samples gave each distinct wrong answer. Failures that
    it leaves out gave no answer, and cast no vote.
    """
    wrong, drawn = _checked(failures, samples)
    rng = np.random.default_rng(seed)
    tally, thinned = SampleCounts.of(wrong, drawn), _thinned(wrong, drawn, rng)
    failure, correlation, bound = _moments(tally, rng)
    free = ShapeFree(thinned)
    shaped = {"common_shock": fit_common_shock(thinned), "beta": fit_beta(thinned)}
    sizes = _sizes_to_report(tally)
    ballots = None if wrong_answers is None else Counter(ballots_by_problem(wrong, drawn, wrong_answers))
    plurality = None
    if ballots is not None:
        plurality = {1: pass_at(tally, 1)} | {k: plurality_right(ballots, k, rng) for k in sizes[1:]}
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
        pass_at={k: pass_at(tally, k) for k in sizes},
        pass_all={k: pass_all(tally, k) for k in sizes},
        majority={k: majority_right(tally, k) for k in sizes},
        plurality=plurality,
        mostly_wrong=int((2 * wrong > drawn).sum()),
        never_right=int((wrong == drawn).sum()),
        plurality_of_all=None if ballots is None else plurality_of_all(ballots),
    )


def law_draws(failures: ArrayLike, samples: ArrayLike, draws: int = 200, *, seed: int = 0) -> theory.Atoms:
    """Draw distributions of the failure rate that the counts allow, for `theory.vote_failure`."""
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
    """Return the counts with fewer samples, where more would tell rates apart more finely than the grid."""
    kept = np.minimum(drawn, _SAMPLES_FOR_A_LAW)
    return SampleCounts.of(rng.hypergeometric(wrong, drawn - wrong, kept), kept)


def ballots_by_problem(
    wrong: NDArray[np.int64], drawn: NDArray[np.int64], wrong_answers: Iterable[Sequence[int]]
) -> list[Ballots]:
    problems = zip(wrong.tolist(), drawn.tolist(), wrong_answers, strict=True)
    return [(f - sum(given), n - f, *sorted(given, reverse=True)) for f, n, given in problems]


def _moments(tally: SampleCounts, rng: np.random.Generator) -> tuple[Estimate, Estimate, Estimate | None]:
    """Estimate failure, correlation and their bound on the floor, by a Bayesian bootstrap over problems.

    Each end allows for one more problem of the kind that would move it most, as Clopper and Pearson's does: a
    rare problem on which every sample fails decides the correlation, and a small set may hold none.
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


def _sizes_to_report(tally: SampleCounts) -> list[int]:
    """Return the numbers of samples to report.

    None is above what nine problems in ten have, since that would select the problems.
    """
    most = int(np.quantile(tally.samples, 0.1, weights=tally.problems, method="inverted_cdf"))
    return sorted(
        {k for k in (*range(1, 11), 16, 32, 64, 100, 128, 256, 512, 1024, most) if k <= min(most, 1024)}
    )


def pass_at(tally: SampleCounts, k: int) -> float:
    """Return the chance that at least one of k samples is right."""
    return 1 - _chance_of_wrong(tally, k, [k])


def pass_all(tally: SampleCounts, k: int) -> float:
    """Return the chance that all k are right: pass^k."""
    return _chance_of_wrong(tally, k, [0])


def majority_right(tally: SampleCounts, k: int) -> float:
    """Return the chance that most of k samples are right. A tie counts half."""
    tie = _chance_of_wrong(tally, k, [k // 2]) / 2 if k % 2 == 0 else 0.0
    return _chance_of_wrong(tally, k, range((k + 1) // 2)) + tie


def _chance_of_wrong(tally: SampleCounts, k: int, wrong_counts: Sequence[int]) -> float:
    """Return the chance of these numbers of wrong samples among k.

    Drawing without replacement makes it unbiased.
    """
    enough = tally.samples >= k
    failures, samples = tally.failures[enough], tally.samples[enough]
    total = _log_choose(samples, k)
    chance = sum(
        np.exp(_log_choose(failures, n) + _log_choose(samples - failures, k - n) - total)
        for n in wrong_counts
    )
    return round(float(np.average(chance, weights=tally.problems[enough])), 12)


def _log_choose(n: Floats, k: int) -> Floats:
    gammaln = scipy.special.gammaln
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(np.maximum(n - k, 0) + 1)
    return np.where(n >= k, ways, -np.inf)


def plurality_of_all(ballots: Counter[Ballots]) -> float:
    """Return the share of problems whose commonest answer is right. A tie is split evenly."""
    wins = (
        problems / votes.count(votes[0])
        for (_, *votes), problems in ballots.items()
        if votes[0] == max(votes) > 0
    )
    return sum(wins) / ballots.total()


def plurality_right(ballots: Counter[Ballots], k: int, rng: np.random.Generator) -> float:
    """Return the chance that the commonest answer among k samples is right, by drawing them."""
    patterns = [(pattern, problems) for pattern, problems in sorted(ballots.items()) if sum(pattern) >= k]
    shares = np.array([problems for _, problems in patterns], dtype=np.float64)
    if len(patterns) > _MOST_PATTERNS:
        shares = rng.multinomial(_MOST_PATTERNS, shares / shares.sum()).astype(np.float64)
    shares /= shares.sum()
    right = 0.0
    for (pattern, _), share in zip(patterns, shares.tolist(), strict=True):
        if not share or not pattern[1]:
            continue
        draws = int(np.clip(_SIMULATED_VOTES * share * 10 / max(len(pattern), 10), 20, 20_000))
        votes = rng.multivariate_hypergeometric(pattern, k, size=draws)[:, 1:]
        leaders = (votes == votes.max(axis=1, keepdims=True)) & (votes > 0)
        right += share * float(np.mean(leaders[:, 0] / np.maximum(leaders.sum(axis=1), 1)))
    return right
