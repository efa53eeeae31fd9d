"""A study of transcripts: the bill against the threshold, a typical run, and where the money goes."""

from collections.abc import Iterator

from handofftax.advice.recorded.results import Threshold
from handofftax.advice.results import Advice
from handofftax.core.estimates import Estimate
from handofftax.reporting.charts import (
    Chart,
    Dot,
    Dots,
    Label,
    Line,
    Marker,
    Zone,
    linear,
    rows,
    share_axis,
    short,
)
from handofftax.reporting.numbers import amount, counted
from handofftax.reporting.page.curve import LOAD
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words.recorded import compaction, row_saving
from handofftax.reporting.words.tables import options_table
from handofftax.routes.transcripts.details import TranscriptDetails
from handofftax.routes.transcripts.replay.page import replay_sections

_SPENT_ON = {
    "cached_history": "History, read from the cache",
    "uncached_history": "History that missed the cache",
    "new_input": "New input",
    "output": "Output",
    "summaries": "Summaries and server tools",
}


def transcript_sections(whole: Advice, examples: int) -> Iterator[Section]:
    advice = whole if isinstance(whole.details, TranscriptDetails) else whole.by_the_bill
    if advice is None or not isinstance(details := advice.details, TranscriptDetails):
        return
    if blocks := list(details.other_changes()):
        yield Section(name="levers", title="What else would lower the bill", blocks=blocks)
    if details.replay:
        yield from replay_sections(details.replay, advice.policy, examples)
    if len(details.thresholds) > 1:
        yield _bill(advice, details)
    yield _typical_run(details)
    if details.spending:
        yield _spending(details)


def _bill(advice: Advice, details: TranscriptDetails) -> Section:
    shown = [row for row in details.thresholds if row.compact_at_tokens and not row.too_low]
    return Section(
        name="bill",
        title="The bill",
        finding="A lower threshold sends less history with each call, and pays for more compactions.",
        explanation=[
            "Each run is replayed at its own step sizes, with its own luck with the cache, after the cost of "
            "its recorded compactions is taken out.",
            compaction(details.restart),
        ],
        charts=[_bill_chart(details, shown)] if len(shown) > 1 else [],
        blocks=[options_table(advice), *details.by_model()],
    )


def _bill_chart(advice: TranscriptDetails, shown: list[Threshold]) -> Chart:
    whole, unit = (advice.today.usd, "${}") if advice.today.usd else (100.0, "{}%")
    sizes = [row.compact_at_tokens or 0 for row in shown]
    bills = [Estimate(*(whole * (1 - end) for end in (r.saving, r.saving_high, r.saving_low))) for r in shown]
    tips = [f"{size:,} tokens: saves {row_saving(row)}" for size, row in zip(sizes, shown, strict=True)]
    x, chosen = linear("Compacting at, in tokens", sizes), advice.choice.policy.compact_at_tokens
    marked = [Dot((size, bill.value)) for size, bill in zip(sizes, bills, strict=True) if size == chosen]
    return Chart(
        name="bill",
        title="The bill, against the threshold",
        x=x,
        y=linear("All runs", [whole, *extent(bills)], lambda value: unit.format(short(value))),
        lines=[
            Line.through("Replayed", "blue", sizes, bills, tips),
            Line("As recorded", "orange", [(x.low, whole), (x.high, whole)], dashed=True),
        ],
        dots=[Dots("Advised", "blue", marked, "large")] if marked and advice.choice.changes else [],
        rules=[Marker(advice.restart.tokens, "a run restarts here")] * (advice.restart.tokens < x.high),
    )


def _typical_run(advice: TranscriptDetails) -> Section:
    run = advice.typical_run
    lines = [Line("As recorded", "orange", list(zip(run.steps, run.recorded, strict=True)))]
    if advice.choice.changes:
        lines.insert(0, Line("As advised", "blue", list(zip(run.steps, run.advised, strict=True))))
    x, y = linear("Step", run.steps, whole=True), linear(LOAD, [*run.recorded, *run.advised])
    return Section(
        name="run",
        title="A typical run",
        finding=f"It takes {counted(run.steps[-1], 'step')}, and reaches {amount(max(run.recorded))} tokens.",
        explanation=[
            "Half of the bill comes from runs that cost at least as much.",
            "A call pays for its whole load.",
        ],
        charts=[Chart(name="load", title="Its load, step by step", x=x, y=y, lines=lines)],
    )


def _spending(advice: TranscriptDetails) -> Section:
    parts = [
        (_SPENT_ON[name], share, "history" in name)
        for name, share in advice.spending.items()
        if share >= 0.0005
    ]
    bars = [
        Zone(
            "",
            "blue" if history else "grey",
            [(0, n + 0.5), (share, n + 0.5), (share, n + 0.9), (0, n + 0.9)],
        )
        for n, (_, share, history) in enumerate(parts)
    ]
    resent = sum(share for _, share, history in parts if history)
    chart = Chart(
        name="spending",
        title="Today's bill, by what it pays for",
        x=share_axis("Share of the bill", [share for _, share, _ in parts]),
        y=rows(len(parts)),
        zones=bars,
        labels=[Label((0, n + 0.28), f"{name}: {share:.0%}") for n, (name, share, _) in enumerate(parts)],
    )
    return Section(
        name="spending",
        title="Where the money goes",
        finding=f"{resent:.0%} pays for sending the history again.",
        explanation=[
            "That is the only part that a threshold can lower. A cache misses mostly after a pause."
        ],
        charts=[chart],
    )
