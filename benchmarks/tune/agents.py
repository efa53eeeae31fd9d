"""Simulated agents that show only whole-run outcomes, and whose true success under any policy is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from msgspec.structs import replace

from handofftax.integrations.policies import COMPACTING
from handofftax.routes.agent.estimate.runs import AgentOutcome

FIRST_LOAD, STEP_TOKENS = 600, 400
LEFT_BY_MASK = 0.25
POPULATION = 1000
_MOST_RECOVERIES = 16


@dataclass(frozen=True)
class Agent:
    curve: Callable
    tax: float
    """In nats, for a note of 300 tokens."""
    note_exponent: float = 0.0
    mask_tax: float = 1.0
    """Relative to a note's."""
    depth_spread: float = 0.0
    difficulty_variance: float = 0.3
    unsolvable: float = 0.0
    recovery: float = 0.0
    """The chance that an error is put right, at the cost of three steps."""
    flails: bool = False
    """A failed run drags on to twice its length. Otherwise it stops at its error."""
    steps_per_handoff: int = 0

    def cases(self, count, rng):
        return rng.choice(self.population(), count)

    @cache  # noqa: B019
    def population(self):
        """Each case's difficulty and depth."""
        rng, count = np.random.default_rng(0), POPULATION
        difficulty = rng.gamma(1 / self.difficulty_variance, self.difficulty_variance, count)
        difficulty[rng.random(count) < self.unsolvable] = 1e3
        # Hard cases are long ones too.
        length = self.depth_spread * (0.5 * np.clip(difficulty - 1, -1, 1) + rng.standard_normal(count))
        return np.column_stack([difficulty, np.clip(np.rint(50 * np.exp(length)), 5, 130)])

    def play(self, cases, policies, rng):
        """Success, steps, handoffs, prompt tokens and the matrix of loads, for each case under its policy."""
        difficulty, left = cases[:, 0], cases[:, 1].copy()
        threshold = np.array([policy.compact_at_tokens or np.inf for policy in policies])
        note = np.array([policy.note_tokens for policy in policies])
        masks = np.array([policy.handoff == "mask" for policy in policies])
        tax = self._tax(masks, note)
        load, alive = np.full(len(cases), FIRST_LOAD - STEP_TOKENS, float), np.ones(len(cases), bool)
        handoffs, tokens, loads = np.zeros(len(cases)), np.zeros(len(cases)), []
        while (running := left > 0).any():
            fresh = running & (load + STEP_TOKENS > threshold)
            carried = np.where(masks, LEFT_BY_MASK * STEP_TOKENS * len(loads), note)
            tokens += fresh * ~masks * load
            load = np.where(fresh, FIRST_LOAD + carried, load) + STEP_TOKENS
            slips = (
                running
                & alive
                & (rng.random(len(cases)) > np.exp(-difficulty * (self.curve(load) + tax * fresh)))
            )
            fatal = slips & (rng.random(len(cases)) >= self.recovery)
            left += 3 * (slips & ~fatal) + self.steps_per_handoff * fresh - 1
            left = np.where(fatal, 2 * cases[:, 1] - len(loads) if self.flails else 0, left) * (
                len(loads) < 400
            )
            alive &= ~fatal
            handoffs += fresh
            tokens += load * running
            loads.append(load * running)
        return alive, handoffs, tokens, np.column_stack(loads)

    def outcomes(self, cases, policies, rng):
        alive, handoffs, _, loads = self.play(cases, policies, rng)
        return [
            AgentOutcome(
                success=bool(won),
                loads=tuple(row[row > 0].astype(int).tolist()),
                handoffs=int(count),
                applied=COMPACTING,
            )
            for won, count, row in zip(alive, handoffs, loads, strict=True)
        ]

    def tokens(self, policy):
        return float(self.play(self.population(), [policy], np.random.default_rng(0))[2].mean())

    def truth(self, policy):
        return float(self.chances(policy).mean())

    def chances(self, policy):
        """Of success, on each case of the population. No prompt makes a better note than another."""
        return self._chances(replace(policy, note_prompt=None))

    @cache  # noqa: B019
    def _chances(self, policy):
        """By recursion over steps and errors put right."""
        difficulty, depth = self.population().T
        chances = np.zeros((_MOST_RECOVERIES if self.recovery else 1, POPULATION))
        chances[0] = 1
        owed = depth + 3 * np.arange(len(chances))[:, None]
        load, success, step = FIRST_LOAD - STEP_TOKENS, 0.0, 0
        while chances.sum() > 1e-6:
            fresh = load + STEP_TOKENS > (policy.compact_at_tokens or np.inf)
            masks = policy.handoff == "mask"
            carried = LEFT_BY_MASK * STEP_TOKENS * step if masks else policy.note_tokens
            load = (FIRST_LOAD + carried if fresh else load) + STEP_TOKENS
            tax = self._tax(masks, policy.note_tokens)
            slipped = chances * -np.expm1(-difficulty * (self.curve(load) + tax * fresh))
            chances -= slipped
            chances[1:] += self.recovery * slipped[:-1]
            owed = owed + self.steps_per_handoff * fresh - 1
            success += (chances * (owed == 0)).sum(axis=0)
            chances[owed == 0] = 0
            step += 1
        return success

    def _tax(self, masks, note_tokens):
        return self.tax * np.where(
            masks, self.mask_tax, (300 / np.maximum(note_tokens, 30)) ** self.note_exponent
        )


