"""Why a forecast from a curve comes out as it does. The page gives these below the answer."""

import math
from collections.abc import Iterator

from handofftax.advice.planning.planner import USUAL_MARGIN
from handofftax.advice.results import Advice
from handofftax.core.policy import Policy
from handofftax.reporting.numbers import (
    crossover_words,
    nats,
    points,
    probability,
    rate_words,
    saved,
    small_rate,
)
from handofftax.reporting.words.policy import describe, rule_name

_NOTICEABLE = 0.0005
_AS_EXPENSIVE = 0.7
_REGIMES = {
    "flat": "The curve is flat over this job's loads, so a handoff buys no attention back.",
    "falling": "The curve falls over this job's loads, so a fresh agent starts at a disadvantage.",
    "costly": "The curve rises, but too little for a handoff to earn back its tax at any depth.",
    "shallow": "The curve rises, but the job ends before a handoff earns back its tax.",
    "rising": "The curve rises, and the job is long enough for handoffs to earn back their tax.",
    "steep": "The curve is so steep that every step is best given to a fresh agent.",
    "window": "The window decides this: one agent cannot finish.",
}


def reasons(plan: Advice) -> list[str]:
    """Return a short paragraph on each thing that the answer itself leaves out."""
    if plan.basis != "steps" or plan.fitted is None or plan.terms.is_todays:
        return []
    is_exact = plan.profile.draws == 1
    of_chains = (_alternatives,) if is_exact else (_alternatives, _crossover, _tax)
    parts = (*(() if plan.joint and plan.joint.changed else of_chains), _merge, _rivals, _floors)
    return [words for part in parts if (words := " ".join(part(plan)))]


def turning_points(plan: Advice) -> list[str]:
    """Numbers that are taken as exact risk nothing, so their answer says what would overturn it."""
    return [*_regime(plan), *_crossover(plan), *_break_even(plan)]


def _regime(plan: Advice) -> Iterator[str]:
    """Regimes explain a verdict on reliability. One on value may turn on the price instead."""
    if plan.regime and (plan.goal.objective != "cost-per-success" or plan.regime.name == "window"):
        yield _REGIMES[plan.regime.name]


def _crossover(plan: Advice) -> Iterator[str]:
    profile, crossover = plan.profile, plan.crossover
    if crossover is not None and (plan.verdict != "undecided" or profile.draws == 1):
        load = profile.base_tokens + profile.step_tokens * (crossover.value - 1)
        guessed = ", by extrapolation" if profile.measured_loads and load > profile.measured_loads[1] else ""
        yield f"A chain first wins at {crossover_words(crossover)}{guessed}."


def _tax(plan: Advice) -> Iterator[str]:
    if (tax := plan.tax) is not None:
        like = f", like one more step that fails {-math.expm1(-tax.value):.1%} of the time"
        yield f"A handoff costs {nats(tax, ' nats')}{like if tax.value > _NOTICEABLE else ''}."


def _merge(plan: Advice) -> Iterator[str]:
    if plan.branches is not None:
        lost = rate_words(plan.branches.lost_at_merge)
        yield f"With an agent for each branch, {lost} of the jobs whose branches are right fail at the merge."


def _break_even(plan: Advice) -> Iterator[str]:
    if plan.regime is None or plan.tax is None:
        return
    tax, step = plan.regime.break_even_tax, plan.regime.break_even_step_tokens
    winner, above, under = (
        ("One agent", "above", "under") if plan.chain_probability else ("A chain", "below", "over")
    )
    turns = [] if tax is None else [f"a tax {above} {tax:g} (yours is {plan.tax.value:g})"]
    turns += [] if step is None else [f"steps of {under} {step:,.0f} tokens"]
    if turns:
        yield f"{winner} would win with {', or with '.join(turns)}."


def _alternatives(plan: Advice) -> Iterator[str]:
    cheaper, usual = plan.cheaper, plan.usual
    if cheaper is not None and plan.verdict != "chain" and not plan.profile.borrowed:
        most = USUAL_MARGIN if plan.goal.margin is None else plan.goal.margin
        margin = f"{most:g} point{'' if most == 1 else 's'}"
        design = "this design" if cheaper.option.policy == plan.policy else describe(cheaper.option.policy)
        yield f"No worse than one agent, to within {margin}, and {saved(cheaper.saving)} cheaper: {design}."
    if usual is not None and plan.choice.handoffs and usual.gain.value <= -0.0005:
        never = "" if usual.option.handoffs else " would never hand off here, and"
        lost = points(usual.gain, sign=-1).lstrip("+")
        yield f"Compacting at 85% of the window, the usual default,{never} would lose {lost}."


def _rivals(plan: Advice) -> Iterator[str]:
    """What each other family would do with the same outlay."""
    for rival in plan.joint.rivals if plan.joint else ():
        ours, theirs = _rule(plan.policy), _rule(rival.option.policy)
        ratio = rival.option.cost / max(plan.choice.cost, 1e-12)
        if rival.lead.value >= _NOTICEABLE and rival.within_budget and ratio > _AS_EXPENSIVE:
            yield (
                f"For {'this money' if rival.option.usd else 'these tokens'}, {ours} should beat {theirs}: "
                f"{points(rival.lead)}, with {probability(rival.probability)} probability."
            )
        elif abs(rival.lead.value) >= _NOTICEABLE:
            verb, sign = ("lose", 1) if rival.lead.value > 0 else ("add", -1)
            change = points(rival.lead, sign=sign).lstrip("+")
            yield f"At {float(f'{ratio:.2g}'):,g} times the cost, {theirs} would {verb} {change}."


def _floors(plan: Advice) -> Iterator[str]:
    if plan.joint is None or (known := plan.joint.floors) is None:
        return
    outcome = {
        "votes": "so a large enough vote beats any amount of thinking",
        "thinking": "so enough thinking beats any vote",
        "undecided": "which is too close to say which wins at large budgets",
    }[known.winner]
    votes, thinking = small_rate(known.votes), small_rate(known.thinking)
    yield f"Votes level off at {votes} of steps failed and thinking at {thinking}, {outcome}."


def _rule(policy: Policy) -> str:
    return rule_name(policy).replace("one plain call", "plain calls")
