"""What each design gets and costs: against its chunk size, and its tax against its note's length."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from handofftax.advice.planning import success as forecast
from handofftax.advice.planning.designs import considered_handoffs
from handofftax.advice.profile import HandoffCost
from handofftax.advice.results import Advice, Option, estimates
from handofftax.core.estimates import Estimate
from handofftax.reporting import charts
from handofftax.reporting.charts import Axis, Chart, Dot, Dots, Line, Marker, linear, logarithmic, tone
from handofftax.reporting.numbers import cost, counted, nats, rate_words
from handofftax.reporting.page.answer import is_plain, measure_words
from handofftax.reporting.page.designs import observed_dot
from handofftax.reporting.page.parts import Section, extent, listing
from handofftax.reporting.words.policy import describe
from handofftax.reporting.words.reasons import what_a_handoff_costs

_AS_GOOD = 0.01


def chunk_section(plan: Advice) -> Section | None:
    best = plan.best_chain
    if best is None:
        return None
    chains = [
        option
        for option in plan.options
        if option.handoffs and is_plain(option) and not option.policy.branches
    ]
    chains += [best] if best not in chains else []
    sizes = sorted({option.policy.note_tokens for option in chains} - {best.policy.note_tokens})
    families = [
        sorted((option for option in chains if option.policy.note_tokens == size), key=lambda own: own.chunk)
        for size in (best.policy.note_tokens, *sizes)
    ]
    x = logarithmic("Steps per agent", [1, max(plan.goal.depth, 2)])
    x = replace(x, ticks=tuple(tick for tick in x.ticks if float(tick[0]).is_integer()))
    options = [*chains, *([plan.single] if plan.single.fits else [])]
    observed = [dot for option in options for dot in observed_dot(plan, option.chunk, option)]
    rates = [
        *extent([plan.rate(option) for option in (plan.single, *families[0])]),
        *(plan.rate(option).value for option in chains),
        *(dot.at[1] for dot in observed),
    ]
    rate_axis = charts.share_axis(measure_words(plan), rates, near_one=True)

    def bill(option: Option) -> Estimate:
        return Estimate(option.cost, None, None)

    success = _chart(plan, "chunk-success", measure_words(plan), (x, rate_axis), families, plan.rate)
    if observed:
        success = replace(success, dots=[*success.dots, Dots("Observed", "ink", observed, "hollow")])
    return Section(
        name="chunks",
        title="How often to hand off",
        finding=_near_the_best(plan, families[0]),
        explanation=[
            "Short chunks pay for many handoffs, and long ones work in a crowded context. Each point is a "
            f"whole job of {counted(plan.goal.depth, 'step')}, its notes included.",
            "The lines are uneven where a size leaves a short last chunk.",
            *(["These chains decide each step by one plain call."] if not is_plain(plan.choice) else []),
        ],
        charts=[
            success,
            _chart(plan, "chunk-cost", "Cost of one job", (x, _cost_axis(options)), families, bill),
        ],
    )


def _cost_axis(options: Sequence[Option]) -> Axis:
    costs = [option.cost for option in options]
    return linear("Dollars", costs, _dollars) if options[0].usd else linear("Tokens in and out", costs)


def _chart(
    plan: Advice,
    name: str,
    title: str,
    axes: tuple[Axis, Axis],
    families: Sequence[Sequence[Option]],
    height: Callable[[Option], Estimate],
) -> Chart:
    """Draw the designs by chunk size. The first family holds the best chain, and alone has a band."""

    def tip(option: Option) -> str:
        return f"{describe(option.policy)}: {rate_words(plan.rate(option))}, {cost(option)}"

    (x, y), best, single = axes, plan.best_chain, plan.single
    assert best is not None
    lines, dots = [], []
    for number, family in enumerate(families):
        note = _note_words(family[0].policy.note_tokens)
        if plan.goal.chunks or len(family) == 1:
            dots.append(Dots(note, tone(number), [Dot.upright(o.chunk, height(o), tip(o)) for o in family]))
            continue
        heights = [height(o) if number == 0 else Estimate(height(o).value, None, None) for o in family]
        tips = [tip(option) for option in family]
        lines.append(Line.through(note, tone(number), [o.chunk for o in family], heights, tips))
    if single.fits:
        level = height(single)
        lines.append(Line.level("One agent", "orange", x, level.value, tip(single).partition(": ")[2]))
        dots.append(Dots("", "orange", [Dot.upright(single.chunk, level)]))
    dots.append(Dots("", "blue", [Dot((best.chunk, height(best).value))]))
    rules = [Marker(best.chunk, f"best chain: {best.chunk:,}")]
    return Chart(
        name=name, title=f"{title}, against chunk size", x=x, y=y, lines=lines, dots=dots, rules=rules
    )


def _near_the_best(plan: Advice, family: Sequence[Option]) -> str:
    """Describe the unbroken run of sizes around the best one."""
    best = plan.best_chain
    assert best is not None
    floor = plan.rate(best).value - _AS_GOOD
    worse = [option.chunk for option in family if plan.rate(option).value < floor]
    below = max((chunk for chunk in worse if chunk < best.chunk), default=0)
    above = min((chunk for chunk in worse if chunk > best.chunk), default=math.inf)
    near = [option.chunk for option in family if below < option.chunk < above]
    words = f"The best chain gives each agent {counted(best.chunk, 'step')}."
    if len(near) < 2 or plan.goal.objective == "cost-per-success" or plan.warns("too_weak"):
        return words
    return f"{words} Sizes from {near[0]:,} to {near[-1]:,} are within a point of it."


def tax_section(plan: Advice) -> Section | None:
    best = plan.best_chain
    handoffs = considered_handoffs(plan.profile, plan.goal)
    if best is None or plan.tax is None or plan.warns("no_tax") or plan.warns("stated_tax"):
        return None
    taxes = [
        estimates(forecast.tax(plan.profile, plan.goal.depth, best.chunk, handoff), median=True)[0]
        for handoff in handoffs
    ]
    if not any(extent(taxes)):
        return None
    x = linear("Nats lost at each handoff", extent(taxes))
    others = iter(range(1, len(handoffs)))
    entries = []
    for handoff, tax in zip(handoffs, taxes, strict=True):
        colour = tone(0 if handoff.note_tokens == best.policy.note_tokens else next(others))
        entries.append((_written(handoff), colour, tax, nats(tax)))
    return Section(
        name="tax",
        title="Handoff tax",
        finding=what_a_handoff_costs(plan.tax),
        explanation=[
            "The tax is what a fresh agent loses by starting from a note in place of the history, here "
            f"after chunks of {counted(best.chunk, 'step')}. It is measured in nats, which add up along a "
            "job. A loss of 0.01 nats is about one failure in a hundred, and a loss below zero is a gain.",
            *_other_lengths(plan, best),
        ],
        charts=[listing("tax", "Handoff tax, against note length", x, entries)],
    )


def _other_lengths(plan: Advice, best: Option) -> list[str]:
    """Suggest measuring notes of half and twice the length, as far as a handoff would still shed anything."""
    own, history = best.policy.note_tokens, best.chunk * plan.profile.step_tokens
    lengths = [size for size in (own // 2, own, 2 * own) if size == own or 0 < size < history]
    if len(plan.profile.handoffs) > 1 or not plan.spent.calls or len(lengths) < 2:
        return []
    return [f"To compare other lengths, measure with --note-tokens {','.join(map(str, lengths))}."]


def _note_words(note_tokens: int) -> str:
    return f"{note_tokens:,}-token note" if note_tokens else "No note"


def _written(handoff: HandoffCost) -> str:
    if not handoff.note_tokens:
        return "No note"
    return f"A note of up to {handoff.note_tokens:,} tokens, which took {handoff.note_tokens_produced:,.0f}"


def _dollars(usd: float) -> str:
    if usd.is_integer():
        return f"${charts.short(usd)}"
    return f"${usd:.2f}" if round(usd, 2) == usd else f"${usd:.10f}".rstrip("0")
