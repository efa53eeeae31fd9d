"""One agent's runs with their past compactions taken out, replayed and billed under each threshold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from handofftax.advice.bill import Bill, Calls, Tariff, bill
from handofftax.advice.profile import Flags, Floats
from handofftax.advice.rates.proportions import Z
from handofftax.advice.recorded.history import SettingHistory, setting_history
from handofftax.advice.recorded.restart import StatedTax, TokenTax, measure_tax, without_rereading
from handofftax.advice.recorded.results import Threshold
from handofftax.advice.recorded.sampling import RunSample
from handofftax.advice.recorded.steps import Steps
from handofftax.advice.recorded.tariffs import PriceList, cache_luck
from handofftax.advice.replay import REREAD_STEPS, Replay, RunSizes
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.data.readers.runs import Runs

COST, USD, PROMPT, OUTPUT, HANDOFFS = range(5)
"""What is totalled for each run. The cost is in dollars too, with a stand-in price where none is known."""

NEARLY_ALL = 0.95
_DRAWS = 1000
_ROOM_STEPS = 2
_REPLAY_ERROR = 0.01
"""A standard error for what the replay leaves out, as a share of the bill of the runs that it changes."""
_MOST_CLUSTERS = 500
_ENOUGH_FOR_BILLS, _ENOUGH_FOR_DOUBT = (40_000, 400), (10_000, 80)
"""The calls that a sample aims for, and the fewest runs that it may have."""


@dataclass(frozen=True, eq=False)
class AgentRuns:
    """The runs of one coding agent, or all the calls of unknown agents."""

    agent: str
    runs: Runs
    prices: PriceList
    stated: StatedTax
    known_tax: TokenTax | None = None
    known_history: SettingHistory | None = None
    is_sample: bool = False

    @cached_property
    def steps(self) -> Steps:
        return Steps.of(self.runs)

    @cached_property
    def tax(self) -> TokenTax:
        return self.known_tax or measure_tax(self.steps, self.agent, self.stated)

    @cached_property
    def history(self) -> SettingHistory:
        return self.known_history or setting_history(self.steps, late=self.tax.handoff.late)

    def since_the_last_change(self) -> AgentRuns:
        """Return the runs under today's setting. What a compaction costs is still measured on all of them."""
        return self if self.history.current.all() else self.of_runs(self.history.current)

    def of_runs(self, kept: Flags) -> AgentRuns:
        """Return some of the runs, with the settings and the cost of a compaction that all of them show."""
        runs = self.runs.take(kept[np.cumsum(self.runs.starts) - 1])
        return replace(self, runs=runs, known_tax=self.tax, known_history=self.history.of_runs(kept))

    def altered(self, runs: Runs | None = None, *, tax: TokenTax | None = None) -> AgentRuns:
        """Return the same runs with other counts or another tax. Nothing is measured again."""
        return replace(self, runs=runs or self.runs, known_tax=tax or self.tax, known_history=self.history)

    @cached_property
    def _kept_cuts(self) -> Flags:
        """The user would compact by hand, or rewind, under any threshold. There a replay starts afresh."""
        runs = self.steps.runs
        return runs.starts | self.steps.falls | (runs.compacted & runs.manual)

    @cached_property
    def _growth_at_cuts(self) -> Floats:
        """The step at which a run compacted is taken to be a usual one, unless the agent states the load."""
        stated = self.steps.runs.fired_at - np.roll(self.steps.runs.load, 1)
        return np.where(stated > 0, stated, self.steps.mean_growth)

    @cached_property
    def uncompacted(self) -> RunSizes:
        steps, runs, starts = self.steps, self.steps.runs, self._kept_cuts
        # What follows a compaction by hand stays as it was.
        growth = np.where(self._by_hand, steps.growth, without_rereading(steps, self.tax.taken_out))
        grown = np.cumsum(np.where(runs.compacted, self._growth_at_cuts, growth))
        first = np.flatnonzero(starts)[np.cumsum(starts) - 1]
        made = RunSizes.of_loads(
            starts, np.maximum(runs.load[first] + grown - grown[first], 1.0), runs.output
        )
        openings = steps.openings[steps.run[starts]]
        if self.tax.handoff.eager or len(steps.cuts) or self.stated.restart_tokens:
            # A restart's size includes whatever was kept of the latest step.
            made = replace(made, pending=np.zeros_like(made.loads))
        # Gemini CLI summarises only what came before a message of the user's.
        waits_for_the_user = self.agent == "gemini-cli" and runs.program.holds(bool).any()
        return replace(made, openings=openings, may_cut=runs.after_user if waits_for_the_user else None)

    @cached_property
    def _by_hand(self) -> Flags:
        runs = self.steps.runs
        latest = np.maximum.accumulate(np.where(self.steps.plain, 0, np.arange(len(runs.load))))
        return np.asarray(runs.manual[latest])

    @cached_property
    def tariff(self) -> Tariff:
        return self.prices.tariff(self.steps.runs.model, cache_luck(self.steps))

    @cached_property
    def _priced(self) -> Flags:
        return self.prices.priced(self.steps.runs.model)

    def _by_run(self, billed: Bill, handoffs: Flags) -> Floats:
        """Return the totals of each run, from a bill that has one entry for each step."""
        assert billed.usd is not None
        parts = (billed.usd, billed.usd * self._priced, billed.prompt_tokens, billed.output_tokens, handoffs)
        return np.array([np.add.reduceat(part, self.steps.firsts, dtype=float) for part in parts])

    def logged(self, calls: Flags) -> Floats:
        """Return each run's logged totals for these calls, and for any tool loops of the server."""
        runs, totals = self.runs, np.zeros((5, len(self.steps.firsts)))
        run = np.cumsum(runs.starts) - 1
        for table, rows, counted in ((runs, run, calls), (runs.extra, run[runs.extra.call], True)):
            if len(rows) and np.any(counted) and (usd := self.prices.as_logged(table).usd) is not None:
                for row, part in enumerate(
                    (usd, usd * self.prices.priced(table.model), table.load, table.output)
                ):
                    totals[row] += np.bincount(rows, part * counted, totals.shape[1])
        return totals

    def _summaries(self, cuts: Flags) -> Floats:
        """Return the cost of the summary calls of these recorded compactions, where they were not logged."""
        steps, carryover = self.steps, self.tax.carryover(round(self.steps.peak))
        if not cuts.any():
            return np.zeros((5, len(steps.firsts)))
        before, foreign = np.roll(steps.runs.load, 1), carryover.foreign
        assert foreign is not None
        opening = steps.openings[steps.run]
        history = np.maximum(before + self._growth_at_cuts - opening - foreign.tail, 0)
        shown = foreign.opening_shown * opening + foreign.history_shown * history
        unlogged = cuts & ~np.isin(np.arange(len(cuts)) - 1, steps.summaries.before) & (carryover.asking > 0)
        calls = Calls(shown + carryover.asking, carryover.written, foreign.note_hits * before, 1.0 * unlogged)
        return self._by_run(bill([calls], self.tariff), cuts)

    @cached_property
    def today(self) -> Floats:
        """The totals of each run as recorded, with the summary calls that the agent does not log."""
        runs = self.steps.runs
        return self.logged(np.ones(len(self.runs.load), bool)) + self._summaries(
            runs.compacted & ~runs.starts
        )

    @cached_property
    def _unchanged(self) -> Floats:
        """The totals that no threshold changes: a server's tool loops, and compactions by hand."""
        runs = self.runs
        by_hand = self.steps.runs.compacted & self.steps.runs.manual
        return self.logged(runs.summary & np.roll(runs.manual, -1) & ~runs.starts) + self._summaries(by_hand)

    def replay(self, size: int | None, end: str = "value") -> Replay:
        policy = Policy(compact_at_tokens=size, note_tokens=self.tax.restart.note_tokens)
        replay = self.uncompacted.replay(policy, self.tax.carryover(size or 0, end))
        afresh = self._kept_cuts & self.steps.runs.compacted
        return replace(replay, seen=np.where(afresh, np.nan_to_num(self.steps.runs.cached), replay.seen))

    def bill_of(self, replay: Replay, added_steps: float) -> Floats:
        """Return each run's totals under a replay in which each compaction adds so many steps."""
        totals = self._by_run(bill(replay.calls(), self.tariff), replay.handoffs) + self._unchanged
        if not (added_steps or self.tax.steps_taken_out):
            return totals
        runs, places = self.steps.runs, np.arange(len(replay.loads))

        def share_after(cuts: Flags) -> Floats:
            latest = np.maximum.accumulate(np.where(cuts | self._kept_cuts, places, 0))
            return np.asarray(cuts[latest] * (places - latest < REREAD_STEPS) / REREAD_STEPS)

        added = added_steps * share_after(replay.handoffs)
        count = added - self.tax.steps_taken_out * share_after(runs.compacted & ~self._kept_cuts)
        # What they fetch is billed as growth already, and they follow no pause.
        cache = replace(self.tariff.cache, reuse=float(np.median(self.tariff.cache.reuse)), warm=0.0)
        loads = replay.loads
        if added_steps < 0:  # A run that ends sooner loses steps of any size, and not only its smallest.
            loads = (np.add.reduceat(loads, self.steps.firsts) / self.steps.depths)[self.steps.run]
        calls = Calls(loads, runs.output, loads, count)
        return totals + self._by_run(bill([calls], replace(self.tariff, cache=cache)), places < 0)

    def too_low(self, size: int | None) -> bool:
        room = self.tax.regrowth_at(size or 0) + _ROOM_STEPS * self.steps.mean_growth
        return size is not None and size < self.tax.restart_at(size) + room

    def _sampled(self, most_calls: int, fewest_runs: int) -> RunSample | None:
        """Return a sample of about so many calls, or None if that would save little."""
        steps, sizes = self.steps, self.today[PROMPT]
        weights = sizes / np.sqrt(steps.depths)
        count = max(round(most_calls / np.average(steps.depths, weights=weights)), fewest_runs)
        if len(steps.run) < 1.5 * most_calls or len(sizes) < 1.5 * count:
            return None
        models, is_capped = steps.runs.model.codes[steps.firsts], np.isfinite(self.history.caps)
        kinds = 4 * models + 2 * steps.runs.side[steps.firsts] + is_capped
        return RunSample.of(kinds, np.maximum.reduceat(self.uncompacted.loads, steps.firsts), weights, count)

    @cached_property
    def _for_bills(self) -> RunSample | None:
        return None if self.is_sample else self._sampled(*_ENOUGH_FOR_BILLS)

    @cached_property
    def sample(self) -> AgentRuns:
        """The runs that are replayed. Of very many, they are a sample."""
        return replace(self.of_runs(self._for_bills.kept), is_sample=True) if self._for_bills else self

    def stand_in(self, run: int) -> int:
        """Return the number, in the `sample`, of the run that stands for this one."""
        return int(self._for_bills.stand_in[run]) if self._for_bills else run

    def spread(self, totals: Floats) -> Floats:
        """Return totals for every run, from those of the `sample`."""
        return self._for_bills.spread(totals, self._sizes) if self._for_bills else totals

    @cached_property
    def _sizes(self) -> Floats:
        """The amount that each total grows with. A run's compactions follow its prompt tokens."""
        return self.today[[COST, USD, PROMPT, OUTPUT, PROMPT]]

    @cached_property
    def _for_doubt(self) -> tuple[AgentRuns, RunSample] | None:
        """A much smaller sample, enough to show how uncertainty in a compaction's cost moves the bill."""
        chosen = self._sampled(*_ENOUGH_FOR_DOUBT)
        return (self.of_runs(chosen.kept), chosen) if chosen else None

    @cached_property
    def _already_in_the_runs(self) -> Floats:
        """The cost of the steps that recorded compactions added, at their low, usual and high number.

        Where such steps cannot be told from the rest, a replay still holds them, and adds its own as well.
        """
        runs, tax, costs = self.steps.runs, self.tax, np.zeros((3, 5, 1))
        recorded = np.add.reduceat(runs.compacted & ~self._kept_cuts, self.steps.firsts, dtype=float)
        size = self.history.threshold
        if size and recorded.any() and tax.added_steps.value and not tax.steps_taken_out:
            sample = self._for_doubt[0] if self._for_doubt else self
            without = replace(sample, known_tax=replace(tax, added_steps=Estimate(0.0, 0.0, 0.0)))
            for cost, end in zip(costs, ("low", "value", "high"), strict=True):
                whole = sample.bill_of(sample.replay(size, end), tax.steps_at(size, end)).sum(axis=1)
                extra = whole - without.bill_of(without.replay(size, end), 0.0).sum(axis=1)
                cost[:HANDOFFS, 0] = extra[:HANDOFFS] / max(whole[HANDOFFS], 1)
        return costs * recorded

    def under(self, sizes: Sequence[int | None], *, with_doubt: bool = True) -> Bills:
        """Return the bills under these thresholds.

        Without `with_doubt`, a compaction's cost is taken as known, which is quicker.
        """
        every = np.array([self.sample._ends(size, with_doubt=with_doubt) for size in sizes])
        cheap, usual, expensive = self.spread(every).transpose(1, 2, 0, 3)
        # A run whose window is smaller than the threshold goes on as it was recorded.
        caps = self.history.caps
        capped = np.isfinite(caps) & (caps <= np.array([[size or np.inf] for size in sizes]))
        ends = (np.where(capped, self.today[:, None], each) for each in (usual, cheap, expensive))
        return Bills(sizes, np.array([self.too_low(size) for size in sizes]), self.today, *ends)

    def _ends(self, size: int | None, *, with_doubt: bool) -> Floats:
        """Return each run's totals with a compaction's cost at its low end, as usual, and at its high end."""
        usual = self.bill_of(self.replay(size), self.tax.steps_at(size or 0))

        def at_end(end: str) -> Floats:
            if not (size and with_doubt and self._differs(size, end)):
                return usual
            few, chosen = self._for_doubt or (self, None)
            own = few.bill_of(few.replay(size, end), self.tax.steps_at(size, end))
            return usual + chosen.spread(own - usual[:, chosen.kept], self._sizes) if chosen else own

        return np.asarray(np.array([at_end("low"), usual, at_end("high")]) - self._already_in_the_runs)

    def _differs(self, size: int, end: str) -> bool:
        tax = self.tax
        return tax.carryover(size, end) != tax.carryover(size) or tax.steps_at(size, end) != tax.steps_at(
            size
        )


