"""A plan as the public functions return it, which knows where it came from."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from handofftax.inference.plan import Plan

if TYPE_CHECKING:
    from handofftax.jobs.configuration import Configuration


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Advice(Plan):
    """A `Plan`, from `advise` or `plan`.

    Attributes:
        study: The study's folder. None for a plan made from a profile.
        report: The page that `advise` wrote.
        configuration: The model and the task that were measured. Its fields may change between releases.
    """

    study: Path | None = None
    report: Path | None = None
    configuration: Configuration | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        places = {"study": self.study, "report": self.report}
        return {**super().to_dict(), **{name: str(path) for name, path in places.items() if path}}

    def __repr__(self) -> str:
        return f"Advice(verdict={self.verdict!r}, policy={self.policy.to_dict()})"
