"""How a world answers the same step twice, thinks, checks a reply and takes a batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

EFFORTS = {"none": 0, "off": 0, "minimal": 256, "low": 1024, "medium": 3072, "high": 9216}


@dataclass(frozen=True, kw_only=True)
class Traits:
    correlation: float = 0.0
    """Between the failures of two samples. Beside this, what a note lost fails every sample."""
    law: Literal["common_shock", "beta"] = "common_shock"
    wrong_answers: int = 1
    """How many wrong answers the failures scatter over."""
    malformed: float = 0.0
    """The share of failures that give no answer at all."""
    thinking: Callable[[float], float] | None = None
    """The chance that a step fails for want of thinking, by its budget. With None, it never thinks."""
    usual_thinking: int = 0
    fresh_recall: float = 0.7
    self_recall: float = 0.4
    self_fade: float = math.inf
    """The load at which a self-check's recall has fallen by a factor of e."""
    false_alarms: float = 0.02
    retry_repeats: float = 0.2
    """The chance that the retry of a wrong reply repeats it. Otherwise it is a new attempt."""
    selector_recall: float = 0.9
    batch_loss: float = 0.001
    """Nats that a record loses for each other record in its call."""
    left_out: float = 0.002
    """The chance that a batch's reply skips a record, for each other record in it."""

    def recall(self, position: str, load: int) -> float:
        return (
            self.fresh_recall if position == "fresh" else self.self_recall * math.exp(-load / self.self_fade)
        )
