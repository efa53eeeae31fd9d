"""What runs cost: each one's bill, each policy's mean, and the steps that a handoff adds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from handofftax.core.calls import Spent
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.core.prices import Prices
from handofftax.inference.estimate.outcomes.posterior import Posterior, tabulate
from handofftax.inference.estimate.outcomes.runs import Outcome, Result, Run, Usage
from handofftax.inference.estimate.proportions import Z
from handofftax.inference.profile import Floats

_RUNS_OF_PRIOR = 2


class Tariff(Struct, frozen=True, kw_only=True):
    """Prices for agents that report tokens and not money."""

    prices: Prices | None = None
    note_prices: dict[str, Prices] = {}

    def usd(self, policy: Policy, outcome: Outcome) -> float | None:
        if outcome.cost_usd is not None or self.prices is None or outcome.usage is None:
            return outcome.cost_usd
        usd = _priced(outcome.usage, len(outcome.loads) + outcome.handoffs, self.prices)
        if (notes := outcome.note_usage) and (own := self.note_prices.get(policy.note_model or "")):
            usd += _priced(notes, outcome.handoffs, own) - _priced(notes, outcome.handoffs, self.prices)
        return max(usd, 0.0)


def _priced(usage: Usage, calls: int, prices: Prices) -> float:
    """Call by call, since a run's total would reach a long-context tier that no call did."""
    calls = max(calls, 1)
    return calls * prices.cost(
        usage.prompt_tokens / calls, usage.output_tokens / calls, usage.cached_tokens / calls
    )


def usage_of(policy: Policy, outcome: Outcome) -> Usage:
    """As reported; or else the loads, and for each note a call as large as the largest."""
    if outcome.usage is not None:
        return outcome.usage
    notes = outcome.handoffs if policy.handoff == "note" else 0
    prompt = sum(outcome.loads) + notes * max(outcome.loads, default=0)
    return Usage(prompt_tokens=prompt, output_tokens=notes * policy.note_tokens)


def spent_on(runs: Sequence[Run], tariff: Tariff) -> Spent:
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
        cached_tokens=sum(usage.cached_tokens for usage in usages),
        faults=len(runs) - len(done),
        usd=sum(filter(None, bills)) if bills and None not in bills else None,
    )


class Means(Struct, frozen=True, kw_only=True):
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


def mean_costs(results: Sequence[Result], posterior: Posterior, tariff: Tariff) -> Means:
    usages = [usage_of(result.policy, result.outcome) for result in results]
    bills = [tariff.usd(result.policy, result.outcome) for result in results]
    by_load = np.array([max(exposure.prompt_tokens, 1) for exposure in posterior.exposures])

    def mean(values: Sequence[float], guess: Floats) -> Floats:
        return _adjusted_means(*tabulate(results, posterior.policies, values), guess)

    return Means(
        prompt_tokens=mean([usage.prompt_tokens for usage in usages], by_load),
        output_tokens=mean([usage.output_tokens for usage in usages], np.ones_like(by_load)),
        steps=mean([len(result.outcome.loads) for result in results], np.ones_like(by_load)),
        usd=None if None in bills else mean([bill or 0.0 for bill in bills], by_load),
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


def extra_steps(results: Sequence[Result], posterior: Posterior) -> Estimate | None:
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
