"""Text for the terminal. Whatever a model, a file or a user wrote stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from handofftax.core.calls import Spent
    from handofftax.core.caveats import Caveat
    from handofftax.core.estimates import Estimate

_WIDEST = 100
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(words: object) -> str:
    """Escape codes and direction overrides are shown, not obeyed."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(words))


def text(words: object, style: str = "") -> Text:
    return Text(harmless(words), style=style)


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    made.width = min(made.width, _WIDEST) if made.is_terminal else _WIDEST
    return made


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Words in the first column, figures in the rest."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for number, header in enumerate(headers):
        made.add_column(text(header), justify="right" if number else "left", overflow="fold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return made


def warning_lines(warnings: Iterable[Caveat]) -> list[Text]:
    return [Text.assemble(("Note: ", "yellow"), text(warning.message)) for warning in warnings]


def amount(count: float) -> str:
    """1,234 or 12.3k or 1.23M."""
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= max(0.9995 * size, 9_999.5):
            return f"{count / size:.3g}{unit}" if count < 999.5 * size else f"{count / size:,.0f}{unit}"
    return f"{count:,.0f}"


def money(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.2g}" if usd >= 1e-4 else "under $0.0001"


def percent(estimate: Estimate) -> str:
    return f"{estimate.value:.1%} ({100 * (estimate.low or 0):.0f} to {100 * (estimate.high or 0):.0f})"


def spending(spent: Spent) -> str:
    parts = [f"{spent.calls:,} calls", f"{amount(spent.tokens)} tokens"]
    if spent.usd is not None:
        parts.append(money(spent.usd))
    if spent.faults:
        parts.append(f"{spent.faults:,} faults")
    return ", ".join(parts)
