"""What was observed in Section 10's runs: the curves, the fee steps, and success on paired ledgers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from handofftax.app.paper import ledger_design as design
from handofftax.app.paper.ledger_results import Bin, ChainBin, Count, Fees, LedgerTokens, PairedSuccess
from handofftax.core.estimates import Estimate
from handofftax.core.policy import ONE_AGENT
from handofftax.inference.estimate.bootstrap import binned_curve
from handofftax.inference.estimate.proportions import paired_comparison, wilson
from handofftax.inference.estimate.resampling import Resampling, interval
from handofftax.inference.observations import UNSCORED, Columns, Ints
from handofftax.inference.profile import CurveDraws, Floats
from handofftax.jobs.runner import design_name
from handofftax.jobs.study.grades import GradeLog

Mask = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Paired:
    """The ledgers of one depth that both systems ended. Of two things, one agent's comes first."""

    depth: int
    episodes: Ints
    scored: Floats
    """Ledgers by steps."""
    succeeded: dict[str, Mask]
    """For each grading, systems by ledgers."""
    untruncated: Mask
    usage: tuple[LedgerTokens, ...]

    def compare(self, grading: str, resampling: Resampling, ledgers: Mask | None = None) -> PairedSuccess:
        rows = slice(None) if ledgers is None else ledgers
        episodes, (single, chain) = self.episodes[rows], self.succeeded[grading][:, rows]
        paired = paired_comparison(chain.astype(float) - single)
        gain = interval(resampling.mean(episodes, chain.astype(float) - single))
        return PairedSuccess(
            pairs=len(episodes),
            single=wilson(int(single.sum()), len(episodes)),
            chain=wilson(int(chain.sum()), len(episodes)),
            # Resampling pairs that all came out alike would claim certainty.
            gain=gain if gain.low != gain.high else paired.gain,
            p_value=paired.p_value,
        )


class LedgerRuns:
    """A study's graded calls, with the same rows under each failure definition."""

    def __init__(self, grades: GradeLog) -> None:
        self._grades = grades
        steps = grades.columns("step", "stationary")
        self.steps = {"stationary": steps} | {
            check: replace(steps, failed=grades.failures("step", check)) for check in ("increment", "balance")
        }
        self.notes = grades.columns("note", "stationary")
        self._systems = [grades.runs(design_name(policy)) for policy in (ONE_AGENT, design.CHAIN)]
        compared = steps.episode % design.GROUPS != design.POOL
        self.single, self.chain = (
            compared & np.isin(steps.run, list(runs.values())) for runs in self._systems
        )
        self._ended = {
            run for runs in self._systems for run in runs.values() if grades.outcome(run, "final").ending
        }
        self.unfinished = sum(map(len, self._systems)) - len(self._ended)

    def paired(self, group: int) -> Paired | None:
        """None with fewer than two such ledgers."""
        steps, depth = self.steps["stationary"], design.DEPTHS[group]
        begun = np.unique(steps.episode[steps.episode % design.GROUPS == group]).tolist()
        episodes = np.array([e for e in begun if all(runs.get(e) in self._ended for runs in self._systems)])
        if len(episodes) < 2:
            return None
        numbers = [[runs[episode] for episode in episodes] for runs in self._systems]
        both = steps.where(np.isin(steps.run, numbers))
        # A step that neither system reached, for the window, counts as scored.
        scored = np.ones((len(episodes), depth))
        scored[np.searchsorted(episodes, both.episode), both.step - 1] = both.failed != UNSCORED
        truncated = np.concatenate([calls.run[calls.capped == 1] for calls in (both, self.notes)])
        return Paired(
            depth=depth,
            episodes=episodes,
            scored=scored,
            succeeded={
                grading: np.array(
                    [[self._grades.outcome(run, grading).succeeded for run in row] for row in numbers]
                )
                for grading in ("stationary", "final")
            },
            untruncated=np.isin(numbers, truncated).sum(axis=0) == 0,
            usage=tuple(self._usage(row) for row in numbers),
        )

    def _usage(self, runs: list[int]) -> LedgerTokens:
        steps, notes = (
            calls.where(np.isin(calls.run, runs)) for calls in (self.steps["stationary"], self.notes)
        )
        return LedgerTokens(
            prompt_tokens=int(steps.load.sum() + notes.load.sum()) / len(runs),
            step_output_tokens=int(steps.output_tokens.sum()) / len(runs),
            note_tokens=int(notes.output_tokens.sum()) / len(runs),
            capped=int(steps.capped.sum()) / max(len(steps), 1),
        )


def _scored(steps: Columns) -> Columns:
    return steps.where(steps.failed != UNSCORED)


def _rates(steps: Columns, resampling: Resampling, starts: Sequence[float]) -> dict[float, Estimate]:
    """By the start of each bin that has any of these steps."""
    if not len(steps):
        return {}
    binned = binned_curve(steps, resampling, starts)
    return dict(zip(binned.starts.tolist(), map(interval, binned.failure.T), strict=True))


def curve_table(runs: LedgerRuns, resampling: Resampling, starts: Sequence[float]) -> list[Bin]:
    every, stationary = (
        _scored(runs.steps[check].where(runs.single)) for check in ("increment", "stationary")
    )
    all_kinds, no_fees, stop_only = (
        _rates(steps, resampling, starts)
        for steps in (every, stationary, stationary.where(stationary.capped == 0))
    )
    start_of = np.asarray(starts)[np.searchsorted(starts, every.load, side="right") - 1]
    return [
        Bin(
            start=start,
            load=float(every.load[start_of == start].mean()),
            steps=int((start_of == start).sum()),
            all_kinds=rate,
            stationary=no_fees.get(start),
            stop_only=stop_only.get(start),
            output_tokens=float(every.output_tokens[start_of == start].mean()),
        )
        for start, rate in all_kinds.items()
    ]


def chain_curve(
    runs: LedgerRuns, resampling: Resampling, starts: Sequence[float], single: CurveDraws
) -> list[ChainBin]:
    binned = binned_curve(_scored(runs.steps["stationary"].where(runs.chain)), resampling, starts)
    beside = -np.expm1(-single(binned.loads)[0])
    return [
        ChainBin(load=float(load), failure=interval(draws), single_failure=float(rate))
        for load, draws, rate in zip(binned.loads, binned.failure.T, beside, strict=True)
    ]


def fees(runs: LedgerRuns, *, first: int, last: int) -> Fees:
    steps = runs.steps["increment"]
    is_fee = (
        runs.chain
        & (runs.steps["stationary"].failed == UNSCORED)
        & (steps.step >= first)
        & (steps.step <= last)
    )
    # Rows are in order of run and step, and a ledger's opening balance is given.
    was_right = (steps.step == 1) | (np.roll(runs.steps["balance"].failed, 1) == 0)

    def count(rows: Mask) -> Count:
        return Count(int(steps.failed[rows].sum()), int(rows.sum()))

    return Fees(
        every=count(is_fee),
        after_right_balance=count(is_fee & was_right),
        after_wrong_balance=count(is_fee & ~was_right),
    )
