"""A plan, or several side by side, in plain words and a few rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from handofftax.advice.planning.joint import on_records
from handofftax.report.blocks import Aside, Block, Headline, Paragraph, ResultTable, cautions, spaced
from handofftax.report.numbers import (
    amount,
    cost,
    counted,
    crossover_words,
    money,
    nats,
    points,
    probability,
    rate_words,
    share,
    small_rate,
    spending,
)
from handofftax.report.words import records
from handofftax.report.words.policy import describe, rule_name

if TYPE_CHECKING:
    from handofftax.advice.planning import Option, Plan
    from handofftax.advice.ranking import PlanRanking
    from handofftax.advice.results import Target
    from handofftax.core.policy import Policy

_MOST_ROWS = 6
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


def blocks(plan: Plan) -> list[Block]:
    if on_records(plan):
        return records.blocks(plan)
    headline, *reasons = opening(plan)
    return spaced([headline], reasons, [designs(plan)], [Aside(basis(plan)), *cautions(plan.warnings)])


def opening(plan: Plan) -> list[Block]:
    """What to do, what it saves and may lose; then how sure, and why, in one short paragraph each."""
    if on_records(plan):
        return records.opening(plan)
    changed = plan.joint and plan.joint.changed
    advice = _joint_advice(plan) if changed else _advice(plan)
    plain = (_outcome, _regret, _certainty, _regime, _alternatives, _crossover_and_tax, _break_even)
    parts = (*([_joint_outcome, _regret] if changed else plain), _rivals, _floors)
    reasons = (" ".join(part(plan)) for part in parts)
    return [
        Headline("Simulated. " * plan.warns("simulated") + advice),
        *map(Paragraph, filter(None, reasons)),
    ]


def basis(plan: Plan) -> str:
    """What the plan is for, and what it rests on."""
    if on_records(plan):
        return records.basis(plan)
    profile, goal = plan.profile, plan.goal
    words = (
        f"For {counted(goal.depth, 'step')} of {profile.step_tokens:,.0f} tokens, on a base of "
        f"{profile.base_tokens:,.0f}."
    )
    if (runs := profile.recorded) is not None and runs.episodes and runs.depth == goal.depth:
        least, most = min(runs.depths), max(runs.depths)
        steps = counted(most, "step") if least == most else f"{least:,} to {most:,} steps"
        words = f"For {counted(len(runs.depths), 'episode')} of {steps}, each at its own sizes."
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


def designs(plan: Plan) -> ResultTable:
    """The few designs worth seeing. The first row is the choice."""
    shown = _worth_showing(plan)
    priced = ["Cost"] if plan.goal.prices else []
    body = [
        [
            _short_name(option.policy),
            rate_words(option.success, brief=True) if option.fits else "over the window",
            rate_words(option.step_accuracy, brief=True),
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
    return ResultTable(headers, body, marked=0)


def _short_name(policy: Policy) -> str:
    return describe(policy).removeprefix("hand off ")


def _measure(plan: Plan) -> str:
    if on_records(plan):
        return "accuracy"
    return "step accuracy" if plan.goal.counts_steps else "success"


def _advice(plan: Plan) -> str:
    choice = plan.choice
    design = _instruction(choice) if choice.handoffs else "one agent throughout"
    if plan.warns("too_weak"):
        return f"This model is too weak for this job in any design. The least bad: {design}."
    if plan.profile.borrowed:
        return f"No verdict, since the curve is from another task. If it carries over: {design}."
    if plan.target is not None:
        return f"{_target(plan, plan.target)}: {design}."
    if plan.verdict == "undecided":
        return f"{'A safe choice' if plan.safe_to_stop else 'The best bet so far'}: {design}."
    if not choice.handoffs:
        return "Keep one agent." if plan.verdict == "single" else f"The best on average: {design}."
    if plan.verdict == "single":
        return f"One agent will do. A chain gains under half a point at its best: {design}."
    return f"Use a chain: {design}."


def _target(plan: Plan, target: Target) -> str:
    aim = f"{100 * target.rate:g}% {_measure(plan)}"
    return f"The cheapest way to {aim}" if target.reached else f"Nothing reaches {aim}. The nearest"


def _instruction(option: Option) -> str:
    policy = option.policy
    every = "after every step" if option.chunk == 1 else f"every {option.chunk:,} steps"
    when = f"once, after step {option.chunk:,}" if option.handoffs == 1 else every
    tokens = f"{policy.compact_at_tokens:,} tokens"
    when = f"{when} (at about {tokens})" if policy.chunk else f"at {tokens} (typically {every})"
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
        yield f"It {achieves}{rival}, and takes {_outlay(choice)} a job."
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


def _regret(plan: Plan) -> Iterator[str]:
    if (
        plan.regret is None
        or plan.profile.draws == 1
        or plan.target
        or any(map(plan.warns, ("too_weak", "no_handoff")))
    ):
        return
    expected, most = (f"{100 * (each or 0):.1f}" for each in (plan.regret.value, plan.regret.high))
    yield f"Against the best design, whichever that is, it loses about {expected} points, and at most {most}."
    if plan.safe_to_stop:
        yield "It is safe to stop measuring."


def _certainty(plan: Plan) -> Iterator[str]:
    gain, ahead = plan.gain, plan.chain_probability
    if gain is None or ahead is None or plan.profile.draws == 1 or not plan.single.fits:
        return
    by = "" if plan.goal.objective == "cost-per-success" else f": its gain is {points(gain)}"
    undecided = "Undecided: the" if plan.verdict == "undecided" else "The"
    yield f"{undecided} best chain is ahead with {probability(ahead)} probability{by}."
    if plan.tokens_to_settle and not (plan.warns("too_weak") or plan.safe_to_stop):
        yield f"About {amount(plan.tokens_to_settle)} more tokens would settle it."


def _regime(plan: Plan) -> Iterator[str]:
    """Regimes explain a verdict on reliability. One on value may turn on the price instead."""
    if plan.regime and (plan.goal.objective != "cost-per-success" or plan.regime.name == "window"):
        yield _REGIMES[plan.regime.name]


def _crossover_and_tax(plan: Plan) -> Iterator[str]:
    profile, crossover, tax = plan.profile, plan.crossover, plan.tax
    if crossover is not None and (plan.verdict != "undecided" or profile.draws == 1):
        load = profile.base_tokens + profile.step_tokens * (crossover.value - 1)
        guessed = ", by extrapolation" if profile.measured_loads and load > profile.measured_loads[1] else ""
        yield f"A chain first wins at {crossover_words(crossover)}{guessed}."
    if tax is not None and profile.draws > 1:
        like = f", like one more step that fails {-math.expm1(-tax.value):.1%} of the time"
        yield f"A handoff costs {nats(tax, ' nats')}{like if tax.value > 0.0005 else ''}."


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
    if cheaper is not None and plan.verdict != "chain" and not plan.profile.borrowed:
        margin = f"{plan.goal.margin:g} point{'' if plan.goal.margin == 1 else 's'}"
        design = "this chain" if cheaper.option.policy == plan.policy else describe(cheaper.option.policy)
        yield f"No worse than one agent, to within {margin}, and {_saved(cheaper.saving)} cheaper: {design}."
    if usual is not None and plan.choice.handoffs and usual.gain.value <= -0.0005:
        never = "" if usual.option.handoffs else " would never hand off here, and"
        lost = points(usual.gain, sign=-1).lstrip("+")
        yield f"Compacting at 85% of the window, the usual default,{never} would lose {lost}."


def _joint_advice(plan: Plan) -> str:
    """Where probes, or a budget for the job, changed the choice."""
    design = describe(plan.policy)
    if plan.warns("shared_failures"):
        return f"No k will do: the samples share failures. The least bad: {design}."
    if plan.warns("too_weak"):
        return f"No design considered is good enough for this job. The least bad: {design}."
    if plan.target is not None:
        return f"{_target(plan, plan.target)}: {design}."
    usd, tokens = plan.goal.job_usd, plan.goal.job_tokens
    budget = money(usd) if usd else tokens and f"{amount(tokens)} tokens"
    return f"For {budget} a job: {design}." if budget else f"The best of what was measured: {design}."


def _joint_outcome(plan: Plan) -> Iterator[str]:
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


def _rivals(plan: Plan) -> Iterator[str]:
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


def _floors(plan: Plan) -> Iterator[str]:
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


def _outlay(option: Option) -> str:
    return _tokens_and_money(option.prompt_tokens + option.output_tokens, option.usd)


def _tokens_and_money(tokens: float, usd: float | None) -> str:
    return f"{amount(tokens)} tokens" + (f" and {money(usd)}" if usd else "")


def _saving(option: Option, other: Option) -> str:
    ratio = option.cost / other.cost if other.cost else 1.0
    if 0.97 < ratio < 1.03:
        return "at about the same cost"
    fewer = other.prompt_tokens + other.output_tokens - option.prompt_tokens - option.output_tokens
    gap = _tokens_and_money(abs(fewer), option.usd and abs(other.cost - option.cost))
    # With a cache, fewer tokens can cost more.
    gap = gap if (fewer > 0) == (ratio < 1) else money(abs(other.cost - option.cost))
    return f"and {f'saves {_saved(1 - ratio)}' if ratio < 1 else f'costs {ratio - 1:.0%} more'}: {gap} a job"


def _saved(saving: float) -> str:
    return "over 99%" if saving > 0.99 else f"{saving:.0%}"


def _per_success(plan: Plan, option: Option) -> str:
    rate = plan.rate(option).value
    if rate < 1e-6:
        return "a million runs or more"
    return cost(option, rate * (plan.goal.depth if plan.goal.counts_steps else 1))


def ranking_blocks(ranking: PlanRanking) -> list[Block]:
    """One row a plan: its choice, beside its one agent."""
    headers = ["Source", "Verdict", "Choice, note", _measure(ranking.best).capitalize(), "One agent", "Cost"]
    rows = [
        [
            plan.label,
            plan.verdict,
            _short_name(plan.policy).replace("-token note", ""),
            rate_words(plan.rate(plan.choice), brief=True),
            share(plan.rate(plan.single).value),
            cost(plan.choice),
        ]
        for plan in ranking.plans
    ]
    basis = f"Each is planned for {counted(ranking.best.goal.depth, 'step')}. Cost is for one job."
    table = ResultTable(headers, rows, marked=ranking.plans.index(ranking.best), word_columns=3)
    if all(map(on_records, ranking.plans)):
        table, basis = records.models(ranking.plans, table.marked), "Each is at its own choice."
    return spaced(
        [Headline(_ranking_headline(ranking))],
        [table],
        [Aside(basis + " Brackets hold 95% intervals." * _measured(ranking)), *cautions(ranking.warnings)],
    )


def _ranking_headline(ranking: PlanRanking) -> str:
    best, ahead = ranking.best, ranking.best_probability
    if best.target and best.target.reached:
        claim = f"is the cheapest way to {100 * best.target.rate:g}% {_measure(best)}"
    elif best.goal.objective == "cost-per-success" and not best.target:
        claim = "is the best value"
    else:
        claim = f"has the highest {_measure(best)}"
    if ahead is not None and _measured(ranking):
        claim += f", with {probability(ahead)} probability"
    elif ahead == 0:
        claim += ", in a tie"
    simulated = "Simulated. " if any(plan.warns("simulated") for plan in ranking.plans) else ""
    return f"{simulated}{best.label} {claim}: {describe(best.policy)}."


def _measured(ranking: PlanRanking) -> bool:
    return any(plan.profile.draws > 1 for plan in ranking.plans)
