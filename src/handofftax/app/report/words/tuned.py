"""A tuned plan in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from handofftax.app.report.blocks import Aside, Block, Headline, Paragraph, ResultTable, cautions, spaced
from handofftax.app.report.numbers import amount, money, percent, spending
from handofftax.app.report.words.policy import describe

if TYPE_CHECKING:
    from handofftax.inference.plan import Option
    from handofftax.inference.plan.results import Alternative
    from handofftax.jobs.tune import TunedPlan

_MOST_ROWS = 16


def blocks(plan: TunedPlan) -> list[Block]:
    return spaced(opening(plan), [policies(plan)], [Aside(basis(plan)), *cautions(plan.warnings)])


def opening(plan: TunedPlan) -> list[Block]:
    reasons = filter(None, (_verdict(plan), _cheaper(plan), _extra_steps(plan)))
    return [_headline(plan), *map(Paragraph, reasons)]


def basis(plan: TunedPlan) -> str:
    return (
        f"From {plan.episodes:,} runs on {plan.cases:,} cases. Success pools all runs through the fitted "
        f"curve and tax; Reached counts the runs that handed off. Spent: {spending(plan.spent)}."
    )


def policies(plan: TunedPlan) -> ResultTable:
    best = sorted(plan.options, key=lambda option: -option.success.value)[:_MOST_ROWS]
    shown = [option for option in plan.options if option in (*best, plan.choice, plan.baseline)]
    headers = [
        "Policy",
        "Success, %",
        "Runs",
        "Reached",
        "Steps",
        "Tokens" if plan.choice.usd is None else "Cost",
    ]
    scored = any(option.score is not None for option in shown)
    rows = [
        [
            _name(option),
            percent(option.success).replace("%", ""),
            f"{option.episodes:,}",
            f"{option.reached:,}" if option.policy.hands_off else "",
            f"{option.steps:.1f}",
            amount(option.prompt_tokens + option.output_tokens) if option.usd is None else money(option.usd),
            *["" if option.score is None else f"{option.score:.3g}"] * scored,
        ]
        for option in shown
    ]
    marked = shown.index(plan.choice) if plan.choice in shown else None
    return ResultTable(headers + ["Score"] * scored, rows, marked, pointer=True)


def _name(option: Option) -> str:
    writer = option.policy.note_model
    return describe(option.policy) + (f" by {writer}" if writer else "")


def _difference(other: Alternative) -> str:
    gain, saving = other.gain, other.saving
    return (
        f"{100 * gain.value:+.1f} points of success (95%: {100 * (gain.low or 0):+.1f} to "
        f"{100 * (gain.high or 0):+.1f}), at {abs(saving):.0%} {'less' if saving >= 0 else 'more'} cost"
    )


def _headline(plan: TunedPlan) -> Headline:
    baseline = _name(plan.baseline)
    if plan.choice == plan.baseline and plan.margin is not None:
        return Headline(
            f'Keep "{baseline}": no cheaper policy is yet shown to be within {plan.margin:g} points of it.'
        )
    if plan.choice == plan.baseline:
        return Headline(f'Keep "{baseline}": no policy tried did better.')
    why = "Best on the evidence" if plan.margin is None else f"Cheapest within {plan.margin:g} points"
    return Headline(
        f"{why}: {_name(plan.choice)}.", f'Against "{baseline}", {_difference(plan.against_baseline)}.'
    )


def _verdict(plan: TunedPlan) -> str | None:
    if plan.verdict == "chain":
        return "Handing off beats one agent, with at least 95% probability."
    if plan.verdict == "single":
        return "With 95% probability, handing off gains under half a point over one agent."
    if plan.best_chain is None:
        return None
    words = f"These runs can detect a difference of about {100 * plan.detectable:.0f} points."
    if not plan.tokens_to_settle:
        return words
    runs = plan.episodes * plan.tokens_to_settle / plan.spent.tokens
    more = f"About {float(f'{runs:.2g}'):,.0f} more runs might settle it."
    return f"Against one agent it is undecided. {words} {more}"


def _cheaper(plan: TunedPlan) -> str | None:
    if plan.cheaper is None or plan.cheaper.option == plan.choice:
        return None
    within = f"Cheapest within {plan.goal.margin:g} points of the baseline"
    return f"{within}: {_name(plan.cheaper.option)}, with {_difference(plan.cheaper)}."


def _extra_steps(plan: TunedPlan) -> str | None:
    if (steps := plan.extra_steps) is None:
        return None
    interval = f"95%: {steps.low:+.1f} to {steps.high:+.1f}"
    return f"Each handoff changes a run's length by {steps.value:+.1f} steps ({interval})."
