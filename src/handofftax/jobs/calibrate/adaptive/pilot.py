"""The first look at a note length: a few short chunk sizes, before anything is known."""

from collections import Counter

from handofftax.inference.observations import UNSCORED, Observations
from handofftax.jobs.calibrate.adaptive.market import CandidateRun, Market

_STEPS = 600
_BUDGET_SHARE = 0.15
_CHUNKS = (2, 4, 8, 16)
_MOST_PILOTS = 3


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
    tokens = max(_BUDGET_SHARE * market.left, min(0.5 * market.left, 10 * market.cost(CandidateRun(4, 4))))
    bought: Counter[CandidateRun] = Counter()
    for allowance in untried:
        chains = _chains(market, allowance, tokens / len(untried), market.left / len(untried))
        for chain in chains:
            part = 1 / len(untried) / len(chains)
            bought[chain] = max(
                1, round(min(part * _STEPS / chain.depth, part * tokens // market.cost(chain)))
            )
    if not bought and not graded and market.cost(single := market.single(tokens)) <= market.left:
        bought[single] = max(1, int(min(_STEPS / single.depth, tokens / market.cost(single))))
    return bought


def _chains(market: Market, allowance: int, tokens: float, most: float) -> list[CandidateRun]:
    """Those that `tokens` pays for together; failing that, the smallest if `most` pays for it."""
    named = sorted(set(market.state.chunks or ()))
    longest = min(market.longest_chunk(allowance), -(-market.longest_run // 2))
    chunks = named[: len(_CHUNKS)] or sorted({min(chunk, longest) for chunk in _CHUNKS})
    chains = [chain for chunk in chunks if (chain := market.chain(chunk, allowance, tokens / len(chunks)))]
    smallest = market.chain(min(named or [1]), allowance, most)
    return chains or ([smallest] if smallest else [])
