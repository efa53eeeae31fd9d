"""A tuned plan as the public functions return it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from handofftax.app.api.plan_results import Advice
from handofftax.core.errors import BadInput
from handofftax.jobs.study import Study
from handofftax.jobs.tune import TunedPlan, tuned_plan


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TunedAdvice(TunedPlan, Advice):
    """The `Advice` for a user's own agent, from `tune`, or from `plan` on its study.

    Attributes:
        baseline: The option for today's policy. `cheaper` is set against it.
        against_baseline: The choice's `gain` in success over it, and its `saving`.
        margin: The points of success that the choice was allowed to lose, if it was sought by cost.
        extra_steps: The steps that one handoff adds to a run.
        detectable: The difference from the baseline that these runs would detect four times in five.
        episodes: The runs that it rests on.
        cases: The different cases among them.
    """

    __repr__ = Advice.__repr__


def advice_of(study: Study, options: Mapping[str, Any]) -> TunedAdvice:
    """`options` are those of `plan`, of which few apply."""
    if unfit := [name.replace("_", "-") for name in options if name not in ("objective", "margin")]:
        raise BadInput(
            f"A study made by `tune` is of one agent's own job, so it takes no --{unfit[0]}. "
            "For a what-if, export it --to profile and plan from that."
        )
    return TunedAdvice(**vars(tuned_plan(study, **options)), study=study.folder)
