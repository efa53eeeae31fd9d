"""What planning hands back."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Struct

from handofftax.advice.goal import Goal
from handofftax.advice.probes import Family, ProbeName
from handofftax.advice.profile import Floats, Profile
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.estimates import Estimate, as_json
from handofftax.core.policy import Policy

Verdict = Literal["chain", "single", "undecided"]
_SAFE = (0.01, 0.04)
"""A regret that is not worth measuring away: expected, and at worst."""
_DOUBTS = (
    "too_weak",
    "borrowed",
    "no_handoff",
    "one_step",
    "model_changed",
    "not_run_whole",
    "runs_disagree",
)
Basis = Literal["cost", "replay", "steps", "outcomes"]


class Option(Struct, frozen=True, kw_only=True):
    """One design with its forecast. Tokens and money are for one job, notes included."""

    chunk: int
    """The depth, for one agent."""
    policy: Policy
    note_tokens_produced: float
    success: Estimate
    step_accuracy: Estimate
    prompt_tokens: int
    output_tokens: int
    handoffs: int
    peak_load: int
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
        """Money where it is known, and else tokens."""
        return self.usd or self.prompt_tokens + self.output_tokens

    def saving_on(self, cost: float) -> Self:
        """With its `saving` against this `cost`. A bill follows from the sizes, so it is taken as exact."""
        saved = 1 - self.cost / cost if cost else 0.0
        return msgspec.structs.replace(self, saving=Estimate(saved, saved, saved))

    def to_dict(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "policy": self.policy.to_dict()}


class Alternative(Struct, frozen=True, kw_only=True):
    """An option set against another."""

    option: Option
    gain: Estimate
    """In success, or in step accuracy where that is the objective."""
    saving: float
    """The share of the other's cost that it saves."""

    def to_dict(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "option": self.option.to_dict()}


class Target(Struct, frozen=True, kw_only=True):
    rate: float
    reached: bool
    probability: float
    """That the choice's true rate is at least `rate`."""

    @classmethod
    def of(cls, rate: float | None, draws: Floats) -> Target | None:
        """Given the draws of the choice's rate."""
        if rate is None:
            return None
        return cls(rate=rate, reached=bool(draws.mean() >= rate), probability=float((draws >= rate).mean()))


class CurvePoint(Struct, frozen=True):
    load: int
    failure: Estimate


class Regime(Struct, frozen=True, kw_only=True):
    """Where exact numbers lie, and the values at which one agent and the best chain would tie."""

    name: Literal["flat", "falling", "costly", "shallow", "rising", "steep", "window"]
    break_even_tax: float | None
    break_even_step_tokens: float | None


class Rival(Struct, frozen=True, kw_only=True):
    """Another family's best design for the same outlay; or its cheapest, if none is within that."""

    family: Family
    option: Option
    within_budget: bool
    lead: Estimate
    """The choice's, in success, or in step accuracy where that is the objective."""
    probability: float
    """That the choice is the better."""


class Floors(Struct, frozen=True, kw_only=True):
    """Theorem 6: at a large enough budget, the lower floor wins."""

    votes: Estimate
    thinking: Estimate
    winner: Literal["votes", "thinking", "undecided"]


class Joint(Struct, frozen=True, kw_only=True):
    family: Family
    """The choice's."""
    changed: bool
    """False when the choice is the one that chunks and notes alone would have given."""
    rivals: tuple[Rival, ...]
    floors: Floors | None

    def to_dict(self) -> dict[str, Any]:
        rivals = [{**msgspec.to_builtins(rival), "option": rival.option.to_dict()} for rival in self.rivals]
        return {**msgspec.to_builtins(self), "rivals": rivals}


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan(Displayable):
    """The advice for one profile and goal. Rates and gains are fractions, and intervals hold 95%.

    Attributes:
        verdict: `chain`, `single` or `undecided`.
        basis: The evidence that it rests on: `cost`, `replay`, `steps` or `outcomes`.
        choice: The design to use, with its forecast, its cost and its `saving`. `policy` is its policy.
        regret: What the choice loses against the best design considered.
        single: One agent throughout.
        best_chain: None if no chain is possible.
        options: The designs worth seeing, those three among them.
        gain: The best chain's lead over one agent.
        chain_probability: That it leads.
        crossover: The first depth at which some chain beats one agent. None for never.
        tax: The nats that the best chain loses at a handoff.
        curve: The failure of a step at each load.
        tokens_to_settle: The further measuring that has an even chance of ending `undecided`.
        target: The `rate` that was asked for, whether it is `reached`, and with what `probability`.
        cheaper: Against one agent: the cheapest design that is no worse.
        usual: Against the choice: compacting at 85% of the window.
        regime: For a typed profile, why the verdict is what it is.
        joint: What probes, or a budget for the job, added.
        unmeasured: The probes that would open more designs.
        spent: The calls, tokens and money that measuring took.
        warnings: Each has a `code` and a `message`.
        label: What was measured, in a few words.
        profile: The curve and the taxes that it rests on.
        goal: The job that it is for.
    """

    verdict: Verdict
    basis: Basis = "steps"
    choice: Option
    regret: Estimate | None = None
    single: Option
    best_chain: Option | None = None
    options: tuple[Option, ...] = field(repr=False)
    gain: Estimate | None = None
    chain_probability: float | None = None
    crossover: Estimate | None = None
    tax: Estimate | None = None
    curve: tuple[CurvePoint, ...] = field(repr=False)
    tokens_to_settle: int | None = None
    target: Target | None = None
    cheaper: Alternative | None = None
    usual: Alternative | None = None
    regime: Regime | None = None
    joint: Joint | None = None
    unmeasured: tuple[ProbeName, ...] = ()
    spent: Spent
    warnings: tuple[Caveat, ...]
    label: str = ""
    profile: Profile = field(repr=False)
    goal: Goal = field(repr=False)

    @property
    def policy(self) -> Policy:
        return self.choice.policy

    @property
    def window(self) -> int | None:
        return self.goal.window or self.profile.window

    def rate(self, option: Option) -> Estimate:
        """An option's success, or its step accuracy where that is the objective."""
        return option.step_accuracy if self.goal.counts_steps else option.success

    @property
    def safe_to_stop(self) -> bool:
        """Whatever the verdict, measuring more could gain little."""
        if self.regret is None or any(map(self.warns, _DOUBTS)):
            return False
        return self.regret.value <= _SAFE[0] and (self.regret.high or 0) <= _SAFE[1]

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

    def to_dict(self) -> dict[str, Any]:
        names = (part.name for part in fields(Plan) if part.name not in ("profile", "goal", "options"))
        shown = {name: _plain(getattr(self, name)) for name in names}
        return {
            **shown,
            "safe_to_stop": self.safe_to_stop,
            "depth": self.goal.depth,
            "objective": self.goal.objective,
            "check": self.profile.check,
            "method": self.profile.method,
            "base_tokens": self.profile.base_tokens,
            "step_tokens": self.profile.step_tokens,
            "window": self.window,
            "prices": _plain(self.goal.prices),
            "options": _plain(self.options),
        }


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return as_json(value)


def estimates(draws: Floats, *, median: bool = False) -> list[Estimate]:
    """For each column of draws: its mean, or its median, and its central 95%."""
    low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
    value = middle if median else draws.mean(axis=0)
    ends = (value, np.minimum(low, value), np.maximum(high, value))
    return [Estimate(*row) for row in np.column_stack(ends).tolist()]
