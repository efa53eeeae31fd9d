"""One planner over chunk, note, batch, votes, thinking and verifier. It considers only what was measured."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from handofftax.advice.candidates import Candidates, log_mean
from handofftax.advice.choose import Forecast, choose, pick
from handofftax.advice.goal import Goal
from handofftax.advice.planning import branches, planner, search
from handofftax.advice.planning.caveats import HOPELESS_SUCCESS, caveats
from handofftax.advice.planning.designs import Designs
from handofftax.advice.planning.joint import candidates as forecasts
from handofftax.advice.planning.joint import floors
from handofftax.advice.planning.joint.candidates import RULE_FIELDS, JointOption
from handofftax.advice.planning.what_if import designs_for, forecast_nearest
from handofftax.advice.planning.width import with_branches
from handofftax.advice.probes import COMBINATIONS, Probe, ProbeName
from handofftax.advice.profile import CurveDraws, Flags, Profile
from handofftax.advice.results import Advice, CurvePoint, JointPlan, Option, Rival, WorkWording, estimates
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy

_FRONT = 40
_LISTED = 60
_SAME_OUTLAY = 1.1
"""A rival may cost this much more than the choice and still count as its equal."""
_MOST_MARGIN = 0.1
"""Where every design is poor, a cheaper one may lose this share of the best rate, whatever the margin."""
_OF_THE_CHOICE = ("choice", "baseline", "against_baseline", "target", "quality_draws", "terms", "config")
_NOTHING_SPENT = Spent()
_OF_THE_CURVE = ("extrapolated", "no_handoff")
_OF_A_PROBE = ("greedy", "few_failures")
PROBES_ONLY = "probes"
"""The `method` of a study with probes and no calibration: a million steps are never one conversation."""

_AT_BEST = "One agent was not measured. This takes its steps to fail no more often than the probed ones did."


def make_plan(
    profile: Profile, goal: Goal, spent: Spent = _NOTHING_SPENT, label: str = "", *, brief: bool = False
) -> Advice:
    return choose(forecast_of(profile, goal, spent, label, brief=brief), goal)


def forecast_of(profile: Profile, goal: Goal, spent: Spent, label: str, *, brief: bool = False) -> Forecast:
    """Forecast every design that was measured. `spent` is what that took, and `label` names it among others.

    A `brief` one is several times quicker: its advice has no options, curve, crossover or regime.
    """
    if profile.method == PROBES_ONLY:
        return _with_rules(bare_plan(profile, goal, spent, label), brief=brief)
    plain = _without_rules(profile, goal, spent, label, brief=brief)
    if profile.probes or goal.job_tokens or goal.job_usd:
        return _with_rules(choose(plain, goal), brief=brief)

    def explain(plan: Advice, place: int) -> Advice:
        assert plain.explain is not None
        return replace(plain.explain(plan, place), unmeasured=unmeasured(profile, goal))

    return replace(plain, explain=explain)


def _without_rules(profile: Profile, goal: Goal, spent: Spent, label: str, *, brief: bool) -> Forecast:
    """Forecast one agent, the chains and, where the job has branches, an agent for each."""
    plain = planner.forecast_of(profile, goal, spent, label, brief=brief)
    return with_branches(plain, others) if (others := branches.families(profile, goal)) else plain


def _with_rules(plain: Advice, *, brief: bool) -> Forecast:
    """Set the rules that probes measured beside the `plain` advice, which is on chunks and notes alone."""
    profile, goal = plain.profile, plain.goal
    every = _candidates(plain)
    usual = profile.probes[0].rules[0].policy if on_records(plain) else plain.single.policy
    if not (is_probed := any(each.option.policy == usual for each in every)):
        (alone,) = forecasts.plain_candidates(search.single(profile, goal))
        baseline = replace(alone, option=plain.single)
    places = every if is_probed else [*every, baseline]
    is_offered = is_probed or (
        profile.method != PROBES_ONLY and plain.single.fits and goal.margin is not None
    )
    allowed = _within_budget(every, places, goal) & ((np.arange(len(places)) < len(every)) | is_offered)
    first = next(
        place for place, each in enumerate(places) if each.option.policy == usual or place == len(every)
    )
    places = [replace(each, option=each.option.saving_on(places[first].option.cost)) for each in places]
    every = places[: len(every)]

    candidates = _side_by_side(places, [_outlay(each, goal) for each in places])
    if goal.objective == "cost-per-success":
        candidates = replace(_side_by_side(places), per_cost=True)
    else:
        # More samples nearly always help a little, so designs within a point of the best are its equals.
        best = math.exp(candidates.log_mean_rate[allowed].max())
        lost = min(_MOST_MARGIN, planner.USUAL_MARGIN / 100 / max(best, 1e-12))
        candidates = replace(candidates, slack=-math.log1p(-lost))

    def explain(plan: Advice, place: int) -> Advice:
        chosen = places[place]
        changed = chosen.option.policy != plain.policy or profile.method == PROBES_ONLY
        rivals = tuple(_rivals(every, chosen, goal))
        single = next(
            (each.option for each in every if each.option.policy == plain.single.policy), plain.single
        )
        shown = [
            chosen.option,
            plan.baseline,
            *(rival.option for rival in rivals),
            *(each.option for each in _front(every, goal)),
        ]
        added = {option.policy: option for option in shown[:_LISTED]}
        kept = [option for option in plain.options if option.policy not in added]
        kept = [single if option == plain.single else option for option in kept]
        plan = replace(
            plain,
            **{name: getattr(plan, name) for name in _OF_THE_CHOICE},
            regret=plan.regret if changed else plain.regret,
            single=single,
            joint=JointPlan(
                family=chosen.family, rivals=rivals, floors=floors.floors(profile.probes), changed=changed
            ),
            unmeasured=unmeasured(profile, goal),
            options=() if brief else (*added.values(), *kept[len(added) - planner.MOST_OPTIONS :]),
            # Both are measured against the choice that has just been replaced.
            cheaper=None if changed else plain.cheaper,
            usual=None if changed else plain.usual,
        )
        return replace(plan, warnings=tuple(_warnings(plan, chosen, _likeliest(every))))

    return Forecast(
        basis="steps",
        goal=goal,
        candidates=candidates,
        option=lambda place: places[place].option,
        allowed=allowed,
        baseline=first,
        terms=WorkWording.of(goal, of_records=on_records(plain)),
        spent=plain.spent,
        label=plain.label,
        explain=explain,
    )


def unmeasured(profile: Profile, goal: Goal) -> tuple[ProbeName, ...]:
    """Return the probes that have not been run, and that would open more designs."""
    possible: tuple[ProbeName, ...] = ("samples", "thinking", "verifier")
    done = {probe.name for probe in profile.probes}
    if COMBINATIONS in done:
        return ()
    return tuple(
        name for name in (("batch", *possible) if goal.independent else possible) if name not in done
    )


def _candidates(plan: Advice) -> list[JointOption]:
    profile, goal = plan.profile, plan.goal
    found: dict[Policy, JointOption] = {}
    if profile.method != PROBES_ONLY:
        budgeted = goal.job_tokens or goal.job_usd
        families: list[Designs] = []
        if budgeted:
            families = [search.single(profile, goal), *search.chains(profile, goal)]
            families += branches.families(profile, goal)
        plain = [each for own in families for each in forecasts.plain_candidates(_cheap_and_good(own))]
        (best,) = forecasts.plain_candidates(designs_for(profile, plan.policy, goal))
        if goal.margin is not None:
            # The margin counts from the best design, which it may already have passed over.
            unbounded = _without_rules(profile, replace(goal, margin=None), plan.spent, "", brief=True)
            policy = unbounded.option(pick(unbounded, unbounded.goal)).policy
            plain += forecasts.plain_candidates(designs_for(profile, policy, goal))
        found = {each.option.policy: each for each in (*plain, replace(best, option=plan.choice))}
    # Where probes measured the same design, the largest speaks for it.
    for probe in sorted(profile.probes, key=lambda each: -each.problems):
        for each in forecasts.candidates(profile, goal, probe):
            found.setdefault(each.option.policy, each)
    if fitting := [each for each in found.values() if each.option.fits]:
        return fitting
    raise CannotFinish(
        f"No design that was probed covers a job of {goal.depth:,} steps within the window. Calibrate with "
        "`measure`, or probe at a --chunk that does.",
        "too_little_data",
    )


def on_records(plan: Advice) -> bool:
    """Return whether the plan's steps are independent records, on which no chain was measured."""
    return (
        plan.goal.independent
        and plan.goal.counts_steps
        and bool(plan.fitted)
        and plan.profile.method == PROBES_ONLY
    )


