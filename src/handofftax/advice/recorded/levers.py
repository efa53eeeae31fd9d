"""What lowers the bill of recorded runs beside a threshold: the cache, the first prompt and sub-agents."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct, structs

from handofftax.advice.bill import Tariff
from handofftax.advice.profile import Floats
from handofftax.advice.recorded.savings import AgentRuns, Bills
from handofftax.advice.recorded.tariffs import cache_luck, list_price
from handofftax.core.estimates import Estimate
from handofftax.data.readers.runs import Runs

LeverName = Literal["threshold", "cache_lifetime", "first_prompt", "subagent_model"]

LIFETIMES = {"5m": 300, "1h": 3600}
"""The lifetimes that Claude Code's cache can be given, in seconds."""
FIRST_PROMPT_CUT = 10_000
CHEAPER_MODEL = "claude-haiku-4-5"
_WORTHWHILE = 0.01


class Lever(Struct, frozen=True, kw_only=True):
    """One change to an agent.

    Its saving is a share of that agent's bill, and holds if it is the only change.
    """

    name: LeverName
    agent: str | None
    value: int | str | None
    """The threshold, the lifetime, the tokens taken out of the first prompt, or the model."""
    saving: Estimate
    usd: float | None
    advised: bool
    changes_work: bool = True
    """False only if the model sees and does exactly the same."""


@dataclass(frozen=True, eq=False)
class _UnderLifetime(AgentRuns):
    """The same runs with another cache.

    Only the steps after a pause between the two lifetimes fare otherwise.
    """

    lifetime: str = "5m"

    @cached_property
    def _tariff(self) -> Tariff:
        steps, luck = self.steps, cache_luck(self.steps)
        pause = np.nan_to_num(np.diff(steps.runs.time, prepend=np.nan)) * steps.plain
        between = (pause > LIFETIMES["5m"]) & (pause <= LIFETIMES["1h"])
        reuse, warm = np.asarray(luck.reuse), np.asarray(luck.warm)
        if self.lifetime == "1h":
            reuse, warm = np.where(between, 1.0, reuse), np.where(between, 0.0, warm)
        else:
            # What other runs keep warm is seen at each run's start, and after any longer pause.
            shared = float(
                np.median(
                    np.minimum(warm, steps.openings[steps.run])[steps.runs.starts | (pause > LIFETIMES["1h"])]
                )
            )
            reuse, warm = np.where(between, 0.0, reuse), np.where(between & (reuse > 0), shared, warm)
        cache = replace(
            luck, reuse=reuse, warm=warm, for_an_hour=np.full(len(warm), float(self.lifetime == "1h"))
        )
        return self.prices.tariff(steps.runs.model, cache)


def other_levers(recording: AgentRuns, seed: int) -> list[Lever]:
    """Return the levers beside the threshold. Only one that cannot change the work is ever advised."""
    found = (
        _cache_lifetime(recording, seed),
        _first_prompt(recording, seed),
        _subagent_model(recording, seed),
    )
    return [lever for lever in found if lever]


def combined_saving(recording: AgentRuns, threshold: int, lifetime: str, seed: int) -> Estimate:
    """Return the saving of a threshold and a lifetime together, from one replay."""
    bills = _under(recording, lifetime).under([threshold])
    return replace(bills, today=recording.today).thresholds(seed)[0].estimate


def _under(recording: AgentRuns, lifetime: str) -> _UnderLifetime:
    own = recording
    return _UnderLifetime(own.agent, own.runs, own.prices, own.stated, own.tax, own.history, lifetime)


def _lever(name: LeverName, value: int | str, recording: AgentRuns, change: Floats, seed: int) -> Lever:
    """`change` is what the lever adds to each run's totals."""
    totals = (recording.today + change)[:, None]
    bills = Bills([None], np.array([False]), recording.today, totals, totals, totals)
    (row,) = bills.thresholds(seed)
    saved = None if row.usd is None else row.usd / (1 - row.saving) - row.usd
    return Lever(
        name=name, agent=recording.agent or None, value=value, saving=row.estimate, usd=saved, advised=False
    )


def _cache_lifetime(recording: AgentRuns, seed: int) -> Lever | None:
    runs = recording.runs
    if recording.agent != "claude-code" or np.isnan(runs.time).any() or not runs.cache_written.any():
        return None
    replay = recording.replay(recording.history.threshold)
    now = recording.bill_of(replay, 0.0)
    levers = (
        _lever("cache_lifetime", name, recording, _under(recording, name).bill_of(replay, 0.0) - now, seed)
        for name in LIFETIMES
    )
    best = max(levers, key=lambda lever: lever.saving.value)
    is_advised = (best.saving.low or 0) > 0 and best.saving.value >= _WORTHWHILE
    return structs.replace(best, advised=is_advised, changes_work=False)


def _first_prompt(recording: AgentRuns, seed: int) -> Lever | None:
    """The tokens come off the start of every prompt, so they were cached if anything was."""
    runs, steps = recording.runs, recording.steps
    if steps.usual_opening < 1.5 * FIRST_PROMPT_CUT:
        return None
    cut = FIRST_PROMPT_CUT * (~runs.side & (runs.load > 1.5 * FIRST_PROMPT_CUT))
    cached = np.maximum(runs.cached - cut, 0)
    fresh = (runs.load - cut - np.nan_to_num(cached)) / np.maximum(runs.load - np.nan_to_num(runs.cached), 1)
    smaller = replace(
        runs,
        load=runs.load - cut,
        cached=cached,
        cache_written=fresh * runs.cache_written,
        cache_written_1h=fresh * runs.cache_written_1h,
    )
    return _lever(
        "first_prompt",
        FIRST_PROMPT_CUT,
        recording,
        _logged(recording, smaller) - _logged(recording, runs),
        seed,
    )


def _subagent_model(recording: AgentRuns, seed: int) -> Lever | None:
    runs, prices, cheaper = recording.runs, recording.prices, list_price(CHEAPER_MODEL)
    if (
        recording.agent != "claude-code"
        or cheaper is None
        or not (runs.side & prices.priced(runs.model)).any()
    ):
        return None
    on_it = replace(
        prices,
        by_model={
            model: min(own, cheaper, key=lambda each: each.input) for model, own in prices.by_model.items()
        },
    )
    change = replace(recording, prices=on_it).logged(runs.side) - recording.logged(runs.side)
    lever = _lever("subagent_model", CHEAPER_MODEL, recording, change, seed)
    return lever if lever.saving.value > 0 else None


def _logged(recording: AgentRuns, runs: Runs) -> Floats:
    return replace(recording, runs=runs).logged(np.ones(len(runs.load), bool))
