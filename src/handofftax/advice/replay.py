"""A job as runs of real step sizes, and what a policy makes of it: each call's load, and the handoffs.

Bills and forecasts both follow from a replay, which decides by the engine's own rules.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from handofftax.advice.bill import Calls
from handofftax.advice.profile import Flags, Floats, Ints
from handofftax.core.handoff import MASK, note_request, trigger
from handofftax.core.messages import estimate_tokens
from handofftax.core.policy import Policy

NoteFails = Callable[[int, int], bool]
"""Given a run's number, and how many notes it has asked for before this one."""


REREAD_STEPS = 8
"""What is read again comes evenly over these. On public runs, two thirds of it came in five."""


@dataclass(frozen=True, kw_only=True)
class ForeignHandoff:
    """The ways in which a recorded agent compacts differently from our engine."""

    eager: bool = False
    """It compacts whether or not that leaves room."""
    late: bool = False
    """It compacts after a call has passed the threshold, not before one would."""
    reread: float = 0.0
    """The tokens by which its next steps grow more than they would have."""
    opening_cached: float = 1.0
    """The share of its opening that a fresh agent finds in the cache."""
    opening_shown: float = 1.0
    history_shown: float = 1.0
    """The shares of the opening and of the rest that the note's call is sent."""
    tail: float = 0.0
    """The latest history, which is kept as it is and left out of that rest."""
    note_hits: float = 1.0
    """The share of those calls that find the conversation in the cache."""
    note_prefix: float = 0.0
    """What the others find there: tokens that an earlier note of the run had sent."""


