"""A trial: freeze the forecast, then run every arm on the same episodes, which calibration never saw."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, structs

from handofftax.advice import gate
from handofftax.advice.planning import Plan, forecast_policy, thresholds
from handofftax.advice.planning.designs import equal_steps
from handofftax.advice.profile import Profile
from handofftax.advice.rates.proportions import clustered_rate, fail_together, mcnemar, paired_comparison
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, BudgetSpent, CannotFinish
from handofftax.core.estimates import Estimate, Objective
from handofftax.core.handoff import request_template
from handofftax.core.policy import Assignment, Policy
from handofftax.measuring.episodes import trial_episodes
from handofftax.measuring.results import ArmComparison, ArmRates, DryRun, TrialArm, TrialResult
from handofftax.routes.steps.calibrate.rounds import tokens_left
from handofftax.study.dry_run import detectable_difference, expected_outlay
from handofftax.study.grades import RunGrades
from handofftax.study.runner import design_name
from handofftax.study.session import Session, Setup
from handofftax.study.store import Study
from handofftax.tasks.base import Task

DEFAULT_EPISODES = 50

_CARRIED_WARNINGS = ("simulated", "extrapolated", "too_weak", "unproven_floor")


class Frozen(Struct, frozen=True, kw_only=True):
    """What is stored before a trial's first call. The first policy is the baseline."""

    number: int
    depth: int
    objective: Objective
    counts_steps: bool
    check: str
    policies: tuple[Policy, ...]
    forecasts: tuple[ArmRates, ...]
    tokens_per_episode: int = 0
    """Forecast, for all arms together."""
    frozen_at: str
    warnings: tuple[Caveat, ...] = ()
    early: tuple[Frozen, ...] = ()
    """The forecasts for the same runs' first steps, the fewest first."""
    named: bool | None = None
    """Whether the user named the policies, or the plan chose them."""
    target: float | None = None
    gate: bool = False
    trials_an_episode: float = 1.0
    """How many independent trials of the objective one episode is worth."""


def arms_to_try(plan: Plan, baseline: Policy, given: Sequence[Policy]) -> tuple[Policy, ...]:
    """The baseline, then the given policies; or the choice; or, if that is the baseline, its best rival."""
    rivals = [option.policy for option in (plan.choice, plan.best_chain, plan.single) if option is not None]
    others = [policy for policy in given or rivals if design_name(policy) != design_name(baseline)]
    if not others:
        raise BadInput("There is nothing to compare with the baseline. Name another design with --policy.")
    distinct = {design_name(policy): policy for policy in (others if given else others[:1])}
    return (baseline, *distinct.values())


def freeze(
    study: Study,
    setup: Setup,
    plan: Plan,
    policies: tuple[Policy, ...],
    profile: Profile,
    early: Sequence[int] = (),
    *,
    named: bool,
    gate: bool = False,
) -> Frozen:
    """The stored forecast of this very trial if there is one; otherwise a new one, not yet stored.

    A gate is always a new trial, so that it meets the model as it is today.
    """
    goal = plan.goal
    if any(depth >= goal.depth for depth in early):
        raise BadInput(f"--early takes depths below the trial's own, which is {goal.depth}.")
    earlier = [msgspec.convert(body, Frozen) for body in study.all(_kind(setup, "forecast")).values()]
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
    at = partial(_forecast, setup, plan, policies, profile, len(earlier))
    return structs.replace(
        at(goal.depth), early=tuple(map(at, early)), named=named, target=goal.target, gate=gate
    )


def _is_unfinished(result: dict[str, Any] | None) -> bool:
    return result is None or any(each["code"] == "budget" for each in result.get("warnings", ()))


def _as_asked(policy: Policy, task: Task, measured: Policy) -> Policy:
    """A policy with no note prompt asks for what the task's note must carry, as calibration did."""
    carry = measured.note_prompt and task.episode(0, task.depth).note
    is_plain = policy.hands_off and policy.handoff == "note" and policy.note_prompt is None
    if is_plain and carry and measured.note_prompt == request_template(carry=carry):
        return structs.replace(policy, note_prompt=measured.note_prompt)
    return policy


def _forecast(
    setup: Setup, plan: Plan, policies: tuple[Policy, ...], profile: Profile, number: int, depth: int
) -> Frozen:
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
    return Frozen(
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
        tokens_per_episode=sum(max(o.prompt_tokens + o.output_tokens for o in arm) for arm in options),
        frozen_at=datetime.now(UTC).isoformat(timespec="seconds"),
        warnings=tuple(caveats),
    )


def store(study: Study, setup: Setup, frozen: Frozen) -> str:
    """Returns the name of the trial's job."""
    study.put(_kind(setup, "forecast"), str(frozen.number + 1), frozen)
    return f"trial-{frozen.number + 1}"


