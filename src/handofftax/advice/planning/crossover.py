"""What would change the answer: the depth; and for exact numbers, their regime (Section 8.3) and limits."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from handofftax.advice.candidates import NEVER, beats
from handofftax.advice.goal import Goal
from handofftax.advice.planning.designs import Designs, considered_handoffs, sketched, steps_within, thinned
from handofftax.advice.planning.search import spread
from handofftax.advice.profile import Floats, HandoffCost, Ints, Profile
from handofftax.advice.results import Regime
from handofftax.core.estimates import Estimate

EXACT_HORIZON = 1_000_000
MEASURED_HORIZON = 1_000
"""Never means not within this many steps, nor within the job's own depth."""

_DRAWS = 200
_DEPTHS = np.concatenate([np.arange(2, 16), np.geomspace(16, 200, 20).round(), 300 * 2 ** np.arange(14)])
_BLOCK = 17
_SHARES = np.array([0.25, 0.5, 0.6, 0.75, 0.9])
_MOST_PAIRS = 100_000
_MOST_CHUNKS = 10_000
_TAXES = (1e-7, 1e4)
_STEP_TOKENS = (1.0, 1e7)
_PRECISION = 1.002


def _horizon(profile: Profile, goal: Goal) -> int:
    return max(goal.depth, EXACT_HORIZON if profile.draws == 1 else MEASURED_HORIZON)


