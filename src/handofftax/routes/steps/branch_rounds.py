"""What calibration buys on a job with branches: whole runs with an agent for each, beside its usual runs."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from handofftax.advice.candidates import Candidates
from handofftax.advice.choose import choose
from handofftax.advice.goal import Goal
from handofftax.advice.planning import planner
from handofftax.advice.planning.branches import BranchDesigns, families
from handofftax.advice.results import Advice, Option
from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT, Assignment, Policy
from handofftax.routes.steps.calibrate.adaptive import SMALL_REGRET
from handofftax.routes.steps.calibrate.schedule import CalibrationState, Schedule
from handofftax.routes.steps.estimate import posterior
from handofftax.routes.steps.estimate.merge import with_merge
from handofftax.routes.steps.estimate.posterior.cells import repeat_weights
from handofftax.study.observations import UNSCORED, BranchRuns, Observations

_EACH_BRANCH = structs.replace(ONE_AGENT, branches=True)
_FIRST_RUNS = 12
_FIRST_SHARE = 0.25
"""The first runs of a kind of design take at most this share of what is left of the budget."""
_GROWTH = 0.8
"""A round adds this share to the spend so far."""
_LEAST_SHARE, _MOST_SHARE = 0.15, 0.6
"""The bounds on the share of a round that goes to the branches, while the choice turns on them."""
_USUAL_HALF_WIDTH = 0.07
_LAST_SHARE = 0.05
_WORN_OUT = 0.25
_MOST_ROUNDS = 40


def with_branch_runs(schedule: Schedule) -> Schedule:
    """Return a schedule that also measures an agent for each branch, once the task has shown branches."""

    def next_round(observations: Observations, state: CalibrationState) -> list[Assignment]:
        if observations.branches is None or not (observations.steps.failed != UNSCORED).any():
            return schedule(observations, state)
        if state.round >= _MOST_ROUNDS or state.tokens_left < _LAST_SHARE * (
            state.tokens_spent + state.tokens_left
        ):
            return []
        return sorted(
            _round(schedule, observations, observations.branches, state), key=lambda run: run.episode
        )

    return next_round


def _round(
    schedule: Schedule, observations: Observations, seen: BranchRuns, state: CalibrationState
) -> list[Assignment]:
    depth = min(state.depth, state.max_depth or state.depth)

    def usual(reserved: float) -> list[Assignment]:
        return schedule(observations, replace(state, tokens_left=int(state.tokens_left - reserved)))

    if not seen.runs:
        # Until one has run, the only bound on what it costs is that of one agent.
        most = depth * (state.base_tokens + state.step_tokens * (depth + 1) / 2)
        count = int(np.clip(_FIRST_SHARE * state.tokens_left / most, 1, _FIRST_RUNS))
        return _runs(_EACH_BRANCH, count, depth, state) + usual(
            min(count * most, _FIRST_SHARE * state.tokens_left)
        )
    if (contest := _contest(observations, state)) is None:
        return usual(0)
    pair, plain, designs = contest
    options, choice = (plain.choice, designs.options[0]), pair.best()
    tokens = min(_GROWTH * state.tokens_spent, state.tokens_left)
    is_open = pair.regret(choice).value > SMALL_REGRET
    share = _branches_share(pair, state, is_open=is_open)
    scored = seen.steps.where(seen.steps.failed != UNSCORED)
    is_worn_out = len(scored) > 0 and repeat_weights(scored).mean() < _WORN_OUT
    count = 0 if is_worn_out else int(share * tokens / _tokens(options[1]))
    assert designs.profile.branches is not None
    if (missing := _FIRST_RUNS - designs.profile.branches.runs[designs.handoff is not None]) > 0:
        count = max(count, min(missing, int(_FIRST_SHARE * state.tokens_left / _tokens(options[1]))))
    runs, reserved = _runs(options[1].policy, count, depth, state), count * _tokens(options[1])
    # Once the branches are surely the best, it does not matter which chain comes second.
    if choice and not is_open and plain.regret is not None and state.within is None:
        return runs
    if (others := usual(reserved)) or not (is_open and count):
        return runs + others
    return runs + _runs(plain.policy, int((tokens - reserved) / _tokens(plain.choice)), depth, state)


def _runs(policy: Policy, count: int, depth: int, state: CalibrationState) -> list[Assignment]:
    return [Assignment(episode=state.next_episode + n, depth=depth, policy=policy) for n in range(count)]


def _tokens(option: Option) -> int:
    return max(option.prompt_tokens + option.output_tokens, 1)


def _contest(
    observations: Observations, state: CalibrationState
) -> tuple[Candidates, Advice, BranchDesigns] | None:
    """Return the best design without branches and the best with them, as a pair and then one by one."""
    profile = posterior.estimate(observations, seed=state.seed + state.round, effort=posterior.QUICK)
    profile = with_merge(profile, observations, state.seed)
    goal = Goal(depth=state.depth, objective=state.objective, chunks=state.chunks, template=state.template)
    if not (every := families(profile, goal)):
        return None
    try:
        plain = choose(planner.forecast_of(profile, goal, Spent(), "", brief=True), goal)
    except BadInput:
        return None  # No chain that has been tried so far fits the window.
    family = max(every, key=lambda designs: designs.merit.max())
    best = family.only(int(family.merit.argmax()))
    assert plain.quality_draws is not None
    pair = Candidates(
        log_rate=np.column_stack([plain.quality_draws, best.log_rate]),
        cost=np.append(plain.choice.cost, best.bill.cost),
        per_cost=goal.objective == "cost-per-success",
    )
    return pair, plain, best


def _branches_share(pair: Candidates, state: CalibrationState, *, is_open: bool) -> float:
    """Return the share of the next round that goes to the branches."""
    if is_open:
        variances = pair.worth(0).var(axis=0)
        return float(np.clip(variances[1] / max(variances.sum(), 1e-12), _LEAST_SHARE, _MOST_SHARE))
    wanted = state.within or (_USUAL_HALF_WIDTH if pair.best() else 1.0)
    low, high = np.quantile(pair.rate[:, 1], [0.025, 0.975])
    return 2 * _LEAST_SHARE if high - low > 2 * wanted else 0.0