@dataclass(frozen=True, kw_only=True)
class Carryover:
    """The tokens that a handoff adds."""

    note: float = 0.0
    """What stands in a fresh agent's prompt for the history: the note, with its wrapping."""
    written: float = 0.0
    asking: float = 0.0
    """The note call's output, and the words that ask for it. With no such words, no call is made."""
    mask: float = estimate_tokens(MASK)
    """What is left of an input once it is masked."""
    foreign: ForeignHandoff | None = None

    @classmethod
    def of(
        cls, policy: Policy, *, note: float | None = None, written: float | None = None, mask: float = mask
    ) -> Carryover:
        """Return what a policy's handoff adds.

        Where no note was measured, it is taken to fill its allowance.
        """
        allowance = policy.note_tokens if policy.handoff == "note" else 0
        return cls(
            note=allowance if note is None else note,
            written=allowance if written is None else written,
            asking=estimate_tokens(note_request(allowance, prompt=policy.note_prompt)) if allowance else 0,
            mask=mask,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class RunSizes:
    """The sizes of runs laid end to end, with one entry a call, as they would grow with no handoff."""

    starts: Flags
    loads: Floats
    pending: Floats
    """The end of the prompt that awaits its reply, and so is kept: an input, or tool calls with results."""
    inputs: Floats
    """The part of that which masking blanks."""
    messages: Ints | int = 1
    """How many messages those inputs are: parallel tool calls have a result each."""
    outputs: Floats
    weights: Floats
    """One a run: how many such runs there are."""
    openings: Floats | None = None
    """One a run: what every handoff keeps, where that is not its first prompt."""
    may_cut: Flags | None = None
    """The calls before which a handoff is possible, if not all."""

    @classmethod
    def of_conversation(
        cls,
        opening: float,
        inputs: ArrayLike,
        replies: ArrayLike,
        *,
        tools: bool = False,
        messages: Ints | int = 1,
    ) -> RunSizes:
        """Return the sizes of one run.

        Every handoff keeps the `opening`, so a first input that is part of it counts as 0. With `tools`, each
        later input is the result of the reply before it, and the two are never parted.
        """
        given, said = np.asarray(inputs, dtype=float), np.asarray(replies, dtype=float)
        before = np.append(0.0, said[:-1])
        return cls(
            starts=np.arange(len(given)) == 0,
            loads=opening + np.cumsum(given + before),
            pending=given + before if tools else given,
            inputs=given * (given > Carryover.mask * messages) if tools else given,
            messages=messages,
            outputs=said,
            weights=np.ones(1),
        )

    @classmethod
    def of_loads(
        cls, starts: Flags, loads: Floats, outputs: ArrayLike = 0.0, input_share: float = 1.0
    ) -> RunSizes:
        """Return the sizes of an agent's recorded calls.

        A handoff keeps its run's first prompt and the latest growth.
        """
        growth = np.where(starts, 0.0, np.diff(loads, prepend=0.0))
        return cls(
            starts=starts,
            loads=loads,
            pending=growth,
            inputs=input_share * np.maximum(growth, 0.0),
            outputs=np.broadcast_to(np.asarray(outputs, dtype=float), loads.shape),
            weights=np.ones(np.count_nonzero(starts)),
        )

    @classmethod
    def of_runs(
        cls, runs: Sequence[Sequence[float] | Floats], outputs: float = 0.0, input_share: float = 1.0
    ) -> RunSizes:
        starts = np.concatenate([np.arange(len(run)) == 0 for run in runs])
        return cls.of_loads(starts, np.concatenate(runs).astype(float), outputs, input_share)

    @cached_property
    def firsts(self) -> Ints:
        return np.flatnonzero(self.starts)

    @cached_property
    def run(self) -> Ints:
        """The index of each call's run."""
        return np.cumsum(self.starts) - 1

    @cached_property
    def depths(self) -> Ints:
        return np.diff(self.firsts, append=len(self.loads))

    @cached_property
    def growth(self) -> Floats:
        return np.diff(self.loads)[~self.starts[1:]]

    @cached_property
    def _peaks(self) -> Floats:
        return np.concatenate([np.maximum.accumulate(run) for run in np.split(self.loads, self.firsts[1:])])

    def mean(self, by_run: ArrayLike) -> float:
        return float(np.average(np.asarray(by_run), weights=self.weights))

    def replay(
        self, policy: Policy, carryover: Carryover | None = None, fails: NoteFails | None = None
    ) -> Replay:
        carryover = carryover or Carryover.of(policy)
        tried = np.array(list(self._tries(policy, carryover, fails)) if policy.hands_off else [])
        at, done, shed, unchanged = tried.reshape(-1, 4).T
        asked, made = at.astype(np.intp), at[done > 0].astype(np.intp)
        handoffs, notes, sheds = np.zeros_like(self.starts), *np.zeros((2, len(self.loads)))
        handoffs[made], sheds[made] = True, shed[done > 0]
        sheds = sheds[np.maximum.accumulate(np.where(handoffs | self.starts, np.arange(len(sheds)), 0))]
        if carryover.foreign and carryover.foreign.reread:
            calls = np.arange(len(sheds))
            since = np.maximum.accumulate(np.where(handoffs | self.starts, calls, 0))
            read = carryover.foreign.reread / REREAD_STEPS * np.minimum(calls - since, REREAD_STEPS)
            sheds = sheds - read * handoffs[since]
        loads = np.maximum(self.loads - sheds, 1.0)
        seen = np.where(self.starts, 0.0, np.roll(loads, 1))
        seen[made] = unchanged[done > 0]
        if policy.handoff == "note":
            notes[asked] = (self.loads - self.pending)[asked] - sheds[asked - 1] + carryover.asking
        if foreign := carryover.foreign:
            history = notes[made] - carryover.asking - seen[made] - foreign.tail
            shown = foreign.opening_shown * seen[made] + foreign.history_shown * history
            notes[made] = np.maximum(shown, 0.0) + carryover.asking
            seen[made] *= foreign.opening_cached
        return Replay(self, carryover, loads, handoffs, notes, seen)

    def _tries(
        self, policy: Policy, carryover: Carryover, fails: NoteFails | None
    ) -> Iterator[tuple[int, bool, float, float]]:
        """Yield each try at a handoff: its call, whether it was made, the tokens shed so far and in place.

        It jumps to the first call at which one could be due, so its time goes with the handoffs.
        """
        masks, threshold = policy.handoff == "mask", policy.compact_at_tokens or 0
        allowance = policy.note_tokens if policy.handoff == "note" else 0
        sent = np.cumsum(np.append(0, np.broadcast_to(1 + self.messages, self.loads.shape))).data
        left = carryover.mask * self.messages * (self.inputs > 0)
        blanked = np.cumsum(np.append(0.0, self.inputs if masks else ()))
        saved = np.cumsum(np.append(0.0, self.inputs - left if masks else ()))
        # A view gives plain floats, which are quicker one at a time.
        loads, pending, peaks = self.loads.data, self.pending.data, self._peaks.data
        foreign = carryover.foreign or ForeignHandoff()
        late, reread = int(foreign.late), foreign.reread
        for run, (first, depth) in enumerate(zip(self.firsts.tolist(), self.depths.tolist(), strict=True)):
            opening = loads[first] - pending[first] if self.openings is None else float(self.openings[run])
            end = first + depth
            since = cut = first
            at, shed, tries, failures = first + 1, 0.0, 0, 0
            while at < end:
                if policy.chunk is None:
                    at = (
                        bisect_left(peaks, threshold + shed - reread * (since > first), at - late, end) + late
                    )
                else:
                    at = max(at, since + policy.chunk)
                while self.may_cut is not None and at < end and not self.may_cut[at]:
                    at += 1
                if at >= end:
                    break
                load, tail = loads[at - late] - shed, at
                if reread and since > first:
                    load += reread * min((at - late - since) / REREAD_STEPS, 1.0)
                if policy.keep_recent:
                    tail = max(bisect_right(sent, sent[at] - policy.keep_recent, cut, at) - 1, cut)
                history = loads[tail] - pending[tail] - opening
                dropped = blanked[tail] - blanked[cut] if masks else history - shed
                if foreign.eager:
                    worth = True
                elif policy.chunk is None:
                    lighter = dropped - allowance
                    worth = trigger.sheds_enough(threshold, kept=load - lighter - pending[at], shed=lighter)
                else:
                    worth = dropped > 0
                if not (
                    worth and trigger.is_due(policy, load=load, steps=at - since, handed_off=since > first)
                ):
                    at += 1
                    continue
                tries += 1
                if allowance and fails and fails(run, tries - 1):
                    yield at, False, shed, 0.0
                    failures += 1
                    at += trigger.steps_to_wait(failures)
                    continue
                unchanged = loads[cut] - pending[cut] - shed if masks else opening
                shed = saved[tail] - saved[first] if masks else history - carryover.note
                yield at, True, shed, unchanged
                since, cut, failures, at = at, tail, 0, at + 1


@dataclass(frozen=True, eq=False)
class Replay:
    """A workload under one policy, one entry a call."""

    workload: RunSizes
    carryover: Carryover
    loads: Floats
    handoffs: Flags
    """Whether one came just before the call."""
    note_loads: Floats
    """The prompt of the note asked for just before the call, used or not; 0 where none was."""
    seen: Floats
    """How much of the prompt's start the call before had sent."""

    @cached_property
    def handoffs_by_run(self) -> Floats:
        return np.add.reduceat(self.handoffs.astype(float), self.workload.firsts)

    @cached_property
    def longest_by_run(self) -> Floats:
        """The longest prompt of each run, including those that ask for a note."""
        return np.maximum.reduceat(np.maximum(self.loads, self.note_loads), self.workload.firsts)

    def calls(self) -> tuple[Calls, Calls]:
        """Return the calls of the steps, and those of the notes before them."""
        count, before = self.workload.weights[self.workload.run], np.roll(self.loads, 1)
        if (foreign := self.carryover.foreign) and foreign.note_hits < 1:
            made = np.flatnonzero(self.handoffs)
            again = np.diff(self.workload.run[made], prepend=-1) == 0
            hit, missed = np.minimum(before[made], self.note_loads[made]), foreign.note_prefix * again
            before[made] = foreign.note_hits * hit + (1 - foreign.note_hits) * missed
        return (
            Calls(self.loads, self.workload.outputs, self.seen, count),
            Calls(self.note_loads, self.carryover.written, before, count * (self.note_loads > 0), note=True),
        )

    def steps_at(self, knots: Floats) -> Floats:
        """Return the steps at each knot of a curve, as runs by knots.

        A run's loss is this times the loss at the knots.
        """
        return knot_weights(knots, self.loads, self.workload.run, len(self.workload.firsts))


def knot_weights(
    knots: Floats, loads: Floats, group: Ints, groups: int, share: Floats | float = 1.0
) -> Floats:
    """Divide each load's `share` between the two knots around it, and return the sums as groups by knots."""
    place = np.interp(loads, knots, np.arange(len(knots)))
    below = place.astype(np.int64)
    above = np.minimum(below + 1, len(knots) - 1)
    cells, size = group * len(knots), groups * len(knots)
    lower = np.bincount(cells + below, share * (1 - (place - below)), size)
    return np.asarray(
        (lower + np.bincount(cells + above, share * (place - below), size)).reshape(groups, len(knots))
    )


@dataclass(frozen=True)
class EqualSteps:
    """A workload whose step t has load `base_tokens + t * step_tokens`."""

    base_tokens: float
    step_tokens: float
    output_tokens: float

    @property
    def reply_tokens(self) -> float:
        """The output that stays in the history. What a step does not grow by was reasoning."""
        return min(self.output_tokens, self.step_tokens)

    def run(self, depth: int) -> RunSizes:
        inputs = np.full(depth, self.step_tokens - self.reply_tokens, dtype=float)
        return RunSizes(
            starts=np.arange(depth) == 0,
            loads=self.base_tokens + self.step_tokens * np.arange(1.0, depth + 1),
            pending=inputs,
            inputs=inputs,
            outputs=np.full(depth, self.output_tokens, dtype=float),
            weights=np.ones(1),
        )


@dataclass(frozen=True)
class Layout:
    """The division of jobs into a `first` agent's steps, `full` agents of `chunk` steps, and `rest` steps."""

    depth: Ints
    first: Ints
    chunk: Ints
    full: Ints
    rest: Ints

    @classmethod
    def of(cls, depth: ArrayLike, chunks: ArrayLike, first: ArrayLike | None = None) -> Layout:
        """Lay out jobs from depths and chunks, which broadcast.

        A chunk at or above its depth is one agent.
        """
        given = (depth, chunks, chunks if first is None else first)
        depths, sizes, firsts = np.broadcast_arrays(*(np.atleast_1d(x).astype(np.int64) for x in given))
        sizes, firsts = np.minimum(sizes, depths), np.minimum(firsts, depths)
        return cls(depths, firsts, sizes, *np.divmod(depths - firsts, sizes))

    @cached_property
    def handoffs(self) -> Ints:
        return np.asarray(self.full + (self.rest > 0))


@dataclass(frozen=True, eq=False)
class EqualReplay:
    """The replay's fast path: equal steps under many layouts at once, one entry a layout, at any depth."""

    steps: EqualSteps
    layout: Layout
    carryover: Carryover

    def _load(self, position: Ints | float, *, fresh: bool) -> Floats:
        start = self.steps.base_tokens + self.carryover.note * fresh
        return np.asarray(start + self.steps.step_tokens * position)

    @cached_property
    def peak_load(self) -> Floats:
        """The longest prompt of any step."""
        layout = self.layout
        later = self._load(np.where(layout.full > 0, layout.chunk, layout.rest), fresh=True)
        return np.maximum(self._load(layout.first, fresh=False), later * (layout.handoffs > 0))

    @cached_property
    def longest_prompt(self) -> Floats:
        """The longest prompt of each job, including those that ask for a note."""
        longest = self.peak_load
        for notes in self._notes():
            longest = np.maximum(longest, notes.prompt * (np.asarray(notes.count) > 0))
        return longest

    def calls(self, breaks: Sequence[float]) -> Iterator[Calls]:
        """Yield the calls of the jobs. `breaks` are the loads past which a call is priced by another rule."""
        layout = self.layout
        yield from self._agents([(layout.first, 1)], breaks, fresh=False)
        yield from self._agents([(layout.chunk, layout.full), (layout.rest, 1)], breaks, fresh=True)
        yield from self._notes()

    def _notes(self) -> Iterator[Calls]:
        layout, carryover = self.layout, self.carryover
        firsts = np.minimum(layout.handoffs, 1)
        writers = ((layout.first, False, firsts), (layout.chunk, True, layout.handoffs - firsts))
        for steps, fresh, count in writers if carryover.asking else ():
            history = self._load(steps, fresh=fresh)
            prompt = history + self.steps.reply_tokens + carryover.asking
            yield Calls(prompt, carryover.written, history, count, note=True)

    def _agents(
        self, agents: list[tuple[Ints, Ints | int]], breaks: Sequence[float], *, fresh: bool
    ) -> Iterator[Calls]:
        """Yield the calls of some agents, each given as its steps and how many agents take that many.

        Between breaks a price is linear in the position, so the calls at the two ends of a stretch stand
        exactly for all those within it.
        """
        step, output, start = self.steps.step_tokens, self.steps.output_tokens, self._load(0, fresh=fresh)
        opening = self.steps.base_tokens + self.steps.reply_tokens
        yield Calls(start + step, output, opening * fresh, sum(many * (steps > 0) for steps, many in agents))
        last = float(max(steps.max(initial=1) for steps, _ in agents))
        # What a call finds cached is the load of the one before, so a rule may change a step later too.
        ends = {float((load - start) // step + shift) for load in breaks if step for shift in (-1, 0, 1)}
        done = 1.0
        for end in sorted(end for end in {*ends, last} if 1 < end <= last):
            within = [(np.clip(steps - done, 0, end - done), many) for steps, many in agents]
            at_end = sum(many * count * (count - 1) for count, many in within) / (2 * max(end - done - 1, 1))
            at_start = sum(many * count for count, many in within) - at_end
            for position, count in ((done + 1, at_start), (end, at_end)):
                yield Calls(start + step * position, output, start + step * (position - 1), count)
            done = end
