"""What lowers the bill of recorded runs beside a threshold: the cache, the first prompt and sub-agents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from handofftax.advice.profile import Flags, Floats
from handofftax.advice.recorded.experiments import finished_saving
from handofftax.advice.recorded.lifetimes import (
    LIFETIMES,
    Lifetime,
    lifetime_change,
    shows_lifetimes,
    with_lifetimes,
)
from handofftax.advice.recorded.results import CombinedSaving, Lever, LeverName
from handofftax.advice.recorded.savings import COST, AgentRuns, Bills
from handofftax.advice.recorded.tariffs import list_price
from handofftax.core.estimates import Estimate
from handofftax.integrations.settings import AGENTS

FIRST_PROMPT_CUT = 10_000
_LEAST_PROMPT = 1000
_WORTHWHILE = 0.01
"""A change is advised only if it adds at least this share of the bill to the saving."""


@dataclass(frozen=True, eq=False)
class AgentLevers:
    """The levers of one agent, on its runs under today's threshold."""

    recording: AgentRuns
    seed: int

    def thresholds_not_worth_it(self, sizes: Sequence[int | None]) -> list[int | None]:
        """Return the sizes whose saving is mostly had anyway from the advised cache lifetime.

        A threshold changes the work and a lifetime does not, so the lifetime comes first.
        """
        if not (sizes and self._lifetime and self._lifetime.advised):
            return []
        on_top = self._on_top_of_lifetime(sizes, with_doubt=False)
        gains = finished_saving(on_top.saving, on_top.exposure)
        return [size for size, gain in zip(sizes, gains, strict=True) if gain < _WORTHWHILE]

    def beside(self, threshold: Lever) -> tuple[list[Lever], CombinedSaving]:
        """Return all the agent's levers, and what the advised ones save together."""
        lifetime, alone = self._lifetime, (threshold if threshold.advised else None)
        together = alone
        if lifetime and lifetime.advised:
            together = self._both(threshold.value) if alone else lifetime
            if alone and together.saving.value <= alone.saving.value:
                # With shorter prompts, an expired cache may no longer cost enough to pay for the change.
                lifetime, together = structs.replace(lifetime, advised=False), alone
        levers = (threshold, lifetime, self._first_prompt(), self._subagent_model())
        nothing = CombinedSaving(Estimate(0.0, 0.0, 0.0), 0.0 if threshold.usd is not None else None)
        return [*filter(None, levers)], CombinedSaving(together.saving, together.usd) if together else nothing

    def _both(self, size: int | str | None) -> Lever:
        assert not isinstance(size, str)
        bills = self._on_top_of_lifetime([size], with_doubt=True)
        return self._lever("threshold", size, replace(bills, today=self.recording.today))

    def _on_top_of_lifetime(self, sizes: Sequence[int | None], *, with_doubt: bool) -> Bills:
        """Return the bills under these thresholds, against the runs with the better cache lifetimes."""
        sample, before = self._with_better_cache, self._under_better_lifetimes[:, None]
        own = sample.under(sizes, with_doubt=with_doubt)
        changes = (own.ends() - sample.today[:, None]).swapaxes(1, 2)
        cheap, usual, expensive = before + self.recording.spread(changes).swapaxes(1, 2)
        return Bills(sizes, own.too_low, before[:, 0], usual, cheap, expensive)

    def _lever(self, name: LeverName, value: int | str | None, bills: Bills) -> Lever:
        return Lever(
            name=name,
            agent=self.recording.agent or None,
            value=value,
            saving=bills.thresholds(self.seed)[0].estimate,
            usd=bills.usd_saved(0),
            advised=False,
        )

    @cached_property
    def _under_lifetimes(self) -> dict[Lifetime, Floats]:
        recording, runs = self.recording, self.recording.runs
        unchanged = {
            "5m": not runs.cache_written_1h.any(),
            "1h": (runs.cache_written_1h == runs.cache_written).all(),
        }
        return {
            each: (
                recording if unchanged[each] else recording.altered(with_lifetimes(runs, each, each))
            ).today
            for each in LIFETIMES
        }

    @cached_property
    def _main_and_side(self) -> tuple[Flags, Flags]:
        side = self.recording.steps.runs.side[self.recording.steps.firsts]
        return ~side, side

    @cached_property
    def _better_lifetimes(self) -> list[Lifetime | None]:
        """The better cache lifetime for main runs and for sub-agents, or None where today's is no worse."""
        today, found = self.recording.today[COST], []
        for own in self._main_and_side:
            costs = {name: totals[COST, own].sum() for name, totals in self._under_lifetimes.items()}
            best, changed = min(costs, key=costs.__getitem__), lifetime_change(self.recording.runs, own)
            is_in_force = changed is not None and changed.after == best
            is_better = costs[best] < (1 - _WORTHWHILE / 2) * today[own].sum()
            found.append(best if is_better and not is_in_force else None)
        return found

    @cached_property
    def _with_better_cache(self) -> AgentRuns:
        sample = self.recording.sample
        return sample.altered(with_lifetimes(sample.runs, *self._better_lifetimes))

    @cached_property
    def _under_better_lifetimes(self) -> Floats:
        totals = self.recording.today
        for own, lifetime in zip(self._main_and_side, self._better_lifetimes, strict=True):
            totals = np.where(own, self._under_lifetimes[lifetime], totals) if lifetime else totals
        return totals

    @cached_property
    def _lifetime(self) -> Lever | None:
        recording, agent = self.recording, AGENTS.get(self.recording.agent)
        if not (agent and agent.lifetime_keys and shows_lifetimes(recording.runs)):
            return None
        better, bills = self._better_lifetimes, Bills.of_one(recording.today, self._under_better_lifetimes)
        lever = self._lever("cache_lifetime", better[0] or better[1], bills)
        return structs.replace(
            lever,
            advised=(lever.saving.low or 0) > 0 and lever.saving.value >= _WORTHWHILE,
            changes_work=False,
            settings={key: own for key, own in zip(agent.lifetime_keys, better, strict=True) if own},
        )

    def _first_prompt(self) -> Lever | None:
        """Forecast a smaller first prompt, with which a run also reaches its threshold later."""
        whole = self.recording
        if whole.steps.usual_opening < FIRST_PROMPT_CUT + _LEAST_PROMPT:
            return None
        sample, size = whole.sample, whole.history.threshold
        now, then = sample.under([size]), _with_smaller_opening(sample).under([size])
        ends = (whole.today + whole.spread(end[:, 0]) for end in then.ends() - now.ends())
        return self._lever("first_prompt", FIRST_PROMPT_CUT, Bills.of_one(whole.today, *ends))

    def _subagent_model(self) -> Lever | None:
        """Forecast a cheaper model for sub-agents. A sub-agent that already costs no more stays as it is."""
        recording, agent = self.recording, AGENTS.get(self.recording.agent)
        if not (agent and recording.steps.delegated.any() and (cheaper := list_price(agent.cheaper_model))):
            return None
        by_model = dict.fromkeys(recording.prices.by_model, cheaper)
        own, on_it = recording.steps.delegated, recording.today.copy()
        on_it[:, own] = replace(
            recording.of_runs(own), prices=replace(recording.prices, by_model=by_model)
        ).today
        if not (moved := on_it[COST] < recording.today[COST]).any():
            return None
        bills = Bills.of_one(recording.today, np.where(moved, on_it, recording.today))
        return self._lever("subagent_model", agent.cheaper_model, bills)


