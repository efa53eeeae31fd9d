"""Each trial's forecast beside what happened."""

from collections.abc import Sequence
from dataclasses import replace

from handofftax.advice.results import Advice
from handofftax.advice.trial_results import TrialResult
from handofftax.reporting.charts import Chart, Dot, Dots, Label, rows, share_axis
from handofftax.reporting.display import blocks_of
from handofftax.reporting.numbers import counted, rate_words
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words.jobs import against_the_forecast, arm_name
from handofftax.reporting.words.policy import describe


def trial_sections(trials: Sequence[TrialResult], plan: Advice) -> list[Section]:
    """Return a section for each trial, the latest first. The first screen gets the latest of the choice."""
    numbered = list(enumerate(trials, 1))[::-1]
    sections = [_section(trial, f" {number}" if len(trials) > 1 else "") for number, trial in numbered]
    arms = [(trial, arm) for _, trial in numbered for arm in reversed(trial.arms)]
    if not arms:
        return []
    of_the_choice = (pair for pair in arms if describe(pair[1].policy) == describe(plan.policy))
    words = against_the_forecast(*next(of_the_choice, arms[0]))
    return [replace(sections[0], for_the_first_screen=[words]), *sections[1:]]


def _section(trial: TrialResult, number: str) -> Section:
    section = Section.of(f"trial{number.replace(' ', '-')}", f"Trial{number}", blocks_of(trial))
    return replace(section, charts=[_chart(trial, section.name)])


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
    names = [arm_name(trial, arm) for arm in trial.arms]
    forecasts = [
        Dot.level(rate, row + 0.56, f"{names[row]}: {rate_words(rate)}")
        for row, (rate, _) in enumerate(shares)
        if trial.arms[row].has_forecast
    ]
    outcomes = [
        Dot.level(rate, row + 0.78, f"{names[row]}: {rate_words(rate)}")
        for row, (_, rate) in enumerate(shares)
    ]
    return Chart(
        name=name,
        title="Forecast beside outcome",
        x=x,
        y=rows(len(shares)),
        dots=[Dots("Forecast", "blue", forecasts), Dots("Observed", "ink", outcomes, "hollow")],
        labels=[Label((x.low, row + 0.2), name[:1].upper() + name[1:]) for row, name in enumerate(names)],
    )
