"""A trial of a tuned policy: the forecast is stored, then every arm runs afresh on the same cases."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from handofftax.advice.gate import STARTS_ANEW, GateEvidence, episodes_wanted, judge_gate
from handofftax.advice.results import Advice, estimates
from handofftax.advice.scores import ScoreRange
from handofftax.advice.trial import (
    ArmRun,
    EpisodeCost,
    StoredForecast,
    in_scores,
    policies_to_try,
    rates_of_success,
    summarise,
)
from handofftax.advice.trial_results import TrialResult
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BudgetSpent, CannotFinish
from handofftax.core.policy import Policy
from handofftax.routes.agent.agents import Agent
from handofftax.routes.agent.assessment import Assessment
from handofftax.routes.agent.caveats import fault_caveats
from handofftax.routes.agent.details import TunedDetails
from handofftax.routes.agent.estimate.costs import spent_on
from handofftax.routes.agent.estimate.runs import ObservedRun, PlannedRun, results_by_slot
from handofftax.routes.agent.estimate.scores import graded, shares_of
from handofftax.routes.agent.runner import MOST_RUNS, Runner
from handofftax.routes.agent.store import Log, TuningSetup, changed_files, is_tuned, load_setup
from handofftax.study.dry_run import DryRun, trial_outlay
from handofftax.study.store import Study

_USUAL_EPISODES = 50


def stored_trials(study: Study) -> list[TrialResult]:
    """Return the trials of the study's present tuning, oldest first."""
    stored = study.all(load_setup(study).trial_kind("trial")) if is_tuned(study) else {}
    return [msgspec.convert(body, TrialResult) for body in stored.values()]


def freeze(
    study: Study,
    setup: TuningSetup,
    plan: Advice,
    agent: Agent | None,
    baseline: Policy | None,
    given: Sequence[Policy],
    *,
    gate: bool = False,
) -> StoredForecast:
    """Return the stored forecast of this very trial if there is one; otherwise a new one, not yet stored.

    A gate has no baseline, and is always new, so that it meets the agent as it is today. So is a trial of an
    agent that has changed since the stored one. A dry run has no `agent`.
    """
    details, first = plan.details, baseline or setup.search.baseline
    assert isinstance(details, TunedDetails)
    best_first = sorted(plan.options, key=lambda option: -plan.rate(option).value)
    hoped = [
        each.option for each in (plan.cheaper, details.contender) if each and plan.goal.margin is not None
    ]
    policies = policies_to_try(
        plan, first, given, gate=gate, rivals=[each.policy for each in (*hoped, *best_first)]
    )
    shown = {option.policy: plan.rate(option) for option in plan.options}
    known = Assessment.of(setup.search, Log(study, setup).runs, [*shown, *policies], setup.tariff, setup.seed)
    places, means = known.places(policies), known.means
    cost = EpisodeCost(
        calls=float(means.steps[places].sum()),
        prompt_tokens=float(means.prompt_tokens[places].sum()),
        output_tokens=float(means.output_tokens[places].sum()),
        usd=None if means.usd is None else float(means.usd[places].sum()),
    )
    earlier = [
        msgspec.convert(body, StoredForecast) for body in study.all(setup.trial_kind("forecast")).values()
    ]
    name, files = (agent.name, agent.fingerprint.digests) if agent else (None, {})
    for each in earlier:
        same = each.policies == policies and bool(each.score_range) == bool(details.score_range)
        if not same or gate or each.gate:
            continue
        if agent is None or not _changes(study, agent, each.agent or setup.agent, each.files or setup.files):
            return replace(each, agent=name, files=each.files or files, target=plan.goal.target, cost=cost)
    rates = map(shown.get, policies, estimates(known.posterior.rate[:, places]))
    return StoredForecast(
        number=len(earlier) + 1,
        policies=policies,
        forecasts=tuple(rates_of_success(rate, plan.goal.depth) for rate in rates),
        score_range=details.score_range,
        depth=plan.goal.depth,
        cost=cost,
        target=plan.goal.target,
        gate=gate,
        agent=name,
        files=files,
    )


def _changes(study: Study, agent: Agent, name: str, files: dict[str, str]) -> list[str]:
    """Return what differs between an agent and the one that was stored with this name and these files."""
    return changed_files(study, agent, files) if agent.is_named(name) else ["its name"]


def usual_episodes(setup: TuningSetup, forecast: StoredForecast) -> int:
    if forecast.gate:
        return min(len(setup.cases), episodes_wanted(forecast.rates[0], 1.0))
    return len(setup.split_cases()[1]) or min(len(setup.cases), _USUAL_EPISODES)


def dry_run(forecast: StoredForecast, episodes: int) -> DryRun:
    outlay = trial_outlay(forecast, episodes, "score, at worst" if forecast.score_range else "success")
    return dataclasses.replace(outlay, remark=f"{episodes * len(forecast.policies):,} runs of the agent.")


