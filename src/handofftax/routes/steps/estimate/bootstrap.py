"""The paper's estimator (Section 10): a binned curve, the paired tax, and a cluster bootstrap of both.

The tax is that of Definition 1: the same steps from a note and from their history, with the load added back.
Arrays are draws, with the data as they are in row 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from handofftax.advice.profile import CurveDraws, Floats, HandoffCost, Profile
from handofftax.core.caveats import Caveat
from handofftax.core.errors import CannotFinish
from handofftax.core.estimates import Estimate
from handofftax.routes.steps.estimate.sizes import measure_sizes
from handofftax.study.observations import UNSCORED, Columns, Ints, Observations

MOST_BINS = 12
_STEPS_PER_BIN = 40
_FEWEST_EPISODES = 3
_SURE = 0.975
RESAMPLES = 400
_JEFFREYS = 0.5
_WEIGHTS_AT_ONCE = 2**19


class Resampling:
    """One set of resamples. Whatever is computed from the same set is estimated jointly."""

    def __init__(
        self, episodes: Ints, strata: Ints | None = None, *, resamples: int = RESAMPLES, seed: int = 0
    ) -> None:
        """Draw the resamples.

        `strata` gives each row a label, and episodes are redrawn among those of the same highest label.
        """
        self._rng = np.random.default_rng(seed)
        self.episodes, cluster = np.unique(episodes, return_inverse=True)
        stratum = np.zeros(len(self.episodes), dtype=np.int64)
        if strata is not None:
            np.maximum.at(stratum, cluster, strata)
        # How often each episode is drawn. As floats these would be the largest thing in a large analysis.
        self.weights = np.ones((resamples + 1, len(self.episodes)), dtype=np.int16)
        for label in np.unique(stratum):
            members = np.flatnonzero(stratum == label)
            evenly = np.full(len(members), 1 / len(members))
            self.weights[1:, members] = self._rng.multinomial(len(members), evenly, size=resamples)

    def totals(self, episodes: Ints, values: ArrayLike, groups: Ints, count: int) -> Floats:
        """Return the sum of `values` over the rows in each of `count` groups, as draws by groups."""
        cell = np.searchsorted(self.episodes, episodes) * count + groups
        spread = np.broadcast_to(np.asarray(values, dtype=float), cell.shape)
        sums = np.bincount(cell, spread, minlength=len(self.episodes) * count)
        blocks = np.array_split(self.weights, 1 + self.weights.size // _WEIGHTS_AT_ONCE)
        return np.concatenate([block @ sums.reshape(-1, count) for block in blocks])

    def total(self, episodes: Ints, values: ArrayLike) -> Floats:
        """Return draws of the sum of `values`, which has one entry a row, or one for all."""
        return self.totals(episodes, values, np.zeros_like(episodes), 1)[:, 0]

    def mean(self, episodes: Ints, values: ArrayLike) -> Floats:
        return ratio(self.total(episodes, values), self.total(episodes, 1))

    def rate(self, episodes: Ints, failed: ArrayLike) -> Floats:
        """Return draws of the share of rows that failed."""
        return self.rates(self.total(episodes, failed), self.total(episodes, 1))

    def rates(self, failures: Floats, trials: Floats) -> Floats:
        """Return draws of a failure rate, always below 1 so that its loss is finite.

        Resampling calls that all passed, or all failed, would claim certainty. Such a rate is drawn from
        Jeffreys' posterior instead.
        """
        rate = ratio(failures, trials)
        passes = trials[0] - failures[0]
        unanimous = (failures[0] == 0) | (passes == 0)
        jeffreys = self._rng.beta(failures[0] + _JEFFREYS, passes + _JEFFREYS, size=rate[1:].shape)
        rate[1:] = np.where(unanimous, jeffreys, rate[1:])
        return np.asarray(np.minimum(rate, 1 - _JEFFREYS / (trials[0] + 1)))


def ratio(above: Floats, below: Floats) -> Floats:
    """Draw by draw. A resample that holds none of the rows keeps the value in the data."""
    ratios = np.broadcast_to(above[0] / below[0], above.shape).copy()
    np.divide(above, below, out=ratios, where=below > 0)
    return np.asarray(ratios)


def interval(draws: Floats) -> Estimate:
    """Return the value in the data, with its 95% percentile interval."""
    value = float(draws[0])
    low, high = np.quantile(draws[1:], [0.025, 0.975])
    return Estimate(value, min(float(low), value), max(float(high), value))


@dataclass(frozen=True, kw_only=True, eq=False)
class BinnedCurve:
    """One entry for each bin that holds a scored step."""

    starts: Floats
    loads: Floats
    """The mean load of the bin's steps, where the curve passes through its rate."""
    steps: Ints
    failure: Floats
    """Draws by bins; row 0 is the rate in the data."""

    @property
    def loss(self) -> CurveDraws:
        return CurveDraws(self.loads, -np.log1p(-self.failure))


