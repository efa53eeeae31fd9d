"""What runs cost: each one's bill, each policy's mean, and the steps that a handoff adds."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct

from handofftax.advice.bill import Calls, PromptCache, Tariff, bill
from handofftax.advice.profile import Floats
from handofftax.advice.rates.proportions import Z
from handofftax.core.calls import Spent
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.core.prices import Prices
from handofftax.core.usage import Usage
from handofftax.routes.agent.estimate.posterior import Posterior, design_of, tabulate
from handofftax.routes.agent.estimate.runs import AgentCall, AgentOutcome, AgentRun, ObservedRun

_RUNS_OF_PRIOR = 2
_DRAWS = 400
_ERROR_OF_GUESS = 0.3


class AgentPrices(Struct, frozen=True, kw_only=True):
    """Prices for agents that report tokens and not money."""

    prices: Prices | None = None
    """Stated, for every call."""
    usual: Prices | None = None
    """The prices for calls that name no model with a list price."""
    note_prices: dict[str, Prices] = {}

    def usd(self, policy: Policy, outcome: AgentOutcome) -> float | None:
        if outcome.cost_usd is not None or outcome.usage is None:
            return outcome.cost_usd
        if self.prices is None and (outcome.list_usd is not None or self.usual is None):
            return outcome.list_usd
        notes = outcome.handoffs * (policy.handoff == "note")
        return _billed(
            outcome, notes, self.prices or self.usual, self.note_prices.get(policy.note_model or "")
        )


def cost_of(call: AgentCall, prices: Prices) -> float:
    usage = call.usage
    cache = (usage.cached_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens)
    return float(prices.cost(usage.prompt_tokens, usage.output_tokens, *cache))


@lru_cache(maxsize=1 << 16)
def _billed(outcome: AgentOutcome, notes: int, prices: Prices, writer: Prices | None) -> float:
    """Return the cost of a run.

    Where usage comes as a sum, the loads tell each call's size, its tier and what it could find cached.
    """
    assert outcome.usage is not None
    loads = np.array(outcome.loads, dtype=float)
    before = np.append(0.0, loads[:-1])
    # A note is written over the history just before the load falls.
    histories = loads[np.argsort(np.diff(loads, append=np.inf), kind="stable")[: max(notes, 1)]]
    if outcome.calls:
        usd = sum(cost_of(call, prices) for call in outcome.calls)
    else:
        seen = np.where(loads >= before, before, np.minimum(loads, loads[0]))
        prompts, seen = (np.append(each, histories[:notes]) for each in (loads, seen))
        usd = _shared_out(outcome.usage, prompts, seen, prices)
    if outcome.note_usage and writer:
        usd += _shared_out(outcome.note_usage, histories, histories, writer)
        usd -= _shared_out(outcome.note_usage, histories, histories, prices)
    return max(usd, 0.0)


def _shared_out(usage: Usage, prompts: Floats, seen: Floats, prices: Prices) -> float:
    """Return the cost of calls of these sizes, as many of each as make up the usage.

    What was `seen` is cached first.
    """
    total, prompts = max(usage.prompt_tokens, 1), np.maximum(prompts, 1)
    count, cached, written = (
        total / prompts.sum(),
        min(usage.cached_tokens or 0, total),
        usage.cache_write_tokens,
    )
    reused, new = min(cached / count, seen.sum()), prompts - seen
    cache = PromptCache(
        reuse=reused / max(seen.sum(), 1),
        warm=(cached / count - reused) * new / max(new.sum(), 1),
        written=min((written or 0) / max(total - cached, 1), 1),
        for_an_hour=(usage.cache_write_1h_tokens or 0) / (written or 1),
    )
    calls = Calls(prompts, usage.output_tokens / len(prompts) / count, seen, count)
    return float(bill([calls], Tariff.of(prices, cache)).total().usd or 0.0)


def usage_of(policy: Policy, outcome: AgentOutcome) -> Usage:
    """Return a run's reported usage, or else its loads plus the largest load again for each note."""
    if outcome.usage is not None:
        return outcome.usage
    notes = outcome.handoffs if policy.handoff == "note" else 0
    prompt = sum(outcome.loads) + notes * max(outcome.loads, default=0)
    return Usage(prompt_tokens=prompt, output_tokens=notes * policy.note_tokens)


