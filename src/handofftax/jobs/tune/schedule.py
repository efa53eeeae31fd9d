"""Which cases run under which policies next. It is a pure function of the runs so far."""

from collections.abc import Sequence

import numpy as np

from handofftax.core.policy import Policy
from handofftax.inference.estimate.outcomes.costs import AgentPrices, mean_costs
from handofftax.inference.estimate.outcomes.posterior import Posterior, fit
from handofftax.inference.estimate.outcomes.runs import AgentRun, Slot, results_of
from handofftax.inference.profile import Floats
from handofftax.jobs.tune.search import Search, candidates_of, fault_prone

PILOT_RUNS = 6
_SMALLEST_ROUND = 24
_LARGEST_ROUND = 1000
_POLICIES_PER_CASE = 4
_EXPLORING_SHARE = 0.1
_SETTLED_REGRET = 0.001


def pilot(search: Search, cases: Sequence[int], runs_left: int, done: int = 0) -> list[Slot]:
    """A few runs as the agent is today, to learn how long its contexts get."""
    count = max(1, min(PILOT_RUNS, runs_left // 4))
    return [Slot(cases[(done + n) % len(cases)], search.baseline) for n in range(count)]


def next_round(
    runs: Sequence[AgentRun],
    search: Search,
    policies: Sequence[Policy],
    cases: Sequence[int],
    *,
    runs_left: int,
    tariff: AgentPrices,
    seed: int,
    stop_when_settled: bool = False,
) -> list[Slot]:
    """Each case gets several policies, so that they are compared on the same cases. [] means stop."""
    runs = [run for run in runs if not run.void]
    prone = fault_prone(runs)
    policies = [policy for policy in policies if policy not in prone] or list(policies)
    size = int(np.clip(len(runs) // 2, max(_SMALLEST_ROUND, len(policies)), _LARGEST_ROUND))
    size = runs_left if runs_left < 1.25 * size else size
    shares = np.ones(len(policies))
    if len({run.slot.policy for run in runs}) > 1 and (results := results_of(runs)):
        posterior = fit(results, (search.baseline, *policies), seed)
        cost = mean_costs(results, posterior, tariff).cost
        shares, settled = _shares(search, posterior, cost, policies)
        untried = set(policies) - {run.slot.policy for run in runs}
        if settled and not untried and stop_when_settled:
            return []

    rng = np.random.default_rng([seed, len(runs)])
    owed = size * shares / shares.sum()
    # The cases used least come first, so that all are used before any is used again.
    uses = np.bincount([run.slot.case for run in runs], minlength=max(cases) + 1).astype(float)
    slots: list[Slot] = []
    while len(slots) < size:
        case = cases[int(uses[list(cases)].argmin())]
        for place in _block(owed, rng)[: size - len(slots)]:
            owed[place] -= 1
            uses[case] += 1
            slots.append(Slot(case, policies[place]))
    return slots


def _block(owed: Floats, rng: np.random.Generator) -> list[int]:
    """Different policies for one case, in random order, drawn by the runs that each is still owed."""
    weights = np.maximum(owed, 1e-6) / np.maximum(owed, 1e-6).sum()
    count = min(_POLICIES_PER_CASE, round(1 / float(weights @ weights)))
    chosen = rng.choice(len(owed), count, replace=False, p=weights**2 / (weights @ weights))
    return [int(place) for place in rng.permutation(chosen)]


def _shares(
    search: Search, posterior: Posterior, cost: Floats, policies: Sequence[Policy]
) -> tuple[Floats, bool]:
    """Runs go to the policies that may be the answer, and to the baseline that they must be told from."""
    places = [posterior.policies.index(policy) for policy in policies]
    if search.margin is None:
        worth = candidates_of(search, posterior, cost).worth(posterior.policies.index(search.baseline))
        value, baseline_share = worth[:, places], 0.15
        winners = value.argmax(axis=1)
        settled = value.max(axis=1).mean() - value.mean(axis=0).max() < _SETTLED_REGRET
    else:
        shortfall = posterior.of(search.baseline)[:, None] - posterior.success[:, places]
        # A policy at the very edge of the margin could never be shown to lie within it.
        provable = shortfall <= 0.7 * search.margin / 100
        winners, baseline_share = np.where(provable, cost[places], np.inf).argmin(axis=1), 0.35
        settled = np.bincount(winners).max() > 0.99 * len(winners)
    chances = np.bincount(winners, minlength=len(places)) / len(winners)
    shares = chances**0.75 / (chances**0.75).sum() + _EXPLORING_SHARE / len(places)
    if search.baseline in policies:
        place = policies.index(search.baseline)
        shares[place] = max(
            shares[place], baseline_share * (shares.sum() - shares[place]) / (1 - baseline_share)
        )
    # A leader is only shown to lead by runs of its rivals, so it never gets more than half.
    if len(shares) > 1:
        shares[shares.argmax()] = min(shares.max(), shares.sum() - shares.max())
    return shares, bool(settled)
