"""The shape of a typical run, and what each policy would make of it.

A policy is always described by this one shared workload, never by its own runs: a run that fails stops early
or drags on, so its loads and handoffs are effects of its outcome as much as causes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from handofftax.core.policy import Policy
from handofftax.inference.estimate.outcomes.runs import Result
from handofftax.inference.profile import Floats

KNOTS = 25
_DEPTHS = 10
_ENOUGH_SUCCESSES = 5
_LEFT_BY_MASK = 0.2


@dataclass(frozen=True)
class Exposure:
    """A run under one policy, on average."""

    steps_at: Floats
    """Steps at each knot of load."""
    handoffs: float
    reached: float
    """The share of runs with a handoff."""
    prompt_tokens: float
    peak_load: float


@dataclass(frozen=True)
class Workload:
    first_load: float
    step_tokens: float
    depths: tuple[int, ...]
    """Equally likely, in rising order."""

    @classmethod
    def of(cls, results: Sequence[Result]) -> Workload:
        outcomes = [result.outcome for result in results if result.outcome.loads]
        successes = [outcome for outcome in outcomes if outcome.success]
        whole = successes if len(successes) >= _ENOUGH_SUCCESSES else outcomes
        # A negative between runs, so that no rise spans two.
        loads = np.fromiter(chain.from_iterable((*outcome.loads, -1) for outcome in outcomes), float)
        rises = np.diff(loads)[(loads[:-1] >= 0) & (np.diff(loads) > 0)]
        depths = np.quantile([len(outcome.loads) for outcome in whole], (np.arange(_DEPTHS) + 0.5) / _DEPTHS)
        return cls(
            float(np.median([outcome.loads[0] for outcome in outcomes])),
            float(rises.mean()) if len(rises) else 1.0,
            tuple(np.rint(depths).astype(int).tolist()),
        )

    @property
    def depth(self) -> int:
        return self.depths[len(self.depths) // 2]

    @property
    def knots(self) -> Floats:
        return np.linspace(self.first_load, self.load_at(max(self.depths[-1], 2)), KNOTS)

    def load_at(self, step: float) -> float:
        return self.first_load + (step - 1) * self.step_tokens

    def restart_load(self, policy: Policy, step: int = 1) -> float:
        """The prompt of a step that follows a handoff."""
        kept = min(self.load_at(2 + policy.keep_recent / 2), self.load_at(max(step, 2)))
        if policy.handoff == "mask":
            return kept + _LEFT_BY_MASK * max(0.0, self.load_at(step) - kept)
        return kept + (policy.note_tokens if policy.handoff == "note" else 0)

    def chunk(self, policy: Policy) -> int:
        """Steps that the first agent takes; the depth, if it is the only one."""
        if policy.chunk is None and policy.compact_at_tokens is not None:
            fitting = 1 + (policy.compact_at_tokens - self.first_load) // self.step_tokens
            return int(min(max(fitting, 1), self.depth))
        return min(policy.chunk or self.depth, self.depth)

    def exposure(self, policy: Policy) -> Exposure:
        loads, fresh = self._course(policy)
        running = (np.array(self.depths) > np.arange(len(loads))[:, None]).mean(axis=1)
        place = np.interp(loads, self.knots, np.arange(KNOTS))
        steps_at = running @ np.maximum(0, 1 - np.abs(place[:, None] - np.arange(KNOTS)))
        note_calls = np.roll(loads, 1) * fresh * (policy.handoff == "note")
        return Exposure(
            steps_at,
            handoffs=float(running @ fresh),
            reached=float((running * fresh).max()),
            prompt_tokens=float(running @ (loads + note_calls)),
            peak_load=float(loads[: self.depth].max()),
        )

    def _course(self, policy: Policy) -> tuple[Floats, Floats]:
        """Each step's load, and whether it follows a handoff."""
        loads, fresh, carried = [self.first_load], [0.0], 1
        for step in range(2, self.depths[-1] + 1):
            load = loads[-1] + self.step_tokens
            if policy.chunk is not None:
                due = carried >= policy.chunk
            else:
                due = policy.compact_at_tokens is not None and load > policy.compact_at_tokens
            loads.append(self.restart_load(policy, step) if due else load)
            fresh.append(float(due))
            carried = 1 if due else carried + 1
        return np.array(loads), np.array(fresh)
