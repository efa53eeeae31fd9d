"""A trial of a tuned policy: the forecast is stored, then every arm runs afresh on the same cases."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec
import numpy as np
from msgspec import Struct

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.inference.estimate.outcomes.costs import mean_costs, spent_on
from handofftax.inference.estimate.outcomes.posterior import fit
from handofftax.inference.estimate.outcomes.runs import AgentRun, Slot, results_of
from handofftax.inference.plan.results import estimates
from handofftax.jobs.dry_run import detectable_difference
from handofftax.jobs.results import DryRun, TrialResult
from handofftax.jobs.study import Study
from handofftax.jobs.trial import ArmRun, Frozen, rates_of_success, summarise
from handofftax.jobs.tune.advice import advise
from handofftax.jobs.tune.runner import MOST_RUNS, Runner
from handofftax.jobs.tune.store import KIND, Log, TuningSetup

_USUAL_EPISODES = 50


class Forecast(Struct, frozen=True, kw_only=True):
    """The first policy is the baseline. Calls, tokens and money are for one case on every arm."""

    number: int
    policies: tuple[Policy, ...]
    success: tuple[Estimate, ...]
    depth: int
    calls: float
    prompt_tokens: float
    output_tokens: float
    usd: float | None
    frozen_at: str

    @property
    def job(self) -> str:
        return f"trial-{self.number}"


def stored_trials(study: Study) -> list[TrialResult]:
    return [msgspec.convert(body, TrialResult) for body in study.all(f"{KIND}trial").values()]


def freeze(study: Study, setup: TuningSetup, baseline: Policy | None, given: Sequence[Policy]) -> Forecast:
    """The stored forecast of this very trial if there is one; otherwise a new one, not yet stored."""
    runs = Log(study, setup).runs
    plan = advise(setup, runs, str(study.folder))
    first = baseline or setup.search.baseline
    by_success = sorted(plan.options, key=lambda option: -option.success.value)
    rivals = [option.policy for option in (plan.choice, *by_success) if option.policy != first]
    policies = tuple(dict.fromkeys((first, *(given or rivals[:1]))))
    if len(policies) < 2:
        raise BadInput("There is nothing to compare with the baseline. Name another design with --policy.")
    earlier = [msgspec.convert(body, Forecast) for body in study.all(f"{KIND}forecast").values()]
    if same := next((forecast for forecast in earlier if forecast.policies == policies), None):
        return same

    results = results_of(runs)
    posterior = fit(results, [*(option.policy for option in plan.options), *policies], setup.seed)
    places = list(map(posterior.policies.index, policies))
    means = mean_costs(results, posterior, setup.tariff)
    shown = {option.policy: option.success for option in plan.options}
    return Forecast(
        number=len(earlier) + 1,
        policies=policies,
        success=tuple(map(shown.get, policies, estimates(posterior.success[:, places]))),
        depth=plan.goal.depth,
        calls=float(means.steps[places].sum()),
        prompt_tokens=float(means.prompt_tokens[places].sum()),
        output_tokens=float(means.output_tokens[places].sum()),
        usd=None if means.usd is None else float(means.usd[places].sum()),
        frozen_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def usual_episodes(setup: TuningSetup) -> int:
    return len(setup.split_cases()[1]) or min(len(setup.cases), _USUAL_EPISODES)


def dry_run(forecast: Forecast, episodes: int) -> DryRun:
    rate = float(np.clip(np.mean([each.value for each in forecast.success]), 0.05, 0.95))
    return DryRun(
        calls=round(episodes * forecast.calls),
        prompt_tokens=round(episodes * forecast.prompt_tokens),
        output_tokens=round(episodes * forecast.output_tokens),
        usd=forecast.usd and episodes * forecast.usd,
        detectable=detectable_difference(rate, episodes),
        detectable_in="success",
        remark=f"{episodes * len(forecast.policies):,} runs of the agent.",
    )


async def run_trial(study: Study, runner: Runner, forecast: Forecast, episodes: int) -> TrialResult:
    log, setup, arms = runner.log, runner.setup, len(forecast.policies)
    study.put(f"{KIND}forecast", str(forecast.number), forecast)
    seen = {run.slot.case for run in Log(study, setup).runs}
    tuned_on, held_out = setup.split_cases()
    order = sorted([*held_out, *tuned_on], key=seen.__contains__)
    if (begun := sum(map(len, log.rounds)) // arms) < episodes:
        cases = (order[episode % len(order)] for episode in range(begun, episodes))
        log.add_round([Slot(case, policy) for case in cases for policy in forecast.policies])
    runner.progress.stage("Trial")
    await runner.finish_open_slots(first_number=forecast.number * 100 * MOST_RUNS)
    runner.conclude()

    groups: dict[tuple[int, int], list[AgentRun]] = {}
    for run in sorted(log.runs, key=lambda run: (run.round, run.place)):
        if run.outcome is not None and not run.void:
            groups.setdefault((run.round, run.place // arms), []).append(run)
    whole = [group for group in groups.values() if len(group) == arms][:episodes]
    if not whole:
        raise BudgetSpent(
            "No case has an outcome on every arm yet. A larger --budget or --episodes carries on."
        )
    frozen = Frozen(
        number=forecast.number,
        depth=forecast.depth,
        objective="success",
        counts_steps=False,
        check="success",
        policies=forecast.policies,
        forecasts=tuple(rates_of_success(success, forecast.depth) for success in forecast.success),
        frozen_at=forecast.frozen_at,
    )
    ended = [[ArmRun(bool(run.outcome and run.outcome.success)) for run in group] for group in whole]
    of_case = [group[0].slot.case for group in whole]
    trial = summarise(
        frozen, ended, spent_on(log.runs, setup.tariff), _caveats(whole, episodes, seen), of_case
    )
    study.put(f"{KIND}trial", str(forecast.number), trial)
    return trial


def _caveats(whole: list[list[AgentRun]], episodes: int, seen: set[int]) -> Iterator[Caveat]:
    if any(run.outcome and run.outcome.simulated for run in whole[0]):
        yield Caveat("simulated", "The agent is simulated.")
    if len(whole) < episodes:
        left = f"{len(whole)} of {episodes} episodes"
        yield Caveat("incomplete", f"Faults or the budget left {left} with an outcome on every arm.")
    if reused := sum(group[0].slot.case in seen for group in whole):
        message = f"{reused} of {len(whole)} episodes are new runs of cases that tuning had used."
        yield Caveat("reused_cases", message)
