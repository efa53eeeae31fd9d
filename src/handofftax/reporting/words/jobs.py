"""A trial and a dry run, in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from handofftax.core.blocks import GAP, Aside, Block, Headline, Paragraph, ResultTable, cautions
from handofftax.reporting.numbers import amount, counted, money, percent, score_words, spending
from handofftax.reporting.words.checks import what_passes
from handofftax.reporting.words.policy import prompt_texts, told_apart, way

if TYPE_CHECKING:
    from handofftax.advice.trial_results import ArmComparison, TrialArm, TrialResult
    from handofftax.core.estimates import Estimate
    from handofftax.study.dry_run import DryRun

_SIGNIFICANT = 0.05
_LARGE_MISS = 10
"""This is in points."""


def trial_blocks(trial: TrialResult) -> Iterator[Block]:
    measure = "accuracy" if trial.records else "step accuracy" if trial.counts_steps else "success"
    measure, tuned = "score" if trial.score_range else measure, trial.of_agent
    reused = any(warning.code == "reused_cases" for warning in trial.warnings)
    episodes = counted(trial.arms[0].episodes, "paired episode" if trial.comparisons else "episode")
    steps = "" if trial.records or tuned else f" of {counted(trial.depth, 'step')}"
    size = f"{trial.records:,} records" if trial.records else episodes
    method = [
        f"The trial measured {measure} on {size}{steps}.",
        f"The forecast was stored before they ran{'' if reused else ', and had not seen them'}.",
        *([] if tuned else what_passes(trial.check)),
        f"It took {spending(trial.spent)}.",
    ]
    if gate := trial.gate:
        sees = f"It catches a fall of {100 * gate.detectable:.0f} points four times in five."
        yield Headline("The gate passed.", sees) if gate.passed else Headline("The gate failed.", gate.reason)
    yield from (Headline(_finding(trial, each, measure), _risk(trial, each)) for each in trial.comparisons)
    yield from map(Paragraph, _surprises(trial))
    yield from (GAP, _arms_table(trial), GAP)
    for part in reversed(trial.early):
        yield from (Paragraph(f"The same runs, to step {part.depth}:"), _arms_table(part), GAP)
    yield from map(Aside, prompt_texts(arm.policy for arm in trial.arms if tuned))
    yield from (Aside(" ".join(method)), *cautions(trial.warnings))


def _points(trial: TrialResult, difference: float | None) -> float:
    scores = trial.score_range
    return 100 * (difference or 0) / (scores.width if scores else 1)


def _rate(trial: TrialResult, rate: Estimate) -> str:
    scores = trial.score_range
    return score_words(rate, scores.width) if scores else percent(rate)


def _risk(trial: TrialResult, comparison: ArmComparison) -> str:
    lost = _points(trial, comparison.most_lost) if trial.of_agent else 0
    return f"With 95% probability it loses at most {lost:.3g} points." if lost else ""


def _finding(trial: TrialResult, comparison: ArmComparison, measure: str) -> str:
    gain, p_value = comparison.gain, comparison.p_value
    low, high = _points(trial, gain.low), _points(trial, gain.high)
    outcome = "beat" if gain.value > 0 else "lost to"
    if p_value >= _SIGNIFICANT:
        outcome = "could not be told from"
    return (
        f"{_opening(trial, trial.arms[comparison.arm])}: it {outcome} the baseline "
        f"({arm_name(trial, trial.arms[0])}). The difference is {_points(trial, gain.value):+.1f} points of "
        f"{measure} (95%: {low:+.1f} to {high:+.1f}, p = {p_value:.2g})."
    )


def against_the_forecast(trial: TrialResult, arm: TrialArm) -> str:
    """Return how a design's runs compared with its forecast, and what that shows."""
    runs = counted(trial.records, "record") if trial.records else counted(arm.episodes, "run")
    seen = f'In a trial of {runs}, "{arm_name(trial, arm)}" got {_rate(trial, arm.observed)}'
    if not arm.has_forecast:
        return f"{seen}."
    miss = _points(trial, arm.observed.value - arm.forecast.value)
    forecast = f"its forecast of {_rate(trial, arm.forecast)}"
    if arm.refuted:
        return f"{seen}, which refutes {forecast}. Trust the trial."
    if abs(miss) < _LARGE_MISS:
        return f"{seen}, close to {forecast}."
    return (
        f"{seen}, which is {abs(miss):.0f} points {'above' if miss > 0 else 'below'} {forecast}. "
        "The trial is too small to tell whether that is chance."
    )


