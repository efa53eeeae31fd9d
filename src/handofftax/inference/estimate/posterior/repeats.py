"""How much a call tells when its step has been run before.

A short task file is gone through many times, and at temperature 0 a repeat may tell nothing new. Each
call is weighted by the design effect of its repeats, from how alike they are seen to be.
"""

import numpy as np

from handofftax.inference.observations import Columns
from handofftax.inference.profile import Floats, Ints


def repeat_weights(calls: Columns) -> Floats:
    """From 0 to 1, for scored calls. A step that was run once has weight 1."""
    same_step = _split(calls.episode, calls.step)
    if len(calls) == 0 or same_step.max() == len(calls) - 1:
        return np.ones(len(calls))
    later = calls.generation > 0
    setting = _split(_split(calls.position, calls.chunk * later), calls.note_tokens * later)
    rate = (np.bincount(setting, calls.failed) + calls.failed.mean()) / (np.bincount(setting) + 1)
    residual = calls.failed - rate[setting]
    variance = float(np.mean(residual**2))
    if variance == 0:
        return np.ones(len(calls))

    # Each level holds the one before it. What an episode's calls share is the difficulty's to explain.
    levels = (_split(same_step, setting), same_step, _split(calls.episode, np.zeros_like(calls.episode)))
    sizes = [np.bincount(level)[level] for level in levels]
    pairs = np.diff([0, *(np.sum(size - 1) for size in sizes)])
    products = np.diff(
        [0, *(np.sum(np.bincount(level, residual) ** 2) - np.sum(residual**2) for level in levels)]
    )
    likeness = products / np.maximum(pairs, 1) / variance
    noise = np.sqrt(2 / np.maximum(pairs, 1))
    in_setting, across = np.clip(likeness - max(likeness[2], 0) - noise, 0, 1)[:2]
    return np.asarray(1 / (1 + (sizes[0] - 1) * in_setting + (sizes[1] - sizes[0]) * across))


def _split(first: Ints, second: Ints) -> Ints:
    return np.unique(first * (second.max(initial=0) + 1) + second, return_inverse=True)[1]
