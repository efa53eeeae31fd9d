"""Jobs drawn at random, far from the named worlds in scale and shape. Each seed gives another."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random

import numpy as np

from benchmarks.advice.cases import Case
from handofftax.models.simulator.world import Floats, NoteLength, Sizes, World

_NAMED_CHAIN_TOKENS = 50 * (200 + 5 * 400)


def varied(seed: int) -> Case:
    """The budget buys about as many episodes as it does in the named worlds."""
    rng = Random(f"varied/{seed}")

    def between(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    depth, step, base = round(between(10, 200)), round(between(30, 3000)), round(between(50, 8000))
    counts_steps = rng.random() < 0.25
    fresh = between(0.01, 0.3) if counts_steps else between(0.03, 1.0) / depth
    tax, note = fresh * between(0.3, 60 / (1 + 30 * fresh)), round(between(60, 500))
    shorter, longer = between(1.1, 4), between(0.3, 0.95)
    world = World(
        curve=_curve(rng, fresh, between(0.5, 100), base, step * depth),
        notes=(
            NoteLength(100, note // 2, tax * shorter),
            NoteLength(300, note, tax),
            NoteLength(900, note * 3, tax * longer),
        ),
        reset_tax=tax * between(0.5, 30),
        placement=rng.choice(["first", "first", "early", "even"]),
        difficulty_variance=rng.choice([0, 0.1, 0.3, 1]),
    )
    window = base + 3 * note + 200 + round(step * depth * rng.uniform(0.3, 0.9))
    return Case(
        "varied",
        world,
        depth,
        Sizes(base, step, note),
        note_tokens=rng.choice([(300,), (300,), (300, 100, 900), (300, 0)]),
        objective="step-accuracy" if counts_steps else "success",
        window=window if rng.random() < 0.2 else None,
        budget_scale=depth * (base + step * depth / 10) / _NAMED_CHAIN_TOKENS,
    )


def _curve(rng: Random, fresh: float, rise: float, base: float, span: float) -> Callable[[Floats], Floats]:
    """From `fresh`, up by as much as `rise` times that over one agent's run."""
    turn = rng.uniform(0.05, 0.8)
    shape = rng.choice(
        [
            lambda x: 0 * x,
            lambda x: x,
            lambda x: x**2,
            lambda x: np.maximum(x - turn, 0) / (1 - turn),
            lambda x: 1 - np.exp(-2 * x / turn),
            lambda x: 1 / (1 + np.exp(-40 * (x - turn))),
        ]
    )
    return lambda loads: np.minimum(fresh * (1 + rise * shape(np.maximum(loads - base, 0) / span)), 2.0)
