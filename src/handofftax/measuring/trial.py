"""A trial: freeze the forecast, then run every arm on the same episodes, which calibration never saw."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec import structs

from handofftax.advice import gate
from handofftax.advice.evidence import Evidence, advice_from
from handofftax.advice.planning import thresholds
from handofftax.advice.planning.joint import forecast_policy, on_records
from handofftax.advice.profile import Profile
from handofftax.advice.rates.proportions import fail_together
from handofftax.advice.results import Advice, Option
from handofftax.advice.trial import ArmRun, EpisodeCost, StoredForecast, policies_to_try, summarise
from handofftax.advice.trial_results import ArmRates, TrialResult
from handofftax.core.budget import Budget
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, BudgetSpent, CannotFinish
from handofftax.core.estimates import Estimate
from handofftax.core.handoff import request_template
from handofftax.core.policy import ONE_AGENT, Assignment, Policy
from handofftax.integrations.policies import load_policy
from handofftax.measuring.episodes import trial_episodes
from handofftax.measuring.loop import run_job
from handofftax.measuring.notices import call_notices, new_name
from handofftax.measuring.setup import resume_setup
from handofftax.options.shared import PlanOptions, TaskTrialOptions
from handofftax.study.budget import tokens_left
from handofftax.study.configuration import load_configuration
from handofftax.study.dry_run import DryRun, trial_outlay
from handofftax.study.grades import RunGrades
from handofftax.study.runner import design_name
from handofftax.study.session import JobSetup, Session
from handofftax.study.store import Study
from handofftax.tasks.base import Task

DEFAULT_EPISODES = 50

_CARRIED_WARNINGS = ("simulated", "extrapolated", "too_weak", "unproven_floor")


def trial_of_task(study: Study, evidence: Evidence, options: TaskTrialOptions) -> TrialResult | DryRun:
    """Run the trial of a study whose curve was measured on a task or on records."""
    plan = advice_from(evidence, PlanOptions.of(options), brief=True)
    if plan.config is None:
        raise BadInput(
            "This study's plan rests on fitted files, so it has no task to run a trial on. "
            "If it also holds measurements, --config default tries those alone."
        )
    setup = resume_setup(load_configuration(study, plan.config), options, plan.profile.check)
    named = [load_policy(policy) for policy in options.policies]
    usual = plan.baseline.policy if on_records(plan) else ONE_AGENT
    arms = policies_to_try(
        plan,
        usual if options.baseline is None else load_policy(options.baseline),
        named,
        gate=options.gate,
        rivals=[option.policy for option in (plan.best_chain, plan.single) if option],
        identity=design_name,
    )
    frozen = freeze(study, setup, plan, arms, options.early or (), named=bool(named), gate=options.gate)
    other_models = [model for policy in arms for model in policy.other_models]
    if options.dry_run:
        setup.known_models(other_models)
        wanted, task = assignments_of(setup, frozen, options.episodes), setup.task
        size = task.units_in((each[0].episode for each in wanted), frozen.depth)
        measure = (
            "success" if not frozen.counts_steps else "accuracy" if task.independent else "step accuracy"
        )
        now = _forecast(setup, plan, frozen.policies, plan.profile, frozen.number, frozen.depth).cost
        return trial_outlay(
            structs.replace(frozen, cost=now), len(wanted), f"{measure}, over {size:,} {task.unit}"
        )
    budget = options.budget or Budget()
    setup.require_ready(budget, other_models)
    job = store(study, setup, frozen)
    session, result = run_job(
        study, setup, job, budget, options.progress, lambda own: run_trial(own, frozen, options.episodes)
    )
    notices = [*call_notices(study, session.configuration, job), *new_name(study, session.configuration, job)]
    return structs.replace(result, warnings=(*result.warnings, *notices))


def freeze(
    study: Study,
    setup: JobSetup,
    plan: Advice,
    policies: tuple[Policy, ...],
    early: Sequence[int] = (),
    *,
    named: bool,
    gate: bool = False,
) -> StoredForecast:
    """Return the stored forecast of this very trial if there is one, or else a new one, not yet stored.

    A gate is always a new trial, so that it meets the model as it is today.
    """
    goal = plan.goal
    if any(depth >= goal.depth for depth in early):
        raise BadInput(f"--early takes depths below the trial's own, which is {goal.depth}.")
    earlier = [msgspec.convert(body, StoredForecast) for body in study.all(_kind(setup, "forecast")).values()]
    wanted = (goal.depth, goal.objective, plan.profile.check, design_name(policies[0]))
    alike = [
        frozen
        for frozen in earlier
        if (frozen.depth, frozen.objective, frozen.check, design_name(frozen.policies[0])) == wanted
        and set(early) <= {each.depth for each in frozen.early}
        and not (gate or frozen.gate)
    ]
    alike = [structs.replace(frozen, target=goal.target) for frozen in alike]
    for frozen in alike:
        if list(map(design_name, frozen.policies)) == list(map(design_name, policies)):
            return frozen
    for frozen in () if named else alike:
        # A trial of an earlier choice is finished before the new choice is tried.
        if frozen.named is False and _is_unfinished(
            study.get(_kind(setup, "result"), str(frozen.number + 1))
        ):
            return frozen
    at = partial(_forecast, setup, plan, policies, plan.profile, len(earlier))
    return structs.replace(
        at(goal.depth), early=tuple(map(at, early)), named=named, target=goal.target, gate=gate
    )


def _is_unfinished(result: dict[str, Any] | None) -> bool:
    return result is None or any(each["code"] == "budget" for each in result.get("warnings", ()))


def _as_asked(policy: Policy, task: Task, measured: Policy) -> Policy:
    """Give a policy with no note prompt the one that calibration used for this task."""
    carry = measured.note_prompt and task.episode(0, task.depth).note
    is_plain = policy.hands_off and policy.handoff == "note" and policy.note_prompt is None
    if is_plain and carry and measured.note_prompt == request_template(carry=carry):
        return structs.replace(policy, note_prompt=measured.note_prompt)
    return policy


def _forecast(
    setup: JobSetup, plan: Advice, policies: tuple[Policy, ...], profile: Profile, number: int, depth: int
) -> StoredForecast:
    goal = replace(plan.goal, depth=depth)
    episodes = trial_episodes(setup.task, setup.configuration.recipe.seed, number)[: setup.task.size or 1]
    if thresholds.applies(profile, goal):
        profile, lengths = profile.on_episodes(episodes), Counter([depth])
    else:
        # A file's held-out episodes may be shorter than the depth, so each is forecast at its own length.
        lengths = Counter(setup.task.steps_in(episode, depth) for episode in episodes)
    options = [
        [forecast_policy(profile, policy, replace(goal, depth=length)) for length in lengths]
        for policy in (_as_asked(each, setup.task, goal.template) for each in policies)
    ]
    steps = [length * count for length, count in lengths.items()]
    caveats = [caveat for caveat in plan.warnings if caveat.code in _CARRIED_WARNINGS]
    caveats += [Caveat("approximate", arm[0].approximate) for arm in options if arm[0].approximate]
    rate = float(np.clip(np.mean([plan.rate(option).value for arm in options for option in arm]), 0.05, 0.95))
    # Steps of one episode fail together, so they are worth fewer independent ones.
    likeness = min(1.0, float(profile.difficulty_variance.mean()) * (1 - rate) / rate)
    length = float(np.mean([setup.task.steps_in(episode, depth) for episode in episodes]))
    return StoredForecast(
        number=number,
        trials_an_episode=length / (1 + (length - 1) * likeness) if goal.counts_steps else 1.0,
        depth=goal.depth,
        objective=goal.objective,
        counts_steps=goal.counts_steps,
        check=plan.profile.check,
        policies=policies,
        forecasts=tuple(
            ArmRates(
                _average([option.success for option in arm], list(lengths.values())),
                _average([option.step_accuracy for option in arm], steps),
            )
            for arm in options
        ),
        cost=_episode_cost(options, list(lengths.values())),
        warnings=tuple(caveats),
    )


def _episode_cost(options: Sequence[Sequence[Option]], counts: Sequence[int]) -> EpisodeCost:
    """Return the mean cost of an episode.

    `options` holds each arm's forecast at each length of episode, and `counts` how common those are.
    """

    def mean(name: str) -> float:
        return float(
            sum(np.average([getattr(each, name) for each in arm], weights=counts) for arm in options)
        )

    return EpisodeCost(
        calls=mean("calls"),
        prompt_tokens=mean("prompt_tokens"),
        output_tokens=mean("output_tokens"),
        usd=None if options[0][0].usd is None else mean("usd"),
    )


def store(study: Study, setup: JobSetup, frozen: StoredForecast) -> str:
    """Store a forecast, and return the name of the trial's job."""
    study.put(_kind(setup, "forecast"), str(frozen.number + 1), frozen)
    return f"trial-{frozen.number + 1}"


