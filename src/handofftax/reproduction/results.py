"""Every check, gathered, and set beside the paper's number."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from handofftax.core.blocks import GAP, Block, Heading, Headline, Paragraph, ResultTable
from handofftax.core.display import Displayable
from handofftax.reproduction import measurement_checks, theory_checks
from handofftax.reproduction.check import Check

_SECTIONS = {
    "Section 4": theory_checks.decomposition,
    "Section 5": theory_checks.redundancy,
    "Table 3": theory_checks.reductions,
    "Section 9": measurement_checks.pilot,
    "Section 10": measurement_checks.ledger,
    "Appendix B": theory_checks.appendix,
}
_COLOURS = {" agrees": "green", "differs": "yellow"}


@dataclass(frozen=True, kw_only=True)
class Reproduction(Displayable):
    """The paper's numbers recomputed, from `paper`.

    Attributes:
        checks: Each number's `name`, `section`, the `paper`'s value, `ours`, and whether it `agrees`.
        not_recomputed: What the printed paper does not allow, and why.
        figures: The files that were drawn.
    """

    checks: tuple[Check, ...]
    not_recomputed: dict[str, str]
    figures: tuple[Path, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "checks": msgspec.to_builtins(list(self.checks)),
            "not_recomputed": [
                {"name": name, "reason": reason} for name, reason in self.not_recomputed.items()
            ],
            "figures": [str(path) for path in self.figures],
        }

    def blocks(self) -> Iterator[Block]:
        notes = list(dict.fromkeys(check.note for check in self.checks if check.note))
        for section, group in groupby(self.checks, key=lambda check: check.section):
            # Padded, so that in a terminal the columns of all the tables line up.
            rows = [
                (
                    check.name.ljust(54),
                    check.printed.rjust(9),
                    _ours(check).rjust(9),
                    " agrees" if check.agrees else "differs",
                    f"[{notes.index(check.note) + 1}]" if check.note else "",
                )
                for check in group
            ]
            yield from (GAP, ResultTable((section, "Paper", "Ours", "", "Note"), rows, colours=_COLOURS))
        yield Heading("Notes")
        yield from (Paragraph(f"[{number}] {note}") for number, note in enumerate(notes, start=1))
        yield Heading("Not recomputed")
        yield from (Paragraph(f"- {name}. {why}") for name, why in self.not_recomputed.items())
        agreeing, every = sum(check.agrees for check in self.checks), len(self.checks)
        yield GAP
        yield Headline(f"{agreeing} of {every} numbers agree. The notes say why {every - agreeing} differ.")
        if self.figures:
            yield Paragraph(f"Figures 2 to 6 are in {self.figures[0].parent}.")


def _ours(check: Check) -> str:
    if check.ours is None:
        return "never"
    return str(check.ours) if isinstance(check.ours, int) else f"{check.ours:.4g}"


def reproduce(figures: tuple[Path, ...] = ()) -> Reproduction:
    checks = (replace(check, section=section) for section, make in _SECTIONS.items() for check in make())
    return Reproduction(
        checks=tuple(checks), not_recomputed=dict(measurement_checks.NOT_RECOMPUTED), figures=figures
    )
