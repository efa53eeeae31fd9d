"""One agent's recorded calls as steps of work, with the compactions and summary calls between them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handofftax.advice.profile import Flags, Floats, Ints
from handofftax.data.readers.records import SHRUNK
from handofftax.data.readers.runs import Runs

WATCHED_STEPS = 20
"""What a compaction does to the work is looked for in so many steps after it."""
_RESUMED = 1.5
"""A first prompt of so many usual ones carries an earlier history."""


@dataclass(frozen=True)
class Summaries:
    """The summary calls that were logged."""

    before: Ints
    """The step that each follows."""
    load: Floats
    cached: Floats
    output: Floats


@dataclass(frozen=True, eq=False)
class Steps:
    runs: Runs
    """The calls, without those that wrote summaries."""
    summaries: Summaries

    @classmethod
    def of(cls, runs: Runs) -> Steps:
        logged = runs.summary & ~runs.starts
        before = (np.cumsum(~logged) - 1)[logged]
        summaries = Summaries(before, runs.load[logged], runs.cached[logged], runs.output[logged])
        return cls(runs.take(~logged) if logged.any() else runs, summaries)

    @cached_property
    def firsts(self) -> Ints:
        return np.flatnonzero(self.runs.starts)

    @cached_property
    def run(self) -> Ints:
        return np.cumsum(self.runs.starts) - 1

    @cached_property
    def depths(self) -> Ints:
        return np.diff(self.firsts, append=len(self.run))

    @cached_property
    def cuts(self) -> Ints:
        """The first step after each compaction."""
        return np.flatnonzero(self.runs.compacted & ~self.runs.starts)

    @cached_property
    def falls(self) -> Flags:
        """The steps at which history was lost with no compaction, by a rewind or by clearing old results."""
        load = self.runs.load
        return (load < SHRUNK * np.roll(load, 1)) & ~self.runs.starts & ~self.runs.compacted

    @cached_property
    def plain(self) -> Flags:
        return ~(self.runs.starts | self.runs.compacted | self.falls)

    @cached_property
    def growth(self) -> Floats:
        """The tokens that each step adds, or 0 where that is not known."""
        return np.diff(self.runs.load, prepend=0.0) * self.plain

    @cached_property
    def mean_growth(self) -> float:
        return max(float(self.growth.sum()) / max(int(self.plain.sum()), 1), 0.0)

    @cached_property
    def seconds_a_step(self) -> float:
        """The median time between two steps, or 0 if the runs have no times."""
        gaps = np.diff(self.runs.time, prepend=np.nan)[self.plain]
        return float(np.median(timed)) if len(timed := gaps[gaps >= 0]) else 0.0

    @cached_property
    def typical(self) -> Flags:
        """Whether each run is typical. Asides and single calls are not, if there is anything else."""
        grown, main = self.depths > 1, ~self.runs.side[self.firsts]
        return next(runs for runs in (grown & main, grown, main | True) if runs.any())

    @cached_property
    def delegated(self) -> Flags:
        """The runs of sub-agents. A side run of one call and no type is only an aside, such as a title."""
        is_work = (self.depths > 1) | self.runs.agent_type.holds(bool)[self.firsts]
        return np.asarray(self.runs.side[self.firsts] & is_work)

    @cached_property
    def usual_opening(self) -> float:
        fresh = self.typical & ~self.runs.forked[self.firsts]
        return float(np.median(self.runs.load[self.firsts[fresh if fresh.any() else self.typical]]))

    @cached_property
    def openings(self) -> Floats:
        """One a run: its instructions and tools, which every compaction keeps."""
        first = self.runs.load[self.firsts]
        known = self.runs.program.holds(bool)[self.firsts]
        carried = known & (self.runs.forked[self.firsts] | (first > _RESUMED * self.usual_opening))
        return np.where(carried, np.minimum(first, self.usual_opening), first)

    @cached_property
    def peak(self) -> float:
        return float(self.runs.load.max())

    @cached_property
    def long_history(self) -> float:
        """The tokens that a long run adds to its opening before it ends or compacts."""
        added = np.maximum.reduceat(self.runs.load, self.firsts) - self.openings
        return float(np.quantile(added[self.typical], 0.9))

    @cached_property
    def steps_after(self) -> Ints:
        """How many follow each step before a compaction, a fall or the run's end, up to those watched."""
        breaks, places = np.append(np.flatnonzero(~self.plain), len(self.run)), np.arange(len(self.run))
        following = breaks[np.searchsorted(breaks, places, side="right")]
        return np.asarray(np.minimum(following - places - 1, WATCHED_STEPS))

    @cached_property
    def after_a_cut(self) -> Flags:
        """The steps that are watched."""
        edges = np.zeros(len(self.run) + 1)
        np.add.at(edges, self.cuts + 1, 1)
        np.add.at(edges, self.cuts + 1 + self.steps_after[self.cuts], -1)
        return np.asarray(np.cumsum(edges)[:-1] > 0)
