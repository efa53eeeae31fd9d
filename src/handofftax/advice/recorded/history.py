"""The thresholds under which an agent's runs were made: today's, any earlier one, and smaller windows."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from handofftax.advice.profile import Flags, Floats, Ints
from handofftax.advice.recorded.steps import Steps

_APART = 1.15
"""Compactions at loads that differ by more than this ratio, and by a few steps, are under different settings.
"""
_STEPS_APART = 3
_LATEST_CUTS = 15
"""Today's threshold is the median of so many, because an agent's own default moves between its versions."""


@dataclass(frozen=True)
class SettingChange:
    time: float
    """When the first run under today's setting began, in seconds since 1970."""
    before: int | None


@dataclass(frozen=True, eq=False)
class SettingHistory:
    """Arrays have one entry for each run. A threshold of None is one that no run reached."""

    threshold: int | None
    current: Flags
    """The runs that were made since the last change of setting."""
    caps: Floats
    """The load at which a run compacts whatever the setting, because its window is smaller.

    Otherwise infinity.
    """
    change: SettingChange | None = None


def setting_history(steps: Steps, *, late: bool) -> SettingHistory:
    """`late` says that the agent compacts after a call has passed its threshold, and not before one would."""
    runs, count = steps.runs, len(steps.firsts)
    cuts = steps.cuts[~runs.manual[steps.cuts]]
    fired = np.fmin(runs.fired_at[cuts], runs.load[cuts - 1] + (0 if late else steps.mean_growth / 4))
    # A large step brings a compaction early, so a run's setting is told by its highest one.
    own = np.full(count, np.nan)
    np.fmax.at(own, steps.run[cuts], np.fmax(runs.fired_at[cuts], runs.load[cuts - 1]))
    stated = np.fmax.reduceat(np.where(runs.threshold > 0, runs.threshold, np.nan), steps.firsts)
    own, peaks = np.where(stated > 0, stated, own), np.maximum.reduceat(runs.load, steps.firsts)
    if np.isnan(own).all():
        return SettingHistory(None, np.ones(count, bool), np.full(count, np.inf))
    tops = _tops(own, np.bincount(steps.run[cuts], minlength=count) + 2 * (stated > 0), steps.mean_growth)
    # A run that went far past every threshold has a higher one of its own, which is the last group.
    reach = np.maximum(_APART * tops, tops + _STEPS_APART * steps.mean_growth)
    group = np.where(np.isnan(own), np.searchsorted(reach, peaks), np.searchsorted(tops, np.nan_to_num(own)))
    is_known = ~np.isnan(own) | (group == len(tops))
    began = np.fmin.reduceat(runs.time, steps.firsts)
    since, earlier = _last_change(group, is_known & ~runs.side[steps.firsts], began)
    current = ~(began < since)

    def threshold(number: int, among: Flags) -> int | None:
        among = among & is_known & (group == number)
        if number == len(tops):
            return None
        sizes = stated[among & (stated > 0)]
        if not len(sizes):
            within = among[steps.run[cuts]]
            times = runs.time[cuts][within]
            sizes = (
                fired[within] if np.isnan(times).any() else fired[within][np.argsort(times)][-_LATEST_CUTS:]
            )
        return round(float(f"{np.median(sizes):.3g}"))

    highest, caps = int(group[current & is_known].max()), np.full(count, np.inf)
    for number in np.unique(group[current & is_known & (group < highest)]):
        caps[is_known & (group == number)] = threshold(number, current)
    change = None if earlier is None else SettingChange(since, threshold(earlier, ~current))
    return SettingHistory(threshold(highest, current), current, caps, change)


def _tops(own: Floats, evidence: Ints, growth: float) -> Floats:
    """Return the highest load at which each setting was seen to fire.

    One lone early compaction is no setting.
    """
    order = np.argsort(own)[: np.count_nonzero(~np.isnan(own))]
    tops, seen = [], 0
    for run, following in pairwise(order):
        seen += evidence[run]
        if own[following] > max(_APART * own[run], own[run] + _STEPS_APART * growth) and seen > 1:
            tops.append(own[run])
            seen = 0
    return np.array([*tops, own[order[-1]]])


def _last_change(group: Ints, is_known: Flags, began: Floats) -> tuple[float, int | None]:
    """Return when the latest setting came into force, and the group of the one before, if there was a change.

    Settings whose runs alternate in time are those of different windows. So a change needs two runs on each
    side, all of one setting since, and none of that setting just before.
    """
    dated = np.flatnonzero(is_known & ~np.isnan(began))
    order = dated[np.argsort(began[dated], kind="stable")]
    others = np.flatnonzero(group[order] != group[order[-1]]) if len(order) else order
    if not len(others):
        return -np.inf, None
    last, later = others[-1], order[others[-1] + 1 :]
    before = group[order[max(last - max(len(later), 4), 0) : last + 1]]
    if len(later) < 2 or len(before) < 2 or group[later[0]] in before:
        return -np.inf, None
    return float(began[later[0]]), int(group[order[last]])
