"""A trial of a tuned policy: the forecast is stored, then every arm runs afresh on the same cases."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from handofftax.advice.candidates import SURE
from handofftax.advice.gate import STARTS_ANEW, GateEvidence, episodes_wanted, judge_gate, least_fall
from handofftax.advice.results import estimates
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, BudgetSpent, CannotFinish
from handofftax.core.estimates import Estimate, Objective
from handofftax.core.policy import Policy
from handofftax.measuring.results import ArmComparison, ArmRates, DryRun, TrialArm, TrialResult
from handofftax.measuring.trial import ArmRun, Frozen, rates_of_success, summarise
from handofftax.routes.agent.agents import Agent
from handofftax.routes.agent.assessment import Assessment
from handofftax.routes.agent.estimate.costs import spent_on
from handofftax.routes.agent.estimate.pairs import Sample, leads_over
from handofftax.routes.agent.estimate.runs import ObservedRun, Slot, results_by_slot
from handofftax.routes.agent.estimate.scores import ScoreRange, graded, shares_of
from handofftax.routes.agent.forecast import advise, fault_caveats
from handofftax.routes.agent.runner import MOST_RUNS, Runner
from handofftax.routes.agent.store import Log, TuningSetup, changed_files, is_tuned, load_setup
from handofftax.study.dry_run import detectable_difference
from handofftax.study.store import Study

_USUAL_EPISODES = 50


class Forecast(Struct, frozen=True, kw_only=True):
    """The first policy is the baseline. Calls, tokens and money are for one case on every arm."""

    number: int
    policies: tuple[Policy, ...]
    success: tuple[Estimate, ...]
    """Or, with a `score_range`, the score as a share of it."""
    score_range: ScoreRange | None = None
    depth: int
    calls: float
    prompt_tokens: float
    output_tokens: float
    usd: float | None
    frozen_at: str
    gate: bool = False
    agent: str | None = None
    files: dict[str, str] = {}
    """The name of the agent on trial and the digests of its files, which may differ from those tuned."""

    @property
    def job(self) -> str:
        return f"trial-{self.number}"


# A trial of scores says nothing of success, so there the fields that hold success are None.
class TunedArm(TrialArm, frozen=True, kw_only=True):
    forecasts: ArmRates | None  # type: ignore[assignment]
    observations: ArmRates | None  # type: ignore[assignment]


class TunedComparison(ArmComparison, frozen=True, kw_only=True):
    success_gain: Estimate | None  # type: ignore[assignment]
    mcnemar_p_value: float | None  # type: ignore[assignment]
    most_lost: float | None = None
    """With 95% confidence."""


class TunedTrial(TrialResult, frozen=True, kw_only=True):
    objective: Objective | Literal["score"]  # type: ignore[assignment]
    arms: tuple[TunedArm, ...]
    comparisons: tuple[TunedComparison, ...]
    score_range: ScoreRange | None = None


def stored_trials(study: Study) -> list[TunedTrial]:
    """Return the trials of the study's present tuning, oldest first."""
    stored = study.all(load_setup(study).trial_kind("trial")) if is_tuned(study) else {}
    return [msgspec.convert(body, TunedTrial) for body in stored.values()]


