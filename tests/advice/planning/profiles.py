"""Profiles to plan on, and step-by-step sums that share no code with the planner."""

import math
from dataclasses import replace

import numpy as np

from handofftax.advice.profile import CurveDraws, HandoffCost, Profile, WholeRuns
from handofftax.advice.profile_file import parse_profile

RUNNING_EXAMPLE = {
    "curve": {"kind": "linear", "g0": 0.002, "slope": 5e-6},
    "base_tokens": 1000,
    "step_tokens": 400,
    "handoffs": [{"note_tokens": 300, "tax": 0.02}],
}
FLAT = {"kind": "flat", "g0": 0.01}


def typed(**changes):
    return parse_profile(RUNNING_EXAMPLE | changes).profile


def measured(slope=(5e-6, 5e-7), tax=(0.02, 0.004), g0=0.002, draws=400, notes=(300,), **fields):
    """Draws around the running example. `slope` and `tax` are each a mean and a standard deviation."""
    rng = np.random.default_rng(0)
    knots = np.geomspace(1, 1e9, 30) - 1
    handoffs = tuple(
        HandoffCost(
            note_tokens=size, note_tokens_produced=0.6 * size, added_tokens=size, tax=rng.normal(*tax, draws)
        )
        for size in notes
    )
    defaults = {
        "curve": CurveDraws(knots, g0 + np.abs(rng.normal(*slope, (draws, 1))) * knots),
        "base_tokens": 1000.0,
        "step_tokens": 400.0,
        "handoffs": handoffs,
        "difficulty_variance": np.zeros(draws),
        "output_tokens": 40.0,
        "measured_loads": (1400.0, 25_000.0),
        "method": "posterior",
    }
    return Profile(**defaults | fields)


def run_whole(profile, depth):
    """The same, with two whole runs of every chunk size that agree with it. One of each pair failed."""
    agents = np.repeat(depth / np.arange(1.0, depth + 1), 2)
    episode, same = np.arange(len(agents)) % 2.0, CurveDraws(np.array([1.0, depth]), np.zeros((1, 2)))
    runs = WholeRuns(
        depth=depth,
        episode=episode,
        steps=np.full(len(agents), float(depth)),
        agents=agents,
        failures=episode,
        on_steps=same,
        on_success=same,
    )
    return replace(profile, whole_runs=runs)


def walk(profile, depth, chunk, handoff=None, draw=0):
    """Success and step accuracy of one draw, a step at a time."""
    losses = []
    for step in range(depth):
        agent, position = divmod(step, chunk)
        load = (
            profile.base_tokens
            + profile.step_tokens * (position + 1)
            + (handoff.added_tokens if agent else 0)
        )
        loss = np.atleast_2d(profile.curve(np.array([load])))[draw, 0]
        losses.append(loss + (handoff.tax[draw] if agent and not position else 0))
    return math.exp(-sum(losses)), sum(math.exp(-loss) for loss in losses) / depth
