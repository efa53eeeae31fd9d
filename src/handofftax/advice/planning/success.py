"""What a profile says of a design: its chance of success and its share of steps right, draw by draw.

`depth` and `chunks` broadcast against each other, and every result is draws by designs. A chunk at or
above its depth is one agent. The `first` agent may take more steps, as it does under a threshold.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from handofftax.advice.candidates import NEVER
from handofftax.advice.cuts import NeighbouringSteps
from handofftax.advice.profile import (
    BAND_STARTS,
    GENERATIONS,
    CurveDraws,
    Floats,
    HandoffCost,
    Ints,
    Profile,
    freshness,
    steps_by_band,
    stretch_of,
)
from handofftax.advice.replay import Layout, Replay, RunSizes, knot_weights

_CERTAIN_FAILURE = 800.0  # exp(-800) is 0, and a finite loss keeps differences of sums finite
_EXACT_TERMS = 2_000_000
_EXACT_STEPS = 200
_GRID_RATIO = 1.02
_STRETCH_STEPS = 64


def log_success(
    profile: Profile,
    depth: ArrayLike,
    chunks: ArrayLike,
    handoff: HandoffCost | None,
    first: int | None = None,
) -> Floats:
    """Return the log of the chance that every step is right.

    It still ranks designs where success underflows.
    """
    difficulty = (profile.before_errors or profile).difficulty_variance
    logs = log_right(loss(profile, depth, chunks, handoff, first), difficulty)
    if (runs := profile.whole_runs) is None:
        return logs
    layout = _layout(depth, chunks, handoff, first)
    return np.asarray(logs * np.exp(runs.on_success(_agents(runs.depth, layout))))


def _agents(depth: int, layout: Layout) -> Floats:
    """Return how many agents each design would have in the job that was measured."""
    return np.where(layout.handoffs > 0, depth / np.maximum(layout.first, layout.chunk), 1.0)


def success(profile: Profile, depth: ArrayLike, chunks: ArrayLike, handoff: HandoffCost | None) -> Floats:
    return np.exp(log_success(profile, depth, chunks, handoff))


def loss(
    profile: Profile,
    depth: ArrayLike,
    chunks: ArrayLike,
    handoff: HandoffCost | None,
    first: int | None = None,
) -> Floats:
    """Return the nats lost in an episode of mean difficulty, by Equations 4 and 5."""
    profile, handoff = _before_errors(profile, handoff)
    layout = _layout(depth, chunks, handoff, first)
    total = _running_total(profile, _step_losses(profile, 0.0), layout.first)
    if handoff is not None:
        later = _step_losses(profile, handoff.added_tokens)
        full, last = np.hsplit(_running_total(profile, later, np.append(layout.chunk, layout.rest)), 2)
        total = total + layout.full * full + last
    if profile.by_step is not None:
        total = total + _running_total(profile, profile.by_step, layout.depth)
    total = profile.scored_share * total
    if handoff is not None:
        total = total + _tax_paid(handoff, layout)
    for losses, steps in _in_stretches(profile, handoff, layout):
        total = total + losses @ steps.T
    return np.broadcast_to(np.maximum(total, 0.0), (profile.draws, len(layout.chunk)))


def tax(profile: Profile, depth: ArrayLike, chunks: ArrayLike, handoff: HandoffCost) -> Floats:
    """Return what a handoff before a full chunk costs, in nats, on average over the job's handoffs.

    That includes its share of what falls due later.
    """
    clean, matching = _before_errors(profile, handoff)
    assert matching is not None
    layout = _layout(depth, chunks, matching)
    handoffs = np.maximum(layout.handoffs, 1)
    even = Layout.of(layout.chunk * (handoffs + 1), layout.chunk)
    due = sum((losses - losses[:, :1]) @ steps.T for losses, steps in _in_stretches(clean, matching, layout))
    return np.asarray((_tax_paid(matching, even) + due) / handoffs)


def step_accuracy(
    profile: Profile,
    depth: ArrayLike,
    chunks: ArrayLike,
    handoff: HandoffCost | None,
    first: int | None = None,
) -> Floats:
    """Return the share of scored steps that are right."""
    layout = _layout(depth, chunks, handoff, first)
    variance = profile.difficulty_variance

    def right(added_tokens: float) -> Callable[[Floats], Floats]:
        losses = _step_losses(profile, added_tokens)
        return lambda steps: np.exp(log_right(losses(steps), variance))

    total = _running_total(profile, right(0.0), layout.first)
    if handoff is not None:
        later = right(handoff.added_tokens)
        total = total + layout.full * _right_after_note(profile, handoff, layout, later, layout.chunk)
        total = total + _right_after_note(profile, handoff, layout, later, layout.rest)
    accuracy = total / layout.depth
    if profile.by_step is not None:
        # Which loads meet which step numbers differs between designs only in the second order.
        by_step, typical = profile.by_step, loss_at(accuracy.mean(axis=1, keepdims=True), variance)
        shifted = _running_total(
            profile, lambda steps: np.exp(log_right(typical + by_step(steps), variance)), layout.depth
        )
        accuracy = accuracy * shifted / layout.depth / np.exp(log_right(typical, variance))
    for losses, steps in _in_stretches(profile, handoff, layout):
        wrong = -np.expm1(log_right(losses, variance)) @ steps.T
        accuracy = accuracy * (1 - wrong / (profile.scored_share * layout.depth))
    runs = profile.whole_runs
    return np.asarray(
        np.clip(accuracy, 0.0, 1.0) ** (np.exp(runs.on_steps(_agents(runs.depth, layout))) if runs else 1)
    )


def over_runs(
    profile: Profile, replay: Replay, handoff: HandoffCost | None, chunk: int, window: float
) -> tuple[Floats, Floats]:
    """Return the log of success on the recorded runs, as runs by draws, and draws of the step accuracy.

    `chunk` is an agent's usual steps. With no `handoff`, there is no tax. A run that meets the window fails.
    """
    calls, clean, matching = _Calls(replay), *_before_errors(profile, handoff)
    parts, taxes = calls.parts(clean, matching), calls.taxes(matching, chunk)
    logs = log_right(sum(losses @ steps.T for losses, steps in parts) + taxes, clean.difficulty_variance)
    if clean is not profile:
        parts, taxes = calls.parts(profile, handoff), calls.taxes(handoff, chunk)
    scored, handoffs = profile.scored_share * len(replay.loads), max(replay.handoffs.sum(), 1)
    right = np.mean(replay.loads <= window) + np.expm1(-taxes.sum(axis=1) / handoffs) * handoffs / scored
    for losses, steps in parts:
        eased = np.exp(log_right(losses, profile.difficulty_variance)) - np.minimum(losses, 0.0)
        right = right * (1 - (1 - eased) @ steps.sum(axis=0) / scored)
    right = np.clip(right, 0.0, 1.0)
    if (runs := profile.whole_runs) is not None:
        agents = calls.agents
        logs = logs * np.exp(runs.on_success(agents))
        right = right ** np.average(np.exp(runs.on_steps(agents)), axis=1, weights=replay.workload.depths)
    return np.where(replay.longest_by_run <= window, logs, NEVER).T, right


class _Calls:
    """The position of each call of a replay, in its run and in its agent's turn."""

    def __init__(self, replay: Replay) -> None:
        self._replay, workload, rows = replay, replay.workload, np.arange(len(replay.loads))
        self._run, self._runs, self._first = workload.run, len(workload.firsts), workload.firsts[workload.run]
        so_far = np.cumsum(replay.handoffs, dtype=np.int64)
        self._generation = so_far - so_far[self._first]
        self.position = rows + 1 - np.maximum.accumulate(rows * (replay.handoffs | workload.starts))
        self.agents = workload.depths / np.maximum.reduceat(self.position, workload.firsts)

    def parts(self, profile: Profile, handoff: HandoffCost | None) -> list[tuple[Floats, Floats]]:
        """Return each part's loss (draws by knots) and its scored steps (runs by knots)."""
        recorded, workload = profile.recorded, self._replay.workload
        assert recorded is not None
        sizes, held, under_any_design = _fixed_parts(profile, workload)
        curves: list[tuple[CurveDraws, Floats, Floats | float]] = [(recorded.curve, self._replay.loads, 1.0)]
        if (by_size := recorded.by_size) is not None and by_size.near_cut:
            effects = (by_size.after_handoff, *by_size.near_cut)
            around = zip(effects, sizes.after_handoffs(self.position, self._generation), strict=True)
            curves += [(effect, size, weight) for effect, (size, weight) in around]
        elif by_size is not None:
            curves.append((by_size.after_handoff, sizes.own, freshness(self.position, self._generation)))
        parts = [
            (curve.loss, knot_weights(curve.knots, at, self._run, self._runs, profile.scored_share * share))
            for curve, at, share in curves
        ]
        parts += under_any_design
        for place, stretch in enumerate(profile.stretches):
            steps = knot_weights(
                GENERATIONS, self._generation[held == place], self._run[held == place], self._runs
            )
            parts.append((_stretch_loss(profile, handoff, place), stretch.scored_share * steps))
        return parts

    def taxes(self, handoff: HandoffCost | None, chunk: int) -> Floats:
        """Return the tax that each run pays for its handoffs, as draws by runs."""
        if handoff is None:
            return np.zeros((1, self._runs))
        handoffs, shape = self._replay.handoffs_by_run, handoff.shape
        on_steps, on_notes = (
            handoff.tax[:, None],
            0.0 if handoff.note_loss is None else handoff.note_loss[:, None],
        )
        if shape is None:
            return np.asarray((on_steps + on_notes) * handoffs)
        cell = self._run * len(BAND_STARTS) + np.searchsorted(BAND_STARTS, self.position, side="right") - 1
        earlier, later = np.minimum(self._generation, shape.generations) - 1, self._generation > 0
        plain, decayed, first = (
            shape.weights @ np.bincount(cell, each, self._runs * len(BAND_STARTS)).reshape(self._runs, -1).T
            for each in (later, later * earlier, self._generation == 1)
        )
        usual, weight = (
            np.array([chunk]),
            plain + shape.decay[:, None] * decayed + shape.once[:, None] * first,
        )
        paid = on_steps * shape.share(usual) * weight + on_notes * shape.generation_total(
            handoffs.astype(np.int64)
        )
        return np.asarray(paid * shape.chunk_growth(usual))


