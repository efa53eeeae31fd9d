"""What the page is made of, below its first screen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import rich.table
from rich.console import Group
from rich.protocol import rich_cast

from handofftax.app.report.figures import Chart, Dot, Dots, Label, rows, share_axis
from handofftax.app.report.figures.chart import ends
from handofftax.app.report.plan_words import share
from handofftax.core.estimates import Estimate

_WARNING = "Note: "


@dataclass(frozen=True)
class Prose:
    words: str
    style: str = ""
    """`bold`, `dim` or `warning`."""


@dataclass(frozen=True)
class Table:
    """Words in the first column, figures in the rest."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked: int | None = None
    """The row to look at first."""


@dataclass(frozen=True)
class Example:
    """Something that the model wrote. `texts` are labelled, and shown as they are."""

    title: str
    remark: str
    texts: Sequence[tuple[str, str]]
    unfolded: bool = False


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Code:
    purpose: str
    text: str


Block = Prose | Table | Example | Facts | Code


@dataclass(frozen=True, kw_only=True)
class Section:
    """The finding and its explanation stand beside the charts, and the blocks below the charts."""

    name: str
    title: str
    finding: str = ""
    explanation: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    blocks: Sequence[Block] = ()


def from_terminal(shown: object) -> Iterator[Prose | Table]:
    """The sentences and tables that a command prints, so that the page never words them differently."""
    shown = rich_cast(shown)
    if isinstance(shown, Group):
        for each in shown.renderables:
            yield from from_terminal(each)
    elif isinstance(shown, rich.table.Table):
        if shown.title:
            yield Prose(str(shown.title), "bold")
        cells = [list(map(str, column.cells)) for column in shown.columns]
        yield Table([str(column.header) for column in shown.columns], list(zip(*cells, strict=True)))
    elif words := str(shown).strip():
        style = str(getattr(shown, "style", ""))
        if words.startswith(_WARNING):
            words, style = words.removeprefix(_WARNING), "warning"
        yield Prose(words, style if style in ("bold", "dim", "warning") else "")


def rate_words(rate: Estimate) -> str:
    """32.2% (23.0 to 42.1)."""
    return f"{share(rate.value)} ({spread})" if (spread := interval_words(rate)) else share(rate.value)


def interval_words(rate: Estimate) -> str:
    low, high = (f"{100 * end:.1f}" for end in ends(rate))
    return "" if low == high else f"{low} to {high}"


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def extent(estimates: Sequence[Estimate]) -> list[float]:
    """What an axis must hold in order to show these."""
    return [value for estimate in estimates for value in (estimate.value, *ends(estimate))]


def listed(name: str, title: str, measure: str, rates: list[tuple[str, Estimate]]) -> Chart:
    """One row for each named rate."""
    x = share_axis(measure, extent([rate for _, rate in rates]))
    return Chart(
        name=name,
        title=title,
        x=x,
        y=rows(len(rates)),
        dots=[
            Dots(
                "", "blue", [Dot.level(rate, n + 0.68, rate_words(rate)) for n, (_, rate) in enumerate(rates)]
            )
        ],
        labels=[Label((x.low, n + 0.28), words) for n, (words, _) in enumerate(rates)],
    )