@dataclass(frozen=True, eq=False)
class Bills:
    """The totals of each run under each threshold, and as they are today."""

    sizes: Sequence[int | None]
    too_low: Flags
    today: Floats
    usual: Floats
    cheap: Floats
    expensive: Floats
    """These two are with a compaction's cost at the ends of its intervals."""

    @classmethod
    def of_one(cls, today: Floats, *ends: Floats) -> Bills:
        """Return the bills of a single change, given its totals by run, or the cheap, usual and dear ones."""
        cheap, usual, expensive = np.broadcast_to(ends, (3, *today.shape))[:, :, None]
        return cls([None], np.array([False]), today, usual, cheap, expensive)

    def ends(self) -> Floats:
        return np.array([self.cheap, self.usual, self.expensive])

    def usd_saved(self, place: int) -> float | None:
        return float((self.today[USD] - self.usual[USD, place]).sum()) if self.in_dollars else None

    @classmethod
    def joined(cls, parts: Sequence[Bills]) -> Bills:
        """Join the bills of several agents, which are at the same thresholds."""
        names = ("today", "usual", "cheap", "expensive")
        totals = (np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in names)
        return cls(parts[0].sizes, np.any([part.too_low for part in parts], axis=0), *totals)

    def of_runs(self, runs: Flags) -> Bills:
        totals = (part[..., runs] for part in (self.today, self.usual, self.cheap, self.expensive))
        return Bills(self.sizes, self.too_low, *totals)

    @cached_property
    def in_dollars(self) -> bool:
        """Whether nearly all calls have a price. Otherwise dollars for some would pass for the whole bill."""
        cost, usd = self.today[[COST, USD]].sum(axis=1)
        return bool(usd >= NEARLY_ALL * cost > 0)

    @cached_property
    def _measure(self) -> int:
        """The row that savings are measured in: dollars if they cover the bill, tokens if all is free."""
        return USD if self.in_dollars else COST if self.today[COST].sum() else PROMPT

    @cached_property
    def saving(self) -> Floats:
        return self._capped(1 - self.usual[self._measure].sum(axis=1) / self.today[self._measure].sum())

    @cached_property
    def exposure(self) -> Floats:
        """The share of today's bill that repeating runs would cost, if each added compaction spoiled its run.

        It has one entry for each threshold.
        """
        added = self.usual[HANDOFFS] - self.today[HANDOFFS]
        return np.asarray((added * self.usual[self._measure]).sum(axis=1) / self.today[self._measure].sum())

    def draws(self, seed: int) -> Floats:
        """Draw the saving at each threshold, over such runs as these and over what a compaction costs."""
        rng, row = np.random.default_rng(seed % 2**64), self._measure
        edges = np.arange(0, self.today.shape[1], -(-self.today.shape[1] // _MOST_CLUSTERS))
        weights = rng.exponential(size=(_DRAWS, len(edges)))
        compacts = self.usual[HANDOFFS] + self.today[HANDOFFS] > 0
        changed = self.today[row] * compacts * (self.usual[row] != self.today[row])
        today, usual, cheap, expensive, affected = (
            weights @ np.add.reduceat(np.atleast_2d(part), edges, axis=1).T
            for part in (self.today[row], self.usual[row], self.cheap[row], self.expensive[row], changed)
        )
        tax, error = rng.standard_normal((2, _DRAWS, 1))
        cost = usual + np.abs(tax) / Z * (np.where(tax > 0, expensive, cheap) - usual)
        return self._capped(1 - (cost + _REPLAY_ERROR * error * affected) / np.maximum(today, 1e-300))

    def _capped(self, saving: Floats) -> Floats:
        """Allow no saving at a threshold that leaves an agent no room to get through the same steps."""
        return np.where(self.too_low, np.minimum(saving, 0), saving).round(9) + 0.0

    def thresholds(self, seed: int) -> list[Threshold]:
        totals, (low, high) = self.usual.sum(axis=2), np.quantile(self.draws(seed), [0.025, 0.975], axis=0)
        return [
            Threshold(
                compact_at_tokens=size,
                share_compacting=float((self.usual[HANDOFFS, n] > 0).mean()),
                handoffs=round(totals[HANDOFFS, n]),
                prompt_tokens=round(totals[PROMPT, n]),
                output_tokens=round(totals[OUTPUT, n]),
                usd=float(totals[USD, n]) if self.in_dollars else None,
                saving=float(self.saving[n]),
                saving_low=float(min(low[n], self.saving[n])),
                saving_high=float(max(high[n], self.saving[n])),
                too_low=bool(self.too_low[n]),
                exposure=float(self.exposure[n]),
            )
            for n, size in enumerate(self.sizes)
        ]
