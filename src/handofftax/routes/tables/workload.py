"""Recorded runs into their sizes, their bill, and the bill under each threshold."""

import numpy as np

from handofftax.advice.recorded.bills import bills_of
from handofftax.advice.recorded.savings import Bills
from handofftax.advice.recorded.steps import Steps
from handofftax.advice.recorded.tariffs import PriceList
from handofftax.advice.workload import Workload
from handofftax.core.caveats import Caveat
from handofftax.data.files.table import Column
from handofftax.data.readers.runs import Runs
from handofftax.routes.tables.results import FitResult
from handofftax.routes.tables.summaries import ShownRun, WorkloadSummary

_SHOWN = 20
_SHOWN_CALLS = 200


def add_workload(fit: FitResult, workload: Workload) -> None:
    recorded, runs = bills_of(workload), workload.runs
    first = recorded.by_agent[0]
    main, sizes = first.recording, first.bills.sizes
    steps = main.steps if len(main.runs.load) == len(runs.load) else Steps.of(runs)
    usd = sum(main.prices.usd(each.whole.runs) for each in recorded.by_agent)
    fit.workload = _summary(runs, steps, main.prices, usd if main.prices.by_model else None)
    fit.restart, fit.note_tokens = main.tax.restart, main.tax.restart.note_tokens
    fit.warnings += recorded.warnings
    if len(sizes) > 1:
        bills = [
            each.bills if each.bills.sizes == sizes else each.recording.under(sizes)
            for each in recorded.by_agent
        ]
        fit.thresholds = Bills.joined(bills).thresholds(workload.stated.seed)
        fit.warnings.append(_cost_only(has_compacted=fit.workload.compactions > 0))


def _summary(runs: Runs, steps: Steps, prices: PriceList, usd: float | None) -> WorkloadSummary:
    growth, firsts = steps.growth[steps.plain], steps.firsts
    quantiles = {"p10": 0.1, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0} if len(growth) else {}
    return WorkloadSummary(
        runs=len(firsts),
        calls=len(runs.load),
        base_tokens=round(steps.usual_opening),
        step_tokens=float(growth.mean()) if len(growth) else None,
        depth=int(np.ceil(np.median(steps.depths[steps.typical]))),
        max_load=round(runs.load.max()),
        max_depth=int(steps.depths.max()),
        step_quantiles={name: round(float(np.quantile(growth, at)), 1) for name, at in quantiles.items()},
        compactions=len(steps.cuts),
        prompt_tokens=round(runs.load.sum() + runs.extra.load.sum()),
        cached_tokens=None
        if np.isnan(runs.cached).all()
        else round(np.nansum(runs.cached) + np.nansum(runs.extra.cached)),
        output_tokens=round(runs.output.sum() + runs.extra.output.sum()),
        usd=usd,
        prices=prices.sources,
        models=_commonest(runs.model),
        agents=_commonest(runs.agent),
        first_runs=[
            ShownRun(
                agent=str(steps.runs.agent[first]),
                loads=steps.runs.load[first:][: min(depth, _SHOWN_CALLS)].astype(int).tolist(),
            )
            for first, depth in zip(firsts[:_SHOWN], steps.depths, strict=False)
        ],
    )


def _commonest(column: Column) -> dict[str, int]:
    calls = np.bincount(column.codes)
    return {str(column.values[n]): int(calls[n]) for n in np.argsort(-calls, kind="stable")[:_SHOWN]}


def _cost_only(*, has_compacted: bool) -> Caveat:
    message = "These savings are of the bill alone, and hold only if the work does not suffer."
    if has_compacted:
        message += (
            " The runs had compacted, and were joined up again for the replay, so a higher threshold may "
            "pass the model's window. Savings are against a bill with those summaries' calls, logged or not."
        )
    return Caveat("cost_only", message)