async def run_trial(study: Study, runner: Runner, forecast: StoredForecast, episodes: int) -> TrialResult:
    log, setup, arms = runner.log, runner.setup, len(forecast.policies)
    study.put(setup.trial_kind("forecast"), str(forecast.number), forecast)
    seen = {run.slot.case for run in Log(study, setup).runs}
    tuned_on, held_out = setup.split_cases()
    order = sorted([*held_out, *tuned_on], key=seen.__contains__)
    if (begun := sum(map(len, log.rounds)) // arms) < episodes:
        cases = (order[episode % len(order)] for episode in range(begun, episodes))
        log.add_round([PlannedRun(case, policy) for case in cases for policy in forecast.policies])
    runner.progress.stage("Trial")
    await runner.finish_open_slots(first_number=forecast.number * 100 * MOST_RUNS)
    runner.conclude()

    groups: dict[tuple[int, int], list[ObservedRun]] = {}
    for (number, place), result in results_by_slot(log.runs).items():
        groups.setdefault((number, place // arms), []).append(result)
    ended = [group for group in groups.values() if len(group) == arms]
    whole = [group for group in ended if graded(group, forecast.score_range) == group][:episodes]
    if ended and not whole:
        measure = "score" if forecast.score_range else "success"
        raise CannotFinish(f"The agent reported no {measure}, which is what the forecast is of.", "ungraded")
    if not whole:
        again = STARTS_ANEW if forecast.gate else "A larger --budget or --episodes carries on."
        raise BudgetSpent(f"No case has an outcome on every arm. {again}")
    spent = spent_on(log.runs, setup.tariff)
    warnings = [*_caveats(whole, episodes, seen), *fault_caveats(log.runs, setup.tariff)]
    if changed := changed_files(study, runner.agent, setup.files):
        message = f"The forecast is of an earlier version of the agent. Since then {changed[0]} has changed."
        warnings.append(Caveat("model_changed", message))
    trial, scores = _summarised(forecast, whole, spent, warnings)
    if forecast.gate:
        trial = replace(trial, gate=judge_gate(trial, _gate_evidence(forecast, ended, whole, episodes)))
    if scores:
        trial = in_scores(trial, scores)
    study.put(setup.trial_kind("trial"), str(forecast.number), trial)
    return trial


def _gate_evidence(
    forecast: StoredForecast, ended: list[list[ObservedRun]], whole: list[list[ObservedRun]], episodes: int
) -> GateEvidence:
    """Count what the gate got. `whole` are those of the `ended` episodes that have a grade on every arm."""

    def or_failure(run: ObservedRun) -> ObservedRun:
        if graded([run], forecast.score_range):
            return run
        return replace(run, outcome=replace(run.outcome, success=False, score=None))

    runs = [run for group in ended for run in group]
    worst = _summarised(forecast, [[*map(or_failure, group)] for group in ended], Spent(), ())[0]
    return GateEvidence(
        episodes_asked=episodes,
        episodes_ended=len(ended),
        # Runs that repeat a case are taken to add nothing.
        independent_trials=len({group[0].case for group in whole}),
        outcomes=len(runs),
        ungraded=len(runs) - len(graded(runs, forecast.score_range)),
        worst_case=worst.arms,
        crashed=sum(run.crashed for group in whole for run in group),
    )


def _summarised(
    forecast: StoredForecast, episodes: list[list[ObservedRun]], spent: Spent, warnings: Iterable[Caveat]
) -> tuple[TrialResult, ScoreRange | None]:
    """Return the trial with scores as shares, and their range.

    `episodes` holds each one's run on every arm.
    """
    scores = before = forecast.score_range
    if before:  # The trial may meet scores beyond those that tuning took the range from.
        given = [run.outcome.score for arms in episodes for run in arms if run.outcome.score is not None]
        scores = ScoreRange(min([before.low, *given]), max([before.high, *given]))
        rates = (
            rates_of_success(scores.share(before.score(rate)), forecast.depth) for rate in forecast.rates
        )
        forecast = replace(forecast, forecasts=tuple(rates), score_range=scores)
    ended = [
        [
            ArmRun(bool(run.outcome.success), met_window=run.outcome.overflow, score=share)
            for run, share in zip(arms, shares_of(arms, scores), strict=True)
        ]
        for arms in episodes
    ]
    return summarise(forecast, ended, spent, warnings, [arms[0].case for arms in episodes]), scores


def _caveats(whole: list[list[ObservedRun]], episodes: int, seen: set[int]) -> Iterator[Caveat]:
    if any(run.outcome.simulated for run in whole[0]):
        yield Caveat("simulated", "The agent is simulated.")
    if len(whole) < episodes:
        left = f"{len(whole)} of {episodes} episodes"
        yield Caveat("left_out", f"Only {left} have a graded outcome on every arm.")
    if reused := sum(group[0].case in seen for group in whole):
        message = f"{reused} of {len(whole)} episodes are new runs of cases that tuning had used."
        yield Caveat("reused_cases", message)
