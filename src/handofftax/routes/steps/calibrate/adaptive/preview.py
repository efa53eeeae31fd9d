"""What the schedule would buy with a budget, and what that could decide, before any call is made."""

import math
from dataclasses import replace

from handofftax.advice.bill import Bill, Tariff
from handofftax.core.prices import Prices
from handofftax.routes.steps.calibrate.adaptive import pilot
from handofftax.routes.steps.calibrate.adaptive.market import CandidateRun, Market
from handofftax.routes.steps.calibrate.schedule import CalibrationState
from handofftax.study.dry_run import DryRun, as_dry_run, detectable_difference, total_of
from handofftax.study.observations import Observations

_LONG_SHARE = 0.55
"""Of what follows the pilot, for the longest agents. Over simulated jobs it gives the median of calls."""
_USUAL_SUCCESS, _USUAL_ACCURACY = 2 / 3, 0.95
_FEW_PAIRS = 4
_FIT_WORTH = 4
"""On three simulated jobs in four, the fit is as sharp as this many times the whole runs would be alone."""
_WIDE = 0.15
"""Few handoffs gain this much, so a budget that detects only more will seldom reach a verdict."""


def preview(
    observations: Observations, state: CalibrationState, prices: Prices | None, usd: float | None
) -> DryRun:
    """`usd` is what is left of a budget in money."""
    market = Market(observations, state)
    longest, chain = _contenders(market)
    runs = {run: float(count) for run, count in pilot(observations, market).items()}
    first = _bill(market, runs, prices)
    mix = {longest: _LONG_SHARE / market.cost(longest)}
    mix[chain] = mix.get(chain, 0) + (1 - _LONG_SHARE) / market.cost(chain)
    each_token = _bill(market, mix, prices)
    rest = market.left - float(first.prompt_tokens + first.output_tokens)
    if usd is not None and each_token.usd and first.usd is not None:
        rest = (usd - float(first.usd)) / float(each_token.usd)
    total = Bill.joined([first, each_token.total(max(rest, 0))]).total()
    outlay = as_dry_run(total, usd)
    if longest == chain:
        return outlay

    pairs = (outlay.tokens + state.tokens_spent) / (market.cost(longest) + market.cost(chain))
    rival = "the longest agents that fit the window" if longest.hands_off else "one agent"
    cost = f"A whole run of {rival} takes about {_rounded(market.cost(longest))} tokens"
    if pairs < _FEW_PAIRS:
        wanted = _rounded(_FEW_PAIRS * (market.cost(longest) + market.cost(chain)))
        remark = f"{cost}, so this can make a first choice, but a verdict needs {wanted} at the very least."
        return replace(outlay, remark=remark)
    if state.objective == "step-accuracy":
        least = detectable_difference(_USUAL_ACCURACY, _FIT_WORTH * pairs * market.steps(chain))
        what = f"steps right between a chain and {rival}, where about one step in twenty fails"
    else:
        least = detectable_difference(_USUAL_SUCCESS, _FIT_WORTH * pairs)
        what = f"success between a chain and {rival}, where about two jobs in three succeed"
    remark = f"{cost}, so the budget equals {pairs:,.0f} such runs and as many runs of a chain."
    if least > _WIDE:
        remark += " Expect a choice and the most that it may lose, but a verdict only if the gain is large."
    return replace(outlay, detectable=least, detectable_in=what, remark=remark)


def _contenders(market: Market) -> tuple[CandidateRun, CandidateRun]:
    """Whole runs of the longest agents that fit, and of a middling chain."""
    note, single = market.state.note_tokens[0], market.single(math.inf)
    most = market.longest_chunk(note)
    chunks = sorted(chunk for chunk in market.state.chunks or () if chunk <= most) or [round(most**0.5)]
    chain = market.chain(chunks[len(chunks) // 2], note, math.inf) or single
    fits = single.depth == market.longest_run
    return single if fits else market.chain(most, note, math.inf) or single, chain


def _rounded(tokens: float) -> str:
    return f"{float(f'{tokens:.2g}'):,.0f}"


def _bill(market: Market, runs: dict[CandidateRun, float], prices: Prices | None) -> Bill:
    breaks = Tariff.of(prices).breaks
    made = (
        replace(calls, count=calls.count * market.shares * count)
        for run, count in runs.items()
        for calls in market.calls(run, breaks)
    )
    return total_of(made, prices)
