"""Assignments played out on a known curve and tax, with no model and no study."""

from dataclasses import dataclass, fields

import numpy as np

from handofftax.core.policy import Assignment, Policy
from handofftax.study.observations import UNSCORED, Columns, Observations


@dataclass(frozen=True)
class Truth:
    g0: float = 0.02
    slope: float = 6e-6
    tax: float = 0.15
    lost_notes: float = 0.03
    variance: float = 0.0
    base: int = 200
    step: int = 400
    unscored: float = 0.1

    def loss(self, load):
        return self.g0 + self.slope * load


def paper_design(singles=40, pairs=80, depth=40, notes=(300,)):
    forks = [
        Assignment(episode=n, depth=17, policy=Policy(chunk=12, note_tokens=size), forked=True)
        for n in range(pairs)
        for size in notes
    ]
    alone = [Assignment(episode=n, depth=17 if n < pairs else depth) for n in range(pairs + singles)]
    return alone + forks


def play(assignments, truth, seed=0):
    """The tax is spread over the five steps after a note."""
    rng = np.random.default_rng(seed)
    episodes = 1 + max((each.episode for each in assignments), default=0)
    difficulty = (
        rng.gamma(1 / truth.variance, truth.variance, episodes) if truth.variance else np.ones(episodes)
    )
    unscored = (
        rng.random((episodes, 1 + max((each.depth for each in assignments), default=0))) < truth.unscored
    )
    steps, notes = [], []
    for run, each in enumerate(assignments):
        chunk, size = each.policy.chunk or each.depth, each.policy.note_tokens
        step = np.arange(chunk + 1 if each.forked else 1, each.depth + 1)
        generation, position = (step - 1) // chunk, (step - 1) % chunk + 1
        later = generation > 0
        load = truth.base + truth.step * position + later * size
        loss = truth.loss(load) + later * (position <= 5) * truth.tax / 5 / (1 - truth.unscored)
        failed = rng.random(len(step)) < -np.expm1(-loss * difficulty[each.episode])
        shared = {"episode": each.episode, "run": run, "forked": each.forked}
        columns = {"step": step, "position": position, "generation": generation, "chunk": later * chunk}
        columns |= {"note_tokens": later * size, "load": load, "output_tokens": 40}
        steps.append(shared | columns | {"failed": np.where(unscored[each.episode, step], UNSCORED, failed)})
        after = np.arange(chunk, each.depth, chunk) if size else np.arange(0)
        lost = rng.random(len(after)) < truth.lost_notes
        written = {"step": after, "note_tokens": size, "output_tokens": size, "failed": lost}
        notes.append(shared | written | {"load": truth.base + truth.step * chunk})
    return Observations(steps=_columns(steps), notes=_columns(notes))


def _columns(runs):
    blocks = []
    for run in runs:
        block = np.zeros((len(run["step"]), len(fields(Columns))), dtype=np.int64)
        for place, column in enumerate(fields(Columns)):
            block[:, place] = run.get(column.name, 0)
        blocks.append(block)
    return Columns.from_table(np.concatenate(blocks) if blocks else np.zeros(0, dtype=np.int64))
