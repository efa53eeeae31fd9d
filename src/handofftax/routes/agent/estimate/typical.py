"""The shape of a typical run, and what each policy would make of it.

A policy is always described by this one shared workload, never by its own runs: a run that fails stops early
or drags on, so its loads and handoffs are effects of its outcome as much as causes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, pairwise

import numpy as np
from msgspec.structs import replace

from handofftax.advice.bill import Tariff, bill
from handofftax.advice.profile import Floats
from handofftax.advice.replay import Carryover, Replay, RunSizes
from handofftax.core.policy import Policy
from handofftax.routes.agent.estimate.runs import ObservedRun

KNOTS = 25
_DEPTHS = 10
_ENOUGH_SUCCESSES = 5
_FALL = 0.9
_SHED_BY_MASK = 0.8
"""The share of a step that is taken to be tool results."""


@dataclass(frozen=True)
class AverageRun:
    """A run under one policy, on average."""

    steps_at: Floats
    """Steps at each knot of load."""
    handoffs: float
    reached: float
    """The share of runs with a handoff."""
    prompt_tokens: float
    peak_load: float


@dataclass(frozen=True)
class TypicalRun:
    first_load: float
    step_tokens: float
    depths: tuple[int, ...]
    """Equally likely, in rising order."""
    restart: float | None = None
    """The first load after a handoff, for an agent that compacts in its own way whatever the policy."""

    @classmethod
    def of(cls, results: Sequence[ObservedRun], *, own_way: bool = False) -> TypicalRun:
        outcomes = [result.outcome for result in results if result.outcome.loads]
        successes = [outcome for outcome in outcomes if outcome.success]
        whole = successes if len(successes) >= _ENOUGH_SUCCESSES else outcomes
        # A negative between runs, so that no rise spans two.
        loads = np.fromiter(chain.from_iterable((*outcome.loads, -1) for outcome in outcomes), float)
        rises = np.diff(loads)[(loads[:-1] >= 0) & (np.diff(loads) > 0)]
        depths = np.quantile([len(outcome.loads) for outcome in whole], (np.arange(_DEPTHS) + 0.5) / _DEPTHS)
        compacted = (outcome.loads for outcome in outcomes if own_way and outcome.handoffs)
        restarts = [load for run in compacted for before, load in pairwise(run) if load < _FALL * before]
        return cls(
            float(np.median([outcome.loads[0] for outcome in outcomes])),
            float(rises.mean()) if len(rises) else 1.0,
            tuple(np.rint(depths).astype(int).tolist()),
            float(np.median(restarts)) if restarts else None,
        )

    @property
    def depth(self) -> int:
        return self.depths[len(self.depths) // 2]

    @property
    def knots(self) -> Floats:
        return np.linspace(self.first_load, self.load_at(max(self.depths[-1], 2)), KNOTS)

    def load_at(self, step: float) -> float:
        return self.first_load + (step - 1) * self.step_tokens

    @cached_property
    def workload(self) -> RunSizes:
        return self._runs(self.depths)

    def _runs(self, depths: Sequence[int]) -> RunSizes:
        runs = [self.first_load + self.step_tokens * np.arange(depth) for depth in depths]
        return RunSizes.of_runs(runs, input_share=_SHED_BY_MASK)

    def restart_load(self, policy: Policy, step: int) -> float:
        """Return the prompt of that step, had it followed a handoff."""
        step = max(step, 3)
        return float(self._replay(self._runs([step]), replace(policy, chunk=step - 1)).loads[-1])

    def chunk(self, policy: Policy) -> int:
        """Return the steps that the first agent takes, which is the depth if it is the only one."""
        return int(self._replay(self._runs([self.depth]), policy).handoffs.argmax()) or self.depth

    @lru_cache(maxsize=256)  # noqa: B019 (rounds often find the same run)
    def exposure(self, policy: Policy) -> AverageRun:
        runs, replay = self.workload, self._replay(self.workload, policy)
        return AverageRun(
            replay.steps_at(self.knots).mean(axis=0),
            handoffs=runs.mean(replay.handoffs_by_run),
            reached=runs.mean(replay.handoffs_by_run > 0),
            prompt_tokens=float(bill(replay.calls(), Tariff()).prompt_tokens.sum()) / len(self.depths),
            peak_load=float(replay.loads[runs.run == len(self.depths) // 2].max()),
        )

    def _replay(self, runs: RunSizes, policy: Policy) -> Replay:
        note = self.restart and max(0.0, self.restart - self.first_load - self.step_tokens)
        return runs.replay(policy, Carryover.of(policy, note=note, mask=0))
