"""Races to be ahead by k, forecast from each probed step's own samples.

The theory's race has one wrong answer and samples of one size. On real problems wrong answers scatter, and a
hard problem both takes more samples and has longer replies. So each step's chances of its answers are drawn
given what it showed, and the race is played on those.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from handofftax import theory
from handofftax.advice.profile import Floats, Ints
from handofftax.advice.rates.repeats import Ballots

_RACES = 10_000
_FEWEST_RACES, _MOST_RACES = 4, 4000
"""The bounds on the races that are simulated for each distinct pattern of samples."""
_RACES_FOR_FAILURE = 100
_UNSEEN_ANSWERS, _MOST_SEEN_ANSWERS = 16, 16
_CERTAIN = 1e-12


class Races:
    def __init__(
        self, steps: Sequence[Ballots], law: theory.Law, samples_per_lead: int, leads: range
    ) -> None:
        """Simulate races.

        `law` is the distribution of the failure rate among the samples that give an answer.
        """
        patterns = {pattern: place for place, pattern in enumerate(sorted(set(steps)))}
        self._pattern_of = np.array([patterns[each] for each in steps])
        self._samples_per_lead, self._leads, self._rng = samples_per_lead, leads, np.random.default_rng(0)
        counts = np.zeros((len(patterns), max(3, *map(len, patterns))))
        for pattern, place in patterns.items():
            counts[place, : len(pattern)] = pattern
        malformed, right, wrong = counts[:, 0], counts[:, 1], counts[:, 2:]

        rates, weights = law.atoms()
        self._rates = np.ravel(rates).clip(_CERTAIN, 1 - _CERTAIN)
        logs = np.outer(wrong.sum(axis=1), np.log(self._rates)) + np.outer(right, np.log1p(-self._rates))
        prior = np.atleast_2d(weights).mean(axis=0) + _CERTAIN
        self._chance_of_rate = scipy.special.softmax(logs + np.log(prior), axis=1)
        races = int(np.clip(_RACES // len(patterns), _FEWEST_RACES, _MOST_RACES))
        self._wrong_shares = self._draw_wrong_shares(wrong, np.bincount(self._pattern_of), races)
        self._lengths = self._play(malformed / counts.sum(axis=1))

    def samples(self, lead: int) -> Floats:
        """Return the samples that each step's race takes on average, the malformed ones included."""
        return np.asarray(self._lengths[self._leads.index(lead), self._pattern_of])

    def failure(self, law: theory.Law, lead: int) -> Floats:
        """Return draws of the failure, where each answer's odds of winning are its share to the power `lead`.

        That is exact for one wrong answer, and unlike a simulation it reaches very small rates.
        """
        logit, expit = scipy.special.logit, scipy.special.expit
        rivalry = np.log((self._wrong_shares[:, :_RACES_FOR_FAILURE] ** lead).sum(axis=2))
        lost = expit(rivalry[:, :, None] + lead * logit(self._rates)).mean(axis=1)
        weights = self._chance_of_rate * np.bincount(self._pattern_of)[:, None] + 1e-300
        by_rate = np.average(lost, axis=0, weights=weights).clip(1e-300, 1 - _CERTAIN)
        shift = logit(by_rate) - lead * logit(self._rates)
        return np.asarray(
            law.expect(lambda rates: expit(lead * logit(rates) + np.interp(rates, self._rates, shift)))
        )

    def _draw_wrong_shares(self, wrong: Floats, steps: Ints, races: int) -> Floats:
        """Return patterns by races by answers: how a step's failures divide, under a Dirichlet process.

        Its concentration makes two wrong answers agree as often as those seen did. In doubt, they agree.
        """
        pairs, agreeing = (steps @ (each * (each - 1)) for each in (wrong.sum(axis=1), wrong))
        concentration = max((pairs + 2) / (agreeing.sum() + 2) - 1, 0.0)
        unseen = np.full((len(wrong), _UNSEEN_ANSWERS), concentration / _UNSEEN_ANSWERS)
        unseen += wrong[:, _MOST_SEEN_ANSWERS:].sum(axis=1, keepdims=True) / _UNSEEN_ANSWERS
        shapes = np.hstack([wrong[:, :_MOST_SEEN_ANSWERS], unseen])
        shares = self._rng.gamma(shapes[:, None, :], size=(len(wrong), races, shapes.shape[1]))
        shares[:, :, 0] += 1e-300
        return np.asarray(shares / shares.sum(axis=2, keepdims=True))

    def _play(self, malformed: Floats) -> Floats:
        """Return leads by patterns: the mean number of samples. One race serves every lead."""
        patterns, races, answers = self._wrong_shares.shape
        levels = (np.arange(races) + 0.5) / races
        places = [np.searchsorted(row[:-1], levels) for row in self._chance_of_rate.cumsum(axis=1)]
        rate, blank = self._rates[places].ravel(), malformed.repeat(races)
        bounds = self._wrong_shares.reshape(-1, answers).cumsum(axis=1)[:, :-1]
        counts = np.zeros((len(rate), answers + 1), np.int16)
        first, second, widest = np.zeros((3, len(rate)), np.int16)
        leads, lengths = np.array(self._leads)[:, None], np.zeros((len(self._leads), len(rate)))
        running = np.arange(len(rate))
        for taken in range(self._samples_per_lead * self._leads[-1]):
            running = running[widest[running] < self._leads[-1]]
            lengths[:, running] += (widest[running] < leads) & (taken < self._samples_per_lead * leads)
            cast = running[self._rng.random(len(running)) >= blank[running]]
            rival = 1 + (self._rng.random((len(cast), 1)) > bounds[cast]).sum(axis=1)
            answer = rival * (self._rng.random(len(cast)) < rate[cast])
            counts[cast, answer] += 1
            votes = counts[cast, answer]
            second[cast] = np.where(votes > first[cast], second[cast], np.maximum(second[cast], votes))
            first[cast] = np.maximum(first[cast], votes)
            widest[cast] = np.maximum(widest[cast], first[cast] - second[cast])
        return np.asarray(lengths.reshape(len(leads), patterns, races).mean(axis=2))
