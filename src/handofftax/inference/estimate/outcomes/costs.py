"""What runs cost: each one's bill, each policy's mean, and the steps that a handoff adds."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct

from handofftax.core.calls import Spent
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.core.prices import Prices
from handofftax.core.usage import Usage
from handofftax.inference.bill import Calls, PromptCache, Tariff, bill
from handofftax.inference.estimate.outcomes.posterior import Posterior, tabulate
from handofftax.inference.estimate.outcomes.runs import AgentOutcome, AgentRun, ObservedRun
from handofftax.inference.estimate.proportions import Z
from handofftax.inference.profile import Floats

_RUNS_OF_PRIOR = 2


class AgentPrices(Struct, frozen=True, kw_only=True):
    """Prices for agents that report tokens and not money."""

    prices: Prices | None = None
    note_prices: dict[str, Prices] = {}

    def usd(self, policy: Policy, outcome: AgentOutcome) -> float | None:
        if outcome.cost_usd is not None or self.prices is None or outcome.usage is None:
            return outcome.cost_usd
        notes = outcome.handoffs * (policy.handoff == "note")
        return _billed(outcome, notes, self.prices, self.note_prices.get(policy.note_model or ""))


@lru_cache(maxsize=1 << 16)
def _billed(outcome: AgentOutcome, notes: int, prices: Prices, writer: Prices | None) -> float:
    """An agent reports its usage as a sum. Its loads tell the size, and so the tier, of each call."""
    assert outcome.usage is not None
    loads = np.array(outcome.loads, dtype=float)
    # A note is written over the history just before the load falls.
    histories = loads[np.argsort(np.diff(loads, append=np.inf), kind="stable")[: max(notes, 1)]]
    usd = _shared_out(outcome.usage, np.append(loads, histories[:notes]), prices)
    if outcome.note_usage and writer:
        usd += _shared_out(outcome.note_usage, histories, writer)
        usd -= _shared_out(outcome.note_usage, histories, prices)
    return max(usd, 0.0)


def _shared_out(usage: Usage, prompts: Floats, prices: Prices) -> float:
    """Calls of these sizes, as many of each as make up the usage."""
    total, cached = max(usage.prompt_tokens, 1), usage.cached_tokens or 0
    cache = PromptCache(
        reuse=cached / total, written=(usage.cache_write_tokens or 0) / max(total - cached, 1)
    )
    prompts = np.maximum(prompts, 1)
    count = total / prompts.sum()
    calls = Calls(prompts, usage.output_tokens / len(prompts) / count, prompts, count)
    return float(bill([calls], Tariff.of(prices, cache)).total().usd or 0.0)


def usage_of(policy: Policy, outcome: AgentOutcome) -> Usage:
    """As reported; or else the loads, and for each note a call as large as the largest."""
    if outcome.usage is not None:
        return outcome.usage
    notes = outcome.handoffs if policy.handoff == "note" else 0
    prompt = sum(outcome.loads) + notes * max(outcome.loads, default=0)
    return Usage(prompt_tokens=prompt, output_tokens=notes * policy.note_tokens)


def spent_on(runs: Sequence[AgentRun], tariff: AgentPrices) -> Spent:
    """A call is one of the agent's model calls. What a run spent before a fault is unknown, and left out."""
    done = [(run.slot.policy, run.outcome) for run in runs if run.outcome is not None]
    usages = [usage_of(*each) for each in done]
    bills = [tariff.usd(*each) for each in done]
    return Spent(
        calls=sum(
            len(outcome.loads) + outcome.handoffs * (policy.handoff == "note") for policy, outcome in done
        ),
        prompt_tokens=sum(usage.prompt_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cached_tokens=sum(usage.cached_tokens or 0 for usage in usages),
        faults=len(runs) - len(done),
        usd=sum(filter(None, bills)) if bills and None not in bills else None,
    )


class MeanCosts(Struct, frozen=True, kw_only=True):
    """For each policy of a posterior, one run's mean."""

    prompt_tokens: Floats
    output_tokens: Floats
    steps: Floats
    usd: Floats | None

    @property
    def cost(self) -> Floats:
        """Money where it is known, and else tokens."""
        tokens = self.prompt_tokens + self.output_tokens
        return np.maximum(self.usd if self.usd is not None and self.usd.any() else tokens, 1e-12)


def mean_costs(results: Sequence[ObservedRun], posterior: Posterior, tariff: AgentPrices) -> MeanCosts:
    usages = [usage_of(result.policy, result.outcome) for result in results]
    bills = [tariff.usd(result.policy, result.outcome) for result in results]
    by_load = np.array([max(exposure.prompt_tokens, 1) for exposure in posterior.exposures])

    def mean(values: Sequence[float], guess: Floats) -> Floats:
        return _adjusted_means(*tabulate(results, posterior.policies, values), guess)

    return MeanCosts(
        prompt_tokens=mean([usage.prompt_tokens for usage in usages], by_load),
        output_tokens=mean([usage.output_tokens for usage in usages], np.ones_like(by_load)),
        steps=mean([len(result.outcome.loads) for result in results], np.ones_like(by_load)),
        usd=None if None in bills else mean([usd or 0.0 for usd in bills], by_load),
    )


def _adjusted_means(runs: Floats, totals: Floats, guess: Floats) -> Floats:
    """Means on the same cases, since policies drew different ones. `guess` steadies those with few runs."""
    if not totals.any():
        return np.zeros_like(guess)
    guess = guess * totals.sum() / (runs @ guess).sum()
    sizes = np.ones(len(runs))
    for _ in range(12):
        means = (totals.sum(axis=0) + _RUNS_OF_PRIOR * guess) / (sizes @ runs + _RUNS_OF_PRIOR)
        sizes = ((totals / means).sum(axis=1) + 0.5) / (runs.sum(axis=1) + 0.5)
        sizes /= sizes.mean()
    return np.asarray(means)


def extra_steps(results: Sequence[ObservedRun], posterior: Posterior) -> Estimate | None:
    """Steps added by a handoff. Long runs also cause handoffs, so the assignment is the instrument."""
    expected = dict(zip(posterior.policies, (e.handoffs for e in posterior.exposures), strict=True))
    cases = np.unique([result.case for result in results], return_inverse=True)[1]

    def within_case(values: Sequence[float]) -> Floats:
        return np.asarray(values - (np.bincount(cases, values) / np.bincount(cases))[cases])

    assigned = within_case([expected[result.policy] for result in results])
    handoffs = within_case([result.outcome.handoffs for result in results])
    steps = within_case([len(result.outcome.loads) for result in results])
    strength = float(assigned @ handoffs)
    compared = int((np.bincount(cases, np.abs(assigned)) > 1e-9).sum())
    if strength <= 1e-9 or compared < 5:
        return None
    slope = float(assigned @ steps) / strength
    scores = np.bincount(cases, assigned * (steps - slope * handoffs))
    half = Z * math.sqrt(compared / (compared - 3) * float(scores @ scores)) / strength
    return Estimate(slope, slope - half, slope + half)
