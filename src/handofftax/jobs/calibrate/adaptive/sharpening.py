"""Runs that narrow a forecast, for `--within`. A choice can be sure long before its forecasts are sharp."""

from __future__ import annotations

from collections import Counter

from handofftax.jobs.calibrate.adaptive.market import CandidateRun, Market
from handofftax.jobs.calibrate.adaptive.stakes import Stakes

_AIM = 0.9
"""Of the width asked for, since the final fit has draws of its own."""
_LEAST_GROWTH = 0.2


def sharpen(stakes: Stakes, market: Market, most: float) -> Counter[CandidateRun]:
    """Each headline design as it stands, by how far its variance is above the one wanted."""
    if (within := market.state.within) is None:
        return Counter()
    excess = {
        option: ratio**2 - 1
        for option in stakes.headlines()
        if (ratio := float(stakes.half_widths[option]) / (_AIM * within)) > 1
    }
    total = sum(excess.values())
    tokens = min(most, market.spent * max(total, _LEAST_GROWTH))
    bought: Counter[CandidateRun] = Counter()
    for option, over in excess.items():
        chunk, note = stakes.options[option]
        run = market.single(most) if note is None else market.chain(chunk, note, most)
        if run and (cost := market.cost(run)) <= most:
            bought[run] += max(int(tokens * over / total / cost), 1)
    return bought