@lru_cache(maxsize=2)
def _fixed_parts(
    profile: Profile, workload: RunSizes
) -> tuple[NeighbouringSteps, Ints, list[tuple[Floats, Floats]]]:
    """Return what no design changes: the steps' sizes, their stretches, and their own difficulty."""
    recorded, firsts, run = profile.recorded, workload.firsts, workload.run
    assert recorded is not None
    growth, step = np.diff(workload.loads, prepend=0.0), np.arange(len(run)) - firsts[run] + 1
    growth[firsts] = workload.loads[firsts] - (0 if recorded.bases is None else recorded.bases)
    sizes = NeighbouringSteps(growth, workload.starts)
    curves = [] if profile.by_step is None else [(profile.by_step, step.astype(float))]
    if (by_size := recorded.by_size) is not None:
        curves += [(by_size.own, sizes.own), (by_size.on_next, sizes.previous)]
    parts = [
        (curve.loss, knot_weights(curve.knots, at, run, len(firsts), profile.scored_share))
        for curve, at in curves
    ]
    return sizes, stretch_of(profile.stretches, step, workload.depths[run]), parts


def _stretch_loss(profile: Profile, handoff: HandoffCost | None, place: int) -> Floats:
    """Return the extra loss of a step in a hard stretch, as draws by `GENERATIONS`."""
    due = handoff.due[place] if handoff and handoff.due else np.zeros(len(GENERATIONS))
    return np.asarray(profile.stretches[place].own[:, None] + due)


