"""The thresholds under which an agent's runs were made: today's, any earlier one, and smaller windows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from handofftax.advice.profile import Flags, Floats, Ints
from handofftax.advice.recorded.steps import Steps

_APART = 1.1
"""Thresholds that differ by more than this ratio, and by a few steps, are different settings."""
_FAR_APART = 1.15
"""A single run has a setting of its own only if it went this far past every other."""
_STEPS_APART = 3
_LATEST_CUTS = 15
"""Today's threshold is the median of so many, because an agent's own default moves between its versions."""
_ODDS_AGAINST_CHANCE = 200


@dataclass(frozen=True)
class SettingChange:
    time: float
    """When the first run under today's setting began, in seconds since 1970."""
    before: int | None


@dataclass(frozen=True, eq=False)
class SettingHistory:
    """The threshold under which each run was made. A threshold of None is one that no run reached."""

    threshold: int | None
    current: Flags
    """The runs that were made since the last change of setting."""
    caps: Floats
    """The load at which a run compacts whatever the setting, because its window is smaller.

    Otherwise infinity.
    """
    change: SettingChange | None = None

    def of_runs(self, kept: Flags) -> SettingHistory:
        return replace(self, current=self.current[kept], caps=self.caps[kept])

    @property
    def in_force(self) -> Floats:
        """The threshold under which each run was made, or infinity."""
        before = self.change and self.change.before
        return np.minimum(self.caps, np.where(self.current, self.threshold or np.inf, before or np.inf))


def setting_history(steps: Steps, *, late: bool) -> SettingHistory:
    """Find the threshold of each run, and any change in it.

    `late` says that the agent compacts after a call has passed its threshold, and not before one would.
    """
    runs, count = steps.runs, len(steps.firsts)
    cuts = steps.cuts[~runs.manual[steps.cuts]]
    stated = np.fmax.reduceat(np.where(runs.threshold > 0, runs.threshold, np.nan), steps.firsts)
    if not len(cuts) and np.isnan(stated).all():
        return SettingHistory(None, np.ones(count, bool), np.full(count, np.inf))
    began, evidence = runs.began(), np.bincount(steps.run[cuts], minlength=count) + 2 * (stated > 0)
    group, is_known, unreached = _by_setting(steps, cuts, stated, evidence)
    dated = np.flatnonzero(is_known & ~runs.side[steps.firsts] & ~np.isnan(began))
    order = dated[np.argsort(began[dated], kind="stable")]
    first, earlier = _change_of_threshold(order, group, began, evidence, runs.window[steps.firsts])
    current = np.ones(count, bool) if first is None else ~(began < began[first])

    def threshold(number: int, among: Flags) -> int | None:
        if number == unreached:
            return None
        own = is_known & (group == number) & (evidence > 0)
        among = among & own if (among & own).any() else own
        sizes = stated[among & (stated > 0)]
        size = np.median(sizes) if len(sizes) else _fired_near(steps, cuts[among[steps.run[cuts]]], late=late)
        return round(float(f"{size:.3g}"))

    highest, caps = int(group[current & is_known].max()), np.full(count, np.inf)
    for number in np.unique(group[current & is_known & (group < highest)]):
        caps[is_known & (group == number)] = threshold(number, current)
    change = None if first is None else SettingChange(float(began[first]), threshold(earlier, ~current))
    return SettingHistory(threshold(highest, current), current, caps, change)


def _fired_near(steps: Steps, cuts: Ints, *, late: bool) -> float:
    """Return the threshold of the latest of these compactions, which are all under one setting."""
    times = steps.runs.time[cuts]
    cuts = cuts if np.isnan(times).any() else cuts[np.argsort(times)][-_LATEST_CUTS:]
    sent, fired = steps.runs.load[cuts - 1], steps.runs.fired_at[cuts]
    usual = np.median(np.fmin(fired, sent + (0 if late else steps.mean_growth / 4)))
    # If one threshold lies above every load that was sent and below every one that compacted, it is that.
    return float(np.clip(usual, sent.max(), fired.min()) if sent.max() <= fired.min() else usual)


def _by_setting(steps: Steps, cuts: Ints, stated: Floats, evidence: Ints) -> tuple[Ints, Flags, int]:
    """Number the settings from the lowest. Return each run's, whether the run shows it, and the last number.

    The last number is for the runs that went far past every threshold without compacting.
    """
    runs, growth = steps.runs, steps.mean_growth
    # A run's threshold lies between the last load that it sent and the load at which it compacted.
    low, high = np.full((2, len(stated)), np.nan)
    np.fmax.at(low, steps.run[cuts], runs.load[cuts - 1])
    np.fmin.at(high, steps.run[cuts], runs.fired_at[cuts])
    is_bounded = (high > 0) | (evidence > 1)
    high = np.where(high > 0, np.maximum(high, low), low + growth)
    low, high = (np.where(stated > 0, stated, end) for end in (low, high))
    shown = np.flatnonzero(evidence)
    shown = shown[np.argsort(runs.began()[shown], kind="stable")]
    levels = _levels(low[shown], high[shown], evidence[shown], is_bounded[shown], growth)
    gaps = np.maximum(np.maximum(low[shown, None] - levels, levels - high[shown, None]), 0)
    nearest = gaps.argmin(axis=1)
    fits = _may_be_at(levels[nearest], low[shown], high[shown], _margin(levels[nearest], growth))
    # A very large step can span two settings, and then the run says nothing of which was in force.
    fits &= ((gaps == 0).sum(axis=1) < 2) | (low[shown] == levels[nearest])
    tops = levels.copy()
    np.maximum.at(tops, nearest[fits], high[shown][fits])
    reach = np.maximum.accumulate(np.maximum(_FAR_APART * tops, tops + _STEPS_APART * growth))
    group = np.searchsorted(reach, np.maximum.reduceat(runs.load, steps.firsts))
    # A run that never compacted shows its setting if it passed every other one.
    is_known = group >= max(len(levels) - 1, group.max(), 1)
    group[shown], is_known[shown] = nearest, fits
    return group, is_known, len(levels)


