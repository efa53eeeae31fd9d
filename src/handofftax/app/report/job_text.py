"""How trials, runs and dry runs end in the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Group, RenderableType

from handofftax.app.report.console import amount, money, percent, spending, table, text, warning_lines
from handofftax.core.policy import Policy

if TYPE_CHECKING:
    from handofftax.jobs.results import ArmComparison, DryRun, Measurement, RunResult, TrialResult

_SIGNIFICANT = 0.05


def describe(policy: Policy) -> str:
    """A policy in a few words."""
    if not policy.hands_off:
        parts = [] if policy.branches else ["one agent"]
    elif policy.batch and policy.chunk == policy.batch and policy.handoff == "reset":
        parts = []
    else:
        verb = {"note": "hand off", "reset": "reset", "mask": "mask", "state": "pass state"}[policy.handoff]
        every = "every step" if policy.chunk == 1 else f"every {policy.chunk} steps"
        parts = [f"{verb} {every}" if policy.chunk else f"{verb} at {policy.compact_at_tokens:,} tokens"]
        if policy.handoff == "note":
            parts.append(f"{policy.note_tokens}-token note")
    extras = {
        "an agent a branch": policy.branches,
        f"best of {policy.votes} by a selector": policy.vote_rule == "selector",
        f"a majority of {policy.votes}": policy.vote_rule == "majority",
        f"{policy.votes} votes": policy.votes and policy.vote_rule in (None, "plurality"),
        f"ahead by {policy.ahead_by}": policy.ahead_by,
        f"from {len(policy.ensemble or ())} models": policy.ensemble,
        f"{policy.verify} verifier": policy.verify,
        f"{policy.batch} records a call": policy.batch,
        f"thinking {policy.thinking}": policy.thinking,
    }
    return ", ".join([*parts, *(words for words, given in extras.items() if given)])


def render_measurement(measurement: Measurement) -> Group:
    why = (
        f"The budget of {measurement.budget} is spent."
        if measurement.budget_reached
        else "The measurement is complete."
    )
    findings: list[RenderableType] = [measurement.analysis, text("")] if measurement.analysis else []
    return Group(
        *findings,
        text(f"{why} The study in {measurement.study} holds {spending(measurement.spent)}."),
        *warning_lines(measurement.warnings),
    )


def render_trial(trial: TrialResult) -> Group:
    measure = "step accuracy" if trial.counts_steps else "success"
    reused = any(warning.code == "reused_cases" for warning in trial.warnings)
    method = (
        f"{measure.capitalize()} at depth {trial.depth} under the check '{trial.check}', "
        f"on {trial.arms[0].episodes} paired episodes{'' if reused else ' that calibration never saw'}. "
        f"The forecast was stored before they ran. Spent: {spending(trial.spent)}."
    )
    shown: list[RenderableType] = [text(_finding(trial, each, measure), "bold") for each in trial.comparisons]
    shown += [text(""), _arms_table(trial), text("")]
    for part in reversed(trial.early):
        shown += [text(f"The same runs, to step {part.depth}:"), _arms_table(part), text("")]
    return Group(*shown, text(method, "dim"), *warning_lines(trial.warnings))


def _finding(trial: TrialResult, comparison: ArmComparison, measure: str) -> str:
    gain, p_value = comparison.gain, comparison.p_value
    low, high = 100 * (gain.low or 0), 100 * (gain.high or 0)
    outcome, evidence = "beat" if gain.value > 0 else "lost to", f"95%: {low:+.1f} to {high:+.1f}, "
    if p_value >= _SIGNIFICANT:
        outcome = "could not be told from"
        # The test is exact and the interval is not, so where they disagree the test speaks alone.
        evidence = evidence if low <= 0 <= high else ""
    return (
        f"{describe(trial.arms[comparison.arm].policy).capitalize()}: {outcome} the baseline "
        f"({describe(trial.arms[0].policy)}), with {100 * gain.value:+.1f} points of {measure} "
        f"({evidence}p = {p_value:.2g})."
    )


def _arms_table(trial: TrialResult) -> RenderableType:
    headers = ["Design", "Forecast", "Observed", "Miss"]
    rows = [
        [
            describe(arm.policy),
            percent(arm.forecast),
            percent(arm.observed),
            f"{100 * (arm.observed.value - arm.forecast.value):+.1f}",
        ]
        for arm in trial.arms
    ]
    if trial.counts_steps:
        headers.append("All right")
        for row, arm in zip(rows, trial.arms, strict=True):
            row.append(f"{arm.observations.success.value:.0%}")
    return table(headers, rows)


def render_work(work: RunResult) -> Group:
    done = f"Ran {work.episodes:,} episodes, {work.steps:,} steps in all ({describe(work.policy)})."
    if work.step_accuracy is None:
        graded = "No step was graded."
    else:
        graded = (
            f"{work.succeeded:,} succeeded, and {work.step_accuracy:.1%} of steps were right, "
            f"under the check '{work.check}'."
        )
    spent = f"Spent: {spending(work.spent)}. Every call is in {work.study}."
    return Group(text(f"{done} {graded}", "bold"), text(spent, "dim"), *warning_lines(work.warnings))


def render_dry_run(outlay: DryRun) -> Group:
    price = (
        "The price is unknown: give it with --prices."
        if outlay.usd is None
        else f"That is {money(outlay.usd)}."
    )
    lines = [
        f"About {outlay.calls:,} calls, {amount(outlay.prompt_tokens)} prompt tokens and "
        f"{amount(outlay.output_tokens)} output tokens. {price}",
        outlay.remark,
    ]
    if outlay.detectable is not None:
        lines.append(
            f"That can detect a difference of {100 * outlay.detectable:.1f} points in {outlay.detectable_in}."
        )
    return Group(*map(text, filter(None, lines)), text("A dry run: nothing was sent or stored.", "dim"))