def _in_stretches(
    profile: Profile, handoff: HandoffCost | None, layout: Layout
) -> Iterator[tuple[Floats, Floats]]:
    """Yield each stretch's loss (draws by `GENERATIONS`) and its scored steps (designs by `GENERATIONS`)."""
    designs = len(layout.chunk)
    for place, stretch in enumerate(profile.stretches):
        every = np.arange(1, stretch.depth + 1)
        every = every[stretch_of(profile.stretches, every, stretch.depth) == place]
        steps = every[:: max(len(every) // _STRETCH_STEPS, 1)]
        generation = np.maximum(-((layout.first[:, None] - steps) // layout.chunk[:, None]), 0)
        design = np.where(steps <= layout.depth[:, None], np.arange(designs)[:, None], designs)
        counts = knot_weights(GENERATIONS, generation.ravel(), design.ravel(), designs + 1)[:-1]
        yield (
            _stretch_loss(profile, handoff, place),
            counts * stretch.scored_share * len(every) / max(len(steps), 1),
        )


def _layout(
    depth: ArrayLike, chunks: ArrayLike, handoff: HandoffCost | None, first: int | None = None
) -> Layout:
    layout = Layout.of(depth, chunks, first)
    if handoff is None and layout.handoffs.any():
        raise ValueError("A chunk below the depth needs a handoff.")
    return layout


def _before_errors(profile: Profile, handoff: HandoffCost | None) -> tuple[Profile, HandoffCost | None]:
    clean = profile.before_errors
    if clean is None or handoff is None:
        return clean or profile, handoff
    return clean, next((own for own in clean.handoffs if own.note_tokens == handoff.note_tokens), handoff)


def log_right(losses: Floats, variance: Floats) -> Floats:
    """Return `ln E[exp(-z·loss)]`, where the difficulty z has a gamma distribution."""
    spread = np.maximum(variance, 1e-100)[:, None]
    return np.asarray(-np.log1p(spread * np.maximum(losses, 0.0)) / spread)


def loss_at(right: Floats, variance: Floats) -> Floats:
    """Return the loss at which `log_right` gives this share."""
    spread = np.maximum(variance, 1e-100)[:, None]
    return np.asarray(np.expm1(-spread * np.log(np.clip(right, 1e-12, 1.0))) / spread)


def _step_losses(profile: Profile, added_tokens: float) -> Callable[[Floats], Floats]:
    def losses(steps: Floats) -> Floats:
        loads = profile.base_tokens + added_tokens + profile.step_tokens * steps
        return np.atleast_2d(np.minimum(profile.curve(loads), _CERTAIN_FAILURE))

    return losses


def _running_total(profile: Profile, term: Callable[[Floats], Floats], upto: Ints) -> Floats:
    """Return the sum of `term` from step 1 to each of `upto`, as draws by `upto`.

    It is exact unless draws times steps run into millions. Then late steps are summed on a geometric grid.
    """
    last = max(int(upto.max(initial=0)), 1)
    if last <= _EXACT_STEPS or (profile.draws == 1 and last <= _EXACT_TERMS):
        totals = term(np.arange(1.0, last + 1)).cumsum(axis=1)
        return np.where(upto > 0, totals[:, upto - 1], 0.0)
    late = np.geomspace(_EXACT_STEPS, last, int(np.log(last / _EXACT_STEPS) / np.log(_GRID_RATIO)) + 2)
    grid = np.unique(np.concatenate([np.arange(1.0, _EXACT_STEPS), late.round(), upto[upto > 0]]))
    values, gaps = term(grid.astype(float)), np.diff(grid)
    between = values[:, :-1] * (gaps - 1) / 2 + values[:, 1:] * (gaps + 1) / 2
    totals = np.concatenate([values[:, :1], between], axis=1).cumsum(axis=1)
    return np.where(upto > 0, totals[:, np.searchsorted(grid, upto)], 0.0)


def _tax_paid(handoff: HandoffCost, layout: Layout) -> Floats:
    on_steps, shape = handoff.tax[:, None], handoff.shape
    on_notes = 0.0 if handoff.note_loss is None else handoff.note_loss[:, None]
    if shape is None:
        return np.asarray((on_steps + on_notes) * layout.handoffs)
    before_full, before_all = shape.generation_total(layout.full), shape.generation_total(layout.handoffs)
    weight = before_full * (shape.weights @ steps_by_band(layout.chunk))
    weight = weight + (before_all - before_full) * (shape.weights @ steps_by_band(layout.rest))
    paid = on_steps * shape.share(layout.chunk) * weight + on_notes * before_all
    return np.asarray(paid * shape.chunk_growth(layout.chunk))


def _right_after_note(
    profile: Profile, handoff: HandoffCost, layout: Layout, right: Callable[[Floats], Floats], steps: Ints
) -> Floats:
    """Return how many of a later agent's first `steps` steps are right.

    Each band is taxed at its mean loss.
    """
    variance, shape = profile.difficulty_variance, handoff.shape
    per_step = handoff.tax[:, None] / profile.scored_share
    if shape is None:
        first = right(np.ones(1))
        taxed = np.exp(log_right(loss_at(first, variance) + per_step, variance))
        return np.asarray(_running_total(profile, right, steps) + (steps > 0) * (taxed - first))
    handoffs = np.maximum(layout.handoffs, 1)
    per_step = per_step * shape.share(layout.chunk) * shape.chunk_growth(layout.chunk)
    per_step = per_step * shape.generation_total(handoffs) / handoffs
    counts = steps_by_band(steps)
    ends = _running_total(profile, right, counts.cumsum(axis=0).astype(np.int64).ravel())
    untaxed = np.diff(ends.reshape(len(ends), len(BAND_STARTS), -1), axis=1, prepend=0.0)
    total = np.zeros((profile.draws, len(steps)))
    for band, count in enumerate(counts):
        typical = loss_at(untaxed[:, band] / np.maximum(count, 1), variance)
        total += count * np.exp(log_right(typical + per_step * shape.weights[:, band, None], variance))
    return total
