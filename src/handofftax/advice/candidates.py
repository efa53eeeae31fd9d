"""Draws of the quality of some candidate policies, with their costs, and what follows from comparing them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handofftax.advice.profile import Flags, Floats
from handofftax.advice.results import Verdict, estimates
from handofftax.core.estimates import Estimate

SURE = 0.95
NEGLIGIBLE_GAIN = 0.005
NEVER = -1e300
"""The log of a rate of zero. It is finite so that differences stay numbers."""

_SURE_ERRORS = 1.645
_CLEAR_GAIN = 0.02


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidates:
    """The policies that compete for a choice, each known by its index.

    `among` picks those that may be chosen, and is never empty.
    """

    log_rate: Floats
    """Draws by candidates: of success, or of step accuracy."""
    cost: Floats
    per_cost: bool = False
    """Whether the rate for each unit of cost is what counts."""
    slack: float = 0.0
    """Candidates within this of the best, in the log, are its equals."""
    preference: Floats | None = None
    """Among equals, the one with the lowest preference is chosen. By default that is the cheapest."""

    @cached_property
    def rate(self) -> Floats:
        return np.exp(self.log_rate)

    @cached_property
    def log_mean_rate(self) -> Floats:
        return log_mean(self.log_rate)

    @cached_property
    def log_worth(self) -> Floats:
        return np.asarray(self.log_rate - self.per_cost * np.log(self.cost))

    def worth(self, reference: int) -> Floats:
        """Return each candidate's worth, as draws by candidates.

        Where cost counts, the rate is scaled to what the reference costs, so the worth is in points.
        """
        return np.asarray(self.rate * (self.cost[reference] / self.cost if self.per_cost else 1.0))

    def best(self, among: Flags | bool = True) -> int:
        return self._top(self.log_mean_rate - self.per_cost * np.log(self.cost), among)

    def likeliest(self, among: Flags | bool = True) -> int:
        return self._top(self.log_mean_rate, among)

    def _top(self, merit: Floats, among: Flags | bool) -> int:
        merit = np.where(among, merit, -np.inf)
        equal = np.isfinite(merit) & ~beats(merit.max() - self.slack, np.maximum(merit, NEVER))
        return self.cheapest(equal, self.preference)

    def cheapest(self, among: Flags, by: Floats | None = None) -> int:
        return int(np.lexsort((-self.log_mean_rate, self.cost if by is None else by, ~among))[0])

    def cost_of_reaching(self, target: float) -> Floats:
        """Return the cost, marked up where the target is not sure: by 40% at a chance of 80%, threefold at
        55%.

        Few labels leave a doubt that no design removes, and to insist on being sure would buy luck.
        """
        chance = np.clip((self.rate >= target).mean(axis=0), 1e-9, SURE)
        return np.where(self.rate.mean(axis=0) >= target, self.cost * (SURE / chance) ** 2, np.inf)

    def best_buy(self, target: float, among: Flags | bool = True) -> int:
        """Return the cheapest candidate that reaches the target, allowing for doubt, or else the nearest."""
        costs = np.where(among, self.cost_of_reaching(target), np.inf)
        return self.cheapest(np.isfinite(costs), costs) if np.isfinite(costs).any() else self.likeliest(among)

    def surely_within(self, points: float, baseline: int) -> Flags:
        """Return which candidates are 95% sure to lose at most this many points against the baseline."""
        return np.asarray((self.rate >= self.rate[:, [baseline]] - points / 100 - 1e-12).mean(axis=0) >= SURE)

    def cheapest_within(self, points: float, baseline: int, among: Flags, choice: int) -> int | None:
        """Return the cheapest one surely within the margin of the baseline, and on average of `choice`."""
        mean = self.rate.mean(axis=0)
        safe = among & self.surely_within(points, baseline) & (mean >= mean[choice] - points / 100 - 1e-12)
        return self.cheapest(safe) if safe.any() else None

    def regret(self, choice: int, among: Flags | bool = True) -> Estimate:
        """Return what the choice loses against whichever candidate is truly the best."""
        worth = self.worth(choice)
        best = np.where(among, worth, 0.0).max(axis=1, keepdims=True)
        return estimates(np.maximum(best - worth[:, [choice]], 0.0))[0]

    def lead(self, chain: int, single: int, others: Flags | bool = False) -> ChainLead:
        """Return the chain's lead over one agent.

        `others` are the chains that must not be much better, if one agent is to be called enough.
        """
        worth, ours, theirs = self.worth(single), self.log_worth[:, chain], self.log_worth[:, single]
        most = np.where(others, worth, 0.0).max(axis=1) - worth[:, single]
        return ChainLead(worth[:, chain] - worth[:, single], float(beats(ours, theirs).mean()), most)


@dataclass(frozen=True, eq=False)
class ChainLead:
    """A chain's, over one agent."""

    gain: Floats
    probability: float
    """The chance that the chain is the better, however slightly."""
    most: Floats | float = 0.0
    """What any chain gains, draw by draw. The best on average may be too like one agent to gain at all."""

    def verdict(self, sure: float = SURE) -> Verdict:
        if self.probability >= sure:
            return "chain"
        enough = (self.gain < NEGLIGIBLE_GAIN).mean() >= sure and np.mean(self.most <= _CLEAR_GAIN) >= sure
        return "single" if enough else "undecided"

    def tokens_to_settle(self, tokens_spent: int) -> int | None:
        """Return the further tokens that would settle the verdict.

        Where this chain surely gains nothing, what is left to show is that no other gains clearly.
        """
        if (self.gain < NEGLIGIBLE_GAIN).mean() >= SURE and np.ndim(self.most):
            return tokens_to_settle(np.asarray(self.most) - _CLEAR_GAIN + NEGLIGIBLE_GAIN, tokens_spent)
        return tokens_to_settle(self.gain, tokens_spent)


def log_mean(logs: Floats) -> Floats:
    """Return the log of the mean over the first axis, given the logs of the values."""
    if len(logs) == 1:
        return np.asarray(logs[0])
    top = logs.max(axis=0)
    return np.asarray(top + np.log(np.exp(logs - top).mean(axis=0)))


def log_of(rates: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(rates), NEVER)


def beats(worth: Floats | float, other: Floats | float) -> Flags:
    """Return whether one log worth is above another by more than rounding."""
    return np.asarray(worth - other > 1e-12 + 1e-10 * np.abs(other))


def tokens_to_settle(gain: Floats, tokens_spent: int) -> int | None:
    """Return the further tokens that have an even chance of settling the verdict, to two figures.

    `gain` holds draws of the best chain's lead over one agent. Its error is taken to shrink as the root of
    the tokens spent. If a draw were the truth, the verdict would be in once that draw stood clear of zero
    from above, or of a negligible gain from below. None when the draws give no error to shrink.
    """
    low, high = np.quantile(gain, [1 - SURE, SURE])
    # Only the side that faces the other verdict stands in the way. A long tail on the far side does not.
    middle = np.median(gain)
    error = (middle - low if middle > NEGLIGIBLE_GAIN / 2 else high - middle) / _SURE_ERRORS
    if not error > 0 or tokens_spent <= 0:
        return None
    clearance = np.median(np.maximum(gain, NEGLIGIBLE_GAIN - gain))
    # The present data fell short, so the figure is never less than half of them again.
    tokens = tokens_spent * max((_SURE_ERRORS * error / clearance) ** 2 - 1, 0.5)
    return max(int(round(tokens, 1 - math.floor(math.log10(tokens)))), 1)
