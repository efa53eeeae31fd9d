"""The regime map of Section 8.3, with a study's draws on it."""

import math

import numpy as np

from handofftax.advice.planning import success as forecast
from handofftax.advice.planning.designs import considered_handoffs, steps_within
from handofftax.advice.profile import Floats, HandoffCost, Profile
from handofftax.advice.results import Advice
from handofftax.reporting.charts import Axis, Chart, Dot, Dots, Label, Line, Zone, logarithmic
from handofftax.reporting.numbers import counted
from handofftax.reporting.page.parts import Section

_CONTOURS = (5, 20, 100, 1000)
_DOTS = 120
_STEPS_SAMPLED = 200


def regime_section(plan: Advice) -> Section | None:
    best, profile, depth = plan.best_chain, plan.profile, plan.goal.depth
    if best is None or profile.step_tokens <= 0:
        return None
    handoffs = considered_handoffs(profile, plan.goal)
    handoff = next(each for each in handoffs if each.note_tokens == best.policy.note_tokens)
    reach = min(depth, steps_within(profile, plan.window)) if plan.window else depth
    slopes = attention_tax(profile, max(reach, 2))
    taxes = np.broadcast_to(forecast.tax(profile, depth, best.chunk, handoff)[:, 0], slopes.shape)
    middle = float(np.median(slopes)), float(np.median(taxes))
    x = _axis("Attention tax: nats more at each step", 1e-6, 1e-1, middle[0])
    y = _axis("Handoff tax, in nats", 1e-3, 10, middle[1])

    def border(steps: int) -> list[tuple[float, float]]:
        ratio = break_even_ratio(profile, handoff, steps)
        return [(slope, slope * ratio) for slope in (x.low, x.high)] if ratio > 0 else []

    # A chain that cannot win at this depth has its border below the map.
    ours = border(depth) or [(x.low, y.low), (x.high, y.low)]
    top, bottom = max(y.high, ours[1][1]), min(y.low, ours[0][1])
    zones = [
        Zone("One agent wins", "orange", [*ours, (x.high, top), (x.low, top)]),
        Zone(
            f"A chain wins, at {counted(depth, 'step')}", "blue", [*ours, (x.high, bottom), (x.low, bottom)]
        ),
    ]
    lines, labels = [], []
    for steps in _CONTOURS:
        if points := _inside(border(steps), x, y):
            lines.append(Line("", "grey", points, dashed=True))
            labels.append(Label(_along(points, 0.78), f"{steps:,} steps", "grey", "middle"))
    picked = np.linspace(0, len(slopes) - 1, min(_DOTS, len(slopes))).astype(int)
    cloud = [Dot(point) for point in zip(slopes[picked].tolist(), taxes[picked].tolist(), strict=True)]
    tip = f"Attention tax {middle[0]:.2g}, handoff tax {middle[1]:.2g}"
    dots = [Dots("", "ink", cloud, "cloud"), Dots("This study", "ink", [Dot(middle, tip=tip)], "large")]
    title = "Who wins, by the two taxes"
    return Section(
        name="regime",
        title="Regime",
        finding=_finding(plan, *middle, break_even_ratio(profile, handoff, depth)),
        explanation=[
            "To the right, each step makes the later ones harder. Upwards, handoffs lose more. Dashed lines "
            "mark where a chain first wins at that many steps.",
            "The map is a sketch: a straight curve, no window, and every step must be right. The advice "
            "takes no such shortcuts. Small dots are plausible values; those off the map lie on its edge.",
        ],
        charts=[
            Chart(name="regime", title=title, x=x, y=y, zones=zones, lines=lines, dots=dots, labels=labels)
        ],
    )


def attention_tax(profile: Profile, depth: int) -> Floats:
    """Return draws of the nats that each step adds to the next, on a straight curve with the same total."""
    profile = profile.before_errors or profile
    steps = np.linspace(1, depth, min(depth, _STEPS_SAMPLED))
    losses = np.atleast_2d(profile.curve(profile.base_tokens + profile.step_tokens * steps))
    slopes = profile.scored_share * (losses - losses[:, :1]).mean(axis=1) / ((depth - 1) / 2)
    return np.broadcast_to(slopes, profile.draws)


def break_even_ratio(profile: Profile, handoff: HandoffCost, depth: int) -> float:
    """Return the handoff tax at which a chain ties on a straight curve, divided by the attention tax.

    The first chain to win has one handoff. After step m it takes m steps, less the note, off each later load.
    """
    note = handoff.added_tokens / profile.step_tokens
    middle = (depth + note) / 2
    splits = {min(max(split, 1), depth - 1) for split in (math.floor(middle), math.ceil(middle))}
    return max((depth - split) * (split - note) for split in splits)


def _finding(plan: Advice, slope: float, tax: float, ratio: float) -> str:
    if slope <= 0:
        return "Over this job's loads the curve does not rise, so a handoff buys no attention back."
    if tax <= 0:
        return "The curve rises and a handoff costs nothing, which is where chains win soonest."
    aim = "for getting every step right" if plan.goal.objective != "success" else "at this depth"
    winner = "a chain" if tax < slope * ratio else "one agent"
    tie = f" They tie at a tax of {slope * ratio:.2g}." if 1e-4 < slope * ratio < 99 else ""
    return f"This study lies where {winner} wins, {aim}.{tie}"


def _axis(title: str, low: float, high: float, middle: float) -> Axis:
    """Return an axis that is the same for most studies, so that two maps can be compared."""
    held = (
        [10.0 ** rounded(math.log10(middle)) for rounded in (math.floor, math.ceil)] if middle > 1e-9 else []
    )
    return logarithmic(title, [low, high, *held])


def _inside(border: list[tuple[float, float]], x: Axis, y: Axis) -> list[tuple[float, float]]:
    """Return the part of a border that lies on the map."""
    if not border:
        return []
    ratio = border[0][1] / border[0][0]
    first, last = max(x.low, y.low / ratio), min(x.high, y.high / ratio)
    return [(slope, slope * ratio) for slope in (first, last)] if first < last else []


def _along(points: list[tuple[float, float]], share: float) -> tuple[float, float]:
    (x0, y0), (x1, y1) = points
    return x0 * (x1 / x0) ** share, y0 * (y1 / y0) ** share
