"""A plan in plain words and a few rows, for the terminal, the notebook and the report alike."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from handofftax.reporting.console import amount, money, spending
from handofftax.reporting.job_text import describe

if TYPE_CHECKING:
    from handofftax.planning import Option, Plan
    from handofftax.planning.comparison import Ranking
    from handofftax.records import Estimate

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
    parts = (_outcome, _certainty, _what_would_change, _alternatives)
    return [paragraph for part in parts if (paragraph := " ".join(part(plan)))]


def basis(plan: Plan) -> str:
    """What the plan is for, and what it rests on."""
    profile, goal = plan.profile, plan.goal
    words = (
        f"For {_count(goal.depth, 'step')} of {profile.step_tokens:,.0f} tokens, on a base of "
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
            describe(option.policy),
            _with_interval(option.success) if option.fits else "over the window",
            _with_interval(option.step_accuracy),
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


def ranking_headline(ranking: Ranking) -> str:
    best, ahead = ranking.best, ranking.best_probability
    if best.target and best.target.reached:
        claim = f"is the cheapest way to {100 * best.target.rate:g}% {measure(best)}"
    elif best.goal.objective == "cost-per-success" and not best.target:
        claim = "is the best value"
    else:
        claim = f"has the highest {measure(best)}"
    if ahead is not None and any(plan.profile.draws > 1 for plan in ranking.plans):
        claim += f", with {_probability(ahead)} probability"
    elif ahead == 0:
        claim += ", in a tie"
    return f"{best.label} {claim}: {describe(best.policy)}."


def ranking_basis(ranking: Ranking) -> str:
    depth = _count(ranking.best.goal.depth, "step")
    return f"Each is planned for {depth}, and costs are for one job. Brackets hold 95% intervals."


def ranking_rows(ranking: Ranking) -> Rows:
    """One row a plan: its choice, beside its one agent."""
    plans = ranking.plans
    body = [
        [
            plan.label + (" (simulated)" if plan.warns("simulated") else ""),
            plan.verdict,
            describe(plan.policy),
            _with_interval(plan.rate(plan.choice)),
            share(plan.rate(plan.single).value),
            _cost(plan.choice),
        ]
        for plan in plans
    ]
    return ["Source", "Verdict", "Choice", measure(plans[0]).capitalize(), "One agent", "Cost"], body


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
    rate = share(plan.rate(choice).value)
    achieves = f"gets {rate} of steps right"
    if not plan.goal.counts_steps:
        achieves = f"gets every step right {rate} of the time"
    if not choice.handoffs:
        rival = f", against {share(plan.rate(chain).value)} for the best chain" if chain else ""
        yield f"It {achieves}{rival}."
    elif not single.fits:
        yield f"It {achieves}. One agent cannot finish within the window."
    else:
        yield f"It {achieves}, against {share(plan.rate(single).value)} for one agent, {_saving(choice, single)}."
    if plan.goal.objective == "cost-per-success" and chain and single.fits:
        yield f"A success costs {_per_success(plan, chain)} by the best chain, and {_per_success(plan, single)} by one agent."
    if plan.target and plan.target.reached and plan.profile.draws > 1:
        yield f"Its true rate meets the target with {_probability(plan.target.probability)} probability."


def _certainty(plan: Plan) -> Iterator[str]:
    gain, ahead = plan.gain, plan.chain_probability
    if gain is None or ahead is None or plan.profile.draws == 1 or not plan.single.fits:
        return
    by = "" if plan.goal.objective == "cost-per-success" else f": its gain is {_points(gain)}"
    yield f"The best chain is ahead with {_probability(ahead)} probability{by}."
    if plan.tokens_to_settle and not plan.warns("too_weak"):
        yield f"About {amount(plan.tokens_to_settle)} more tokens would settle it."


def _what_would_change(plan: Plan) -> Iterator[str]:
    regime, crossover, tax = plan.regime, plan.crossover, plan.tax
    if regime is not None and not (plan.goal.objective == "cost-per-success" and regime.name != "window"):
        yield _REGIMES[regime.name]
    if crossover is not None and plan.verdict != "undecided":
        spread = ""
        if crossover.low != crossover.high:
            spread = (
                f" ({crossover.low:,} {'or more' if crossover.high is None else f'to {crossover.high:,}'})"
            )
        yield f"A chain first wins at {crossover.value:,} steps{spread}."
    if regime is None and tax is not None:
        spread = f" ({tax.low:.3f} to {tax.high:.3f})" if tax.low != tax.high else ""
        effect = (
            f", as if one more step failed {-math.expm1(-tax.value):.1%} of the time"
            if tax.value > 5e-4
            else ""
        )
        yield f"A handoff costs {tax.value:.3f} nats{spread}{effect}."
    if regime is not None and tax is not None:
        wins = bool(plan.chain_probability)
        turns = []
        if regime.break_even_tax is not None:
            turns.append(
                f"a tax {'above' if wins else 'below'} {regime.break_even_tax:g} (yours is {tax.value:g})"
            )
        if regime.break_even_step_tokens is not None:
            turns.append(
                f"steps of {'under' if wins else 'over'} {regime.break_even_step_tokens:,.0f} tokens"
            )
        if turns:
            yield f"{'One agent' if wins else 'A chain'} would win with {', or with '.join(turns)}."


def _alternatives(plan: Plan) -> Iterator[str]:
    cheaper, usual = plan.cheaper, plan.usual
    if cheaper is not None and plan.verdict != "chain" and not plan.warns("borrowed"):
        margin = _count(plan.goal.margin, "point")
        design = (
            "This chain"
            if cheaper.option == plan.choice
            else f'"{describe(cheaper.option.policy).capitalize()}"'
        )
        yield f"{design} is no worse than one agent, to within {margin}, and is {_saved(cheaper.saving)} cheaper."
    if usual is not None and plan.choice.handoffs and usual.gain.value <= -0.0005:
        never = "" if usual.option.handoffs else " would never hand off here, and"
        lost = _points(usual.gain, sign=-1).lstrip("+")
        yield f"Compacting at 85% of the window, the usual default,{never} would lose {lost}."


def _worth_showing(plan: Plan) -> list[Option]:
    """The choice, its rivals, each other note length at its best, and the chunks at half and double."""
    chain = plan.best_chain
    shown = [plan.choice, plan.single, chain]
    shown += [other.option for other in (plan.cheaper, plan.usual) if other and other.option.handoffs]
    chains = [option for option in plan.options if option.handoffs]
    for size in sorted({option.policy.note_tokens for option in chains}):
        own = [option for option in chains if option.policy.note_tokens == size]
        if chain and size != chain.policy.note_tokens:
            shown.append(max(own, key=lambda option: plan.rate(option).value))
    for factor in (0.5, 2) if chain else ():
        assert chain is not None
        own = [option for option in chains if option.policy.note_tokens == chain.policy.note_tokens]
        shown.append(min(own, key=lambda option: abs(math.log(option.chunk / chain.chunk / factor))))
    first, *rest = list(dict.fromkeys(filter(None, shown)))[:_MOST_ROWS]
    return [first, *sorted(rest, key=lambda option: (option.chunk, option.policy.note_tokens))]


def _with_interval(rate: Estimate) -> str:
    low, high = 100 * (rate.low or 0), 100 * (rate.high or 0)
    if high - low < 0.05:
        return share(rate.value)
    digits = 1 if high - low < 5 else 0
    return f"{share(rate.value)} ({low:.{digits}f}-{high:.{digits}f})"


def _points(gain: Estimate, sign: int = 1) -> str:
    low, high = sorted(100 * sign * (end or 0) for end in (gain.low, gain.high))
    words = f"{100 * sign * gain.value:+z.1f} points"
    return words if high - low < 0.05 else f"{words} ({low:z.1f} to {high:z.1f})"


def _probability(chance: float) -> str:
    """Rounded down, so that 94.8% never reads as the 95% that a verdict needs."""
    return (
        "over 99%"
        if chance > 0.99
        else "under 1%"
        if chance < 0.01
        else f"{math.floor(100 * chance + 1e-9)}%"
    )


def _saving(option: Option, other: Option) -> str:
    ratio = option.cost / other.cost if other.cost else 1.0
    if 0.97 < ratio < 1.03:
        return "at about the same cost"
    if option.usd:
        return f"and costs {_saved(1 - ratio)} less" if ratio < 1 else f"and costs {ratio - 1:.0%} more"
    return f"on {_saved(1 - ratio)} fewer tokens" if ratio < 1 else f"on {ratio - 1:.0%} more tokens"


def _saved(saving: float) -> str:
    return "over 99%" if saving > 0.99 else f"{saving:.0%}"


def _cost(option: Option, successes: float = 1.0) -> str:
    return money(option.usd / successes) if option.usd else f"{amount(option.cost / successes)} tokens"


def _per_success(plan: Plan, option: Option) -> str:
    rate = plan.rate(option).value
    if rate < 1e-6:
        return "a million runs or more"
    return _cost(option, rate * (plan.goal.depth if plan.goal.counts_steps else 1))


def _count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"
