"""Where the bill of recorded runs goes: what it pays for, and in which projects and weeks.

A token is paid for when it enters a prompt, and again in every later prompt until a compaction drops it.
Each part of the bill is charged both, as if the cache had held. What expired caches added stands apart.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta

import numpy as np

from handofftax.advice.bill import Calls, PromptCache, bill
from handofftax.advice.profile import Flags, Floats
from handofftax.advice.recorded.results import BillShare
from handofftax.advice.recorded.savings import COST, NEARLY_ALL, OUTPUT, PROMPT, USD, AgentRuns
from handofftax.data.files.table import Column

TOOL = "tool:"
"""The start of the name of a part that pays for a tool's results."""
_MOST_UNDERCOUNT = 2
_DAY = 86_400
_A_MONDAY = date(1970, 1, 5)
_LAST_WEEK = (date.max - _A_MONDAY).days // 7


def spending_of(recordings: Sequence[AgentRuns]) -> dict[str, float]:
    """Return each part's share of the whole bill, the largest first."""
    costs: dict[str, float] = defaultdict(float)
    for recording in recordings:
        for name, cost in _parts(recording):
            costs[name] += float(cost)
    total = sum(costs.values())
    shares = {name: round(cost / total, 6) for name, cost in costs.items()} if total else {}
    return {name: shares[name] for name in sorted(shares, key=lambda name: -shares[name]) if shares[name]}


def _parts(recording: AgentRuns) -> Iterator[tuple[str, float]]:
    steps, runs, prices = recording.steps, recording.steps.runs, recording.prices
    own, today = ~steps.delegated[steps.run], recording.today[COST]
    whole, prompts = prices.as_logged(runs).usd, prices.as_logged(runs, output=False).usd
    from_cache = bill([Calls(runs.load, 0.0)], prices.tariff(runs.model, PromptCache(warm=runs.load))).usd
    assert whole is not None
    assert prompts is not None
    assert from_cache is not None
    cached, sent = np.nan_to_num(runs.cached), np.minimum(np.roll(runs.load, 1), runs.load) * steps.plain
    read_rate = (from_cache if cached.any() else prompts) / runs.load
    fresh_rate = (prompts - read_rate * cached) / np.maximum(runs.load - cached, 1)
    expired = np.maximum(sent - cached, 0) * np.maximum(fresh_rate - read_rate, 0) * own

    # A context begins at a run's start, at a compaction or at a rewind.
    carrying = np.cumsum(read_rate)
    ends = np.append(np.flatnonzero(~steps.plain)[1:], len(own)) - 1
    later_rate = carrying[ends][np.cumsum(~steps.plain) - 1] - carrying
    opening = np.minimum(steps.openings[steps.run], runs.load) * ~steps.plain
    opening_cached = np.minimum(cached, opening)
    first_prompt = own * (
        opening_cached * read_rate + (opening - opening_cached) * fresh_rate + opening * later_rate
    )
    added = runs.load - sent - opening
    entering = prompts - expired - sent * read_rate - (first_prompt - opening * later_rate)
    history = own * (added > 0) * np.maximum(entering + added * later_rate, 0)
    # Tokens that were dropped between compactions, such as old reasoning, are paid for no longer.
    left = prompts[own].sum() - expired.sum()
    first_cost = min(first_prompt.sum(), left)
    history *= (left - first_cost) / max(history.sum(), 1e-300)

    results = runs.results
    said, fetched = np.roll(runs.output, 1), np.bincount(results.call, results.tokens, len(own))
    # Results are sized by their text, which undercounts code. So unless the user wrote too, they also get
    # some of the growth that nothing else explains.
    in_results = np.clip((added - said) * ~runs.after_user, fetched, _MOST_UNDERCOUNT * fetched)
    by_token = steps.plain * history / np.maximum(np.maximum(added, in_results + said), 1)
    by_result = results.tokens * (by_token * in_results / np.maximum(fetched, 1))[results.call]
    by_tool = np.bincount(results.tool.codes, by_result, len(results.tool.values))
    summaries = history[runs.compacted & ~runs.starts].sum()
    extra = recording.logged(np.zeros(len(recording.runs.load), bool))[COST, ~steps.delegated].sum()

    yield "first_prompt", first_cost
    yield from zip((f"{TOOL}{name or 'other tools'}" for name in results.tool.values), by_tool, strict=True)
    yield "own_words", (whole - prompts)[own].sum() + by_token @ said
    yield "expired_caches", expired.sum()
    yield "summaries", today[~steps.delegated].sum() - whole[own].sum() - extra + summaries
    yield "subagents", today[steps.delegated].sum()
    yield "other", history.sum() - by_token @ said - by_tool.sum() - summaries + extra


def by_agent(recordings: Sequence[AgentRuns]) -> list[BillShare]:
    names = [Column.constant(each.agent, len(each.steps.firsts)) for each in recordings]
    return _shares_of_runs(Column.joined(names), recordings)


def by_project(recordings: Sequence[AgentRuns]) -> list[BillShare]:
    """Return each project's share of the bill. Runs that name no project are under an empty name."""
    names = [each.steps.runs.project.take(each.steps.firsts) for each in recordings]
    return _shares_of_runs(Column.joined(names), recordings)


def _shares_of_runs(names: Column, recordings: Sequence[AgentRuns]) -> list[BillShare]:
    """Return the share of the bill under each name, with the largest first."""
    totals = np.concatenate([_totals(each) for each in recordings], axis=1)
    is_main = np.concatenate([~each.steps.runs.side[each.steps.firsts] for each in recordings])
    return sorted(_shares(names, totals, is_main), key=lambda each: -each.share)


def by_week(recordings: Sequence[AgentRuns]) -> list[BillShare]:
    """Return each week's share of the bill.

    A week is named by its Monday, in UTC. A run that spans weeks is divided by its prompts' sizes.
    """
    times, starts, totals = [], [], []
    for each in recordings:
        steps, runs = each.steps, each.steps.runs
        times.append(runs.time)
        starts.append(runs.starts & ~runs.side)
        per_token = _totals(each) / np.bincount(steps.run, runs.load)
        totals.append(per_token[:, steps.run] * runs.load)
    weeks = np.floor((np.concatenate(times) / _DAY - (_A_MONDAY - date(1970, 1, 1)).days) / 7)
    weeks = np.where((weeks >= 0) & (weeks <= _LAST_WEEK), weeks, -1).astype(np.int32) + 1
    is_seen = np.bincount(weeks) > 0
    mondays = [
        (_A_MONDAY + timedelta(weeks=week - 1)).isoformat() if week else ""
        for week in np.flatnonzero(is_seen).tolist()
    ]
    names = Column([*mondays], (np.cumsum(is_seen, dtype=np.int32) - 1)[weeks])
    return _shares(names, np.concatenate(totals, axis=1), np.concatenate(starts))


def _totals(recording: AgentRuns) -> Floats:
    """Return each run's cost, its dollars and its tokens."""
    today = recording.today
    return np.array([today[COST], today[USD], today[PROMPT] + today[OUTPUT]])


def _shares(names: Column, totals: Floats, is_session: Flags) -> list[BillShare]:
    costs, dollars, sizes, counts = (
        np.bincount(names.codes, each, len(names.values)).tolist() for each in (*totals, is_session)
    )
    whole = sum(costs) or 1.0
    return [
        BillShare(
            name=str(name),
            sessions=round(count),
            tokens=round(tokens),
            usd=usd if usd >= NEARLY_ALL * cost > 0 else None,
            share=cost / whole,
        )
        for name, cost, usd, tokens, count in zip(names.values, costs, dollars, sizes, counts, strict=True)
    ]
