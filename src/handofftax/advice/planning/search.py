"""Which chunk sizes to forecast: all of them where that is quick, and else a grid refined around its best."""

from dataclasses import replace

import numpy as np

from handofftax.advice.goal import Goal
from handofftax.advice.planning import thresholds
from handofftax.advice.planning.designs import Designs, considered_handoffs, steps_within, thinned
from handofftax.advice.profile import HandoffCost, Ints, Profile

EVERY_CHUNK_UP_TO = 200
"""This applies to profiles of many draws. One of a single draw is forecast at every chunk size."""

REACH = 8
"""Chunks more than this many times the best are of no interest."""

_MOST_KEPT = 5000
_PILOT_DRAWS = 40
_DENSE = 48
_GRID = 32
_NEIGHBOURS = 16
_LEVEL = 1e-4


def single(profile: Profile, goal: Goal) -> Designs:
    return (thresholds.replayed if thresholds.applies(profile, goal) else Designs.single)(profile, goal)


def chains(profile: Profile, goal: Goal) -> list[Designs]:
    """Return, for each note length considered, the chunk sizes or the thresholds that fit the window."""
    handoffs = considered_handoffs(profile, goal)
    found = [_chains(profile, goal, handoff) for handoff in handoffs]
    if thresholds.is_uneven_task(profile, goal):
        by_steps = (thresholds.replayed(profile, goal, handoff, counts_steps=True) for handoff in handoffs)
        found += [designs.only(designs.fits & (designs.handoffs > 0)) for designs in by_steps]
    return [designs for designs in found if len(designs.chunks)]


def spread(depth: int, longest: int, count: int = _GRID) -> Ints:
    """Return chunk sizes to try: every small one, a geometric grid, and those that split the job evenly."""
    small = np.arange(1, min(_DENSE, longest) + 1)
    grid = np.geomspace(small[-1], longest, count).round().astype(np.int64)
    return np.union1d(small, _with_even_splits(grid, depth, longest))


def _with_even_splits(chunks: Ints, depth: int, longest: int) -> Ints:
    even = -(-depth // -(-depth // chunks))
    return np.union1d(chunks, even[even <= longest])


def _chains(profile: Profile, goal: Goal, handoff: HandoffCost) -> Designs:
    if thresholds.applies(profile, goal):
        replayed = thresholds.replayed(profile, goal, handoff)
        return replayed.only(replayed.fits & (replayed.handoffs > 0))

    def fitting(chunks: Ints) -> Designs:
        designs = Designs(profile, goal, chunks, handoff)
        return designs if designs.fits.all() else designs.only(designs.fits)

    longest = goal.depth - 1
    if window := goal.window or profile.window:
        longest = min(longest, steps_within(profile, window))
    if goal.chunks:
        return fitting(np.array(sorted({chunk for chunk in goal.chunks if chunk <= longest}), dtype=np.int64))
    if profile.draws == 1 or longest <= EVERY_CHUNK_UP_TO:
        every = fitting(np.arange(1, longest + 1))
        if len(every.chunks) <= _MOST_KEPT:
            return every
        best = int(every.merit.argmax())
        reach = min(len(every.chunks), max(_MOST_KEPT, REACH * best))
        return every.only(np.union1d(np.geomspace(1, reach, 2 * _MOST_KEPT).round().astype(int) - 1, best))

    # Long chunks are the slowest to forecast. A few draws tell whether any is in the running.
    few = thinned(replace(profile, handoffs=(handoff,)), _PILOT_DRAWS)
    pilot = Designs(few, goal, spread(goal.depth, longest), few.handoffs[0])
    reach = max(EVERY_CHUNK_UP_TO, REACH * int(pilot.chunks[pilot.merit.argmax()]))
    coarse = near = fitting(spread(goal.depth, min(longest, reach)))
    found = coarse.chunks
    while len(near.chunks):
        best = int(near.merit.argmax())
        beside = slice(max(best - 2, 0), best + 3)
        around = near.chunks[beside]
        if around[-1] - around[0] < len(around) or np.ptp(near.merit[beside]) < _LEVEL:
            break
        closer = np.linspace(around[0], around[-1], _NEIGHBOURS).round().astype(np.int64)
        closer = np.union1d(around, _with_even_splits(closer, goal.depth, longest))
        if np.isin(closer, found).all():
            break
        near, found = fitting(closer), np.union1d(found, closer)
    return coarse if near is coarse else fitting(np.union1d(coarse.chunks, near.chunks))
