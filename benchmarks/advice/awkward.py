"""Jobs written to trouble the method. Several are of kinds that the rough generator lacks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.advice.rough import RoughJob, heavy, linear
from handofftax.advice.profile import Floats, Ints

_EPISODES = 40


def _job(name: str, sizes: ArrayLike, curve: tuple[float, ...], tax: float, **more: Any) -> RoughJob:
    sizes = np.asarray(sizes, dtype=float)
    every = np.tile(sizes, (_EPISODES, 1)) if sizes.ndim == 1 else sizes
    return RoughJob(name=name, sizes=every, curve=linear(*curve), tax=tax, **more)


def _by_episode(*values: float) -> Floats:
    return np.resize(values, _EPISODES)[:, None]


def _facts(name: str, sizes: ArrayLike, needs: Ints, keep: float = 0.85, slope: float = 3e-6) -> RoughJob:
    return _job(name, sizes, (0.001, slope), 0.005, keep=keep, needs=needs.clip(-1))


def _awkward() -> list[RoughJob]:
    step, long, equal = np.arange(60), np.arange(120), np.full(60, 150)
    chance = np.random.default_rng(2).random((_EPISODES, 60))
    earlier = np.random.default_rng(3).integers(np.maximum(step, 1), size=chance.shape)
    large = np.random.default_rng(1).random(chance.shape) < 0.1
    lumpy, eighth = np.where(large, 1500, 80), step % 8 == 7
    to_go = _by_episode(15, 30, 60, 100) - long[:100]
    mixed = 200 * (long < _by_episode(10, 15, 20, 80, 120))
    return [
        _facts("facts-midway", equal, np.where((step >= 30) & (step < 33), step - 30, -1)),
        _facts("facts-anywhere", equal, np.where(chance < 0.07, earlier, -1)),
        _facts("facts-far-back", equal, np.where(chance < 0.1, step - 30, -1)),
        _facts("facts-any-length", 150 * (to_go > 0), (2 - to_go).astype(int), slope=2e-6),
        _facts("large-need-recent", lumpy, np.where(large, step - 3, -1), keep=0.6, slope=2e-6),
        _facts("large-need-first", lumpy, np.where(large & (step > 0), 0, -1), keep=0.9, slope=2e-6),
        _job("steep-tax", heavy(_EPISODES, 60) // 15, (0.001, 3e-6), 0.03, tax_growth=1.5),
        _job("deep", np.full(300, 40), (0.0003, 4e-7), 0.02),
        _job("deep-uneven", heavy(30, 300) // 60 + 10, (0.0003, 3e-7), 0.02, window=12_000),
        _job("growing", 50 + 6 * step, (0.002,), 0.02, own=4e-4 * step),
        _job("shrinking", 420 - 6 * step, (0.002, 2e-6, 4000), 0.04),
        _job("huge-first", np.where(step == 0, 6000, 100), (0.001, 1.5e-6), 0.03),
        _job("long-are-hard", mixed, (0.001,), 0.03, own=_by_episode(0, 0, 0, 0.006, 0.006)),
        _job("short-are-hard", mixed, (0.001, 1.2e-6), 0.02, own=_by_episode(0.04, 0.03, 0.03, 0, 0)),
        _job("late-large-hard", np.where(step >= 50, 900, 100), (0.001,), 0.02, own=0.05 * (step >= 50)),
        _job("periodic", np.where(eighth, 1200, 60), (0.001, 2e-6, 5000), 0.03, own=0.04 * eighth),
    ]


AWKWARD = _awkward()
