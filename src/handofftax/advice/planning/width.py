"""An agent for each branch, set beside one agent and the chains."""

from dataclasses import replace
from functools import cache

import numpy as np

from handofftax.advice.candidates import Candidates, ChainLead
from handofftax.advice.choose import Forecast, choose
from handofftax.advice.planning.branches import BranchDesigns
from handofftax.advice.planning.caveats import caveats
from handofftax.advice.planning.planner import USUAL_MARGIN, WORTHWHILE_SAVING
from handofftax.advice.planning.whole_runs import LEAST_PAIRS
from handofftax.advice.results import Advice, Alternative, BranchAdvice, Option, Verdict, estimates
from handofftax.core.caveats import Caveat

_OF_THE_CHOICE = ("choice", "against_baseline", "target", "quality_draws", "regret", "config")
_RESTATED = ("too_weak", "target_missed")
_AGAINST_A_VERDICT = ("not_run_whole", "runs_disagree")
_UNMEASURED = Caveat(
    "resized",
    "No merge was measured. This plan assumes that the branches need nothing from each other, and that each "
    "loses as much in handing in its result as a handoff does.",
)


def with_branches(plain: Forecast, others: list[BranchDesigns]) -> Forecast:
    """Add these designs to the forecast of one agent and the chains, whose places stay as they are."""
    first, goal = len(plain.allowed), plain.goal
    places = [(designs, column) for designs in others for column in range(len(designs.chunks))]
    candidates = _side_by_side(plain.candidates, others)
    allowed = np.append(plain.allowed, np.ones(len(places), dtype=bool))
    has_branches = np.arange(len(allowed)) >= first
    best = candidates.best(has_branches)
    lead = candidates.lead(best, plain.baseline, has_branches)
    lead = lead if allowed[plain.baseline] else replace(lead, probability=1.0)

    @cache
    def design(place: int) -> BranchDesigns:
        designs, column = places[place - first]
        return designs.only(column)

    def option(place: int) -> Option:
        return plain.option(place) if place < first else design(place).options[0]

    def cheaper(chosen: int) -> Alternative | None:
        worthwhile = has_branches & (candidates.cost <= (1 - WORTHWHILE_SAVING) * candidates.cost[0])
        margin = USUAL_MARGIN if goal.margin is None else goal.margin
        if not allowed[0] or (place := candidates.cheapest_within(margin, 0, worthwhile, chosen)) is None:
            return None
        (gain,) = estimates(candidates.rate[:, [place]] - candidates.rate[:, [0]])
        return Alternative(option=option(place), gain=gain, saving=1 - option(place).cost / option(0).cost)

    def explain(plan: Advice, chosen: int) -> Advice:
        designs = design(best)
        without = _without_branches(plain, plan, chosen if chosen < first else None)
        is_proven = _has_run(designs) and (chosen < first or _has_run(design(chosen)))
        shown = {place: option(place) for place in (first, best, *([chosen] if chosen >= first else []))}
        alternatives = filter(None, (without.cheaper if chosen < first else None, cheaper(chosen)))
        plan = replace(
            without,
            **{name: getattr(plan, name) for name in _OF_THE_CHOICE},
            verdict=_verdict(without, lead, is_proven=is_proven),
            branches=BranchAdvice(
                width=round(designs.job.width),
                depth=designs.job.longest.steps,
                option=option(best),
                gain=estimates(lead.gain[:, None])[0],
                probability=lead.probability,
                lost_at_merge=estimates(designs.lost_at_merge)[0],
                measured=designs.profile.branches is not None,
            ),
            options=(*shown.values(), *without.options) if without.options else (),
            cheaper=min(alternatives, key=lambda each: each.option.cost, default=None),
            usual=without.usual if chosen < first else None,
        )
        if without.regret is None or not is_proven:
            plan = replace(plan, regret=None)
        needed = lead.tokens_to_settle(plan.spent.tokens) if lead.verdict() == "undecided" else None
        needed = max(filter(None, (needed, without.tokens_to_settle)), default=None)
        plan = replace(plan, tokens_to_settle=needed if plan.verdict == "undecided" else None)
        dropped = _RESTATED + (_AGAINST_A_VERDICT if plan.verdict == "chain" else ())
        kept = (each for each in without.warnings if each.code not in dropped)
        restated = caveats(plan, option(candidates.likeliest(allowed)))
        assumed = [] if designs.profile.branches else [_UNMEASURED]
        return replace(plan, warnings=(*restated, *kept, *assumed))

    return replace(
        plain,
        candidates=candidates,
        option=option,
        allowed=allowed,
        keeps_baseline=plain.keeps_baseline and lead.verdict() == "single",
        explain=explain,
    )


def _without_branches(plain: Forecast, plan: Advice, chosen: int | None) -> Advice:
    """Return the advice on one agent and the chains alone."""
    if chosen is None:
        return choose(plain, plain.goal)
    assert plain.explain is not None
    return plain.explain(plan, chosen)


def _side_by_side(plain: Candidates, others: list[BranchDesigns]) -> Candidates:
    """Join designs with branches to the others as candidates.

    Among equals the cheapest is preferred, or on recorded runs the one with the fewest fresh agents.
    """
    cost = np.concatenate([designs.bill.cost for designs in others])
    before = plain.cost if plain.preference is None else plain.preference
    handoffs = np.concatenate([designs.handoffs + designs.job.width for designs in others])
    return replace(
        plain,
        log_rate=np.hstack([plain.log_rate, *(designs.log_rate for designs in others)]),
        cost=np.append(plain.cost, cost),
        preference=np.append(before, handoffs if plain.slack else cost),
    )


def _has_run(designs: BranchDesigns) -> bool:
    """Return whether runs to the end stand behind this design. Typed numbers are taken as exact."""
    if (measured := designs.profile.branches) is None:
        return designs.profile.method == "exact"
    return measured.runs[designs.handoff is not None] >= LEAST_PAIRS


def _verdict(without: Advice, lead: ChainLead, *, is_proven: bool) -> Verdict:
    """Return "chain" if either way of splitting wins, and "single" only if neither does."""
    own = lead.verdict() if is_proven and not without.profile.borrowed else "undecided"
    if "chain" in (own, without.verdict):
        return "chain"
    return "single" if own == without.verdict == "single" else "undecided"
