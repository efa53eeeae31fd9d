"""Intervals that hold however the replies fell that the grader could not tell.

A rate is estimated twice: with all such replies wrong, and with all of them right. The first estimate gives
the value, so that an undecided reply never raises a rate. The second gives the upper end of the interval.
"""

import numpy as np

from handofftax.advice.profile import Floats

HOPEFUL_SHARE = 0.07
"""The share of draws that count undecided replies as right. No claim that they refute can be 95% sure."""
EVERY_DRAW = slice(None)
FOR_THE_BASELINE, FOR_ITS_RIVALS = slice(0, None, 2), slice(1, None, 2)
"""A comparison is least sure when one side is lucky and the other is not, so the sides use other draws."""
_MOST_LOWERED = 0.5


def widened_draws(if_wrong: Floats, if_right: Floats, among: slice = EVERY_DRAW) -> Floats:
    """Return the draws `if_wrong` of a rate, with the highest of them raised to those of `if_right`.

    Only the draws `among` may be raised. The others are lowered a little, so that the mean stays as it was.
    """
    count = len(if_wrong)
    ranks = np.argsort(np.argsort(if_wrong, kind="stable"), kind="stable")
    eligible = np.arange(count)[among]
    raised = eligible[np.argsort(ranks[eligible])[-int(np.ceil(HOPEFUL_SHARE * count)) :]]
    hoped = np.maximum(np.quantile(if_right, ranks[raised] / max(count - 1, 1)), if_wrong[raised])
    gained, rest = (hoped - if_wrong[raised]).sum(), if_wrong.sum() - if_wrong[raised].sum()
    draws = if_wrong * max(1 - gained / max(rest, 1e-300), _MOST_LOWERED)
    draws[raised] = hoped
    return np.asarray(draws)
