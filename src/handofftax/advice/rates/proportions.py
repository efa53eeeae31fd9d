"""The clustered rate and the paired comparison. A cluster is an episode, a problem or a case."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from handofftax.advice.profile import Floats
from handofftax.core.estimates import Estimate

Z = 1.959963984540054
_MOST_TO_FLIP = 200
_FLIP_GRID = 840  # Halves to eighths fall on it, so their ties survive.


def wilson(successes: float, trials: float) -> Estimate:
    rate = successes / trials
    centre = (rate + Z**2 / (2 * trials)) / (1 + Z**2 / trials)
    half = Z * math.sqrt(rate * (1 - rate) / trials + Z**2 / (4 * trials**2)) / (1 + Z**2 / trials)
    return Estimate(rate, min(rate, max(0.0, centre - half)), max(rate, min(1.0, centre + half)))


def mcnemar(only_first: int, only_second: int) -> float:
    """Return the exact two-sided p-value, from the pairs on which two arms disagree."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(only_first, only_second), only_first + only_second, 0.5)))


class ClusteredRate(NamedTuple):
    rate: Estimate
    worth: float
    """How many independent trials the observations are worth."""


def clustered_rate(hits: ArrayLike, trials: ArrayLike) -> ClusteredRate:
    """Return a rate from clusters' counts, with Wilson's interval on their effective number of trials."""
    hit, size = _counts(hits, trials)
    total = worth = float(size.sum())
    rate, clusters = float(hit.sum()) / total, len(size)
    if clusters < total:
        # With no failure, or no success, nothing shows how far trials agree: assume that they all do.
        error = _standard_error(hit, size)
        worth = rate * (1 - rate) / max(error**2, 1e-24) or clusters
        worth = max(1.0, min(total, worth * (Z / _t(clusters)) ** 2))
    interval = wilson(rate * worth, worth)
    return ClusteredRate(Estimate(rate, interval.low, interval.high), worth)


def fail_together(hits: ArrayLike, trials: ArrayLike) -> bool:
    """Return whether clusters differ more than independent trials would let them: Pearson's test, at 1%."""
    from scipy.special import chdtrc

    hit, size = _counts(hits, trials)
    rate = hit.sum() / max(size.sum(), 1)
    if len(size) < 2 or not 0 < rate < 1:
        return False
    return bool(chdtrc(len(size) - 1, ((hit - rate * size) ** 2 / (size * rate * (1 - rate))).sum()) < 0.01)


def widening_for_clusters(shares: ArrayLike, cluster: ArrayLike) -> float:
    """Return how many times wider an interval of the mean share must be than if rows were independent.

    It is 1 unless the clusters differ by an F test at 5%. `cluster` numbers them from 0.
    """
    from scipy.special import fdtrc

    share, member = np.asarray(shares, dtype=float), np.asarray(cluster)
    totals, size = _counts(np.bincount(member, share), np.bincount(member))
    clusters, rows = len(size), len(share)
    between = float(size @ (totals / size - share.mean()) ** 2)
    within = max(rows * float(share.var()) - between, 1e-12)
    if not 1 < clusters < rows or between < 1e-12:
        return 1.0
    if fdtrc(clusters - 1, rows - clusters, between / (clusters - 1) / (within / (rows - clusters))) >= 0.05:
        return 1.0
    return max(1.0, _t(clusters) * _standard_error(totals, size) / (Z * float(share.std()) / math.sqrt(rows)))


class PairedGain(NamedTuple):
    gain: Estimate
    p_value: float
    """Two-sided. It is below 0.05 exactly when the interval excludes zero."""


def paired_comparison(leads: ArrayLike, trials: ArrayLike = 1) -> PairedGain:
    """Compare two arms on the same clusters.

    A lead is how many more of its trials the new arm got right. With one pass or fail a cluster, this is
    McNemar's exact test and the interval of Agresti and Min. Otherwise it is a t interval, and the more
    cautious of its test and a permutation test.
    """
    from scipy.special import stdtr

    lead, size = _counts(leads, trials)
    gain, clusters = float(lead.sum() / size.sum()), len(size)
    if (size == 1).all() and np.isin(lead, (-1, 0, 1)).all():
        only_new, only_old = int((lead > 0).sum()), int((lead < 0).sum())
        new, old, total = only_new + 0.5, only_old + 0.5, clusters + 2
        centre, half = (new - old) / total, Z * math.sqrt(new + old - (new - old) ** 2 / total) / total
        p_value = mcnemar(only_new, only_old)
    else:
        # Arms that hardly differed may still differ much on a trial not yet seen: the rule of three.
        error = math.hypot(_standard_error(lead, size), 3 / float(size.sum()) / _t(clusters))
        centre, half = gain, _t(clusters) * error
        p_value = max(sign_flip(lead), 2 * float(stdtr(max(clusters - 1, 1), -abs(gain) / error)))
    # On few clusters an interval is too sure. It excludes zero only where the exact test does.
    held = (gain, 0.0) if p_value >= 0.05 else (gain,)
    ends = min(*held, max(-1.0, centre - half)), max(*held, min(1.0, centre + half))
    return PairedGain(Estimate(gain, *ends), p_value)


def sign_flip(differences: ArrayLike) -> float:
    """Return the two-sided p-value of a paired permutation test: McNemar's, for differences of any size."""
    from scipy.special import ndtr

    leads = np.asarray(differences, dtype=float)
    leads = leads[np.abs(leads) > 1e-9]
    if len(leads) > _MOST_TO_FLIP:
        return float(2 * ndtr(-abs(leads.sum()) / np.linalg.norm(leads)))
    largest = np.abs(leads).max(initial=0)
    if largest > _FLIP_GRID or not np.allclose(leads, np.rint(leads)):
        leads = leads * _FLIP_GRID / largest
    whole = np.rint(leads).astype(int)
    # The law of the total of those that come out positive, built one fair coin at a time.
    law = np.ones(1)
    for size in np.abs(whole):
        law = (np.append(law, np.zeros(size)) + np.append(np.zeros(size), law)) / 2
    return min(1.0, 2 * float(law[: min(whole[whole > 0].sum(), -whole[whole < 0].sum()) + 1].sum()))


def _counts(amounts: ArrayLike, trials: ArrayLike) -> tuple[Floats, Floats]:
    """Return the amounts and the trials as arrays, without the clusters that have no trial."""
    amount, size = np.broadcast_arrays(np.asarray(amounts, dtype=float), np.asarray(trials, dtype=float))
    return amount[size > 0], size[size > 0]


def _standard_error(amount: Floats, size: Floats) -> float:
    """Return the standard error of a ratio of totals, from the spread between clusters."""
    if len(size) < 2:
        return math.inf
    scatter = float(((amount - amount.sum() / size.sum() * size) ** 2).sum())
    return math.sqrt(len(size) / (len(size) - 1) * scatter) / float(size.sum()) if scatter > 1e-20 else 0.0


def _t(clusters: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(clusters - 1, 1), 0.975))
