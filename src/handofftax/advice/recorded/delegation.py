"""Whether sub-agents pay: each delegation against the same steps done in its parent's context.

The comparison assumes that the parent would have taken the same steps, on its own model and without a pause.
It then carries what they added, and compacts under its threshold whenever that forces it to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from handofftax.advice.bill import PromptCache, bill
from handofftax.advice.profile import Flags, Floats, Ints
from handofftax.advice.recorded.results import Delegations
from handofftax.advice.recorded.savings import COST, NEARLY_ALL, USD, AgentRuns
from handofftax.advice.replay import RunSizes
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.data.files.table import Column

_DRAWS = 1000
_MOST_PARENTS, _MOST_PARENTS_OF_A_KIND = 400, 150
"""Where there are more parents than these, an evenly spaced sample is replayed."""
_MOST_KINDS_REPLAYED = 12
_REPLAY_ERROR, _ONE_PARENT_ERROR = 0.03, 0.2
"""Guessed standard errors, as shares of the ratio: for what the replay leaves out, and for the spread between
parents, which very few of them cannot show.
"""
_CACHE_SECONDS = 300


def delegations_of(recordings: Sequence[AgentRuns], seed: int) -> Delegations | None:
    """Return the sub-agents of all these agents, with one kind for each agent, type and model."""
    agents = [_SubAgents(each) for each in recordings if each.steps.delegated.any()]
    if not agents:
        return None
    total = sum(float(each.today[COST].sum()) for each in recordings)
    kinds = sorted((kind for each in agents for kind in each.kinds()), key=lambda kind: -kind.totals[COST])

    def summary(parts: Sequence[_Delegated], most_parents: int) -> Delegations:
        cost, usd = np.sum([part.totals[: USD + 1] for part in parts], axis=0).tolist()
        compared = np.concatenate([part.agent.compared(part.runs, most_parents) for part in parts], axis=1)
        return Delegations(
            runs=sum(int(part.runs.sum()) for part in parts),
            usd=usd if usd >= NEARLY_ALL * cost > 0 else None,
            share=cost / total if total else 0.0,
            against_inline=_ratio(compared[0], compared[1], seed),
            compactions_spared=round(compared[2].sum()) if compared.size else None,
        )

    whole = summary([_Delegated(each, each.recording.steps.delegated) for each in agents], _MOST_PARENTS)
    return whole.with_kinds(
        summary([kind], _MOST_PARENTS_OF_A_KIND * (place < _MOST_KINDS_REPLAYED)).of_kind(
            kind.agent.recording.agent or None, kind.type or None, kind.model or None
        )
        for place, kind in enumerate(kinds)
    )


def _ratio(paid: Floats, inline: Floats, seed: int) -> Estimate | None:
    """Estimate what delegations cost over what the same work would cost inline.

    Both arrays have one entry for each parent. The interval has no upper end if inline work may cost nothing.
    """
    if inline.sum() <= 0:
        return None
    rng, ratio = np.random.default_rng(seed % 2**64), float(paid.sum() / inline.sum())
    weights = rng.exponential(size=(_DRAWS, len(paid)))
    errors = rng.lognormal(0, np.hypot(_REPLAY_ERROR, _ONE_PARENT_ERROR / len(paid)), _DRAWS)
    inverse = weights @ inline / np.maximum(weights @ paid, 1e-300) * errors
    least, most = np.quantile(inverse, [0.025, 0.975]).tolist()
    return Estimate(ratio, min(1 / most, ratio), max(1 / least, ratio) if least > 0 else None)


@dataclass(frozen=True, eq=False)
class _SubAgents:
    """The delegations of one agent."""

    recording: AgentRuns

    def kinds(self) -> list["_Delegated"]:
        steps = self.recording.steps
        types, models = (each.take(steps.firsts) for each in (steps.runs.agent_type, steps.runs.model))
        pairs = np.unique(np.array([types.codes, models.codes])[:, steps.delegated], axis=1)
        return [
            _Delegated(
                self,
                steps.delegated & (types.codes == kind) & (models.codes == model),
                str(types.values[kind]),
                str(models.values[model]),
            )
            for kind, model in pairs.T
        ]

    @cached_property
    def _places(self) -> Ints:
        """The last step that a main run of its session made before each delegation began, or -1."""
        steps, runs = self.recording.steps, self.recording.steps.runs
        is_main = ~runs.side & ~np.isnan(runs.time)
        begins = runs.starts & steps.delegated[steps.run] & ~np.isnan(runs.time)
        rows = np.flatnonzero(is_main | begins)
        rows = rows[np.lexsort((begins[rows], runs.time[rows], runs.session.codes[rows]))]
        latest = rows[np.maximum.accumulate(np.where(is_main[rows], np.arange(len(rows)), 0))]
        found = begins[rows] & is_main[latest] & (runs.session.codes[latest] == runs.session.codes[rows])
        places = np.full(len(steps.firsts), -1)
        places[steps.run[rows[found]]] = latest[found]
        return places

    def compared(self, own: Flags, most_parents: int) -> Floats:
        """Return what these delegations cost, what they would cost inline, and the compactions so added.

        There is one column for each parent that is replayed, weighted by how many it stands for.
        """
        steps, parent_of = self.recording.steps, self.recording.steps.run[self._places]
        every = np.unique(parent_of[own & (self._places >= 0)])
        count = min(len(every), most_parents)
        parents = every[np.linspace(0, len(every) - 1, count).round().astype(int)]
        own = own & (self._places >= 0) & np.isin(parent_of, parents)
        totals = np.zeros((3, len(steps.firsts)))
        np.add.at(totals[0], parent_of[own], self.recording.today[COST, own])
        thresholds = self.recording.history.in_force
        for size in np.unique(thresholds[parents]):
            alike = parents[thresholds[parents] == size]
            inlined = own & np.isin(parent_of, alike)
            threshold = round(size) if np.isfinite(size) else None
            totals[1:] += self._replayed(alike, inlined, threshold)
            totals[1:] -= self._replayed(alike, np.zeros_like(own), threshold)
        return totals[:, parents] * len(every) / max(count, 1)

    def _replayed(self, parents: Ints, inlined: Flags, size: int | None) -> Floats:
        """Return each parent's cost and compactions, with the inlined runs put where they were delegated."""
        recording = self.recording
        steps, whole, luck = recording.steps, recording.uncompacted, recording.tariff.cache
        wanted = inlined.copy()
        wanted[parents] = True
        rows = np.flatnonzero(wanted[steps.run])
        moved = inlined[steps.run[rows]]
        host = np.where(moved, self._places[steps.run[rows]], rows)
        order = np.lexsort((rows, moved, host))
        rows, moved, host = rows[order], moved[order], host[order]
        starts = whole.starts[rows] & ~moved
        grown = np.cumsum((whole.loads[rows] - whole.loads[rows - 1]) * ~whole.starts[rows])
        first = np.flatnonzero(starts)[np.cumsum(starts) - 1]
        loads = np.maximum(whole.loads[rows][first] + grown - grown[first], 1.0)
        sizes = RunSizes.of_loads(starts, loads, steps.runs.output[rows])
        sizes = replace(sizes, pending=0 * loads, openings=steps.openings[steps.run[rows[starts]]])
        replay = sizes.replay(Policy(compact_at_tokens=size), recording.tax.carryover(size or 0))

        # A parent that waits for its sub-agent may lose its cache, which working inline keeps.
        waited = np.diff(steps.runs.time[rows], prepend=np.nan)
        is_warm = (moved | (np.roll(moved, 1) & (waited <= _CACHE_SECONDS))) & ~starts
        cache = PromptCache(
            reuse=np.where(is_warm, float(np.any(luck.reuse)), np.asarray(luck.reuse)[host]),
            warm=np.where(is_warm, 0.0, np.asarray(luck.warm)[host]),
            written=np.asarray(luck.written)[host],
            for_an_hour=None if luck.for_an_hour is None else np.asarray(luck.for_an_hour)[host],
        )
        models = Column(steps.runs.model.values, steps.runs.model.codes[host])
        usd = bill(replay.calls(), recording.prices.tariff(models, cache)).usd
        return np.array([np.bincount(steps.run[host], each, len(inlined)) for each in (usd, replay.handoffs)])


@dataclass(frozen=True, eq=False)
class _Delegated:
    """A group of one agent's delegations."""

    agent: _SubAgents
    runs: Flags
    type: str = ""
    model: str = ""

    @cached_property
    def totals(self) -> Floats:
        return np.asarray(self.agent.recording.today[:, self.runs].sum(axis=1))
