"""A study of transcripts: the levers, the bill against the threshold, and where the money goes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from handofftax.advice.recorded.results import BillShare, Threshold
from handofftax.advice.results import Advice
from handofftax.core.blocks import Block, Headline, Paragraph, ResultTable
from handofftax.core.estimates import Estimate
from handofftax.reporting.charts import (
    Chart,
    Dot,
    Dots,
    Label,
    Line,
    Marker,
    linear,
    rows,
    share_axis,
    short,
)
from handofftax.reporting.numbers import amount, counted, money
from handofftax.reporting.page.curve import LOAD
from handofftax.reporting.page.parts import Section, extent
from handofftax.reporting.words.recorded import compaction, row_saving
from handofftax.reporting.words.tables import options_table
from handofftax.routes.transcripts import words
from handofftax.routes.transcripts.details import TranscriptDetails
from handofftax.routes.transcripts.levers import whole_agents
from handofftax.routes.transcripts.replay.page import replay_sections
from handofftax.routes.transcripts.results import AgentAdvice

_MOST_PARTS, _MOST_PROJECTS, _MOST_WEEKS = 12, 12, 26


def transcript_sections(whole: Advice, examples: int) -> Iterator[Section]:
    advice = whole if isinstance(whole.details, TranscriptDetails) else whole.by_the_bill
    if advice is None or not isinstance(details := advice.details, TranscriptDetails):
        return
    if details.changes:
        yield _changes(details)
    best, rest = words.best_and_rest(details.levers)
    if levers := best + rest:
        yield Section(
            name="levers",
            title="What would lower the bill",
            explanation=[
                "Each saving is for that change alone, as a share of its agent's bill. The advised changes "
                "come first, led by those that cannot change the work."
            ],
            blocks=[words.lever_table(levers, "Change"), *words.what_if_notes(levers)],
        )
    if details.replay:
        yield from replay_sections(details.replay, advice.policy, examples)
    if len(details.thresholds) > 1:
        yield _bill(advice, details)
    yield _typical_run(details)
    if details.spending:
        yield _spending(details)
    if details.subagents:
        blocks = words.subagent_blocks(details.subagents, details.saved_in_subagents)
        finding = Headline(words.subagent_finding(details.subagents))
        yield Section.of("subagents", "Do the sub-agents pay?", [finding, *blocks])


def _changes(details: TranscriptDetails) -> Section:
    blocks: list[Block] = []
    for each in details.changes:
        blocks += [Paragraph(words.change_finding(each)), words.change_table(each)]
    return Section(name="change", title="Did it come true?", explanation=[words.CHANGE_METHOD], blocks=blocks)


def _bill(advice: Advice, details: TranscriptDetails) -> Section:
    agents = whole_agents(details.agents)
    charts = [
        _bill_chart(each, shown, "bill" if each is agents[0] else f"bill-{each.agent or 'other'}")
        for each in agents
        if len(shown := [row for row in each.thresholds if row.compact_at_tokens and not row.too_low]) > 1
    ]
    options = options_table(advice)
    named = replace(options, headers=[words.sentence_case(words.title(details.agent)), *options.headers[1:]])
    return Section(
        name="bill",
        title="The bill",
        finding="A lower threshold sends less history with each call, and pays for more compactions.",
        explanation=[
            "Each run is replayed at its own step sizes, with its own luck with the cache, after the cost of "
            "its recorded compactions is taken out.",
            *(compaction(each.restart, words.title(each.agent)) for each in agents),
        ],
        charts=charts,
        blocks=[named, *details.by_model()],
    )


def _bill_chart(advice: AgentAdvice, shown: list[Threshold], name: str) -> Chart:
    whole, unit = (advice.today.usd, "${}") if advice.today.usd else (100.0, "{}%")
    sizes = [row.compact_at_tokens or 0 for row in shown]
    bills = [Estimate(*(whole * (1 - end) for end in (r.saving, r.saving_high, r.saving_low))) for r in shown]
    tips = [f"{size:,} tokens: saves {row_saving(row)}" for size, row in zip(sizes, shown, strict=True)]
    x, chosen = linear("Compacting at, in tokens", sizes), advice.choice.policy.compact_at_tokens
    marked = [Dot((size, bill.value)) for size, bill in zip(sizes, bills, strict=True) if size == chosen]
    return Chart(
        name=name,
        title=words.sentence_case(f"{words.title(advice.agent)}'s bill, against its threshold"),
        x=x,
        y=linear(
            f"Its {counted(advice.runs, 'run')}",
            [whole, *extent(bills)],
            lambda value: unit.format(short(value)),
        ),
        lines=[
            Line.through("Replayed", "blue", sizes, bills, tips),
            Line.level("As recorded", "orange", x, whole, unit.format(f"{whole:,.0f}")),
        ],
        dots=[Dots("Advised", "blue", marked, "large")] if marked and advice.choice.changes else [],
        rules=(
            [Marker(advice.restart.tokens, "a run restarts here")] if advice.restart.tokens < x.high else []
        ),
    )


def _typical_run(advice: TranscriptDetails) -> Section:
    run = advice.typical_run

    def line(name: str, tone: str, loads: Sequence[float]) -> Line:
        points = list(zip(run.steps, loads, strict=True))
        return Line(name, tone, points, tips=[f"Step {step:,}: {load:,.0f} tokens" for step, load in points])

    lines = [line("As advised", "blue", run.advised)] if advice.choice.changes else []
    lines.append(line("As recorded", "orange", run.recorded))
    x, y = linear("Step", run.steps, whole=True), linear(LOAD, [*run.recorded, *run.advised])
    title = f"The load of a typical run of {words.title(advice.agent)}, step by step"
    return Section(
        name="run",
        title="A typical run",
        finding=f"It takes {counted(run.steps[-1], 'step')}, and reaches {amount(max(run.recorded))} tokens.",
        explanation=[
            "Half of the bill comes from runs that cost at least as much as this one. Each call pays for its "
            "whole prompt, so the cost follows the area under the line."
        ],
        charts=[Chart(name="load", title=title, x=x, y=y, lines=lines)],
    )


def _spending(details: TranscriptDetails) -> Section:
    parts = [
        BillShare(
            name=words.sentence_case(words.part_name(name)),
            sessions=0,
            tokens=0,
            usd=details.total_usd and share * details.total_usd,
            share=share,
        )
        for name, share in sorted(details.spending.items(), key=lambda part: -part[1])
    ]
    charts = [_bars("spending", "The whole bill, by what it pays for", _at_most(parts, _MOST_PARTS))]
    if any(each.name for each in details.by_project):
        projects = [
            structs.replace(each, name=each.name or "No project named") for each in details.by_project
        ]
        charts.append(_bars("projects", "The whole bill, by project", _at_most(projects, _MOST_PROJECTS)))
    weeks = [structs.replace(each, name=each.name or "No date") for each in reversed(details.by_week)]
    cells = [
        (each.name, f"{each.sessions:,}", _cost(each), f"{each.share:.0%}")
        for each in _at_most(weeks, _MOST_WEEKS, "All earlier weeks")
    ]
    by_week = ResultTable(("Week beginning", "Sessions", "Cost", "Share"), cells)
    return Section(
        name="spending",
        title="Where the money goes",
        finding=words.spending_words(details.spending, most=3),
        explanation=[
            "This is the bill of every agent. A token is paid for when it enters a prompt, and again in each "
            "later prompt until a compaction drops it. Each part is charged both.",
            "An expired cache makes the history be written again, mostly after a pause. What that adds is a "
            "part of its own. Other input is your messages, and what the agent adds to them.",
        ],
        charts=charts,
        blocks=[by_week] if any(each.name for each in details.by_week) else [],
    )


def _cost(part: BillShare) -> str:
    return money(part.usd) if part.usd else f"{amount(part.tokens)} tokens"


def _at_most(parts: list[BillShare], count: int, rest_name: str = "All the rest") -> list[BillShare]:
    """Return the first parts, and the others as one, so that they still add up to the whole."""
    if len(parts) <= count:
        return parts
    rest = parts[count - 1 :]
    dollars = [each.usd for each in rest]
    together = BillShare(
        name=rest_name,
        sessions=sum(each.sessions for each in rest),
        tokens=sum(each.tokens for each in rest),
        usd=None if None in dollars else sum(filter(None, dollars)),
        share=sum(each.share for each in rest),
    )
    return [*parts[: count - 1], together]


def _bars(name: str, title: str, parts: list[BillShare]) -> Chart:
    """Draw each part as a line from zero to a dot, with its words above it."""
    names = [f"{each.name}: {each.share:.0%}{f', {money(each.usd)}' if each.usd else ''}" for each in parts]
    bars = [
        Dot((each.share, row + 0.72), [(0, row + 0.72), (each.share, row + 0.72)], names[row])
        for row, each in enumerate(parts)
    ]
    labels = [Label((0, row + 0.3), words) for row, words in enumerate(names)]
    x = share_axis("Share of the bill", [each.share for each in parts])
    return Chart(
        name=name, title=title, x=x, y=rows(len(parts)), dots=[Dots("", "blue", bars)], labels=labels
    )
