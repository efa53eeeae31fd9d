"""Several plans for one job, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from handofftax.advice.candidates import Candidates
from handofftax.advice.choose import Forecast, pick
from handofftax.advice.results import Advice
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable

_PAIRINGS = 4000


@dataclass(frozen=True, kw_only=True, eq=False)
class PlanRanking(Displayable):
    """Several plans for one job, from `plan` with several sources.

    Attributes:
        plans: In the order given.
        best: The one whose choice is best.
        best_probability: That its choice beats every other plan's. None where a target or a margin decided.
        warnings: Those of every plan, each once.
    """

    plans: tuple[Advice, ...]
    best: Advice
    best_probability: float | None
    warnings: tuple[Caveat, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "best": self.best.label,
            "best_probability": self.best_probability,
            "plans": [plan.to_dict() for plan in self.plans],
            "warnings": [msgspec.to_builtins(warning) for warning in self.warnings],
        }


def rank(plans: Sequence[Advice]) -> PlanRanking:
    """Rank plans that share a depth, an objective and a target. Their studies are taken as independent."""
    goal = plans[0].goal
    priced = all(plan.choice.usd for plan in plans)
    costs = np.array(
        [p.choice.usd if priced else p.choice.prompt_tokens + p.choice.output_tokens for p in plans]
    )
    warnings = _warnings(plans)
    if len(checks := {plan.profile.check for plan in plans if plan.profile.method != "exact"}) > 1:
        message = f"The failure definitions differ ({', '.join(sorted(checks))}). Name one with --check."
        warnings.insert(0, Caveat("different_checks", message))
    if not priced and any(plan.choice.usd for plan in plans):
        warnings.insert(0, Caveat("no_price", "Not every price is known, so costs are compared in tokens."))

    rng, drawn = np.random.default_rng(0), (plan.quality_draws for plan in plans)
    candidates = Candidates(
        log_rate=np.column_stack(
            [rng.permutation(np.resize(each, _PAIRINGS)) for each in drawn if each is not None]
        ),
        cost=np.maximum(costs, 1e-12),
        per_cost=goal.objective == "cost-per-success" and goal.target is None,
    )
    forecast = Forecast(
        basis=plans[0].basis,
        goal=goal,
        candidates=candidates,
        option=lambda place: plans[place].choice,
        allowed=np.ones(len(plans), bool),
        baseline=candidates.likeliest(),
    )
    winner, worth = pick(forecast, goal), candidates.log_worth
    by_cost = goal.margin is not None or any(plan.target and plan.target.reached for plan in plans)
    ahead = None if by_cost else float((worth[:, winner] > np.delete(worth, winner, 1).max(1)).mean())
    return PlanRanking(
        plans=tuple(plans), best=plans[winner], best_probability=ahead, warnings=tuple(warnings)
    )


def _warnings(plans: Sequence[Advice]) -> list[Caveat]:
    """Return each warning once, led by the names of the plans that it is about."""
    about: dict[Caveat, list[str]] = {}
    for plan in plans:
        for warning in plan.warnings:
            about.setdefault(warning, []).append(plan.label)
    return [
        Caveat(warning.code, f"{', '.join(labels)}: {warning.message}") for warning, labels in about.items()
    ]
