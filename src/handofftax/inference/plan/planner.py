"""Forecast every design, choose one, and say how sure the choice is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.inference.plan import forecast, search
from handofftax.inference.plan.caveats import caveats
from handofftax.inference.plan.crossover import crossover
from handofftax.inference.plan.designs import Designs, beats, considered_handoffs, designs_for
from handofftax.inference.plan.goal import Goal
from handofftax.inference.plan.regime import regime
from handofftax.inference.plan.results import (
    Alternative,
    CurvePoint,
    Option,
    Plan,
    Target,
    Verdict,
    estimates,
)
from handofftax.inference.plan.settle import NEGLIGIBLE_GAIN, SURE, tokens_to_settle
from handofftax.inference.profile import CurveDraws, Floats, Profile

USUAL_THRESHOLD = 0.85
MOST_OPTIONS = 200
WORTHWHILE_SAVING = 0.1

_CURVE_POINTS = 16
_NOTHING_SPENT = Spent()


def make_plan(
    profile: Profile, goal: Goal, spent: Spent = _NOTHING_SPENT, label: str = "", *, brief: bool = False
) -> Plan:
    """`spent` is what the profile took to measure, and `label` names it among others.

    A `brief` plan is several times quicker: it has no options, curve, crossover or regime.
    """
    single = Designs.single(profile, goal)
    chains = search.chains(profile, goal)
    possible = [single, *chains] if single.bill.fits[0] else chains
    if not possible:
        raise BadInput(_why_nothing_fits(profile, goal), "window")
    choice, target = _choose(possible, goal)
    best = _best(chains, lambda designs: designs.merit) if chains else None
    plan = Plan(
        verdict="undecided" if _could_hand_off(profile, goal) else "single",
        choice=choice.options[0],
        single=single.options[0],
        options=(),
        curve=(),
        target=target,
        spent=spent,
        warnings=(),
        label=label,
        profile=profile,
        goal=goal,
    )
    if best is not None:
        plan = replace(_judge(plan, best, single), usual=_usual(choice, best))
    passed_over = target is not None or goal.objective == "cost-per-success"
    likeliest = _best(possible, lambda designs: designs.log_mean_rate) if passed_over else choice
    plan = replace(plan, warnings=caveats(plan, likeliest.options[0]))
    cheaper = None if plan.warns("too_weak") else _cheaper(single, chains, choice)
    plan = replace(plan, cheaper=_against(cheaper, single) if cheaper else None)
    if brief:
        return plan

    crossing = crossover(profile, goal, int(best.chunks[0]) if best else 1)
    exact = profile.draws == 1
    return replace(
        plan,
        options=_listed(single, chains, [design for design in (choice, best, cheaper) if design]),
        curve=_curve(profile, goal),
        crossover=crossing,
        regime=regime(best, wins=bool(plan.chain_probability), crosses=bool(crossing))
        if best and exact
        else None,
    )


def _could_hand_off(profile: Profile, goal: Goal) -> bool:
    """Whether a chain is wanted, and only its measurement is missing."""
    return min(goal.chunks or (1,)) < goal.depth and not considered_handoffs(profile, goal)


def _judge(plan: Plan, best: Designs, single: Designs) -> Plan:
    """Add the verdict on the best chain, with what it rests on."""
    profile, goal = plan.profile, plan.goal
    assert best.handoff is not None
    # For value, both are given what one agent's run costs, so that a gain is still in points.
    runs = single.bill.cost / best.bill.cost if goal.objective == "cost-per-success" else 1.0
    gain = best.rate * runs - single.rate
    ahead = float(beats(best.log_worth, single.log_worth).mean())
    verdict: Verdict = "undecided"
    borrowed = any(caveat.code == "borrowed" for caveat in profile.caveats)
    if not borrowed and ahead >= SURE:
        verdict = "chain"
    elif not borrowed and (gain < NEGLIGIBLE_GAIN).mean() >= SURE:
        verdict = "single"
    unsettled = verdict == "undecided" and not borrowed and plan.spent.tokens > 0
    return replace(
        plan,
        verdict=verdict,
        best_chain=best.options[0],
        gain=estimates(gain)[0],
        chain_probability=ahead,
        tax=estimates(forecast.tax(profile, goal.depth, best.chunks, best.handoff), median=True)[0],
        tokens_to_settle=tokens_to_settle(gain[:, 0], plan.spent.tokens) if unsettled else None,
    )


def _best(families: Sequence[Designs], score: Callable[[Designs], Floats]) -> Designs:
    """The design of highest score. Of equals, one agent comes first, and then the cheapest chain."""
    scores = [score(designs) for designs in families]
    top = max(float(own.max()) for own in scores)
    tied = [designs.only(~beats(top, own)) for designs, own in zip(families, scores, strict=True)]
    tied = [designs for designs in tied if len(designs.chunks)]
    if tied[0].handoff is None and not tied[0].goal.independent:
        return tied[0]
    cheapest = min(tied, key=lambda designs: float(designs.bill.cost.min()))
    return cheapest.only(cheapest.bill.cost.argmin())


def _cheapest(families: Sequence[Designs], allowed: Callable[[Designs], NDArray[np.bool_]]) -> Designs | None:
    kept = [designs.only(allowed(designs)) for designs in families]
    kept = [designs for designs in kept if len(designs.chunks)]
    return _best(kept, lambda designs: -np.log(designs.bill.cost)) if kept else None


def _choose(possible: Sequence[Designs], goal: Goal) -> tuple[Designs, Target | None]:
    rate = goal.target
    if rate is None:
        return _best(possible, lambda designs: designs.merit), None
    reaching = _cheapest(possible, lambda designs: designs.rate.mean(axis=0) >= rate)
    choice = reaching or _best(possible, lambda designs: designs.log_mean_rate)
    return choice, Target(rate=rate, reached=bool(reaching), probability=float((choice.rate >= rate).mean()))


def _cheaper(single: Designs, chains: Sequence[Designs], choice: Designs) -> Designs | None:
    """The cheapest chain that is surely within the margin of one agent, and on average of the choice."""
    margin = single.goal.margin / 100 + 1e-12

    def no_worse(designs: Designs) -> NDArray[np.bool_]:
        surely = (designs.rate >= single.rate - margin).mean(axis=0) >= SURE
        return np.asarray(surely & (designs.rate.mean(axis=0) >= choice.rate.mean() - margin))

    found = _cheapest(chains, no_worse) if single.bill.fits[0] else None
    return found if found and found.bill.cost[0] <= (1 - WORTHWHILE_SAVING) * single.bill.cost[0] else None


def _usual(choice: Designs, best: Designs) -> Alternative | None:
    """Compacting near the window, as frameworks do, with the same note as the best chain."""
    profile, goal = choice.profile, choice.goal
    window = goal.window or profile.window
    if window is None:
        return None
    threshold = max(1, int(USUAL_THRESHOLD * window))
    policy = structs.replace(best.options[0].policy, chunk=None, compact_at_tokens=threshold)
    usual = _against(designs_for(profile, policy, goal), choice)
    return structs.replace(usual, option=structs.replace(usual.option, policy=policy))


def _against(design: Designs, other: Designs) -> Alternative:
    saving = 1 - float(design.bill.cost[0] / other.bill.cost[0])
    return Alternative(option=design.options[0], gain=estimates(design.rate - other.rate)[0], saving=saving)


def _listed(single: Designs, chains: Sequence[Designs], wanted: Sequence[Designs]) -> tuple[Option, ...]:
    """Every design if they are few; else the wanted ones, and for each note its best and a spread."""
    room = (MOST_OPTIONS - 1 - len(wanted)) // max(len(chains), 1)
    few = sum(len(designs.chunks) for designs in chains) < MOST_OPTIONS
    listed: dict[Policy, Option] = {}
    for designs in chains if few or room else ():
        count = len(designs.chunks)
        if not few and count > room:
            dense = np.arange((room - 1) // 2)
            sparse = np.geomspace(len(dense) + 1, count, room // 2).round().astype(int) - 1
            designs = designs.only(np.unique([*dense, *sparse, designs.merit.argmax()]))
        listed |= {option.policy: option for option in designs.options}
    listed |= {design.options[0].policy: design.options[0] for design in wanted if design.handoff}
    in_order = sorted(listed.values(), key=lambda option: (option.policy.note_tokens, option.chunk))
    return (*in_order, *single.options)


def _curve(profile: Profile, goal: Goal) -> tuple[CurvePoint, ...]:
    """Over the loads that were measured, or those of the job where the curve is a formula."""
    job = profile.base_tokens + profile.step_tokens * np.array([1, goal.depth])
    low, high = profile.measured_loads or job
    loads = low + (high - low) * np.linspace(0, 1, _CURVE_POINTS) ** 1.5
    if profile.method == "paper" and isinstance(profile.curve, CurveDraws):
        loads = profile.curve.knots
    points = []
    for load in np.unique(loads.round()).tolist():
        at_load = replace(profile, base_tokens=load, step_tokens=0.0, by_step=None)
        points.append(CurvePoint(int(load), estimates(1 - forecast.step_accuracy(at_load, 1, 1, None))[0]))
    return tuple(points)


def _why_nothing_fits(profile: Profile, goal: Goal) -> str:
    window = goal.window or profile.window or 0
    room = f"No design considered fits the window of {window:,} tokens"
    first = profile.base_tokens + profile.step_tokens
    if first > window:
        return f"{room}: the first step alone takes {first:,.0f}."
    if not considered_handoffs(profile, goal):
        return f"{room}: one agent outgrows it, and no handoff is known. Measure one, or state a --tax."
    return f"{room}: a step takes {first:,.0f} before any note. Allow a smaller --chunk or a shorter note."
