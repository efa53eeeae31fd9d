"""The schedule and the fit that `tune` uses, without the study. It always runs a pilot."""

import numpy as np

from handofftax.advice.choose import pick
from handofftax.routes.agent import tuner
from handofftax.routes.agent.assessment import Assessment
from handofftax.routes.agent.estimate.costs import AgentPrices
from handofftax.routes.agent.estimate.runs import AgentRun, ObservedRun
from handofftax.routes.agent.forecast import forecast_of
from handofftax.routes.agent.search import policies_to_try
from handofftax.routes.agent.store import TuningSetup

CASES = 200


class Tuning:
    def __init__(self, agent, search, seed, cases=CASES):
        self.agent, self.search, self.seed = agent, search, seed
        self.rng = np.random.default_rng([seed, 1])
        self.pool, self.order, self.runs = agent.cases(cases, self.rng), list(range(cases)), []

    def to(self, total):
        """Carries on to so many runs in all. Gives the assessment, the policies that ran, and the choice."""
        search, runs, free = self.search, self.runs, AgentPrices()
        if not runs:
            self._play(tuner.pilot(search, self.order, total))
        while left := total - len(runs):
            policies = policies_to_try(search, runs, total)
            self._play(
                tuner.next_round(
                    runs, search, policies, self.order, runs_left=left, tariff=free, seed=self.seed
                )
            )
        known = Assessment.of(search, runs, policies_to_try(search, runs), free, self.seed)
        ran = {run.slot.policy for run in runs}
        tried = np.array([policy in ran for policy in known.posterior.policies])
        setup = TuningSetup(
            agent="",
            command=False,
            folder="",
            cases=[],
            seed=self.seed,
            search=search,
            tariff=free,
            timeout=1,
            concurrency=1,
        )
        forecast = forecast_of(setup, runs)
        return known, tried, pick(forecast, forecast.goal)

    def _play(self, slots):
        cases, policies = self.pool[[slot.case for slot in slots]], [slot.policy for slot in slots]
        for slot, outcome in zip(slots, self.agent.outcomes(cases, policies, self.rng), strict=True):
            self.runs.append(AgentRun(round=0, place=len(self.runs), slot=slot, outcome=outcome))


def paired(agent, policies, cases, seed=0):
    """Every case under every policy, which is what the schedule does with two."""
    rng = np.random.default_rng(seed)
    numbers, assigned = np.repeat(np.arange(cases), len(policies)), policies * cases
    outcomes = agent.outcomes(agent.cases(cases, rng)[numbers], assigned, rng)
    return [ObservedRun(int(case), *rest) for case, *rest in zip(numbers, assigned, outcomes, strict=True)]


def named(agents, names):
    return {name: agent for name, agent in agents.items() if not names or name in names}


def covers(draws, truth):
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return (low <= truth) & (truth <= high)
