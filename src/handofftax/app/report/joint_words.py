"""The part of a plan that probes decided, in plain words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from handofftax.app.report.console import amount, money
from handofftax.app.report.job_text import describe
from handofftax.app.report.probe_words import rate, rule_name

if TYPE_CHECKING:
    from handofftax.core.policy import Policy
    from handofftax.inference.plan import Plan

OPENS = {
    "samples": "votes",
    "thinking": "longer thinking",
    "verifier": "a verifier",
    "batch": "several records in a call",
}

_NOTICEABLE = 0.0005
_AS_DEAR = 0.7


def headline(plan: Plan) -> str:
    design = describe(plan.policy)
    if plan.warns("shared_failures"):
        return f"No k will do: the samples share failures. The least bad: {design}."
    if plan.warns("too_weak"):
        return f"No design considered is good enough for this job. The least bad: {design}."
    if plan.target is not None:
        aim = f"{100 * plan.target.rate:g}% {'step accuracy' if plan.goal.counts_steps else 'success'}"
        lead = f"The cheapest way to {aim}" if plan.target.reached else f"Nothing reaches {aim}. The nearest"
        return f"{lead}: {design}."
    budget = _budget(plan)
    return f"For {budget} a job: {design}." if budget else f"The best of what was measured: {design}."


def outcome(plan: Plan) -> Iterator[str]:
    from handofftax.app.report.plan_words import cost, probability, share

    rate = share(plan.rate(plan.choice).value)
    achieves = f"{rate} of steps right" if plan.goal.counts_steps else f"every step right {rate} of the time"
    assumed = ", if its samples fail independently" if plan.warns("unproven_floor") else ""
    yield f"It gets {achieves}{assumed}, for {cost(plan.choice)} a job."
    if (
        plan.target
        and plan.target.reached
        and not assumed
        and plan.choice.success.low != plan.choice.success.high
    ):
        yield f"Its true rate meets the target with {probability(plan.target.probability)} probability."


def rivals(plan: Plan) -> Iterator[str]:
    """What each other family would do with the same outlay."""
    from handofftax.app.report.plan_words import points, probability

    for rival in plan.joint.rivals if plan.joint else ():
        ours, theirs = _name(plan.policy), _name(rival.option.policy)
        ratio = rival.option.cost / max(plan.choice.cost, 1e-12)
        if rival.lead.value >= _NOTICEABLE and rival.within_budget and ratio > _AS_DEAR:
            yield (
                f"For {'this money' if rival.option.usd else 'these tokens'}, {ours} should beat {theirs}: "
                f"{points(rival.lead)}, with {probability(rival.probability)} probability."
            )
        elif abs(rival.lead.value) >= _NOTICEABLE:
            verb, sign = ("lose", 1) if rival.lead.value > 0 else ("add", -1)
            change = points(rival.lead, sign=sign).lstrip("+")
            yield f"At {float(f'{ratio:.2g}'):,g} times the cost, {theirs} would {verb} {change}."


def floors(plan: Plan) -> Iterator[str]:
    if plan.joint is None or (known := plan.joint.floors) is None:
        return
    outcome = {
        "votes": "so a large enough vote beats any amount of thinking",
        "thinking": "so enough thinking beats any vote",
        "undecided": "which is too close to say which wins at large budgets",
    }[known.winner]
    votes, thinking = rate(known.votes), rate(known.thinking)
    yield f"Votes level off at {votes} of steps failed and thinking at {thinking}, {outcome}."


def _name(policy: Policy) -> str:
    return rule_name(policy).replace("one plain call", "plain calls")


def _budget(plan: Plan) -> str | None:
    goal = plan.goal
    return (
        money(goal.job_usd)
        if goal.job_usd
        else f"{amount(goal.job_tokens)} tokens"
        if goal.job_tokens
        else None
    )
