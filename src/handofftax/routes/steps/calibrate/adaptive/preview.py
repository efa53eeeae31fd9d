"""What the schedule would buy with a budget, and what that could decide, before any call is made."""

import math
from dataclasses import replace

from handofftax.advice.bill import Bill, Tariff
from handofftax.core.prices import Prices
from handofftax.routes.steps.calibrate.adaptive import pilot
from handofftax.routes.steps.calibrate.adaptive.pricing import CandidateRun, RunPricer
from handofftax.routes.steps.calibrate.schedule import CalibrationState
from handofftax.study.dry_run import DryRun, as_dry_run, detectable_difference, total_of
from handofftax.study.observations import Observations

_LONG_SHARE = 0.55
"""The longest agents' share of what follows the pilot. Over simulated jobs it gives the median of calls."""
_USUAL_SUCCESS, _USUAL_ACCURACY = 2 / 3, 0.95
_FEW_PAIRS = 4
_FIT_WORTH = 4
"""On three simulated jobs in four, the fit is as sharp as this many times the whole runs would be alone."""
_WIDE = 0.15
"""Few handoffs gain this much, so a budget that detects only more will seldom reach a verdict."""


def preview(
    observations: Observations, state: CalibrationState, prices: Prices | None, usd: float | None
) -> DryRun:
    """Estimate what calibration would spend and detect. `usd` is what is left of a budget in money."""
    pricer = RunPricer(observations, state)
    longest, chain = _contenders(pricer)
    runs = {run: float(count) for run, count in pilot(observations, pricer).items()}
    first = _bill(pricer, runs, prices)
    mix = {longest: _LONG_SHARE / pricer.cost(longest)}
    mix[chain] = mix.get(chain, 0) + (1 - _LONG_SHARE) / pricer.cost(chain)
    each_token = _bill(pricer, mix, prices)
    rest = pricer.left - float(first.prompt_tokens + first.output_tokens)
    if usd is not None and each_token.usd and first.usd is not None:
        rest = (usd - float(first.usd)) / float(each_token.usd)
    total = Bill.joined([first, each_token.total(max(rest, 0))]).total()
    outlay = as_dry_run(total, usd)
    if longest == chain:
        return outlay

    pairs = (outlay.tokens + state.tokens_spent) / (pricer.cost(longest) + pricer.cost(chain))
    rival = "the longest agents that fit the window" if longest.hands_off else "one agent"
    cost = f"A whole run of {rival} takes about {_rounded(pricer.cost(longest))} tokens"
    if pairs < _FEW_PAIRS:
        wanted = _rounded(_FEW_PAIRS * (pricer.cost(longest) + pricer.cost(chain)))
        remark = f"{cost}, so this can make a first choice, but a verdict needs {wanted} at the very least."
        return replace(outlay, remark=remark)
    if state.objective == "step-accuracy":
        least = detectable_difference(_USUAL_ACCURACY, _FIT_WORTH * pairs * pricer.steps(chain))
        what = f"steps right between a chain and {rival}, where about one step in twenty fails"
    else:
        least = detectable_difference(_USUAL_SUCCESS, _FIT_WORTH * pairs)
        what = f"success between a chain and {rival}, where about two jobs in three succeed"
    remark = f"{cost}, so the budget equals {pairs:,.0f} such runs and as many runs of a chain."
    if least > _WIDE:
        remark += " Expect a choice and the most that it may lose, but a verdict only if the gain is large."
    return replace(outlay, detectable=least, detectable_in=what, remark=remark)


def _contenders(pricer: RunPricer) -> tuple[CandidateRun, CandidateRun]:
    """Return whole runs of the longest agents that fit, and of a middling chain."""
    note, single = pricer.state.note_tokens[0], pricer.single(math.inf)
    most = pricer.longest_chunk(note)
    chunks = sorted(chunk for chunk in pricer.state.chunks or () if chunk <= most) or [round(most**0.5)]
    chain = pricer.chain(chunks[len(chunks) // 2], note, math.inf) or single
    fits = single.depth == pricer.longest_run
    return single if fits else pricer.chain(most, note, math.inf) or single, chain


def _rounded(tokens: float) -> str:
    return f"{float(f'{tokens:.2g}'):,.0f}"


def _bill(pricer: RunPricer, runs: dict[CandidateRun, float], prices: Prices | None) -> Bill:
    breaks = Tariff.of(prices).breaks
    made = (
        replace(calls, count=calls.count * pricer.shares * count)
        for run, count in runs.items()
        for calls in pricer.calls(run, breaks)
    )
    return total_of(made, prices)