def _outlay(option: JointOption, goal: Goal) -> float:
    """Return an option's cost in the unit of the job's budget, or with no budget, in money if known."""
    return option.tokens if goal.job_tokens else option.option.cost


def _side_by_side(options: Sequence[JointOption], costs: Sequence[float] = ()) -> Candidates:
    draws = max(len(each.log_rate) for each in options)
    return Candidates(
        log_rate=np.column_stack([np.resize(each.log_rate, draws) for each in options]),
        cost=np.maximum(costs or [each.option.cost for each in options], 1e-12),
    )


def _likeliest(options: Sequence[JointOption]) -> JointOption:
    return options[_side_by_side(options).likeliest()]


def _rivals(options: Sequence[JointOption], chosen: JointOption, goal: Goal) -> Iterator[Rival]:
    """Yield each other family's best design within the budget or the choice's cost, or else its cheapest."""
    limit = goal.job_tokens or goal.job_usd or _SAME_OUTLAY * _outlay(chosen, goal)
    for family in dict.fromkeys(each.family for each in options if each.family != chosen.family):
        own = [each for each in options if each.family == family]
        within = [each for each in own if _outlay(each, goal) <= limit]
        rival = _likeliest(within) if within else min(own, key=lambda each: _outlay(each, goal))
        lead = _side_by_side([chosen, rival]).lead(0, 1)
        yield Rival(
            family=family,
            option=rival.option,
            within_budget=bool(within),
            lead=estimates(lead.gain[:, None])[0],
            probability=lead.probability,
        )


