"""What is believed before any call, as a map from standard normal coordinates to the model's parts.

    loss of a step = curve(load) + effect(step number) + effects(size, size of the step before)
                     + stretch(note, generation) + tax(note, chunk, position, generation)

Sizes are relative: losses to a fresh agent's, and loads to the span of the longest episode run. So the
prior holds at any failure rate and any size of step. Every part but the level is absent with some
chance, which is how a flat curve or a tax of nothing can be found, and not merely approached.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from handofftax.advice.profile import GENERATIONS, REFERENCE_CHUNK, Floats, steps_by_band
from handofftax.routes.steps.estimate.posterior.cells import EASY_STEPS, NOTE_BAND, Cells
from handofftax.routes.steps.estimate.posterior.sampler import Array
from handofftax.routes.steps.estimate.sizes import MeasuredSizes


@dataclass(frozen=True)
class SizePrior:
    """The prior for a size, which is zero, or with `chance` positive and about `median`.

    `tail` sets how far above it may be.
    """

    chance: float
    median: float
    tail: float = 0.6

    @cached_property
    def _start_and_middle(self) -> tuple[float, float]:
        return NormalDist().inv_cdf(1 - self.chance), NormalDist().inv_cdf(1 - self.chance / 2)

    def __call__(self, coordinate: Array) -> Array:
        start, middle = self._start_and_middle
        above: Array = np.maximum(coordinate - start, 0) / (middle - start)
        return self.median * above * np.exp(self.tail * (above - 1)) if self.tail else self.median * above


_SMOOTH_RISE = SizePrior(0.55, 5.0)
_UNEVEN_RISE = SizePrior(0.55, 8.5, tail=0.8)
"""Where steps are uneven, the longest episode goes well beyond the usual one, so a rise has further to go."""
_KNEE_SLOPE = SizePrior(0.45, 50.0, tail=0.8)
_FAR_KNEE_SLOPE = SizePrior(0.3, 15.0)
_FALL = SizePrior(0.12, 3.0)
_EASE = SizePrior(0.2, 0.8, tail=0.0)
_DRIFT = SizePrior(0.06, 2.0, tail=0.3)
_DIFFICULTY = SizePrior(0.85, 0.3, tail=0.9)
_NOTE_TAX = SizePrior(0.9, 1.0, tail=1.3)
_RESET_TAX = SizePrior(0.7, 4.0, tail=1.3)
_RELIEF = SizePrior(0.05, 0.4, tail=0.0)
_CHECK_LOSS = SizePrior(0.5, 0.2)
_CHUNK_EXPONENT = SizePrior(0.3, 0.5, tail=0.0)
_DECAY = SizePrior(0.12, 0.15, tail=0.3)
_ONCE = SizePrior(0.1, 4.0, tail=1.0)
_BY_SIZE = (
    SizePrior(0.5, 2.0, tail=1.0),
    SizePrior(0.2, 2.0, tail=1.0),
    SizePrior(0.15, 2.0, tail=1.0),
    *[SizePrior(0.12, 4.0, tail=1.0)] * 4,
)
"""The priors for the effects that `SizeEffects` describes."""
# A stretch's loss in all, against a fresh agent's over the whole job. What falls due is after 4 handoffs.
_OWN = SizePrior(0.6, 1.5, tail=1.0)
_DUE = SizePrior(0.4, 2.0, tail=1.0)

# The tax on a step falls as a power of its position: steeply (the first step pays all), gently, not at
# all, or, seldom, it rises. These are the powers at points along a normal coordinate.
_PLACEMENT = ((-0.1, 0.1, 0.6, 1.3, 2.3), (10.0, 2.0, 0.0, 0.0, -2.5))
_BAND_MIDDLES = np.log(np.array([1, 2.5, 5.5, 12], dtype=np.float32))[:, None]
_HANDOFFS = (GENERATIONS / 4).astype(np.float32)[:, None]
_CURVE_COORDINATES, _SHAPE_COORDINATES = 16, 8


@dataclass(frozen=True, kw_only=True)
class Parts:
    """The model up to its overall level. The last axis is the particles'."""

    level: Array
    """A coordinate that the likelihood turns into the level."""
    curve: Array
    by_step: Array
    difficulty_variance: Array
    tax: Array
    """Notes by particles, as are those below. It is summed over every step, scored or not."""
    check_loss: Array
    weights: Array
    """Notes by bands by particles."""
    whole: Array
    chunk_exponent: Array
    decay: Array
    once: Array
    by_size: Array
    """Effects by size knots by particles."""
    own: Array
    """The extra loss in each stretch, as stretches by particles."""
    due: Array
    """Stretches by notes by GENERATIONS by particles."""


