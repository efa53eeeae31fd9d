"""The forecast of one agent and every chain on a curve, and the verdict between them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from msgspec import structs

from handofftax.advice.candidates import Candidates, ChainLead
from handofftax.advice.choose import Forecast
from handofftax.advice.goal import Goal
from handofftax.advice.planning import search
from handofftax.advice.planning import success as forecast
from handofftax.advice.planning import whole_runs as evidence
from handofftax.advice.planning.caveats import caveats, is_hopeless
from handofftax.advice.planning.crossover import crossover, regime
from handofftax.advice.planning.designs import Designs, considered_handoffs
from handofftax.advice.planning.thresholds import SLACK, ThresholdDesigns
from handofftax.advice.planning.what_if import designs_for
from handofftax.advice.profile import CurveDraws, Profile
from handofftax.advice.results import (
    Advice,
    Alternative,
    CurvePoint,
    Option,
    Verdict,
    WorkWording,
    estimates,
)
from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy

USUAL_THRESHOLD = 0.85
MOST_OPTIONS = 200
WORTHWHILE_SAVING = 0.1
USUAL_MARGIN = 1.0
"""The points that a cheaper design may lose and still count as no worse, where no margin was given."""

_CURVE_POINTS = 16
_NEARLY_ALWAYS = 0.9
_FAR_BEYOND = 2.0


def forecast_of(profile: Profile, goal: Goal, spent: Spent, label: str, *, brief: bool) -> Forecast:
    """Forecast chunks and notes alone. `joint.forecast_of` adds the rules that probes measured."""
    single, chains = search.single(profile, goal), search.chains(profile, goal)
    if not (chains or single.fits[0]):
        raise BadInput(_why_nothing_fits(profile, goal), "window")
    places = [(designs, column) for designs in (single, *chains) for column in range(len(designs.chunks))]
    candidates, is_chain = _candidates([single, *chains]), np.arange(len(places)) > 0
    fitting = is_chain | single.fits[0]

    @cache
    def design(place: int) -> Designs:
        designs, column = places[place]
        return designs.only(column)

    best, lead, no_gain = None, None, False
    if chains:
        best, lead = (
            design(candidates.best(is_chain)),
            candidates.lead(candidates.best(is_chain), 0, is_chain),
        )
        # One agent that meets the window loses, however many steps it gets right first.
        lead = lead if single.fits[0] else replace(lead, probability=1.0)
        # A chain is not worth its trouble for a gain that is negligible, or that no run could show.
        no_gain = lead.verdict() == "single" or evidence.tells_nothing(profile, goal)

    def has_run_whole(chosen: int) -> bool:
        if (runs := evidence.of_this_job(profile, goal)) is None:
            return False
        families = [single, *chains] if single.fits[0] else chains
        worth = candidates.worth(chosen).mean(axis=0)[fitting]
        return not evidence.missing_runs(runs, families, worth, int(fitting[:chosen].sum()))

    def explain(plan: Advice, chosen: int) -> Advice:
        choice, cheaper = design(chosen), None
        verdict: Verdict = "undecided" if profile.borrowed or _could_hand_off(profile, goal) else "single"
        plan = replace(plan, verdict=verdict, fitted=profile)
        if profile.method != "exact" and not has_run_whole(chosen):
            plan = replace(plan, regret=None)
        if best and lead:
            plan = replace(_judged(plan, best, lead), usual=_usual(choice, best))
        likeliest = design(candidates.likeliest(fitting)).options[0]
        plan = replace(plan, warnings=(*caveats(plan, likeliest), *plan.warnings))
        if single.fits[0] and not is_hopeless(plan, likeliest):
            worthwhile = is_chain & (candidates.cost <= (1 - WORTHWHILE_SAVING) * candidates.cost[0])
            margin = USUAL_MARGIN if goal.margin is None else goal.margin
            if (place := candidates.cheapest_within(margin, 0, worthwhile, chosen)) is not None:
                cheaper = design(place)
                plan = replace(plan, cheaper=_against(cheaper, single))
        if brief:
            return plan
        crossing = crossover(profile, goal, int(best.chunks[0]) if best else 1)
        is_exact = best is not None and profile.draws == 1
        return replace(
            plan,
            options=_listed(single, chains, [each for each in (choice, best, cheaper) if each]),
            curve=curve_points(profile, goal),
            crossover=crossing,
            regime=regime(best, wins=bool(plan.chain_probability), crosses=bool(crossing))
            if best and is_exact
            else None,
        )

    return Forecast(
        basis="steps",
        goal=goal,
        candidates=candidates,
        option=lambda place: design(place).options[0],
        allowed=fitting,
        baseline=0,
        keeps_baseline=no_gain and not (goal.independent or candidates.per_cost),
        terms=WorkWording.of(goal),
        spent=spent,
        label=label,
        explain=explain,
    )


def _could_hand_off(profile: Profile, goal: Goal) -> bool:
    """Return whether a chain is wanted, and only its measurement is missing."""
    return min(goal.chunks or (1,)) < goal.depth and not considered_handoffs(profile, goal)


def _candidates(families: Sequence[Designs]) -> Candidates:
    """Return the designs as candidates, with one agent first.

    Among equals it is preferred, unless a reset loses nothing. After that the cheapest is preferred.
    """
    goal = families[0].goal
    cost = np.concatenate([designs.bill.cost for designs in families])
    preference, slack = np.append(cost[0] * goal.independent, cost[1:]), 0.0
    if recorded := [designs for designs in families if isinstance(designs, ThresholdDesigns)]:
        preference, slack = np.concatenate([designs.mean_handoffs for designs in recorded]), SLACK
    return Candidates(
        log_rate=np.hstack([designs.log_rate for designs in families]),
        cost=cost,
        per_cost=goal.objective == "cost-per-success",
        slack=slack,
        preference=preference,
    )


def _judged(plan: Advice, best: Designs, lead: ChainLead) -> Advice:
    """Add the verdict on the best chain, with what it rests on."""
    profile, goal = plan.profile, plan.goal
    assert best.handoff is not None
    verdict, objection = "undecided" if profile.borrowed else lead.verdict(), None
    flawless = evidence.tells_nothing(profile, goal) and goal.objective != "cost-per-success"
    if flawless and plan.single.fits and not profile.borrowed:
        verdict = "single" if (plan.rate(plan.single).low or 0) >= _NEARLY_ALWAYS else "undecided"
    elif plan.single.fits:
        objection = evidence.objection(profile, goal, verdict, best)
    unsettled = verdict == "undecided" and not (profile.borrowed or flawless)
    if _is_far_beyond_the_table(plan, best):
        verdict, objection = "undecided", None
    return replace(
        plan,
        verdict="undecided" if objection else verdict,
        warnings=(objection,) if objection else (),
        best_chain=best.options[0],
        gain=estimates(lead.gain[:, None])[0],
        chain_probability=lead.probability,
        tax=estimates(forecast.tax(profile, goal.depth, best.chunks, best.handoff), median=True)[0],
        tokens_to_settle=lead.tokens_to_settle(plan.spent.tokens) if unsettled else None,
    )


def _is_far_beyond_the_table(plan: Advice, best: Designs) -> bool:
    """Return whether the job's loads go far past those of a table, whose curve says nothing of them."""
    profile = plan.profile
    if profile.method != "fit" or profile.measured_loads is None or not plan.single.fits:
        return False
    return max(plan.single.peak_load, float(best.peak_load[0])) > _FAR_BEYOND * profile.measured_loads[1]


def _usual(choice: Designs, best: Designs) -> Alternative | None:
    """Forecast compacting near the window, as frameworks do, with the same note as the best chain."""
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
    """Return the designs to list: all if they are few, or else the wanted ones and a spread for each note."""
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


def curve_points(profile: Profile, goal: Goal) -> tuple[CurvePoint, ...]:
    """Return points of the curve over the measured loads, or over the job's where the curve is a formula."""
    job = profile.base_tokens + profile.step_tokens * np.array([1, goal.depth])
    low, high = profile.measured_loads or job
    loads = low + (high - low) * np.linspace(0, 1, _CURVE_POINTS) ** 1.5
    if profile.method == "paper" and isinstance(profile.curve, CurveDraws):
        loads = profile.curve.knots
    points = []
    for load in np.unique(loads.round()).tolist():
        at_load = replace(
            profile, base_tokens=load, step_tokens=0.0, by_step=None, stretches=(), whole_runs=None
        )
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
