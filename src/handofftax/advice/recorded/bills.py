"""The threshold to use for each agent and model in transcripts. It rests on the bill and any replay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from handofftax.advice.bill import Calls, PromptCache, bill
from handofftax.advice.candidates import SURE, Candidates
from handofftax.advice.planning.thresholds import round_thresholds
from handofftax.advice.profile import Flags, Floats
from handofftax.advice.recorded.restart import ENOUGH_COMPACTIONS
from handofftax.advice.recorded.savings import COST, HANDOFFS, OUTPUT, PROMPT, USD, AgentRuns, Bills
from handofftax.advice.recorded.tariffs import spellings
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.core.prices import listed_window
from handofftax.integrations.settings import AGENTS, setting
from handofftax.routes.tables.results import (
    AgentAdvice,
    AgentSetting,
    LoadHistory,
    Threshold,
    ThresholdChoice,
    Today,
    TranscriptAdvice,
)
from handofftax.routes.transcripts.replay.findings import ReplayFindings
from handofftax.routes.transcripts.replay.quality import ActionTax

EQUALLY_CHEAP = 0.02
"""Of thresholds within this share of the cheapest bill, the highest is advised. It loses least history."""

_THOUSANDS = (8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 112, 128, 144, 160, 200, 250, 300, 400, 600, 800)
_CLAUDE_WINDOWS = (200_000, 1_000_000)
_MOST_MODELS = 8
_MOST_POINTS = 400
_COST_ONLY = Caveat(
    "cost_only",
    "Quality was not measured. Transcripts show what compacting costs, not what it does to the work, and the "
    "bills take each run to need the same steps.",
)


@dataclass(frozen=True)
class BillForecast:
    recording: AgentRuns
    window: int | None
    limits: tuple[int, int]
    """Of the thresholds that its agent can be set to, and that fit the window."""
    bills: Bills
    stated_window: int | None
    actions: ActionTax | None = None


def forecast(
    recording: AgentRuns, sizes: Sequence[int] = (), window: int | None = None, largest_load: float = 0
) -> BillForecast:
    """`largest_load` is the longest prompt that was really sent, where that is not the recording's."""
    largest_load = largest_load or recording.steps.peak
    stated, window = window, window or _window(recording, largest_load)
    agent, peak = AGENTS.get(recording.agent), recording.uncompacted.loads.max()
    lowest, highest = agent.limits(window) if agent and window else (agent.lowest if agent else 1, window)
    limits = lowest, highest or round(largest_load)
    if not sizes and agent:
        rounds = {*(1000 * size for size in _THOUSANDS), limits[1], *[lowest] * (lowest > 1)}
        sizes = [size for size in rounds if lowest <= size <= min(limits[1], peak - 1)]
        sizes = [size for size in sizes if not recording.too_low(size)]
    elif not sizes:
        sizes = round_thresholds(recording.uncompacted, recording.tax.added.value)
    return BillForecast(recording, window, limits, recording.under([*sorted(set(sizes)), None]), stated)


def _window(recording: AgentRuns, largest_load: float) -> int | None:
    runs = recording.runs
    if len(logged := runs.window[runs.window >= runs.load]):
        return round(float(np.median(logged)))
    if recording.agent == "claude-code":
        return _CLAUDE_WINDOWS[largest_load > _CLAUDE_WINDOWS[0]]
    listed = next(filter(None, map(listed_window, spellings(_main_model(recording)))), 0)
    return listed if listed >= largest_load else None


def _main_model(recording: AgentRuns) -> str:
    return str(recording.runs.model.values[int(np.bincount(recording.runs.model.codes).argmax())])


def advise_on(
    forecasts: Sequence[BillForecast],
    caveats: Sequence[Caveat],
    seed: int,
    found: ReplayFindings | None = None,
) -> TranscriptAdvice:
    """The first is the agent that the advice leads with."""
    main, groups = forecasts[0], [list(_by_model(each, seed)) for each in forecasts]
    limits = main.actions.caveats(main.recording.agent) if main.actions else [_COST_ONLY]
    return TranscriptAdvice(
        basis="replay" if found else "cost",
        replay=found,
        spent=found.spent if found else Spent(),
        **structs.asdict(groups[0][0]),
        agents=[advice for group in groups for advice in group],
        spending=_spending(main.recording),
        typical_run=_typical_run(main.recording, groups[0][0].choice.policy.compact_at_tokens),
        prices=main.recording.prices.sources,
        warnings=[*limits, *(found.warnings if found else ()), *caveats],
    )


