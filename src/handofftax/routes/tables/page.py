"""What `fit` made of a user's own files."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
from msgspec import structs

from handofftax.advice.evidence import Evidence
from handofftax.advice.results import Advice
from handofftax.core.blocks import GAP, Aside, Headline
from handofftax.core.estimates import Estimate
from handofftax.measuring.page import measured_sections
from handofftax.reporting.charts import Chart, Dots, Line, linear, logarithmic, share_axis, tone
from handofftax.reporting.numbers import rate_words, share
from handofftax.reporting.page.curve import LOAD, GradedSteps, dots
from handofftax.reporting.page.parts import Section, extent, last_part, listing
from handofftax.reporting.page.plan_sections import plan_sections
from handofftax.routes.tables.results import FitResult
from handofftax.routes.tables.saved import summaries
from handofftax.study.store import Study

_MOST_ROWS = 8


def table_sections(study: Study, evidence: Evidence, advice: Advice | None) -> Iterator[Section]:
    """Yield the sections of each fit, with the latest first.

    Recorded runs have sections of their own where there is advice.
    """
    if advice and evidence.route == "tables":
        yield from plan_sections(advice, GradedSteps())
        yield from measured_sections(study, advice)
    fits = msgspec.convert([*summaries(study).values()], list[FitResult], str_keys=True)
    for number, fit in reversed(list(enumerate(fits, 1))):
        if fit.observations or (fit.workload and advice is None):
            yield _section(fit, f"data-{number}")


def _section(fit: FitResult, name: str) -> Section:
    files = [{**file, "name": last_part(file["name"])} for file in fit.files]
    blocks = [each for each in structs.replace(fit, study=None, files=files).blocks() if each != GAP]
    # What was read and the first finding stand beside the charts. Later findings stay with their tables.
    lead = next((n for n, each in enumerate(blocks) if not isinstance(each, Aside)), len(blocks))
    lead += any(isinstance(each, Headline) for each in blocks[lead : lead + 1])
    charts = [chart for draw in (_curve, _votes, _thinking, _arms, _thresholds) for chart in draw(fit, name)]
    section = replace(Section.of(name, _title(fit), blocks[:lead]), charts=charts, blocks=blocks[lead:])
    if len(fit.curve) < 2:
        return section
    first, last = fit.curve[0], fit.curve[-1]
    finding = (
        f"{share(first.failure.value)} of trials fail at about {first.load:,} tokens, and "
        f"{share(last.failure.value)} at about {last.load:,}."
    )
    return replace(section, finding=finding, explanation=[section.finding, *section.explanation])


def _title(fit: FitResult) -> str:
    held = {
        "traces": fit.workload,
        "curve": len(fit.curve) > 1,
        "comparison": fit.arms,
        "samples": fit.samples,
    }
    return f"Your {next((name for name, found in held.items() if found), 'data')}"


def _curve(fit: FitResult, name: str) -> Iterator[Chart]:
    if len(fit.curve) > 1:
        loads = [point.load for point in fit.curve]
        yield Chart(
            name=f"{name}-curve",
            title="Failure, against load",
            x=logarithmic(LOAD, loads) if 0 < 100 * loads[0] < loads[-1] else linear(LOAD, loads),
            y=share_axis("Trials that fail", extent([point.failure for point in fit.curve])),
            dots=[Dots("", "ink", dots(fit.curve))],
        )


def _votes(fit: FitResult, name: str) -> Iterator[Chart]:
    if not (samples := fit.samples):
        return
    rules = {
        "Majority": samples.majority,
        "Plurality": samples.plurality,
        "Best possible pick": samples.pass_at,
    }
    lines = []
    for number, (rule, by_k) in enumerate(rules.items()):
        if points := [(k, 1 - right) for k, right in (by_k or {}).items()]:
            lines.append(
                Line(rule, tone(number), points, tips=[f"{k} samples: {wrong:.1%}" for k, wrong in points])
            )
    x = logarithmic("Samples of each problem", [1, max(2, *samples.pass_at)])
    tips = [f"No majority fails less often than {rate_words(samples.vote_floor)}"]
    floor = Line.through("Floor of a majority", "grey", [x.low, x.high], [samples.vote_floor] * 2, tips)
    heights = [height for line in (*lines, floor) for _, height in (*line.points, *line.band)]
    yield Chart(
        name=f"{name}-votes",
        title="Failure, against votes",
        x=x,
        y=share_axis("Problems that fail", heights),
        lines=[replace(floor, dashed=True), *lines],
    )


def _thinking(fit: FitResult, name: str) -> Iterator[Chart]:
    points = fit.cutoffs or fit.thinking
    if len(points) > 1:
        words = [f"{p.budget:,} tokens" if isinstance(p.budget, int) else p.budget for p in points]
        title = "Failure, had thinking been cut off" if fit.cutoffs else "Failure, against thinking"
        rates = [(budget, point.failure) for budget, point in zip(words, points, strict=True)]
        yield _listed(f"{name}-thinking", title, "Trials that fail", rates)


def _arms(fit: FitResult, name: str) -> Iterator[Chart]:
    if 1 < len(fit.arms) <= _MOST_ROWS:
        rates = [(", ".join(filter(None, (arm.model, arm.arm))), arm.success) for arm in fit.arms]
        yield _listed(f"{name}-arms", "Success of each arm", "Trials that succeed", rates)


def _thresholds(fit: FitResult, name: str) -> Iterator[Chart]:
    limited = [(each.compact_at_tokens, each) for each in fit.thresholds if each.compact_at_tokens]
    if len(limited) > 1:
        points = sorted((float(size), each.saving) for size, each in limited)
        tips = [f"{size:,.0f} tokens: {saving:.0%}" for size, saving in points]
        yield Chart(
            name=f"{name}-saving",
            title="Saving, had the runs compacted",
            x=logarithmic("Compacting at, in tokens", [size for size, _ in points]),
            y=linear("Saved", [saving for _, saving in points], lambda saving: f"{100 * saving:.4g}%"),
            lines=[Line("", "blue", points, tips=tips)],
        )


def _listed(name: str, title: str, measure: str, rates: list[tuple[str, Estimate]]) -> Chart:
    """Return a chart with one row for each named rate."""
    x = share_axis(measure, extent([rate for _, rate in rates]))
    return listing(name, title, x, [(words, "blue", rate, rate_words(rate)) for words, rate in rates])
