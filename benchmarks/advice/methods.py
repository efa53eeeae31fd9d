"""Three ways to choose a design for a given spend: the product's, the paper's, and a sweep."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from benchmarks.advice.bulk import FAILED, Study, study_of
from benchmarks.advice.cases import Case
from benchmarks.advice.rough import RoughJob
from handofftax.advice.candidates import NEGLIGIBLE_GAIN
from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import make_plan
from handofftax.advice.results import Advice
from handofftax.core.errors import CannotFinish
from handofftax.core.estimates import Estimate
from handofftax.core.policy import ONE_AGENT, Assignment, Policy
from handofftax.routes.steps.calibrate import adaptive, paired
from handofftax.routes.steps.estimate import Method, estimate

Job = Case | RoughJob
_ROUNDING = 0.05
"""The bound is stated to a tenth of a point."""
_REFUTING = 3.29


@dataclass(frozen=True)
class Outcome:
    regret: float
    tokens: int
    verdict: str | None = None
    false_verdict: bool | None = None
    rate_covered: bool | None = None
    tax_covered: bool | None = None
    warnings: tuple[str, ...] = ()
    """The codes of the findings too."""
    bound_given: bool | None = None
    bound_held: bool | None = None
    impossible: bool | None = None
    refuted: bool | None = None


def regret(case: Job, policy: Policy) -> float:
    """Points lost against the best design."""
    return 100 * max(case.best - case.rate_of(policy), 0.0)


def plan_of(case: Job, study: Study, method: Method = "posterior") -> Advice:
    profile = estimate(study.observations(), method=method, seed=study.seed)
    return make_plan(profile, Goal(depth=case.depth, objective=case.objective), brief=True)


def product(case: Job, budget: float, seed: int, method: Method = "posterior") -> Outcome:
    study = study_of(case, seed)
    for share in (0.5, 1) if isinstance(case, RoughJob) and case.topped_up else (1,):
        study.calibrate(paired.next_round if method == "paper" else adaptive.next_round, share * budget)
    try:
        plan = plan_of(case, study, method)
    except CannotFinish:
        return Outcome(regret(case, ONE_AGENT), study.tokens, bound_given=False)
    chain, tax_covered = plan.best_chain, None
    if isinstance(case, Case) and chain and plan.tax:
        tax_covered = _covers(plan.tax, case.world.tax(case.depth, chain.chunk, chain.policy.note_tokens))
    return Outcome(
        regret=regret(case, plan.policy),
        tokens=study.tokens,
        verdict=plan.verdict,
        false_verdict=is_false(case, plan),
        rate_covered=_covers(plan.rate(plan.choice), case.rate_of(plan.policy)),
        tax_covered=tax_covered,
        warnings=tuple(warning.code for warning in (*plan.warnings, *plan.findings)),
        bound_given=plan.regret is not None,
        bound_held=bound_holds(case, plan),
        impossible=is_impossible(plan),
        refuted=is_refuted(plan, study),
    )


def bound_holds(case: Job, plan: Advice) -> bool | None:
    """Return whether the choice loses no more than the plan says, or None if it gives no bound."""
    return plan.regret and bool(regret(case, plan.policy) <= 100 * (plan.regret.high or 0) + _ROUNDING)


def is_impossible(plan: Advice) -> bool:
    """Return whether a forecast spans 0 to 100, or has more jobs succeed than steps are right."""
    shown = [each for each in (plan.choice, plan.single, plan.best_chain) if each]
    return any(
        each.success.value > each.step_accuracy.value + 0.01
        or (each.success.high or 0) - (each.success.low or 0) > 0.99
        for each in shown
    )


def is_refuted(plan: Advice, study: Study) -> bool:
    """Return whether the whole runs of the choice or of one agent lie far outside their forecast.

    Each episode counts once, and the counts get Wilson's interval at 99.9%.
    """
    for option in (plan.choice, plan.single):
        outcomes = study.whole_runs(option.policy)
        if not (runs := len(outcomes)):
            continue
        rate, pull = float(np.mean(outcomes)), _REFUTING**2 / runs
        reach = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
        low, high = ((rate + pull / 2 + side) / (1 + pull) for side in (-reach, reach))
        if (option.success.low or 0) > high + 1e-9 or (option.success.high or 0) < low - 1e-9:
            return True
    return False


def is_false(case: Job, plan: Advice) -> bool:
    """`chain` claims that the chain named beats one agent; `single`, that no chain gains half a point."""
    single = case.rate_of(ONE_AGENT)
    if plan.verdict == "chain":
        return plan.best_chain is None or case.rate_of(plan.best_chain.policy) <= single
    return plan.verdict == "single" and case.best - single > NEGLIGIBLE_GAIN


def paper(case: Job, budget: float, seed: int) -> Outcome:
    return product(case, budget, seed, "paper")


def sweep(case: Job, budget: float, seed: int) -> Outcome:
    """Each design on the same episodes, as many as the budget buys. The fewest failed calls wins."""

    def runs(episodes: range, *policies: Policy) -> list[Assignment]:
        return [Assignment(episode=n, depth=case.depth, policy=each) for n in episodes for each in policies]

    priced, study, episodes = study_of(case, seed), study_of(case, seed), 0
    while priced.run(runs(range(episodes, episodes + 1), *case.swept), budget):
        episodes += 1
    tallies = []
    for policy in case.swept:
        study.run(runs(range(max(episodes, 1)), policy))
        failed = sum(int((rows[:, FAILED] == 1).sum()) for rows in study.steps + study.notes)
        # A step that the window kept a run from is a failure too.
        tallies.append(failed - sum(map(len, study.steps)))
        study.steps, study.notes = [], []
    return Outcome(
        regret(case, case.swept[np.argmin(tallies + study.rng.random(len(tallies)))]), study.tokens
    )


METHODS = {"product": product, "sweep": sweep, "paper": paper}


def _covers(interval: Estimate, truth: float) -> bool:
    return (interval.low is None or interval.low <= truth) and (
        interval.high is None or truth <= interval.high
    )
