"""Which episodes serve calibration, and which are set aside for trials."""

from collections.abc import Callable, Sequence
from random import Random

from handofftax.tasks.base import Task

HELD_OUT_SHARE = 0.3
_FIRST_TRIAL_EPISODE = 10**9
_EPISODES_PER_TRIAL = 10**6


def _split(size: int, seed: int) -> tuple[list[int], list[int]]:
    order = Random(f"split/{seed}").sample(range(size), size)
    held_out = min(size - 1, max(1, round(size * HELD_OUT_SHARE)))
    return order[held_out:], order[:held_out]


def calibration_size(task: Task) -> int | None:
    return None if task.size is None else len(_split(task.size, 0)[0])


def calibration_episodes(task: Task, seed: int) -> Callable[[int], int]:
    """Return the function that maps a schedule's count of episodes to the task's index."""
    if (size := task.size) is None:
        return lambda number: number
    pool = _split(size, seed)[0]
    return lambda number: pool[number % len(pool)] + size * (number // len(pool))


def trial_episodes(task: Task, seed: int, trial: int) -> Sequence[int]:
    """Return episodes that calibration never sees. An endless task has new ones for every trial."""
    if task.size is not None:
        return _split(task.size, seed)[1]
    first = _FIRST_TRIAL_EPISODE + trial * _EPISODES_PER_TRIAL
    return range(first, first + _EPISODES_PER_TRIAL)