def single_agent_steps(steps: Columns) -> Columns:
    """Return the scored steps that no note came before."""
    return steps.where((steps.generation == 0) & (steps.forked == 0) & (steps.failed != UNSCORED))


def bin_starts(loads: Ints) -> Floats:
    """Return up to twelve bins, as in the paper, placed by the data so that they suit any scale of load.

    Half of each edge is set by equal counts and half by equal widths. Equal counts alone would leave one bin
    for the whole reach of a few long runs; equal widths, one for all that a fresh agent sees.
    """
    count = int(np.clip(len(loads) // _STEPS_PER_BIN, 2, MOST_BINS))
    distinct, repeats = np.unique(loads, return_counts=True)
    by_count = (np.cumsum(repeats) - repeats) / len(loads)
    by_width = (distinct - distinct[0]) / max(1, np.ptp(distinct))
    bins = np.minimum(((by_count + by_width) / 2 * count).astype(int), count - 1)
    return distinct[np.unique(bins, return_index=True)[1]].astype(float)


def binned_curve(
    steps: Columns, resampling: Resampling, starts: Sequence[float] | None = None
) -> BinnedCurve:
    """Bin scored steps by load. Each bin runs from its start up to the next, and the last has no end."""
    edges = bin_starts(steps.load) if starts is None else np.asarray(starts, dtype=float)
    used, bins = np.unique(np.searchsorted(edges[1:], steps.load, side="right"), return_inverse=True)
    counts = np.bincount(bins)
    failures = resampling.totals(steps.episode, steps.failed, bins, len(used))
    trials = resampling.totals(steps.episode, 1, bins, len(used))
    return BinnedCurve(
        starts=edges[used],
        loads=np.bincount(bins, steps.load) / counts,
        steps=counts,
        failure=resampling.rates(failures, trials),
    )


def estimate(observations: Observations, *, seed: int = 0, resamples: int = RESAMPLES) -> Profile:
    """Estimate a profile by the paper's method.

    Steps fail independently (Assumption 1), and every handoff pays the same tax (Assumption 4).
    """
    workload = measure_sizes(observations)
    steps, notes = observations.steps, observations.notes
    single = single_agent_steps(steps)
    episodes = len(np.unique(single.episode))
    if episodes < _FEWEST_EPISODES:
        raise CannotFinish(
            f"The paper's method resamples whole episodes, and needs graded steps from at least "
            f"{_FEWEST_EPISODES}; there are {episodes}. Measure with a larger budget, or more episodes.",
            "too_little_data",
        )
    resampling = resample(observations, seed=seed, resamples=resamples)
    bins = binned_curve(single, resampling)
    curve = bins.loss
    caveats = _falling(bins)
    handoffs = []
    for note_tokens, size in workload.notes.items():
        paired = paired_tax(observations, note_tokens, curve, resampling)
        tax = paired.increment if paired else unpaired_tax(steps, note_tokens, curve, resampling)
        if tax is None:
            continue
        caveats += _tax_caveats(note_tokens, tax, paired=paired is not None)
        balance = balance_cost(notes, note_tokens, resampling)
        handoffs.append(
            HandoffCost(
                note_tokens=note_tokens,
                note_tokens_produced=size.produced,
                added_tokens=size.added,
                tax=np.maximum(tax[1:], 0.0),
                note_loss=None if balance is None else balance[1:],
            )
        )
    return Profile(
        curve=CurveDraws(curve.knots, curve.loss[1:]),
        base_tokens=workload.base_tokens,
        step_tokens=workload.step_tokens,
        handoffs=tuple(handoffs),
        difficulty_variance=np.zeros(resamples),
        scored_share=workload.scored_share,
        output_tokens=workload.output_tokens,
        window=observations.window,
        measured_loads=(float(single.load.min()), float(single.load.max())),
        check=observations.check,
        method="paper",
        caveats=tuple(caveats),
    )


def resample(observations: Observations, *, seed: int = 0, resamples: int = RESAMPLES) -> Resampling:
    """Return resamples that keep the design: as many long runs, and as many pairs, as were run."""
    steps, notes = observations.steps, observations.notes
    strata = np.concatenate([_strata(steps), np.zeros(len(notes), dtype=np.int64)])
    return Resampling(np.concatenate([steps.episode, notes.episode]), strata, resamples=resamples, seed=seed)


def _strata(steps: Columns) -> Ints:
    """Group episodes of one length together, unless they are too few to vary when resampled."""
    episodes, cluster = np.unique(steps.episode, return_inverse=True)
    length = np.zeros(len(episodes), dtype=np.int64)
    np.maximum.at(length, cluster, steps.step)
    _, stratum, members = np.unique(length, return_inverse=True, return_counts=True)
    rare = members[stratum] < 2 * _FEWEST_EPISODES
    if rare.sum() < _FEWEST_EPISODES:
        length[rare] = length[members[stratum].argmax()]
    else:
        length[rare] = 0
    return length[cluster]


def _falling(bins: BinnedCurve) -> list[Caveat]:
    """Warn if the heavier half of the bins fails less than the lighter.

    That is one test, where bin by bin would be many.
    """
    half = len(bins.loads) // 2
    if not half:
        return []
    light, heavy = (
        np.average(bins.failure[:, part], axis=1, weights=bins.steps[part])
        for part in (slice(half), slice(half, None))
    )
    if (light[1:] > heavy[1:]).mean() < _SURE:
        return []
    message = (
        f"Steps fail less often as the context grows: {light[0]:.1%} below {bins.starts[half]:,.0f} tokens, "
        f"{heavy[0]:.1%} above. The forecast follows the data."
    )
    return [Caveat("not_monotone", message)]


def _tax_caveats(note_tokens: int, tax: Floats, *, paired: bool) -> list[Caveat]:
    handoff = f"a {note_tokens}-token note" if note_tokens else "a plain reset"
    found = []
    if not paired:
        message = f"No paired runs measure {handoff}, so its tax is what chains lost beyond the curve."
        found.append(Caveat("unpaired", message))
    if tax[0] < 0 and (tax[1:] < 0).mean() >= _SURE:
        message = (
            f"After {handoff}, the work goes better than it does with the whole history. "
            "The paper's method counts that as no loss, and as no gain."
        )
        found.append(Caveat("note_beats_history", message))
    return found


@dataclass(frozen=True, kw_only=True, eq=False)
class PairedTax:
    note_tokens: int
    pairs: int
    scored_steps: Floats
    """The mean number of scored steps in a chunk."""
    note_failure: Floats
    history_failure: Floats
    curve_term: Floats
    """Nats a chunk that the history pays for its heavier load alone."""
    increment: Floats
    """`h_inc`, which may be negative."""
    balance: Floats
    """`h_bal`: nats a handoff lost to notes that fail their own check."""
    joint: Floats
    """`h_joint`: the tax from whole-chunk success, the note's check included."""

    @property
    def clipped(self) -> Floats:
        """The increment tax that forecasts use: Assumption 4 has it at least zero."""
        return np.maximum(self.increment, 0.0)


def paired_tax(
    observations: Observations, note_tokens: int, curve: CurveDraws, resampling: Resampling
) -> PairedTax | None:
    """Estimate the tax from the forked runs at one note length, or return None if none has a single agent's
    run beside it.
    """
    after = _after_a_note(observations.steps, note_tokens)
    noted, history = _pair(after.where(after.forked == 1), single_agent_steps(observations.steps))
    if not len(noted):
        return None
    _, first, chunk = np.unique(noted.run, return_index=True, return_inverse=True)
    episodes = noted.episode[first]
    chunks = resampling.total(episodes, 1)
    scored_steps = ratio(resampling.total(noted.episode, 1), chunks)
    heavier = _curve_total(history, curve, resampling) - _curve_total(noted, curve, resampling)
    curve_term = ratio(heavier, chunks)
    note_failure = resampling.rate(noted.episode, noted.failed)
    history_failure = resampling.rate(history.episode, history.failed)

    notes = observations.notes
    lost = np.isin(noted.run[first], notes.run[notes.failed == 1])
    note_chunks = resampling.rate(episodes, (np.bincount(chunk, noted.failed) > 0) | lost)
    history_chunks = resampling.rate(episodes, np.bincount(chunk, history.failed) > 0)
    balance = balance_cost(notes, note_tokens, resampling)
    return PairedTax(
        note_tokens=note_tokens,
        pairs=len(first),
        scored_steps=scored_steps,
        note_failure=note_failure,
        history_failure=history_failure,
        curve_term=curve_term,
        increment=scored_steps * (_loss(note_failure) - _loss(history_failure)) + curve_term,
        balance=np.zeros_like(chunks) if balance is None else balance,
        joint=_loss(note_chunks) - _loss(history_chunks) + curve_term,
    )


def unpaired_tax(
    steps: Columns, note_tokens: int, curve: CurveDraws, resampling: Resampling
) -> Floats | None:
    """Estimate the tax from chains, as what steps after a note lose beyond the curve."""
    noted = _after_a_note(steps, note_tokens)
    if not len(noted):
        return None
    first = np.unique(_joint_key(noted.run, noted.generation), return_index=True)[1]
    lost = resampling.total(noted.episode, 1) * _loss(resampling.rate(noted.episode, noted.failed))
    return ratio(lost - _curve_total(noted, curve, resampling), resampling.total(noted.episode[first], 1))


def balance_cost(notes: Columns, note_tokens: int, resampling: Resampling) -> Floats | None:
    """Return `h_bal = -ln q`, where q is the share of notes that pass their check, or None if none is
    checked.
    """
    checked = notes.where((notes.note_tokens == note_tokens) & (notes.failed != UNSCORED))
    return _loss(resampling.rate(checked.episode, checked.failed)) if len(checked) else None


def _after_a_note(steps: Columns, note_tokens: int) -> Columns:
    return steps.where(
        (steps.generation > 0) & (steps.note_tokens == note_tokens) & (steps.failed != UNSCORED)
    )


def _pair(noted: Columns, single: Columns) -> tuple[Columns, Columns]:
    """Return the steps that were scored both ways, row for row.

    An episode of a finite task may be run again and again: its n-th fork goes with its n-th history.
    """
    keys = _joint_key(
        np.concatenate([noted.episode, single.episode]), np.concatenate([noted.step, single.step])
    )
    wanted, offered = keys[: len(noted)], keys[len(noted) :]
    order = np.argsort(offered, kind="stable")
    first, last = (np.searchsorted(offered[order], wanted, side) for side in ("left", "right"))
    by_key = np.argsort(wanted, kind="stable")
    repeat = np.empty_like(wanted)
    repeat[by_key] = np.arange(len(wanted)) - np.searchsorted(wanted[by_key], wanted[by_key])
    found = last > first
    partner = first[found] + repeat[found] % (last - first)[found]
    return noted.where(found), single.where(order[partner])


def _joint_key(major: Ints, minor: Ints) -> Ints:
    return np.unique(major, return_inverse=True)[1] * (int(minor.max(initial=0)) + 1) + minor


def _curve_total(steps: Columns, curve: CurveDraws, resampling: Resampling) -> Floats:
    """Return draws of the curve's loss summed over these steps, at their own loads."""
    knots = len(curve.knots)
    place = np.interp(steps.load, curve.knots, np.arange(knots))
    below = place.astype(np.int64)
    shares = resampling.totals(steps.episode, 1 - (place - below), below, knots)
    shares += resampling.totals(steps.episode, place - below, np.minimum(below + 1, knots - 1), knots)
    return np.asarray((shares * curve.loss).sum(axis=1))


def _loss(failure: Floats) -> Floats:
    return -np.log1p(-failure)
