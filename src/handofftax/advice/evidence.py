"""What a study knows, and the one rule by which its kinds of evidence combine.

1. Recorded runs give the candidates and their bills. No evidence about quality changes a bill.
2. A curve gives the quality of each of those candidates. With no recorded runs, or for a job of another size,
   it gives the candidates and their bills too.
3. Whole runs of the user's own agent decide over both. What recorded runs cost is still shown beside them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import structs

from handofftax.advice.choose import Forecast, choose
from handofftax.advice.goal import Goal
from handofftax.advice.planning import joint
from handofftax.advice.planning.over_recorded import on_runs, with_quality
from handofftax.advice.planning.what_if import what_if, widened
from handofftax.advice.profile import Profile
from handofftax.advice.ranking import rank
from handofftax.advice.results import Advice, Alternative, BranchAdvice, NextStep, Observed, Option, Rival
from handofftax.core.calls import Spent
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.core.prices import stated_or_known
from handofftax.options.shared import PlanOptions

if TYPE_CHECKING:
    from handofftax.advice.rates.observed import Point
    from handofftax.advice.recorded.bills import RecordedBills

_RESIZING = ("depth", "width", "step_tokens", "base_tokens", "chunk", "note_tokens", "job_budget", "no_cache")
_WITHOUT_A_CURVE = ("target", "margin", "prices", "window", "objective")


@dataclass(frozen=True, kw_only=True)
class CurveEvidence:
    """How quality falls with load and with handoffs, and the job that this was measured for."""

    profile: Profile
    goal: Goal
    spent: Spent = field(default_factory=Spent)
    label: str = ""
    config: str | None = None
    """The study's configuration whose task and model gave it. None if any of it came from elsewhere."""
    model: str | None = None
    same_task: bool = False
    """Whether it is known, or was said, to be of the task that the recorded runs did."""
    observed: Callable[[Policy], Observed | None] | None = None
    """Gives the whole runs of that job under a policy."""
    points: "tuple[Point, ...]" = ()
    """The observed failures to which the curve was fitted, in ranges of load."""
    source: Any = None
    """What the route that made it needs for its sections of the page."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    place: str = ""
    """The study's folder or the profile's file, for messages."""
    route: str = ""
    """The name of the last route that added to it."""
    recorded: "RecordedBills | None" = None
    bills: Forecast | None = None
    """The cost of each threshold on the recorded runs."""
    handoff: Policy | None = None
    """The way of handing off that a replay found least harmful."""
    curve: CurveEvidence | None = None
    other_models: tuple[CurveEvidence, ...] = ()
    """Other models that were measured on the same records."""
    outcomes: Forecast | None = None
    """The forecast from whole runs that were made to compare designs."""
    lacking: BadInput | None = None
    """Why there is no forecast, where the study holds only part of what one needs."""
    remedy: NextStep | None = None
    """The command that would add the missing part."""

    def curve_for_the_job(self) -> CurveEvidence | None:
        """Return the curve, set against the recorded runs if there are any."""
        curve, recorded = self.curve, self.recorded
        if curve is None or recorded is None or not (runs := recorded.sample()):
            return curve
        profile = on_runs(
            curve.profile, runs, recorded.output_tokens, same_task=curve.same_task, seed=recorded.seed
        )
        assert profile.recorded is not None
        goal = Goal(
            depth=profile.recorded.depth,
            prices=recorded.main_prices or curve.goal.prices,
            template=curve.goal.template,
        )
        label = f"your runs, with {curve.label}" if curve.config else curve.label
        return CurveEvidence(profile=profile, goal=goal, spent=curve.spent, label=label)

    def is_for_recorded_runs(self, options: PlanOptions) -> bool:
        """Return whether the answer is about the recorded runs, and not about a job of another size."""
        if self.recorded is None or self.curve is None:
            return self.recorded is not None
        return bool(self.recorded.sample()) and not options.given.keys() & set(_RESIZING)


def advice_from(evidence: Evidence, options: PlanOptions, *, brief: bool = False) -> Advice:
    """Return the advice. A `brief` one is several times quicker, and has no options, curve or crossover."""
    forecast = forecast_from(evidence, options, brief=brief)
    advice = choose(forecast, forecast.goal)
    if evidence.curve is not None and evidence.outcomes is None:
        advice = replace(advice, observed_curve=evidence.curve.points)
    if evidence.curve is None or evidence.outcomes is not None or evidence.is_for_recorded_runs(options):
        return advice
    advice = _with_observed(advice, evidence.curve)
    if not evidence.other_models:
        return advice
    plans = [
        replace(advice, model=evidence.curve.model),
        *(
            replace(advice_from(Evidence(curve=own), options, brief=brief), model=own.model)
            for own in evidence.other_models
        ),
    ]
    best = rank(plans).best
    return replace(best, other_models=tuple(plan for plan in plans if plan is not best))


Holder = TypeVar("Holder", Alternative, BranchAdvice, Rival)


def _with_observed(advice: Advice, curve: CurveEvidence) -> Advice:
    """Add the study's whole runs to the advice, if it is for the job that they measured."""
    sizes = [(each.base_tokens, each.step_tokens) for each in (advice.profile, curve.profile)]
    if not curve.observed or advice.goal.depth != curve.goal.depth or sizes[0] != sizes[1]:
        return advice
    if advice.goal.width is not None:
        return advice
    observed = curve.observed

    def seen(option: Option) -> Option:
        runs = option.observed or observed(option.policy)
        if runs and runs.succeeded and not option.fits:
            # Measuring stops short of the window, so only the episodes that fit were run to their end.
            return option
        return structs.replace(option, observed=runs)

    def within(holder: Holder) -> Holder:
        return structs.replace(holder, option=seen(holder.option))

    return replace(
        advice,
        choice=seen(advice.choice),
        baseline=seen(advice.baseline),
        single=seen(advice.single),
        best_chain=advice.best_chain and seen(advice.best_chain),
        branches=advice.branches and within(advice.branches),
        against_baseline=advice.against_baseline and within(advice.against_baseline),
        cheaper=advice.cheaper and within(advice.cheaper),
        usual=advice.usual and within(advice.usual),
        joint=advice.joint and structs.replace(advice.joint, rivals=tuple(map(within, advice.joint.rivals))),
        options=tuple(map(seen, advice.options)),
    )


