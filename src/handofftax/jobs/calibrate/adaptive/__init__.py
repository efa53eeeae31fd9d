"""The default schedule: a small pilot, then growing rounds that spend where the choice is still open."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from handofftax.core.policy import Assignment
from handofftax.inference.estimate import posterior
from handofftax.inference.estimate.posterior.cells import repeat_weights
from handofftax.inference.observations import UNSCORED, Observations
from handofftax.inference.plan.choice import tokens_to_settle
from handofftax.jobs.calibrate.adaptive.market import CandidateRun, Market
from handofftax.jobs.calibrate.adaptive.stakes import Stakes, allocate
from handofftax.jobs.calibrate.schedule import CalibrationState

SMALL_REGRET = 0.003
"""Measuring stops once choosing now is expected to lose less than this share of jobs, or of steps."""

_MOST_GROWTH = 2.2
_HEADROOM = 0.99
_LAST_SHARE = 0.05
_LEAST_STEPS = 300
_MOST_ROUNDS = 40
_WORN_OUT = 0.25
"""A finite task is used up once its calls, being repeats, tell this share of what new ones would."""
_RIVALS = 8
_DIRECT_SHARE = 0.3
_DIRECT_SLICES = 3
_WHOLE_JOB_SHARE = 0.15
_SHARPENING_SHARE = 0.6
_PATIENCE = 3
"""A verdict that changes no choice is pursued for at most this many times the spend so far."""
_SHARPENING_AIM = 0.9
"""Of the width asked for, since the final fit has draws of its own."""
_LEAST_SHARPENING = 0.2
_PILOT_STEPS = 600
_PILOT_SHARE = 0.15
_PILOT_CHUNKS = (2, 4, 8, 16)
_MOST_PILOTS = 3


def next_round(observations: Observations, state: CalibrationState) -> list[Assignment]:
    if state.template.strategy in ("reset", "mask"):
        state = replace(state, note_tokens=(0,))
    market = Market(observations, state)
    budget = market.spent + market.left
    if state.round >= _MOST_ROUNDS or (state.round and market.left < _LAST_SHARE * budget):
        return []
    rng = np.random.default_rng([state.seed % 2**64, state.round])
    bought = pilot(observations, market) or _informed(observations, market, rng)
    # Spread each run's episodes evenly through the round, so that one cut short is still balanced.
    places = [((n + rng.random()) / count, run) for run, count in bought.items() for n in range(count)]
    return [run.assignment(state.next_episode + n, state) for n, (_, run) in enumerate(sorted(places))]


def _informed(observations: Observations, market: Market, rng: np.random.Generator) -> Counter[CandidateRun]:
    state, scored = market.state, observations.steps.where(observations.steps.failed != UNSCORED)
    if len(scored) == 0 or repeat_weights(scored).mean() < _WORN_OUT:
        return Counter()
    profile = posterior.estimate(observations, seed=int(rng.integers(2**32)), effort=posterior.QUICK)
    stakes = Stakes.of(profile, state)
    if stakes is None:
        return Counter()
    # Rounds grow by one ratio, chosen so that the last of them ends at the budget.
    growth = 1 + _HEADROOM * market.left / market.spent
    tokens = market.spent * (growth ** (1 / math.ceil(math.log(growth, _MOST_GROWTH))) - 1)
    if len(scored) >= _LEAST_STEPS and _settled(stakes, state):
        return _sharpen(stakes, market, tokens)
    bought = _sharpen(stakes, market, _SHARPENING_SHARE * tokens)
    rest = tokens - sum(count * market.cost(run) for run, count in bought.items())
    bought += _whole_job(market, rest) + _contenders(stakes, market, _DIRECT_SHARE * rest, rng)
    committed = sum(count * market.cost(run) for run, count in bought.items())
    runs = _candidates(stakes, market, tokens / 2)
    tokens = min(max(tokens, market.cost(runs[0])), market.left)
    return bought + allocate(profile, stakes, runs, market, tokens - committed)


def _settled(stakes: Stakes, state: CalibrationState) -> bool:
    """Whether little is left to gain, and the verdict is either in or out of reach."""
    if stakes.expected_regret > SMALL_REGRET * (3 if stakes.hopeless else 1):
        return False
    needed = None if stakes.open_gain is None else tokens_to_settle(stakes.open_gain, state.tokens_spent)
    return needed is None or needed > min(state.tokens_left, _PATIENCE * state.tokens_spent)


def _whole_job(market: Market, tokens: float) -> Counter[CandidateRun]:
    """One agent from end to end, in the first round that can spare it.

    The choice seldom needs this run, but it finds the window, and saves that forecast from being a guess.
    """
    whole = market.single(math.inf)
    affordable = market.cost(whole) <= min(_WHOLE_JOB_SHARE * (market.spent + tokens), tokens / 2)
    return Counter({whole: 1} if affordable and market.longest_seen < whole.depth else {})


def _contenders(
    stakes: Stakes, market: Market, tokens: float, rng: np.random.Generator
) -> Counter[CandidateRun]:
    """Options run as they stand, each by its chance of being the best.

    The rest of a round trusts the model to carry what one design shows over to another. These runs do not.
    """
    bought: Counter[CandidateRun] = Counter()
    left = tokens
    for option in rng.choice(len(stakes.options), _DIRECT_SLICES, p=stakes.chances()):
        chunk, note = stakes.options[option]
        run = market.single(left) if note is None else market.chain(chunk, note, left)
        if run and (cost := market.cost(run)) <= left:
            count = max(int(min(tokens / _DIRECT_SLICES, left) / cost), 1)
            bought[run] += count
            left -= count * cost
    return bought


def _candidates(stakes: Stakes, market: Market, most: float) -> list[CandidateRun]:
    """A ladder of chunk sizes and the likeliest options, as chains and as one agent, cheapest first."""
    chances = stakes.chances()
    likely = [stakes.options[n] for n in np.argsort(-chances, kind="stable")[:_RIVALS] if chances[n]]
    notes = {note for _, note in stakes.options if note is not None}
    ladder = market.ladder(1.6)
    wanted = {*likely, *((chunk, note) for chunk in ladder for note in notes)}
    chains = {market.chain(chunk, note, most) for chunk, note in wanted if note is not None}
    singles = {
        market.single(most, steps)
        for steps in (*ladder[len(ladder) // 2 :], market.longest_run * 3 // 4, None)
    }
    return sorted(filter(None, chains | singles), key=lambda run: (market.cost(run), run))


def _sharpen(stakes: Stakes, market: Market, most: float) -> Counter[CandidateRun]:
    """For `--within`: each headline design as it stands, by how far its variance is above the one wanted."""
    if (within := market.state.within) is None:
        return Counter()
    excess = {
        option: ratio**2 - 1
        for option in stakes.headlines()
        if (ratio := float(stakes.half_widths[option]) / (_SHARPENING_AIM * within)) > 1
    }
    total = sum(excess.values())
    tokens = min(most, market.spent * max(total, _LEAST_SHARPENING))
    bought: Counter[CandidateRun] = Counter()
    for option, over in excess.items():
        chunk, note = stakes.options[option]
        run = market.single(most) if note is None else market.chain(chunk, note, most)
        if run and (cost := market.cost(run)) <= most:
            bought[run] += max(int(tokens * over / total / cost), 1)
    return bought


def pilot(observations: Observations, market: Market) -> Counter[CandidateRun]:
    """Chains for each note length not yet tried, or plain runs if no chain can be run. Empty once done."""
    state, steps = market.state, observations.steps
    graded = (steps.failed != UNSCORED).any()
    tried = {*observations.notes.note_tokens.tolist(), *steps.note_tokens[steps.generation > 0].tolist()}
    untried = [allowance for allowance in state.note_tokens if allowance not in tried]
    # Episodes may end before any handoff is due, and then no pilot will ever try one.
    if graded and not tried and state.round >= _MOST_PILOTS:
        return Counter()
    # A small budget gives the pilot a larger share, or it would see nothing.
    tokens = max(_PILOT_SHARE * market.left, min(0.5 * market.left, 10 * market.cost(CandidateRun(4, 4))))
    bought: Counter[CandidateRun] = Counter()
    for allowance in untried:
        chains = _pilot_chains(market, allowance, tokens / len(untried), market.left / len(untried))
        for chain in chains:
            part = 1 / len(untried) / len(chains)
            count = min(part * _PILOT_STEPS / chain.depth, part * tokens // market.cost(chain))
            bought[chain] = max(1, round(count))
    if not bought and not graded and market.cost(single := market.single(tokens)) <= market.left:
        bought[single] = max(1, int(min(_PILOT_STEPS / single.depth, tokens / market.cost(single))))
    return bought


def _pilot_chains(market: Market, allowance: int, tokens: float, most: float) -> list[CandidateRun]:
    """Those that `tokens` pays for together; failing that, the smallest if `most` pays for it."""
    named = sorted(set(market.state.chunks or ()))
    longest = min(market.longest_chunk(allowance), -(-market.longest_run // 2))
    chunks = named[: len(_PILOT_CHUNKS)] or sorted({min(chunk, longest) for chunk in _PILOT_CHUNKS})
    chains = [chain for chunk in chunks if (chain := market.chain(chunk, allowance, tokens / len(chunks)))]
    smallest = market.chain(min(named or [1]), allowance, most)
    return chains or ([smallest] if smallest else [])
