"""A tuned plan as the public functions return it."""

from dataclasses import dataclass

from handofftax.app.api.options import PlanOptions
from handofftax.app.api.plan_results import Advice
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


def advice_of(study: Study, options: PlanOptions) -> TunedAdvice:
    """`options` are those of `plan`, of which few apply."""
    options.refuse(
        [name for name in options.given if name not in ("objective", "margin")],
        "A study made by `tune` is of one agent's own job, so it takes no {}. "
        "For a what-if, export it --to profile and plan from that.",
    )
    return TunedAdvice(
        **vars(tuned_plan(study, objective=options.objective, margin=options.margin)), study=study.folder
    )
