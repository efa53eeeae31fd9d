"""A curve, a workload and a tax, wherever each came from, set against one another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct

from handofftax.advice.planning import Goal, make_plan
from handofftax.advice.planning.thresholds import ThresholdRule, averaged_over_steps, replayed, rules_by_tax
from handofftax.advice.profile import CurveDraws, HandoffCost, Profile, RecordedRuns
from handofftax.advice.rates.observed import Point, curve_draws
from handofftax.advice.replay import Workload
from handofftax.core.caveats import Caveat
from handofftax.core.policy import DEFAULT_NOTE_TOKENS
from handofftax.core.prices import Prices
from handofftax.routes.tables.results import Guidance, ThresholdForecast, TranscriptAdvice

_DRAWS = 1000
_UNKNOWN_TAX = (0.003, 0.3)
"""In nats: a tenth to ten times what the paper measured."""
_MOST_RUNS = 500
_MOST_CALLS = 200_000
_BORROWED = Caveat(
    "borrowed",
    "The curve and the workload come from different sources, and each trial behind the curve is taken for "
    "one step. That is a what-if and gives no verdict. If both are of one task, give fit --same-task.",
)


class FitParts(Struct, kw_only=True, omit_defaults=True):
    """What one fit can lend to a plan."""

    curve: list[Point] = []
    caveats: list[Caveat] = []
    """The curve's."""
    runs: list[list[int]] = []
    """The loads of a sample of runs, as they would have grown with no compaction."""
    thresholds: list[int] = []
    output_tokens: float = 0.0
    """A call's, on average."""
    prices: Prices | None = None
    tax: float | None = None
    note_tokens: int | None = None
    same_task: bool = False
    """The curve is known, or was said, to be of the task that the runs did."""
    seed: int = 0
    advice: TranscriptAdvice | None = None
    """What the recorded runs support by their bill alone."""


