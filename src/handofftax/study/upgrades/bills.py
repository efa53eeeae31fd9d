"""The recorded runs of a study from before workloads were stored whole.

Commit d1ffe95 kept each threshold's bill, and a9caf3d only a sample of the runs' loads.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import msgspec
import numpy as np

from handofftax.advice.rates.proportions import Z
from handofftax.advice.recorded.bills import AgentBill, RecordedBills, gathered, under_thresholds
from handofftax.advice.recorded.restart import StatedTax
from handofftax.advice.recorded.results import CurrentSetting, LoadHistory, Restart, Threshold
from handofftax.advice.recorded.savings import AgentRuns
from handofftax.advice.recorded.tariffs import price_list_for
from handofftax.advice.replay import Carryover, ForeignHandoff, Replay, RunSizes
from handofftax.core.caveats import Caveat
from handofftax.core.policy import Policy
from handofftax.core.prices import Prices
from handofftax.data.files.table import Column
from handofftax.data.readers.runs import Runs
from handofftax.integrations.settings import AGENTS
from handofftax.study.store import Study

_AGENT_OF_FORMAT = {"Claude Code": "claude-code", "Codex CLI": "codex"}
_ADDED_BY_THE_ROUTE = ("cost_only", "proxy", "not_applied", "unbilled")
_DRAWS = 1000


def _latest(study: Study) -> tuple[str, dict[str, Any]] | None:
    fits = [(name, fit) for name, fit in study.all("fit").items() if fit["parts"].get("traced")]
    return max(fits, key=lambda named: named[1]["order"], default=None)


def earlier_source(study: Study) -> str | None:
    """Return the paths that the study was made from, as they were typed and with spaces between."""
    return latest[0] if (latest := _latest(study)) else None


def earlier_replay(study: Study) -> Any:
    """Return the findings of a replay as JSON, or None."""
    return (latest[1]["parts"].get("advice") or {}).get("replay") if (latest := _latest(study)) else None


def earlier_bills(study: Study) -> RecordedBills | None:
    if (latest := _latest(study)) is None:
        return None
    parts, summary = latest[1]["parts"], latest[1]["summary"]
    prices = msgspec.convert(parts.get("prices"), Prices | None)
    if parts.get("advice"):
        return _from_advice(parts, prices)
    return _from_loads(parts, summary, prices) if parts.get("runs") else None


def _from_advice(parts: dict[str, Any], prices: Prices | None) -> RecordedBills:
    advice, sample = parts["advice"], parts.get("runs", [])
    agents = [_agent_bill(each) for each in advice["agents"]]
    restart = agents[0].restart_under(None)

    @cache
    def replay(size: int | None) -> Replay:
        runs = RunSizes.of_runs(sample, parts.get("output_tokens", 0.0))
        added = max(restart.tokens - float(np.median(runs.loads[runs.firsts])), 0.0)
        foreign = ForeignHandoff(eager=advice["agent"] is not None, reread=restart.regrowth_tokens.value)
        policy = Policy(compact_at_tokens=size, note_tokens=restart.note_tokens)
        return runs.replay(policy, replace(Carryover.of(policy, note=added), foreign=foreign))

    warnings = msgspec.convert(advice["warnings"], list[Caveat])
    return RecordedBills(
        agents=agents,
        spending=advice["spending"],
        typical_run=lambda _: msgspec.convert(advice["typical_run"], LoadHistory),
        replay=replay,
        sample=lambda: sample,
        output_tokens=parts.get("output_tokens", 0.0),
        main_prices=prices,
        prices=advice["prices"],
        paths=advice.get("paths", []),
        seed=parts.get("seed", 0),
        warnings=tuple(each for each in warnings if each.code not in _ADDED_BY_THE_ROUTE),
    )


def _agent_bill(stored: dict[str, Any]) -> AgentBill:
    """Rebuild a stored bill.

    Its draws were not kept, so they are made again from the ends of each interval.
    """
    rows = msgspec.convert(stored["thresholds"], list[Threshold])
    errors = np.random.default_rng(0).standard_normal((_DRAWS, 1)) / Z
    low, saving, high = np.array([(row.saving_low, row.saving, row.saving_high) for row in rows]).T
    lowest, highest = AGENTS[stored["agent"]].lowest if stored["agent"] else 1, stored["highest"]
    needs_one = any(row.compact_at_tokens == highest and row.handoffs for row in rows)
    allowed = [
        not row.too_low
        and (lowest <= row.compact_at_tokens <= highest if row.compact_at_tokens else not needs_one)
        for row in rows
    ]
    was_forced = stored["choice"]["changes"] and stored["choice"]["saving"]["value"] < 0
    bill: AgentBill = AgentBill(
        **{name: stored[name] for name in ("agent", "model", "runs", "calls", "window", "highest")},
        main_model=stored["model"],
        today=msgspec.convert(stored["today"], CurrentSetting),
        today_fits=not was_forced,
        thresholds=rows,
        allowed=np.array(allowed),
        saving_draws=saving + errors * np.where(errors > 0, high - saving, saving - low),
        restart_under=lambda _: msgspec.convert(stored["restart"], Restart),
        with_note=lambda _: bill,
    )
    return bill


def _from_loads(parts: dict[str, Any], summary: dict[str, Any], stated: Prices | None) -> RecordedBills:
    """Rebuild bills from runs that were stored joined up.

    Where they had compacted, today's bill is their replay at the largest load.
    """
    joined, workload = RunSizes.of_runs(parts["runs"]), summary["workload"]
    share = (workload["cached_tokens"] or 0) / workload["prompt_tokens"]
    sent = np.minimum(np.roll(joined.loads, 1), joined.loads) * ~joined.starts
    runs = Runs.of(
        joined.starts,
        joined.loads,
        output=np.full_like(sent, parts.get("output_tokens", 0.0)),
        cached=sent * min(share * joined.loads.sum() / sent.sum(), 1),
        model=Column.constant(next(iter(workload["models"]), ""), len(sent)),
    )
    agent = _AGENT_OF_FORMAT.get(summary["files"][0]["format"], "")
    recorded = AgentRuns(
        agent, runs, price_list_for(runs, stated)[0], StatedTax(note_tokens=parts.get("note_tokens"))
    )
    made = under_thresholds(recorded, parts.get("thresholds", ()), largest_load=workload["max_load"])
    if workload["compactions"]:
        today = recorded.under([workload["max_load"]]).usual[:, 0]
        made = replace(made, bills=replace(made.bills, today=today))
    message = (
        "An earlier release saved only a sample of these runs' loads, so a compaction's cost is a default. "
        "To measure it, run `handofftax advise` on the transcripts."
    )
    return gathered([made], [Caveat("few_compactions", message)], (), parts.get("seed", 0))