def _by_model(forecast: BillForecast, seed: int) -> Iterator[AgentAdvice]:
    """All of an agent's runs, and where it has several models, those in which each made most calls."""
    steps = forecast.recording.steps
    models, count = steps.runs.model, len(steps.firsts)
    codes = np.arange(len(models.values))[np.argsort(-np.bincount(models.codes), kind="stable")][
        :_MOST_MODELS
    ]
    calls = np.array([np.bincount(steps.run, models.codes == code, count) for code in codes])
    owner = codes[calls.argmax(axis=0)]
    found = [code for code in codes if (owner == code).any()]
    alone = str(models.values[found[0]]) if len(models.values) == 1 else None
    yield _advice(forecast, np.ones(count, bool), alone, seed)
    for code in found if len(found) > 1 else ():
        yield _advice(forecast, owner == code, str(models.values[code]), seed)


def _advice(forecast: BillForecast, runs: Flags, model: str | None, seed: int) -> AgentAdvice:
    recording, bills = forecast.recording, forecast.bills.of_runs(runs)
    today, draws = _today(recording, bills, runs), bills.draws(seed)
    rows, (lowest, highest) = bills.thresholds(seed), forecast.limits
    peak = recording.uncompacted.loads[runs[recording.steps.run]].max()
    allowed = [
        lowest <= size <= highest if size else peak <= highest for size in bills.sizes
    ] & ~bills.too_low
    saving, calls = bills.saving, int(recording.steps.depths[runs].sum())
    if forecast.actions:
        rows, wasted = _with_actions(forecast.actions, rows, today, int(runs.sum()), len(draws), seed)
        saving, draws = saving - wasted[0] / calls, draws - wasted[1:] / calls
    # Today's setting is the last candidate, and stays if it fits and none is surely and clearly cheaper.
    shares = np.append(1 - saving, 1.0)
    candidates = Candidates(
        log_rate=np.zeros((1, len(shares))),
        cost=shares,
        per_cost=True,
        slack=EQUALLY_CHEAP,
        preference=-np.arange(len(shares), dtype=float),
    )
    stays = (today.compact_at_tokens or peak) <= (forecast.stated_window or np.inf)
    if not (stays or allowed.any()):
        raise BadInput(f"No threshold leaves these runs room in a window of {forecast.window:,} tokens.")
    best = candidates.best(np.append(allowed & (((draws > 0).mean(axis=0) >= SURE) | (not stays)), stays))
    draws = np.column_stack([draws, np.zeros(len(draws))])
    lost = draws[:, np.append(allowed, stays)].max(axis=1) - draws[:, best]
    low, high = np.quantile(lost, [0.025, 0.975]).tolist()
    changes = best < len(rows)
    size = bills.sizes[best] if changes else today.compact_at_tokens
    way = forecast.actions and forecast.actions.way
    noted = way or Policy(note_tokens=recording.tax.restart.note_tokens)
    policy = structs.replace(noted, compact_at_tokens=size) if size else ONE_AGENT
    row = rows[best] if changes else None
    handoffs = row.handoffs if row else today.compactions
    return AgentAdvice(
        agent=recording.agent or None,
        model=model,
        runs=int(runs.sum()),
        calls=calls,
        window=forecast.window,
        today=today,
        choice=ThresholdChoice(
            policy=policy,
            changes=changes,
            chunk=round(calls / (handoffs + runs.sum())),
            saving=Estimate(row.saving, row.saving_low, row.saving_high) if row else Estimate(0.0, 0.0, 0.0),
            handoffs=handoffs,
            prompt_tokens=(row or today).prompt_tokens,
            output_tokens=(row or today).output_tokens,
            usd=(row or today).usd,
        ),
        regret=Estimate(float(lost.mean()), min(low, float(lost.mean())), max(high, float(lost.mean()))),
        restart=recording.tax.restart_under(size),
        thresholds=rows,
        highest=highest,
        setting=_setting(
            recording, structs.replace(way or Policy(), compact_at_tokens=size), forecast.window, model
        ),
    )


def _with_actions(
    tax: ActionTax, rows: list[Threshold], today: Today, runs: int, draws: int, seed: int
) -> tuple[list[Threshold], Floats]:
    """Also the steps that each wastes beyond today's, at their price then: as measured, and in each draw."""
    deviations = np.random.default_rng([seed % 2**64, 1]).standard_normal((draws + 1, 2))
    deviations[0] = 0
    handoffs, tokens = np.array([(row.handoffs, row.prompt_tokens) for row in rows], dtype=float).T
    changed = tax.changed(handoffs, tokens, deviations)
    now = tax.changed(np.array([today.compactions]), np.array([today.prompt_tokens]), deviations)
    low, high = np.quantile(changed / runs, [0.025, 0.975], axis=0).tolist()
    shown = zip(rows, (changed[0] / runs).tolist(), low, high, strict=True)
    with_them = [structs.replace(row, changed=Estimate(*ends)) for row, *ends in shown]
    return with_them, changed * [1 - row.saving for row in rows] - now


