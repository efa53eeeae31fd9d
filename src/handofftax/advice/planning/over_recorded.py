"""A curve set against recorded runs: the success of each threshold whose bill is already known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from handofftax.advice.candidates import Candidates, log_mean, log_of
from handofftax.advice.choose import Forecast, choose
from handofftax.advice.goal import Goal
from handofftax.advice.planning import planner, success
from handofftax.advice.planning.caveats import caveats
from handofftax.advice.planning.crossover import crossover
from handofftax.advice.planning.thresholds import SLACK, averaged_over_steps, usual_steps
from handofftax.advice.profile import CurveDraws, Flags, Floats, HandoffCost, Profile, RecordedRuns
from handofftax.advice.replay import RunSizes
from handofftax.advice.results import Advice, Option, WorkWording, estimates
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.policy import DEFAULT_NOTE_TOKENS

if TYPE_CHECKING:
    from handofftax.advice.recorded.bills import RecordedBills

UNKNOWN_TAX = (0.003, 0.3)
"""The range of a tax that was not measured, in nats: a tenth to ten times the paper's."""
_BORROWED = Caveat(
    "borrowed",
    "The curve and the workload come from different sources, and each trial behind the curve is taken for "
    "one step. That is a what-if and gives no verdict. If both are of one task, give fit --same-task.",
)


def borrowed(profile: Profile) -> Profile:
    return replace(profile, borrowed=True, caveats=tuple(dict.fromkeys((*profile.caveats, _BORROWED))))


def with_unknown_tax(profile: Profile, note_tokens: int, rng: np.random.Generator) -> Profile:
    tax = np.exp(rng.uniform(np.log(UNKNOWN_TAX[0]), np.log(UNKNOWN_TAX[1]), profile.draws))
    caveat = Caveat(
        "no_tax",
        "No handoff was measured, so the forecasts allow each to lose from 0.3% to 26% of the success. "
        "State a tax with fit --tax, or measure one into this study.",
    )
    taxed = profile.changed(handoffs=(HandoffCost.stated(note_tokens, tax),))
    return replace(taxed, caveats=(*profile.caveats, caveat))


def on_runs(
    profile: Profile,
    loads: Sequence[Sequence[int]],
    output_tokens: float,
    *,
    same_task: bool,
    seed: int,
    thresholds: Sequence[int] = (),
) -> Profile:
    """Return the profile for runs of these loads, in place of the job that it was measured on."""
    runs, rng = RunSizes.of_runs(loads), np.random.default_rng(seed % 2**64)
    first, step = float(np.median(runs.loads[runs.firsts])), float(runs.growth.mean())

    def resized(own: Profile) -> Profile:
        assert isinstance(own.curve, CurveDraws)
        return replace(
            own,
            curve=averaged_over_steps(own.curve, first, runs.growth, rng),
            base_tokens=max(first - step, 0.0),
            step_tokens=step,
            output_tokens=output_tokens,
            recorded=RecordedRuns(
                loads=runs.loads,
                depths=tuple(runs.depths.tolist()),
                curve=own.curve,
                thresholds=tuple(sorted(set(thresholds))),
            ),
            before_errors=own.before_errors and resized(own.before_errors),
        )

    if not profile.handoffs:
        profile = with_unknown_tax(profile, DEFAULT_NOTE_TOKENS, rng)
    return resized(profile if same_task else borrowed(profile))


def with_quality(
    bills: Forecast, recorded: RecordedBills, profile: Profile, goal: Goal, spent: Spent, label: str
) -> Forecast:
    """Return the forecast of the `bills`, with each candidate's success on the same replay of the runs."""
    billed = [bills.option(place) for place in range(len(bills.allowed))]
    goal = replace(goal, window=bills.goal.window or goal.window)
    window = goal.window or profile.window or np.inf

    @cache
    def quality(size: int | None, note_tokens: int) -> tuple[Floats, Floats]:
        replay = recorded.replay(size)
        handoff = min(profile.handoffs, key=lambda known: abs(known.note_tokens - note_tokens))
        chunk = usual_steps(replay, max(goal.depth, 2))
        # An agent compacts when it must, so a run that it recorded is never counted as an overflow.
        limit = np.inf if size else window
        logs, right = success.over_runs(profile, replay, handoff if size else None, chunk, limit)
        return log_mean(logs), right

    drawn = [quality(each.policy.compact_at_tokens, each.policy.note_tokens) for each in billed]
    log_success, accuracy = (np.column_stack(part) for part in zip(*drawn, strict=True))
    rates = zip(billed, estimates(np.exp(log_success)), estimates(accuracy), strict=True)
    options = [structs.replace(option, success=whole, step_accuracy=steps) for option, whole, steps in rates]
    candidates = Candidates(
        log_rate=log_of(accuracy) if goal.counts_steps else log_success,
        cost=np.maximum([option.cost for option in options], 1e-12),
        per_cost=goal.objective == "cost-per-success",
        slack=SLACK,
        preference=np.array([option.handoffs for option in options], dtype=float),
    )
    single = next(place for place, option in enumerate(options) if not option.policy.hands_off)
    is_chain = bills.allowed & [option.policy.hands_off and option.handoffs > 0 for option in options]
    rated = dict(zip(billed, options, strict=True))

    def explain(advice: Advice, place: int) -> Advice:
        assert bills.explain is not None
        advice = bills.explain(advice, place)
        advice = replace(
            advice,
            options=tuple(map(rated.__getitem__, advice.options)),
            shown=tuple(map(rated.__getitem__, advice.shown)),
            single=options[single],
            fitted=profile,
            # No design was run whole on the recorded work, so a measured curve cannot bound the regret.
            regret=advice.regret if profile.method == "exact" else None,
            curve=planner.curve_points(profile, goal),
            by_the_bill=choose(bills, bills.goal),
            warnings=tuple(each for each in advice.warnings if each.code != "cost_only"),
        )
        if is_chain.any():
            advice = _with_verdict(advice, candidates, options, is_chain, single)
        likeliest = options[candidates.likeliest(bills.allowed)]
        return replace(advice, warnings=(*caveats(advice, likeliest, meets_window=False), *advice.warnings))

    return replace(
        bills,
        basis="steps",
        goal=goal,
        candidates=candidates,
        option=options.__getitem__,
        saving_draws=None,
        terms=replace(
            WorkWording.of(goal),
            job=bills.terms.job,
            baseline=bills.terms.baseline,
            is_todays=True,
            names=bills.terms.names,
            agent=bills.terms.agent,
        ),
        spent=bills.spent + spent if bills.spent.calls else spent,
        label=label,
        explain=explain,
    )


def _with_verdict(
    advice: Advice, candidates: Candidates, options: list[Option], is_chain: Flags, single: int
) -> Advice:
    profile, best = advice.profile, candidates.best(is_chain)
    lead, chunk = candidates.lead(best, single, is_chain), max(options[best].chunk, 1)
    tax = success.tax(profile, max(advice.goal.depth, chunk + 1), np.array([chunk]), profile.handoffs[0])
    return replace(
        advice,
        verdict="undecided" if profile.borrowed else lead.verdict(),
        best_chain=options[best],
        gain=estimates(lead.gain[:, None])[0],
        chain_probability=lead.probability,
        crossover=crossover(profile, advice.goal, chunk),
        tax=estimates(tax, median=True)[0],
    )
