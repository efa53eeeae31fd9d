"""Regret, coverage and verdicts on simulated jobs with branches, through `measure` and `plan`.

python -m benchmarks.width.simulated --seeds 30 --first-seed 7000
"""

import argparse
import json
import math
import tempfile
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from random import Random

import numpy as np

import handofftax
from handofftax.advice.candidates import NEGLIGIBLE_GAIN
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.world import NoteLength, Sizes, World
from handofftax.theory.curves import Flat, Knee, Linear

FAMILIES = ("clean", "lossy merge", "dependent", "rough")
SHAPES = ((2, 6), (2, 24), (3, 4), (3, 16), (4, 6), (4, 10), (6, 3), (6, 8), (8, 5))
STEP_TOKENS = 400
NOTE_TOKENS = 300


@dataclass(frozen=True)
class Job:
    world: World
    width: int
    length: int

    @property
    def depth(self):
        return self.width * self.length + 1

    def success(self, chunk, branches, sizes, result_tokens):
        """The true chance that every step is right. A `chunk` of None never hands off."""
        world = self.world
        if not branches:
            return world.success(self.depth, chunk or self.depth, NOTE_TOKENS, sizes)
        step = np.arange(1, self.depth)
        handoffs, before = np.divmod((step - 1) % self.length, chunk or self.length)
        load = sizes.base + sizes.step * (before + 1) + sizes.note * (handoffs > 0)
        where = {"step": step, "position": before + 1, "generation": handoffs + 1, "note_tokens": NOTE_TOKENS}
        first, later = (world.step_loss(load, chunk=carried, **where) for carried in (0, chunk or 0))
        total = np.where(handoffs > 0, later, first).sum() + world.dependence * (self.depth - 1 - self.length)
        merge_load = sizes.base + sizes.step + self.width * result_tokens
        total += world.step_loss(
            merge_load, step=self.depth, position=1, generation=0, chunk=0, note_tokens=0
        )
        total += world.merge_loss * self.width
        return float((1 + world.difficulty_variance * total) ** (-1 / world.difficulty_variance))


def job_of(family, seed):
    """The curve is scaled so that one agent loses from 0.15 to 3 nats, which is 86% to 12% of success."""
    rng = Random(f"{family}/{seed}")

    def between(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    width, length = rng.choice(SHAPES)
    depth, lost = width * length + 1, between(0.15, 3)
    level, top = lost * rng.uniform(0.05, 0.5) / depth, STEP_TOKENS * depth
    rise, knee = lost - level * depth, rng.uniform(0.1, 0.7) * top
    linear = Linear(level, 2 * rise / depth / top)
    bent = Knee(level, knee, 2 * rise * STEP_TOKENS / (top - knee) ** 2)
    curve = rng.choice([Flat(min(lost, 0.6) / depth), linear, linear, bent, bent])
    world = World(curve, (NoteLength(NOTE_TOKENS, 200, between(0.01, 0.3)),))
    if family in ("lossy merge", "rough"):
        world = replace(world, merge_loss=between(0.03, 1.2) / width)
    if family in ("dependent", "rough"):
        world = replace(world, dependence=between(0.03, 1.5) / (depth - 1 - length))
    if family == "rough":
        trouble = rng.choice([{"cascade": 0.3}, {"drift": 0.4 / depth**2}, {"easy_steps": 3}, {"decay": 0.5}])
        world = replace(world, difficulty_variance=rng.choice([0.3, 1.0]), **trouble)
    return Job(world, width, length)


def outcome(job, seed, budget="10M"):
    WORLDS["benchmark"] = job.world
    try:
        with tempfile.TemporaryDirectory() as folder:
            shape = {"width": job.width, "length": job.length}
            handofftax.measure(
                "branches", model="sim/benchmark", set=shape, seed=seed, budget=budget, study=folder
            )
            plan = handofftax.plan(folder)
    finally:
        del WORLDS["benchmark"]
    profile = plan.profile
    sizes = Sizes(profile.base_tokens, profile.step_tokens, profile.handoffs[0].added_tokens)

    def truth(chunk, branches):
        return job.success(chunk, branches, sizes, profile.branches.result_tokens)

    def of(option):
        return truth(option.policy.chunk, option.policy.branches)

    def covers(option):
        return option.success.low <= of(option) <= option.success.high

    every = [(chunk, False) for chunk in range(1, job.depth + 1)]
    best = max(truth(*design) for design in every + [(chunk, True) for chunk in range(1, job.length + 1)])
    regret, single = best - of(plan.choice), of(plan.single)
    # `chain` claims that the split which the answer names as ahead beats one agent.
    named = plan.branches.option if plan.branches.gain.value > plan.gain.value else plan.best_chain
    is_false = {"chain": of(named) <= single, "single": best - single > NEGLIGIBLE_GAIN, "undecided": False}
    return {
        "regret": 100 * regret,
        "choice covered": covers(plan.choice),
        "branches covered": covers(plan.branches.option),
        "verdict given": plan.verdict != "undecided",
        "false verdict": is_false[plan.verdict],
        "bound given": plan.regret is not None,
        "bound held": plan.regret and regret <= plan.regret.high + 0.0005,
        "chose branches": bool(plan.policy.branches),
        "tokens": plan.spent.tokens,
    }


def table(outcomes):
    columns = [name for name in next(iter(outcomes.values()))[0] if name not in ("regret", "tokens")]
    lines = ["| Jobs | Runs | Regret | " + " | ".join(map(str.capitalize, columns)) + " |"]
    lines.append("|---" * (len(columns) + 3) + "|")
    for family, own in {**outcomes, "all": list(chain(*outcomes.values()))}.items():
        shares = [np.mean([each[name] for each in own if each[name] is not None]) for name in columns]
        cells = [family.capitalize(), len(own), f"{np.mean([each['regret'] for each in own]):.2f}"]
        lines.append("| " + " | ".join(map(str, [*cells, *(f"{share:.0%}" for share in shares)])) + " |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=7000)
    parser.add_argument(
        "--results", type=Path, help="a file that keeps each outcome, so that a run can resume"
    )
    options = parser.parse_args()
    kept = options.results.read_text().splitlines() if options.results and options.results.exists() else []
    known = {tuple(key): value for key, value in map(json.loads, kept)}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for key in ((family, seed) for seed in seeds for family in FAMILIES if (family, seed) not in known):
        known[key] = outcome(job_of(*key), key[1])
        if options.results:
            with options.results.open("a") as file:
                print(json.dumps([key, known[key]]), file=file)
    print(table({family: [known[family, seed] for seed in seeds] for family in FAMILIES}))


if __name__ == "__main__":
    main()
