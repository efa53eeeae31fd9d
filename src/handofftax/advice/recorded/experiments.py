"""What one compaction did to the work in experiments that really ran. docs/evidence.md names the sources."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from handofftax.advice.profile import Floats


class Effect(NamedTuple):
    """A mean, and its standard deviation or standard error."""

    mean: float
    spread: float


class Experiment(NamedTuple):
    name: str
    steps: Effect
    """The steps that one compaction added to a run."""
    nats: Effect
    """The success that it lost, net of whatever the shorter context won back."""


EXPERIMENTS = (
    Experiment("swe-agent gemini-2.5-flash", Effect(1.8, 3.0), Effect(-0.08, 0.05)),
    Experiment("swe-agent gemini-2.5-flash-thinking", Effect(-6.8, 3.6), Effect(0.27, 0.05)),
    Experiment("swe-agent qwen3-coder-480b", Effect(5.6, 1.0), Effect(0.0, 0.02)),
    Experiment("swe-agent qwen3-32b", Effect(-2.3, 2.6), Effect(0.05, 0.09)),
    Experiment("swe-agent qwen3-32b-thinking", Effect(7.7, 6.5), Effect(-0.43, 0.45)),
    Experiment("openhands gemini-2.5-flash", Effect(7.0, 0.9), Effect(-0.02, 0.02)),
    # The error of these steps was not published, so it is taken as a middling one.
    Experiment("mini-swe-agent qwen3.5-35b", Effect(2.5, 2.5), Effect(0.057, 0.025)),
)


def pooled(effects: Sequence[Effect]) -> Effect:
    """Return what to expect of one more agent, by DerSimonian and Laird's model of random effects."""
    means, errors = np.array(effects, dtype=float).T
    weights = errors**-2
    scatter = weights @ (means - np.average(means, weights=weights)) ** 2
    between = max((scatter - len(means) + 1) / (weights.sum() - weights @ weights / weights.sum()), 0.0)
    weights = 1 / (errors**2 + between)
    return Effect(float(np.average(means, weights=weights)), math.sqrt(between + 1 / weights.sum()))


ADDED_STEPS = pooled([each.steps for each in EXPERIMENTS])
SPOILED_SHARE = -math.expm1(-pooled([each.nats for each in EXPERIMENTS]).mean)
"""The share of compactions that are expected to spoil their run."""


def finished_saving(saving: ArrayLike, exposure: ArrayLike, spoiled_share: float = SPOILED_SHARE) -> Floats:
    """Return the saving on a finished job, which also pays for the runs that added compactions spoil.

    The risks of a run's compactions compound, so taking dozens of them away never saves more than the bill.
    """
    bill = np.maximum(1 - np.asarray(saving), 1e-9)
    return np.asarray(1 - bill * np.exp(np.clip(spoiled_share * np.asarray(exposure) / bill, -20, 20)))
