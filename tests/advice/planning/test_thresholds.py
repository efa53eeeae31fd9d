import numpy as np
from pytest import approx

from handofftax import theory
from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import forecast_policy, make_plan
from handofftax.advice.planning.thresholds import averaged_over_steps, replayed, rules_by_tax
from handofftax.advice.profile import CurveDraws, HandoffCost, Profile, RecordedRuns
from handofftax.advice.recorded.restart import StatedTax
from handofftax.advice.recorded.savings import AgentRuns
from handofftax.core.policy import Policy
from handofftax.data.readers.runs import Runs


def recorded(runs, curve, tax, note=300, thresholds=()):
    loads = np.concatenate(runs).astype(float)
    job = RecordedRuns(loads=loads, depths=tuple(map(len, runs)), curve=curve, thresholds=thresholds)
    handoff = HandoffCost(note_tokens=note, note_tokens_produced=note, added_tokens=note, tax=np.array([tax]))
    sizes = {"base_tokens": 1000, "step_tokens": 400, "difficulty_variance": np.zeros(1)}
    return Profile(curve=curve, handoffs=(handoff,), recorded=job, **sizes), Goal(depth=job.depth)


def uneven_runs():
    rng = np.random.default_rng(0)
    return [
        np.cumsum([rng.integers(500, 3000), *rng.lognormal(6, 1.2, rng.integers(0, 60)).round()])
        for _ in range(40)
    ]


def test_a_history_that_was_compacted_is_joined_up_again():
    loads = np.array([1000.0, 1500, 2000, 1200, 1700, 800, 1300])
    runs = Runs.of(np.isin(range(7), [0, 5]), loads, compacted=np.arange(7) == 3)
    joined = AgentRuns("", runs, prices=None, stated=StatedTax()).uncompacted
    assert joined.loads.tolist() == [1000, 1500, 2000, 2500, 3000, 800, 1300]


def test_with_equal_steps_the_forecast_is_equation_5():
    linear, knots = theory.Linear(0.002, 5e-6), np.array([0.0, 50_000])
    # The first prompt is all base, so that a fresh agent's chunk of 5 is one step longer for the first agent.
    run = 1000 + 400 * np.arange(21)
    profile, goal = recorded([run], CurveDraws(knots, linear(knots)[None]), 0.02, note=0)
    loss = linear(1000.0) + theory.Chain(linear, 1000, 400, 0, 0.02).loss(20, 5)
    assert forecast_policy(
        profile, Policy(compact_at_tokens=3000, note_tokens=0), goal
    ).success.value == approx(np.exp(-loss))


def test_each_rule_holds_up_to_its_tax_and_no_further():
    knots = np.array([0.0, 3000, 200_000])
    curve = CurveDraws(knots, np.array([[0.002, 0.002, 0.2]]))
    sizes = (4000, 8000, 16_000, 32_000)
    profile, goal = recorded(uneven_runs(), curve, 0.0, thresholds=sizes)
    families = replayed(profile, goal), replayed(profile, goal, profile.handoffs[0])
    replays = {
        size: replay for each in families for size, replay in zip(each.thresholds, each.replays, strict=True)
    }
    rules = rules_by_tax(profile, replays, np.inf)
    assert [rule.compact_at_tokens for rule in rules] == [4000, 8000, 16_000, 32_000]
    for rule in rules:
        for tax, wins in ((0.85 * rule.max_tax, True), (1.2 * rule.max_tax, False)):
            plan = make_plan(*recorded(uneven_runs(), curve, tax, thresholds=sizes), brief=True)
            assert (plan.policy.compact_at_tokens == rule.compact_at_tokens) == wins


def test_a_run_that_meets_the_window_fails():
    profile, _ = recorded(
        [[1000, 2000], [1000, 2000], [1000, 9000]], CurveDraws(np.zeros(1), np.zeros((1, 1))), 0.0
    )
    assert make_plan(profile, Goal(depth=2, window=5000), brief=True).single.success.value == approx(2 / 3)


def test_uneven_steps_meet_a_cliff_that_their_mean_never_reaches():
    cliff = CurveDraws(np.array([0.0, 8000, 8001, 10**6]), np.array([[0.0, 0.0, 1.0, 1.0]]))
    growth = np.array([100.0] * 9 + [4100.0])
    averaged = averaged_over_steps(cliff, 1000, growth, np.random.default_rng(0))
    tenth = np.array([1000 + 10 * growth.mean()])
    # Past 8,000 after ten steps takes two large ones.
    assert cliff(tenth)[0, 0] == 0
    assert averaged(tenth)[0, 0] == approx(1 - 0.9**10 - 0.9**9, abs=0.04)
