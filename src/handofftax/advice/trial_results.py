"""What a trial hands back."""

from __future__ import annotations

import math
from typing import Any, Literal

from msgspec import Struct

from handofftax.advice.rates.proportions import Z
from handofftax.advice.scores import ScoreRange
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.estimates import Estimate, Objective, as_json
from handofftax.core.policy import Policy

REFUTING = 2.326
"""Standard errors. It leaves part of a gate's 5% of false alarms for the test of its target."""


class ArmRates(Struct, frozen=True):
    success: Estimate
    step_accuracy: Estimate


class TrialArm(Struct, frozen=True, kw_only=True):
    policy: Policy
    forecast: Estimate
    observed: Estimate
    """Like `forecast`, in the trial's objective."""
    episodes: int
    forecasts: ArmRates | None
    observations: ArmRates | None
    """Both are None in a trial of scores, which says nothing of success."""
    met_window: int = 0

    @property
    def has_forecast(self) -> bool:
        """Whether the study could forecast this design. If not, its interval runs from 0 to 1."""
        return self.forecasts is None or (self.forecast.low, self.forecast.high) != (0, 1)

    @property
    def refuted(self) -> bool:
        """The miss is larger than the two intervals together allow, at 98%."""
        low, high = sorted((self.forecast, self.observed), key=lambda rate: rate.value)
        reach = math.hypot((low.high or low.value) - low.value, high.value - (high.low or 0))
        return high.value - low.value > reach * REFUTING / Z

    def misses(self, target: float | None) -> bool:
        """Return whether the runs show that this arm falls short of the target."""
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
    success_gain: Estimate | None
    mcnemar_p_value: float | None
    only_arm_succeeded: int
    only_baseline_succeeded: int
    most_lost: float | None = None
    """The lower end of the gain, as a loss."""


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
        score_range: Its `low` and `high`, where the arms are compared on scores.
        of_agent: Whether these were whole runs of your own agent.
        gate: With `gate=True`: whether it `passed`, the smallest `detectable` fall, whether it had the
            evidence to be `conclusive`, and any further `reason` for its failure.
    """

    depth: int
    objective: Objective | Literal["score"]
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
    score_range: ScoreRange | None = None
    of_agent: bool = False

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = as_json(self) | {"early": [each.to_dict() for each in self.early]}
        for shown, arm in zip(plain["arms"], self.arms, strict=True):
            shown.update(policy=arm.policy.to_dict(), refuted=arm.refuted)
        return plain
