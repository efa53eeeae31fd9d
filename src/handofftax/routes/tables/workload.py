"""Recorded runs into their sizes and bill, the bill under each threshold, and the advice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from handofftax.advice.recorded.bills import BillForecast, advise_on, forecast, tax_caveats
from handofftax.advice.recorded.restart import StatedTax
from handofftax.advice.recorded.savings import COST, AgentRuns, Bills
from handofftax.advice.recorded.steps import Steps
from handofftax.advice.recorded.tariffs import PriceList, price_list_for
from handofftax.advice.replay import Workload
from handofftax.core.caveats import Caveat
from handofftax.data.files.table import Column
from handofftax.data.readers.runs import Runs
from handofftax.integrations.settings import AGENTS
from handofftax.routes.tables.parts import FitParts, as_lists
from handofftax.routes.tables.results import FitResult, ShownRun, TranscriptAdvice, WorkloadSummary
from handofftax.routes.transcripts.replay.findings import ReplayFindings
from handofftax.routes.transcripts.replay.quality import ActionTax

_SHOWN = 20
_SHOWN_CALLS = 200
_FEW_RUNS = 20


@dataclass(frozen=True, kw_only=True)
class Replaying:
    """What the user says of the agent, beside what its transcripts show."""

    agent: str | None = None
    window: int | None = None
    restart_tokens: int | None = None
    reread_tokens: int | None = None
    found: ReplayFindings | None = None
    """What replaying them to a model showed."""


def add_workload(fit: FitResult, parts: FitParts, runs: Runs, asked: Replaying) -> None:
    """`parts` gains the runs of the agent that spent most, as they would have grown, and the advice."""
    prices, caveats = price_list_for(runs, parts.prices)
    stated = StatedTax(asked.restart_tokens, asked.reread_tokens, parts.note_tokens)
    forecasts = [
        _forecast(AgentRuns(agent, own, prices, stated), parts, asked)
        for agent, own in _by_agent(runs, asked.agent)
    ]
    forecasts.sort(key=lambda each: -each.recording.today[COST].sum())
    main, sizes = forecasts[0].recording, forecasts[0].bills.sizes

    fit.workload = workload = _summary(runs, Steps.of(runs) if forecasts[1:] else main.steps, prices)
    fit.restart, fit.note_tokens = main.tax.restart, main.tax.restart.note_tokens
    if len(sizes) > 1:
        others = (
            each.bills if each.bills.sizes == sizes else each.recording.under(sizes) for each in forecasts
        )
        fit.thresholds = Bills.joined(list(others)).thresholds(parts.seed)
        caveats += [*(caveat for each in forecasts for caveat in tax_caveats(each)), *_caveats(workload)]
    parts.advice = advise_on(forecasts, caveats, parts.seed, asked.found)
    fit.warnings += caveats + _replay_caveats(workload) * bool(fit.thresholds)
    parts.runs, parts.output_tokens = as_lists(main.uncompacted), float(main.steps.runs.output.mean())
    parts.prices = prices.by_model.get(next(iter(_commonest(main.runs.model))))


def _forecast(recording: AgentRuns, parts: FitParts, asked: Replaying) -> BillForecast:
    actions = ActionTax.of(asked.found, recording.agent)
    if actions and actions.way:
        recording = replace(recording, stated=replace(recording.stated, note_tokens=actions.way.note_tokens))
    return replace(forecast(recording, parts.thresholds, asked.window), actions=actions)


def advise_on_loads(parts: FitParts, workload: WorkloadSummary, agent: str) -> TranscriptAdvice:
    """From joined-up runs. Where they had compacted, today's bill is their replay at the largest load."""
    joined, share = Workload.of_runs(parts.runs), (workload.cached_tokens or 0) / workload.prompt_tokens

    sent = np.minimum(np.roll(joined.loads, 1), joined.loads) * ~joined.starts
    runs = Runs.of(
        joined.starts,
        joined.loads,
        output=np.full_like(sent, parts.output_tokens),
        cached=sent * min(share * joined.loads.sum() / sent.sum(), 1),
        model=Column.constant(next(iter(workload.models), ""), len(sent)),
    )
    prices, _ = price_list_for(runs, parts.prices)
    recorded = AgentRuns(agent, runs, prices, StatedTax(note_tokens=parts.note_tokens))
    made = forecast(recorded, parts.thresholds, largest_load=workload.max_load)
    if workload.compactions:
        today = recorded.under([workload.max_load]).usual[:, 0]
        made = replace(made, bills=replace(made.bills, today=today))
    message = (
        "An earlier release saved only a sample of these runs' loads, so a compaction's cost is a default. "
        "To measure it, run `handofftax advise` on the transcripts."
    )
    return advise_on([made], [Caveat("few_compactions", message)], parts.seed)


def _by_agent(runs: Runs, named: str | None) -> list[tuple[str, Runs]]:
    agents = runs.program.recoded(lambda program: named or (program if program in AGENTS else ""))
    if len(agents.values) == 1:
        return [(str(agents.values[0]), runs)]
    found = ((str(agent), agents.codes == code) for code, agent in enumerate(agents.values))
    return [(agent, runs.take(own)) for agent, own in found if own.any()]


def _summary(runs: Runs, steps: Steps, prices: PriceList) -> WorkloadSummary:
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
        usd=prices.usd(runs),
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


def _caveats(workload: WorkloadSummary) -> Sequence[Caveat]:
    found = []
    if workload.runs < _FEW_RUNS:
        found.append(
            Caveat("few_runs", f"These figures rest on only {workload.runs} run{'s' * (workload.runs > 1)}.")
        )
    if workload.cached_tokens is None:
        message = (
            "The traces do not say what was cached, so nothing was priced as cached. That overstates savings."
        )
        found += [Caveat("no_cache_counts", message)] * (workload.usd is not None)
    return found


def _replay_caveats(workload: WorkloadSummary) -> list[Caveat]:
    message = "The bills take each run to need the same steps after a handoff. Real ones often need more."
    found = [Caveat("same_steps", message)]
    if workload.compactions:
        message = (
            "The runs had compacted, and were joined up again for the replay, so a higher threshold may pass "
            "the model's window. Savings are against a bill with those summaries' calls, logged or not."
        )
        found.append(Caveat("already_compacted", message))
    return found