def crossover(profile: Profile, goal: Goal, best_chunk: int = 1) -> Estimate | None:
    """Return the first depth at which some chain considered beats one agent.

    `best_chunk` is tried at every depth.

    It is the median over the draws, or None if most never cross.
    """
    if not considered_handoffs(profile, goal):
        return None
    profile = thinned(profile, _DRAWS)
    depths = _depths(profile, goal)
    crossing = np.full(profile.draws, np.inf)
    last_depth, last_lead = 1, np.zeros(profile.draws)
    for block in np.array_split(depths, -(-len(depths) // _BLOCK)):
        chunks = _sampled_chunks(profile, goal, block, best_chunk)
        leads = _leads(sketched(profile), goal, block, chunks)[: profile.draws]
        for depth, lead in zip(block.tolist(), leads.T, strict=True):
            crossed = np.isinf(crossing) & (lead > 0)
            if profile.draws == 1 and crossed.any():
                if first := _first_win(profile, goal, depth):
                    return Estimate(first, first, first)
                continue
            behind, ahead = -last_lead[crossed], lead[crossed]
            between = np.floor(last_depth + (depth - last_depth) * behind / (behind + ahead)) + 1
            crossing[crossed] = np.minimum(between, depth)
            last_depth, last_lead = depth, lead
        if np.isinf(crossing).mean() < 0.02:
            break
    low, middle, high = np.quantile(crossing, [0.025, 0.5, 0.975], method="inverted_cdf").tolist()
    if math.isinf(middle):
        return None
    return Estimate(int(middle), int(low), None if math.isinf(high) else int(high))


def _depths(profile: Profile, goal: Goal) -> Ints:
    last = _horizon(profile, goal)
    depths: list[ArrayLike] = [_DEPTHS, [goal.depth, last]]
    # A named chunk first hands off one step past its size, and is at its best when it divides the depth.
    depths += [[chunk + 1, 2 * chunk, last // chunk * chunk] for chunk in goal.chunks or ()]
    if window := goal.window or profile.window:
        overflow = steps_within(profile, window) + 1
        depths.append([overflow - 1, overflow])
    every = np.unique(np.concatenate(depths)).astype(np.int64)
    return every[(every >= 2) & (every <= last)]


def _sampled_chunks(profile: Profile, goal: Goal, depths: Ints, best_chunk: int) -> Ints:
    """Return the chunk sizes to try at each depth.

    Early wins come from one handoff past the middle, or from short chunks.
    """
    if goal.chunks:
        return np.tile(np.array(goal.chunks), (len(depths), 1))
    column = depths[:, None]
    short = [1, best_chunk] if profile.draws > 1 else [best_chunk, *np.geomspace(1, 10_000, 32)]
    chunks = np.hstack([np.tile(short, (len(depths), 1)), np.ceil(column * _SHARES), column - 1])
    return np.asarray(np.minimum(chunks.astype(np.int64), column - 1))


def _leads(profile: Profile, goal: Goal, depths: Ints, chunks: Ints) -> Floats:
    """Return the log worth by which each depth's best chunk leads one agent, as draws by depths.

    It is above zero only for a real win.
    """
    single = Designs.single(profile, goal, depths).log_worth
    best = np.full_like(single, NEVER)
    at = np.repeat(depths, chunks.shape[1])
    for handoff in considered_handoffs(profile, goal):
        worth = Designs(profile, goal, chunks.ravel(), handoff, at).log_worth
        worth = np.where(chunks.ravel() < at, worth, NEVER)
        best = np.maximum(best, worth.reshape(len(worth), *chunks.shape).max(axis=2))
    return np.where(beats(best, single), best - single, np.minimum(best - single, 0.0))


def _first_win(profile: Profile, goal: Goal, deepest: int) -> int | None:
    """Return the first depth at which a chain wins, for a single draw.

    Every depth up to `deepest` is tried, or if they are many, the search narrows in.
    """
    low, found = 2, None
    while True:
        chunks = goal.chunks or np.linspace(1, deepest - 1, min(deepest - 1, _MOST_CHUNKS)).round()
        count = min(deepest - low + 1, max(_MOST_PAIRS // len(chunks), 3))
        depths = np.linspace(deepest, low, count).round().astype(np.int64)[::-1]
        wins = _leads(profile, goal, depths, np.tile(np.asarray(chunks, dtype=np.int64), (count, 1)))[0] > 0
        if not wins.any():
            return found
        first = int(wins.argmax())
        found = int(depths[first])
        if first == 0 or depths[first - 1] == found - 1:
            return found
        low, deepest = int(depths[first - 1]) + 1, found


def regime(best: Designs, *, wins: bool, crosses: bool) -> Regime:
    """Name the regime that a profile lies in.

    `best` is the best chain, which `wins` at this depth, or at least `crosses` one agent at some depth.
    """
    assert best.handoff is not None
    profile, goal, handoff = sketched(best.profile), best.goal, best.handoff
    chunks = best.chunks if goal.chunks else np.union1d(best.chunks, spread(goal.depth, goal.depth - 1))
    chunks = np.union1d(chunks, [chunk for chunk in goal.chunks or () if chunk < goal.depth]).astype(np.int64)

    def chain_wins(profile: Profile, handoff: HandoffCost) -> bool:
        chain = Designs(profile, goal, chunks, handoff)
        return bool(beats(chain.merit.max(), Designs.single(profile, goal).merit[0]))

    tax = float(handoff.tax[0])
    step = profile.step_tokens
    return Regime(
        name=_name(profile, goal, int(best.chunks[0]), wins=wins, crosses=crosses),  # type: ignore[arg-type]
        break_even_tax=_flip(
            lambda tax: chain_wins(profile, replace(handoff, tax=np.array([tax]))),
            max(tax, _TAXES[0]),
            _TAXES[wins],
        ),
        break_even_step_tokens=_flip(
            lambda step: chain_wins(replace(profile, step_tokens=step), handoff),
            max(step, _STEP_TOKENS[0]),
            _STEP_TOKENS[not wins],
        ),
    )


def _name(profile: Profile, goal: Goal, chunk: int, *, wins: bool, crosses: bool) -> str:
    if not Designs.single(profile, goal).fits[0]:
        return "window"
    loads = profile.base_tokens + profile.step_tokens * np.linspace(1, goal.depth, 200)
    rise = np.ravel(profile.curve(loads) - profile.curve(loads[:1]))
    if rise.max() <= 0:
        return "falling" if rise.min() < 0 else "flat"
    if wins:
        return "steep" if chunk == 1 and not goal.chunks else "rising"
    return "shallow" if crosses else "costly"


def _flip(answer: Callable[[float], bool], start: float, limit: float) -> float | None:
    """Return the value nearest to `start`, on the way to `limit`, at which the answer changes."""
    before = answer(start)
    way = np.geomspace(start, limit, 2 + int(abs(np.log(limit / start))))
    changed = next((n for n in range(1, len(way)) if answer(way[n]) != before), None)
    if changed is None:
        return None
    same, other = way[changed - 1], way[changed]
    while max(same / other, other / same) > _PRECISION:
        middle = np.sqrt(same * other)
        same, other = (middle, other) if answer(middle) == before else (same, middle)
    return float(f"{np.sqrt(same * other):.3g}")
