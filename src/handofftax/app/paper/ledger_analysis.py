"""Section 10's analysis of a study that ran the ledger protocol.

The curve comes from the single agents at the three depths, and the tax from the separate pool. The
forecast sees nothing of the chains that it is compared with.
"""

from __future__ import annotations

import numpy as np

from handofftax.app.paper import ledger_design as design
from handofftax.app.paper.caveats import window_caveats
from handofftax.app.paper.hinge import fit_line
from handofftax.app.paper.ledger_outcomes import LedgerRuns, Paired, chain_curve, curve_table, fees
from handofftax.app.paper.ledger_results import Depth, LedgerAnalysis, PredictedSuccess, Tax
from handofftax.core.caveats import Caveat
from handofftax.core.errors import CannotFinish
from handofftax.core.estimates import Estimate
from handofftax.inference.estimate.bootstrap import PairedTax, binned_curve, paired_tax, single_agent_steps
from handofftax.inference.estimate.resampling import Resampling, interval
from handofftax.inference.estimate.sizes import MeasuredSizes, measure_sizes
from handofftax.inference.observations import Columns, Observations
from handofftax.inference.profile import CurveDraws, Floats
from handofftax.jobs.configuration import load_configuration
from handofftax.jobs.study import Study
from handofftax.theory import linear_chunk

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
    starts = np.multiply(
        design.BIN_STARTS, configuration.settings.task_settings["step_tokens"] / _PAPER_STEP_TOKENS
    )
    single = single_agent_steps(steps.where(runs.single))
    binned = binned_curve(single, resampling, starts.tolist())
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
        curve=curve_table(runs, resampling, starts.tolist()),
        chain_curve=chain_curve(runs, resampling, starts.tolist(), curve),
        early_fees=fees(runs, first=1, last=10),
        late_fees=fees(runs, first=51, last=max(design.DEPTHS)),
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
    paired: Paired, curve: CurveDraws, tax: PairedTax, workload: MeasuredSizes, resampling: Resampling
) -> Floats:
    """Draws, by one agent, the chain and the chain under `h_joint`, by depth."""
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


def _depth_row(paired: Paired, forecasts: Floats, resampling: Resampling) -> Depth:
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
        caveats.append(Caveat("unfinished", message))
    if unused := int(runs.notes.capped.sum()):
        message = (
            f"{unused:,} notes were empty or cut off. Their writers kept their history for another step."
        )
        caveats.append(Caveat("unused_notes", message))
    if tax.increment[0] < 0:
        caveats.append(
            Caveat("tax_clipped", "The increment tax is negative. Forecasts use 0, as the paper's do.")
        )
    return caveats
