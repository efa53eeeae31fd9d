"""Each trial's forecast beside what happened."""

from collections.abc import Sequence
from dataclasses import replace

from handofftax.advice.trial_results import TrialResult
from handofftax.reporting.charts import Chart, Dot, Dots, Label, rows, share_axis
from handofftax.reporting.display import blocks_of
from handofftax.reporting.numbers import counted, rate_words
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words.jobs import arm_name


def trial_sections(trials: Sequence[TrialResult]) -> list[Section]:
    """The latest first."""
    numbered = reversed(list(enumerate(trials, 1)))
    return [_section(trial, f" {number}" if len(trials) > 1 else "") for number, trial in numbered]


def _section(trial: TrialResult, number: str) -> Section:
    section = Section.of(f"trial{number.replace(' ', '-')}", f"Trial{number}", blocks_of(trial))
    explanation = [_agreement(trial), *section.explanation]
    return replace(section, explanation=explanation, charts=[_chart(trial, section.name)])


def _agreement(trial: TrialResult) -> str:
    if not (missed := sum(arm.refuted for arm in trial.arms)):
        return "For every design, forecast and outcome agree within their intervals."
    return f"The forecast missed for {missed} of {counted(len(trial.arms), 'design')}."


def _chart(trial: TrialResult, name: str) -> Chart:
    shares = [(arm.forecast, arm.observed) for arm in trial.arms]
    measure = "Share of steps right" if trial.counts_steps else "Every step right"
    measure += f", at {counted(trial.depth, 'step')}"
    if trial.records:
        measure = "Records right"
    if trial.of_agent:
        measure = "Runs that succeed"
        if scale := trial.score_range:
            measure = "Mean score, as a share of its range"
            shares = [(scale.share(forecast), scale.share(observed)) for forecast, observed in shares]
    x = share_axis(measure, extent([rate for pair in shares for rate in pair]), near_one=True)
    forecasts = [
        Dot.level(rate, row + 0.5, rate_words(rate))
        for row, (rate, _) in enumerate(shares)
        if trial.arms[row].has_forecast
    ]
    outcomes = [Dot.level(rate, row + 0.76, rate_words(rate)) for row, (_, rate) in enumerate(shares)]
    names = [arm_name(trial, arm) for arm in trial.arms]
    return Chart(
        name=name,
        title="Forecast beside outcome",
        x=x,
        y=rows(len(shares)),
        dots=[Dots("Forecast", "grey", forecasts, "hollow"), Dots("Observed", "ink", outcomes)],
        labels=[Label((x.low, row + 0.2), name[:1].upper() + name[1:]) for row, name in enumerate(names)],
    )
