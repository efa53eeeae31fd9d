"""Runs into a workload, and into the bill under each threshold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from handofftax.core import prices as price_list
from handofftax.core.caveats import Caveat
from handofftax.core.policy import Policy
from handofftax.core.prices import Prices
from handofftax.data.files.table import Column
from handofftax.data.readers.runs import Runs
from handofftax.data.readers.selection import listed
from handofftax.inference.bill import Calls, PromptCache, Tariff, bill
from handofftax.inference.plan.thresholds import round_thresholds
from handofftax.inference.workload import Workload
from handofftax.jobs.fit.results import FitResult, ShownRun, Threshold, WorkloadSummary

_MAKERS = ("openai", "anthropic", "google", "deepseek", "mistral", "x-ai")
_SHOWN = 20
_SHOWN_CALLS = 200
_FEW_RUNS = 20


def add_workload(
    fit: FitResult, runs: Runs, sizes: Sequence[int] | None, prices: Prices | None
) -> tuple[Workload, Prices | None]:
    """Also gives the runs as they would have grown, and the prices of the model that made most calls."""
    histories = uncompacted(runs)
    tariff = _tariff(runs, _prices_by_model(runs, prices, fit.warnings))
    cached = np.nan_to_num(runs.cached)
    as_recorded = replace(tariff, cache=replace(tariff.cache, warm=cached))
    usd = bill([Calls(runs.load, runs.output)], as_recorded).total().usd
    growth = np.diff(runs.load)[~(runs.starts | runs.compacted)[1:]]
    quantiles = {"p10": 0.1, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0} if len(growth) else {}
    fit.workload = workload = WorkloadSummary(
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
        usd=None if usd is None else float(usd),
        prices=listed(dict.fromkeys(own.source for own in tariff.prices), 3) if tariff.prices else None,
        models=_commonest(runs.model),
        agents=_commonest(runs.agent),
        first_runs=[
            ShownRun(
                agent=str(runs.agent[first]),
                loads=runs.load[first:][: min(depth, _SHOWN_CALLS)].astype(int).tolist(),
            )
            for first, depth in zip(histories.firsts[:_SHOWN], histories.depths, strict=False)
        ],
    )
    sizes = sorted(set(sizes)) if sizes else round_thresholds(histories, fit.note_tokens)
    for size in [*sizes, None] if sizes else []:
        fit.thresholds.append(_threshold(histories, tariff, size, fit.note_tokens, workload))
    fit.warnings += _caveats(fit, workload)
    commonest = int(np.bincount(np.ravel(tariff.model)).argmax())
    return histories, tariff.prices[commonest] if tariff.prices else None


def _threshold(
    histories: Workload, tariff: Tariff, size: int | None, note_tokens: int, was: WorkloadSummary
) -> Threshold:
    replay = histories.replay(Policy(compact_at_tokens=size, note_tokens=note_tokens))
    total = bill(replay.calls(), tariff).total()
    prompt, output = round(float(total.prompt_tokens)), round(float(total.output_tokens))
    usd = None if total.usd is None else float(total.usd)
    share = usd / was.usd if usd and was.usd else (prompt + output) / (was.prompt_tokens + was.output_tokens)
    return Threshold(
        compact_at_tokens=size,
        share_compacting=histories.mean(replay.handoffs_by_run > 0),
        handoffs=int(replay.handoffs.sum()),
        prompt_tokens=prompt,
        output_tokens=output,
        usd=usd,
        saving=round(1 - share, 9) + 0.0,
    )


def uncompacted(runs: Runs) -> Workload:
    """The step at which a run compacted has no known size, and is given the median."""
    growth = np.diff(runs.load, prepend=0.0)
    plain = growth[~runs.starts & ~runs.compacted]
    regained = np.cumsum(np.where(runs.compacted, (np.median(plain) if len(plain) else 0.0) - growth, 0.0))
    loads = runs.load + regained - regained[runs.starts][np.cumsum(runs.starts) - 1]
    return Workload.of_loads(runs.starts, np.maximum(loads, 1.0), runs.output)


def _tariff(runs: Runs, prices: list[Prices] | None) -> Tariff:
    """Each call keeps the luck with the cache that it had."""
    cached = np.nan_to_num(runs.cached)
    before = np.where(runs.starts, runs.load, np.roll(runs.load, 1))
    grown = ~runs.starts & ~runs.compacted
    usual = cached[grown].sum() / max(before[grown].sum(), 1)
    written = np.minimum(runs.cache_written / np.maximum(runs.load - cached, 1), 1)
    reuse = np.where(runs.compacted, usual, cached / before)
    cache = PromptCache(reuse=reuse, warm=cached * runs.starts, written=written)
    return Tariff(prices or (), cache, runs.model.codes.astype(np.int64) if len(prices or ()) > 1 else 0)


def _prices_by_model(runs: Runs, given: Prices | None, warnings: list[Caveat]) -> list[Prices] | None:
    models = [str(model) for model in runs.model.values]
    if given:
        warnings += given.cache_caveats if np.nansum(runs.cached) else []
        return [given]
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


def _caveats(fit: FitResult, workload: WorkloadSummary) -> list[Caveat]:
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
