"""Rules that were tried side by side on the same steps. The episode is the unit of every interval."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.inference.estimate.proportions import clustered_rate, paired_comparison
from handofftax.inference.probes import DRAWS, Family, Rule
from handofftax.inference.profile import Floats

PLAIN = "plain"
_NEARLY_ALWAYS = 1 - 1e-9


class Outcome(NamedTuple):
    """One rule on one step. Calls and tokens are those of one try."""

    failures: int
    calls: float
    prompt_tokens: float
    output_tokens: float
    tries: int = 1


@dataclass(frozen=True, slots=True)
class Problem:
    """A step that was probed."""

    episode: int
    load: int
    outcomes: Mapping[object, Outcome]
    events: frozenset[object] = frozenset()
    """What else happened, such as a verifier's rejection."""
    samples: tuple[tuple[bool, int | None], ...] = field(default=())
    """For each, whether it failed, and which of the step's answers it gave; None if it gave none."""


class Findings(NamedTuple):
    rules: list[Rule]
    estimates: dict[str, object]


class Tally:
    def __init__(self, problems: Sequence[Problem], seed: int) -> None:
        self.problems, self.rng = problems, np.random.default_rng(seed)
        self._episode = np.unique([problem.episode for problem in problems], return_inverse=True)[1]
        self._weights = self.rng.exponential(size=(DRAWS, self._episode.max() + 1))

    def by_episode(self, values: Iterable[float]) -> Floats:
        return np.asarray(np.bincount(self._episode, np.fromiter(values, float)), dtype=np.float64)

    def share(self, hits: Iterable[float], among: Iterable[float]) -> Estimate | None:
        """None when nothing was there to count."""
        counts, sizes = self.by_episode(hits), self.by_episode(among)
        return clustered_rate(counts, sizes).rate if sizes.any() else None

    def failed(self, label: object) -> Floats:
        """For each problem, the share of its tries that failed."""
        outcomes = (problem.outcomes[label] for problem in self.problems)
        return np.array([outcome.failures / outcome.tries for outcome in outcomes])

    def saving(self, label: object, against: object) -> Estimate:
        """How much less often one rule fails than another."""
        fewer = self.by_episode(self.failed(against) - self.failed(label))
        return paired_comparison(fewer, self.by_episode(1 for _ in self.problems)).gain

    def rule(self, label: object, family: Family, policy: Policy) -> Rule:
        """Draws come from a Bayesian bootstrap over episodes, with half a failure and half a success more."""
        outcomes = [problem.outcomes[label] for problem in self.problems]
        failure = self.share((each.failures for each in outcomes), (each.tries for each in outcomes))
        assert failure is not None
        own, plain = (self._weights @ self.by_episode(self.failed(name)) for name in (label, PLAIN))
        steps = self._weights @ self.by_episode(1 for _ in self.problems)
        tries = outcomes[0].tries
        wrong, right, rival = self.rng.gamma(0.5, size=(3, DRAWS)) / tries
        # One failure that both share keeps a ratio of small counts near 1.
        shared = self.rng.exponential(size=DRAWS) / tries
        kept = loss_ratio((own + shared + wrong) / (steps + 2), (plain + shared + rival) / (steps + 2))
        calls, prompt, output = np.mean([each[1:4] for each in outcomes], axis=0).tolist()
        return Rule(
            family=family,
            policy=policy,
            failure=failure,
            calls=calls,
            prompt_tokens=prompt,
            output_tokens=output,
            draws=short((own + wrong) / (steps + wrong + right)),
            loss_kept=short(np.ones(DRAWS) if label == PLAIN else kept),
        )


def loss_ratio(failure: Floats, plain: Floats) -> Floats:
    own, usual = (np.log1p(-np.clip(rates, 1e-300, _NEARLY_ALWAYS)) for rates in (failure, plain))
    return np.asarray(own / usual)


def short(draws: Floats) -> tuple[float, ...]:
    return tuple(float(f"{draw:.5g}") for draw in draws.tolist())