def spent_on(runs: Sequence[AgentRun], tariff: AgentPrices) -> Spent:
    """Add up what the runs spent. A run that did not say counts as the costliest one that did.

    A call is one of the agent's model calls, and only those that were reported are counted.
    """
    done = [(run.slot.policy, run.outcome) for run in runs if run.outcome is not None]
    usages = [usage_of(*each) for each in done]
    bills = [usd for each in done if (usd := tariff.usd(*each)) is not None]
    if usages:
        usages += [max(usages, key=lambda usage: usage.tokens)] * (len(runs) - len(done))
    return Spent(
        calls=sum(
            len(outcome.calls) or len(outcome.loads) + outcome.handoffs * (policy.handoff == "note")
            for policy, outcome in done
        ),
        prompt_tokens=sum(usage.prompt_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cached_tokens=sum(usage.cached_tokens or 0 for usage in usages),
        faults=len(runs) - len(done),
        usd=sum(bills) + max(bills) * (len(runs) - len(bills)) if bills else None,
    )


class MeanCosts(Struct, frozen=True, kw_only=True):
    """The mean cost of one run, for each policy of a posterior."""

    prompt_tokens: Floats
    output_tokens: Floats
    steps: Floats
    usd: Floats | None

    @property
    def cost(self) -> Floats:
        """The cost in money where that is known, and else in tokens."""
        tokens = self.prompt_tokens + self.output_tokens
        return np.maximum(self.usd if self.usd is not None and self.usd.any() else tokens, 1e-12)


def mean_costs(results: Sequence[ObservedRun], posterior: Posterior, tariff: AgentPrices) -> MeanCosts:
    usages = [usage_of(result.policy, result.outcome) for result in results]
    bills = [tariff.usd(result.policy, result.outcome) for result in results]

    def mean(values: Sequence[float], *, by_load: bool) -> Floats:
        runs, totals, guess = _guessed(results, posterior, values, by_load=by_load)
        return np.asarray(_adjusted_means(runs, totals, guess[None], np.ones((1, len(runs))))[0])

    return MeanCosts(
        prompt_tokens=mean([usage.prompt_tokens for usage in usages], by_load=True),
        output_tokens=mean([usage.output_tokens for usage in usages], by_load=False),
        steps=mean([len(result.outcome.loads) for result in results], by_load=False),
        usd=None if None in bills else mean([usd or 0.0 for usd in bills], by_load=True),
    )


def savings(
    results: Sequence[ObservedRun], posterior: Posterior, tariff: AgentPrices, means: MeanCosts, baseline: int
) -> list[Estimate]:
    """Return the share of the baseline's cost that each policy saves, with a bootstrap over cases."""
    in_money = means.usd is not None and means.usd.any()
    values = [
        (tariff.usd(r.policy, r.outcome) or 0.0) if in_money else usage_of(r.policy, r.outcome).tokens
        for r in results
    ]
    runs, totals, guess = _guessed(results, posterior, values, by_load=True)
    rng = np.random.default_rng(0)
    guesses = guess * np.exp(rng.normal(0, _ERROR_OF_GUESS, (_DRAWS, len(guess))))
    drawn = np.maximum(
        _adjusted_means(runs, totals, guesses, rng.exponential(size=(_DRAWS, len(runs)))), 1e-12
    )
    ratios, ratio = np.log(drawn / drawn[:, [baseline]]), means.cost / means.cost[baseline]
    # As Student's t does, widen for the few cases on which a policy ran.
    cases = np.maximum(np.minimum((runs > 0).sum(axis=0), (runs[:, baseline] > 0).sum()), 2)
    factor = np.exp(Z * ratios.std(axis=0) * (1 + 2.5 / cases))
    return [Estimate(*row) for row in (1 - np.column_stack([ratio, ratio * factor, ratio / factor])).tolist()]


def _guessed(
    results: Sequence[ObservedRun], posterior: Posterior, values: Sequence[float], *, by_load: bool
) -> tuple[Floats, Floats, Floats]:
    """Return runs and totals as `tabulate` does, and a guess at each policy's mean from its design's runs."""
    runs, totals = tabulate(results, posterior.policies, values)
    shape = np.array([max(each.prompt_tokens, 1) if by_load else 1.0 for each in posterior.exposures])
    designs = [*map(design_of, posterior.policies)]
    design = [*map(designs.index, designs)]
    expected, seen = (
        np.bincount(design, each)[design] for each in (runs.sum(axis=0) * shape, totals.sum(axis=0))
    )
    overall = totals.sum() / (runs @ shape).sum()
    return runs, totals, shape * np.where(expected > 0, seen / np.maximum(expected, 1), overall)


def _adjusted_means(runs: Floats, totals: Floats, guesses: Floats, weights: Floats) -> Floats:
    """Return the policies' means on the same cases, since they drew different ones.

    A guess steadies those with few runs. There is a row of means for each row of `guesses` and of the cases'
    `weights`.
    """
    sizes, prior = np.ones_like(weights), _runs_of_prior(runs, totals)
    for _ in range(12):
        means = (weights @ totals + prior * guesses) / (weights * sizes @ runs + prior)
        paid = (means > 0).astype(float)
        sizes = (paid / np.maximum(means, 1e-300) @ totals.T + 0.5) / (paid @ runs.T + 0.5)
        sizes /= sizes.mean(axis=1, keepdims=True)
    return np.asarray(means)


def _runs_of_prior(runs: Floats, totals: Floats) -> float:
    """Return how many runs a guess is worth. That is few where a policy's runs all cost about the same."""
    counts, ran = runs.sum(axis=0), runs > 0
    expected = runs * totals.sum(axis=0) / np.maximum(counts, 1)
    squares = runs * (totals / np.maximum(expected, 1e-300) - (expected > 0)) ** 2
    spare = ran.sum() - np.count_nonzero(counts)
    return float(min((_RUNS_OF_PRIOR + squares.sum() / _ERROR_OF_GUESS**2) / (1 + spare), _RUNS_OF_PRIOR))


def extra_steps(results: Sequence[ObservedRun], posterior: Posterior) -> Estimate | None:
    """Estimate the steps that a handoff adds.

    Long runs also cause handoffs, so the assignment is the instrument.
    """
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
