"""The bill of a workload under each threshold, for each agent and model in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from handofftax.advice.planning.thresholds import round_thresholds
from handofftax.advice.profile import Flags, Floats
from handofftax.advice.recorded.restart import ENOUGH_COMPACTIONS, StatedTax
from handofftax.advice.recorded.results import CurrentSetting, LoadHistory, Restart, Threshold
from handofftax.advice.recorded.savings import (
    COST,
    HANDOFFS,
    NEARLY_ALL,
    OUTPUT,
    PROMPT,
    USD,
    AgentRuns,
    Bills,
)
from handofftax.advice.recorded.spending import spending_of
from handofftax.advice.recorded.tariffs import price_list_for, spellings, with_assumed_cache
from handofftax.advice.replay import Replay, RunSizes
from handofftax.advice.workload import Workload
from handofftax.core.caveats import Caveat
from handofftax.core.prices import Prices, listed_window
from handofftax.data.readers.runs import Runs
from handofftax.integrations.settings import AGENTS

_THOUSANDS = (8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 112, 128, 144, 160, 200, 250, 300, 400, 600, 800)
_CLAUDE_WINDOWS = (200_000, 1_000_000)
_MOST_MODELS = 8
_MOST_POINTS = 400
_FEW_RUNS = 20
_MOST_RUNS, _MOST_CALLS = 500, 200_000
"""The size of the sample of runs on which a curve forecasts success."""


@dataclass(frozen=True, kw_only=True, eq=False)
class AgentBill:
    """The bill of one agent's runs under each threshold: all of its runs, or those of one model."""

    agent: str | None
    model: str | None
    main_model: str | None
    runs: int
    calls: int
    window: int | None
    highest: int
    """The highest threshold that the agent can be set to."""
    today: CurrentSetting
    today_fits: bool
    """Whether today's setting fits the window that the user stated."""
    thresholds: list[Threshold]
    allowed: Flags
    saving_draws: Floats
    """The saving, as draws by thresholds."""
    restart_under: Callable[[int | None], Restart]
    with_note: Callable[[int], AgentBill]
    """Gives the bill of the same runs with summaries of another length."""
    seconds: float = 0.0
    """The waiting that one compaction adds, for its summary and for its extra steps."""
    smaller_windows: int = 0
    """The runs that compact below today's threshold."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordedBills:
    agents: list[AgentBill]
    """The first is for all runs of the agent that spent most."""
    spending: dict[str, float]
    """The shares of the whole bill, by what they pay for."""
    typical_run: Callable[[int | None], LoadHistory]
    """This and the next four are of the agent that spent most."""
    replay: Callable[[int | None], Replay]
    """Gives a sample of the runs under a threshold."""
    sample: Callable[[], list[list[int]]]
    """Gives the loads of a sample of the runs, as they would have grown with no compaction."""
    output_tokens: float
    main_prices: Prices | None
    prices: str | None
    """Where the prices came from."""
    paths: Sequence[str]
    seed: int
    warnings: tuple[Caveat, ...]
    by_agent: Sequence[ThresholdBills] = ()
    total_usd: float | None = None
    """The bill of all that was read, under any setting. None unless nearly all of it has a price."""


@dataclass(frozen=True)
class ThresholdBills:
    """The bill of each of one agent's runs under each threshold."""

    recording: AgentRuns
    window: int | None
    limits: tuple[int, int]
    """The lowest and the highest threshold that its agent can be set to, and that fit the window."""
    bills: Bills
    stated_window: int | None
    whole: AgentRuns
    """All the agent's runs, with those that were made before the last change of threshold."""


def bills_of(workload: Workload) -> RecordedBills:
    (runs, assumed), stated = with_assumed_cache(workload.runs), workload.stated
    prices, caveats = price_list_for(runs, stated.prices)
    caveats += assumed
    tax = StatedTax(stated.restart_tokens, stated.reread_tokens, stated.note_tokens)
    recordings = [AgentRuns(agent, own, prices, tax) for agent, own in _by_agent(runs, stated.agent)]
    by_agent = [
        replace(under_thresholds(each.since_the_last_change(), stated.thresholds, stated.window), whole=each)
        for each in recordings
    ]
    cost, usd = np.sum([each.today[[COST, USD]].sum(axis=1) for each in recordings], axis=0)
    by_agent.sort(key=lambda each: -each.whole.today[COST].sum())
    if len(by_agent[0].bills.sizes) > 1:
        caveats += [
            *(caveat for each in by_agent for caveat in tax_caveats(each)),
            *_of_the_runs(by_agent[0].recording),
        ]
    bills = gathered(by_agent, [*caveats, *stated.warnings], stated.paths, stated.seed)
    return replace(bills, total_usd=float(usd) if usd >= NEARLY_ALL * cost > 0 else None)