def _with_smaller_opening(recording: AgentRuns) -> AgentRuns:
    """Take the tokens from the end of each main run's first prompt.

    That is where a project's own instructions stand, after the part that all sessions share in the cache.
    """
    runs, tax = recording.runs, recording.tax
    opening = recording.steps.openings[np.cumsum(runs.starts) - 1]
    cut = np.clip(np.minimum(opening, runs.load) - _LEAST_PROMPT, 0, FIRST_PROMPT_CUT) * ~runs.side
    cached = runs.cached - np.clip(runs.cached - (opening - cut), 0, cut)
    fresh = np.maximum(runs.load - cut - np.nan_to_num(cached), 0)
    fresh /= np.maximum(runs.load - np.nan_to_num(runs.cached), 1)
    smaller = replace(
        runs,
        load=runs.load - cut,
        fired_at=runs.fired_at - cut,
        cached=cached,
        cache_written=fresh * runs.cache_written,
        cache_written_1h=fresh * runs.cache_written_1h,
    )
    shorter = max(tax.opening - FIRST_PROMPT_CUT, _LEAST_PROMPT)
    handoff = replace(tax.handoff, opening_cached=min(tax.handoff.opening_cached * tax.opening / shorter, 1))
    return recording.altered(smaller, tax=replace(tax, opening=shorter, handoff=handoff))
