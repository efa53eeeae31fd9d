"""Which design wins on jobs of other depths and widths."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from handofftax.advice.candidates import SURE, beats
from handofftax.advice.planning import branches, search
from handofftax.advice.planning.designs import Designs, considered_handoffs, thinned
from handofftax.advice.planning.what_if import widened
from handofftax.advice.profile import Profile
from handofftax.advice.results import Advice
from handofftax.reporting.charts import Axis, Chart, Dot, Dots
from handofftax.reporting.numbers import counted, share
from handofftax.reporting.page.parts import Section

_BRANCHES = "An agent for each branch"
_TONES = {"One agent": "orange", "A chain": "blue", _BRANCHES: "teal"}
_FACTORS = (0.25, 0.5, 1, 2, 4)
_DRAWS = 100
_CHUNKS = 12
_MOST_STEPS = 20_000
_MARGIN = 1.4


def width_section(plan: Advice) -> Section | None:
    if plan.branches is None:
        return None
    depths, widths = _around(plan.branches.depth, least=1), _around(plan.branches.width, least=2)
    profile, marks = thinned(plan.profile, _DRAWS), dict[tuple[str, bool], list[Dot]]()
    for depth, width in product(depths, widths):
        if depth * width > _MOST_STEPS or not (best := _best_of_each(plan, profile, depth, width)):
            continue
        winner = max(best, key=lambda name: best[name].merit[0])
        others = [each.log_worth for name, each in best.items() if name != winner]
        is_sure = all(beats(best[winner].log_worth, other).mean() >= SURE for other in others)
        rates = "; ".join(f"{name.lower()}, {share(float(each.rate.mean()))}" for name, each in best.items())
        tip = f"Width {width:,}, {counted(depth, 'step')} in each branch: {rates}"
        marks.setdefault((winner, is_sure), []).append(Dot((depth, width), tip=tip))
    if not marks:
        return None
    dots = [
        Dots(
            f"{name} {'wins' if is_sure else 'is ahead'}", _TONES[name], own, "large" if is_sure else "hollow"
        )
        for (name, is_sure), own in sorted(marks.items())
    ]
    x, y = _axis("Steps in each branch", depths), _axis("Branches", widths)
    count = sum(len(own) for (name, _), own in marks.items() if name == _BRANCHES)
    total = sum(map(len, marks.values()))
    return Section(
        name="width",
        title="Depth and width",
        finding=f"An agent for each branch is ahead on {count} of these {total} jobs.",
        explanation=[
            "Each dot is a job of independent branches and one step that merges them. Its shape is that of "
            "the best design, and it is filled where that design is 95% sure to beat the other two.",
            f"Your job has a width of {plan.branches.width:,}, with up to "
            f"{counted(plan.branches.depth, 'step')} in a branch. The other jobs are forecasts, which assume "
            "that a merge loses in proportion to the number of branches.",
        ],
        charts=[Chart(name="width", title="The best design, by depth and width", x=x, y=y, dots=dots)],
    )


def _best_of_each(plan: Advice, profile: Profile, depth: int, width: int) -> dict[str, Designs]:
    """Return the best design of each kind that fits the window, on a job of this shape."""
    assert plan.branches is not None
    is_own = (depth, width) == (plan.branches.depth, plan.branches.width)
    profile, goal = (plan.profile, plan.goal) if is_own else widened(profile, plan.goal, width, depth)
    ladder = np.geomspace(1, goal.depth - 1, _CHUNKS).round()
    chunks = np.unique([each for each in goal.chunks or ladder if each < goal.depth]).astype(np.int64)
    handoffs = considered_handoffs(profile, goal) if len(chunks) else []
    kinds: tuple[Sequence[Designs], ...] = (
        [search.single(profile, goal)],
        search.chains(profile, goal)
        if is_own
        else [Designs(profile, goal, chunks, each) for each in handoffs],
        branches.families(profile, goal),
    )
    best = {}
    for name, families in zip(_TONES, kinds, strict=True):
        if fitting := [designs for designs in families if designs.fits.any()]:
            family = max(fitting, key=lambda designs: designs.merit.max())
            best[name] = family.only(int(family.merit.argmax()))
    return best


def _around(own: int, least: int) -> list[int]:
    return sorted({max(round(own * factor), least) for factor in _FACTORS})


def _axis(title: str, values: list[int]) -> Axis:
    ticks = tuple((float(value), f"{value:,}") for value in values)
    return Axis(title, values[0] / _MARGIN, values[-1] * _MARGIN, ticks, log=True)