def gathered(
    by_agent: Sequence[ThresholdBills], warnings: Sequence[Caveat], paths: Sequence[str], seed: int
) -> RecordedBills:
    main = by_agent[0].recording
    return RecordedBills(
        agents=[each for own in by_agent for each in _by_model(own, seed)],
        spending=spending_of([each.whole for each in by_agent]),
        typical_run=partial(_typical_run, main),
        replay=cache(lambda size: _sample_of(main).replay(size)),
        sample=cache(lambda: _as_lists(main.uncompacted)),
        output_tokens=float(main.steps.runs.output.mean()),
        main_prices=main.prices.by_model.get(_main_model(main)),
        prices=main.prices.sources,
        paths=paths,
        seed=seed,
        warnings=tuple(dict.fromkeys(warnings)),
        by_agent=by_agent,
    )


def _sample_of(recording: AgentRuns) -> AgentRuns:
    runs = recording.runs
    every = int(max(np.ceil(runs.starts.sum() / _MOST_RUNS), len(runs.load) // _MOST_CALLS))
    if every < 2:
        return recording
    return recording.of_runs(np.arange(len(recording.steps.firsts)) % every == 0)


def _as_lists(workload: RunSizes) -> list[list[int]]:
    """Return evenly spaced runs of two calls or more, within both limits on size where possible."""
    grown = np.flatnonzero(workload.depths > 1)
    count = min(len(grown), _MOST_RUNS, max(1, len(grown) * _MOST_CALLS // len(workload.loads)))
    kept = grown[np.linspace(0, len(grown) - 1, count).round().astype(int)]
    loads = workload.loads.round().astype(np.int64)
    runs = [loads[workload.firsts[run] :][: workload.depths[run]].tolist() for run in kept]
    return runs if sum(run[-1] - run[0] for run in runs) > 0 else []


def _by_agent(runs: Runs, named: str | None) -> list[tuple[str, Runs]]:
    agents = runs.program.recoded(lambda program: named or (program if program in AGENTS else ""))
    if len(agents.values) == 1:
        return [(str(agents.values[0]), runs)]
    found = ((str(agent), agents.codes == code) for code, agent in enumerate(agents.values))
    return [(agent, runs.take(own)) for agent, own in found if own.any()]


def under_thresholds(
    recording: AgentRuns, sizes: Sequence[int] = (), window: int | None = None, largest_load: float = 0
) -> ThresholdBills:
    """Bill the runs under each threshold.

    `largest_load` is the longest prompt that was really sent, where that is not the recording's.
    """
    largest_load = largest_load or recording.steps.peak
    stated, window = window, window or window_of(recording, largest_load)
    agent, peak = AGENTS.get(recording.agent), recording.uncompacted.loads.max()
    lowest, highest = agent.limits(window) if agent and window else (agent.lowest if agent else 1, window)
    limits = lowest, highest or round(largest_load)
    if not sizes and agent:
        rounds = {*(1000 * size for size in _THOUSANDS), limits[1], *([lowest] if lowest > 1 else [])}
        sizes = [size for size in rounds if lowest <= size <= min(limits[1], peak - 1)]
        sizes = [size for size in sizes if not recording.too_low(size)]
    elif not sizes:
        sizes = round_thresholds(recording.uncompacted, recording.tax.added.value)
    bills = recording.under([*sorted(set(sizes)), None])
    return ThresholdBills(recording, window, limits, bills, stated, whole=recording)


def _by_model(forecast: ThresholdBills, seed: int) -> Iterator[AgentBill]:
    """Yield the bill of all of an agent's runs, and if it has several models, of the runs that each led."""
    steps = forecast.recording.steps
    models, count = steps.runs.model, len(steps.firsts)
    codes = np.arange(len(models.values))[np.argsort(-np.bincount(models.codes), kind="stable")][
        :_MOST_MODELS
    ]
    calls = np.array([np.bincount(steps.run, models.codes == code, count) for code in codes])
    owner = codes[calls.argmax(axis=0)]
    found = [code for code in codes if (owner == code).any()]
    alone = str(models.values[found[0]]) if len(models.values) == 1 else None
    yield _agent_bill(forecast, np.ones(count, bool), alone, seed)
    for code in found if len(found) > 1 else ():
        yield _agent_bill(forecast, owner == code, str(models.values[code]), seed)


def _agent_bill(own: ThresholdBills, runs: Flags, model: str | None, seed: int) -> AgentBill:
    recording, bills, (lowest, highest) = own.recording, own.bills.of_runs(runs), own.limits
    today, peak = _today(recording, bills, runs), recording.uncompacted.loads[runs[recording.steps.run]].max()

    def with_note(tokens: int) -> AgentBill:
        noted = replace(recording, known_tax=recording.tax.with_note(tokens))
        # Today's summaries keep their own length.
        again = replace(noted.under(own.bills.sizes), today=own.bills.today)
        return _agent_bill(replace(own, recording=noted, bills=again), runs, model, seed)

    return AgentBill(
        agent=recording.agent or None,
        model=model,
        main_model=model or _main_model(recording),
        runs=int(runs.sum()),
        calls=int(recording.steps.depths[runs].sum()),
        window=own.window,
        highest=highest,
        today=today,
        today_fits=(today.compact_at_tokens or peak) <= (own.stated_window or np.inf),
        thresholds=bills.thresholds(seed),
        allowed=[lowest <= size <= highest if size else peak <= highest for size in bills.sizes]
        & ~bills.too_low,
        saving_draws=bills.draws(seed),
        restart_under=recording.tax.restart_under,
        with_note=with_note,
        seconds=recording.tax.seconds + recording.tax.restart.reread_steps * recording.steps.seconds_a_step,
        smaller_windows=int(np.isfinite(recording.history.caps[runs]).sum()),
    )


def window_of(recording: AgentRuns, largest_load: float) -> int | None:
    runs = recording.runs
    if len(logged := runs.window[runs.window >= runs.load]):
        return round(float(np.median(logged)))
    listed = next(filter(None, map(listed_window, spellings(_main_model(recording)))), 0)
    if recording.agent == "claude-code":
        small, large = _CLAUDE_WINDOWS
        # Models with a large window are often run in the small one, and then compact near its end.
        fills_the_small = 0.75 * small < (recording.history.threshold or 0) < small
        return large if largest_load > small or (listed >= large and not fills_the_small) else small
    if agent := AGENTS.get(recording.agent):
        listed = agent.window_of(_main_model(recording), listed) or 0
    return listed if listed >= largest_load else None


def _main_model(recording: AgentRuns) -> str:
    return str(recording.runs.model.values[int(np.bincount(recording.runs.model.codes).argmax())])


def _today(recording: AgentRuns, bills: Bills, runs: Flags) -> CurrentSetting:
    totals, caps = bills.today.sum(axis=1), recording.history.caps[runs]
    return CurrentSetting(
        compact_at_tokens=round(caps.max()) if np.isfinite(caps).all() else recording.history.threshold,
        compactions=round(totals[HANDOFFS]),
        prompt_tokens=round(totals[PROMPT]),
        output_tokens=round(totals[OUTPUT]),
        usd=float(totals[USD]) if bills.in_dollars else None,
    )


def _typical_run(recording: AgentRuns, size: int | None) -> LoadHistory:
    """Return the run at which half of the bill is reached, from the cheapest up. Most runs cost little."""
    steps, costs = recording.sample.steps, recording.today[COST] * recording.steps.typical
    order = np.argsort(costs)
    run = recording.stand_in(order[np.searchsorted(np.cumsum(costs[order]), costs.sum() / 2)])
    shown = np.unique(np.linspace(0, steps.depths[run] - 1, _MOST_POINTS).round().astype(int))
    recorded, advised = (
        loads[steps.firsts[run] + shown].round().astype(int).tolist()
        for loads in (steps.runs.load, recording.sample.replay(size).loads)
    )
    return LoadHistory(steps=(shown + 1).tolist(), recorded=recorded, advised=advised)


def tax_caveats(forecast: ThresholdBills) -> Iterator[Caveat]:
    recording = forecast.recording
    agent, restart, stated = AGENTS.get(recording.agent), recording.tax.restart, recording.stated
    given = stated.restart_tokens is not None and stated.reread_tokens is not None
    if restart.compactions < ENOUGH_COMPACTIONS and not given:
        seen = {0: "No compaction was", 1: "Only one compaction was"}.get(restart.compactions)
        whose = f" in {agent.title}'s runs" if agent else ""
        usual = "real experiments and what is known of that agent" if agent else "real experiments"
        message = (
            f"{seen or f'Only {restart.compactions} compactions were'} seen{whose}, so what one costs leans "
            f"on {usual}, and the intervals are wider. If you know better, "
            "give --restart-tokens and --reread-tokens."
        )
        yield Caveat("few_compactions", message)
    if stated.restart_tokens and stated.restart_tokens < recording.tax.opening:
        message = (
            f"--restart-tokens is under the usual first prompt, of {recording.tax.opening:,.0f}. It is "
            "the whole prompt after a compaction, with its instructions, so savings may be overstated."
        )
        yield Caveat("too_low", message)
    if agent and agent.needs_window and not (forecast.window or agent.usual_window):
        message = f"{agent.title}'s setting depends on the model's context window. To get it, give --window."
        yield Caveat("agent_limit", message)


def _of_the_runs(main: AgentRuns) -> Iterator[Caveat]:
    runs = main.runs
    if (count := int(runs.starts.sum())) < _FEW_RUNS:
        yield Caveat("few_runs", f"These figures rest on only {count} run{'s' if count > 1 else ''}.")
    if np.isnan(runs.cached).all() and main.prices.by_model:
        message = (
            "The traces do not say what was cached, so nothing was priced as cached. That overstates savings."
        )
        yield Caveat("no_cache_counts", message)