def freeze(
    study: Study,
    setup: TuningSetup,
    agent: Agent | None,
    baseline: Policy | None,
    given: Sequence[Policy],
    *,
    gate: bool = False,
) -> Forecast:
    """The stored forecast of this very trial if there is one; otherwise a new one, not yet stored.

    A gate has no baseline, and is always new, so that it meets the agent as it is today. So is a trial of an
    agent that has changed since the stored one. A dry run has no `agent`.
    """
    runs = Log(study, setup).runs
    plan = advise(setup, runs, str(study.folder))
    first = baseline or setup.search.baseline
    best_first = sorted(plan.options, key=lambda option: -plan.rate(option).value)
    hoped = [each.option for each in (plan.cheaper, plan.contender) if each and plan.margin is not None]
    rivals = [option.policy for option in (plan.choice, *hoped, *best_first) if option.policy != first]
    policies = tuple(dict.fromkeys((first, *(given or rivals[:1]))))
    if gate:
        policies = tuple(dict.fromkeys(given or [plan.policy]))
    elif len(policies) < 2:
        raise BadInput("There is nothing to compare with the baseline. Name another design with --policy.")
    earlier = [msgspec.convert(body, Forecast) for body in study.all(setup.trial_kind("forecast")).values()]
    name, files = (agent.name, agent.fingerprint.digests) if agent else (None, {})
    for each in earlier:
        same = each.policies == policies and bool(each.score_range) == bool(plan.score_range)
        if not same or gate or each.gate:
            continue
        if agent is None or not _changes(study, agent, each.agent or setup.agent, each.files or setup.files):
            return replace(each, agent=name, files=each.files or files)

    shown = {option.policy: plan.rate(option) for option in plan.options}
    known = Assessment.of(setup.search, runs, [*shown, *policies], setup.tariff, setup.seed)
    places, means = known.places(policies), known.means
    return Forecast(
        number=len(earlier) + 1,
        policies=policies,
        success=tuple(map(shown.get, policies, estimates(known.posterior.rate[:, places]))),
        score_range=plan.score_range,
        depth=plan.goal.depth,
        calls=float(means.steps[places].sum()),
        prompt_tokens=float(means.prompt_tokens[places].sum()),
        output_tokens=float(means.output_tokens[places].sum()),
        usd=None if means.usd is None else float(means.usd[places].sum()),
        frozen_at=datetime.now(UTC).isoformat(timespec="seconds"),
        gate=gate,
        agent=name,
        files=files,
    )


def _changes(study: Study, agent: Agent, name: str, files: dict[str, str]) -> list[str]:
    """Return what differs between an agent and the one that was stored with this name and these files."""
    return changed_files(study, agent, files) if agent.is_named(name) else ["its name"]


def usual_episodes(setup: TuningSetup, forecast: Forecast) -> int:
    if forecast.gate:
        return min(len(setup.cases), episodes_wanted(forecast.success[0], 1.0))
    return len(setup.split_cases()[1]) or min(len(setup.cases), _USUAL_EPISODES)


def dry_run(forecast: Forecast, episodes: int) -> DryRun:
    rate = float(np.clip(np.mean([each.value for each in forecast.success]), 0.05, 0.95))
    return DryRun(
        calls=round(episodes * forecast.calls),
        prompt_tokens=round(episodes * forecast.prompt_tokens),
        output_tokens=round(episodes * forecast.output_tokens),
        usd=forecast.usd and episodes * forecast.usd,
        detectable=least_fall(forecast.success[0], episodes)
        if forecast.gate
        else detectable_difference(rate, episodes),
        detectable_in="score, at worst" if forecast.score_range else "success",
        remark=f"{episodes * len(forecast.policies):,} runs of the agent.",
    )


