"""The first screen: a plan's recommendation, beside one agent and the usual default.

The planner answers here for each stop of its two controls, so the page computes nothing.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from handofftax.advice.goal import MAX_DEPTH
from handofftax.advice.planning import Option, Plan
from handofftax.advice.planning.joint import on_records
from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate
from handofftax.core.policy import ONE_AGENT
from handofftax.report.blocks import Block, Headline, Paragraph
from handofftax.report.numbers import amount, interval_words, money, share
from handofftax.report.words import advice as plan_words
from handofftax.report.words import records
from handofftax.report.words.policy import describe, rule_name

_VERDICTS = {
    "chain": "A chain wins",
    "single": "One agent is enough",
    "undecided": "No verdict yet",
    "safe": "Safe to stop",
    "too_weak": "Too weak for this job",
    "probed": "Chosen by probes",
}
_ROUND = [multiple * 10**power for power in range(13) for multiple in (1, 2, 5)]
_NEAR = 1.2
"""A round number this close to the plan's own gives way to it."""


@dataclass(frozen=True, kw_only=True)
class ComparisonRow:
    """One row of the comparison."""

    role: str
    design: str
    tone: str
    rate: Estimate
    rate_words: str
    interval_words: str
    cost_share: float
    """Of the most expensive row's."""
    cost_words: str
    cost_detail: str


@dataclass(frozen=True, kw_only=True)
class Answer:
    headline: str
    verdict: str = "none"
    verdict_words: str = ""
    sentences: Sequence[str] = ()
    measure: str = ""
    cost_title: str = "Cost of one job"
    rivals: Sequence[ComparisonRow] = ()
    remark: str = ""
    warnings: Sequence[Caveat] = ()
    policy: str = ""
    policy_title: str = "The policy file"
    command: str = ""


def answer(plan: Plan, command: str) -> Answer:
    """`command` is the one that prints this plan."""
    return worded(plan, plan_words.opening(plan), _rivals(plan), command)


def worded(
    plan: Plan, opening: Sequence[Block], rivals: Iterator[tuple[str, Option]], command: str
) -> Answer:
    """`rivals` names the role of each option to compare. The first is the choice."""
    headline = next(each for each in opening if isinstance(each, Headline))
    reasons = [headline.grounds, *(each.words for each in opening if isinstance(each, Paragraph))]
    roles, options = zip(*rivals, strict=True)
    top_cost = max(option.cost for option in options) or 1.0
    rows = [_row(plan, *each, top_cost) for each in zip(roles, options, strict=True)]
    verdict = _verdict(plan)
    return Answer(
        headline=headline.words,
        verdict=verdict,
        verdict_words=_VERDICTS[verdict],
        sentences=[*filter(None, reasons)],
        measure=measure_words(plan),
        rivals=rows,
        cost_title="Cost of a thousand" if on_records(plan) else Answer.cost_title,
        remark="" if on_records(plan) else plan.single.approximate or _without_a_window(plan),
        warnings=plan.warnings,
        policy=json.dumps(plan.policy.to_dict(), ensure_ascii=False),
        command=command,
    )


def measure_words(plan: Plan) -> str:
    if on_records(plan):
        return "Records right"
    return "Share of steps right" if plan.goal.counts_steps else "Every step right"


def is_plain(option: Option) -> bool:
    """Whether each step is one call: no vote, longer thinking, verifier or batch."""
    return rule_name(option.policy) == rule_name(ONE_AGENT)


def _verdict(plan: Plan) -> str:
    """The plan's own verdict is about plain calls alone."""
    if plan.warns("too_weak"):
        return "too_weak"
    if on_records(plan) or not is_plain(plan.choice):
        return "probed"
    return "safe" if plan.verdict == "undecided" and plan.safe_to_stop else plan.verdict


def _rivals(plan: Plan) -> Iterator[tuple[str, Option]]:
    yield "Best bet" if _verdict(plan) in ("undecided", "too_weak") else "Recommended", plan.choice
    if on_records(plan):
        if (plain := records.plain_option(plan)) and plain.policy != plan.policy:
            yield "As it comes", plain
    elif plan.choice != plan.single:
        yield "One agent", plan.single
    if (
        plan.best_chain
        and plan.best_chain != plan.choice
        and not (is_plain(plan.choice) and plan.choice.handoffs)
    ):
        yield "Best chain" if is_plain(plan.choice) else "Best plain chain", plan.best_chain
    if plan.cheaper and plan.verdict != "chain" and plan.cheaper.option not in (plan.choice, plan.best_chain):
        yield "Cheaper, and no worse", plan.cheaper.option
    if plan.usual and plan.usual.option.handoffs:
        yield "Usual default", plan.usual.option


def _without_a_window(plan: Plan) -> str:
    if plan.window is not None or plan.best_chain is None or not is_plain(plan.choice):
        return ""
    return "To compare the usual default too, which compacts at 85% of the window, give --window."


def _row(plan: Plan, role: str, option: Option, top_cost: float) -> ComparisonRow:
    jobs = records.RECORDS / plan.goal.depth if on_records(plan) else 1
    rate, tokens = plan.rate(option), amount(jobs * (option.prompt_tokens + option.output_tokens))
    alone = option == plan.single or role == "As it comes"
    design = (records.way if on_records(plan) else describe)(option.policy)
    if role == "One agent":
        design = f"its prompt grows to {amount(option.peak_load)} tokens" if option.peak_load else ""
    if alone and plan.usual and not plan.usual.option.handoffs:
        design += "; the usual default is the same here"
    return ComparisonRow(
        role=role,
        design=design,
        tone="orange" if alone else "grey" if role == "Usual default" else "blue",
        rate=rate,
        rate_words=share(rate.value) if option.fits or rate.value else "0%",
        interval_words=interval_words(rate) if option.fits else "over the window",
        cost_share=option.cost / top_cost,
        cost_words=money(jobs * option.usd) if option.usd else tokens,
        cost_detail=f"{tokens} tokens" if option.usd else "tokens",
    )


@dataclass(frozen=True)
class Control:
    stops: Sequence[int]
    start: int
    """The place of the plan's own value among the stops."""

    @classmethod
    def around(cls, own: int, each_way: int, least: int, most: int) -> Control:
        lower = [stop for stop in _ROUND if least <= stop <= own / _NEAR][-each_way:]
        higher = [stop for stop in _ROUND if own * _NEAR <= stop <= most][:each_way]
        return cls([*lower, own, *higher], len(lower))


@dataclass(frozen=True)
class Controls:
    depth: Control
    step_tokens: Control
    answers: dict[tuple[int, int], Answer]
    """By depth and tokens per step."""


def controls(plan: Plan, own: Answer, answer_for: Callable[[dict[str, int]], Answer]) -> Controls:
    """`own` is the plan's answer, and `answer_for` gives the one under other options."""
    own_depth, own_step = plan.goal.depth, round(plan.profile.step_tokens)
    fewer = bool(plan.profile.probes)  # each of their plans takes several times as long
    depths = Control.around(own_depth, 3 - fewer, least=2, most=MAX_DEPTH)
    steps = Control.around(own_step, 2 - fewer, least=1, most=_ROUND[-1])
    answers = {}
    for depth, step in product(depths.stops, steps.stops):
        # The measured step is no whole number, so its own stop leaves it alone.
        changes = {"depth": depth} if step == own_step else {"depth": depth, "step_tokens": step}
        answers[depth, step] = own if (depth, step) == (own_depth, own_step) else answer_for(changes)
    return Controls(depths, steps, answers)
