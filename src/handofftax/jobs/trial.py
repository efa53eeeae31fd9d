"""A trial: freeze the forecast, then run every arm on the same episodes, which calibration never saw."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import msgspec
import numpy as np
from msgspec import structs

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Assignment, Policy
from handofftax.inference.plan import Goal, Option, Plan
from handofftax.inference.plan.designs import equal_steps
from handofftax.inference.profile import Profile
from handofftax.jobs.calibrate.rounds import tokens_left
from handofftax.jobs.dry_run import detectable_difference, expected_outlay
from handofftax.jobs.episodes import trial_episodes
from handofftax.jobs.results import ArmRates, DryRun, TrialResult
from handofftax.jobs.runner import design_name
from handofftax.jobs.session import Session, Setup
from handofftax.jobs.study import Study
from handofftax.jobs.trial_results import ArmRun, Frozen, summarise

DEFAULT_EPISODES = 50

_CARRIED_WARNINGS = ("simulated", "extrapolated", "too_weak", "unproven_floor")

Forecaster = Callable[[Policy, Goal], Option]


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
    forecast: Forecaster,
    early: Sequence[int] = (),
) -> Frozen:
    """The stored forecast of this very trial if there is one; otherwise a new one, not yet stored."""
    goal = plan.goal
    if any(depth >= goal.depth for depth in early):
        raise BadInput(f"--early takes depths below the trial's own, which is {goal.depth}.")
    earlier = [msgspec.convert(body, Frozen) for body in study.all(_kind(setup, "forecast")).values()]
    wanted = (goal.depth, goal.objective, plan.profile.check, list(map(design_name, policies)))
    for frozen in earlier:
        stored = (frozen.depth, frozen.objective, frozen.check, list(map(design_name, frozen.policies)))
        if stored == wanted and set(early) <= {each.depth for each in frozen.early}:
            return frozen
    at = partial(_forecast, setup, plan, policies, forecast, len(earlier))
    return structs.replace(at(goal.depth), early=tuple(map(at, early)))


def _forecast(
    setup: Setup, plan: Plan, policies: tuple[Policy, ...], forecast: Forecaster, number: int, depth: int
) -> Frozen:
    goal = replace(plan.goal, depth=depth)
    # A file's held-out episodes may be shorter than the depth, so each is forecast at its own length.
    episodes = trial_episodes(setup.task, setup.configuration.recipe.seed, number)[: setup.task.size or 1]
    lengths = Counter(setup.task.steps_in(episode, goal.depth) for episode in episodes)
    options = [[forecast(policy, replace(goal, depth=length)) for length in lengths] for policy in policies]
    steps = [length * count for length, count in lengths.items()]
    caveats = [caveat for caveat in plan.warnings if caveat.code in _CARRIED_WARNINGS]
    caveats += [Caveat("approximate", arm[0].approximate) for arm in options if arm[0].approximate]
    return Frozen(
        number=number,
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
        calibration_calls=plan.spent.calls,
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
    return [
        [Assignment(episode=episode, depth=frozen.depth, policy=policy) for policy in frozen.policies]
        for episode in pool[: episodes or setup.task.size or DEFAULT_EPISODES]
    ]


def dry_run(setup: Setup, frozen: Frozen, episodes: int | None, profile: Profile) -> DryRun:
    wanted = assignments_of(setup, frozen, episodes)
    sizes = equal_steps(profile)
    outlay = expected_outlay(
        [each for arms in wanted for each in arms], setup.task, sizes, setup.configuration.prices
    )
    rates = [each.step_accuracy if frozen.counts_steps else each.success for each in frozen.forecasts]
    rate = float(np.clip(np.mean([each.value for each in rates]), 0.05, 0.95))
    # Steps of one episode fail together, so they are worth fewer independent ones.
    likeness = float(profile.difficulty_variance.mean()) * (1 - rate) / rate
    worth = frozen.depth / (1 + (frozen.depth - 1) * min(1.0, likeness)) if frozen.counts_steps else 1
    return replace(
        outlay,
        detectable=detectable_difference(rate, len(wanted) * worth),
        detectable_in=f"{'step accuracy' if frozen.counts_steps else 'success'}, over {len(wanted)} episodes",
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
        raise BudgetSpent(
            f"The budget of {ceiling.budget} ran out before one episode had run on every arm. Each takes "
            f"about {frozen.tokens_per_episode:,} tokens. A larger --budget carries on from here."
        )
    if not any(outcome.scored for number in whole for outcome in outcomes[number]):
        raise BadInput("No step of the held-out episodes was graded, so the arms cannot be compared.")
    warnings = []
    if len(whole) < len(wanted):
        message = f"The budget ran out after {len(whole)} of {len(wanted)} episodes. A larger one carries on."
        warnings.append(Caveat("budget", message))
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
    session.study.put(_kind(setup, "result"), str(frozen.number + 1), result)
    return result


def _kind(setup: Setup, what: str) -> str:
    return f"{setup.configuration.name}/trial/{what}"


def _average(estimates: Sequence[Estimate], weights: Sequence[int]) -> Estimate:
    """Forecasts at different depths rest on the same draws and move together, so their ends average too."""
    rows = [(each.value, each.low or 0.0, 1.0 if each.high is None else each.high) for each in estimates]
    return Estimate(*np.average(rows, axis=0, weights=weights).tolist())
