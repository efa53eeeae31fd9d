"""The first screen: a plan's recommendation, beside one agent and the usual default.

The planner answers here for each stop of its two controls, so the page computes nothing.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from handofftax.advice.goal import MAX_DEPTH
from handofftax.advice.planning.joint import on_records
from handofftax.advice.results import Advice, Option
from handofftax.core.blocks import Prose, ResultTable
from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate
from handofftax.core.policy import ONE_AGENT
from handofftax.reporting.numbers import amount, interval_words, money, share
from handofftax.reporting.words import advice as plan_words
from handofftax.reporting.words.policy import rule_name
from handofftax.reporting.words.reasons import reasons
from handofftax.reporting.words.tables import name_of, observed_words

_VERDICTS = {
    "chain": "A chain wins",
    "branches": "An agent for each branch wins",
    "single": "One agent is enough",
    "undecided": "No verdict yet",
    "safe": "Safe to stop",
    "too_weak": "Too weak for this job",
    "probed": "Chosen by probes",
    "cost": "By the bill alone",
    "replay": "By the bill and a replay",
    "none": "",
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
    """Its cost as a share of that of the most expensive row."""
    cost_words: str
    cost_detail: str


@dataclass(frozen=True, kw_only=True)
class Answer:
    headline: str
    verdict: str = "none"
    verdict_words: str = ""
    sentences: Sequence[str] = ()
    table: ResultTable | None = None
    """The changes to make, where there are several. The settings then stand beside it."""
    measure: str = ""
    cost_title: str = "Cost of one job"
    rivals: Sequence[ComparisonRow] = ()
    remark: str = ""
    warnings: Sequence[Caveat] = ()
    to_paste: Sequence[tuple[str, str]] = ()
    """Each setting's place, and its text."""
    command: str = ""
    purpose: str = "The same answer in a terminal"
    """What the command is for."""


def answer(plan: Advice, command: str) -> Answer:
    """Return the answer at the top of a page. `command` is the one that prints this plan."""
    opening = plan_words.opening(plan)
    headline, *sentences = (block.words for block in opening if isinstance(block, Prose))
    rivals, verdict = list(_rivals(plan)) if plan.measures_quality else [], _verdict(plan)
    top_cost = max((option.cost for _, option in rivals), default=0) or 1.0
    policy = ("The policy file", json.dumps(plan.policy.to_dict(), ensure_ascii=False))
    is_of_a_curve = plan.basis == "steps" and plan.fitted and not (on_records(plan) or plan.terms.is_todays)
    return Answer(
        headline=headline,
        verdict=verdict,
        verdict_words=_VERDICTS[verdict],
        sentences=[*sentences, *reasons(plan), *(each.message for each in plan.findings)],
        table=next((block for block in opening if isinstance(block, ResultTable)), None),
        measure=measure_words(plan),
        rivals=[comparison_row(plan, role, option, top_cost) for role, option in rivals],
        cost_title=f"Cost {'of ' if plan.terms.job.startswith('a ') else ''}{plan.terms.job}",
        remark=plan.single.approximate or _without_a_window(plan) if is_of_a_curve else "",
        warnings=[each for each in plan.warnings if not any(each.message in words for words in sentences)],
        to_paste=plan.details.to_paste(plan)
        or ([policy] if plan.measures_quality or plan.choice != plan.baseline else []),
        command=command,
    )


def measure_words(plan: Advice) -> str:
    return "Score, as a share of its range" if plan.terms.scores else plan.terms.column


def is_plain(option: Option) -> bool:
    """Return whether each step is one call: no vote, longer thinking, verifier or batch."""
    return rule_name(option.policy) == rule_name(ONE_AGENT)


