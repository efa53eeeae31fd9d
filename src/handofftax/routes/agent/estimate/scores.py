"""What a run is worth, as a share: its success, or its score within the range that scores can have."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from handofftax.advice.profile import Floats
from handofftax.advice.scores import ScoreRange
from handofftax.routes.agent.estimate.runs import ObservedRun


def graded(results: Sequence[ObservedRun], scores: ScoreRange | None) -> list[ObservedRun]:
    """Return the runs that report what is measured: a score if there is a range, and else success."""
    if scores is None:
        return [result for result in results if result.outcome.success is not None]
    return [
        each for each in results if each.outcome.score is not None or each.outcome.overflow or each.crashed
    ]


def shares_of(results: Sequence[ObservedRun], scores: ScoreRange | None) -> Floats:
    """Return each run's result as a share.

    One that overflowed or crashed before it had a score gets the lowest.
    """
    if scores is None:
        return np.array([result.outcome.success for result in results], dtype=float)
    given = [scores.low if result.outcome.score is None else result.outcome.score for result in results]
    return np.asarray(np.clip((np.array(given, dtype=float) - scores.low) / scores.width, 0, 1))