def _cheap_and_good(designs: Designs) -> Designs:
    """Return a few of the designs that no cheaper design beats."""
    order = np.argsort(designs.bill.cost, kind="stable")
    rates = log_mean(designs.log_rate)[order]
    front = order[rates >= np.maximum.accumulate(rates)]
    return designs.only(front[np.unique(np.linspace(0, len(front) - 1, _FRONT).round().astype(int))])


def _front(candidates: Sequence[JointOption], goal: Goal) -> Iterator[JointOption]:
    """Yield the designs that no cheaper design of their family beats."""
    best: dict[str, float] = {}
    for each in sorted(candidates, key=lambda each: _outlay(each, goal)):
        if each.log_mean_rate > best.get(each.family, -np.inf):
            best[each.family] = each.log_mean_rate
            yield each


def _within_budget(candidates: Sequence[JointOption], places: Sequence[JointOption], goal: Goal) -> Flags:
    """Return which of `places` the job can afford. One of the `candidates` among them must be affordable."""
    if goal.job_usd is not None and goal.prices is None:
        raise BadInput(
            "The price is unknown, so a --job-budget in money cannot be kept. Give --prices, or tokens."
        )
    limit = goal.job_tokens or goal.job_usd or math.inf
    within = np.array(
        [(each.tokens if goal.job_tokens else each.option.usd or 0) <= limit for each in places]
    )
    if within[: len(candidates)].any():
        return within
    least = min(_outlay(each, goal) for each in candidates)
    cost = f"{least:,.0f} tokens" if goal.job_tokens else f"${least:,.4g}"
    raise BadInput(f"No design fits the --job-budget: the cheapest takes {cost} a job.", "job_budget")


def _warnings(plan: Advice, chosen: JointOption, likeliest: JointOption) -> Iterator[Caveat]:
    uncalibrated, goal = plan.profile.method == PROBES_ONLY, plan.goal
    yield from (
        each for each in caveats(plan, likeliest.option) if not (uncalibrated and each.code in _OF_THE_CURVE)
    )
    kept = () if on_records(plan) else ("uncalibrated", "not_run_whole", "runs_disagree")
    yield from (each for each in plan.warnings if each.code in kept)
    for probe in plan.profile.probes:
        if probe.name == COMBINATIONS:
            yield from probe.warnings
            if (sought := probe.findings["target"]) < (goal.target or 1.1):
                message = (
                    f"The search stopped at what reaches {100 * sought:g}%, so better ways may be untried."
                )
                yield Caveat("other_target", f"{message} Run `advise` again with a higher --target.")
        for each in probe.warnings if probe.name != COMBINATIONS else ():
            if each.code in _OF_A_PROBE:
                yield Caveat(each.code, f"The {probe.name} probe: {each.message}")
    if chosen.leans_on is not None:
        yield floors.unproven_floor(chosen.leans_on, goal)
    wanted = goal.target or (None if goal.counts_steps else HOPELESS_SUCCESS)
    if wanted and likeliest.rate.mean() < wanted:
        yield from floors.shared_failures(plan.profile.probes, goal, wanted)


