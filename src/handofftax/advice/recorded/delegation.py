"""Whether sub-agents pay: each delegation against the same steps done in its parent's context.

The comparison assumes that the parent would have taken the same steps, on its own model and with a warm
cache. It then carries what they added, and compacts under today's threshold whenever that forces it to.
"""

from dataclasses import replace

import numpy as np
from msgspec import Struct

from handofftax.advice.bill import PromptCache, bill
from handofftax.advice.profile import Flags, Floats, Ints
from handofftax.advice.recorded.savings import COST, USD, AgentRuns
from handofftax.advice.replay import RunSizes
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.data.files.table import Column

_DRAWS = 1000
_MOST_KINDS = 4


class Delegations(Struct, frozen=True, kw_only=True):
    model: str | None = None
    runs: int
    usd: float | None
    against_inline: Estimate | None
    """Their cost as a multiple of the same work in the parent's context. None if no parent was found."""
    kinds: list["Delegations"] = []
    """The same for each model that they ran on."""


def delegations_of(recording: AgentRuns, seed: int) -> Delegations | None:
    """A side run of a single call is an aside, such as a title, and no delegation."""
    steps = recording.steps
    delegated = steps.runs.side[steps.firsts] & (steps.depths > 1)
    if not delegated.any():
        return None
    places, models = _places_in_parents(recording, delegated), steps.runs.model.codes[steps.firsts]
    alone = _inline_cost(recording, places, np.zeros_like(delegated))

    def summary(own: Flags, model: str | None, kinds: list[Delegations]) -> Delegations:
        placed, ratio = own & (places >= 0), None
        if placed.any():
            parents = steps.run[places[placed]]
            paid = np.bincount(parents, recording.today[COST, placed], len(own))[np.unique(parents)]
            inline = (_inline_cost(recording, places, placed) - alone)[np.unique(parents)]
            weights = np.random.default_rng(seed % 2**64).exponential(size=(_DRAWS, len(paid)))
            ends = np.quantile(weights @ paid / np.maximum(weights @ inline, 1e-12), [0.025, 0.975])
            ratio = Estimate(float(paid.sum() / max(inline.sum(), 1e-12)), *ends.tolist())
        usd = float(recording.today[USD, own].sum())
        return Delegations(
            model=model, runs=int(own.sum()), usd=usd or None, against_inline=ratio, kinds=kinds
        )

    commonest = np.argsort(-np.bincount(models[delegated]), kind="stable")[:_MOST_KINDS]
    kinds = [(delegated & (models == code), str(steps.runs.model.values[code])) for code in commonest]
    return summary(delegated, None, [summary(own, model, []) for own, model in kinds if own.any()])


def _places_in_parents(recording: AgentRuns, delegated: Flags) -> Ints:
    """Return, for each run, the last step that its session's main run made before it began, or -1."""
    steps, runs = recording.steps, recording.steps.runs
    mains = {runs.session.codes[steps.firsts[run]]: run for run in np.flatnonzero(~runs.side[steps.firsts])}
    places = np.full(len(delegated), -1)
    for run in np.flatnonzero(delegated):
        first = steps.firsts[run]
        if (parent := mains.get(runs.session.codes[first])) is not None:
            earlier = np.flatnonzero(
                runs.time[steps.firsts[parent] :][: steps.depths[parent]] <= runs.time[first]
            )
            places[run] = steps.firsts[parent] + earlier[-1] if len(earlier) else -1
    return places


def _inline_cost(recording: AgentRuns, places: Ints, inlined: Flags) -> Floats:
    """Return each parent's cost with the `inlined` runs' steps put in where they were delegated."""
    steps, whole, size = recording.steps, recording.uncompacted, recording.history.threshold
    if not (places >= 0).any():
        return np.zeros(len(places))
    moved = inlined[steps.run]
    rows = np.flatnonzero(moved | np.isin(steps.run, steps.run[places[places >= 0]]))
    host = np.where(moved, places[steps.run], np.arange(len(moved)))
    rows = rows[np.lexsort((rows, moved[rows], host[rows]))]
    starts = whole.starts[rows] & ~moved[rows]
    grown = np.cumsum((np.diff(whole.loads, prepend=0.0) * ~whole.starts)[rows])
    first = np.flatnonzero(starts)[np.cumsum(starts) - 1]
    sizes = RunSizes.of_loads(
        starts, whole.loads[rows][first] + grown - grown[first], steps.runs.output[rows]
    )
    sizes = replace(sizes, pending=0 * sizes.loads, openings=steps.openings[steps.run[rows[starts]]])
    replay = sizes.replay(Policy(compact_at_tokens=size), recording.tax.carryover(size or 0))
    models = Column(steps.runs.model.values, steps.runs.model.codes[host[rows]])
    cached = bool(np.nansum(steps.runs.cached))
    cache = PromptCache(reuse=float(cached), written=float(steps.runs.cache_written.any()))
    usd = bill(replay.calls(), recording.prices.tariff(models, cache)).usd
    assert usd is not None
    return np.asarray(np.bincount(steps.run[host[rows]], usd, len(places)))
