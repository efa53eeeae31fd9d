"""The loop: a pilot, then rounds, each a pure function of the runs so far and stored before it runs."""

from collections.abc import Sequence

import numpy as np

from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.core.policy import Policy
from handofftax.inference.estimate.outcomes.costs import AgentPrices, mean_costs, spent_on
from handofftax.inference.estimate.outcomes.posterior import Posterior, fit
from handofftax.inference.estimate.outcomes.runs import AgentRun, Slot, results_of
from handofftax.inference.estimate.outcomes.typical import TypicalRun
from handofftax.inference.profile import Floats
from handofftax.jobs.budget import Budget
from handofftax.jobs.dry_run import detectable_difference
from handofftax.jobs.results import DryRun
from handofftax.jobs.tune.runner import MOST_RUNS, Allowance, Runner
from handofftax.jobs.tune.search import MOST_POLICIES, Search, candidates_of, fault_prone, policies_to_try
from handofftax.jobs.tune.store import TuningSetup

_LEADERS_SHARE = 0.25
PILOT_RUNS = 6
_SMALLEST_ROUND = 24
_LARGEST_ROUND = 1000
_POLICIES_PER_CASE = 4
_EXPLORING_SHARE = 0.1
_SETTLED_REGRET = 0.001


async def run_rounds(runner: Runner, *, stop_when_settled: bool) -> None:
    log, setup, search = runner.log, runner.setup, runner.setup.search
    cases, told = setup.split_cases()[0], False
    while await runner.finish_open_slots() and (left := runner.runs_left):
        if not (results := results_of(log.runs)):
            runner.progress.stage("Pilot")
            log.add_round(pilot(search, cases, left, log.done))
            continue
        policies = policies_to_try(search, TypicalRun.of(results), log.runs)
        if len(policies) > MOST_POLICIES:
            raise BadInput(f"That makes {len(policies)} policies to try, and the most is {MOST_POLICIES}.")
        if len(policies) == 1 and log.done >= 2 * PILOT_RUNS:
            break
        if not told and log.done + left < MOST_RUNS:
            runner.progress.tell(
                f"About {log.done + left:,} runs in all can detect a difference of "
                f"{100 * detectable(search, log.done + left):.0f} points between two leading policies."
            )
            told = True
        slots = next_round(
            log.runs,
            search,
            policies,
            cases,
            runs_left=left if len(policies) > 1 else min(left, PILOT_RUNS),
            tariff=setup.tariff,
            seed=setup.seed,
            stop_when_settled=stop_when_settled and len(policies) > 1,
        )
        if not slots:
            break
        runner.progress.stage(f"Round {len(log.rounds)}")
        log.add_round(slots)
    runner.conclude()
    if not results_of(log.runs):
        raise BudgetSpent(
            "The budget ran out before one run had ended. A larger --budget carries on from here."
        )


def detectable(search: Search, runs: int) -> float:
    """At a rate of one half, with no help from pairing or from the curve: the hardest case."""
    given = len({search.baseline, *search.policies})
    return detectable_difference(0.5, runs * (0.5 if given == 2 else _LEADERS_SHARE))


def dry_run(setup: TuningSetup, earlier: list[AgentRun], budget: Budget, most_runs: int | None) -> DryRun:
    """What is still to be spent. Only runs already in the study can tell what one costs."""
    done, finished = sum(not run.void for run in earlier), sum(run.outcome is not None for run in earlier)
    left = min(
        max(0, (most_runs or MOST_RUNS) - done),
        Allowance(budget, setup.tariff, earlier).runs_left(setup.concurrency),
    )
    if not finished and most_runs is None:
        remark = "How many runs this budget buys is unknown until some have run: try --episodes 6 first."
        return DryRun(
            calls=0, prompt_tokens=budget.tokens or 0, output_tokens=0, usd=budget.usd, remark=remark
        )
    remark = f"{left:,} runs of the agent" + (f", after the {done:,} in the study." if done else ".")
    if not finished:
        remark += " What one costs is unknown until some have run: try --episodes 6 first."
    spent, scale = spent_on(earlier, setup.tariff), left / max(finished, 1)
    return DryRun(
        calls=round(spent.calls * scale),
        prompt_tokens=round(spent.prompt_tokens * scale),
        output_tokens=round(spent.output_tokens * scale),
        usd=spent.usd and spent.usd * scale,
        detectable=detectable(setup.search, done + left),
        detectable_in="success between two leading policies",
        remark=remark,
    )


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
