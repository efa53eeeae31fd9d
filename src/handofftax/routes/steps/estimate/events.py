"""Passes and failures as the events and exposure of a Poisson process, to which a gamma is conjugate.

A call of loss x passes with chance exp(-x): no event, and an exposure of 1. It fails with chance
1 - exp(-x), which is close to a multiple of x^events·exp(-x·exposure) if the two agree in slope and
curvature somewhere near x. For a rare failure that is one event and half an exposure.
"""

import numpy as np

from handofftax.advice.profile import Floats, Ints

_LEAST_LOSS, _MOST_LOSS = 1e-4, 5.0
_MOST_RATE = 0.99


def as_events(failed: Ints, near: Floats) -> tuple[Floats, Floats]:
    """Return each call's events and exposure. `near` is its loss, to within a factor of two or three."""
    loss = np.clip(near, _LEAST_LOSS, _MOST_LOSS)
    slope = loss / np.expm1(loss)
    curvature = slope * (slope + loss - 1)
    return failed * (slope + curvature), np.where(failed, curvature / loss, 1.0)


def rough_rates(failed: Ints, setting: Ints, *others: Ints) -> Floats:
    """Return how often calls fail in the same setting, scaled by each other grouping's departure."""
    rate = ((np.bincount(setting, failed) + 2 * failed.mean()) / (np.bincount(setting) + 2.1))[setting]
    for group in others:
        usual = failed.mean() / 2 + 1e-9
        ratio = (np.bincount(group, failed) + usual) / (np.bincount(group, rate) + usual)
        rate = np.minimum(rate * ratio[group], np.maximum(rate, _MOST_RATE))
    return np.asarray(rate)


def rough_losses(failed: Ints, rate: Floats, episode: Ints) -> Floats:
    """Return the loss at a call's rough rate, scaled by how hard its episode was."""
    _, member = np.unique(episode, return_inverse=True)
    calls = np.bincount(member) + 3.0
    seen = (np.bincount(member, failed) + 3 * rate.mean()) / (calls + 0.1)
    usual = (np.bincount(member, rate) + 3 * rate.mean()) / (calls + 0.1)
    hardness = np.log1p(-seen) / np.minimum(np.log1p(-usual), -1e-12)
    return np.asarray(-np.log1p(-rate) * hardness[member])
