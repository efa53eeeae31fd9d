"""Whether the intervals of scores cover, and how many runs a score saves over pass and fail."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from msgspec.structs import replace

from benchmarks.tune.agents import Shaped, loads_under
from benchmarks.tune.claims import ONE_RIVAL
from benchmarks.tune.loop import Tuning, covers, named, paired
from handofftax.advice.scores import ScoreRange
from handofftax.routes.agent.estimate.posterior import fit
from handofftax.routes.agent.search import Search

UNIT = ScoreRange(0, 1)


@dataclass(frozen=True)
class Graded(Shaped):
    score: Callable
    """Of a case's ease from 0 to 1, a policy's harm from about 0 to 1, and a generator. It takes arrays."""

    def scores(self, cases, policy, rng):
        loads, handoffs = loads_under(policy)
        return self.score(cases, 0.08 * handoffs + (max(loads) / 10_000) ** 2, rng)

    def grade(self, case, policy, rng):
        return {"score": float(self.scores(np.array([case]), policy, rng)[0])}

    @cache  # noqa: B019
    def truth(self, policy):
        return float(self.scores(np.linspace(0, 1, 100_000), policy, np.random.default_rng(0)).mean())


def rubric(ease, harm, rng):
    """Five criteria, each met or not."""
    return rng.binomial(5, np.clip(0.55 + 0.4 * ease - 0.25 * harm, 0, 1)) / 5


def _noise(like, size, rng):
    return rng.normal(0, size, like.shape)


AGENTS = {
    "rubric": Graded(rubric),
    "skewed low": Graded(lambda ease, harm, rng: rng.beta(0.1 + 0.4 * ease, 2 + 3 * harm)),
    "skewed high": Graded(lambda ease, harm, rng: rng.beta(3 + 6 * ease, 0.15 + 0.5 * harm)),
    "by the case": Graded(lambda ease, harm, rng: 0.2 + 0.7 * ease - 0.1 * harm + _noise(ease, 0.01, rng)),
    "nearly constant": Graded(lambda ease, harm, rng: 0.9 - 0.01 * harm + _noise(ease, 0.003, rng)),
    "rare zeros": Graded(lambda ease, harm, rng: 0.95 * (rng.random(ease.shape) > 0.06 * harm)),
}


def covered(agent, total, seed, policies=()):
    """Whether intervals hold the truth: the choice's, its best rival's gain, and the share of all."""
    known, tried, choice = Tuning(agent, Search(objective="score", policies=policies), seed, cases=60).to(
        total
    )
    truth = np.array([agent.truth(policy) for policy in known.posterior.policies])
    rival = known.candidates.best(tried & (np.arange(len(tried)) != known.baseline))
    each = covers(known.posterior.rate, truth)
    return each[choice], covers(known.gain, truth - truth[known.baseline])[rival], each[tried].mean()


def coverage(seeds, runs, names):
    totals = runs or (16, 60, 200)
    print("95% intervals that cover: the choice's score, the best rival's gain, and every policy's score")
    print(f"{'':28}" + "".join(f"{total:13} runs" for total in totals))
    for kind, policies in (("one rival", ONE_RIVAL), ("search", ())):
        for name, agent in named(AGENTS, names).items():
            rows = [np.mean([covered(agent, n, seed, policies) for seed in seeds], axis=0) for n in totals]
            print(
                f"{name:17}{kind:11}" + "".join(f"{share:6.0%}" for row in rows for share in row), flush=True
            )


def runs_to_tell(agent, seeds, passes=None):
    """Until the better of two is called better with 95% probability, four times in five."""
    better, worse = sorted(ONE_RIVAL, key=agent.truth, reverse=True)
    for cases in np.unique(np.geomspace(6, 6000, 38).astype(int)):
        called = 0
        for seed in seeds:
            results = paired(agent, [*ONE_RIVAL], cases, seed)
            if passes:
                results = [
                    replace(r, outcome=replace(r.outcome, success=passes(r.outcome.score))) for r in results
                ]
            fitted = fit(results, [], scores=None if passes else UNIT)
            called += (fitted.of(better) > fitted.of(worse)).mean() >= 0.95
        if called >= 0.8 * len(seeds):
            return 2 * int(cases)
    return None


def runs_saved(seeds, runs, names):
    print(f"{'Runs to tell two apart':24}{'gap':>6}{'score':>8}{'top half':>10}{'top tenth':>10}")
    for name, agent in named(AGENTS, names or ("rubric", "skewed high", "by the case")).items():
        pooled = np.concatenate(
            [agent.scores(np.linspace(0, 1, 9999), p, np.random.default_rng(0)) for p in ONE_RIVAL]
        )
        marks = [lambda score, mark=mark: bool(score >= mark) for mark in np.quantile(pooled, [0.5, 0.9])]
        needed = [runs_to_tell(agent, seeds, passes) for passes in (None, *marks)]
        gap = abs(agent.truth(ONE_RIVAL[0]) - agent.truth(ONE_RIVAL[1]))
        print(f"{name:24}{gap:6.3f}{needed[0]:8}{needed[1]!s:>10}{needed[2]!s:>10}", flush=True)
