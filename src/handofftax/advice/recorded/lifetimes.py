"""Recorded calls as they would have been billed had their prompt cache lasted five minutes, or an hour."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from handofftax.advice.profile import Flags, Floats
from handofftax.advice.recorded.history import last_change
from handofftax.data.readers.records import SHRUNK
from handofftax.data.readers.runs import Runs

Lifetime = Literal["5m", "1h"]
LIFETIMES: tuple[Lifetime, Lifetime] = ("5m", "1h")
_SHORT, _LONG = 300, 3600
_ENOUGH_PAUSES = 20


class LifetimeChange(NamedTuple):
    time: float
    before: Lifetime
    after: Lifetime


def shows_lifetimes(runs: Runs) -> bool:
    return bool((runs.cache_written > 0)[~np.isnan(runs.time)].any())


def lifetime_change(runs: Runs, among: Flags) -> LifetimeChange | None:
    """Return the latest change of lifetime in the runs that `among` marks, if there was one."""
    firsts, began = np.flatnonzero(runs.starts), runs.began()
    written, hourly = (np.add.reduceat(each, firsts) for each in (runs.cache_written, runs.cache_written_1h))
    shown = np.flatnonzero(among & (written > 0) & ~np.isnan(began))
    order = shown[np.argsort(began[shown], kind="stable")]
    since, before = last_change((2 * hourly > written)[order].astype(np.int64), began[order])
    if not since:
        return None
    return LifetimeChange(float(began[order[since]]), LIFETIMES[before], LIFETIMES[1 - before])


def with_lifetimes(runs: Runs, main: Lifetime | None, side: Lifetime | None) -> Runs:
    """Return the runs with these lifetimes for the main runs and for sub-agents. None keeps what was logged.

    Every write gets the lifetime's price. A call finds more or less in the cache only if it follows a pause
    that lies between the two lifetimes.
    """
    lengthened, shortened = (
        np.where(runs.side, side == lifetime, main == lifetime) & ~np.isnan(runs.time)
        for lifetime in ("1h", "5m")
    )
    logged, before, places = np.nan_to_num(runs.cached), np.roll(runs.load, 1), np.arange(len(runs.load))
    latest_write = np.maximum.accumulate(np.where((runs.cache_written > 0) | runs.starts, places, 0))
    is_long = (2 * runs.cache_written_1h > runs.cache_written)[latest_write]
    was_long = np.where(runs.starts, is_long, np.roll(is_long, 1))
    pause = _pauses(runs)
    between, has_expired = (pause > _SHORT) & (pause <= _LONG), pause > np.where(was_long, _LONG, _SHORT)
    follows = ~runs.starts & ~runs.compacted & (runs.load >= SHRUNK * before)

    # A cache also misses when a prompt's start changes, which happens mostly at a user's message.
    kept, sent = np.zeros(len(pause)), np.minimum(before, runs.load)
    for alike in (follows & runs.after_user, follows & ~runs.after_user):
        seen = alike & between & was_long
        seen = seen if seen.sum() >= _ENOUGH_PAUSES else alike & ~has_expired
        kept[alike] = sent[alike] * (np.minimum(logged, sent)[seen].sum() + 1) / (sent[seen].sum() + 1)
    # Runs share the start of their prompts, so other runs keep some of it in the cache.
    left = np.zeros(len(pause))
    for own in (runs.side, ~runs.side):
        starts = own & runs.starts
        kept[starts] = _median(logged, starts & ~has_expired)
        left[starts] = _median(logged, starts & has_expired, starts)
        left[own & follows] = _median(logged, own & follows & has_expired & (logged < sent / 2), starts)

    affected = between & (follows | runs.starts)
    gains = affected & lengthened & ~was_long & (logged < 0.9 * kept)
    cached = np.where(gains, np.minimum(kept, runs.load), logged)
    cached = np.where(affected & shortened & was_long, np.minimum(logged, left), cached)
    written = np.clip(runs.cache_written + logged - cached, 0, runs.load - cached)
    hourly = np.where(lengthened, written, np.where(shortened, 0.0, runs.cache_written_1h))
    return replace(runs, cached=cached, cache_written=written, cache_written_1h=hourly)


def _pauses(runs: Runs) -> Floats:
    """Return the seconds since each call's last one. For a run's first call, any run on its model counts."""
    pause = np.diff(runs.time, prepend=np.nan)
    kinds = 2 * runs.model.codes + runs.side
    for kind in np.unique(kinds[runs.starts]):
        times, firsts = np.sort(runs.time[kinds == kind]), np.flatnonzero(runs.starts & (kinds == kind))
        earlier = np.searchsorted(times, runs.time[firsts]) - 1
        pause[firsts] = np.where(earlier >= 0, runs.time[firsts] - times[earlier], np.inf)
    return pause


def _median(values: Floats, *choices: Flags) -> float:
    """Return the median over the first of the choices that holds anything, or 0."""
    return next((float(np.median(values[chosen])) for chosen in choices if chosen.any()), 0.0)
