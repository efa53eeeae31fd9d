"""The one `Advice`, and the options and comparisons that it holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Struct

from handofftax.advice.goal import Goal
from handofftax.advice.probes import Family, ProbeName
from handofftax.advice.profile import Floats, Profile
from handofftax.advice.scores import ScoreRange
from handofftax.core.blocks import Block
from handofftax.core.calls import Spent
from handofftax.core.caveats import FINDINGS, Caveat
from handofftax.core.display import Displayable
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate, as_json
from handofftax.core.policy import Policy

if TYPE_CHECKING:
    from handofftax.advice.rates.observed import Point

Verdict = Literal["chain", "single", "undecided"]
_SAFE = (0.01, 0.04)
"""A regret that is not worth measuring away: expected, and at worst."""
_DOUBTS = (
    "too_weak",
    "borrowed",
    "no_handoff",
    "model_changed",
    "not_run_whole",
    "runs_disagree",
)
Basis = Literal["cost", "replay", "steps", "outcomes"]


class Observed(Struct, frozen=True):
    """The whole runs of one design that a study holds. For independent records, each record is a run."""

    runs: int
    succeeded: int
    steps: int = 0
    """The scored steps in those of the runs that shared none with another and did not meet the window."""
    steps_right: int = 0


class Option(Struct, frozen=True, kw_only=True):
    """One design with its forecast. Tokens and money are for one job, notes included."""

    chunk: int
    """The depth, for one agent."""
    policy: Policy
    note_tokens_produced: float
    success: Estimate
    step_accuracy: Estimate
    observed: Observed | None = None
    calls: float = 0.0
    prompt_tokens: int
    output_tokens: int
    handoffs: int
    peak_load: int
    longest_path: int | None = None
    """The steps that must run one after another. It is below the depth where branches run side by side."""
    usd: float | None = None
    """None when the price is unknown."""
    usd_uncached: float | None = None
    fits: bool = True
    """False when a prompt would pass the window. The job then fails, and so does every later step."""
    approximate: str | None = None
    """How the design that was forecast differs from a policy that was never measured."""
    saving: Estimate | None = None
    """The share of the bill that it saves against today's policy, or else against one agent."""

    @property
    def cost(self) -> float:
        """The cost in money where that is known, and else in tokens."""
        return self.usd or self.prompt_tokens + self.output_tokens

    def rate(self, goal: Goal) -> Estimate:
        """Return the quality that the goal counts, as a share."""
        return self.step_accuracy if goal.counts_steps else self.success

    def saving_on(self, cost: float) -> Self:
        """Return this option with its `saving` against `cost`.

        A bill follows from the sizes, so it is taken as exact.
        """
        saved = 1 - self.cost / cost if cost else 0.0
        return msgspec.structs.replace(self, saving=Estimate(saved, saved, saved))

    def to_dict(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "policy": self.policy.to_dict()}


class Alternative(Struct, frozen=True, kw_only=True):
    """An option set against another."""

    option: Option
    gain: Estimate
    """The gain in success, or in step accuracy where that is the objective."""
    saving: float
    """The share of the other's cost that it saves."""

    def to_dict(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "option": self.option.to_dict()}


class Target(Struct, frozen=True, kw_only=True):
    rate: float
    reached: bool
    probability: float
    """The chance that the choice's true rate is at least `rate`."""

    @classmethod
    def of(cls, rate: float | None, draws: Floats) -> Target | None:
        """Return how the choice stands against a target, given the draws of its rate."""
        if rate is None:
            return None
        return cls(rate=rate, reached=bool(draws.mean() >= rate), probability=float((draws >= rate).mean()))


class CurvePoint(Struct, frozen=True):
    load: int
    failure: Estimate


class Regime(Struct, frozen=True, kw_only=True):
    """The regime of exact numbers, and the values at which one agent and the best chain would tie."""

    name: Literal["flat", "falling", "costly", "shallow", "rising", "steep", "window"]
    break_even_tax: float | None
    break_even_step_tokens: float | None


