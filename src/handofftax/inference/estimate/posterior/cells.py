"""Graded calls gathered into cells, so that the cost of a fit hardly grows with their number.

A call's loss is linear in the model's *terms*: the curve at each load knot, the step effect at each step
knot, and the tax of each class of call, once as it is and once for each earlier handoff.
"""

from dataclasses import dataclass

import numpy as np

from handofftax.inference.estimate.events import as_events, rough_losses
from handofftax.inference.estimate.posterior.sampler import Array
from handofftax.inference.estimate.sizes import MeasuredSizes
from handofftax.inference.observations import UNSCORED, Columns, Observations
from handofftax.inference.profile import BAND_STARTS, Flags, Floats, Ints

NOTE_BAND = len(BAND_STARTS)
"""A note's own check is treated as one more position in a chunk."""
EASY_STEPS = 5

_KNOT_RATIO = 1.12
_STEP_BINS = 3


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
    step_terms: Ints
    step_shares: Floats
    """Scored steps by the few terms that each touches, and how much."""


def gather(observations: Observations, workload: MeasuredSizes) -> Cells:
    steps = observations.steps.where(observations.steps.failed != UNSCORED)
    allowances = np.array(list(workload.notes), dtype=np.int64)
    notes = observations.notes
    notes = notes.where(
        (notes.failed != UNSCORED) & (notes.capped == 0) & np.isin(notes.note_tokens, allowances)
    )
    is_step = np.arange(len(steps) + len(notes)) < len(steps)
    episode, failed, step, load, allowance, position = (
        np.append(getattr(steps, name), getattr(notes, name))
        for name in ("episode", "failed", "step", "load", "note_tokens", "position")
    )
    generation = np.append(steps.generation, notes.generation + 1)
    band = np.where(is_step, np.searchsorted(BAND_STARTS, position, side="right") - 1, NOTE_BAND)
    taxed = generation > 0
    classes, tax_class = _classes(
        np.searchsorted(allowances, allowance), np.append(steps.chunk, notes.position), band, taxed
    )

    load_knots = _load_knots(workload)
    step_knots = np.append(np.arange(1.0, EASY_STEPS + 2), max(step.max(), EASY_STEPS + 2))
    load_below, load_part = _between(load, load_knots)
    step_below, step_part = _between(step, step_knots)
    starts = np.cumsum([0, len(load_knots), len(step_knots), len(classes.note), len(classes.note)])
    terms = np.stack(
        [load_below, load_below + 1, step_below, step_below + 1, tax_class, tax_class], axis=1
    ) + starts[[0, 0, 1, 1, 2, 3]] * np.stack([is_step] * 4 + [taxed] * 2, axis=1)
    on_steps = [share * is_step for share in (1 - load_part, load_part, 1 - step_part, step_part)]
    shares = np.stack([*on_steps, taxed, taxed * (generation - 1)], axis=1)
    weight = np.append(repeat_weights(steps), repeat_weights(notes))

    def totals(rows: Flags | slice, bins: Ints, size: int, amounts: Floats) -> Floats:
        places = (bins[:, None] * starts[-1] + terms[rows]).ravel()
        sums = np.bincount(places, (shares[rows] * amounts[rows, None]).ravel(), size * starts[-1])
        return np.asarray(sums.reshape(size, starts[-1]), dtype=float)

    wrong, everything = failed == 1, slice(None)
    setting, _ = _number(is_step, _coarse(position, 3), allowance * taxed, taxed)
    events, exposure = (weight * part for part in as_events(failed, rough_losses(failed, setting, episode)))
    step_bin = np.where(step <= EASY_STEPS, 0, 1 + step * _STEP_BINS // (step.max() + 1))
    load_bin = np.rint(load_below + load_part).astype(np.int64) * is_step
    cell, cell_count = _number(load_bin[wrong], step_bin[wrong], ((tax_class + 1) * taxed)[wrong])
    cell_events = np.bincount(cell, events[wrong], cell_count)
    group, group_sizes = _groups(episode, position, allowance * taxed, weight, wrong)
    return Cells(
        load_knots=load_knots,
        step_knots=step_knots,
        classes=classes,
        generations=max(int(generation.max()), 1),
        event_terms=_single(totals(wrong, cell, cell_count, events) / cell_events[:, None]),
        events=_single(cell_events),
        group_exposure=_single(totals(everything, group, len(group_sizes), exposure) / group_sizes[:, None]),
        group_events=_single(np.bincount(group, events) / group_sizes),
        group_sizes=_single(group_sizes),
        all_terms=_single(np.bincount(terms.ravel(), (shares * weight[:, None]).ravel(), starts[-1])),
        calls=float(weight.sum()),
        failures=float(weight @ failed),
        step_terms=terms[is_step],
        step_shares=shares[is_step],
    )


def _single(values: Floats | Ints) -> Array:
    return values.astype(np.float32)


def _number(*keys: Ints | Flags) -> tuple[Ints, int]:
    """A number from 0 for each distinct mix of the keys, and how many there are."""
    combined = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        combined = combined * (key.max(initial=0) + 1) + key
    distinct, numbers = np.unique(combined, return_inverse=True)
    return numbers, len(distinct)


def _coarse(values: Floats | Ints, exact: int) -> Ints:
    """Bins that are one wide up to `exact`, and widen in proportion beyond."""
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
    """Half a step apart at first, where one step more or less in a chunk matters most."""
    low, high = workload.measured_loads
    least, knots = max(workload.step_tokens / 2, (high - low) / 2000), [low]
    while len(knots) < 2 or knots[-1] < high:
        knots.append(knots[-1] + max(least, (knots[-1] - low) * (_KNOT_RATIO - 1)))
    return np.array(knots)


def _between(values: Ints, knots: Floats) -> tuple[Ints, Floats]:
    place = np.interp(values, knots, np.arange(len(knots)))
    below = np.minimum(place.astype(np.int64), len(knots) - 2)
    return below, place - below


def _groups(
    episode: Ints, position: Ints, allowance: Ints, weight: Floats, wrong: Flags
) -> tuple[Ints, Ints]:
    """The group of each call, and the episodes in each group."""
    member, count = _number(episode - episode.min())
    longest, note = np.zeros((2, count), dtype=np.int64)
    np.maximum.at(longest, member, position)
    np.maximum.at(note, member, allowance)
    calls, failures = np.bincount(member, weight), np.bincount(member, weight * wrong)
    group, _ = _number(_coarse(longest, 3), note, _coarse(calls, 3), _coarse(failures, 4))
    return group[member], np.bincount(group)


def repeat_weights(calls: Columns) -> Floats:
    """How much each scored call tells, from 0 to 1. A step that was run once has weight 1.

    A short task file is gone through many times, and at temperature 0 a repeat may tell nothing new. Each
    call is weighted by the design effect of its repeats, from how alike they are seen to be.
    """
    same_step, _ = _number(calls.episode, calls.step)
    if len(calls) == 0 or same_step.max() == len(calls) - 1:
        return np.ones(len(calls))
    later = calls.generation > 0
    setting, _ = _number(calls.position, calls.chunk * later, calls.note_tokens * later)
    rate = (np.bincount(setting, calls.failed) + calls.failed.mean()) / (np.bincount(setting) + 1)
    residual = calls.failed - rate[setting]
    variance = float(np.mean(residual**2))
    if variance == 0:
        return np.ones(len(calls))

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
    return np.asarray(1 / (1 + (sizes[0] - 1) * in_setting + (sizes[1] - sizes[0]) * across))
