"""What jobs hand back."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate, Objective, as_json
from handofftax.core.policy import Policy


@dataclass(frozen=True, kw_only=True)
class DryRun:
    """What a command would spend. Nothing was sent, and nothing was stored."""

    calls: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None = None
    """Without the cache's discount. None when the price is unknown."""
    detectable: float | None = None
    """The smallest difference that this much would detect four times in five, as a share."""
    detectable_in: str = ""
    remark: str = ""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def to_dict(self) -> dict[str, Any]:
        return {"dry_run": True, **vars(self)}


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


class ArmComparison(Struct, frozen=True, kw_only=True):
    """One arm against the baseline. `gain` and `p_value` are in the trial's objective."""

    arm: int
    gain: Estimate
    p_value: float
    success_gain: Estimate
    mcnemar_p_value: float
    only_arm_succeeded: int
    only_baseline_succeeded: int


class TrialResult(Struct, frozen=True, kw_only=True):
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
    """The same runs, judged on their first steps alone."""

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = as_json(self) | {"early": [each.to_dict() for each in self.early]}
        for shown, arm in zip(plain["arms"], self.arms, strict=True):
            shown["policy"] = arm.policy.to_dict()
        return plain


class RunResult(Struct, frozen=True, kw_only=True):
    episodes: int
    """Those that ran to an end."""
    succeeded: int | None
    """With every graded step right. None when no step was graded."""
    steps: int
    step_accuracy: float | None
    check: str
    policy: Policy
    spent: Spent
    study: str
    warnings: tuple[Caveat, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {**as_json(self), "policy": self.policy.to_dict()}


class Analysis(Protocol):
    """What a preset or a probe makes of its calls."""

    def to_dict(self) -> dict[str, Any]: ...

    def __rich__(self) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Measurement:
    study: Path
    config: str
    rounds: int
    budget: str
    budget_reached: bool
    """False when calibration stopped because measuring more was not worth it."""
    spent: Spent
    warnings: tuple[Caveat, ...]
    analysis: Analysis | None = None

    def to_dict(self) -> dict[str, Any]:
        analysis = self.analysis.to_dict() if self.analysis else None
        return dict(as_json({**vars(self), "study": str(self.study), "analysis": analysis}))
