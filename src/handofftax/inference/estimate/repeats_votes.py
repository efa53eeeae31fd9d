"""What k samples achieve, read off each problem's own samples with no law assumed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import special

from handofftax.inference.estimate.repeats_laws import Floats, SampleCounts

_SIMULATED_VOTES = 100_000
_MOST_PATTERNS = 1000


def sizes(tally: SampleCounts) -> list[int]:
    """The k worth reporting: none above what nine problems in ten have, lest k choose the problems."""
    most = int(np.quantile(tally.samples, 0.1, weights=tally.problems, method="inverted_cdf"))
    return sorted(
        {k for k in (*range(1, 11), 16, 32, 64, 100, 128, 256, 512, 1024, most) if k <= min(most, 1024)}
    )


def pass_at(tally: SampleCounts, k: int) -> float:
    """The chance that at least one of k samples is right."""
    return 1 - _chance_of_wrong(tally, k, [k])


def pass_all(tally: SampleCounts, k: int) -> float:
    """The chance that all k are right: pass^k."""
    return _chance_of_wrong(tally, k, [0])


def majority_right(tally: SampleCounts, k: int) -> float:
    """The chance that most of k samples are right. A tie counts half."""
    tie = _chance_of_wrong(tally, k, [k // 2]) / 2 if k % 2 == 0 else 0.0
    return _chance_of_wrong(tally, k, range((k + 1) // 2)) + tie


def _chance_of_wrong(tally: SampleCounts, k: int, wrong_counts: Sequence[int]) -> float:
    """Drawn without replacement, which makes it unbiased."""
    enough = tally.samples >= k
    failures, samples = tally.failures[enough], tally.samples[enough]
    total = _log_choose(samples, k)
    chance = sum(
        np.exp(_log_choose(failures, n) + _log_choose(samples - failures, k - n) - total)
        for n in wrong_counts
    )
    return round(float(np.average(chance, weights=tally.problems[enough])), 12)


def _log_choose(n: Floats, k: int) -> Floats:
    ways = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(np.maximum(n - k, 0) + 1)
    return np.where(n >= k, ways, -np.inf)


Ballots = tuple[int, ...]
"""One problem's samples: those that gave no answer, the right ones, then those for each wrong answer."""


def plurality_of_all(ballots: Counter[Ballots]) -> float:
    """The share of problems whose commonest answer is right. A tie is split evenly."""
    wins = (
        problems / votes.count(votes[0])
        for (_, *votes), problems in ballots.items()
        if votes[0] == max(votes) > 0
    )
    return sum(wins) / ballots.total()


def plurality_right(ballots: Counter[Ballots], k: int, rng: np.random.Generator) -> float:
    """The chance that the commonest answer among k samples is right, by drawing them."""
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
