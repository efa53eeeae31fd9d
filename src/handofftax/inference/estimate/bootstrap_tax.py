"""The handoff tax of Definition 1: the same steps from a note and from their history, load added back.

Arrays are draws, with the data as they are in row 0.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from handofftax.inference.estimate.bins import single_agent_steps
from handofftax.inference.estimate.bootstrap_clusters import Resampling, ratio
from handofftax.inference.observations import UNSCORED, Columns, Ints, Observations
from handofftax.inference.profile import CurveDraws, Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class PairedTax:
    note_tokens: int
    pairs: int
    scored_steps: Floats
    """In a chunk, on average."""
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
    """From the forked runs at one note length, or None if none has a single agent's run beside it."""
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
    """From chains: what steps after a note lose beyond the curve, which stands in for the history arm."""
    noted = _after_a_note(steps, note_tokens)
    if not len(noted):
        return None
    first = np.unique(_joint_key(noted.run, noted.generation), return_index=True)[1]
    lost = resampling.total(noted.episode, 1) * _loss(resampling.rate(noted.episode, noted.failed))
    return ratio(lost - _curve_total(noted, curve, resampling), resampling.total(noted.episode[first], 1))


def balance_cost(notes: Columns, note_tokens: int, resampling: Resampling) -> Floats | None:
    """`h_bal = -ln q`, where q is the share of notes that pass their check. None if none is checked."""
    checked = notes.where((notes.note_tokens == note_tokens) & (notes.failed != UNSCORED))
    return _loss(resampling.rate(checked.episode, checked.failed)) if len(checked) else None


def _after_a_note(steps: Columns, note_tokens: int) -> Columns:
    return steps.where(
        (steps.generation > 0) & (steps.note_tokens == note_tokens) & (steps.failed != UNSCORED)
    )


def _pair(noted: Columns, single: Columns) -> tuple[Columns, Columns]:
    """Row for row, the steps that were scored both ways.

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
    """Draws of the curve's loss summed over these steps, at their own loads."""
    knots = len(curve.knots)
    place = np.interp(steps.load, curve.knots, np.arange(knots))
    below = place.astype(np.int64)
    shares = resampling.totals(steps.episode, 1 - (place - below), below, knots)
    shares += resampling.totals(steps.episode, place - below, np.minimum(below + 1, knots - 1), knots)
    return np.asarray((shares * curve.loss).sum(axis=1))


def _loss(failure: Floats) -> Floats:
    return -np.log1p(-failure)
