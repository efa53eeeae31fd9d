"""Several plans for one job, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from handofftax.advice.candidates import SURE, Candidates
from handofftax.advice.planning.joint import log_rate_of_choice
from handofftax.advice.results import Plan
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable

_PAIRINGS = 4000


@dataclass(frozen=True, kw_only=True, eq=False)
class PlanRanking(Displayable):
    """Several plans for one job, from `plan` with several sources.

    Attributes:
        plans: In the order given.
        best: The one whose choice is best.
        best_probability: That its choice beats every other plan's. None where a target decided.
        warnings: Those of every plan, each once.
    """

    plans: tuple[Plan, ...]
    best: Plan
    best_probability: float | None
    warnings: tuple[Caveat, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "best": self.best.label,
            "best_probability": self.best_probability,
            "plans": [plan.to_dict() for plan in self.plans],
            "warnings": [msgspec.to_builtins(warning) for warning in self.warnings],
        }


def rank(plans: Sequence[Plan]) -> PlanRanking:
    """The plans share a depth, an objective and a target. Their studies are taken as independent."""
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
        warnings.insert(0, Caveat("unpriced", "Not every price is known, so costs are compared in tokens."))

    rng, among = np.random.default_rng(0), np.array([bool(p.target and p.target.reached) for p in plans])
    drawn = map(log_rate_of_choice, plans)
    candidates = Candidates(
        log_rate=np.column_stack([rng.permutation(np.resize(draws, _PAIRINGS)) for draws in drawn]),
        cost=np.maximum(costs, 1e-12),
        per_cost=goal.objective == "cost-per-success" and goal.target is None,
    )
    sure = np.array([bool(p.target and p.target.probability >= SURE) for p in plans]) & among
    among = sure if sure.any() else among
    winner = candidates.cheapest(among) if among.any() else candidates.best()
    worth = candidates.log_worth
    ahead = None if among.any() else float((worth[:, winner] > np.delete(worth, winner, 1).max(1)).mean())
    return PlanRanking(
        plans=tuple(plans), best=plans[winner], best_probability=ahead, warnings=tuple(warnings)
    )


def _warnings(plans: Sequence[Plan]) -> list[Caveat]:
    """Each once, led by the plans that it is about."""
    about: dict[Caveat, list[str]] = {}
    for plan in plans:
        for warning in plan.warnings:
            about.setdefault(warning, []).append(plan.label)
    return [
        Caveat(warning.code, f"{', '.join(labels)}: {warning.message}") for warning, labels in about.items()
    ]
