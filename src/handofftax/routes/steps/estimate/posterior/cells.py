"""Graded calls gathered into cells, so that the cost of a fit hardly grows with their number.

A call's loss is linear in the model's *terms*: the curve at each load knot; the step effect at each step
knot; the tax of each class of call, as it is, for each earlier handoff, and for being the first; the
effects of size at each size knot; and each stretch's loss, by note length and by handoffs so far.
"""

from dataclasses import dataclass, replace

import numpy as np

from handofftax.advice.cuts import NeighbouringSteps
from handofftax.advice.profile import (
    BAND_STARTS,
    GENERATIONS,
    Flags,
    Floats,
    HardSteps,
    Ints,
    freshness,
    stretch_of,
)
from handofftax.routes.steps.estimate.events import as_events, rough_losses, rough_rates
from handofftax.routes.steps.estimate.posterior.sampler import Array
from handofftax.routes.steps.estimate.sizes import MeasuredSizes
from handofftax.routes.steps.estimate.stretches import find_stretches
from handofftax.routes.steps.estimate.whole_runs import copied
from handofftax.study.observations import UNSCORED, Columns, Observations

NOTE_BAND = len(BAND_STARTS)
"""A note's own check is treated as one more position in a chunk."""
EASY_STEPS = 5

_KNOT_RATIO = 1.12
_STEP_BINS = 3
_SIZE_KNOTS = 6
_EPISODES_KEPT_APART = 48
_PAIRED_REPEATS = 3
"""So many repeats of a step under other designs count in full, since its luck cancels between them."""


@dataclass(frozen=True, kw_only=True)
class TaxClasses:
    """One entry for each mix of note length, chunk and band that was seen."""

    note: Ints
    """An index into the workload's notes."""
    chunk: Ints
    band: Ints


@dataclass(frozen=True, kw_only=True)
class Cells:
    load_knots: Floats
    step_knots: Floats
    size_knots: Floats
    """There are none where steps are equal."""
    size_effects: int
    size_shares: Floats
    stretches: list[HardSteps]
    stretch_shares: Floats
    """The shares of the steps that lie at each size knot, and in each stretch."""
    classes: TaxClasses
    generations: int
    event_terms: Array
    """Cells by terms, for the cells that hold failures."""
    events: Array
    group_exposure: Array
    """Groups by terms, for one episode. A group is of episodes alike in design and failures."""
    group_events: Array
    group_sizes: Array
    all_terms: Array
    """Summed over every call."""
    calls: float
    failures: float
    rough_loss: float
    """Roughly, the mean call's loss over the loss at the mean call's rate of failure."""
    shared_luck: float
    """What repeats under other designs add to the variance of the log of the overall level."""
    step_terms: Ints
    step_shares: Floats
    """Scored steps by the few terms that each touches, and how much."""
    step_weights: Floats
    """How far each scored step is new evidence."""
    run_terms: Floats
    """Steps and notes, by runs, by terms."""
    run_weights: Floats


