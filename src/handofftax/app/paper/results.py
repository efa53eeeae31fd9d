"""Every check, gathered."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from handofftax.app.paper import measurement_checks, theory_checks
from handofftax.app.paper.check import Check

_SECTIONS = {
    "Section 4": theory_checks.decomposition,
    "Section 5": theory_checks.redundancy,
    "Table 3": theory_checks.reductions,
    "Section 9": measurement_checks.pilot,
    "Section 10": measurement_checks.ledger,
    "Appendix B": theory_checks.appendix,
}


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    checks: tuple[Check, ...]
    not_recomputed: dict[str, str]
    """What the printed paper does not allow, and why."""
    figures: tuple[Path, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "checks": msgspec.to_builtins(list(self.checks)),
            "not_recomputed": [
                {"name": name, "reason": reason} for name, reason in self.not_recomputed.items()
            ],
            "figures": [str(path) for path in self.figures],
        }


def reproduce(figures: tuple[Path, ...] = ()) -> Reproduction:
    checks = (replace(check, section=section) for section, make in _SECTIONS.items() for check in make())
    return Reproduction(
        checks=tuple(checks), not_recomputed=dict(measurement_checks.NOT_RECOMPUTED), figures=figures
    )
