"""What jobs hand back."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from handofftax.advice.rates.proportions import Z
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.estimates import Estimate, Objective, as_json
from handofftax.core.policy import Policy

REFUTING = 2.326
"""Standard errors. It leaves part of a gate's 5% of false alarms for the test of its target."""


@dataclass(frozen=True, kw_only=True)
class DryRun(Displayable):
    """What a command would spend, from `dry_run=True`. Nothing was sent, and nothing was stored.

    Attributes:
        calls: The calls that it would make.
        prompt_tokens: The tokens that they would read.
        output_tokens: The tokens that they would write.
        usd: With the cache's discount only where a study has shown it. None when the price is unknown.
        detectable: The smallest difference that this much would detect four times in five, as a share.
        detectable_in: What that is a difference in.
        remark: Anything more to know before spending.
        warnings: About how the task's file was read. Each has a `code` and a `message`.
    """

    calls: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None = None
    detectable: float | None = None
    detectable_in: str = ""
    remark: str = ""
    warnings: tuple[Caveat, ...] = ()

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def __add__(self, other: DryRun) -> DryRun:
        return replace(
            self,
            calls=self.calls + other.calls,
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )

    def to_dict(self) -> dict[str, Any]:
        return {"dry_run": True, **vars(self), "warnings": msgspec.to_builtins(list(self.warnings))}


class ArmRates(Struct, frozen=True):
    success: Estimate
    step_accuracy: Estimate


class TrialArm(Struct, frozen=True, kw_only=True):
    policy: Policy
    forecast: Estimate
    observed: Estimate
    """Like `forecast`, in the trial's objective."""
    episodes: int
    forecasts: ArmRates
    observations: ArmRates
    met_window: int = 0

    @property
    def refuted(self) -> bool:
        """The miss is larger than the two intervals together allow, at 98%."""
        low, high = sorted((self.forecast, self.observed), key=lambda rate: rate.value)
        reach = math.hypot((low.high or low.value) - low.value, high.value - (high.low or 0))
        return high.value - low.value > reach * REFUTING / Z

    def misses(self, target: float | None) -> bool:
        """Whether the runs show that it falls short."""
        return target is not None and (self.observed.high or 0) < target


class GateOutcome(Struct, frozen=True, kw_only=True):
    passed: bool
    detectable: float
    """The smallest fall that its graded outcomes would have shown four times in five."""
    conclusive: bool = True
    """False if it failed for lack of evidence: it was cut short, or too many outcomes had no grade."""
    reason: str = ""
    """Why it failed, where the table of forecasts does not show that."""


class ArmComparison(Struct, frozen=True, kw_only=True):
    """One arm against the baseline. `gain` and `p_value` are in the trial's objective."""

    arm: int
    gain: Estimate
    p_value: float
    success_gain: Estimate
    mcnemar_p_value: float
    only_arm_succeeded: int
    only_baseline_succeeded: int


class TrialResult(Struct, Displayable, frozen=True, kw_only=True):
    """A stored forecast beside what then happened on held-out episodes, from `trial`.

    Attributes:
        depth: The steps in an episode.
        objective: What the arms are compared on.
        counts_steps: Whether that is the share of steps right, and not success.
        check: The failure definition.
        frozen_at: When the forecast was stored.
        arms: Each `policy`, with its `forecast` and what was `observed`. The first is the baseline.
        comparisons: Each other arm's `gain` over the baseline, with its `p_value`.
        spent: The calls, tokens and money that it took.
        warnings: Each has a `code` and a `message`.
        early: The same runs, judged on their first steps alone.
        target: The rate that the choice was to reach.
        records: How many each arm answered, where the steps are independent records.
        gate: With `gate=True`: whether it `passed`, the smallest `detectable` fall, whether it had the
            evidence to be `conclusive`, and any further `reason` for its failure.
    """

    depth: int
    objective: Objective
    counts_steps: bool
    check: str
    frozen_at: str
    arms: tuple[TrialArm, ...]
    comparisons: tuple[ArmComparison, ...]
    spent: Spent
    warnings: tuple[Caveat, ...]
    early: tuple[TrialResult, ...] = ()
    target: float | None = None
    records: int | None = None
    gate: GateOutcome | None = None

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = as_json(self) | {"early": [each.to_dict() for each in self.early]}
        for shown, arm in zip(plain["arms"], self.arms, strict=True):
            shown.update(policy=arm.policy.to_dict(), refuted=arm.refuted)
        return plain


class RunResult(Struct, Displayable, frozen=True, kw_only=True):
    """A task's work done under a policy, from `run`.

    Attributes:
        episodes: Those that ran to an end.
        succeeded: Those with every graded step right. None when no step was graded.
        steps: In all episodes together.
        step_accuracy: The share of graded steps that were right.
        check: The failure definition.
        policy: The one that was followed.
        spent: The calls, tokens and money that it took.
        study: The folder that holds every call.
        warnings: Each has a `code` and a `message`.
        grader: As `--grader` names it. None where the task grades itself, or nothing was graded.
        independent: Whether the steps were flat records.
        out: The file that got the answers.
    """

    episodes: int
    succeeded: int | None
    steps: int
    step_accuracy: float | None
    check: str
    policy: Policy
    spent: Spent
    study: str
    warnings: tuple[Caveat, ...] = ()
    grader: str | None = None
    independent: bool = False
    out: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {**as_json(self), "policy": self.policy.to_dict()}


@dataclass(frozen=True, kw_only=True)
class Measurement(Displayable):
    """What `measure` put into a study. `plan` turns it into advice.

    Attributes:
        study: The study's folder.
        config: The name under which it holds this model and task.
        rounds: The rounds of calibration.
        budget: The ceiling, as text.
        budget_reached: False when it stopped because measuring more was not worth it.
        spent: The calls, tokens and money that it took.
        warnings: Each has a `code` and a `message`.
        analysis: What a preset, a probe or a replay made of its calls. Its `to_dict` has the figures.
    """

    study: Path
    config: str
    rounds: int
    budget: str
    budget_reached: bool
    spent: Spent
    warnings: tuple[Caveat, ...]
    analysis: Displayable | None = None

    def to_dict(self) -> dict[str, Any]:
        analysis = self.analysis.to_dict() if self.analysis else None
        replayed: dict[str, Any] = {
            key: analysis[key] for key in ("basis", "replay") if analysis and key in analysis
        }
        return dict(as_json({**vars(self), "study": str(self.study), "analysis": analysis, **replayed}))