def _margin(level: Floats, growth: float) -> Floats:
    return np.maximum(level - level / _APART, _STEPS_APART * growth)


def _may_be_at(level: Floats, low: Floats, high: Floats, margin: Floats) -> Flags:
    return (high >= level - margin) & (low <= level + margin)


def _levels(low: Floats, high: Floats, evidence: Ints, is_bounded: Flags, growth: float) -> Floats:
    """Return the thresholds that explain the compactions of these runs, which are in order of time.

    The threshold that explains most is taken first, and then the same for the runs that are left. One lone
    early compaction is no setting, because a large step may have caused it.
    """
    levels: list[float] = []
    left = np.ones(len(low), bool)
    while left.any():
        has_neighbour = np.append(left[1:], False) | np.append(False, left[:-1])
        voting = left & (is_bounded | has_neighbour) if levels else left
        if voting.any():
            level = _commonest_level(low[voting], high[voting], evidence[voting], growth)
            explained = _may_be_at(level, low, high, _margin(level, growth))
        if levels and not (voting.any() and evidence[voting & explained].sum() > 1):
            level, top = low[left].max(), high[~left].max()
            if level <= max(_FAR_APART * top, top + _STEPS_APART * growth):
                break
            explained = _may_be_at(level, low, high, _margin(level, growth))
        levels.append(float(level))
        left &= ~explained
    return np.sort(levels)


def _commonest_level(low: Floats, high: Floats, evidence: Ints, growth: float) -> Floats:
    """Return the threshold that most runs agree with, or the highest of several that tie."""
    by_low, by_high = np.argsort(low), np.argsort(high)
    levels = low[by_low]
    near = _margin(levels, growth) / 3
    begun = np.append(0, np.cumsum(evidence[by_low]))[np.searchsorted(levels, levels + near, side="right")]
    ended = np.append(0, np.cumsum(evidence[by_high]))[np.searchsorted(high[by_high], levels - near)]
    return np.asarray(levels[::-1][(begun - ended)[::-1].argmax()])


def _change_of_threshold(
    order: Ints, group: Ints, began: Floats, evidence: Ints, windows: Floats
) -> tuple[int | None, int]:
    """Return the first run under the latest threshold, and the group of the one before, if it has changed.

    `order` holds the runs that show their threshold, by time. Runs in a smaller window may go on as they were
    while the threshold of the others changes, so they are then left out.
    """
    for lowest in np.unique(group[order]):
        own = order[group[order] >= lowest]
        # Where the transcripts state one window throughout, no smaller window can explain a single run.
        is_plain = (windows[own] == windows[own[-1]]).all() and evidence[own[-1]] > 1
        since, before = last_change(group[own], began[own], fewest=1 if is_plain else 2)
        later = order[np.flatnonzero(order == own[since])[0] :]
        if since and (len(own) == len(order) or (group[later] < lowest).any()):
            return int(own[since]), before
    return None, 0


def last_change(settings: Ints, times: Floats, fewest: int = 2) -> tuple[int, int]:
    """Return the place of the latest change among settings in order of time, and the setting before it.

    The place is 0 if there was no change. Runs that began together have no order, so none lies among them.
    """
    since = _start_of_new_setting(settings, fewest)
    earlier = settings[_start_of_new_setting(settings[:since], fewest) : since]
    before = int(np.bincount(earlier).argmax()) if since else 0
    is_change = since and before != settings[-1] and times[since] > times[since - 1]
    return (since, before) if is_change else (0, 0)


def _start_of_new_setting(settings: Ints, fewest: int) -> int:
    """Return where the latest setting began, or 0 if it may only be taking turns with others.

    Settings take turns where people or windows differ. So one that was in use before must have returned for
    longer than chance would explain. A new one needs only `fewest` runs on each side.
    """
    others = np.flatnonzero(settings != settings[-1:])
    if not len(others):
        return 0
    since = int(others[-1]) + 1
    later, same = len(settings) - since, np.flatnonzero(settings[:since] == settings[-1])
    between = since - (int(same[-1]) + 1 if len(same) else 0)
    is_unlikely = not len(same) or math.comb(later + between, later) >= _ODDS_AGAINST_CHANCE
    return since if is_unlikely and min(later, between) >= fewest else 0
