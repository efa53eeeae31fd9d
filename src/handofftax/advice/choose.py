"""The one chooser: a `Forecast` of any route, and a `Goal`, into the one `Advice`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from handofftax.advice.candidates import SURE, Candidates
from handofftax.advice.goal import Goal
from handofftax.advice.profile import Flags, Floats
from handofftax.advice.results import Advice, Alternative, Basis, Option, Target, WorkWording, estimates
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput


@dataclass(frozen=True, kw_only=True, eq=False)
class Forecast:
    """The forecast that some evidence gives for each candidate policy. A candidate is known by its place."""

    basis: Basis
    goal: Goal
    """The job that it is for, and the rule by which the user wants to choose."""
    candidates: Candidates
    """Draws of each candidate's quality, and its cost."""
    option: Callable[[int], Option]
    """Gives a candidate's policy, with its forecast, its bill and what was observed of it."""
    allowed: Flags
    baseline: int
    """What the user does today, or else one agent."""
    saving_draws: Floats | None = None
    """Draws by candidates of the saving against the baseline, where quality was not measured."""
    proven: Callable[[float], Flags] | None = None
    """A route's own test of a margin, which gives the candidates shown to be within so many points."""
    keeps_baseline: bool = False
    """Whether the evidence shows that no change gains enough to be worth making."""
    terms: WorkWording = field(default_factory=WorkWording)
    spent: Spent = field(default_factory=Spent)
    label: str = ""
    config: str | None = None
    warnings: tuple[Caveat, ...] = ()
    explain: Callable[[Advice, int], Advice] | None = None
    """Adds the route's verdict, options and details, given the place of the choice. It never changes that."""

    @property
    def measures_quality(self) -> bool:
        return self.saving_draws is None


def choose(forecast: Forecast, goal: Goal) -> Advice:
    place = pick(forecast, goal)
    candidates, choice, baseline = (
        forecast.candidates,
        forecast.option(place),
        forecast.option(forecast.baseline),
    )
    advice = Advice(
        basis=forecast.basis,
        choice=choice,
        baseline=baseline,
        single=baseline,
        options=(),
        spent=forecast.spent,
        warnings=forecast.warnings,
        label=forecast.label,
        terms=forecast.terms,
        goal=goal,
        config=forecast.config,
    )
    if forecast.measures_quality:
        gain = candidates.rate[:, [place]] - candidates.rate[:, [forecast.baseline]]
        saving = 1 - choice.cost / baseline.cost if baseline.cost else 0.0
        advice = replace(
            advice,
            quality_draws=candidates.log_rate[:, place],
            regret=candidates.regret(place, forecast.allowed),
            target=Target.of(goal.target, candidates.rate[:, place]),
            against_baseline=Alternative(option=choice, gain=estimates(gain)[0], saving=saving),
        )
    if forecast.explain is None:
        every = tuple(map(forecast.option, range(len(forecast.allowed))))
        return replace(advice, options=every).with_findings_apart()
    return forecast.explain(advice, place).with_findings_apart()


def pick(forecast: Forecast, goal: Goal) -> int:
    """Return the place of the choice. A target comes before a margin, and a margin before the objective."""
    candidates, allowed, baseline = forecast.candidates, forecast.allowed, forecast.baseline
    if forecast.saving_draws is not None:
        if goal.target is not None or goal.margin is not None:
            raise BadInput(
                "--target and --margin are about success, which this study has not measured. "
                "`handofftax tune` measures it on your own agent."
            )
        # Today's setting stays unless another is surely cheaper, or it does not fit the window.
        is_worth_a_change = (forecast.saving_draws > 0).mean(axis=0) >= SURE
        is_worth_a_change[baseline] = True
        return candidates.best(allowed & is_worth_a_change if allowed[baseline] else allowed)
    if goal.target is not None:
        return candidates.best_buy(goal.target, allowed)
    if goal.margin is not None:
        return _within_margin(forecast, goal.margin)
    return baseline if forecast.keeps_baseline and allowed[baseline] else candidates.best(allowed)


def _within_margin(forecast: Forecast, points: float) -> int:
    """Return the cheapest candidate that is surely within the margin of the baseline.

    It must also be within the margin of the best such candidate on average. Otherwise a poor baseline would
    make every poor design look safe.
    """
    candidates = forecast.candidates
    safe = forecast.allowed & candidates.surely_within(points, forecast.baseline)
    if forecast.proven is not None:
        safe &= forecast.proven(points) | (np.arange(len(safe)) == forecast.baseline)
    if not safe.any():
        return candidates.best(forecast.allowed)
    mean = candidates.rate.mean(axis=0)
    return candidates.cheapest(safe & (mean >= mean[safe].max() - points / 100 - 1e-12))