def forecast_from(evidence: Evidence, options: PlanOptions, *, brief: bool = False) -> Forecast:
    bills, curve = evidence.bills, evidence.curve_for_the_job()
    if curve is not None and evidence.outcomes is None:
        goal = goal_for(curve.goal, options)
        profile = what_if(
            curve.profile,
            tax=options.tax,
            note_tokens=goal.note_tokens,
            base_tokens=options.base_tokens,
            step_tokens=options.step_tokens,
        )
        if options.width is not None:
            profile, goal = widened(profile, goal, options.width, options.depth)
        if bills and evidence.recorded and evidence.is_for_recorded_runs(options):
            return with_quality(bills, evidence.recorded, profile, goal, curve.spent, curve.label)
        forecast = joint.forecast_of(profile, goal, curve.spent, curve.label, brief=brief)
        return replace(forecast, config=curve.config)
    if (observed := evidence.outcomes or bills) is None:
        raise evidence.lacking or BadInput(
            f"The study in {evidence.place} holds no measurements yet.", "no_data"
        )
    forecast = observed
    options.refuse(
        [
            name
            for name in options.given
            if name not in _WITHOUT_A_CURVE or (name == "objective" and forecast is bills)
        ],
        "This study is of one agent's own runs, and has no curve to forecast another job by, so it takes "
        "no {}.",
    )
    goal = replace(_with_rule(forecast.goal, options), window=options.window or forecast.goal.window)
    forecast = replace(forecast, goal=goal)
    return _beside_bills(forecast, bills) if bills and observed is not bills else forecast


def _beside_bills(outcomes: Forecast, bills: Forecast) -> Forecast:
    def explain(advice: Advice, place: int) -> Advice:
        advice = outcomes.explain(advice, place) if outcomes.explain else advice
        by_the_bill = choose(bills, bills.goal)
        return replace(advice, by_the_bill=by_the_bill)

    return replace(outcomes, explain=explain)


def goal_for(goal: Goal, options: PlanOptions) -> Goal:
    """Return a source's own goal, with what the options change."""
    if (limit := options.job_budget) is not None:
        if limit.seconds is not None:
            raise BadInput("--job-budget takes tokens or money. Time is not forecast.")
        goal = replace(goal, job_tokens=limit.tokens, job_usd=limit.usd)
    return replace(
        _with_rule(goal, options),
        depth=options.depth or goal.depth,
        objective=options.objective or goal.objective,
        chunks=options.chunk if "chunk" in options.given else goal.chunks,
        note_tokens=options.note_tokens if "note_tokens" in options.given else goal.note_tokens,
        window=options.window or goal.window,
        prices=stated_or_known(options.prices, goal.prices),
        cache=goal.cache and not options.no_cache,
    )


def _with_rule(goal: Goal, options: PlanOptions) -> Goal:
    """Return the goal with any given target or margin in place of the rule that the study remembers."""
    if options.target is None and options.margin is None:
        return goal
    return replace(goal, target=options.target, margin=options.margin)