def assignments_of(setup: Setup, frozen: Frozen, episodes: int | None) -> list[list[Assignment]]:
    """For each episode, one assignment an arm."""
    pool = trial_episodes(setup.task, setup.configuration.recipe.seed, frozen.number)
    if not pool:
        raise BadInput("This task has one episode, so none could be set aside for a trial.")
    lap = 0
    if frozen.gate:
        episodes = (
            episodes or setup.task.size or gate.episodes_wanted(_judged(frozen)[0], frozen.trials_an_episode)
        )
        # A file's episodes are asked under other seeds, so that no cache can answer for the model.
        lap = (frozen.number + 1) * (setup.task.size or 0)
    return [
        [Assignment(episode=lap + episode, depth=frozen.depth, policy=policy) for policy in frozen.policies]
        for episode in pool[: episodes or setup.task.size or DEFAULT_EPISODES]
    ]


def _judged(frozen: Frozen) -> list[Estimate]:
    return [each.step_accuracy if frozen.counts_steps else each.success for each in frozen.forecasts]


def dry_run(setup: Setup, frozen: Frozen, episodes: int | None, profile: Profile) -> DryRun:
    wanted = assignments_of(setup, frozen, episodes)
    sizes = equal_steps(profile)
    outlay = expected_outlay(
        [each for arms in wanted for each in arms], setup.task, sizes, setup.configuration.prices
    )
    rates, trials = _judged(frozen), len(wanted) * frozen.trials_an_episode
    rate = float(np.clip(np.mean([each.value for each in rates]), 0.05, 0.95))
    task = setup.task
    measure = "success" if not frozen.counts_steps else "accuracy" if task.independent else "step accuracy"
    size = task.units_in((arms[0].episode for arms in wanted), frozen.depth)
    return replace(
        outlay,
        detectable=gate.least_fall(rates[0], trials) if frozen.gate else detectable_difference(rate, trials),
        detectable_in=f"{measure}, over {size:,} {task.unit}",
    )


async def run_trial(session: Session, frozen: Frozen, episodes: int | None) -> TrialResult:
    setup, ceiling = session.setup, session.ceiling
    wanted = assignments_of(setup, frozen, episodes)
    lengths = [setup.task.steps_in(arms[0].episode, frozen.depth) for arms in wanted]
    session.steps_expected = sum(lengths) * len(frozen.policies)
    setup.progress.stage("Trial")

    # Only as many episodes are begun as should fit, since half a pair is worth nothing.
    begun, finished = 0, True
    while begun < len(wanted) and finished:
        left = tokens_left(ceiling.budget, ceiling.spent, ceiling.prices)
        fitting = len(wanted) if ceiling.budget.seconds else max(1, left // max(1, frozen.tokens_per_episode))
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
            f"about {frozen.tokens_per_episode:,} tokens. {again}"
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
        warnings.append(Caveat("few_episodes", message))
    early = []
    for part in frozen.early:
        opening = [
            [
                ArmRun.of(session.grades.outcome(run, part.check, part.depth), min(lengths[n], part.depth))
                for run in runs[n]
            ]
            for n in whole
        ]
        if any(run.scored for arms in opening for run in arms):
            early.append(summarise(part, opening, ceiling.spent, ()))
    ended = [[ArmRun.of(outcome, lengths[n]) for outcome in outcomes[n]] for n in whole]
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
    frozen: Frozen,
    result: TrialResult,
    runs: list[list[int]],
    ended: list[list[ArmRun]],
    episodes_asked: int,
) -> gate.GateEvidence:
    """Count the replies that got no grade, and work out the result with all of those wrong."""
    counts = np.array([[session.grades.verdict_counts(frozen.check, run) for run in arms] for arms in runs])
    graded, ungraded = counts[..., 0], counts[..., 1]
    total, missing = int(counts.sum()), int(ungraded.sum())
    worst = result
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
    if missing and not usual:
        failed = [
            [
                run._replace(succeeded=run.succeeded and not lost, scored=run.scored + lost)
                for run, lost in zip(arms, row, strict=True)
            ]
            for arms, row in zip(ended, ungraded.tolist(), strict=True)
        ]
        worst = summarise(frozen, failed, result.spent, ())
        if result.records is not None:
            worst = _by_record(session, frozen, worst, runs, failed, ungraded_is_wrong=True)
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

    A task may say that a check does not apply to a step. A judge that gives no verdict has always failed.
    """
    if (grader := session.setup.task.grader) and grader.judge:
        return 0.0
    graded, ungraded = session.study.grades(session.configuration.name).verdict_counts(check)
    share = ungraded / max(graded + ungraded, 1)
    return share if share > gate.MOST_LOST else 0.0


def _by_record(
    session: Session,
    frozen: Frozen,
    result: TrialResult,
    runs: list[list[int]],
    ended: list[list[ArmRun]],
    *,
    ungraded_is_wrong: bool = False,
) -> TrialResult:
    """Each record is a trial of its own, unless an episode's were seen to fail together."""
    _, right, scored, met_window = np.array(ended, dtype=float).T
    result = structs.replace(result, records=int(scored[0].sum()))
    if met_window.any() or any(map(fail_together, right, scored)):
        return result
    answers = (
        zip(*(session.grades.answers(run, frozen.check) for run in arms), strict=True) for arms in runs
    )
    passed = ([each for _, _, each in record] for episode in answers for record in episode)
    counted = (own for own in passed if ungraded_is_wrong or None not in own)
    records = [[ArmRun(bool(each), bool(each), 1) for each in own] for own in counted]
    if not records:
        return result
    own = summarise(frozen, records, result.spent, ())
    arms = (
        structs.replace(
            arm, observed=new.observed, observations=ArmRates(arm.observations.success, new.observed)
        )
        for arm, new in zip(result.arms, own.arms, strict=True)
    )
    comparisons = (
        structs.replace(each, gain=new.gain, p_value=new.p_value)
        for each, new in zip(result.comparisons, own.comparisons, strict=True)
    )
    return structs.replace(result, arms=tuple(arms), comparisons=tuple(comparisons))


