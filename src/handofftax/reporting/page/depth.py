"""Success against depth, with the crossover."""

import numpy as np

from handofftax.advice.candidates import NEVER
from handofftax.advice.planning.designs import Designs, considered_handoffs, steps_within
from handofftax.advice.profile import Floats, Ints
from handofftax.advice.results import Advice, estimates
from handofftax.core.estimates import Estimate
from handofftax.reporting.charts import Chart, Dot, Dots, Line, Marker, linear, logarithmic, share_axis
from handofftax.reporting.numbers import counted, crossover_words, rate_words
from handofftax.reporting.page.answer import measure_words
from handofftax.reporting.page.designs import observed_dot
from handofftax.reporting.page.parts import Section, extent

_DEPTHS = 28
_CHUNKS = 14
_LONGEST_LINEAR = 1000


def depth_section(plan: Advice) -> Section:
    crossover, own = plan.crossover, plan.goal.depth
    reach = 2 * own if crossover is None else max(2 * own, min(1.5 * crossover.value, 10 * own))
    x = linear("Steps in the job", [max(reach, 5)], whole=True)
    if reach > _LONGEST_LINEAR:
        x = logarithmic(x.title, [1, reach])
    depths = _depths(plan, int(x.high))
    single = estimates(Designs.single(plan.profile, plan.goal, depths).rate)
    series = [("One agent", "orange", single, plan.single)]
    if plan.best_chain is not None:
        series.append(("Best chain", "blue", best_chains(plan, depths), plan.best_chain))
    observed = [dot for *_, option in series for dot in observed_dot(plan, own, option)]
    heights = extent([rate for _, _, rates, _ in series for rate in rates])
    y = share_axis(measure_words(plan), [*heights, *(dot.at[1] for dot in observed)], near_one=True)
    lines, dots = [], [Dots("Observed", "ink", observed, "hollow")] if observed else []
    for name, tone, rates, option in series:
        at = depths[len(depths) - len(rates) :].tolist()
        tips = [
            f"{name}, {counted(n, 'step')}: {rate_words(rate)}" for n, rate in zip(at, rates, strict=True)
        ]
        lines.append(Line.through(name, tone, at, rates, tips))
        dots.append(
            Dots("", tone, [Dot((own, plan.rate(option).value), tip=f"This job: {tips[at.index(own)]}")])
        )
    rules = []
    if crossover is not None and crossover.value <= x.high:
        rules.append(Marker(crossover.value, f"crossover: {counted(crossover.value, 'step')}"))
        spread = Estimate(crossover.value, crossover.low, crossover.high or x.high)
        dots.append(Dots("", "grey", [Dot.level(spread, y.high, _finding(plan))]))
    title = f"{measure_words(plan)}, against depth"
    return Section(
        name="depth",
        title="Longer and shorter jobs",
        finding=_finding(plan),
        explanation=[
            f"Forecasts for jobs of other lengths, at {plan.profile.step_tokens:,.0f} tokens a step. Dots "
            f"mark this job's {counted(own, 'step')}, and bands hold 95%."
            + (" The chain hands off as often as is best at each depth." if plan.best_chain else ""),
            *_beyond(plan, int(x.high)),
        ],
        charts=[Chart(name="depth", title=title, x=x, y=y, lines=lines, dots=dots, rules=rules)],
    )


def best_chains(plan: Advice, depths: Ints) -> list[Estimate]:
    """Return the rate of the best chain at each of `depths` that is long enough for one."""
    profile, goal = plan.profile, plan.goal
    assert plan.best_chain is not None
    depths = depths[depths > min(goal.chunks or (1,))]
    if goal.chunks:
        chunks = np.tile(goal.chunks, (len(depths), 1))
    else:
        spread = np.geomspace(1, np.maximum(depths - 1, 1), _CHUNKS, axis=1).round()
        chunks = np.column_stack([spread, np.full(len(depths), plan.best_chain.chunk), np.ceil(depths / 2)])
    at, sizes = np.repeat(depths, chunks.shape[1]), chunks.ravel().astype(np.int64)
    merits: list[Floats] = []
    rates: list[Floats] = []
    for handoff in considered_handoffs(profile, goal):
        designs = Designs(profile, goal, sizes, handoff, at)
        merit = np.where(sizes < at, designs.merit, 2 * NEVER).reshape(chunks.shape)
        merits.append(merit.max(axis=1))
        rates.append(designs.rate[:, merit.argmax(axis=1) + np.arange(len(depths)) * chunks.shape[1]])
    return estimates(np.stack(rates)[np.argmax(merits, axis=0), :, np.arange(len(depths))].T)


def _depths(plan: Advice, deepest: int) -> Ints:
    """Return the depths to draw: closer together at the start, where lines bend, and around the window."""
    marked = [plan.goal.depth, *([plan.crossover.value] if plan.crossover else [])]
    if plan.window:
        last = steps_within(plan.profile, plan.window)
        marked += [last, last + 1]
    spread = 1 + (deepest - 1) * np.linspace(0, 1, _DEPTHS) ** 1.6
    if deepest > _LONGEST_LINEAR:
        spread = np.geomspace(1, deepest, 2 * _DEPTHS)
    every = np.union1d(spread.round(), marked).astype(np.int64)
    return every[(every >= 1) & (every <= deepest)]


def _finding(plan: Advice) -> str:
    crossover = plan.crossover
    beat = "gives better value than" if plan.goal.objective == "cost-per-success" else "beats"
    if plan.best_chain is None:
        return "No chain was considered for this job."
    if crossover is None:
        return f"Most likely, no chain {beat} one agent at any of these depths."
    lead = "The best guess: a" if plan.verdict == "undecided" else "A"
    return f"{lead} chain first {beat} one agent at {crossover_words(crossover)}."


def _beyond(plan: Advice, deepest: int) -> list[str]:
    """Say where one agent's line stops resting on measurements."""
    profile = plan.profile
    fits = steps_within(profile, plan.window) if plan.window else deepest
    measured = steps_within(profile, profile.measured_loads[1]) if profile.measured_loads else deepest
    words = (
        [f"Past step {measured:,}, one agent's load is above any measured."]
        if measured < min(fits, deepest)
        else []
    )
    words += [f"One agent meets the window after step {fits:,}."] if fits < deepest else []
    return [" ".join(words)] if words else []
