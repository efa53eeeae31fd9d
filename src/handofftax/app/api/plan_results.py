"""Plans as the public functions return them: they know where they came from, and can show themselves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from handofftax.inference.plan import Plan
from handofftax.inference.plan.comparison import PlanRanking

if TYPE_CHECKING:
    from rich.console import RenderableType

    from handofftax.jobs.configuration import Configuration


class _Printable(ABC):
    @abstractmethod
    def __rich__(self) -> RenderableType: ...

    def __str__(self) -> str:
        from handofftax.app.report.plan_text import plain

        return plain(self.__rich__())


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Advice(_Printable, Plan):
    study: Path | None = None
    report: Path | None = None
    configuration: Configuration | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        places = {"study": self.study, "report": self.report}
        return {**super().to_dict(), **{name: str(path) for name, path in places.items() if path}}

    def __rich__(self) -> RenderableType:
        from handofftax.app.report.plan_text import render

        return render(self)

    def _repr_html_(self) -> str:
        from handofftax.app.report.plan_html import to_html

        return to_html(self)

    def __repr__(self) -> str:
        return f"Advice(verdict={self.verdict!r}, policy={self.policy.to_dict()})"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(_Printable, PlanRanking):
    def __rich__(self) -> RenderableType:
        from handofftax.app.report.plan_text import render_ranking

        return render_ranking(self)

    def _repr_html_(self) -> str:
        from handofftax.app.report.plan_html import ranking_html

        return ranking_html(self)

    def __repr__(self) -> str:
        return f"Comparison(best={self.best.label!r}, plans={self.plans})"
