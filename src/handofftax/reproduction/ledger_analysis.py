"""Section 10's analysis of a study that ran the ledger protocol.

The curve comes from the single agents at the three depths, and the tax from the separate pool. The
forecast sees nothing of the chains that it is compared with.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from handofftax.advice.profile import CurveDraws, Floats
from handofftax.advice.rates.proportions import paired_comparison, wilson
from handofftax.core.caveats import Caveat
from handofftax.core.errors import CannotFinish
from handofftax.core.estimates import Estimate
from handofftax.core.policy import ONE_AGENT
from handofftax.reproduction import ledger_design as design
from handofftax.reproduction.hinge import fit_line
from handofftax.reproduction.ledger_results import (
    Bin,
    ChainBin,
    Count,
    Depth,
    Fees,
    LedgerAnalysis,
    LedgerTokens,
    PairedSuccess,
    PredictedSuccess,
    Tax,
)
from handofftax.reproduction.pilot_analysis import window_caveats
from handofftax.routes.steps.estimate.bootstrap import (
    PairedTax,
    Resampling,
    binned_curve,
    interval,
    paired_tax,
    single_agent_steps,
)
from handofftax.routes.steps.estimate.sizes import MeasuredSizes, measure_sizes
from handofftax.study.configuration import load_configuration
from handofftax.study.grades import GradeLog
from handofftax.study.observations import UNSCORED, Columns, Ints, Observations
from handofftax.study.runner import design_name
from handofftax.study.store import Study
from handofftax.theory import linear_chunk

Mask = NDArray[np.bool_]

_RESAMPLES = 1000
_PAPER_STEP_TOKENS = 400
_LOW_LOAD_BINS = 5


def analyse_ledger(study: Study, config: str) -> LedgerAnalysis:
    configuration = load_configuration(study, config)
    runs = LedgerRuns(study.grades(config))
    steps = runs.steps["stationary"]
    paired = [found for group in range(design.POOL) if (found := runs.paired(group))]
    if not paired:
        raise _too_little("two ledgers of one depth that both systems finished")

    resampling = Resampling(
        steps.episode, steps.episode % design.GROUPS, resamples=_RESAMPLES, seed=configuration.recipe.seed
    )
    scale = configuration.settings.task_settings["step_tokens"] / _PAPER_STEP_TOKENS
    starts = [start * scale for start in design.BIN_STARTS]
    single = single_agent_steps(steps.where(runs.single))
    binned = binned_curve(single, resampling, starts)
    curve = binned.loss

    pool = Observations(steps=_in_pool(steps), notes=_in_pool(runs.notes))
    measured = (paired_tax(pool, tokens, curve, resampling) for tokens in design.FORK_NOTE_TOKENS)
    taxes = {tax.note_tokens: tax for tax in measured if tax is not None}
    if design.NOTE_TOKENS not in taxes:
        raise _too_little(f"a usable {design.NOTE_TOKENS}-token note in the pool that measures the tax")
    tax = taxes[design.NOTE_TOKENS]
    workload = measure_sizes(Observations(steps=steps.where(~runs.chain), notes=pool.notes))

    forecasts = [_forecasts(each, curve, tax, workload, resampling) for each in paired]
    low = slice(_LOW_LOAD_BINS)
    slope = float(fit_line(binned.loads[low], (binned.failure[0] * binned.steps)[low], binned.steps[low])[1])
    total = float(tax.clipped[0] + tax.balance[0])
    chunk = linear_chunk(slope=slope, step_tokens=workload.step_tokens, tax=total) if slope > 0 else None
    return LedgerAnalysis(
        base_tokens=workload.base_tokens,
        step_tokens=workload.step_tokens,
        curve=_curve_table(runs, resampling, starts),
        chain_curve=_chain_curve(runs, resampling, starts, curve),
        early_fees=_fees(runs, first=1, last=10),
        late_fees=_fees(runs, first=51, last=max(design.DEPTHS)),
        taxes=[_tax_row(each, workload) for each in taxes.values()],
        depths=[_depth_row(*row, resampling) for row in zip(paired, forecasts, strict=True)],
        crossover=_crossover(forecasts[-1]),
        low_load_slope=slope,
        square_root_chunk=chunk,
        warnings=window_caveats(study, config) + _caveats(runs, tax),
    )


def _too_little(needed: str) -> CannotFinish:
    return CannotFinish(
        f"The paper's analysis needs {needed}, and the study has none. If the budget ran out, give a larger "
        "--budget: the same command carries on.",
        "too_little_data",
    )


def _in_pool(calls: Columns) -> Columns:
    return calls.where(calls.episode % design.GROUPS == design.POOL)


def _forecasts(
    paired: PairedLedgers, curve: CurveDraws, tax: PairedTax, workload: MeasuredSizes, resampling: Resampling
) -> Floats:
    """Return draws of success by depth for one agent, the chain, and the chain under `h_joint`."""
    base, step = workload.base_tokens, workload.step_tokens
    single = curve(base + step * np.arange(1, paired.depth + 1))
    chain = curve(design.chain_loads(paired.depth, base, step, workload.notes[design.NOTE_TOKENS].added))
    step_taxes = (
        np.stack([tax.clipped, np.maximum(tax.joint - tax.balance, 0.0)], axis=1) / tax.scored_steps[:, None]
    )
    weights = resampling.weights[:, np.searchsorted(resampling.episodes, paired.episodes)].astype(float)
    # In a study that was cut short, a resample can miss every finished ledger.
    weights[weights.sum(axis=1) == 0] = 1
    draws = np.empty((len(weights), 3, paired.depth))
    for draw, weight in enumerate(weights / weights.sum(axis=1, keepdims=True)):
        draws[draw, 0] = weight @ design.forecast(paired.scored, single[draw])
        for arm, step_tax in enumerate(step_taxes[draw], start=1):
            draws[draw, arm] = weight @ design.forecast(
                paired.scored, chain[draw], step_tax=step_tax, handoff_cost=tax.balance[draw]
            )
    return draws


def _crossover(forecasts: Floats) -> Estimate | None:
    depths = np.array([design.first_lead(chain, single) for single, chain, _ in forecasts])
    if np.isinf(depths[0]):
        return None
    low, high = np.quantile(depths[1:], [0.025, 0.975], method="inverted_cdf").tolist()
    value = float(depths[0])
    return Estimate(value, min(low, value), None if np.isinf(high) else max(high, value))


def _tax_row(tax: PairedTax, workload: MeasuredSizes) -> Tax:
    return Tax(
        note_tokens=tax.note_tokens,
        note_tokens_produced=workload.notes[tax.note_tokens].produced,
        pairs=tax.pairs,
        scored_steps=float(tax.scored_steps[0]),
        note_failure=float(tax.note_failure[0]),
        history_failure=float(tax.history_failure[0]),
        curve_term=float(tax.curve_term[0]),
        h_inc=interval(tax.increment),
        h_inc_clipped=interval(tax.clipped),
        h_bal=interval(tax.balance),
        total=interval(tax.increment + tax.balance),
        h_joint=interval(tax.joint),
    )


def _depth_row(paired: PairedLedgers, forecasts: Floats, resampling: Resampling) -> Depth:
    single, chain, joint = (interval(draws) for draws in forecasts[:, :, -1].T)
    return Depth(
        depth=paired.depth,
        scored_steps=float(paired.scored.sum(axis=1).mean()),
        predicted=PredictedSuccess(single=single, chain=chain, chain_by_h_joint=joint),
        stationary=paired.compare("stationary", resampling),
        final=paired.compare("final", resampling),
        final_untruncated=paired.compare("final", resampling, paired.untruncated)
        if paired.untruncated.any()
        else None,
        single_usage=paired.usage[0],
        chain_usage=paired.usage[1],
    )


def _caveats(runs: LedgerRuns, tax: PairedTax) -> list[Caveat]:
    caveats = []
    if runs.unfinished:
        message = f"{runs.unfinished:,} runs have not finished, and are left out of the comparisons."
        caveats.append(Caveat("left_out", message))
    if unused := int(runs.notes.capped.sum()):
        message = (
            f"{unused:,} notes were empty or cut off. Their writers kept their history for another step."
        )
        caveats.append(Caveat("failed_notes", message))
    return caveats


@dataclass(frozen=True, kw_only=True)
class PairedLedgers:
    """The ledgers of one depth that both systems ended. Of two things, one agent's comes first."""

    depth: int
    episodes: Ints
    scored: Floats
    """Whether each step is scored, as ledgers by steps."""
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

    def paired(self, group: int) -> PairedLedgers | None:
        """Return the ledgers of a group that ran both ways, or None if there are fewer than two."""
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
        return PairedLedgers(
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
    """Return the failure in each bin that has any of these steps, by the start of the bin."""
    if not len(steps):
        return {}
    binned = binned_curve(steps, resampling, starts)
    return dict(zip(binned.starts.tolist(), map(interval, binned.failure.T), strict=True))


def _curve_table(runs: LedgerRuns, resampling: Resampling, starts: Sequence[float]) -> list[Bin]:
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


def _chain_curve(
    runs: LedgerRuns, resampling: Resampling, starts: Sequence[float], single: CurveDraws
) -> list[ChainBin]:
    binned = binned_curve(_scored(runs.steps["stationary"].where(runs.chain)), resampling, starts)
    beside = -np.expm1(-single(binned.loads)[0])
    return [
        ChainBin(load=float(load), failure=interval(draws), single_failure=float(rate))
        for load, draws, rate in zip(binned.loads, binned.failure.T, beside, strict=True)
    ]


def _fees(runs: LedgerRuns, *, first: int, last: int) -> Fees:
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
