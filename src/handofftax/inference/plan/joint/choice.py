"""Which candidate to choose, and what the other families would do for the same outlay."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from handofftax.inference.plan.goal import Goal
from handofftax.inference.plan.joint.candidates import Candidate
from handofftax.inference.plan.results import Rival, Target, estimates
from handofftax.inference.plan.settle import SURE
from handofftax.inference.profile import Floats

_SAME_OUTLAY = 1.1
"""A rival may cost this much more than the choice and still count as its equal."""
_MOST_MARGIN = 0.1
"""Where every design is poor, a cheaper one may lose this share of the best rate, whatever the margin."""


def outlay(candidate: Candidate, goal: Goal) -> float:
    """In the unit of the job's budget; with none, money where it is known."""
    return candidate.tokens if goal.job_tokens else candidate.option.cost


def affordable(candidates: Sequence[Candidate], goal: Goal) -> list[Candidate]:
    if goal.job_usd is not None:
        return [each for each in candidates if (each.option.usd or 0.0) <= goal.job_usd]
    return [each for each in candidates if each.tokens <= (goal.job_tokens or math.inf)]


def likeliest(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda each: (each.log_mean_rate, -each.option.cost))


def choose(candidates: Sequence[Candidate], goal: Goal) -> tuple[Candidate, Target | None]:
    """More samples nearly always help a little, so the cheapest design that is nearly the best is taken."""

    def cheapest(among: Sequence[Candidate]) -> Candidate:
        return min(among, key=lambda each: (outlay(each, goal), -each.log_mean_rate))

    if goal.target is not None:
        reaching = [each for each in candidates if each.rate.mean() >= goal.target]
        # A rule's failure is raised to a high power in a long job, so reaching it on average is not enough.
        surely = [each for each in reaching if each.family == "plain" or _meets(each, goal.target) >= SURE]
        if reaching:
            chosen = cheapest(surely or reaching)
            return chosen, Target(rate=goal.target, reached=True, probability=_meets(chosen, goal.target))
    elif goal.objective == "cost-per-success":
        return max(
            candidates, key=lambda each: each.log_mean_rate - math.log(max(each.option.cost, 1e-12))
        ), None
    best = likeliest(candidates).log_mean_rate
    lost = min(_MOST_MARGIN, goal.margin / 100 / max(math.exp(best), 1e-12))
    chosen = cheapest([each for each in candidates if each.log_mean_rate >= best + math.log1p(-lost)])
    if goal.target is None:
        return chosen, None
    return chosen, Target(rate=goal.target, reached=False, probability=_meets(chosen, goal.target))


def rivals(candidates: Sequence[Candidate], chosen: Candidate, goal: Goal) -> tuple[Rival, ...]:
    """Each other family's best within the job's budget, or the choice's cost; failing that, its cheapest."""
    limit = goal.job_tokens or goal.job_usd or _SAME_OUTLAY * outlay(chosen, goal)
    found = []
    for family in dict.fromkeys(each.family for each in candidates if each.family != chosen.family):
        own = [each for each in candidates if each.family == family]
        within = [each for each in own if outlay(each, goal) <= limit]
        rival = likeliest(within) if within else min(own, key=lambda each: outlay(each, goal))
        ours, theirs = _paired(chosen.log_rate, rival.log_rate)
        found.append(
            Rival(
                family=family,
                option=rival.option,
                within_budget=bool(within),
                lead=estimates((np.exp(ours) - np.exp(theirs))[:, None])[0],
                probability=float((ours > theirs).mean()),
            )
        )
    return tuple(found)


def _meets(candidate: Candidate, target: float) -> float:
    return float((candidate.rate >= target).mean())


def _paired(one: Floats, other: Floats) -> tuple[Floats, Floats]:
    draws = max(len(one), len(other))
    return np.resize(one, draws), np.resize(other, draws)