def arm_name(trial: TrialResult, arm: TrialArm) -> str:
    if trial.records:
        return way(arm.policy)
    return told_apart((each.policy for each in trial.arms), always=trial.of_agent)[arm.policy]


def _opening(trial: TrialResult, arm: TrialArm) -> str:
    name = arm_name(trial, arm)
    return name if arm.policy.is_own_design else name[:1].upper() + name[1:]


def _surprises(trial: TrialResult) -> Iterator[str]:
    for arm in trial.arms if trial.gate else trial.arms[1:]:
        if (target := trial.target) is not None and (
            not trial.gate or trial.gate.conclusive or arm.misses(target)
        ):
            outcome = "meets" if (arm.observed.low or 0) >= target else "may meet"
            outcome = "misses" if arm.misses(target) else outcome
            yield (
                f"{_opening(trial, arm)}: it {outcome} the target of "
                f"{f'{target:g}' if trial.score_range else f'{100 * target:g}%'}, with "
                f"{_rate(trial, arm.observed)}."
            )
    for arm in trial.arms:
        if arm.refuted:
            yield (
                f"The forecast failed for {arm_name(trial, arm)}: it said {_rate(trial, arm.forecast)}, and "
                f"the runs gave {_rate(trial, arm.observed)}. Trust the runs."
            )
        elif arm.has_forecast and abs(_points(trial, arm.observed.value - arm.forecast.value)) >= _LARGE_MISS:
            yield against_the_forecast(trial, arm)
        if arm.met_window:
            yield (
                f"{arm.met_window:,} of {arm.episodes:,} runs met the context window under "
                f"{arm_name(trial, arm)}, and count as failed."
            )


def _arms_table(trial: TrialResult) -> ResultTable:
    headers = ["Design", "Forecast", "Observed", "Miss"]
    rows = [
        [
            arm_name(trial, arm),
            _rate(trial, arm.forecast) if arm.has_forecast else "none",
            _rate(trial, arm.observed),
            f"{_points(trial, arm.observed.value - arm.forecast.value):+.1f}" if arm.has_forecast else "",
        ]
        for arm in trial.arms
    ]
    if trial.counts_steps and not trial.records:
        headers.append("All right")
        for row, arm in zip(rows, trial.arms, strict=True):
            row.append(f"{arm.observations.success.value:.0%}" if arm.observations else "")
    return ResultTable(headers, rows)


def dry_run_blocks(outlay: DryRun) -> Iterator[Block]:
    # Until a user's own agent has run, there are no calls or tokens to show.
    sized = outlay.calls or not outlay.remark
    if sized:
        unknown = "The price is unknown: give it with --prices."
        yield Paragraph(
            f"About {outlay.calls:,} calls, {amount(outlay.prompt_tokens)} prompt tokens and "
            f"{amount(outlay.output_tokens)} output tokens. "
            + (unknown if outlay.usd is None else f"That is {money(outlay.usd)}.")
        )
    if outlay.remark:
        yield Paragraph(outlay.remark)
    if outlay.detectable is not None:
        least = f"{100 * outlay.detectable:.{1 if sized else 0}f}"
        yield Paragraph(f"That can detect a difference of {least} points in {outlay.detectable_in}.")
    yield Aside(f"A dry run: nothing was {'sent' if sized else 'run'} or stored.")
    yield from cautions(outlay.warnings)
