"""Intervals and tests for what a trial counts. The episode is the unit throughout."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from handofftax.core.estimates import Estimate

Z = 1.959963984540054
_SIGN_FLIPS = 20_000


def wilson(successes: float, trials: float) -> Estimate:
    rate = successes / trials
    centre = (rate + Z**2 / (2 * trials)) / (1 + Z**2 / trials)
    half = Z * math.sqrt(rate * (1 - rate) / trials + Z**2 / (4 * trials**2)) / (1 + Z**2 / trials)
    return Estimate(rate, min(rate, max(0.0, centre - half)), max(rate, min(1.0, centre + half)))


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value, from the pairs on which two arms disagree."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(only_first, only_second), only_first + only_second, 0.5)))


def paired_gain(only_new: int, only_old: int, pairs: int) -> Estimate:
    """The difference in success. Half a pair is added to each cell (Agresti and Min), for small counts."""
    new, old, total = only_new + 0.5, only_old + 0.5, pairs + 2
    half = Z * math.sqrt(new + old - (new - old) ** 2 / total) / total
    gain, centre = (only_new - only_old) / pairs, (new - old) / total
    return Estimate(gain, min(gain, max(-1.0, centre - half)), max(gain, min(1.0, centre + half)))


def _ratio(amounts: ArrayLike, sizes: ArrayLike) -> tuple[float, float]:
    """A ratio of totals, and the half-width of its interval from the spread between episodes."""
    from scipy.special import stdtrit

    amount, size = np.asarray(amounts, dtype=float), np.asarray(sizes, dtype=float)
    ratio, count = float(amount.sum() / size.sum()), len(size)
    if count < 2:
        return ratio, math.inf
    variance = count / (count - 1) * float(((amount - ratio * size) ** 2).sum() / size.sum() ** 2)
    return ratio, float(stdtrit(count - 1, 0.975)) * math.sqrt(variance)


def clustered_share(right: ArrayLike, scored: ArrayLike) -> Estimate:
    """The share of steps right: Wilson's interval, on as many independent steps as the episodes are worth."""
    share, half = _ratio(right, scored)
    steps = float(np.sum(scored))
    worth = share * (1 - share) * (Z / half) ** 2 if half else steps
    interval = wilson(share * (trials := min(steps, max(1.0, worth))), trials)
    return Estimate(share, interval.low, interval.high)


def clustered_gain(more_right: ArrayLike, scored: ArrayLike) -> Estimate:
    """The difference in the share of steps right, between two arms on the same episodes."""
    gain, half = _ratio(more_right, scored)
    # Arms that never differed may still differ on steps not yet seen: the rule of three.
    half = half or 3 / float(np.sum(scored))
    return Estimate(gain, max(-1.0, gain - half), min(1.0, gain + half))


def sign_flip(differences: ArrayLike, seed: int = 0) -> float:
    """The two-sided p-value of a paired permutation test: McNemar's, for differences of any size."""
    sizes, counts = np.unique(np.abs(differences), return_counts=True)
    positive = np.random.default_rng(seed).binomial(counts, 0.5, size=(_SIGN_FLIPS, len(counts)))
    totals = np.abs((2 * positive - counts) @ sizes)
    return (1 + int((totals >= abs(np.sum(differences)) - 1e-9).sum())) / (1 + _SIGN_FLIPS)