def gather(observations: Observations, workload: MeasuredSizes, tainted: Flags | bool = False) -> Cells:
    """Gather the calls into cells. Scored steps that are `tainted` get their terms, and are no evidence."""
    scored, allowances = observations.steps.failed != UNSCORED, np.array(list(workload.notes), dtype=np.int64)
    steps, notes, runs = (
        observations.steps.where(scored),
        observations.notes,
        np.unique(observations.steps.run),
    )
    notes = notes.where(
        (notes.failed != UNSCORED)
        & (notes.capped == 0)
        & np.isin(notes.note_tokens, allowances)
        & np.isin(notes.run, runs)
    )
    is_step = np.arange(len(steps) + len(notes)) < len(steps)
    episode, run, failed, step, load, allowance, position = (
        np.append(getattr(steps, name), getattr(notes, name))
        for name in ("episode", "run", "failed", "step", "load", "note_tokens", "position")
    )
    run, generation = np.searchsorted(runs, run), np.append(steps.generation, notes.generation + 1)
    band = np.where(is_step, np.searchsorted(BAND_STARTS, position, side="right") - 1, NOTE_BAND)
    taxed, note = generation > 0, np.searchsorted(allowances, allowance) * (generation > 0)
    chunk, (size, last_size) = np.append(steps.chunk, notes.position), np.ones((2, len(step)))
    after_handoffs = [(size, is_step * freshness(position, generation))]
    if workload.own_sizes is not None:
        # Under a threshold the agents of one run take any number of steps. The design is their mean.
        begins, size[is_step] = taxed & (position == 1), workload.own_sizes[scored]
        around = NeighbouringSteps(workload.own_sizes, np.diff(observations.steps.run, prepend=-1) != 0)
        last_size[is_step] = around.previous[scored]
        if observations.compares_cuts:
            by_step = around.after_handoffs(observations.steps.position, observations.steps.generation)
            after_handoffs = [
                (np.pad(sizes[scored], (0, len(notes))), np.pad(share[scored], (0, len(notes))))
                for sizes, share in by_step
            ]
        usual = np.bincount(run, chunk * begins) / np.maximum(np.bincount(run, begins), 1)
        chunk = np.where(usual[run] > 0, np.rint(usual[run]), chunk).astype(np.int64)
    classes, tax_class = _classes(note, chunk, band, taxed)

    counted = np.append(~(copied(steps) | tainted), np.ones(len(notes), dtype=bool))
    weight, fresh = np.zeros((2, len(step)))
    fresh[counted], weight[counted] = np.hstack([_repeats(steps.where(counted[is_step])), _repeats(notes)])
    load_knots = _load_knots(workload)
    step_knots = np.append(np.arange(1.0, EASY_STEPS + 2), max(step.max(), EASY_STEPS + 2))
    size_knots = np.geomspace(size[is_step].min(), size.max() + 1, _SIZE_KNOTS)
    (load_below, load_part), (size_below, size_part) = _between(load, load_knots), _between(size, size_knots)
    load_bin = np.rint(load_below + load_part).astype(np.int64) * is_step
    size_bin = np.rint(size_below + size_part).astype(np.int64) * is_step
    last_below, last_part = _between(last_size, size_knots)
    last_bin = np.rint(last_below + last_part).astype(np.int64) * is_step
    setting, _ = _number(is_step, _coarse(position, 3), allowance * taxed, taxed)

    length, seen = observations.lengths(episode), counted & is_step
    stretches = []
    if not observations.independent:
        usual = rough_rates(failed[seen], setting[seen], size_bin[seen], load_bin[seen] // 3)
        weighted = (weight[seen] * failed[seen], weight[seen] * usual)
        stretches = find_stretches(step[seen], length[seen], *weighted, observations.steps_in_job)
    stretch = np.where(is_step, stretch_of(stretches, step, length), len(stretches))
    held, (due_below, due_part) = stretch < len(stretches), _between(generation, GENERATIONS)
    stretch_bin = held * (1 + stretch * len(GENERATIONS) + np.rint(due_below + due_part).astype(np.int64))

    by_note, sized = max(len(allowances), 1) * len(GENERATIONS), workload.own_sizes is not None
    by_size = [(*_between(sizes, size_knots), share) for sizes, share in after_handoffs]
    blocks = [
        _Block.between(len(load_knots), load_below, load_part, is_step),
        _Block.between(len(step_knots), *_between(step, step_knots), is_step),
        *(
            _Block(len(classes.note), [tax_class], [np.asarray(share * taxed)])
            for share in (1.0, generation - 1.0, 1.0 * (generation == 1))
        ),
        _Block.between(_SIZE_KNOTS * sized, size_below, size_part, is_step),
        _Block.between(_SIZE_KNOTS * sized, last_below, last_part, is_step),
        *(_Block.between(_SIZE_KNOTS * sized, *placed) for placed in by_size),
        _Block.between(
            len(stretches) * by_note, stretch * by_note + note * len(GENERATIONS) + due_below, due_part, held
        ),
    ]
    terms, shares, count = _side_by_side(blocks)

    def totals(rows: Flags | slice, bins: Ints, size: int, amounts: Floats) -> Floats:
        places = (bins[:, None] * count + terms[rows]).ravel()
        sums = np.bincount(places, (shares[rows] * amounts[rows, None]).ravel(), size * count)
        return np.asarray(sums.reshape(size, count), dtype=float)

    wrong, everything = (failed == 1) & counted, slice(None)
    rate, near = (
        rough_rates(failed[counted], *(each[counted] for each in (setting, size_bin, stretch_bin))),
        0 * weight,
    )
    near[counted] = rough_losses(failed[counted], rate, episode[counted])
    events, exposure = (weight * part for part in as_events(failed, near))
    step_bin = np.where(step <= EASY_STEPS, 0, 1 + step * _STEP_BINS // (step.max() + 1))
    own_bins = (step_bin, size_bin // 2, last_bin // 2, stretch_bin)
    cut_bins = (
        np.rint(below + part).astype(np.int64) // 2 * (share > 0.1) for below, part, share in by_size[1:]
    )
    keys = (load_bin, (tax_class + 1) * taxed, generation == 1, *own_bins, *cut_bins)
    cell, cell_count = _number(*(key[wrong] for key in keys))
    cell_events = np.bincount(cell, events[wrong], cell_count)
    group, group_sizes = _groups(episode, position, allowance * taxed, weight, wrong)
    all_terms = np.bincount(terms.ravel(), (shares * weight[:, None]).ravel(), count)
    every_step = stretch_of(
        stretches, observations.steps.step, observations.lengths(observations.steps.episode)
    )
    return Cells(
        load_knots=load_knots,
        step_knots=step_knots,
        size_knots=size_knots[: _SIZE_KNOTS * sized],
        size_effects=2 + len(after_handoffs),
        size_shares=np.bincount(size_bin[is_step], minlength=_SIZE_KNOTS) / len(steps),
        stretches=[
            replace(each, scored_share=float(scored[every_step == n].mean()))
            for n, each in enumerate(stretches)
        ],
        stretch_shares=np.bincount(stretch[is_step])[: len(stretches)] / len(steps),
        classes=classes,
        generations=max(int(generation.max()), 1),
        event_terms=_single(totals(wrong, cell, cell_count, events) / cell_events[:, None]),
        events=_single(cell_events),
        group_exposure=_single(totals(everything, group, len(group_sizes), exposure) / group_sizes[:, None]),
        group_events=_single(np.bincount(group, events) / group_sizes),
        group_sizes=_single(group_sizes),
        all_terms=_single(all_terms),
        calls=float(weight.sum()),
        failures=float(weight @ failed),
        rough_loss=float(np.mean(-np.log1p(-rate)) / max(-np.log1p(-rate.mean()), 1e-12)) or 1.0,
        shared_luck=float(1 / (fresh @ failed + 1) - 1 / (weight @ failed + 1)),
        step_terms=terms[is_step],
        step_shares=shares[is_step],
        step_weights=fresh[is_step],
        run_terms=totals(everything, run + len(runs) * ~is_step, 2 * len(runs), 1 + 0 * weight).reshape(
            2, -1, count
        ),
        run_weights=np.bincount(run, weight, len(runs)) / np.maximum(np.bincount(run, counted, len(runs)), 1),
    )


@dataclass(frozen=True)
class _Block:
    """One part of the model: how many terms it has, which of them each call touches, and how much."""

    size: int
    terms: list[Ints]
    shares: list[Floats]

    @classmethod
    def between(cls, size: int, below: Ints, part: Floats, share: Flags | Floats) -> "_Block":
        rows = share > 0
        return cls(size, [below * rows, (below + 1) * rows], [(1 - part) * share, part * share])


def _side_by_side(blocks: list[_Block]) -> tuple[Ints, Floats, int]:
    """Return the terms that each call touches, its shares in them, and the number of terms."""
    blocks = [block for block in blocks if block.size]
    starts = np.cumsum([0, *(block.size for block in blocks)])
    terms = [start + own for start, block in zip(starts, blocks, strict=False) for own in block.terms]
    shares = [own for block in blocks for own in block.shares]
    return np.stack(terms, axis=1), np.stack(shares, axis=1), int(starts[-1])


def _single(values: Floats | Ints) -> Array:
    return values.astype(np.float32)


def _number(*keys: Ints | Flags) -> tuple[Ints, int]:
    """Return a number from 0 for each distinct mix of the keys, and how many there are."""
    combined = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        combined = combined * (key.max(initial=0) + 1) + key
    distinct, numbers = np.unique(combined, return_inverse=True)
    return numbers, len(distinct)


def _coarse(values: Floats | Ints, exact: int) -> Ints:
    """Put values into bins that are one wide up to `exact`, and widen in proportion beyond."""
    beyond = exact * (1 + np.log(np.maximum(values, exact) / exact))
    return np.asarray(np.rint(np.minimum(values, beyond)), dtype=np.int64)


def _classes(note: Ints, chunk: Ints, band: Ints, taxed: Flags) -> tuple[TaxClasses, Ints]:
    note, chunk, band = note[taxed], np.maximum(chunk[taxed], 1), band[taxed]
    numbers, count = _number(note, _coarse(chunk, 10), band)
    sizes = np.bincount(numbers, minlength=count)
    note, chunk, band = (
        np.rint(np.bincount(numbers, column, count) / sizes).astype(np.int64)
        for column in (note, chunk, band)
    )
    tax_class = np.zeros(len(taxed), dtype=np.int64)
    tax_class[taxed] = numbers
    return TaxClasses(note=note, chunk=chunk, band=band), tax_class


def _load_knots(workload: MeasuredSizes) -> Floats:
    """Return knots that start half a step apart, where one step more or less matters most."""
    low, high = workload.measured_loads
    least, knots = max(workload.step_tokens / 2, (high - low) / 2000), [low]
    while len(knots) < 2 or knots[-1] < high:
        knots.append(knots[-1] + max(least, (knots[-1] - low) * (_KNOT_RATIO - 1)))
    return np.array(knots)


def _between(values: Floats | Ints, knots: Floats) -> tuple[Ints, Floats]:
    place = np.interp(values, knots, np.arange(len(knots)))
    below = np.minimum(place.astype(np.int64), len(knots) - 2)
    return below, place - below


def _groups(
    episode: Ints, position: Ints, allowance: Ints, weight: Floats, wrong: Flags
) -> tuple[Ints, Ints]:
    """Return the group of each call, and the episodes in each group."""
    member, count = _number(episode - episode.min())
    if count <= _EPISODES_KEPT_APART:
        return member, np.ones(count, dtype=np.int64)
    longest, note = np.zeros((2, count), dtype=np.int64)
    np.maximum.at(longest, member, position)
    np.maximum.at(note, member, allowance)
    calls, failures = np.bincount(member, weight), np.bincount(member, weight * wrong)
    group, _ = _number(_coarse(longest, 3), note, _coarse(calls, 3), _coarse(failures, 4))
    return group[member], np.bincount(group)


def repeat_weights(calls: Columns) -> Floats:
    return np.asarray(_repeats(calls)[1])


def _repeats(calls: Columns) -> Floats:
    """Return how much each scored call tells, from 0 to 1, of the overall level and of how designs differ.

    A short task file is gone through many times, and at temperature 0 a repeat may tell nothing new. Each
    call is weighted by the design effect of its repeats, from how alike they are seen to be.
    """
    same_step, _ = _number(calls.episode, calls.step)
    if len(calls) == 0 or same_step.max() == len(calls) - 1:
        return np.ones((2, len(calls)))
    later = calls.generation > 0
    setting, _ = _number(calls.position, calls.chunk * later, calls.note_tokens * later)
    residual = calls.failed - rough_rates(calls.failed, setting, calls.step)
    variance = float(np.mean(residual**2))
    if variance == 0:
        return np.ones((2, len(calls)))

    # Each level holds the one before it. What an episode's calls share is the difficulty's to explain.
    levels = (_number(same_step, setting)[0], same_step, _number(calls.episode)[0])
    sizes = [np.bincount(level)[level] for level in levels]
    pairs = np.diff([0, *(np.sum(size - 1) for size in sizes)])
    products = np.diff(
        [0, *(np.sum(np.bincount(level, residual) ** 2) - np.sum(residual**2) for level in levels)]
    )
    likeness = products / np.maximum(pairs, 1) / variance
    noise = np.sqrt(2 / np.maximum(pairs, 1))
    in_setting, across = np.clip(likeness - max(likeness[2], 0) - noise, 0, 1)[:2]
    elsewhere = np.maximum(sizes[1] - sizes[0] - np.array([[0], [_PAIRED_REPEATS]]), 0)
    return np.asarray(1 / (1 + (sizes[0] - 1) * in_setting + elsewhere * across))