class Prior:
    def __init__(self, cells: Cells, workload: MeasuredSizes, *, independent: bool = False) -> None:
        self.cells, self.independent, self.shares_relief = cells, independent, True
        self.effects = _BY_SIZE[: cells.size_effects]
        self.rise = _UNEVEN_RISE if self.effects == _BY_SIZE else _SMOOTH_RISE
        self.lowest, highest = workload.measured_loads
        self.span = max(highest - self.lowest, workload.step_tokens * float(cells.step_knots[-1]))
        self.resets = np.array([allowance == 0 for allowance in workload.notes], dtype=bool)
        self.shape_of = np.unique(self.resets, return_inverse=True)[1]
        self.shapes = len(set(self.resets))
        # The coordinates of the curve, the taxes, the notes' checks, the taxes' shapes, size and stretches.
        notes, sized = len(self.resets), len(cells.size_knots) > 0
        sizes = (
            notes,
            notes,
            _SHAPE_COORDINATES * self.shapes,
            2 * len(self.effects) * sized,
            3 * len(cells.stretches),
        )
        *self.ends, self.dimensions = np.cumsum([_CURVE_COORDINATES, *sizes]).tolist()

        # The more a model fails, the fewer steps' worth of loss a handoff is likely to cost.
        rate = (cells.failures + 0.5) / (cells.calls + 1)
        lengths = np.log([max(size.produced, 1.0) for size in workload.notes.values()])
        relative = (
            (lengths - lengths[~self.resets].mean()) * ~self.resets if (~self.resets).any() else 0 * lengths
        )
        self.tax_scale = (min(0.9 / rate**0.5, 30) * np.exp(-0.4 * relative))[:, None].astype(np.float32)
        # Notes of nearly one length have nearly one tax. A reset is a thing apart.
        likeness = (
            0.97 * np.exp(-0.12 * np.abs(lengths[:, None] - lengths)) * np.outer(~self.resets, ~self.resets)
        )
        np.fill_diagonal(likeness, 1.0)
        self.mixing = np.linalg.cholesky(likeness).astype(np.float32)

        classes = cells.classes
        self.checked = np.isin(np.arange(len(lengths)), classes.note[classes.band == NOTE_BAND])
        pairs, self.pair_of = np.unique(np.stack([classes.note, classes.chunk]), axis=1, return_inverse=True)
        self.pair_note = pairs[0]
        self.pair_log_chunk = np.log(pairs[1] / REFERENCE_CHUNK).astype(np.float32)[:, None]
        self.pair_steps = steps_by_band(pairs[1]).T.astype(np.float32)
        self.reference_steps = steps_by_band(np.array([REFERENCE_CHUNK]))[:, 0].astype(np.float32)

    def parts(self, points: Array, loads: Floats | None = None) -> Parts:
        """Return the parts of the model, with the curve at `loads`, which by default are the cells' knots."""
        level, difficulty, ease, easy_steps, drift = points[:5]
        knots = self.cells.load_knots if loads is None else loads
        place = ((knots - self.lowest) / self.span).astype(np.float32)[:, None]
        fresh, curve = _curve(points[5:_CURVE_COORDINATES], place, self.rise)
        floor = curve[: len(self.cells.load_knots)].min(axis=0)
        steps = self.cells.step_knots.astype(np.float32)[:, None]
        easy = np.clip(1 + (EASY_STEPS - 1) * _uniform(easy_steps) ** 2 - (steps - 1), 0, 1)

        particles = points.shape[1]
        _, sizes, checks, shared, of_size, of_stretches = np.split(points, self.ends)
        sizes, checks = self.mixing @ sizes, self.mixing @ checks
        own, due = self._stretches(of_stretches.reshape(3, -1, particles), checks)
        shape = shared.reshape(self.shapes, _SHAPE_COORDINATES, particles)[self.shape_of]
        tax = self.tax_scale * _NOTE_TAX(sizes)
        if self.resets.any():
            tax[self.resets] = self.tax_scale[self.resets] * _RESET_TAX(sizes[self.resets])
        # A note that beats its history takes a share off every step, and an easy start takes its share of
        # what is left. A loss below zero would cancel other steps' losses, and let the curve grow unchecked.
        relief = np.minimum(_RELIEF(-sizes), 0.9)
        eased = np.minimum(_EASE(ease), 0.97) * floor
        if self.shares_relief:
            eased *= 1 - relief.max(axis=0, initial=0)
        by_step = _DRIFT(drift) * fresh * ((steps - 1) / steps[-1]) - eased * easy
        harmful = (relief == 0).astype(np.float32)
        tax -= relief * floor * REFERENCE_CHUNK
        if self.independent:
            # A fresh agent on independent records is the first agent over again.
            tax[self.resets], by_step[:] = 0, 0
        steepness = np.interp(shape[:, 0], *_PLACEMENT).astype(np.float32)
        log_weights = -steepness[:, None] * _BAND_MIDDLES
        log_weights[:, 1:] += 0.7 * shape[:, 1:4].cumsum(axis=1)
        return Parts(
            level=level,
            curve=curve,
            by_step=by_step,
            difficulty_variance=np.clip(_DIFFICULTY(difficulty), 0.01, 6),
            tax=tax,
            check_loss=self.tax_scale * _CHECK_LOSS(checks) * self.checked[:, None],
            weights=np.exp(log_weights * harmful[:, None]),
            whole=(shape[:, 4] > -0.25) * harmful,
            chunk_exponent=np.minimum(_CHUNK_EXPONENT(shape[:, 5]), 1.5) * harmful,
            decay=_DECAY(shape[:, 6]) * harmful,
            once=_ONCE(shape[:, 7]) * harmful,
            by_size=fresh * self._by_size(of_size.reshape(2, -1, particles)),
            own=fresh * own,
            due=fresh * due,
        )

    def _by_size(self, points: Array) -> Array:
        """Return the effects of size, each as a power of it. A record on its own has only the first."""
        if not points.size:
            return points
        sizes = np.log(self.cells.size_knots / self.cells.size_knots[-1]).astype(np.float32)[:, None]
        shapes = np.exp(sizes * np.exp(0.4 * points[1] + 0.15)[:, None])
        means = np.array([effect(point) for effect, point in zip(self.effects, points[0], strict=True)])
        means[1:] *= not self.independent
        return np.asarray((means / (self.cells.size_shares.astype(np.float32) @ shapes))[:, None] * shapes)

    def _stretches(self, points: Array, by_note: Array) -> tuple[Array, Array]:
        """Return the loss in hard stretches.

        What falls due grows with every handoff, or comes whole with the first, or lies between.
        """
        spread = 1 / self.cells.stretch_shares.astype(np.float32)[:, None]
        growth = (_HANDOFFS > 0) * _HANDOFFS ** np.clip(1 + 1.2 * points[2], 0, 1)[:, None]
        kept = np.exp(0.4 * by_note) * np.where(self.resets, 4, 1).astype(np.float32)[:, None]
        due = (spread * _DUE(points[1]))[:, None] * growth
        return np.asarray(spread * _OWN(points[0])), due[:, None] * kept[:, None]

    def terms(self, parts: Parts) -> Array:
        """Return the terms by particles, in the order that the cells use."""
        classes, note = self.cells.classes, self.pair_note
        in_chunk = np.einsum("pb,pbn->pn", self.pair_steps, parts.weights[note])
        in_reference = (self.reference_steps @ parts.weights)[note]
        growth = np.exp(self.pair_log_chunk * parts.chunk_exponent[note])
        each = growth * parts.tax[note] / np.where(parts.whole[note] > 0, in_chunk, in_reference)
        on_note = classes.band == NOTE_BAND
        taxes = each[self.pair_of] * parts.weights[classes.note, np.where(on_note, 0, classes.band)]
        taxes[on_note] = growth[self.pair_of[on_note]] * parts.check_loss[classes.note[on_note]]
        curve = parts.curve[: len(self.cells.load_knots)]
        due = (
            parts.due if len(self.resets) else np.zeros((len(parts.own), 1, len(GENERATIONS), 1), np.float32)
        )
        in_stretches = (parts.own[:, None, None] + due).reshape(-1, curve.shape[1])
        grown = (taxes * parts.decay[classes.note], taxes * parts.once[classes.note])
        return np.concatenate([curve, parts.by_step, taxes, *grown, *parts.by_size, in_stretches])


