"""What the runs so far say of each policy. The schedule, the plan and a trial's forecast all read this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handofftax.advice.candidates import Candidates, log_of
from handofftax.advice.profile import Flags, Floats
from handofftax.advice.scores import ScoreRange
from handofftax.core.policy import Policy
from handofftax.routes.agent.estimate.costs import AgentPrices, MeanCosts, mean_costs
from handofftax.routes.agent.estimate.pairs import BoundedValues, caution, leads_over, pairs_needed
from handofftax.routes.agent.estimate.posterior import Posterior, fit
from handofftax.routes.agent.estimate.runs import AgentRun, ObservedRun, results_of
from handofftax.routes.agent.estimate.scores import shares_of
from handofftax.routes.agent.search import Search

_FALSE_CLAIMS = 0.04
"""This is under 5%, because the policy that gets most pairs is one that has been lucky so far."""
_WORTH_OF_AN_UNPROVEN = 0.1
_PLAUSIBLE = 0.25
_PAIRS_OF_PRIOR = 8
_RUNS_A_PAIR = 2.3
"""Two, and a share of the runs that go to other policies."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Assessment:
    """The state of knowledge about each policy, by its index in the posterior. Margins are in points."""

    search: Search
    results: Sequence[ObservedRun]
    scores: ScoreRange | None
    """None where the measure is success."""
    posterior: Posterior
    means: MeanCosts

    @classmethod
    def of(
        cls,
        search: Search,
        runs: Sequence[AgentRun],
        wanted: Sequence[Policy],
        tariff: AgentPrices,
        seed: int,
    ) -> Assessment:
        results, scores = search.evidence(runs), search.scores_of(results_of(runs))
        posterior = fit(results, (search.baseline, *wanted), seed, scores, search.workload(results))
        means = mean_costs([each for each in results if not each.crashed], posterior, tariff)
        return cls(search=search, results=results, scores=scores, posterior=posterior, means=means)

    @cached_property
    def reported(self) -> list[ObservedRun]:
        """The results whose loads and costs are known, which are all but the crashes."""
        return [result for result in self.results if not result.crashed]

    def places(self, policies: Sequence[Policy]) -> list[int]:
        return [*map(self.posterior.policies.index, policies)]

    @cached_property
    def baseline(self) -> int:
        return self.posterior.policies.index(self.search.baseline)

    @cached_property
    def candidates(self) -> Candidates:
        per_cost = self.search.objective == "cost-per-success"
        return Candidates(log_rate=log_of(self.posterior.rate), cost=self.means.cost, per_cost=per_cost)

    @cached_property
    def gain(self) -> Floats:
        """The gain of each policy over the baseline, as draws by policies."""
        return np.asarray(self.posterior.rate - self.posterior.rate[:, [self.baseline]])

    @cached_property
    def saving(self) -> Floats:
        return np.asarray(1 - self.means.cost / self.means.cost[self.baseline])

    @cached_property
    def _leads(self) -> dict[int, BoundedValues]:
        leads = leads_over(self.search.baseline, self.results, shares_of(self.results, self.scores))
        return dict(zip(self.places([*leads]), leads.values(), strict=True))

    @cached_property
    def pairs(self) -> Floats:
        """The number of each policy's runs that have a mate under the baseline."""
        pairs = np.zeros(len(self.posterior.policies))
        pairs[[*self._leads]] = [len(sample.values) for sample in self._leads.values()]
        return pairs

    @cached_property
    def _levels(self) -> Floats:
        """The false claims allowed are shared among the policies, and go mostly to those with most pairs."""
        return np.asarray(_FALSE_CLAIMS * self.pairs**2 / max(float(self.pairs @ self.pairs), 1))

    def most_lost(self, place: int) -> float:
        """Return the largest share that a policy may lose to the baseline, by the paired runs alone."""
        sample = self._leads.get(place)
        return 0.0 if place == self.baseline else -sample.least(self._levels[place]) if sample else 1.0

    def shown_within(self, margin: float, stricter: float = 1.0) -> Flags:
        """Return the policies that are cheaper than the baseline, and whose own pairs put them within the
        margin.
        """
        shown = np.zeros(len(self.pairs), bool)
        for place, sample in self._leads.items():
            # The first test only spares the drawing: the unseen run alone would sink the bound.
            hopeful = self.saving[place] > 0 and sample.values.sum() - 1 > -margin / 100 * self.pairs[place]
            shown[place] = hopeful and sample.doubt(-margin / 100) <= self._levels[place] / stricter
        return shown

    def promise(self, margin: float, runs_left: int) -> Floats:
        """Return draws of each saving, times the chance of proving it harmless with the runs left."""
        from scipy.special import ndtr

        pairs, variance = self.pairs + runs_left / _RUNS_A_PAIR, self.posterior.lead_variance(self.baseline)
        room = self.gain + margin / 100 - caution(variance, pairs)
        proved = ndtr(room / np.sqrt((variance + 1e-4) / np.maximum(pairs, 1)))
        # Where these runs can prove nothing, later ones may.
        harmless = self.gain > -margin / 200
        return np.asarray(np.maximum(self.saving, 0) * (proved + _WORTH_OF_AN_UNPROVEN * harmless))

    def contender(self, margin: float, among: Flags) -> int | None:
        """Return the cheaper policy that is most worth proving, or None if all seem to lose too much."""
        plausible = among & (self.saving > 0) & ((self.gain > -margin / 100).mean(axis=0) >= _PLAUSIBLE)
        merit = self.saving * (self.gain > -margin / 100).mean(axis=0) * np.sqrt(1 + self.pairs)
        return int(np.where(plausible, merit, -1).argmax()) if plausible.any() else None

    def runs_needed(self, margin: float, place: int) -> int | None:
        """Return the runs in all that would show a policy within the margin four times in five, if it is as
        good as the baseline.
        """
        lead = max(0.0, float(np.quantile(self.gain[:, place], 0.25)))
        # Every policy's pairs tell how often two runs of a case differ.
        leads = np.concatenate([[], *(each.values for each in self._leads.values())])
        scatter = float(leads.var()) * len(leads) if len(leads) else 0.0
        fitted = _PAIRS_OF_PRIOR * float(self.posterior.lead_variance(self.baseline)[place])
        pairs = pairs_needed((scatter + fitted) / (self.pairs.sum() + _PAIRS_OF_PRIOR), lead + margin / 100)
        if pairs is None:
            return None
        runs = len(self.results) + _RUNS_A_PAIR * max(pairs - self.pairs[place], pairs / 3)
        return int(np.ceil(runs / 10) * 10)
