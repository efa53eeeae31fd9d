"""Failure against thinking: by the budget that was set, or by cutting off the tokens that were spent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from handofftax.core.estimates import Estimate
from handofftax.inference.estimate.observed_curve import Codes, failure_rate
from handofftax.inference.profile import Floats

EFFORTS = ("none", "off", "minimal", "low", "medium", "high", "xhigh", "max")


class ThinkingPoint(Struct, frozen=True, kw_only=True):
    budget: int | str
    """Tokens, or the name of an effort."""
    failure: Estimate
    observations: int
    failures: int


def thinking_curve(
    budgets: Sequence[int | str], which: Codes, failures: Floats, count: Floats, problems: Codes | None
) -> list[ThinkingPoint]:
    """Row n was run at `budgets[which[n]]`."""
    points = []
    for number, budget in enumerate(budgets):
        rows = which == number
        if rows.any():
            points.append(
                _point(budget, failures[rows], count[rows], None if problems is None else problems[rows])
            )
    return sorted(points, key=lambda point: _rank(point.budget))


def cutoff_curve(
    spent: Floats, failures: Floats, count: Floats, problems: Codes | None
) -> list[ThinkingPoint]:
    """Failure had each reply been stopped at a limit, a stopped reply being wrong.

    A model that is told its budget may do better than this, so it is a bound and not a thinking curve.
    """
    least, most = np.quantile(spent, 0.05), spent.max()
    limits = [125 * 2**power for power in range(30)]
    within = [limit for limit in limits if least <= limit < 2 * max(most, limits[0])]
    return [_point(limit, np.where(spent <= limit, failures, count), count, problems) for limit in within]


def _point(budget: int | str, failures: Floats, count: Floats, problems: Codes | None) -> ThinkingPoint:
    failure, _ = failure_rate(failures, count, problems)
    return ThinkingPoint(
        budget=budget, failure=failure, observations=int(count.sum()), failures=int(failures.sum())
    )


def _rank(budget: int | str) -> tuple[float, str]:
    if isinstance(budget, int):
        return len(EFFORTS) + budget, ""
    return (EFFORTS.index(budget), "") if budget in EFFORTS else (np.inf, budget)