def _verdict(plan: Advice) -> str:
    """Return the verdict to show. The plan's own verdict is about plain calls alone."""
    if not plan.measures_quality:
        return plan.basis
    if plan.warns("too_weak"):
        return "too_weak"
    if plan.best_chain is None and (plan.terms.is_todays or plan.fitted is None):
        return "none"
    if on_records(plan) or not is_plain(plan.choice):
        return "probed"
    if plan.verdict == "chain" and plan.policy.branches:
        return "branches"
    return "safe" if plan.verdict == "undecided" and plan.safe_to_stop else plan.verdict


def _rivals(plan: Advice) -> Iterator[tuple[str, Option]]:
    yield "Best bet" if _verdict(plan) in ("undecided", "too_weak") else "Recommended", plan.choice
    if plan.baseline.policy != plan.policy:
        yield "Today" if plan.terms.is_todays else plan.terms.baseline.capitalize(), plan.baseline
    yield from plan.details.rivals()
    if (
        plan.best_chain
        and plan.best_chain not in (plan.choice, plan.baseline)
        and not (is_plain(plan.choice) and plan.choice.handoffs and not plan.policy.branches)
    ):
        yield "Best chain" if is_plain(plan.choice) else "Best plain chain", plan.best_chain
    branches = plan.branches.option if plan.branches else None
    if branches and not plan.policy.branches:
        yield "With branches", branches
    shown = (plan.choice, plan.best_chain, branches)
    if (
        plan.cheaper
        and plan.verdict != "chain"
        and plan.cheaper.option.policy not in [each.policy for each in shown if each]
    ):
        yield "Cheaper, and no worse", plan.cheaper.option
    if plan.usual and plan.usual.option.handoffs:
        yield "Usual default", plan.usual.option


def _without_a_window(plan: Advice) -> str:
    if plan.window is not None or plan.best_chain is None or not is_plain(plan.choice):
        return ""
    return "To compare the usual default too, which compacts at 85% of the window, give --window."


def comparison_row(plan: Advice, role: str, option: Option, top_cost: float) -> ComparisonRow:
    jobs, design, alone = plan.terms.jobs, name_of(plan, option), option.policy == plan.baseline.policy
    rate, tokens = plan.rate(option), amount(jobs * (option.prompt_tokens + option.output_tokens))
    seen = observed_words(plan, option)
    if role == "One agent":
        design = f"its prompt grows to {amount(option.peak_load)} tokens" if option.peak_load else ""
    if design == role.lower():
        design = ""
    if alone and plan.usual and not plan.usual.option.handoffs:
        design += "; the usual default is the same here"
    return ComparisonRow(
        role=role,
        design=design,
        tone="orange"
        if alone
        else "grey"
        if role == "Usual default"
        else "teal"
        if option.policy.branches
        else "blue",
        rate=rate,
        rate_words=share(rate.value) if option.fits or rate.value else "0%",
        interval_words="; ".join(filter(None, (interval_words(rate), seen)))
        if option.fits
        else "over the window",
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
    """The answer at each depth and each size of step."""
    depth_title: str


def controls(plan: Advice, own: Answer, answer_for: Callable[[dict[str, int]], Answer]) -> Controls:
    """Return the page's controls.

    `own` is the plan's answer, and `answer_for` gives the one under other options.
    """
    own_depth = plan.branches.depth if plan.branches else plan.goal.depth
    own_step = round(plan.profile.step_tokens)
    fewer = bool(plan.profile.probes)  # each of their plans takes several times as long
    depths = Control.around(own_depth, 3 - fewer, least=2, most=MAX_DEPTH)
    steps = Control.around(own_step, 2 - fewer, least=1, most=_ROUND[-1])
    answers = {}
    for depth, step in product(depths.stops, steps.stops):
        # The measured step is no whole number, so its own stop leaves it alone.
        changes = {"depth": depth} if step == own_step else {"depth": depth, "step_tokens": step}
        changes |= {"width": plan.branches.width} if plan.branches else {}
        answers[depth, step] = own if (depth, step) == (own_depth, own_step) else answer_for(changes)
    return Controls(depths, steps, answers, "Branches of" if plan.branches else "A job of")
