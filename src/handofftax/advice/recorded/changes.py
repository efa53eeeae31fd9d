"""Whether a change of setting came true: the later runs, against a replay of them under the earlier one.

The bills before and after a change differ mostly by the work that was done, so they are never compared.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from msgspec import structs

from handofftax.advice.candidates import SURE
from handofftax.advice.profile import Floats
from handofftax.advice.rates.proportions import Z
from handofftax.advice.recorded.bills import ThresholdBills, window_of
from handofftax.advice.recorded.experiments import finished_saving
from handofftax.advice.recorded.history import SettingChange
from handofftax.advice.recorded.lifetimes import (
    LifetimeChange,
    lifetime_change,
    with_lifetimes,
)
from handofftax.advice.recorded.rereading import excess_after_cuts
from handofftax.advice.recorded.results import Change, ForecastAndSeen, LeverName
from handofftax.advice.recorded.savings import HANDOFFS, AgentRuns, Bills
from handofftax.core.estimates import Estimate
from handofftax.integrations.settings import AGENTS


def changes_of(own: ThresholdBills, seed: int) -> Iterator[Change]:
    """Yield the latest change of an agent's threshold, and of its main runs' cache lifetime."""
    whole, agent = own.whole, AGENTS.get(own.whole.agent)
    if whole.history.change:
        yield _of_threshold(own, whole.history.change, seed)
    is_main = ~whole.runs.side[whole.runs.starts]
    if agent and agent.lifetime_keys and (changed := lifetime_change(whole.runs, is_main)):
        yield _of_lifetime(whole, changed, seed)


def _of_threshold(own: ThresholdBills, changed: SettingChange, seed: int) -> Change:
    whole, later, after = own.whole, own.recording, own.whole.history.threshold
    # A threshold that no run reached is still no higher than the window allows.
    agent, window = AGENTS.get(whole.agent), window_of(whole, whole.steps.peak)
    highest = max(agent.limits(window)[1] or 0, round(whole.steps.peak)) if agent and window else None
    usual, low, high = (_replayed(later, changed.before or highest, end) for end in ("value", "low", "high"))
    bills = Bills.of_one(usual, later.today + usual - low, later.today, later.today + usual - high)

    # The forecast is the one that `advise` would have made on the day of the change.
    earlier = replace(whole.of_runs(~whole.history.current), known_tax=None, known_history=None)
    (forecast,) = earlier.since_the_last_change().under([after or highest]).thresholds(seed)
    restart, steps = earlier.tax.restart_under(after), later.steps
    expected = later.altered(tax=earlier.tax).under([after or highest], with_doubt=False).usual
    cuts, reread = steps.cuts[~steps.runs.manual[steps.cuts]], None
    if steps.runs.results.reads.any() and (fetched := excess_after_cuts(steps).fetched):
        error = Z * fetched.variance**0.5
        reread = Estimate(*(float(round(max(fetched.mean + end, 0))) for end in (0, -error, error)))
    return structs.replace(
        _change("threshold", later, changed.time, bills, forecast.estimate, seed),
        before=changed.before,
        after=after,
        compactions=ForecastAndSeen(round(expected[HANDOFFS].sum()), round(later.today[HANDOFFS].sum())),
        restart_tokens=ForecastAndSeen(
            restart.tokens, round(float(np.median(steps.runs.load[cuts]))) if len(cuts) else None
        ),
        reread_tokens=ForecastAndSeen(restart.reread_tokens, reread),
    )


def _replayed(later: AgentRuns, size: int | None, end: str) -> Floats:
    """Return each run's totals under an earlier threshold, with a compaction's cost at one end of its range.

    This reports what happened, so it takes out only the added steps that the runs show. Those that they
    cannot show widen the interval.
    """
    tax, seen = later.tax, later.tax.steps_taken_out
    steps = {"low": min(tax.added_steps.low or 0, seen), "high": max(tax.added_steps.high or 0, seen)}
    steps_added, regrowth = steps.get(end, seen), getattr(tax.restart.regrowth_tokens, end)
    tax = replace(
        tax,
        restart=structs.replace(tax.restart, regrowth_tokens=Estimate(regrowth, regrowth, regrowth)),
        taken_out=regrowth,
        added_steps=Estimate(steps_added, steps_added, steps_added),
    )
    return later.altered(tax=tax).under([size], with_doubt=False).usual[:, 0]


def _of_lifetime(whole: AgentRuns, changed: LifetimeChange, seed: int) -> Change:
    is_earlier = whole.runs.began() < changed.time
    earlier, later = whole.of_runs(is_earlier), whole.of_runs(~is_earlier)
    both = earlier, earlier.altered(with_lifetimes(earlier.runs, changed.after, None))
    # The later runs have today's threshold, so the forecast is for that one too.
    was, expected = (
        each.under([whole.history.threshold], with_doubt=False).usual[:, 0]
        if whole.history.change
        else each.today
        for each in both
    )
    otherwise = later.altered(with_lifetimes(later.runs, changed.before, None)).today
    forecast = Bills.of_one(was, expected).thresholds(seed)[0].estimate
    found = _change(
        "cache_lifetime", later, changed.time, Bills.of_one(otherwise, later.today), forecast, seed
    )
    return structs.replace(found, before=changed.before, after=changed.after)


def _change(
    name: LeverName, later: AgentRuns, time: float, bills: Bills, forecast: Estimate, seed: int
) -> Change:
    """Describe a change of setting.

    `bills` sets the recorded runs against their replay under the earlier one.
    """
    (row,) = bills.thresholds(seed)
    saved, spoiled = bills.usd_saved(0), row.saving - float(finished_saving(row.saving, row.exposure))
    return Change(
        name=name,
        agent=later.agent or None,
        date=datetime.fromtimestamp(time, UTC).date().isoformat(),
        runs=len(later.steps.firsts),
        usd=row.usd,
        usd_before=None if row.usd is None or saved is None else row.usd + saved,
        saving=row.estimate,
        forecast=forecast,
        keep=_is_worth_keeping(bills.draws(seed)[:, 0], row.saving, spoiled),
    )


def _is_worth_keeping(draws: Floats, saving: float, spoiled: float) -> bool | None:
    """Return whether to keep a change, or None if that is not yet clear.

    As in the advice, the bill must surely have moved, and a finished job's cost must move the same way.
    `spoiled` is the expected cost of the runs that added compactions spoil, as a share of the bill.
    """
    if saving > spoiled:
        return True if (draws > min(spoiled, 0)).mean() >= SURE else None
    return False if (draws < max(spoiled, 0)).mean() >= SURE else None