class Rival(Struct, frozen=True, kw_only=True):
    """The best design of another family for the same cost, or its cheapest if none is within that."""

    family: Family
    option: Option
    within_budget: bool
    lead: Estimate
    """The choice's, in success, or in step accuracy where that is the objective."""
    probability: float
    """The chance that the choice is the better."""


class Floors(Struct, frozen=True, kw_only=True):
    """The failure floors of voting and of thinking. By Theorem 6, the lower wins at a large enough budget."""

    votes: Estimate
    thinking: Estimate
    winner: Literal["votes", "thinking", "undecided"]


class JointPlan(Struct, frozen=True, kw_only=True):
    family: Family
    """The family of the choice."""
    changed: bool
    """False when the choice is the one that chunks and notes alone would have given."""
    rivals: tuple[Rival, ...]
    floors: Floors | None

    def to_dict(self) -> dict[str, Any]:
        rivals = [{**msgspec.to_builtins(rival), "option": rival.option.to_dict()} for rival in self.rivals]
        return {**msgspec.to_builtins(self), "rivals": rivals}


class BranchAdvice(Struct, frozen=True, kw_only=True):
    """The best design that gives each of a job's branches an agent of its own."""

    width: int
    depth: int
    """The steps in the longest branch."""
    option: Option
    gain: Estimate
    """Its lead over one agent."""
    probability: float
    """The chance that it leads."""
    lost_at_merge: Estimate
    """Of the jobs whose branches are all right, the share that fail at the merge."""
    measured: bool
    """False if no merge was measured, and its loss is assumed."""

    def to_dict(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "option": self.option.to_dict()}


class NextStep(Struct, frozen=True):
    """A command to type next, and the reason for it."""

    purpose: str
    command: str


@dataclass(frozen=True, kw_only=True)
class WorkWording:
    """The words in which an answer speaks of a route's work. The defaults are for a job of several steps."""

    measure: str = "success"
    """What a gain is in, as in "3 points of success"."""
    column: str = "All steps right"
    achieves: str = "gets every step right {} of the time"
    job: str = "a job"
    """What a cost is for."""
    jobs: float = 1.0
    """How many of an option's jobs that is."""
    baseline: str = "one agent"
    is_todays: bool = False
    """Whether the baseline is what the user runs today, and so is kept unless something better is found."""
    names: Mapping[Policy, str] = field(default_factory=dict)
    """The names of policies that the usual words would not describe or tell apart."""
    agent: str | None = None
    """The coding agent that the advice is an instruction for."""
    scores: ScoreRange | None = None

    def points(self, gain: float) -> float:
        """Return a gain in hundredths of the measure's range."""
        return 100 * gain / (self.scores.width if self.scores else 1)

    @classmethod
    def of(cls, goal: Goal, *, of_records: bool = False) -> WorkWording:
        if of_records:
            return cls(
                measure="records right",
                column="Records right",
                achieves="gets {} of records right",
                job="for 1,000 records",
                jobs=1000 / goal.depth,
                baseline="one record a call",
            )
        if goal.counts_steps:
            return cls(measure="step accuracy", column="Steps right", achieves="gets {} of steps right")
        return cls()


class AgentPolicy(NamedTuple):
    """The policy advised for one coding agent, with what its setting depends on, and its other keys."""

    policy: Policy
    window: int | None = None
    model: str | None = None
    keys: dict[str, object] | None = None