def as_lists(workload: Workload) -> list[list[int]]:
    """Evenly spaced runs of two calls or more, within both limits if a single run allows it."""
    grown = np.flatnonzero(workload.depths > 1)
    count = min(len(grown), _MOST_RUNS, max(1, len(grown) * _MOST_CALLS // len(workload.loads)))
    kept = grown[np.linspace(0, len(grown) - 1, count).round().astype(int)]
    loads = workload.loads.round().astype(np.int64)
    runs = [loads[workload.firsts[run] :][: workload.depths[run]].tolist() for run in kept]
    return runs if sum(run[-1] - run[0] for run in runs) > 0 else []


def latest(fits: Sequence[FitParts]) -> FitParts:
    """Each part from the last fit that has it."""
    parts = FitParts()
    for fit in fits:
        if fit.curve:
            parts.curve, parts.caveats = fit.curve, fit.caveats
        if fit.runs:
            parts.runs, parts.prices, parts.thresholds = fit.runs, fit.prices, fit.thresholds
            parts.output_tokens = fit.output_tokens
        if fit.runs or fit.advice:
            parts.advice = fit.advice
        parts.seed = fit.seed
        parts.tax = parts.tax if fit.tax is None else fit.tax
        parts.note_tokens = parts.note_tokens if fit.note_tokens is None else fit.note_tokens
        # A word that two parts go together does not cover a part that came later.
        parts.same_task = fit.same_task or (parts.same_task and not (fit.curve or fit.runs))
    return parts


def combined(parts: FitParts, measured: tuple[Profile, Goal] | None) -> tuple[Profile, Goal]:
    """The parts as a profile and a job, with whatever they lack taken from what was measured."""
    blank = Profile(
        curve=np.zeros_like, base_tokens=0, step_tokens=0, handoffs=(), difficulty_variance=np.zeros(_DRAWS)
    )
    (profile, goal), rng = measured or (blank, Goal(depth=1)), np.random.default_rng(parts.seed % 2**64)
    tax_known = parts.tax is not None or bool(profile.handoffs)
    if parts.curve:
        profile = _with_curve(profile, parts, rng)
    if parts.tax is not None or not profile.handoffs:
        profile = _with_tax(profile, parts, rng)
    if (parts.curve or parts.runs) and not parts.same_task:
        profile = replace(profile, borrowed=True, caveats=(*profile.caveats, _BORROWED))
    if parts.runs:
        profile = _with_workload(profile, parts, rng)
        assert profile.recorded is not None
        goal = Goal(depth=profile.recorded.depth, prices=parts.prices or goal.prices, template=goal.template)
        if not tax_known:
            by_tax = Caveat("thresholds", in_words(rules_by_tax(profile, goal, profile.handoffs[0])))
            profile = replace(profile, caveats=(*profile.caveats, by_tax))
    return profile, goal


def guide(parts: FitParts, measured: tuple[Profile, Goal] | None) -> tuple[Guidance, list[Caveat]]:
    """For parts with both a curve and runs. Its policy is the one that `plan` gives for the same parts."""
    profile, goal = combined(parts, measured)
    policy, forecasts, handoff = None, [], profile.handoffs[0]
    if parts.tax is not None:
        policy = make_plan(profile, goal, brief=True).policy
        families = (replayed(profile, goal), replayed(profile, goal, handoff))
        options = [option for designs in families if len(designs.chunks) for option in designs.options]
        forecasts = [ThresholdForecast(each.policy.compact_at_tokens, each.success) for each in options]
    guidance = Guidance(
        note_tokens=handoff.note_tokens,
        rules=rules_by_tax(profile, goal, handoff),
        tax=parts.tax,
        policy=policy,
        forecasts=forecasts,
    )
    return guidance, [*[_BORROWED] * profile.borrowed, *_extrapolated(parts)]


def _with_curve(profile: Profile, parts: FitParts, rng: np.random.Generator) -> Profile:
    """Of what was measured, only the handoffs and the workload still hold under another curve."""
    return Profile(
        curve=curve_draws(parts.curve, profile.draws, rng),
        base_tokens=profile.base_tokens,
        step_tokens=profile.step_tokens,
        output_tokens=profile.output_tokens,
        handoffs=profile.handoffs,
        difficulty_variance=np.zeros(profile.draws),
        window=profile.window,
        measured_loads=(parts.curve[0].load, parts.curve[-1].load),
        check="the table's outcome",
        method="fit",
        caveats=(*(caveat for caveat in profile.caveats if caveat.code == "simulated"), *parts.caveats),
    )


def _with_tax(profile: Profile, parts: FitParts, rng: np.random.Generator) -> Profile:
    note = DEFAULT_NOTE_TOKENS if parts.note_tokens is None else parts.note_tokens
    if parts.tax is None:
        tax = np.exp(rng.uniform(np.log(_UNKNOWN_TAX[0]), np.log(_UNKNOWN_TAX[1]), profile.draws))
        caveat = Caveat(
            "no_tax",
            f"No handoff was measured, so the forecasts allow any tax from {_UNKNOWN_TAX[0]} to "
            f"{_UNKNOWN_TAX[1]} nats. State one with fit --tax, or measure one into this study.",
        )
    else:
        tax = np.full(profile.draws, parts.tax)
        caveat = Caveat("stated_tax", f"The tax of {parts.tax:g} nats was stated, and is taken as exact.")
    taxed = profile.changed(handoffs=(HandoffCost.stated(note, tax),))
    return replace(taxed, caveats=(*profile.caveats, caveat))


def _with_workload(profile: Profile, parts: FitParts, rng: np.random.Generator) -> Profile:
    runs, curve = Workload.of_runs(parts.runs), profile.curve
    assert isinstance(curve, CurveDraws)
    first, step = float(np.median(runs.loads[runs.firsts])), float(runs.growth.mean())
    return replace(
        profile,
        curve=averaged_over_steps(curve, first, runs.growth, rng),
        base_tokens=max(first - step, 0.0),
        step_tokens=step,
        output_tokens=parts.output_tokens,
        recorded=RecordedRuns(
            loads=runs.loads,
            depths=tuple(runs.depths.tolist()),
            curve=curve,
            thresholds=tuple(sorted(set(parts.thresholds))),
        ),
        before_errors=profile.before_errors and _with_workload(profile.before_errors, parts, rng),
    )


def in_words(rules: Sequence[ThresholdRule]) -> str:
    if not rules:
        return "On this curve no handoff pays for these runs, however little it costs."
    shown = rules if len(rules) <= 4 else [rules[0], rules[len(rules) // 2], rules[-1]]
    first, *rest = (
        f"near {rule.compact_at_tokens:,} tokens if {{}} under {rule.points:.2g} points" for rule in shown
    )
    clauses = [first.format("a note costs"), *(clause.format("it costs") for clause in rest)]
    return f"Hand off {'; '.join(clauses)}; above that, not at all."


def _extrapolated(parts: FitParts) -> Iterator[Caveat]:
    loads = np.concatenate(parts.runs)
    low, high = parts.curve[0].load, parts.curve[-1].load
    if (outside := float(((loads < low) | (loads > high)).mean())) > 0.1:
        yield Caveat(
            "extrapolated",
            f"The curve's points run from {low:,} to {high:,} tokens, and {outside:.0%} of the calls lie "
            "outside that. There the curve is taken as level.",
        )
