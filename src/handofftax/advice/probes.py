"""What a probe found. A study keeps one of these a probe, and a profile carries them to the planner."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate, Objective, as_json
from handofftax.core.policy import Policy

PROBE_VERSION = 1
DRAWS = 200

ProbeName = Literal["samples", "thinking", "verifier", "batch", "combinations"]
COMBINATIONS: ProbeName = "combinations"
Family = Literal["plain", "votes", "thinking", "verifier", "batch"]


class DecisionRule(Struct, frozen=True, kw_only=True):
    """One way to decide a step. Calls and tokens are a step's, on average, and leave out notes."""

    family: Family
    policy: Policy
    failure: Estimate
    calls: float
    prompt_tokens: float
    output_tokens: float
    draws: tuple[float, ...]
    """The draws of `failure`."""
    loss_kept: tuple[float, ...]
    """Draws of this rule's loss as a share of a plain call's, on the same steps."""
    asked: int | None = None
    failed: int = 0
    """The records that were answered in just this way, and those of them that failed, where that was counted.
    """
    if_independent: tuple[float, ...] | None = None
    """Draws of `failure` if samples fail independently. None unless the probe's samples seemed to."""

    def to_dict(self) -> dict[str, Any]:
        shown = ("family", "failure", "calls", "prompt_tokens", "output_tokens")
        return {
            "policy": self.policy.to_dict(),
            **{name: msgspec.to_builtins(getattr(self, name)) for name in shown},
        }


class ProbeContext(Struct, frozen=True, kw_only=True):
    """The setting of the probed steps, which stood in runs of `steps` steps under `policy`."""

    policy: Policy
    steps: int


class NoteCosts(Struct, frozen=True, kw_only=True):
    """The mean cost of one note in the setting that was probed."""

    prompt_tokens: float = 0.0
    output_tokens: float = 0.0
    failure: float = 0.0


class Probe(Struct, frozen=True, kw_only=True):
    version: int = PROBE_VERSION
    name: ProbeName
    ensemble: tuple[str, ...] = ()
    setting: ProbeContext
    check: str
    depth: int
    objective: Objective
    independent: bool
    problems: int
    """The number of steps that were probed."""
    episodes: int
    loads: tuple[int, int]
    """The least and the greatest."""
    base_tokens: float
    step_tokens: float
    """Both estimated from the task's text, for a study that has no calibration."""
    scored_share: float = 1.0
    notes: NoteCosts = NoteCosts()
    rules: tuple[DecisionRule, ...]
    """The first is one plain call."""
    findings: dict[str, Any]
    """The probe's own estimates, as JSON. docs/reference.md lists them."""
    spent: Spent = Spent()
    warnings: tuple[Caveat, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = as_json(self)
        plain["setting"]["policy"] = self.setting.policy.to_dict()
        plain["rules"] = [rule.to_dict() for rule in self.rules]
        return {"probe": plain.pop("name"), **plain.pop("findings"), **plain}
