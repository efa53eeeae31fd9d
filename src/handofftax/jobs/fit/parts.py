"""A curve, a workload and a tax, wherever each came from, set against one another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from handofftax.core.caveats import Caveat
from handofftax.core.policy import DEFAULT_NOTE_TOKENS, Policy
from handofftax.core.prices import Prices
from handofftax.inference.estimate.observed_curve import Point, curve_draws
from handofftax.inference.plan import thresholds
from handofftax.inference.plan.thresholds import Histories
from handofftax.inference.plan.thresholds_choice import Replays, Rule
from handofftax.inference.profile import CurveDraws
from handofftax.jobs.fit.results import Forecast, Guidance

FIT_VERSION = 1
DRAWS = 1000
_MOST_RUNS = 500
_MOST_CALLS = 200_000


class Parts(Struct, kw_only=True, omit_defaults=True):
    """What one fit can lend to a plan."""

    curve: list[Point] = []
    caveats: list[Caveat] = []
    """The curve's."""
    runs: list[list[int]] = []
    """The loads of a sample of runs, as they would have grown with no compaction."""
    thresholds: list[int] = []
    output_tokens: float = 0.0
    """A call's, on average."""
    prices: Prices | None = None
    tax: float | None = None
    note_tokens: int | None = None
    same_task: bool = False
    """The curve is known, or was said, to be of the task that the runs did."""


def as_lists(histories: Histories) -> list[list[int]]:
    sample = histories.sample(_MOST_RUNS, _MOST_CALLS)
    runs = np.split(sample.loads.round().astype(np.int64), sample.firsts[1:])
    return [run.tolist() for run in runs] if len(sample.loads) and sample.growth.mean() > 0 else []


def latest(fits: Sequence[Parts]) -> Parts:
    """Each part from the last fit that has it."""
    parts = Parts()
    for fit in fits:
        if fit.curve:
            parts.curve, parts.caveats = fit.curve, fit.caveats
        if fit.runs:
            parts.runs, parts.prices, parts.thresholds = fit.runs, fit.prices, fit.thresholds
            parts.output_tokens = fit.output_tokens
        parts.tax = parts.tax if fit.tax is None else fit.tax
        parts.note_tokens = parts.note_tokens if fit.note_tokens is None else fit.note_tokens
        # A word that two parts go together does not cover a part that came later.
        parts.same_task = fit.same_task or (parts.same_task and not (fit.curve or fit.runs))
    return parts


def histories_of(parts: Parts) -> Histories:
    starts = np.array([not number for run in parts.runs for number in range(len(run))])
    return Histories(starts, np.concatenate(parts.runs).astype(np.float64))


@dataclass(frozen=True)
class Guided:
    guidance: Guidance
    caveats: list[Caveat]


def guide(parts: Parts, seed: int) -> Guided | None:
    """None without both a curve and runs that grow."""
    if not parts.curve or not parts.runs:
        return None
    curve = curve_draws(parts.curve, DRAWS, np.random.default_rng(seed))
    guidance = guidance_for(
        parts, curve, DEFAULT_NOTE_TOKENS if parts.note_tokens is None else parts.note_tokens, parts.tax
    )
    return Guided(guidance, [*borrowed(parts), *_extrapolated(parts)])


def guidance_for(parts: Parts, curve: CurveDraws, note_tokens: int, tax: float | None) -> Guidance:
    histories = histories_of(parts)
    replays = Replays(
        histories, curve, parts.thresholds or thresholds.candidates(histories, note_tokens), note_tokens
    )
    if tax is None:
        return Guidance(note_tokens=note_tokens, rules=replays.rules())
    return Guidance(
        note_tokens=note_tokens,
        rules=replays.rules(),
        tax=tax,
        policy=Policy(compact_at_tokens=replays.best(tax), note_tokens=note_tokens),
        forecasts=[Forecast(*pair) for pair in replays.success(tax).items()],
    )


def in_words(rules: Sequence[Rule]) -> str:
    if not rules:
        return "On this curve no handoff pays for these runs, however little it costs."
    shown = rules if len(rules) <= 4 else [rules[0], rules[len(rules) // 2], rules[-1]]
    first, *rest = (
        f"near {rule.compact_at_tokens:,} tokens if {{}} under {rule.points:.2g} points" for rule in shown
    )
    clauses = [first.format("a note costs"), *(clause.format("it costs") for clause in rest)]
    return f"Hand off {'; '.join(clauses)}; above that, not at all."


def borrowed(parts: Parts) -> Iterator[Caveat]:
    if not parts.same_task:
        yield Caveat(
            "borrowed",
            "The curve and the workload come from different sources, and each trial behind the curve is "
            "taken for one step. That is a what-if and gives no verdict. If both are of one task, give fit "
            "--same-task.",
        )


def _extrapolated(parts: Parts) -> Iterator[Caveat]:
    loads = histories_of(parts).loads
    low, high = parts.curve[0].load, parts.curve[-1].load
    if (outside := float(((loads < low) | (loads > high)).mean())) > 0.1:
        yield Caveat(
            "extrapolated",
            f"The curve's points run from {low:,} to {high:,} tokens, and {outside:.0%} of the calls lie "
            "outside that. There the curve is taken as level.",
        )
