"""Graded calls as columns, under one failure definition: what the estimators read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from handofftax.core.policy import Policy

Ints = NDArray[np.int64]
UNSCORED = -1


@dataclass(frozen=True, kw_only=True)
class Columns:
    """One row a call, sorted by run and step. A name shared with `GradedCall` means what it does there."""

    episode: Ints
    """The cluster: an episode run twice has one number."""
    run: Ints
    """One assignment. A forked or branched run has no rows for the steps that it replayed."""
    forked: Ints
    step: Ints
    position: Ints
    generation: Ints
    chunk: Ints
    note_tokens: Ints
    load: Ints
    output_tokens: Ints
    capped: Ints
    failed: Ints
    """1, 0 or UNSCORED."""

    def __len__(self) -> int:
        return len(self.step)

    def where(self, rows: NDArray[np.bool_] | Ints) -> Self:
        return type(self)(**{column.name: getattr(self, column.name)[rows] for column in fields(self)})

    @classmethod
    def empty(cls) -> Self:
        return cls.from_table(np.zeros(0, dtype=np.int64))

    @classmethod
    def from_table(cls, table: Ints) -> Self:
        """Build the columns from an array whose own are in the order of this class's fields."""
        names = [column.name for column in fields(cls)]
        return cls(**dict(zip(names, np.ascontiguousarray(table.reshape(-1, len(names)).T), strict=True)))


class Outline(NamedTuple):
    """The facts known of an episode beside its calls.

    Sizes are guessed from its text, where that is fixed.
    """

    steps: int
    opening: int = 0
    inputs: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class BranchRuns:
    """The runs that gave each of a job's branches an agent of its own."""

    steps: Columns
    notes: Columns
    runs: Mapping[int, tuple[Policy, str | None]]
    """Each run's policy and ending, by its number."""
    layouts: Mapping[int, tuple[int, ...]]
    """The branch of each step that any design has reached, by episode. It is a number from 1, or 0 for
    none."""


@dataclass(frozen=True, kw_only=True)
class Observations:
    steps: Columns
    notes: Columns
    """A failed note broke its own check, such as the ledger's balance, which loses the task."""
    check: str = "answer"
    independent: bool = False
    """No step needs an earlier one, so a reset loses nothing."""
    window: int | None = None
    """The largest prompt that fits, where that is known."""
    served_by: Mapping[str, int] = field(default_factory=dict)
    """Calls by who answered them, in order of first appearance."""
    depth: int | None = None
    """The steps at which the job ends, if an episode has not. By default, the most that were run."""
    outlines: Mapping[int, Outline] = field(default_factory=dict)
    """The outline of each episode, whether it was run or not."""
    last_stale_run: int | None = None
    """The last run in which a model other than the latest one answered, if the served model changed."""
    threshold_runs: Sequence[int] = ()
    """The runs whose handoffs fell due at a threshold in tokens, and not after a number of steps."""
    compares_cuts: bool = True
    """False if every round was chosen by a schedule that did not compare thresholds with fixed steps. Such a
    study is fitted as it was when it was measured, so that its choice stays the same."""
    branches: BranchRuns | None = None
    """None if the job has no branches. These runs are in neither `steps` nor `notes`, because branches that
    need each other would spoil the curve."""

    def with_branch_runs_apart(
        self, runs: Mapping[int, tuple[Policy, str | None]], layouts: Mapping[int, tuple[int, ...]]
    ) -> Self:
        of_steps, of_notes = (np.isin(calls.run, list(runs)) for calls in (self.steps, self.notes))
        current = {run: each for run, each in runs.items() if run > (self.last_stale_run or 0)}
        steps, notes = (calls.where(np.isin(calls.run, list(current))) for calls in (self.steps, self.notes))
        return replace(
            self,
            steps=self.steps.where(~of_steps),
            notes=self.notes.where(~of_notes),
            branches=BranchRuns(steps=steps, notes=notes, runs=current, layouts=layouts),
        )

    def regraded(self, steps: Columns) -> Self:
        """Return these observations with other grades, given as the steps of all the job's runs."""
        own = steps.where(np.isin(steps.run, self.steps.run))
        seen = self.branches
        branches = seen and replace(seen, steps=steps.where(np.isin(steps.run, seen.steps.run)))
        return replace(self, steps=own, branches=branches)

    def of_the_latest_model(self) -> Self:
        """Return these observations without the runs from before the served model last changed."""
        if (last := self.last_stale_run) is None:
            return self
        steps, notes = (calls.where(calls.run > last) for calls in (self.steps, self.notes))
        return replace(self, steps=steps, notes=notes)

    @property
    def steps_in_job(self) -> int:
        return self.depth or int(self.steps.step.max(initial=1))

    def lengths(self, episodes: Ints) -> Ints:
        """Return the steps that each of these episodes has in this job."""
        distinct, member = np.unique(episodes, return_inverse=True)
        unknown = Outline(self.steps_in_job)
        known = np.array([self.outlines.get(each, unknown).steps for each in distinct.tolist()], np.int64)
        return np.asarray(np.minimum(known, unknown.steps)[member])