def assignments_of(setup: JobSetup, frozen: StoredForecast, episodes: int | None) -> list[list[Assignment]]:
    """Return for each episode one assignment for each arm."""
    pool = trial_episodes(setup.task, setup.configuration.recipe.seed, frozen.number)
    if not pool:
        raise BadInput("This task has one episode, so none could be set aside for a trial.")
    lap = 0
    if frozen.gate:
        episodes = (
            episodes or setup.task.size or gate.episodes_wanted(frozen.rates[0], frozen.trials_an_episode)
        )
        # A file's episodes are asked under other seeds, so that no cache can answer for the model.
        lap = (frozen.number + 1) * (setup.task.size or 0)
    return [
        [Assignment(episode=lap + episode, depth=frozen.depth, policy=policy) for policy in frozen.policies]
        for episode in pool[: episodes or setup.task.size or DEFAULT_EPISODES]
    ]


async def run_trial(session: Session, frozen: StoredForecast, episodes: int | None) -> TrialResult:
    setup, ceiling = session.setup, session.ceiling
    wanted = assignments_of(setup, frozen, episodes)
    lengths = [setup.task.steps_in(arms[0].episode, frozen.depth) for arms in wanted]
    session.steps_expected = sum(lengths) * len(frozen.policies)
    setup.progress.stage("Trial")

    # Only as many episodes are begun as should fit, since half a pair is worth nothing.
    begun, finished = 0, True
    each_takes = round(frozen.cost.prompt_tokens + frozen.cost.output_tokens)
    while begun < len(wanted) and finished:
        left = tokens_left(ceiling.budget, ceiling.spent, ceiling.prices)
        fitting = len(wanted) if ceiling.budget.seconds else max(1, left // max(1, each_takes))
        finished = await session.run([each for arms in wanted[begun : begun + fitting] for each in arms])
        begun += fitting

    runs = [[session.begin(each) for each in arms] for arms in wanted[:begun]]
    outcomes = [[session.grades.outcome(run, frozen.check) for run in arms] for arms in runs]
    whole = [number for number, arms in enumerate(outcomes) if all(outcome.ending for outcome in arms)]
    if not whole:
        again = (
            f"Give a larger one. {gate.STARTS_ANEW}" if frozen.gate else "A larger one carries on from here."
        )
        raise BudgetSpent(
            f"The budget of {ceiling.budget} ran out before one episode had run on every arm. Each takes "
            f"about {each_takes:,} tokens. {again}"
        )
    if not any(outcome.scored for number in whole for outcome in outcomes[number]):
        if frozen.gate:
            raise CannotFinish("The gate failed: no step of its episodes got a grade.", "ungraded")
        raise BadInput("No step of the held-out episodes was graded, so the arms cannot be compared.")
    warnings = []
    if len(whole) < len(wanted):
        done, asked = (
            setup.task.units_in((wanted[n][0].episode for n in each), frozen.depth)
            for each in (whole, range(len(wanted)))
        )
        message = f"The budget ran out after {done} of {asked} {setup.task.unit}."
        warnings.append(Caveat("budget", message if frozen.gate else f"{message} A larger one carries on."))
    if episodes and len(wanted) < episodes:
        message = f"Only {len(wanted)} episodes were set aside for trials, so no more than that could run."
        warnings.append(Caveat("few_runs", message))
    early = []
    for part in frozen.early:
        opening = [
            [
                _arm_run(session.grades.outcome(run, part.check, part.depth), min(lengths[n], part.depth))
                for run in runs[n]
            ]
            for n in whole
        ]
        if any(run.scored + run.undecided for arms in opening for run in arms):
            early.append(summarise(part, opening, ceiling.spent, ()))
    ended = [[_arm_run(outcome, lengths[n]) for outcome in outcomes[n]] for n in whole]
    result = structs.replace(summarise(frozen, ended, ceiling.spent, warnings), early=tuple(early))
    if setup.task.independent and frozen.counts_steps:
        result = _by_record(session, frozen, result, [runs[n] for n in whole], ended)
    if frozen.gate:
        evidence = _gate_evidence(session, frozen, result, [runs[n] for n in whole], ended, len(wanted))
        result = structs.replace(result, gate=gate.judge_gate(result, evidence))
    session.study.put(_kind(setup, "result"), str(frozen.number + 1), result)
    return result


def _gate_evidence(
    session: Session,
    frozen: StoredForecast,
    result: TrialResult,
    runs: list[list[int]],
    ended: list[list[ArmRun]],
    episodes_asked: int,
) -> gate.GateEvidence:
    """Count the replies that got no grade, and work out the result with all of those wrong."""
    counts = np.array([[session.grades.verdict_counts(frozen.check, run) for run in arms] for arms in runs])
    graded, ungraded = counts[..., 0], counts[..., 1]
    total, missing = int(counts.sum()), int(ungraded.sum())
    if usual := _share_unscored_on_purpose(session, frozen.check):
        # Only what goes well beyond the share in calibration is a lost grade.
        missing = max(0, round(missing - usual * total - 3 * math.sqrt(total * usual * (1 - usual))))
        total, share_graded = int(graded.sum()) + missing, graded.sum() / (graded.sum() + missing)
    elif frozen.counts_steps:
        share_graded = (graded.sum(axis=0) / np.maximum(counts.sum(axis=(0, 2)), 1)).min()
    else:
        # An episode's success is unknown if a step has no grade and none has failed.
        unknown = (ungraded > 0) & [[run.succeeded for run in arms] for arms in ended]
        share_graded = 1 - unknown.mean(axis=0).max()
    failed = [
        [
            run._replace(undecided=run.undecided if usual else lost).decided(as_right=False)
            for run, lost in zip(arms, row, strict=True)
        ]
        for arms, row in zip(ended, ungraded.tolist(), strict=True)
    ]
    worst = summarise(frozen, failed, result.spent, ())
    if result.records is not None:
        worst = _by_record(
            session, frozen, worst, runs, failed, ungraded=None if usual else ArmRun(False, 0, 1)
        )
    return gate.GateEvidence(
        episodes_asked=episodes_asked,
        episodes_ended=len(ended),
        independent_trials=float(len(ended) * frozen.trials_an_episode * share_graded),
        outcomes=total,
        ungraded=missing,
        worst_case=worst.arms,
    )


def _share_unscored_on_purpose(session: Session, check: str) -> float:
    """Return the share of steps that the task's own check left unscored in calibration, if that was many.

    A task may say that a check does not apply to a step. A reply that cannot be told is no such step.
    """
    grades = session.study.grades(session.configuration.name)
    graded, ungraded = grades.verdict_counts(check)
    share = (ungraded - grades.undecided(check)) / max(graded + ungraded, 1)
    return share if share > gate.MOST_LOST else 0.0


def _by_record(
    session: Session,
    frozen: StoredForecast,
    result: TrialResult,
    runs: list[list[int]],
    ended: list[list[ArmRun]],
    *,
    ungraded: ArmRun | None = None,
) -> TrialResult:
    """Count each record as a trial of its own, unless an episode's were seen to fail together.

    `ungraded` stands for each reply without a grade. By default the undecided ones stay so, and a record with
    any other such reply is left out.
    """
    at_worst = [[run.decided(as_right=False) for run in arms] for arms in ended]
    _, right, scored, met_window, *_ = np.array(at_worst, dtype=float).T
    result = structs.replace(result, records=int(scored[0].sum()))
    if met_window.any() or any(map(fail_together, right, scored)):
        return result

    def by_record(run: int) -> Iterator[ArmRun | None]:
        undecided = session.grades.undecided_steps(run, frozen.check)
        for step, _, passed in session.grades.answers(run, frozen.check):
            if passed is not None:
                yield ArmRun(passed, passed, 1)
            else:
                yield ungraded or (ArmRun(True, undecided=1) if step in undecided else None)

    every = (record for arms in runs for record in zip(*map(by_record, arms), strict=True))
    records = [list(filter(None, record)) for record in every if None not in record]
    if not records:
        return result
    own = summarise(frozen, records, result.spent, ())
    arms = (
        structs.replace(
            arm,
            observed=new.observed,
            observations=arm.observations and ArmRates(arm.observations.success, new.observed),
        )
        for arm, new in zip(result.arms, own.arms, strict=True)
    )
    comparisons = (
        structs.replace(each, gain=new.gain, p_value=new.p_value, most_lost=new.most_lost)
        for each, new in zip(result.comparisons, own.comparisons, strict=True)
    )
    return structs.replace(result, arms=tuple(arms), comparisons=tuple(comparisons))


def _kind(setup: JobSetup, what: str) -> str:
    return f"{setup.configuration.name}/trial/{what}"


def _average(estimates: Sequence[Estimate], weights: Sequence[int]) -> Estimate:
    """Average forecasts at different depths.

    They rest on the same draws and move together, so their ends average too.
    """
    rows = [(each.value, each.low or 0.0, 1.0 if each.high is None else each.high) for each in estimates]
    return Estimate(*np.average(rows, axis=0, weights=weights).tolist())


def stored_trials(study: Study, config: str) -> list[TrialResult]:
    """Return each trial that has a result, oldest first."""
    return [msgspec.convert(body, TrialResult) for body in study.all(f"{config}/trial/result").values()]


def _arm_run(outcome: RunGrades, length: int) -> ArmRun:
    """Summarise one run, counting as wrong the steps that the window made impossible."""
    met_window = outcome.ending == "window"
    unreached = (length - outcome.steps) * met_window
    right, scored = outcome.scored - outcome.failed, outcome.scored + unreached
    return ArmRun(outcome.succeeded, right, scored, met_window, undecided=outcome.undecided)
