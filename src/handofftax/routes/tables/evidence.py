"""A curve, a tax and a workload from fits, in place of those that the study measured."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from handofftax.advice.evidence import CurveEvidence, Evidence, advice_from
from handofftax.advice.goal import Goal
from handofftax.advice.planning.over_recorded import borrowed, on_runs, with_unknown_tax
from handofftax.advice.planning.thresholds import replayed, rules_by_tax
from handofftax.advice.profile import HandoffCost, Profile
from handofftax.advice.rates.observed import curve_draws
from handofftax.advice.results import NextStep
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.policy import DEFAULT_NOTE_TOKENS
from handofftax.measuring.next_steps import on_study
from handofftax.options.shared import PlanOptions
from handofftax.routes.tables.saved import FitParts, latest, saved_parts
from handofftax.routes.tables.summaries import ThresholdForecast, ThresholdGuidance
from handofftax.study.store import Study

_DRAWS = 1000


def add_fits(study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
    """Add the study's fits.

    Naming a configuration asks for its measurements alone, so it leaves the fits out.
    """
    parts, measured, folder = latest(saved_parts(study)), earlier.curve, study.folder
    is_recorded = bool(earlier.recorded and earlier.recorded.sample())
    stated_runs = [] if is_recorded else parts.runs
    lends = parts.curve or stated_runs or parts.tax is not None or (parts.same_task and is_recorded)
    if options.config or (measured and not lends) or (earlier.bills and not (measured or parts.curve)):
        return earlier
    if not (measured or parts.curve):
        purpose = "To get advice, add a table of one model's outcomes, one step each, at several loads"
        remedy = NextStep(purpose, on_study("fit", "TABLE", None, "--study", str(folder)))
        return _lacking(earlier, f"{folder} has no curve to plan on.", "no_curve", remedy)
    if not (measured or is_recorded or stated_runs):
        sizes = ("--base-tokens", "2000", "--step-tokens", "500", "--depth", "40")
        command = shlex.join(["handofftax", "fit", "--study", str(folder), *sizes])
        remedy = NextStep("To get advice, add traces, or give the sizes of your job", command)
        return _lacking(earlier, f"{folder} has a curve but no workload.", "no_workload", remedy)

    profile, goal = _profile(parts, measured), measured.goal if measured else Goal(depth=1)
    if stated_runs:
        profile = on_runs(
            profile, stated_runs, 0.0, same_task=parts.same_task, seed=parts.seed, thresholds=parts.thresholds
        )
        goal = Goal(depth=len(stated_runs[0]), prices=parts.prices or goal.prices, template=goal.template)
    # It names no configuration, because the forecast is no longer of the task that was measured.
    curve = CurveEvidence(
        profile=profile,
        goal=goal,
        spent=measured.spent if measured else Spent(),
        label=f"your data, with {measured.label}" if measured else "your data",
        same_task=parts.same_task,
        points=tuple(parts.curve) or (measured.points if measured else ()),
    )
    return replace(earlier, curve=curve, other_models=())


def _lacking(earlier: Evidence, cause: str, code: str, remedy: NextStep) -> Evidence:
    error = BadInput(f"{cause} {remedy.purpose}: {remedy.command}", code)
    return replace(earlier, lacking=error, remedy=remedy)


def _profile(parts: FitParts, measured: CurveEvidence | None) -> Profile:
    blank = Profile(
        curve=np.zeros_like, base_tokens=0, step_tokens=0, handoffs=(), difficulty_variance=np.zeros(_DRAWS)
    )
    profile, rng = measured.profile if measured else blank, np.random.default_rng(parts.seed % 2**64)
    note = DEFAULT_NOTE_TOKENS if parts.note_tokens is None else parts.note_tokens
    if parts.curve:
        profile = _with_curve(profile, parts, rng)
    if parts.tax is not None:
        profile = profile.changed(handoffs=(HandoffCost.stated(note, np.full(profile.draws, parts.tax)),))
    elif not profile.handoffs:
        profile = with_unknown_tax(profile, note, rng)
    return borrowed(profile) if parts.curve and not parts.same_task else profile


def _with_curve(profile: Profile, parts: FitParts, rng: np.random.Generator) -> Profile:
    """Return the profile under a fitted curve.

    Of what was measured, only the handoffs and the workload still hold.
    """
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


def guidance_from(evidence: Evidence, parts: FitParts) -> tuple[ThresholdGuidance, list[Caveat]] | None:
    """Return the threshold for each tax, if there are a fitted curve and runs.

    Its policy is that of `plan`.
    """
    curve, recorded = evidence.curve_for_the_job(), evidence.recorded
    if not (parts.curve and curve and curve.profile.recorded) or evidence.outcomes:
        return None
    profile, goal, handoff = curve.profile, curve.goal, curve.profile.handoffs[0]
    advice = advice_from(evidence, PlanOptions(), brief=True)
    if recorded and evidence.is_for_recorded_runs(PlanOptions()):
        options = [*advice.shown, advice.single]
        replays = {
            each.policy.compact_at_tokens: recorded.replay(each.policy.compact_at_tokens) for each in options
        }
    else:
        families = [
            each for each in (replayed(profile, goal), replayed(profile, goal, handoff)) if len(each.chunks)
        ]
        options = [option for family in families for option in family.options]
        replays = {
            size: replay
            for each in families
            for size, replay in zip(each.thresholds, each.replays, strict=True)
        }
    success = {each.policy.compact_at_tokens: each.success for each in options}
    is_taxed = parts.tax is not None
    guidance = ThresholdGuidance(
        note_tokens=handoff.note_tokens,
        rules=rules_by_tax(profile, replays, profile.window or np.inf),
        tax=parts.tax,
        policy=advice.policy if is_taxed else None,
        forecasts=[
            ThresholdForecast(size, success[size])
            for size in sorted(success, key=lambda size: size or 0)
            if is_taxed
        ],
    )
    return guidance, [
        *(each for each in profile.caveats if each.code == "borrowed"),
        *_extrapolated(parts, profile),
    ]


def _extrapolated(parts: FitParts, profile: Profile) -> Iterator[Caveat]:
    assert profile.recorded is not None
    loads, low, high = profile.recorded.loads, parts.curve[0].load, parts.curve[-1].load
    if (outside := float(((loads < low) | (loads > high)).mean())) > 0.1:
        yield Caveat(
            "extrapolated",
            f"The curve's points run from {low:,} to {high:,} tokens, and {outside:.0%} of the calls lie "
            "outside that. There the curve is taken as level.",
        )
