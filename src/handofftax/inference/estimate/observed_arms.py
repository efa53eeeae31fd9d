"""Two ways of running the same problems, compared problem by problem."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from handofftax.core.estimates import Estimate
from handofftax.inference.estimate.observed_curve import Codes
from handofftax.inference.estimate.proportions import paired_comparison
from handofftax.inference.profile import Floats


class ObservedComparison(Struct, frozen=True, kw_only=True):
    model: str
    arm: str
    baseline: str
    pairs: int
    """Problems that both ran."""
    gain: Estimate
    """In the share solved, over the pairs."""
    p_value: float
    """Exact McNemar; a paired permutation test where a problem has several trials."""
    both: int | None
    only_arm: int | None
    only_baseline: int | None
    neither: int | None
    """These four are None where a problem has several trials."""
    problems: int
    """All that are known, whichever arm ran them."""
    gain_missing_as_failed: float
    """Over all problems, a missing run counting as a failure."""
    cost_change: Estimate | None
    """As a share of the baseline's cost, over the pairs."""


@dataclass(frozen=True)
class ByProblem:
    """An arm's means for each problem; NaN where it has none."""

    success: Floats
    cost: Floats

    @classmethod
    def of(cls, problems: Codes, size: int, failures: Floats, count: Floats, cost: Floats) -> ByProblem:
        trials = np.bincount(problems, count, size)
        trials[trials == 0] = np.nan
        solved = np.bincount(problems, count - failures, size)
        return cls(solved / trials, np.bincount(problems, cost * count, size) / trials)


def compare(
    new: ByProblem, old: ByProblem, *, model: str, arm: str, baseline: str
) -> ObservedComparison | None:
    """None if the arms share fewer than two problems."""
    paired = ~np.isnan(new.success + old.success)
    pairs = int(paired.sum())
    if pairs < 2:
        return None
    ours, theirs = new.success[paired], old.success[paired]
    both = only_new = only_old = neither = None
    if np.isin([ours, theirs], (0, 1)).all():
        neither, only_old, only_new, both = np.bincount((2 * ours + theirs).astype(int), minlength=4).tolist()
    gain, p_value = paired_comparison(ours - theirs)
    return ObservedComparison(
        model=model,
        arm=arm,
        baseline=baseline,
        pairs=pairs,
        gain=gain,
        p_value=p_value,
        both=both,
        only_arm=only_new,
        only_baseline=only_old,
        neither=neither,
        problems=len(paired),
        gain_missing_as_failed=float(np.nansum(new.success) - np.nansum(old.success)) / len(paired),
        cost_change=_cost_change(new.cost, old.cost),
    )


def _cost_change(new: Floats, old: Floats) -> Estimate | None:
    from scipy.special import stdtrit

    known = ~np.isnan(new + old)
    new, old = new[known], old[known]
    if len(old) < 2 or old.sum() <= 1e-12 or new.sum() <= 1e-12:
        return None
    # On the log of the ratio, since costs are skewed and cannot fall by more than all.
    ratio = float(new.sum() / old.sum())
    error = np.std(new / new.mean() - old / old.mean(), ddof=1) / np.sqrt(len(old))
    spread = float(np.exp(min(stdtrit(len(old) - 1, 0.975) * error, 50)))
    return Estimate(ratio - 1, ratio / spread - 1, ratio * spread - 1)