def _today(recording: AgentRuns, bills: Bills, runs: Flags) -> Today:
    steps, totals = recording.steps, bills.today.sum(axis=1)
    cuts = steps.cuts[runs[steps.run[steps.cuts]] & ~steps.runs.manual[steps.cuts]]
    stated = steps.runs.threshold[runs[steps.run] & (steps.runs.threshold > 0)]
    between = steps.runs.load[cuts - 1] + (0 if recording.tax.handoff.late else steps.mean_growth / 4)
    fired = stated if len(stated) else np.fmin(steps.runs.fired_at[cuts], between)
    return Today(
        compact_at_tokens=round(float(f"{np.median(fired):.3g}")) if len(fired) else None,
        compactions=round(totals[HANDOFFS]),
        prompt_tokens=round(totals[PROMPT]),
        output_tokens=round(totals[OUTPUT]),
        usd=float(totals[USD]) if bills.in_dollars else None,
    )


def _setting(
    recording: AgentRuns, policy: Policy, window: int | None, model: str | None
) -> AgentSetting | None:
    agent = AGENTS.get(recording.agent)
    if agent is None or (agent.needs_window and not (window or agent.usual_window)):
        return None
    made = setting(recording.agent, policy, window, model or _main_model(recording))
    return AgentSetting(agent=recording.agent, text=made.text, place=agent.place)


def _spending(recording: AgentRuns) -> dict[str, float]:
    """Shares of today's bill."""
    runs, prices = recording.steps.runs, recording.prices
    cached = np.nan_to_num(runs.cached)
    whole, prompts = prices.as_logged(runs).usd, prices.as_logged(runs, output=False).usd
    read = bill([Calls(cached, 0.0)], prices.tariff(runs.model, PromptCache(warm=cached))).usd
    assert whole is not None
    assert prompts is not None
    assert read is not None
    sent = np.where(recording.steps.plain, np.minimum(np.roll(runs.load, 1), runs.load), 0)
    missed = np.maximum(sent - cached, 0) / np.maximum(runs.load - cached, 1)
    fresh, total = prompts - read, recording.today[COST].sum()
    parts = {
        "cached_history": read.sum(),
        "uncached_history": (fresh * missed).sum(),
        "new_input": (fresh * (1 - missed)).sum(),
        "output": (whole - prompts).sum(),
        "summaries": max(total - whole.sum(), 0),
    }
    return {name: round(float(part / total), 6) for name, part in parts.items()} if total else {}


def _typical_run(recording: AgentRuns, size: int | None) -> LoadHistory:
    """The run at which half of the bill is reached, from the cheapest up. Most runs cost little."""
    steps, costs = recording.steps, recording.today[COST] * recording.steps.typical
    order = np.argsort(costs)
    run = order[np.searchsorted(np.cumsum(costs[order]), costs.sum() / 2)]
    shown = np.unique(np.linspace(0, steps.depths[run] - 1, _MOST_POINTS).round().astype(int))
    recorded, advised = (
        loads[steps.firsts[run] + shown].round().astype(int).tolist()
        for loads in (steps.runs.load, recording.replay(size).loads)
    )
    return LoadHistory(steps=(shown + 1).tolist(), recorded=recorded, advised=advised)


def tax_caveats(forecast: BillForecast) -> Iterator[Caveat]:
    recording, bills = forecast.recording, forecast.bills
    agent, restart, stated = AGENTS.get(recording.agent), recording.tax.restart, recording.stated
    given = stated.restart_tokens is not None and stated.reread_tokens is not None
    if restart.compactions < ENOUGH_COMPACTIONS and not given:
        seen = {0: "No compaction was", 1: "Only one compaction was"}.get(restart.compactions)
        usual = f"what is known of {agent.title}" if agent else "public runs of coding agents"
        message = (
            f"{seen or f'Only {restart.compactions} compactions were'} seen, so what one costs leans on "
            f"{usual}, and the intervals are wider. If you know better, "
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
    if low := [size for size, too_low in zip(bills.sizes, bills.too_low, strict=True) if size and too_low]:
        message = (
            f"A threshold of {max(low):,} tokens or less leaves no room to work, since a run restarts near "
            f"{recording.tax.restart_at(max(low)):,.0f}. No saving is claimed for it."
        )
        yield Caveat("too_low", message)
