"""Each part of a fit in words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from handofftax.advice.planning.thresholds import ThresholdRule
from handofftax.advice.rates.observed import ObservedComparison, Point, ThinkingPoint
from handofftax.advice.rates.repeats import Repeats
from handofftax.advice.recorded.results import Restart, Threshold
from handofftax.core.blocks import GAP, Aside, Block, Headline, Paragraph, ResultTable
from handofftax.core.estimates import Estimate
from handofftax.reporting.numbers import amount, counted, money, percent
from handofftax.reporting.words.recorded import compaction, row_saving
from handofftax.routes.tables.summaries import Arm, ThresholdGuidance, WorkloadSummary

_MOST_ROWS = 30
_SIZES_SHOWN = (1, 2, 3, 4, 5, 8, 16, 32, 64)


def sources(files: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> Iterator[Block]:
    if len(files) == 1:
        yield Aside(f"Read {files[0]['name']} ({files[0]['format']}).")
    elif files:
        kinds = Counter(file["format"] for file in files)
        yield Aside(f"Read {len(files):,} files ({', '.join(kinds)}).")
    if columns:
        yield Aside(f"Columns: {', '.join(f'{part} = {name}' for part, name in columns.items())}.")


def total(failures: int, observations: int, failure: Estimate | None) -> Iterator[Block]:
    if failure:
        yield Headline(f"{failures:,} of {observations:,} trials failed: {percent(failure)}.")


def curve(points: Sequence[Point]) -> Iterator[Block]:
    if len(points) < 2:
        return
    rows = [
        (
            f"{point.min_load:,}" + (f" to {point.max_load:,}" if point.max_load > point.min_load else ""),
            f"{point.observations:,}",
            f"{point.failures:,}",
            percent(point.failure),
        )
        for point in points
    ]
    yield ResultTable(("Load, in tokens", "Trials", "Failed", "Failure (95%)"), rows)


def thinking(budgets: Sequence[ThinkingPoint], cutoffs: Sequence[ThinkingPoint]) -> Iterator[Block]:
    def rows(points: Sequence[ThinkingPoint]) -> list[tuple[str, str, str]]:
        return [
            (
                f"{p.budget:,}" if isinstance(p.budget, int) else p.budget,
                f"{p.observations:,}",
                percent(p.failure),
            )
            for p in points
        ]

    if cutoffs:
        yield ResultTable(("If cut off at", "Trials", "Failure (95%)"), rows(cutoffs))
    elif budgets:
        yield ResultTable(("Thinking", "Trials", "Failure (95%)"), rows(budgets))


def samples(samples: Repeats | None) -> Iterator[Block]:
    if not samples:
        return
    rho = samples.correlation
    yield Headline(
        f"However many samples vote, the majority fails on {percent(samples.vote_floor)} of problems."
    )
    fitting = [
        f"A {name.replace('_', ' ')} law fits, and would put it at {percent(law.floor)}."
        for name, law in samples.laws.items()
        if law.fits
    ]
    bound = samples.floor_bound
    words = [
        *(fitting or ["Neither a common shock nor a beta law fits."]),
        f"Over {samples.problems:,} problems, two samples' failures correlate at {rho.value:.2f} "
        f"({rho.low or 0:.2f} to {rho.high or 0:.2f})"
        + (f", which alone allows up to {bound.value:.1%}." if bound else "."),
    ]
    yield Paragraph(" ".join(words))
    columns = {
        "Any right (pass@k)": samples.pass_at,
        "All right (pass^k)": samples.pass_all,
        "Majority": samples.majority,
    }
    if samples.plurality:
        columns["Plurality"] = samples.plurality
    sizes = [k for k in samples.pass_at if k in _SIZES_SHOWN or k == max(samples.pass_at)]
    yield GAP
    yield ResultTable(
        ("Samples", *columns), [(k, *(f"{by_k[k]:.1%}" for by_k in columns.values())) for k in sizes]
    )


def arms(arms: Sequence[Arm]) -> Iterator[Block]:
    if not arms:
        return
    priced = any(arm.cost is not None for arm in arms)
    rows = [
        (
            _name(arm.model, arm.arm),
            f"{arm.observations - arm.failures:,} of {arm.observations:,}",
            percent(arm.success),
            *(["" if arm.cost is None else money(arm.cost + (arm.note_cost or 0))] if priced else []),
        )
        for arm in arms
    ]
    yield from _some(("", "Right", "Success (95%)", *(["Mean cost"] if priced else [])), rows)


def comparisons(comparisons: Sequence[ObservedComparison]) -> Iterator[Block]:
    if not comparisons:
        return
    priced = any(comparison.cost_change for comparison in comparisons)
    rows = [
        (
            f"{_name(each.model, each.arm)} against {each.baseline}",
            f"{each.pairs:,}",
            _signed(each.gain, 1),
            f"{each.p_value:.2g}",
            *([_signed(each.cost_change, 0) if each.cost_change else ""] if priced else []),
        )
        for each in comparisons
    ]
    yield from _some(
        ("On the same problems", "Pairs", "Gain, in points", "p", *(["Cost, in %"] if priced else [])), rows
    )


def workload(work: WorkloadSummary | None) -> Iterator[Block]:
    if not work:
        return
    yield Headline(f"{counted(work.runs, 'run')}, {counted(work.calls, 'call')}.")
    words = [f"A typical run starts at {work.base_tokens:,} tokens and takes {counted(work.depth, 'call')}."]
    if work.step_tokens is not None:
        median, high = work.step_quantiles["median"], work.step_quantiles["p90"]
        words.append(
            f"A step adds {work.step_tokens:,.0f} on average (median {median:,.0f}; one in ten over "
            f"{high:,.0f})."
        )
    words.append(
        f"The largest prompt is {work.max_load:,}, with {counted(work.compactions, 'compaction')} in all."
    )
    cached = (
        f", {work.cached_tokens / work.prompt_tokens:.0%} of them cached"
        if work.cached_tokens is not None
        else ""
    )
    usd = f", for {money(work.usd)} at {work.prices}" if work.usd is not None else ""
    words.append(
        f"They read {amount(work.prompt_tokens)} tokens{cached}, and wrote {amount(work.output_tokens)}{usd}."
    )
    yield Paragraph(" ".join(words))


def thresholds(thresholds: Sequence[Threshold], restart: Restart | None, note_tokens: int) -> Iterator[Block]:
    if not thresholds:
        return
    priced = thresholds[0].usd is not None
    rows = [
        (
            _size(each.compact_at_tokens),
            f"{each.share_compacting:.0%}",
            f"{each.handoffs:,}",
            amount(each.prompt_tokens),
            *([money(each.usd or 0)] if priced else []),
            row_saving(each),
        )
        for each in thresholds
    ]
    if restart:
        yield Paragraph(f"{compaction(restart)} Had they compacted:")
    else:
        yield Paragraph(f"Had they compacted, with notes of {note_tokens:,} tokens:")
    yield ResultTable(
        ("At", "Runs compacting", "Compactions", "Prompt tokens", *(["Bill"] if priced else []), "Saving"),
        rows,
    )


def guidance(guidance: ThresholdGuidance | None) -> Iterator[Block]:
    if not guidance:
        return
    yield (Paragraph if guidance.policy else Headline)(_rules(guidance.rules))
    if guidance.policy:
        size = guidance.policy.compact_at_tokens
        yield Headline(
            f"At a tax of {guidance.tax:g}: {f'hand off at {size:,} tokens' if size else 'carry on'}."
        )
        rows = [(_size(each.compact_at_tokens), percent(each.success)) for each in guidance.forecasts]
        yield ResultTable(("At", "Every step right (95%)"), [*rows[1:], rows[0]])


def _rules(rules: Sequence[ThresholdRule]) -> str:
    if not rules:
        return "On this curve no handoff pays for these runs, however little it costs."
    shown = rules if len(rules) <= 4 else [rules[0], rules[len(rules) // 2], rules[-1]]
    first, *rest = (
        f"near {rule.compact_at_tokens:,} tokens if {{}} under {rule.points:.2g} points" for rule in shown
    )
    clauses = [first.format("a note costs"), *(clause.format("it costs") for clause in rest)]
    return f"Hand off {'; '.join(clauses)}; above that, not at all."


def _some(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[Block]:
    yield ResultTable(headers, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        yield Aside(f"--json has {len(rows) - _MOST_ROWS} more.")


def _name(model: str, arm: str) -> str:
    return ", ".join(filter(None, (model, arm))) or "(none)"


def _size(tokens: int | None) -> str:
    return "never" if tokens is None else f"{tokens:,}"


def _signed(estimate: Estimate, digits: int) -> str:
    value, low, high = (
        f"{100 * (end or 0):+.{digits}f}" for end in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} ({low} to {high})"
