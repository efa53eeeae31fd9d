"""Each trial's forecast beside what happened."""

from collections.abc import Sequence
from dataclasses import replace

from handofftax.app.report.charts import Chart, Dot, Dots, Label, ends, rows, share_axis
from handofftax.app.report.numbers import counted, rate_words
from handofftax.app.report.page.parts import Section, extent
from handofftax.app.report.words.jobs import trial_blocks
from handofftax.app.report.words.policy import describe
from handofftax.jobs.results import TrialResult


def trial_sections(trials: Sequence[TrialResult]) -> list[Section]:
    """The latest first."""
    numbered = reversed(list(enumerate(trials, 1)))
    return [_section(trial, f" {number}" if len(trials) > 1 else "") for number, trial in numbered]


def _section(trial: TrialResult, number: str) -> Section:
    section = Section.of(f"trial{number.replace(' ', '-')}", f"Trial{number}", trial_blocks(trial))
    explanation = [_agreement(trial), *section.explanation]
    return replace(section, explanation=explanation, charts=[_chart(trial, section.name)])


def _agreement(trial: TrialResult) -> str:
    intervals = [(ends(arm.forecast), ends(arm.observed)) for arm in trial.arms]
    apart = sum(first[1] < second[0] or second[1] < first[0] for first, second in intervals)
    if not apart:
        return "For every design, the intervals of forecast and outcome overlap."
    return f"The forecast missed for {apart} of the {len(trial.arms)} designs: the intervals do not overlap."


def _chart(trial: TrialResult, name: str) -> Chart:
    rates = [rate for arm in trial.arms for rate in (arm.forecast, arm.observed)]
    measure = "Share of steps right" if trial.counts_steps else "Every step right"
    x = share_axis(f"{measure}, at {counted(trial.depth, 'step')}", extent(rates), near_one=True)
    arms = list(enumerate(trial.arms))
    forecasts = [Dot.level(arm.forecast, row + 0.5, rate_words(arm.forecast)) for row, arm in arms]
    outcomes = [Dot.level(arm.observed, row + 0.76, rate_words(arm.observed)) for row, arm in arms]
    return Chart(
        name=name,
        title="Forecast beside outcome",
        x=x,
        y=rows(len(arms)),
        dots=[Dots("Forecast", "grey", forecasts, "hollow"), Dots("Observed", "ink", outcomes)],
        labels=[Label((x.low, row + 0.2), describe(arm.policy).capitalize()) for row, arm in arms],
    )
