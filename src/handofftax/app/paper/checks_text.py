"""The paper's numbers beside ours, for the terminal."""

from __future__ import annotations

from itertools import groupby

from rich.console import Group, RenderableType

from handofftax.app.paper.analysis_text import heading
from handofftax.app.paper.check import Check
from handofftax.app.paper.results import Reproduction
from handofftax.app.report.console import table, text


def render(reproduction: Reproduction) -> RenderableType:
    checks = reproduction.checks
    notes = list(dict.fromkeys(check.note for check in checks if check.note))
    parts: list[RenderableType] = []
    for section, group in groupby(checks, key=lambda check: check.section):
        rows = [
            (
                check.name.ljust(54),
                check.printed.rjust(9),
                _ours(check).rjust(9),
                text(" agrees", "green") if check.agrees else text("differs", "yellow"),
                f"[{notes.index(check.note) + 1}]" if check.note else "",
            )
            for check in group
        ]
        parts += [text(""), table((section, "Paper", "Ours", "", "Note"), rows)]
    parts += [heading("Notes"), *(text(f"[{number}] {note}") for number, note in enumerate(notes, start=1))]
    parts += [
        heading("Not recomputed"),
        *(text(f"- {name}. {why}") for name, why in reproduction.not_recomputed.items()),
    ]
    differing = sum(not check.agrees for check in checks)
    parts.append(
        heading(
            f"{len(checks) - differing} of {len(checks)} numbers agree. The notes say why {differing} differ."
        )
    )
    if reproduction.figures:
        parts.append(text(f"Figures 2 to 6 are in {reproduction.figures[0].parent}."))
    return Group(*parts)


def _ours(check: Check) -> str:
    if check.ours is None:
        return "never"
    return str(check.ours) if isinstance(check.ours, int) else f"{check.ours:.4g}"
