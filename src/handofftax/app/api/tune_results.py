"""A tuned plan as the public functions return it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from handofftax.app.api.plan_results import Advice
from handofftax.app.report.tune_text import render_tuned
from handofftax.core.errors import BadInput
from handofftax.jobs.study import Study
from handofftax.jobs.tune import TunedPlan, tuned_plan

if TYPE_CHECKING:
    from rich.console import RenderableType


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TunedAdvice(TunedPlan, Advice):
    def __rich__(self) -> RenderableType:
        return render_tuned(self)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"

    __repr__ = Advice.__repr__


def advice_of(study: Study, options: Mapping[str, Any]) -> TunedAdvice:
    """`options` are those of `plan`, of which few apply."""
    if unfit := [name.replace("_", "-") for name in options if name not in ("objective", "margin")]:
        raise BadInput(
            f"A study made by `tune` is of one agent's own job, so it takes no --{unfit[0]}. "
            "For a what-if, export it --to profile and plan from that."
        )
    return TunedAdvice(**vars(tuned_plan(study, **options)), study=study.folder)
