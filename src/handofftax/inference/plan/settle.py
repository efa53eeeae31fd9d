"""About how much more measuring an undecided verdict needs."""

from __future__ import annotations

import math

import numpy as np

from handofftax.inference.profile import Floats

SURE = 0.95
NEGLIGIBLE_GAIN = 0.005
_SURE_ERRORS = 1.645


def tokens_to_settle(gain: Floats, tokens_spent: int) -> int | None:
    """The further tokens that have an even chance of settling the verdict, to two figures.

    `gain` holds draws of the best chain's lead over one agent. Its error is taken to shrink as the root of
    the tokens spent. If a draw were the truth, the verdict would be in once that draw stood clear of zero
    from above, or of a negligible gain from below. None when the draws give no error to shrink.
    """
    low, high = np.quantile(gain, [1 - SURE, SURE])
    error = (high - low) / (2 * _SURE_ERRORS)
    if not error > 0 or tokens_spent <= 0:
        return None
    clearance = np.median(np.maximum(gain, NEGLIGIBLE_GAIN - gain))
    # The present data fell short, so the figure is never less than half of them again.
    tokens = tokens_spent * max((_SURE_ERRORS * error / clearance) ** 2 - 1, 0.5)
    return max(int(round(tokens, 1 - math.floor(math.log10(tokens)))), 1)
