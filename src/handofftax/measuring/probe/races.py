"""A race to be ahead by k, where wrong answers scatter. The theory's race has only one wrong answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handofftax import theory
from handofftax.advice.profile import Floats

_RATES = np.array([0, 0.05, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 1])
_RACES = 1000
_MOST_RIVALS = 30


@dataclass(frozen=True)
class Race:
    rivals: int
    """As many equally likely wrong answers would agree as often as those seen did."""
    longest_lead: int
    samples_per_lead: int

    @staticmethod
    def rivals_among(wrong_answers: Sequence[Sequence[int]]) -> int:
        """From how often each step gave each of its wrong answers. In doubt, they are taken to agree."""
        pairs = sum(sum(counts) * (sum(counts) - 1) for counts in wrong_answers)
        agreeing = sum(count * (count - 1) for counts in wrong_answers for count in counts)
        return min((pairs + 2) // (agreeing + 2), _MOST_RIVALS)

    def failure(self, law: theory.Law, lead: int) -> Floats:
        """Against one rival with √rivals less than their odds together, which the likeliest cannot pass."""
        rates, weights = law.atoms()
        odds = rates / self.rivals**0.5
        return np.asarray(theory.ahead_by_failure(theory.Atoms(odds / (odds + 1 - rates), weights), lead))

    def samples(self, law: theory.Law, lead: int) -> float:
        if self.rivals == 1:
            return float(np.mean(theory.ahead_by_samples(law, lead)))
        taken = 1 + (self._widest[: self.samples_per_lead * lead - 1] < lead).sum(axis=0)
        return float(np.mean(law.expect(lambda rates: np.interp(rates, _RATES, taken.mean(axis=1)))))

    @cached_property
    def _widest(self) -> Floats:
        """Samples by rates by simulated races: the longest lead so far."""
        rng, races = np.random.default_rng(0), np.arange(len(_RATES) * _RACES)
        counts, rates = np.zeros((len(races), self.rivals + 1), np.int16), np.repeat(_RATES, _RACES)
        first, second = np.zeros((2, len(races)), np.int16)
        leads = []
        for _ in range(self.samples_per_lead * self.longest_lead):
            answer = (rng.random(len(races)) < rates) * rng.integers(1, self.rivals + 1, len(races))
            counts[races, answer] += 1
            votes = counts[races, answer]
            first, second = (
                np.maximum(first, votes),
                np.where(votes > first, second, np.maximum(second, votes)),
            )
            leads.append(first - second)
        return np.asarray(np.maximum.accumulate(leads).reshape(-1, len(_RATES), _RACES))
