"""Random jobs of the kinds on which a forecast has been wrong and sure of itself. Each seed gives another."""

from __future__ import annotations

from functools import partial

import numpy as np

from benchmarks.advice.rough import RoughJob, linear


def repeatable(seed: int) -> RoughJob:
    """Draw a small file with a steep curve, tiny notes and repeatable replies. Its study is topped up."""
    rng = np.random.default_rng([seed, *b"repeatable"])
    episodes, depth, size = rng.integers(10, 50), rng.integers(12, 31), rng.integers(200, 800)
    return RoughJob(
        name="repeatable",
        sizes=np.full((episodes, depth), float(size)),
        curve=linear(rng.uniform(0.001, 0.004), rng.uniform(0.05, 0.3) / (depth * size)),
        tax=rng.choice([0, 0, 0.01, 0.03]),
        base=int(rng.integers(2, 200)),
        note=int(rng.integers(3, 30)),
        asked_note=300,
        repeatable=True,
        topped_up=True,
        budget_scale=rng.choice([0.15, 0.3, 1]),
    )


def around_large_steps(name: str, offset: int | None, seed: int) -> RoughJob:
    """Draw a job in which the step `offset` after each large one needs a fact from a few steps earlier.

    With no `offset`, the fact is in the large step itself, and is needed a few steps later.
    """
    rng = np.random.default_rng([seed, *name.encode()])
    step = np.arange(rng.integers(40, 70))
    large = rng.random((rng.integers(25, 60), len(step))) < rng.uniform(0.07, 0.14)
    back = rng.integers(1, 5)
    needs = np.where(np.roll(large, back if offset is None else offset, axis=1), step - back, -1)
    return RoughJob(
        name=name,
        sizes=np.where(large, float(rng.integers(1000, 2000)), 80.0),
        curve=linear(0.001, rng.uniform(1e-6, 3e-6)),
        tax=0.005,
        needs=needs.clip(-1),
        keep=rng.uniform(0.55, 0.9),
    )


_OFFSETS = {"before-large": -1, "at-large": 0, "after-large": 1, "from-large": None}
FAMILIES = {
    "repeatable": repeatable,
    **{name: partial(around_large_steps, name, offset) for name, offset in _OFFSETS.items()},
}
