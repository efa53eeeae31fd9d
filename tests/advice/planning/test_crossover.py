import numpy as np
import pytest

from handofftax.advice.goal import Goal
from handofftax.advice.planning import success as forecast
from handofftax.advice.planning.joint import make_plan
from handofftax.advice.planning.what_if import what_if
from tests.advice.planning.profiles import FLAT, measured, typed, walk

SATURATING = {
    "curve": {"kind": "saturating", "g0": 0.02, "g_max": 0.2, "scale": 10},
    "base_tokens": 0,
    "step_tokens": 1,
    "handoffs": [{"note_tokens": 0, "tax": 0.204}],
}
PILOT = {"curve": {"kind": "knee", "g0": 0.0667, "knee": 26_700, "slope": 7.77e-6}, "base_tokens": 107}


def crossover(profile, chunks=None, **goal):
    found = make_plan(profile, Goal(depth=10, chunks=chunks, **goal)).crossover
    return found and found.value


@pytest.mark.parametrize(
    ("changes", "tax", "chunk", "depth"),
    [
        ({}, 0.02, 1, 22),
        ({}, 0.05, 1, 52),
        ({"curve": {"kind": "linear", "g0": 0.002, "slope": 5e-9}}, 0.25, 1, 250_002),
        (SATURATING, 0.204, 1, None),
        (SATURATING, 0.204, 2, 26),
        (SATURATING, 0.204, 3, 15),
        (SATURATING, 0.204, 5, 9),
        (PILOT, 0.02, 1, 103),
        (PILOT | {"step_tokens": 2000}, 0.05, 1, 26),
    ],
)
def test_the_papers_crossovers(changes, tax, chunk, depth):
    assert crossover(what_if(typed(**changes), tax=tax), (chunk,)) == depth


@pytest.mark.parametrize("objective", ["success", "step-accuracy"])
@pytest.mark.parametrize("changes", [{}, SATURATING, PILOT | {"step_tokens": 1000}])
def test_over_every_chunk_it_is_the_first_depth_that_any_wins(changes, objective):
    profile, part = typed(**changes), ["success", "step-accuracy"].index(objective)

    def wins(depth):
        rates = [walk(profile, depth, chunk, profile.handoffs[0])[part] for chunk in range(1, depth + 1)]
        return max(rates) > rates[-1]

    assert crossover(profile, objective=objective) == next(filter(wins, range(2, 60)))


def test_on_a_flat_curve_only_the_window_or_the_price_makes_a_chain_win():
    assert crossover(typed(curve=FLAT)) is None
    assert crossover(typed(curve=FLAT, window=50_000)) == 123
    assert crossover(typed(curve=FLAT), objective="cost-per-success") < 10


def test_the_interval_is_that_of_each_draws_own_crossover():
    profile = measured(slope=(1e-6, 2e-7), tax=(0.1, 0.02), draws=200)
    handoff, depths = profile.handoffs[0], np.arange(2, 90)
    wins = [
        forecast.loss(profile, depth, np.arange(1, depth + 1), handoff).argmin(axis=1) < depth - 1
        for depth in depths
    ]
    low, middle, high = np.quantile(depths[np.argmax(wins, axis=0)], [0.025, 0.5, 0.975])
    found = make_plan(profile, Goal(depth=50)).crossover
    assert (found.low, found.value, found.high) == pytest.approx((low, middle, high), abs=1)


def test_an_upper_end_is_unbounded_when_some_draws_never_cross():
    profile = measured()
    profile.curve.loss[:40] = 0.01
    found = make_plan(profile, Goal(depth=20)).crossover
    assert found.high is None and found.low <= found.value < 10


@pytest.mark.parametrize(
    ("changes", "depth", "name"),
    [
        ({}, 20, "rising"),
        ({}, 5, "shallow"),
        ({"curve": FLAT}, 20, "flat"),
        ({"curve": FLAT, "window": 5000}, 20, "window"),
        ({"step_tokens": 20_000}, 20, "steep"),
        (SATURATING | {"handoffs": [{"note_tokens": 0, "tax": 1.8}]}, 20, "costly"),
        ({"curve": {"kind": "points", "loads": [0, 20_000], "failure": [0.1, 0]}}, 20, "falling"),
    ],
)
def test_regimes(changes, depth, name):
    assert make_plan(typed(**changes), Goal(depth=depth)).regime.name == name


@pytest.mark.parametrize("depth", [5, 20, 400])
@pytest.mark.parametrize("name", ["tax", "step_tokens"])
def test_the_verdict_turns_at_each_break_even_value(depth, name):
    goal = Goal(depth=depth)
    value = getattr(make_plan(typed(), goal).regime, f"break_even_{name}")
    verdicts = {make_plan(what_if(typed(), **{name: value * nudge}), goal).verdict for nudge in (0.99, 1.01)}
    assert verdicts == {"chain", "single"}
