"""Why a forecast from a curve comes out as it does. The page gives these below the answer."""

import math
from collections.abc import Iterator

from handofftax.advice.planning.planner import USUAL_MARGIN
from handofftax.advice.results import Advice
from handofftax.core.estimates import Estimate
from handofftax.reporting.numbers import (
    crossover_words,
    points,
    rate_words,
    saved,
    share,
    small_rate,
)
from handofftax.reporting.words.policy import describe, rule_name

_NOTICEABLE = 0.0005
_SAME_COST = 0.1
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
    """Say what would overturn the answer. This stands in for a risk where the numbers are taken as exact."""
    return [*_regime(plan), *_crossover(plan), *_break_even(plan)]


def _regime(plan: Advice) -> Iterator[str]:
    """Name the regime, which explains a verdict on reliability.

    One on value may turn on the price instead.
    """
    if plan.regime and (plan.goal.objective != "cost-per-success" or plan.regime.name == "window"):
        yield _REGIMES[plan.regime.name]


def _crossover(plan: Advice) -> Iterator[str]:
    profile, crossover = plan.profile, plan.crossover
    if crossover is not None and (plan.verdict != "undecided" or profile.draws == 1):
        load = profile.base_tokens + profile.step_tokens * (crossover.value - 1)
        guessed = ", by extrapolation" if profile.measured_loads and load > profile.measured_loads[1] else ""
        yield f"A chain first wins at {crossover_words(crossover)}{guessed}."


def _tax(plan: Advice) -> Iterator[str]:
    if plan.tax is not None:
        yield what_a_handoff_costs(plan.tax)


def what_a_handoff_costs(tax: Estimate) -> str:
    if (tax.high or 0) < 0:
        return "A fresh agent does better from the note than it would from the whole history."
    if (tax.low or 0) <= 0:
        return "The measurements show no clear loss from a handoff."
    return (
        f"Each handoff is as risky as one more step that fails {share(-math.expm1(-tax.value))} of the time."
    )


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
        design = "this design"
        if cheaper.option.policy != plan.policy:
            design += f": {describe(cheaper.option.policy)}"
        yield f"To save {saved(cheaper.saving)} and stay within {margin} of one agent, use {design}."
    if usual is not None and plan.choice.handoffs and usual.gain.value <= -0.0005:
        never = "" if usual.option.handoffs else " would never hand off here, and"
        lost = points(usual.gain, sign=-1).lstrip("+")
        yield f"Compacting at 85% of the window, the usual default,{never} would lose {lost}."


def _rivals(plan: Advice) -> Iterator[str]:
    """Say what the best design of each other kind, such as votes or longer thinking, would achieve."""
    for rival in plan.joint.rivals if plan.joint else ():
        if abs(rival.lead.value) < _NOTICEABLE:
            continue
        ratio = rival.option.cost / max(plan.choice.cost, 1e-12)
        cost = (
            "about the same" if abs(ratio - 1) < _SAME_COST else f"{float(f'{ratio:.2g}'):,g} times as much"
        )
        verb, sign = ("lose", 1) if rival.lead.value > 0 else ("gain", -1)
        yield (
            f"With {rule_name(rival.option.policy)} instead, it would cost {cost} and {verb} "
            f"{points(rival.lead, sign=sign).lstrip('+')}."
        )


def _floors(plan: Advice) -> Iterator[str]:
    if plan.joint is None or (known := plan.joint.floors) is None:
        return
    outcome = {
        "votes": "so a large enough vote beats any amount of thinking",
        "thinking": "so enough thinking beats any vote",
        "undecided": "which is too close to say which wins at large budgets",
    }[known.winner]
    votes, thinking = small_rate(known.votes), small_rate(known.thinking)
    yield (
        f"The largest votes would still fail {votes} of steps, and the longest thinking {thinking}, "
        f"{outcome}."
    )