def _curve(points: Array, place: Array, smooth_rise: SizePrior) -> tuple[Array, Array]:
    """Return a fresh agent's loss, and the curve.

    That adds a smooth rise, two knees that may level off, and a fall.
    """
    level, rise, power, slope, knee, width, far_slope, far_knee, far_width, fall, reach = points
    fresh = np.exp(0.9 * level)
    smooth = smooth_rise(rise) * np.exp(np.log(place + 1e-9) * np.exp(0.3 * power))
    near = _KNEE_SLOPE(slope) * _ramp(place, 1.1 * _uniform(knee) ** 1.7, width)
    far = _FAR_KNEE_SLOPE(far_slope) * _ramp(place, np.exp(1.5 * far_knee + 0.3), far_width)
    falling = _FALL(fall) * fresh * np.exp(place * -np.exp(2.3 + 0.9 * reach))
    return fresh, fresh + smooth + near + far + falling


def _ramp(place: Array, start: Array, width: Array) -> Array:
    return np.asarray(np.minimum(np.maximum(place - start, 0), np.exp(2 * width + 0.7)))


def _uniform(coordinate: Array) -> Array:
    """Make a normal coordinate nearly uniform on 0 to 1, by the logistic stand-in for its distribution."""
    return np.asarray(1 / (1 + np.exp(-1.7 * coordinate)))
