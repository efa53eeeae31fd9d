"""The paper's estimator (Section 10): a binned curve, the paired tax, and a cluster bootstrap of both."""

from __future__ import annotations

import numpy as np

from handofftax.core.caveats import Caveat
from handofftax.core.errors import CannotFinish
from handofftax.inference.estimate.bins import BinnedCurve, binned_curve, single_agent_steps
from handofftax.inference.estimate.bootstrap_clusters import RESAMPLES, Resampling, interval
from handofftax.inference.estimate.bootstrap_tax import balance_cost, paired_tax, unpaired_tax
from handofftax.inference.estimate.sizes import measure_sizes
from handofftax.inference.observations import Columns, Ints, Observations
from handofftax.inference.profile import CurveDraws, Floats, Handoff, Profile

_FEWEST_EPISODES = 3
_SURE = 0.975


def estimate(observations: Observations, *, seed: int = 0, resamples: int = RESAMPLES) -> Profile:
    """Steps fail independently (Assumption 1), and every handoff pays the same tax (Assumption 4)."""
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
            Handoff(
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
    """Resamples that keep the design: as many long runs, and as many pairs, as were run."""
    steps, notes = observations.steps, observations.notes
    strata = np.concatenate([_strata(steps), np.zeros(len(notes), dtype=np.int64)])
    return Resampling(np.concatenate([steps.episode, notes.episode]), strata, resamples=resamples, seed=seed)


def _strata(steps: Columns) -> Ints:
    """Episodes of one length go together, unless they are too few to vary when resampled."""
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
    """Compares the lighter half of the bins with the heavier: one test, where bin by bin would be many."""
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
    if tax[0] < 0:
        raw = interval(tax)
        message = (
            f"The tax of {handoff} came out at {raw.value:.3f} nats ({raw.low:.3f} to {raw.high:.3f}). "
            "The paper's method counts a negative tax as zero."
        )
        found.append(
            Caveat("note_beats_history" if (tax[1:] < 0).mean() >= _SURE else "tax_clipped", message)
        )
    return found