def forecast_policy(profile: Profile, policy: Policy, goal: Goal) -> Option:
    """Return the forecast for any policy. Where it departs from what was measured, `approximate` says how."""
    for probe in sorted(profile.probes, key=lambda each: -each.problems):
        if (option := _as_probed(profile, policy, goal, probe)) is not None:
            return structs.replace(option, policy=policy)
    if profile.method == PROBES_ONLY and not policy.hands_off:
        return structs.replace(one_agent(profile, goal), policy=policy)
    option = forecast_nearest(profile, policy, goal)
    if profile.method == PROBES_ONLY:
        return structs.replace(option, approximate="This policy was neither probed nor calibrated.")
    if policy.branches and not branches.job_of(profile, goal):
        unknown = Estimate(0.5, 0.0, 1.0)
        reason = "This study measured no branches, so it has no forecast for an agent on each."
        return structs.replace(option, success=unknown, step_accuracy=unknown, approximate=reason)
    return option


def _as_probed(profile: Profile, policy: Policy, goal: Goal, probe: Probe) -> Option | None:
    rule = next((each for each in probe.rules if _decision(each.policy) == _decision(policy)), None)
    if rule is None:
        return None
    if forecasts.is_direct(profile, probe):
        covered = _shape(rule.policy) == _shape(policy) and (
            policy.chunk or goal.depth <= probe.setting.steps
        )
        return forecasts.direct(profile, goal, probe, rule).option if covered else None
    if rule.family == "plain":
        return None
    plain = structs.replace(policy, **dict.fromkeys(RULE_FIELDS))
    designs = designs_for(profile, plain, goal)
    (candidate,) = forecasts.carried(designs, forecasts.under_rule(profile, probe, rule), probe, rule)
    approximate = forecast_policy(replace(profile, probes=()), plain, goal).approximate
    if not forecasts.within_probe(designs, probe).all():
        approximate = "This policy's rule was probed at lighter loads, and is taken to do as well at these."
    return structs.replace(candidate.option, approximate=approximate)


def _decision(policy: Policy) -> tuple[object, ...]:
    usual = structs.replace(policy, vote_rule=None) if policy.vote_rule == "plurality" else policy
    return tuple(getattr(usual, name) for name in RULE_FIELDS)


def _shape(policy: Policy) -> tuple[object, ...]:
    if not policy.hands_off:
        return (bool(policy.branches),)
    note = policy.note_tokens if policy.handoff == "note" else 0
    return (bool(policy.branches), policy.chunk, policy.handoff, note, policy.keep_recent)


def profile_of_probes(probes: Sequence[Probe], window: int | None) -> Profile:
    """Return a level curve at the failure that the largest probe saw, and no handoff."""
    probe = max(probes, key=lambda each: each.problems)
    loss = -np.log1p(-np.minimum(probe.rules[0].draws, 1 - 1e-9))
    least, most = probe.loads
    return Profile(
        curve=CurveDraws(np.array([least, most + 1.0]), np.column_stack([loss, loss])),
        base_tokens=probe.base_tokens,
        step_tokens=max(probe.step_tokens, 1.0),
        handoffs=(),
        difficulty_variance=np.zeros(len(loss)),
        scored_share=probe.scored_share,
        output_tokens=probe.rules[0].output_tokens,
        window=window,
        measured_loads=(float(least), float(most)),
        check=probe.check,
        method=PROBES_ONLY,
        probes=tuple(probes),
    )


def one_agent(profile: Profile, goal: Goal) -> Option:
    return structs.replace(Designs.single(profile, goal).options[0], approximate=_AT_BEST)


def bare_plan(profile: Profile, goal: Goal, spent: Spent, label: str) -> Advice:
    """Return what can be said before any probed design is considered."""
    single = one_agent(profile, goal)
    probe = max(profile.probes, key=lambda each: each.problems)
    message = (
        "This study has probes and no calibration, so only the designs that were probed are considered, and "
        "one agent's forecast is its best case. `measure` without --probe adds every chunk and note."
    )
    return Advice(
        verdict="undecided" if single.fits else "chain",
        choice=single,
        baseline=single,
        single=single,
        options=(single,),
        curve=(CurvePoint(sum(probe.loads) // 2, probe.rules[0].failure),),
        spent=spent,
        warnings=(Caveat("uncalibrated", message),),
        label=label,
        fitted=profile,
        goal=goal,
    )