def _kind(setup: Setup, what: str) -> str:
    return f"{setup.configuration.name}/trial/{what}"


def _average(estimates: Sequence[Estimate], weights: Sequence[int]) -> Estimate:
    """Forecasts at different depths rest on the same draws and move together, so their ends average too."""
    rows = [(each.value, each.low or 0.0, 1.0 if each.high is None else each.high) for each in estimates]
    return Estimate(*np.average(rows, axis=0, weights=weights).tolist())


def stored_trials(study: Study, config: str) -> list[TrialResult]:
    """Each trial that has a result, oldest first."""
    return [msgspec.convert(body, TrialResult) for body in study.all(f"{config}/trial/result").values()]


class ArmRun(NamedTuple):
    """One episode on one arm."""

    succeeded: bool
    right: int = 0
    scored: int = 0
    met_window: bool = False

    @classmethod
    def of(cls, outcome: RunGrades, length: int) -> ArmRun:
        """The steps that the window made impossible count as wrong."""
        met_window = outcome.ending == "window"
        unreached = (length - outcome.steps) * met_window
        return cls(outcome.succeeded, outcome.scored - outcome.failed, outcome.scored + unreached, met_window)


def rates_of_success(success: Estimate, depth: int) -> ArmRates:
    """Where steps are not graded, their accuracy is the one that would give this success."""
    ends = (success.value, success.low or 0.0, success.high or 0.0)
    return ArmRates(success, Estimate(*(end ** (1 / depth) for end in ends)))


def summarise(
    frozen: Frozen,
    episodes: Sequence[Sequence[ArmRun]],
    spent: Spent,
    warnings: Iterable[Caveat],
    cases: Sequence[int] | None = None,
) -> TrialResult:
    """`episodes` holds, for each, its run on every arm. Episodes of one case are one cluster."""
    won, right, scored, met_window = np.array(episodes, dtype=float).T
    cluster = np.unique(range(len(episodes)) if cases is None else cases, return_inverse=True)[1]
    by_case, repeats = partial(np.bincount, cluster), np.bincount(cluster)

    def in_objective(rates: ArmRates) -> Estimate:
        return rates.step_accuracy if frozen.counts_steps else rates.success

    def arm(place: int) -> TrialArm:
        rates = rates_of_success(clustered_rate(by_case(won[place]), repeats).rate, frozen.depth)
        if scored[place].any():
            rates = ArmRates(
                rates.success, clustered_rate(by_case(right[place]), by_case(scored[place])).rate
            )
        return TrialArm(
            policy=frozen.policies[place],
            forecast=in_objective(frozen.forecasts[place]),
            observed=in_objective(rates),
            episodes=len(episodes),
            forecasts=frozen.forecasts[place],
            observations=rates,
            met_window=int(met_window[place].sum()),
        )

    def against_baseline(place: int) -> ArmComparison:
        lead = won[place] - won[0]
        only_new, only_old = int((lead > 0).sum()), int((lead < 0).sum())
        success = judged = paired_comparison(by_case(lead), repeats)
        if frozen.counts_steps:
            shares, steps = right / np.maximum(scored, 1), (scored[place] + scored[0]) / 2
            judged = paired_comparison(by_case(steps * (shares[place] - shares[0])), by_case(steps))
        return ArmComparison(
            arm=place,
            gain=judged.gain,
            p_value=judged.p_value,
            success_gain=success.gain,
            mcnemar_p_value=mcnemar(only_new, only_old),
            only_arm_succeeded=only_new,
            only_baseline_succeeded=only_old,
        )

    places = range(len(frozen.policies))
    return TrialResult(
        depth=frozen.depth,
        objective=frozen.objective,
        counts_steps=frozen.counts_steps,
        check=frozen.check,
        frozen_at=frozen.frozen_at,
        target=frozen.target,
        arms=tuple(map(arm, places)),
        comparisons=tuple(map(against_baseline, places[1:])),
        spent=spent,
        warnings=(*frozen.warnings, *warnings),
    )
