"""How often "within the margin, with 95% probability" is false, and how soon it is made where it is true."""

from dataclasses import dataclass

import numpy as np

from benchmarks.tune.agents import AGENTS, Shaped
from benchmarks.tune.loop import Tuning, named
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.routes.agent.search import Search

MARGIN = 5
ONE_RIVAL = (ONE_AGENT, Policy(compact_at_tokens=4000))


@dataclass(frozen=True)
class Lossy(Shaped):
    """One agent succeeds at `rate`, and every policy that hands off loses `loss`, which no curve gives."""

    rate: float
    loss: float
    by_case: float = 0.0
    """The share of runs whose luck is their case's."""

    def truth(self, policy):
        return self.rate - self.loss * policy.hands_off

    def grade(self, case, policy, rng):
        luck = case if rng.random() < self.by_case else rng.random()
        return {"success": bool(luck < self.truth(policy))}


# A loss just past the margin is the hardest: the claim is false, and looks as true as a false one can.
FALSE = {
    "100% to 88%": Lossy(1.0, 0.12),
    "100% to 94.9%": Lossy(1.0, 0.051),
    "90% to 84.9%": Lossy(0.9, 0.051, by_case=0.8),
    "50% to 44.9%": Lossy(0.5, 0.051, by_case=0.5),
    "5.1% to 0%": Lossy(0.051, 0.051),
}
TRUE = {"100%": Lossy(1.0, 0), "90%": Lossy(0.9, 0, by_case=0.8), "50%": Lossy(0.5, 0, by_case=0.8)}


def claimed(agent, total, seed, policies=()):
    known, _, choice = Tuning(agent, Search(margin=MARGIN, policies=policies), seed).to(total)
    return choice != known.baseline


def false_claims(seeds, runs, names):
    totals = runs or (12, 18, 30, 60, 120, 200, 400)
    print(f"False claims of {len(seeds)}, with a margin of {MARGIN} points")
    print(f"{'':34}" + "".join(f"{total:6}" for total in totals))
    for kind, policies in (("one rival", ONE_RIVAL), ("search", ())):
        for name, agent in named(FALSE, names).items():
            counts = [sum(claimed(agent, total, seed, policies) for seed in seeds) for total in totals]
            print(f"{name:18}{kind:16}" + "".join(f"{count:6}" for count in counts), flush=True)


def as_told(agent, seed, first=40):
    """The runs that are said to be needed after the `first`, and whether the claim is then made."""
    tuning = Tuning(agent, Search(margin=MARGIN), seed, cases=1000)
    known, tried, _ = tuning.to(first)
    contender = known.contender(MARGIN, tried)
    if contender is None:
        return np.nan, np.nan
    needed = known.runs_needed(MARGIN, contender)
    known, _, choice = tuning.to(needed)
    return needed, choice != known.baseline


def savings(seeds, runs, names):
    print("Where handoffs lose nothing: the runs said to be needed after 40, and the claims then made")
    for name, agent in named(TRUE, names).items():
        needed, made = np.array([as_told(agent, seed) for seed in seeds], dtype=float).T
        told = np.isfinite(needed).sum()
        print(f"{name:16}median {np.nanmedian(needed):6.0f}{np.nansum(made):6.0f} of {told}", flush=True)
    today = Policy(compact_at_tokens=17_000)
    print(f"Against compacting at 17,000 tokens, with a margin of {MARGIN} points")
    print(f"{'agent':16}{'runs':>6}{'switched':>10}{'saved':>10}{'too bad':>10}")
    for total in runs or (400,):
        for name, agent in named(AGENTS, names or ("flat", "mild", "mixed cases", "recovers")).items():
            ends = [Tuning(agent, Search(baseline=today, margin=MARGIN), seed).to(total) for seed in seeds]
            choices = [known.posterior.policies[choice] for known, _, choice in ends]
            success, tokens = np.array([(agent.truth(c), agent.tokens(c)) for c in choices]).T
            rate, bill = agent.truth(today), agent.tokens(today)
            shares = (
                [choice != today for choice in choices],
                1 - tokens / bill,
                success < rate - MARGIN / 100,
            )
            print(f"{name:16}{total:6}" + "".join(f"{np.mean(share):10.0%}" for share in shares), flush=True)
