"""What a plan is made from, and the plan as the public functions return it. Neither loads a study."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from handofftax.advice.planning import Goal, Plan
from handofftax.advice.profile import Profile
from handofftax.core.calls import Spent

if TYPE_CHECKING:
    from handofftax.study.configuration import Configuration
    from handofftax.study.observations import Observations


@dataclass(frozen=True, kw_only=True)
class Source:
    profile: Profile
    goal: Goal
    """What the study was last measured for."""
    spent: Spent
    label: str
    configuration: Configuration | None = None
    observations: Observations | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Advice(Plan):
    """A `Plan`, from `advise` or `plan`.

    Attributes:
        study: The study's folder. None for a plan made from a profile.
        report: The page that `advise` wrote.
        configuration: The model and the task that were measured. Its fields may change between releases.
        other_models: Where `advise` was given several for records, the advice for each of the others.
    """

    study: Path | None = None
    report: Path | None = None
    configuration: Configuration | None = field(default=None, repr=False)
    other_models: tuple[Advice, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        places = {"study": self.study, "report": self.report}
        shown = {**super().to_dict(), **{name: str(path) for name, path in places.items() if path}}
        if self.other_models:
            shown["model"] = self.model
            shown["other_models"] = [each.to_dict() | {"model": each.model} for each in self.other_models]
        return shown

    @property
    def model(self) -> str | None:
        return self.configuration.settings.model.name if self.configuration else None

    def __repr__(self) -> str:
        return f"Advice(verdict={self.verdict!r}, policy={self.policy.to_dict()})"