class Details:
    """The part of an `Advice` that one route adds.

    Its attributes are the advice's too, and its keys join the JSON.
    """

    def to_dict(self) -> dict[str, Any]:
        return {}

    def overview(self, advice: Advice) -> list[Block]:
        """Return the headline and what the choice saves, if the route words them itself."""
        return []

    def risks(self, advice: Advice) -> list[str]:
        """Return the sentences on what the choice risks, if the route words that itself."""
        return []

    def to_paste(self, advice: Advice) -> list[tuple[str, str]]:
        """Return each setting that carries the advice out: where it goes, and its text."""
        return []

    def cells(self, option: Option) -> dict[str, str]:
        """Return the route's own columns of an option's row in the table."""
        return {}

    def rivals(self) -> list[tuple[str, Option]]:
        """Return further options for the page to set beside the choice, each with its role."""
        return []

    def blocks(self, advice: Advice) -> list[Block]:
        """Return what follows the table."""
        return []

    def basis(self, advice: Advice) -> str:
        """Return a sentence on the evidence, if the route words that itself."""
        return ""

    def for_agent(self, agent: str) -> AgentPolicy | None:
        """Return the advice for this coding agent, if the evidence is of its runs."""
        return None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Advice(Displayable):
    """The answer of `advise`, `plan` and `tune`. Rates and gains are fractions, and intervals hold 95%.

    Attributes:
        basis: The evidence that it rests on: `cost`, `replay`, `steps` or `outcomes`.
        verdict: Whether splitting the work beats one agent: `chain` if a chain or an agent for each branch
            does, `single` or `undecided`.
        choice: The design to use, with its forecast, its cost and its `saving`. `policy` is its policy.
        baseline: Today's design, or else one agent. Savings are against it.
        against_baseline: The choice's `gain` over the baseline, and its `saving`. None where quality was not
            measured.
        regret: The quality that the choice loses against the best design considered. None where nothing
            bounds it.
        target: The `rate` that was asked for, whether it is `reached`, and with what `probability`.
        options: The designs worth seeing, the choice among them.
        single: One agent throughout.
        best_chain: None if no chain is possible.
        gain: The best chain's lead over one agent.
        chain_probability: That it leads.
        branches: Where the job has branches, their `width` and `depth`, the best `option` with an agent for
            each, its `gain` over one agent with its `probability`, and the share of jobs `lost_at_merge`.
        crossover: The first depth at which some chain beats one agent. None for never.
        tax: The nats that the best chain loses at a handoff.
        curve: The failure of a step at each load.
        tokens_to_settle: The further measuring that has an even chance of ending `undecided`.
        cheaper: Against the baseline: the cheapest design that is no worse.
        usual: Against the choice: compacting at 85% of the window.
        regime: For a typed profile, why the verdict is what it is.
        joint: What probes, or a budget for the job, added.
        unmeasured: The probes that would open more designs.
        by_the_bill: Where a study holds transcripts and evidence of quality, the advice on cost alone.
        model: Where `advise` was given several models for records, the one that is advised.
        other_models: The advice for each of the others.
        spent: The calls, tokens and money that measuring took.
        warnings: What is still uncertain. Each has a `code` and a `message`.
        findings: What was learned about the job and is already in the forecast, in the same form.
        next_steps: The commands to type next, each with its `purpose`.
        label: What was measured, in a few words.
        study: The study's folder. None for a plan made from a profile.
        report: The page that `advise` wrote.
        goal: The job that it is for, and the rule by which it was chosen.
        terms: The words in which it speaks of the work.
        details: What its route adds. Those attributes can be read from the advice itself.
        fitted: The curve and the taxes that it rests on, if any.
        config: The study's configuration whose task and model it is for.
        quality_draws: Draws of the log of the choice's quality, for setting it beside another study's.
        shown: The few options for a table, if not all of them.
        observed_curve: The failures that were observed in each range of load, to which `curve` was fitted.
    """

    basis: Basis = "steps"
    verdict: Verdict = "undecided"
    choice: Option
    baseline: Option
    against_baseline: Alternative | None = None
    regret: Estimate | None = None
    target: Target | None = None
    options: tuple[Option, ...]
    single: Option
    best_chain: Option | None = None
    gain: Estimate | None = None
    chain_probability: float | None = None
    branches: BranchAdvice | None = None
    crossover: Estimate | None = None
    tax: Estimate | None = None
    curve: tuple[CurvePoint, ...] = ()
    tokens_to_settle: int | None = None
    cheaper: Alternative | None = None
    usual: Alternative | None = None
    regime: Regime | None = None
    joint: JointPlan | None = None
    unmeasured: tuple[ProbeName, ...] = ()
    by_the_bill: Advice | None = None
    model: str | None = None
    other_models: tuple[Advice, ...] = ()
    spent: Spent
    warnings: tuple[Caveat, ...]
    findings: tuple[Caveat, ...] = ()
    next_steps: tuple[NextStep, ...] = ()
    label: str = ""
    study: Path | None = None
    report: Path | None = None

    goal: Goal
    terms: WorkWording = field(default_factory=WorkWording)
    details: Details = field(default_factory=Details)
    fitted: Profile | None = None
    config: str | None = None
    quality_draws: Floats | None = None
    shown: tuple[Option, ...] = ()
    observed_curve: tuple[Point, ...] = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """Look up an attribute in the route's details, as if it were the advice's own."""
            if name.startswith("_") or name not in dir(details := vars(self).get("details")):
                raise AttributeError(f"This advice has no attribute {name!r}.")
            return getattr(details, name)

    @property
    def policy(self) -> Policy:
        return self.choice.policy

    @property
    def profile(self) -> Profile:
        if self.fitted is None:
            raise BadInput("A profile holds a curve, and this source has none. Export it --to policy.")
        return self.fitted

    @property
    def measures_quality(self) -> bool:
        return self.against_baseline is not None

    @property
    def window(self) -> int | None:
        return self.goal.window or (self.fitted.window if self.fitted else None)

    def rate(self, option: Option) -> Estimate:
        """Return the quality of an option that the goal counts, as a share."""
        return option.rate(self.goal)

    @property
    def safe_to_stop(self) -> bool:
        """Whether measuring more could gain little, whatever the verdict."""
        if self.regret is None or any(map(self.warns, _DOUBTS)):
            return False
        return self.regret.value <= _SAFE[0] and (self.regret.high or 0) <= _SAFE[1]

    @property
    def turns_on_a_goal(self) -> bool:
        """Whether the choice is only the best that probes found, at any cost, because no limit was given."""
        goal = self.goal
        is_limited = goal.target or goal.margin is not None or goal.job_tokens or goal.job_usd
        return bool(
            self.joint and self.joint.changed and not is_limited and goal.objective != "cost-per-success"
        )

    @property
    def front(self) -> list[Option]:
        """The options that no cheaper one beats, from the cheapest."""
        kept: list[Option] = []
        for option in sorted((o for o in self.options if o.fits and not o.approximate), key=lambda o: o.cost):
            if not kept or self.rate(option).value > self.rate(kept[-1]).value:
                kept.append(option)
        return kept

    def warns(self, code: str) -> bool:
        return any(warning.code == code for warning in self.warnings)

    def with_findings_apart(self) -> Advice:
        """Return this advice with each message once, and its findings taken out of its warnings."""
        said = tuple(dict.fromkeys((*self.warnings, *self.findings)))
        return replace(
            self,
            warnings=tuple(each for each in said if each.code not in FINDINGS),
            findings=tuple(each for each in said if each.code in FINDINGS),
        )

    def to_dict(self) -> dict[str, Any]:
        names = [part.name for part in fields(self)]
        content = {name: _plain(getattr(self, name)) for name in names[: names.index("study")]}
        content |= {name: str(path) for name in ("study", "report") if (path := getattr(self, name))}
        content |= {
            "safe_to_stop": self.safe_to_stop,
            "depth": self.goal.depth,
            "objective": self.goal.objective,
            "margin": self.goal.margin,
            "window": self.window,
            "prices": _plain(self.goal.prices),
        }
        for name in ("check", "method", "base_tokens", "step_tokens"):
            content[name] = getattr(self.fitted, name, None)
        return content | self.details.to_dict()

    def __repr__(self) -> str:
        return f"Advice(verdict={self.verdict!r}, policy={self.policy.to_dict()})"


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return as_json(value)


def estimates(draws: Floats, *, median: bool = False) -> list[Estimate]:
    """Return the mean, or the median, and the central 95% of each column of draws."""
    low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
    value = middle if median else draws.mean(axis=0)
    ends = (value, np.minimum(low, value), np.maximum(high, value))
    return [Estimate(*row) for row in np.column_stack(ends).tolist()]
