"""Three ways to choose a design for a given spend: the product's, the paper's, and a sweep."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from benchmarks.advice.bulk import BulkStudy
from benchmarks.advice.cases import Case
from handofftax.core.errors import CannotFinish
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Assignment, Policy
from handofftax.inference.estimate import Method, estimate
from handofftax.inference.plan import Goal, make_plan
from handofftax.jobs.calibrate import adaptive, paired

SWEPT_CHUNKS = (1, 2, 5, 10, 20)


@dataclass(frozen=True)
class Outcome:
    regret: float
    tokens: int
    chunk: int
    verdict: str | None = None
    rate_covered: bool | None = None
    tax_covered: bool | None = None
    warnings: tuple[str, ...] = ()


def product(case: Case, budget: float, seed: int, method: Method = "posterior") -> Outcome:
    study = BulkStudy(case, seed)
    study.calibrate(paired.next_round if method == "paper" else adaptive.next_round, budget)
    try:
        profile = estimate(study.observations(), method=method, seed=seed)
    except CannotFinish:
        return Outcome(case.regret(case.depth, 0), study.tokens, case.depth)
    plan = make_plan(profile, Goal(depth=case.depth, objective=case.objective), brief=True)
    design, chain = (plan.choice.chunk, plan.choice.policy.note_tokens), plan.best_chain
    tax = case.world.tax(case.depth, chain.chunk, chain.policy.note_tokens) if chain else None
    return Outcome(
        regret=case.regret(*design),
        tokens=study.tokens,
        chunk=plan.choice.chunk,
        verdict=plan.verdict,
        rate_covered=_covers(plan.rate(plan.choice), case.rate(*design)),
        tax_covered=None if plan.tax is None or tax is None else _covers(plan.tax, tax),
        warnings=tuple(warning.code for warning in plan.warnings),
    )


def paper(case: Case, budget: float, seed: int) -> Outcome:
    return product(case, budget, seed, "paper")


def sweep(case: Case, budget: float, seed: int) -> Outcome:
    """Each design on the same episodes, as many as the budget buys. The fewest failed calls wins."""
    designs = [(chunk, note) for note in case.note_tokens for chunk in SWEPT_CHUNKS if chunk < case.depth]
    designs = [design for design in [*designs, (case.depth, 0)] if design in case.truth]

    def runs(design: tuple[int, int], episodes: int) -> list[Assignment]:
        policy = Policy(chunk=design[0], note_tokens=design[1])
        return [Assignment(episode=episode, depth=case.depth, policy=policy) for episode in range(episodes)]

    priced, study = BulkStudy(case, seed), BulkStudy(case, seed)
    priced.run([run for design in designs for run in runs(design, 1)])
    failures = []
    for design in designs:
        study.run(runs(design, max(1, int(budget / priced.charged))))
        failures.append(sum(int((rows.pop()[:, -1] == 1).sum()) for rows in (study.steps, study.notes)))
    choice = designs[int(np.argmin(failures + study.rng.random(len(designs))))]
    return Outcome(case.regret(*choice), study.tokens, choice[0])


METHODS = {"product": product, "sweep": sweep, "paper": paper}


def _covers(interval: Estimate, truth: float) -> bool:
    return (interval.low is None or interval.low <= truth) and (
        interval.high is None or truth <= interval.high
    )