async def run_trial(
    study: Study, runner: Runner, forecast: Forecast, episodes: int, target: float | None = None
) -> TunedTrial:
    """A `target` for scores is a share of their range."""
    log, setup, arms = runner.log, runner.setup, len(forecast.policies)
    study.put(setup.trial_kind("forecast"), str(forecast.number), forecast)
    seen = {run.slot.case for run in Log(study, setup).runs}
    tuned_on, held_out = setup.split_cases()
    order = sorted([*held_out, *tuned_on], key=seen.__contains__)
    if (begun := sum(map(len, log.rounds)) // arms) < episodes:
        cases = (order[episode % len(order)] for episode in range(begun, episodes))
        log.add_round([Slot(case, policy) for case in cases for policy in forecast.policies])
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
    trial, scores, leads = _summarised(forecast, whole, spent, warnings, target)
    if forecast.gate:
        trial = replace(trial, gate=judge_gate(trial, _gate_evidence(forecast, ended, whole, episodes)))
    if scores:
        trial = _in_scores(trial, scores, leads)
    study.put(setup.trial_kind("trial"), str(forecast.number), trial)
    return trial


def _gate_evidence(
    forecast: Forecast, ended: list[list[ObservedRun]], whole: list[list[ObservedRun]], episodes: int
) -> GateEvidence:
    """Count what the gate got. `whole` are those of the `ended` episodes that have a grade on every arm."""

    def or_failure(run: ObservedRun) -> ObservedRun:
        if graded([run], forecast.score_range):
            return run
        return replace(run, outcome=replace(run.outcome, success=False, score=None))

    runs = [run for group in ended for run in group]
    worst = _summarised(forecast, [[*map(or_failure, group)] for group in ended], Spent(), (), None)[0]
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
    forecast: Forecast,
    episodes: list[list[ObservedRun]],
    spent: Spent,
    warnings: Iterable[Caveat],
    target: float | None,
) -> tuple[TunedTrial, ScoreRange | None, list[Sample]]:
    """Return the trial with scores as shares, the range of the scores, and each arm's leads.

    `episodes` holds, for each, its run on every arm.
    """
    frozen = Frozen(
        number=forecast.number,
        depth=forecast.depth,
        objective="success",
        counts_steps=False,
        check="success",
        policies=forecast.policies,
        forecasts=tuple(rates_of_success(success, forecast.depth) for success in forecast.success),
        frozen_at=forecast.frozen_at,
        target=target,
    )
    ended = [
        [ArmRun(bool(run.outcome.success), met_window=run.outcome.overflow) for run in arms]
        for arms in episodes
    ]
    cases, runs = [arms[0].case for arms in episodes], [run for arms in episodes for run in arms]
    trial = msgspec.convert(msgspec.to_builtins(summarise(frozen, ended, spent, warnings, cases)), TunedTrial)

    scores = before = forecast.score_range
    if before:  # The trial may meet scores beyond those that tuning took the range from.
        given = [run.outcome.score for run in runs if run.outcome.score is not None]
        scores = ScoreRange(min([before.low, *given]), max([before.high, *given]))
    shares, level = shares_of(runs, scores), (1 - SURE) / max(len(trial.comparisons), 1)
    leads = [*leads_over(forecast.policies[0], runs, shares).values()]
    comparisons = [
        replace(each, most_lost=max(-lead.least(level), 0.0) * (scores.width if scores else 1))
        for each, lead in zip(trial.comparisons, leads, strict=True)
    ]
    trial = replace(trial, comparisons=tuple(comparisons))
    if scores and before:
        means = (Sample(own, np.array(cases)).mean for own in shares.reshape(len(episodes), -1).T)
        arms = (
            replace(arm, forecast=scores.share(before.score(arm.forecast)), observed=mean)
            for arm, mean in zip(trial.arms, means, strict=True)
        )
        trial = replace(trial, arms=tuple(arms))
    return trial, scores, leads


def _in_scores(trial: TunedTrial, scores: ScoreRange, leads: Sequence[Sample]) -> TunedTrial:
    """From shares of the range."""
    arms = (
        replace(
            arm,
            forecast=scores.score(arm.forecast),
            observed=scores.score(arm.observed),
            forecasts=None,
            observations=None,
        )
        for arm in trial.arms
    )
    gains = (
        replace(
            each,
            gain=scores.difference(lead.mean),
            p_value=lead.p_value,
            success_gain=None,
            mcnemar_p_value=None,
        )
        for each, lead in zip(trial.comparisons, leads, strict=True)
    )
    return replace(
        trial,
        objective="score",
        check="score",
        arms=tuple(arms),
        comparisons=tuple(gains),
        target=trial.target and scores.low + trial.target * scores.width,
        score_range=scores,
    )


def _caveats(whole: list[list[ObservedRun]], episodes: int, seen: set[int]) -> Iterator[Caveat]:
    if any(run.outcome.simulated for run in whole[0]):
        yield Caveat("simulated", "The agent is simulated.")
    if len(whole) < episodes:
        left = f"{len(whole)} of {episodes} episodes"
        yield Caveat("incomplete", f"Only {left} have a graded outcome on every arm.")
    if reused := sum(group[0].case in seen for group in whole):
        message = f"{reused} of {len(whole)} episodes are new runs of cases that tuning had used."
        yield Caveat("reused_cases", message)
