"""Designs for a job whose real runs are known: thresholds or chunks, each replayed over every run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np
from msgspec import Struct, structs
from numpy.typing import ArrayLike

from handofftax.advice.bill import Bill, Tariff, bill
from handofftax.advice.candidates import Candidates, log_mean
from handofftax.advice.goal import Goal
from handofftax.advice.planning import success as forecast
from handofftax.advice.planning.designs import Designs
from handofftax.advice.profile import CurveDraws, Flags, Floats, HandoffCost, Ints, Profile, RecordedRuns
from handofftax.advice.replay import Carryover, Replay, RunSizes, knot_weights
from handofftax.core.policy import Policy

SLACK = 1e-3
"""More handoffs must gain this much in the log of success, which is a thousandth of the success."""

_ROUND_THOUSANDS = (0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 200, 300, 400, 600, 800)
_MOST_THRESHOLDS = 14
_LADDER = 24
_EVEN_SPLITS = np.arange(2, 7)
_TAXES = np.geomspace(1e-4, 5.0, 218)
_PATHS = 1000
_STEPS_THAT_VARY = 300


@dataclass(frozen=True, eq=False)
class ThresholdDesigns(Designs):
    """Thresholds that share a handoff. A chunk is an agent's usual steps, and a bill is a mean run's."""

    thresholds: Sequence[int | None] = ()
    replays: Sequence[Replay] = ()
    counts_steps: bool = False
    """Whether the thresholds are in steps, and so are chunks."""

    def only(self, columns: ArrayLike) -> Self:
        kept = np.arange(len(self.chunks))[np.atleast_1d(columns)]
        fewer = replace(
            self,
            chunks=self.chunks[kept],
            thresholds=[self.thresholds[place] for place in kept],
            replays=[self.replays[place] for place in kept],
        )
        if "_forecasts" in vars(self):
            vars(fewer)["_forecasts"] = self._forecasts[..., kept]
        return fewer

    @cached_property
    def mean_handoffs(self) -> Floats:
        return np.array([replay.workload.mean(replay.handoffs_by_run) for replay in self.replays])

    @property
    def handoffs(self) -> Ints:
        return np.ceil(self.mean_handoffs).astype(np.int64)

    @property
    def longest_agent(self) -> Floats:
        """The steps of the longest agent, in the median run of those that hand off."""
        longest = []
        for replay in self.replays:
            begun = np.flatnonzero(replay.handoffs | replay.workload.starts)
            steps = np.diff(begun, append=len(replay.loads))
            by_run = np.maximum.reduceat(steps, np.flatnonzero(replay.workload.starts[begun]))
            chained = by_run[replay.handoffs_by_run > 0]
            longest.append(np.median(chained) if len(chained) else np.inf)
        return np.array(longest, dtype=float)

    @property
    def by_threshold(self) -> Flags:
        return np.full(len(self.chunks), self.handoff is not None and not self.counts_steps)

    @cached_property
    def peak_load(self) -> Floats:
        """The heaviest load of the median run."""
        return np.array([np.median(np.maximum.reduceat(r.loads, r.workload.firsts)) for r in self.replays])

    @cached_property
    def fits(self) -> Flags:
        """Whether each design fits the window in the median run. Runs that do not fit count as failures."""
        return np.array([np.median(replay.longest_by_run) for replay in self.replays]) <= self.window

    def _billed(self, tariff: Tariff) -> Bill:
        return Bill.joined(
            [bill(r.calls(), tariff).total(1 / r.workload.weights.sum()) for r in self.replays]
        )

    @cached_property
    def _forecasts(self) -> Floats:
        each = (
            forecast.over_runs(self.profile, replay, self.handoff, chunk, self.window)
            for replay, chunk in zip(self.replays, self.chunks.tolist(), strict=True)
        )
        return np.array([(log_mean(logs), right) for logs, right in each]).transpose(1, 2, 0)

    @cached_property
    def log_success(self) -> Floats:
        return np.asarray(self._forecasts[0])

    @cached_property
    def step_accuracy(self) -> Floats:
        return np.asarray(self._forecasts[1])

    def one_agent(self) -> Designs:
        return replayed(self.profile, self.goal)

    def _trigger(self, place: int) -> tuple[int | None, int]:
        return super()._trigger(place) if self.counts_steps else (None, self.thresholds[place] or 0)


def applies(profile: Profile, goal: Goal, *, by_chunk: bool = False) -> bool:
    """Return whether the goal can be answered by replaying recorded runs.

    Another depth asks about a job that was not recorded. So does a chunk size, unless the runs are those of a
    task.
    """
    recorded = profile.recorded
    if recorded is None or goal.depth != recorded.depth:
        return False
    return recorded.bases is not None or not (goal.chunks or by_chunk)


def is_uneven_task(profile: Profile, goal: Goal) -> bool:
    """Return whether both thresholds and fixed numbers of steps are to be considered.

    A threshold tends to fall due just before a large step or just after it, and a fixed number does not.
    """
    recorded = profile.recorded
    by_size = recorded.by_size if recorded else None
    return bool(by_size and by_size.near_cut and applies(profile, goal) and not goal.chunks)


def replayed(
    profile: Profile,
    goal: Goal,
    handoff: HandoffCost | None = None,
    sizes: Sequence[int | None] = (),
    *,
    counts_steps: bool = False,
) -> ThresholdDesigns:
    """Replay thresholds over the recorded runs.

    With no handoff the design is one agent. With no `sizes`, the thresholds are the user's, or all that are
    worth considering.
    """
    recorded = profile.recorded
    assert recorded is not None
    runs, equal = (
        _workload(recorded, profile.output_tokens),
        Designs(profile, goal, np.array([goal.depth]), handoff),
    )
    if handoff is None:
        sizes = [None]
    elif not sizes and recorded.bases is None:
        sizes = recorded.thresholds or round_thresholds(runs, equal.carryover.note)
    elif not sizes:
        counts_steps = counts_steps or recorded.counts_steps or bool(goal.chunks)
        ladder = _chunks(runs) if counts_steps else _thresholds(runs, equal.carryover, equal.window)
        sizes = sorted(set(goal.chunks or ladder))
    asked = Policy(note_tokens=handoff.note_tokens if handoff else 0)
    trigger = "chunk" if counts_steps else "compact_at_tokens"
    replays = [runs.replay(structs.replace(asked, **{trigger: size}), equal.carryover) for size in sizes]
    chunks = np.array([usual_steps(replay, goal.depth) for replay in replays], dtype=np.int64)
    return ThresholdDesigns(
        profile, goal, chunks, handoff, thresholds=sizes, replays=replays, counts_steps=counts_steps
    )


def _workload(recorded: RecordedRuns, output_tokens: float) -> RunSizes:
    runs = RunSizes.of_runs(np.split(recorded.loads, np.cumsum(recorded.depths)[:-1]), output_tokens)
    if recorded.bases is None:
        return runs
    # A task's handoff keeps the instructions alone, and awaits the reply to one input.
    sizes = np.where(runs.starts, runs.loads - recorded.bases[runs.run], runs.pending)
    inputs = sizes - min(output_tokens, sizes.min())
    return replace(runs, pending=inputs, inputs=inputs)


def _chunks(runs: RunSizes) -> list[int]:
    """Return a ladder of chunk sizes, and those that split the usual and the longest episodes evenly."""
    even = np.ceil(np.quantile(runs.depths, [[0.5], [1.0]]) / _EVEN_SPLITS)
    ladder = np.geomspace(1, max(runs.depths.max() - 1, 1), _LADDER).round()
    return [int(chunk) for chunk in (*ladder, *even.ravel())]


def _thresholds(runs: RunSizes, carryover: Carryover, window: float) -> list[int]:
    """Return thresholds in tokens that match `_chunks`, up to the last that leaves room to ask for a note."""
    opening, step = (runs.loads - runs.pending)[runs.firsts], runs.growth.mean()
    start, ends = np.median(opening) + carryover.note, np.maximum.reduceat(runs.loads, runs.firsts)
    latest = min(window - carryover.asking - 2 * runs.outputs.max(), ends.max() - step)
    even = start + step + np.quantile(ends - opening, [[0.5], [0.9]]) / _EVEN_SPLITS
    ladder = start + np.geomspace(2 * step, max(latest - start, 2 * step), _LADDER)
    sizes = np.clip(np.append(ladder, even), 1, max(latest, 1))
    unit = 10.0 ** np.maximum(np.floor(np.log10(sizes / 2)) - 1, 0)
    return [
        int(size) for size in np.where(sizes < latest - unit, np.ceil(sizes / unit), sizes // unit) * unit
    ]


def usual_steps(replay: Replay, depth: int) -> int:
    """Return the median number of steps that an agent takes before it hands off."""
    begun = np.flatnonzero(replay.handoffs | replay.workload.starts)
    steps = np.diff(begun)[replay.handoffs[begun[1:]]]
    return min(round(np.median(steps)), depth - 1) if len(steps) else depth


def round_thresholds(runs: RunSizes, note_tokens: float) -> list[int]:
    """Return the round thresholds that leave a fresh agent room to work, and that some run reaches."""
    if not len(runs.growth):
        return []
    grown = runs.firsts[runs.depths > 1]
    least = np.median(runs.loads[grown]) + note_tokens + max(runs.growth.mean(), 0)
    rounds = (int(1000 * size) for size in _ROUND_THOUSANDS)
    found = [size for size in rounds if least <= size < runs.loads.max()]
    return found if len(found) <= _MOST_THRESHOLDS else found[::-2][::-1]


class ThresholdRule(Struct, frozen=True, kw_only=True):
    """The best threshold while a handoff costs under `max_tax`, and over that of the rule before."""

    compact_at_tokens: int
    max_tax: float
    points: float
    """The same as points of success lost, from certain success, to one handoff."""


def rules_by_tax(
    profile: Profile, replays: Mapping[int | None, Replay], window: float
) -> list[ThresholdRule]:
    """Return the choice among these thresholds as a function of a tax that is not known."""
    sizes = list(replays)
    free = (forecast.over_runs(profile, replay, None, 1, window)[0] for replay in replays.values())
    untaxed = np.column_stack([log_mean(logs.T) for logs in free])
    handoffs = np.column_stack([replay.handoffs_by_run for replay in replays.values()])

    def best(tax: float) -> int | None:
        logs = log_mean(untaxed - tax * handoffs)[None]
        order = handoffs.mean(axis=0)
        return sizes[
            Candidates(log_rate=logs, cost=np.ones(len(sizes)), slack=SLACK, preference=order).best()
        ]

    rules = []
    for size, taxes in groupby(_TAXES.tolist(), best):
        if size is None:
            break
        tax = float(f"{max(taxes):.2g}")
        points = round(-100 * float(np.expm1(-tax)), 2)
        rules.append(ThresholdRule(compact_at_tokens=size, max_tax=tax, points=points))
    return rules


def averaged_over_steps(
    curve: CurveDraws, first_load: float, growth: Floats, rng: np.random.Generator
) -> CurveDraws:
    """Return the curve that equal steps would need in order to lose what steps of these sizes lose on this
    one.

    Where a curve bends, its mean over the loads that step t may have is not its value at their mean.
    """
    step = float(growth.mean())
    if step <= 0 or growth.std() < 0.05 * step:
        return curve
    walks = rng.choice(growth, size=(_PATHS, _STEPS_THAT_VARY)).cumsum(axis=1)
    steps = np.unique(np.geomspace(1, _STEPS_THAT_VARY, 60).round().astype(int))
    means = first_load + step * steps
    loads = walks[:, steps - 1] - walks[:, steps - 1].mean(axis=0) + means
    weights = knot_weights(curve.knots, loads.ravel(), np.tile(np.arange(len(steps)), _PATHS), len(steps))
    lighter = np.append(curve.knots[curve.knots < first_load], first_load)
    heavier = curve.knots[curve.knots > means[-1]]
    loss = [curve(lighter), curve.loss @ weights.T / _PATHS, curve(heavier)]
    return CurveDraws(np.concatenate([lighter, means, heavier]), np.concatenate(loss, axis=1))
