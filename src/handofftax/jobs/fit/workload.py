"""Runs into a workload, and into the bill under each threshold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from handofftax.core import prices as price_list
from handofftax.core.caveats import Caveat
from handofftax.core.prices import Prices
from handofftax.data.files.table import Column
from handofftax.data.readers.runs import Runs
from handofftax.data.readers.selection import listed
from handofftax.inference.plan import thresholds
from handofftax.inference.plan.thresholds import Billing, Histories
from handofftax.jobs.fit.results import FitResult, Run, Threshold, Workload

_MAKERS = ("openai", "anthropic", "google", "deepseek", "mistral", "x-ai")
_SHOWN = 20
_SHOWN_CALLS = 200
_FEW_RUNS = 20


def add_workload(
    fit: FitResult, runs: Runs, sizes: Sequence[int] | None, prices: Prices | None
) -> tuple[Histories, Prices | None]:
    """Also gives the runs as they would have grown, and the prices of the model that made most calls."""
    histories = thresholds.uncompacted(runs.starts, runs.load, runs.compacted)
    billing = _billing(runs, _prices_by_model(runs, prices, fit.warnings))
    cached = np.nan_to_num(runs.cached)
    growth = np.diff(runs.load)[~(runs.starts | runs.compacted)[1:]]
    quantiles = {"p10": 0.1, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0} if len(growth) else {}
    fit.workload = workload = Workload(
        runs=len(histories.firsts),
        calls=len(runs.load),
        base_tokens=round(np.median(runs.load[runs.starts])),
        step_tokens=float(growth.mean()) if len(growth) else None,
        depth=int(np.ceil(np.median(histories.depths))),
        max_load=round(runs.load.max()),
        max_depth=int(histories.depths.max()),
        step_quantiles={
            name: round(float(np.quantile(growth, share)), 1) for name, share in quantiles.items()
        },
        compactions=int(runs.compacted.sum()),
        prompt_tokens=round(runs.load.sum()),
        cached_tokens=None if np.isnan(runs.cached).all() else round(cached.sum()),
        output_tokens=round(runs.output.sum()),
        usd=billing.usd(slice(None), runs.load, runs.output, cached),
        prices=listed(dict.fromkeys(own.source for own in billing.prices), 3) if billing.prices else None,
        models=_commonest(runs.model),
        agents=_commonest(runs.agent),
        first_runs=[
            Run(
                agent=str(runs.agent[first]),
                loads=runs.load[first:][: min(depth, _SHOWN_CALLS)].astype(int).tolist(),
            )
            for first, depth in zip(histories.firsts[:_SHOWN], histories.depths, strict=False)
        ],
    )
    sizes = sorted(set(sizes)) if sizes else thresholds.candidates(histories, fit.note_tokens)
    for size in [*sizes, None] if sizes else []:
        fit.thresholds.append(_threshold(histories, billing, size, fit.note_tokens, workload))
    fit.warnings += _caveats(fit, workload)
    return histories, billing.prices[int(np.bincount(runs.model.codes).argmax())] if billing.prices else None


def _threshold(
    histories: Histories, billing: Billing, size: int | None, note_tokens: int, was: Workload
) -> Threshold:
    bill = thresholds.bill(histories, billing, size, note_tokens)
    tokens = (bill.prompt_tokens + bill.output_tokens) / (was.prompt_tokens + was.output_tokens)
    return Threshold(
        compact_at_tokens=size,
        share_compacting=bill.compacting / was.runs,
        handoffs=bill.handoffs,
        prompt_tokens=bill.prompt_tokens,
        output_tokens=bill.output_tokens,
        usd=bill.usd,
        saving=round(1 - (bill.usd / was.usd if bill.usd and was.usd else tokens), 9) + 0.0,
    )


def _billing(runs: Runs, prices: list[Prices] | None) -> Billing:
    """Each call keeps the luck with the cache that it had."""
    cached = np.nan_to_num(runs.cached)
    before = np.where(runs.starts, runs.load, np.roll(runs.load, 1))
    grown = ~runs.starts & ~runs.compacted
    usual = cached[grown].sum() / max(before[grown].sum(), 1)
    written = np.minimum(runs.cache_written / np.maximum(runs.load - cached, 1), 1)
    return Billing(
        runs.output, np.where(runs.compacted, usual, cached / before), written, runs.model.codes, prices
    )


def _prices_by_model(runs: Runs, given: Prices | None, warnings: list[Caveat]) -> list[Prices] | None:
    models = [str(model) for model in runs.model.values]
    if given:
        return [given] * len(models)
    found = []
    for model in models:
        if (own := _list_price(model) if len(models) <= _SHOWN else None) is None:
            message = (
                f"No price is known for {model or 'the model'}, so bills are in tokens. Give one with "
                "--prices."
            )
            warnings.append(Caveat("no_price", message))
            return None
        found.append(own)
    return found


def _list_price(model: str) -> Prices | None:
    """Traces name a model with its provider, or often without."""
    spellings = (
        [model] if "/" in model else [model.replace(":", "/", 1), *(f"{by}/{model}" for by in _MAKERS)]
    )
    return next(filter(None, map(price_list.lookup, spellings)), None) if 0 < len(model) < 200 else None


def _commonest(column: Column) -> dict[str, int]:
    calls = np.bincount(column.codes)
    return {str(column.values[n]): int(calls[n]) for n in np.argsort(-calls, kind="stable")[:_SHOWN]}


def _caveats(fit: FitResult, workload: Workload) -> list[Caveat]:
    if not fit.thresholds:
        return []
    message = "The bills take each run to need the same steps after a handoff. Real ones often need more."
    found = [Caveat("same_steps", message)]
    if workload.runs < _FEW_RUNS:
        found.append(
            Caveat("few_runs", f"The shares rest on only {workload.runs} run{'s' * (workload.runs > 1)}.")
        )
    if workload.compactions:
        message = (
            f"The runs already compacted {workload.compactions:,} times. Those histories were joined up "
            "again for the replay, so a higher threshold may pass the model's window."
        )
        found.append(Caveat("already_compacted", message))
    if workload.usd is not None and workload.cached_tokens is None:
        message = (
            "The traces do not say what was cached, so nothing was priced as cached. That overstates savings."
        )
        found.append(Caveat("no_cache_counts", message))
    return found