@cache
def loads_under(policy, steps=24):
    loads, handoffs = [FIRST_LOAD], 0
    while len(loads) < steps:
        load = loads[-1] + STEP_TOKENS
        if load > (policy.compact_at_tokens or np.inf):
            carried = (
                LEFT_BY_MASK * STEP_TOKENS * len(loads) if policy.handoff == "mask" else policy.note_tokens
            )
            load, handoffs = FIRST_LOAD + round(carried) + STEP_TOKENS, handoffs + 1
        loads.append(load)
    return tuple(loads), handoffs


class Shaped:
    """Runs of one length, whose `grade` need not follow any curve. A case is a number from 0 to 1."""

    def cases(self, count, rng):
        return rng.random(count)

    def outcomes(self, cases, policies, rng):
        shapes = map(loads_under, policies)
        return [
            AgentOutcome(loads=loads, handoffs=handoffs, applied=COMPACTING, **self.grade(case, policy, rng))
            for case, policy, (loads, handoffs) in zip(cases, policies, shapes, strict=True)
        ]


def knee(floor, at, slope):
    return lambda load: floor + slope * np.maximum(load - at, 0)


AGENTS = {
    "flat": Agent(knee(0.01, 0, 0), 0.05),
    "mild": Agent(knee(0.002, 0, 5e-7), 0.02),
    "knee": Agent(knee(0.005, 8000, 1e-5), 0.05),
    "costly": Agent(knee(0.002, 0, 3e-6), 0.25),
    "cliff": Agent(knee(0.003, 2500, 6e-5), 0.02),
    "late knee": Agent(knee(0.003, 11_000, 4e-5), 0.25),
    "long notes pay": Agent(knee(0.003, 4000, 3e-6), 0.08, note_exponent=0.8, depth_spread=0.3),
    "mixed cases": Agent(
        knee(0.001, 6000, 2e-6), 0.03, depth_spread=0.4, difficulty_variance=1, unsolvable=0.25
    ),
    "recovers": Agent(
        knee(0.01, 5000, 8e-6),
        0.15,
        mask_tax=0.3,
        depth_spread=0.3,
        recovery=0.75,
        flails=True,
        steps_per_handoff=1,
    ),
}


def drawn_agent(seed):
    """One that nobody chose, so that neither `tune` nor a sweep's round numbers were fitted to it."""
    rng = np.random.default_rng([seed, 2])

    def between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    return Agent(
        knee(between(0.001, 0.01), between(1500, 15_000), between(3e-7, 6e-5) * (rng.random() > 0.15)),
        between(0.005, 0.3),
        note_exponent=max(0.0, rng.uniform(-0.8, 0.8)),
        depth_spread=rng.uniform(0, 0.5),
        difficulty_variance=between(0.1, 1.5),
    )
