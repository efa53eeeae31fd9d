"""A plan in plain words and a few rows, for the terminal, the notebook and the report alike."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from handofftax.app.report import joint_words
from handofftax.app.report.console import amount, money, spending
from handofftax.app.report.job_text import describe

if TYPE_CHECKING:
    from handofftax.core.estimates import Estimate
    from handofftax.core.policy import Policy
    from handofftax.inference.plan import Option, Plan

Rows = tuple[list[str], list[list[str]]]

_MOST_ROWS = 6
_REGIMES = {
    "flat": "The curve is flat over this job's loads, so a handoff buys no attention back.",
    "falling": "The curve falls over this job's loads, so a fresh agent starts at a disadvantage.",
    "costly": "The curve rises, but too little for a handoff to earn back its tax at any depth.",
    "shallow": "The curve rises, but the job ends before a handoff earns back its tax.",
    "rising": "The curve rises, and the job is long enough for handoffs to earn back their tax.",
    "steep": "The curve is so steep that every step is best given to a fresh agent.",
    "window": "The window decides this: one agent cannot finish.",
}


def headline(plan: Plan) -> str:
    """What to do."""
    if plan.joint and plan.joint.changed:
        return ("Simulated. " if plan.warns("simulated") else "") + joint_words.headline(plan)
    choice = plan.choice
    design = _instruction(choice) if choice.handoffs else "one agent throughout"
    if plan.warns("too_weak"):
        words = f"This model is too weak for this job in any design. The least bad: {design}."
    elif plan.warns("borrowed"):
        words = f"No verdict, since the curve is from another task. If it carries over: {design}."
    elif plan.target is not None:
        aim = f"{100 * plan.target.rate:g}% {measure(plan)}"
        lead = f"The cheapest way to {aim}" if plan.target.reached else f"Nothing reaches {aim}. The nearest"
        words = f"{lead}: {design}."
    elif plan.verdict == "undecided":
        words = f"Undecided. The best bet so far: {design}."
    elif not choice.handoffs:
        words = "Keep one agent." if plan.verdict == "single" else f"The best on average: {design}."
    elif plan.verdict == "single":
        words = f"One agent will do. A chain gains under half a point at its best: {design}."
    else:
        words = f"Use a chain: {design}."
    return f"Simulated. {words}" if plan.warns("simulated") else words


def sentences(plan: Plan) -> list[str]:
    """Why, how sure, and what would change it: one short paragraph each."""
    parts = (_outcome, _certainty, _regime, _crossover_and_tax, _break_even, _alternatives)
    opening = [joint_words.outcome] if plan.joint and plan.joint.changed else parts
    every = (*opening, joint_words.rivals, joint_words.floors)
    return [paragraph for part in every if (paragraph := " ".join(part(plan)))]


def basis(plan: Plan) -> str:
    """What the plan is for, and what it rests on."""
    profile, goal = plan.profile, plan.goal
    words = (
        f"For {steps(goal.depth)} of {profile.step_tokens:,.0f} tokens, on a base of "
        f"{profile.base_tokens:,.0f}."
    )
    if profile.method == "exact":
        words += " The numbers given are taken as exact."
    else:
        method = "by the paper's method " if profile.method == "paper" else ""
        spent = f" ({spending(plan.spent)})" if plan.spent.calls else ""
        words += f" Measured {method}under the check '{profile.check}'{spent}. Brackets hold 95% intervals."
    if goal.prices is not None:
        caching = ", with prompt caching" if goal.cache and goal.prices.cache_read is not None else ""
        words += f" Cost is for one job at {goal.prices.source}{caching}."
    return words


def rows(plan: Plan) -> Rows:
    """Headers and rows of the few designs worth seeing. The first row is the choice."""
    shown = _worth_showing(plan)
    priced = ["Cost"] if plan.goal.prices else []
    body = [
        [
            short_name(option.policy),
            with_interval(option.success) if option.fits else "over the window",
            with_interval(option.step_accuracy),
            amount(option.prompt_tokens + option.output_tokens),
            *([] if option.usd is None else [money(option.usd)]),
        ]
        for option in shown
    ]
    headers = ["Design", "All steps right", "Steps right", "Tokens", *priced]
    if plan.goal.objective == "cost-per-success":
        headers.append("Per success")
        for row, option in zip(body, shown, strict=True):
            row.append(_per_success(plan, option))
    return headers, body


def short_name(policy: Policy) -> str:
    return describe(policy).removeprefix("hand off ")


def measure(plan: Plan) -> str:
    return "step accuracy" if plan.goal.counts_steps else "success"


def share(rate: float) -> str:
    """A rate that never rounds to a certainty it does not have."""
    if 0.9995 <= rate < 1:
        return ">99.9%"
    return "<0.1%" if rate < 0.0005 else f"{rate:.1%}"


def _instruction(option: Option) -> str:
    policy = option.policy
    every = "after every step" if option.chunk == 1 else f"every {option.chunk:,} steps"
    when = f"once, after step {option.chunk:,}" if option.handoffs == 1 else every
    when += f" (at about {policy.compact_at_tokens:,} tokens)"
    if policy.handoff == "note":
        return f"hand off {when}, with a {policy.note_tokens:,}-token note"
    return f"start afresh {when}, with no note" if policy.handoff == "reset" else describe(policy)


def _outcome(plan: Plan) -> Iterator[str]:
    choice, single, chain = plan.choice, plan.single, plan.best_chain
    # Where no design succeeds, only the share of steps right tells them apart.
    by_steps = plan.goal.counts_steps or plan.warns("too_weak")

    def rate(option: Option) -> str:
        return share((option.step_accuracy if by_steps else option.success).value)

    achieves = f"gets every step right {rate(choice)} of the time"
    if by_steps:
        achieves = f"gets {rate(choice)} of steps right"
    if not choice.handoffs:
        rival = f", against {rate(chain)} for the best chain" if chain else ""
        yield f"It {achieves}{rival}."
    elif not single.fits:
        yield f"It {achieves}. One agent cannot finish within the window."
    else:
        against = f"against {rate(single)} for one agent"
        yield f"It {achieves}, {against}, {_saving(choice, single)}."
    if plan.goal.objective == "cost-per-success" and chain and single.fits:
        by_chain, by_one = _per_success(plan, chain), _per_success(plan, single)
        yield f"A success costs {by_chain} by the best chain, and {by_one} by one agent."
    if plan.target and plan.target.reached and plan.profile.draws > 1:
        yield f"Its true rate meets the target with {probability(plan.target.probability)} probability."


def _certainty(plan: Plan) -> Iterator[str]:
    gain, ahead = plan.gain, plan.chain_probability
    if gain is None or ahead is None or plan.profile.draws == 1 or not plan.single.fits:
        return
    by = "" if plan.goal.objective == "cost-per-success" else f": its gain is {points(gain)}"
    yield f"The best chain is ahead with {probability(ahead)} probability{by}."
    if plan.tokens_to_settle and not plan.warns("too_weak"):
        yield f"About {amount(plan.tokens_to_settle)} more tokens would settle it."


def _regime(plan: Plan) -> Iterator[str]:
    """Regimes explain a verdict on reliability. One on value may turn on the price instead."""
    if plan.regime and (plan.goal.objective != "cost-per-success" or plan.regime.name == "window"):
        yield _REGIMES[plan.regime.name]


def _crossover_and_tax(plan: Plan) -> Iterator[str]:
    profile, crossover, tax = plan.profile, plan.crossover, plan.tax
    if crossover is not None and (plan.verdict != "undecided" or profile.draws == 1):
        until = "or more" if crossover.high is None else f"to {crossover.high:,}"
        spread = "" if crossover.low == crossover.high else f" ({crossover.low:,} {until})"
        load = profile.base_tokens + profile.step_tokens * (crossover.value - 1)
        guessed = ", by extrapolation" if profile.measured_loads and load > profile.measured_loads[1] else ""
        yield f"A chain first wins at {crossover.value:,} steps{spread}{guessed}."
    if tax is not None and profile.draws > 1:
        spread = "" if tax.low == tax.high else f" ({tax.low:z.3f} to {tax.high:z.3f})"
        like = f", like one more step that fails {-math.expm1(-tax.value):.1%} of the time"
        yield f"A handoff costs {tax.value:z.3f} nats{spread}{like if tax.value > 0.0005 else ''}."


def _break_even(plan: Plan) -> Iterator[str]:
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


def _alternatives(plan: Plan) -> Iterator[str]:
    cheaper, usual = plan.cheaper, plan.usual
    if cheaper is not None and plan.verdict != "chain" and not plan.warns("borrowed"):
        margin = f"{plan.goal.margin:g} point{'' if plan.goal.margin == 1 else 's'}"
        design = "this chain" if cheaper.option.policy == plan.policy else describe(cheaper.option.policy)
        yield f"No worse than one agent, to within {margin}, and {_saved(cheaper.saving)} cheaper: {design}."
    if usual is not None and plan.choice.handoffs and usual.gain.value <= -0.0005:
        never = "" if usual.option.handoffs else " would never hand off here, and"
        lost = points(usual.gain, sign=-1).lstrip("+")
        yield f"Compacting at 85% of the window, the usual default,{never} would lose {lost}."


def _worth_showing(plan: Plan) -> list[Option]:
    """The choice, its rivals, each other note length at its best, and the chunks at half and double."""
    chain = plan.best_chain
    shown = [plan.choice, plan.single, chain]
    if plan.joint is not None:
        shown += [rival.option for rival in plan.joint.rivals]
        return list({option.policy: option for option in shown if option and not option.approximate}.values())
    shown += [other.option for other in (plan.cheaper, plan.usual) if other and other.option.handoffs]
    chains = [option for option in plan.options if option.handoffs]
    for size in sorted({option.policy.note_tokens for option in chains}):
        own = [option for option in chains if option.policy.note_tokens == size]
        if chain and size != chain.policy.note_tokens:
            shown.append(max(own, key=lambda option: plan.rate(option).value))
    if chain is not None and chains:
        own = [option for option in chains if option.policy.note_tokens == chain.policy.note_tokens]
        for chunk in (chain.chunk / 2, chain.chunk * 2):
            shown.append(min(own, key=lambda option: abs(math.log(option.chunk / chunk))))
    first, *rest = list({option.policy: option for option in shown if option}.values())[:_MOST_ROWS]
    return [first, *sorted(rest, key=lambda option: (option.chunk, option.policy.note_tokens))]


def with_interval(rate: Estimate) -> str:
    low, high = 100 * (rate.low or 0), 100 * (rate.high or 0)
    if high - low < 0.05:
        return share(rate.value)
    digits = 1 if high - low < 5 else 0
    return f"{share(rate.value)} ({low:.{digits}f}-{high:.{digits}f})"


def points(gain: Estimate, sign: int = 1) -> str:
    low, high = sorted(100 * sign * (end or 0) for end in (gain.low, gain.high))
    words = f"{100 * sign * gain.value:+z.1f} points"
    return words if high - low < 0.05 else f"{words} ({low:z.1f} to {high:z.1f})"


def probability(chance: float) -> str:
    """Rounded down, so that 94.8% never reads as the 95% that a verdict needs."""
    if not 0.01 <= chance <= 0.99:
        return "over 99%" if chance > 0.99 else "under 1%"
    return f"{math.floor(100 * chance + 1e-9)}%"


def _saving(option: Option, other: Option) -> str:
    ratio = option.cost / other.cost if other.cost else 1.0
    if 0.97 < ratio < 1.03:
        return "at about the same cost"
    if option.usd:
        return f"and costs {_saved(1 - ratio)} less" if ratio < 1 else f"and costs {ratio - 1:.0%} more"
    return f"on {_saved(1 - ratio)} fewer tokens" if ratio < 1 else f"on {ratio - 1:.0%} more tokens"


def _saved(saving: float) -> str:
    return "over 99%" if saving > 0.99 else f"{saving:.0%}"


def cost(option: Option, successes: float = 1.0) -> str:
    return money(option.usd / successes) if option.usd else f"{amount(option.cost / successes)} tokens"


def _per_success(plan: Plan, option: Option) -> str:
    rate = plan.rate(option).value
    if rate < 1e-6:
        return "a million runs or more"
    return cost(option, rate * (plan.goal.depth if plan.goal.counts_steps else 1))


def steps(depth: int) -> str:
    return "1 step" if depth == 1 else f"{depth:,} steps"
