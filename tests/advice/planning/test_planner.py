import json
import math
from dataclasses import replace

import numpy as np
import pytest

from handofftax.advice.goal import Goal
from handofftax.advice.planning import success as forecast
from handofftax.advice.planning.joint import forecast_policy, make_plan
from handofftax.advice.planning.what_if import what_if
from handofftax.core import prices
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate
from handofftax.core.policy import ONE_AGENT, Policy
from tests.advice.planning.profiles import FLAT, measured, run_whole, typed, walk


def codes(plan):
    return {warning.code for warning in plan.warnings}


@pytest.mark.parametrize(("depth", "chain", "single"), [(20, 0.70999, 0.57121), (100, 0.16162, 2.04e-5)])
def test_the_papers_running_example(depth, chain, single):
    plan = make_plan(typed(), Goal(depth=depth))
    assert plan.verdict == "chain"
    assert plan.policy == Policy(chunk=5, compact_at_tokens=3300, note_tokens=300)
    assert plan.choice.success.value == pytest.approx(chain, abs=1e-5)
    assert plan.single.success.value == pytest.approx(single, rel=1e-3)
    assert plan.tax == Estimate(0.02, 0.02, 0.02)


def test_remainder_chunks_can_overturn_the_square_root_law():
    curve = {"kind": "linear", "g0": 0, "slope": 0.01}
    profile = typed(curve=curve, base_tokens=0, step_tokens=1, handoffs=[{"note_tokens": 0, "tax": 0.044}])
    plan = make_plan(profile, Goal(depth=4))
    assert [-math.log(option.success.value) for option in plan.options] == pytest.approx(
        [0.172, 0.104, 0.114, 0.1]
    )
    assert (plan.verdict, plan.choice.chunk, plan.policy) == ("single", 4, ONE_AGENT)


@pytest.mark.parametrize("objective", ["success", "step-accuracy", "cost-per-success"])
@pytest.mark.parametrize("seed", range(3))
def test_the_choice_is_the_best_of_every_design_walked_step_by_step(objective, seed):
    rng = np.random.default_rng(seed)
    curve = {"kind": "knee", "g0": 0.004, "knee": rng.uniform(0, 9000), "slope": rng.uniform(0, 2e-5)}
    taxes = np.sort(rng.uniform(0, 0.2, 3))[::-1].tolist()
    handoffs = [{"note_tokens": size, "tax": tax} for size, tax in zip((0, 100, 900), taxes, strict=True)]
    profile, depth = typed(curve=curve, handoffs=handoffs), int(rng.integers(2, 40))
    plan = make_plan(profile, Goal(depth=depth, objective=objective))
    by_size = {handoff.note_tokens: handoff for handoff in profile.handoffs}

    def worth(option):
        success, accuracy = walk(profile, depth, option.chunk, by_size[option.policy.note_tokens])
        assert (option.success.value, option.step_accuracy.value) == pytest.approx((success, accuracy))
        return {"success": success, "step-accuracy": accuracy}.get(objective, success / option.cost)

    assert len(plan.options) == 3 * (depth - 1) + 1
    assert worth(plan.choice) == pytest.approx(max(map(worth, plan.options)))
    assert plan.verdict == ("chain" if plan.choice.handoffs else "single")


def test_intervals_and_gain_come_from_the_draws():
    profile = measured(draws=60)
    plan = make_plan(profile, Goal(depth=12, chunks=(4,)))
    chain = np.array([walk(profile, 12, 4, profile.handoffs[0], draw)[0] for draw in range(60)])
    single = np.array([walk(profile, 12, 12, None, draw)[0] for draw in range(60)])
    for estimate, draws in ((plan.best_chain.success, chain), (plan.gain, chain - single)):
        expected = (draws.mean(), *np.quantile(draws, [0.025, 0.975]))
        assert (estimate.value, estimate.low, estimate.high) == pytest.approx(expected)
    assert plan.chain_probability == (chain > single).mean()


@pytest.mark.parametrize(
    ("slope", "tax", "verdict"),
    [
        ((5e-6, 5e-7), (0.02, 0.004), "chain"),
        ((0, 1e-8), (0.05, 0.01), "single"),
        ((0, 2e-6), (0.05, 0.03), "undecided"),
    ],
)
def test_verdicts(slope, tax, verdict):
    plan = make_plan(measured(slope, tax), Goal(depth=20), Spent(prompt_tokens=10**6))
    assert plan.verdict == verdict
    assert (plan.tokens_to_settle is not None) == (verdict == "undecided")


def test_a_borrowed_curve_gives_no_verdict_and_no_warning_decides_that():
    plan = make_plan(replace(measured(), borrowed=True), Goal(depth=20))
    assert (plan.verdict, plan.choice.chunk) == ("undecided", 5)
    warned = measured(caveats=(Caveat("borrowed", "From elsewhere."),))
    assert make_plan(warned, Goal(depth=20)).verdict == "chain"


def test_a_free_handoff_on_a_flat_curve_is_no_win_but_is_cheaper():
    plan = make_plan(typed(curve=FLAT, handoffs=[{"note_tokens": 0, "tax": 0}]), Goal(depth=50))
    assert (plan.verdict, plan.choice.chunk, plan.crossover) == ("single", 50, None)
    assert plan.cheaper.option.chunk == 1
    assert plan.cheaper.saving == pytest.approx(1 - 50 * 1400 / 560_000)


def test_no_worse_means_within_the_margin():
    profile = typed(curve=FLAT)
    assert make_plan(profile, Goal(depth=50)).cheaper is None
    cheaper = make_plan(profile, Goal(depth=50, margin=3)).cheaper
    assert (cheaper.option.chunk, cheaper.gain.value) == (17, pytest.approx(math.exp(-0.54) - math.exp(-0.5)))


def test_independent_records_may_be_reset_after_each():
    plan = make_plan(typed(handoffs=[]), Goal(depth=30, objective="step-accuracy", independent=True))
    assert (plan.verdict, plan.choice.chunk, plan.policy.handoff) == ("chain", 1, "reset")
    assert plan.choice.step_accuracy.value == pytest.approx(math.exp(-0.009))


def test_a_target_takes_the_cheapest_design_that_reaches_it():
    profile = typed(handoffs=[{"note_tokens": 300, "tax": 0.05}, {"note_tokens": 50, "tax": 0.07}])
    plan = make_plan(profile, Goal(depth=20, target=0.55, prices=prices.parse("3,15")))
    assert plan.choice == min(
        (o for o in plan.options if o.success.value >= 0.55), key=lambda option: option.usd
    )
    assert plan.target.reached and plan.choice != plan.best_chain
    missed = make_plan(profile, Goal(depth=20, target=0.99))
    assert (missed.target.reached, missed.choice, codes(missed)) == (
        False,
        missed.best_chain,
        {"target_missed"},
    )


@pytest.mark.parametrize("objective", ["success", "step-accuracy", "cost-per-success"])
def test_the_window_rules_out_larger_loads(objective):
    plan = make_plan(typed(curve=FLAT, window=8000), Goal(depth=40, objective=objective))
    assert (plan.verdict, plan.single.fits, plan.single.success.value) == ("chain", False, 0)
    assert plan.single.step_accuracy.value == pytest.approx(17 / 40 * math.exp(-0.01))
    assert max(option.peak_load for option in plan.options if option.handoffs) <= 8000
    assert plan.policy.compact_at_tokens <= 8000
    assert "after step 17" in plan.warnings[0].message


def test_a_window_that_nothing_fits_is_refused():
    with pytest.raises(BadInput, match="first step alone takes 1,400"):
        make_plan(typed(window=1200), Goal(depth=5))


def test_what_compacting_at_85_percent_would_lose():
    profile = typed(window=16_000)
    usual = make_plan(profile, Goal(depth=100)).usual
    assert (usual.option.policy.compact_at_tokens, usual.option.chunk) == (13_600, 30)
    # The first agent has no note to carry, and so takes one step more than the rest.
    loads = 400 * np.concatenate([np.arange(1, steps + 1) for steps in (31, 30, 30, 9)]) + 1000.0
    loss = profile.curve(loads + 300 * (np.arange(100) >= 31)).sum() + 3 * profile.handoffs[0].tax[0]
    assert usual.gain.value == pytest.approx(np.exp(-loss) - 0.16162, abs=1e-5)
    assert make_plan(typed(), Goal(depth=100)).usual is None


def test_loads_never_measured_are_named():
    assert codes(make_plan(measured(), Goal(depth=60))) == set()
    assert "one agent reaches 33,000" in make_plan(measured(), Goal(depth=80)).warnings[0].message
    points = {"kind": "points", "loads": [0, 5000], "failure": [0.01, 0.02]}
    assert [codes(make_plan(typed(curve=points), Goal(depth=n))) for n in (10, 11)] == [
        set(),
        {"extrapolated"},
    ]


def test_too_weak_follows_the_objective():
    profile = typed(curve={"kind": "flat", "g0": 0.2})
    assert codes(make_plan(profile, Goal(depth=30))) == {"too_weak"}
    assert codes(make_plan(profile, Goal(depth=30, objective="step-accuracy"))) == set()
    hopeless = make_plan(typed(curve={"kind": "flat", "g0": 3}), Goal(depth=30, objective="step-accuracy"))
    assert "cannot do this task" in hopeless.warnings[0].message


def test_with_no_handoff_measured_there_is_no_verdict():
    plan = make_plan(measured(notes=()), Goal(depth=20))
    assert (plan.verdict, plan.tax, codes(plan)) == ("undecided", None, {"no_handoff"})
    assert make_plan(measured(), Goal(depth=1)).verdict == "single"


def test_a_million_steps_are_ranked_though_success_underflows():
    plan = make_plan(typed(handoffs=[{"note_tokens": 300, "tax": 0.025}]), Goal(depth=1_000_000))
    assert (plan.verdict, plan.choice.chunk, plan.choice.success.value) == ("chain", 5, 0)
    assert len(plan.options) <= 200 and plan.choice in plan.options


@pytest.mark.parametrize("depth", [700, 3001])
def test_the_search_over_many_draws_finds_the_best_of_every_chunk(depth):
    profile = measured(slope=(2e-9, 1e-10), tax=(0.012, 0.001), g0=1e-5, draws=60, notes=(100, 300))
    every = [
        forecast.success(profile, depth, np.arange(1, depth), own).mean(axis=0) for own in profile.handoffs
    ]
    plan = make_plan(profile, Goal(depth=depth))
    assert plan.choice.chunk > 64
    assert plan.choice.success.value == pytest.approx(np.max(every), rel=1e-4)
    assert len(plan.options) <= 200


def test_the_policy_keeps_the_shape_that_was_measured():
    template = Policy(note_prompt="Sum up.", note_model="openai/small", keep_recent=2, strategy="note")
    options = make_plan(measured(notes=(0, 300)), Goal(depth=9, chunks=(3,), template=template)).options
    assert [option.policy for option in options] == [
        Policy(chunk=3, compact_at_tokens=2400, note_tokens=0, keep_recent=2),
        Policy(
            chunk=3,
            compact_at_tokens=2700,
            note_prompt="Sum up.",
            note_model="openai/small",
            keep_recent=2,
            strategy="note",
        ),
        ONE_AGENT,
    ]


def test_any_policy_has_a_forecast():
    profile, goal = typed(), Goal(depth=20)
    plan = make_plan(profile, goal)
    assert forecast_policy(profile, plan.policy, goal) == plan.choice
    assert forecast_policy(profile, ONE_AGENT, goal) == plan.single
    assert forecast_policy(profile, Policy(compact_at_tokens=3300), goal).success == plan.choice.success
    assert forecast_policy(profile, Policy(compact_at_tokens=9000), goal).success == plan.single.success
    other = forecast_policy(profile, Policy(chunk=5, note_tokens=50, votes=3), goal)
    assert "votes" in other.approximate and "note_tokens 300" in other.approximate


def test_a_note_length_with_no_tax_is_refused_until_one_is_stated():
    goal = Goal(depth=20, note_tokens=(100,))
    with pytest.raises(BadInput, match="note_tokens 100, only for 300"):
        make_plan(measured(), goal)
    plan = make_plan(what_if(measured(), tax=0.5, note_tokens=(100,)), goal)
    assert (plan.verdict, plan.tax.value, codes(plan)) == ("single", 0.5, set())


def test_other_sizes_reach_the_profile_that_forecasts_success():
    cascading = replace(measured(g0=0.1), before_errors=measured())
    resized = make_plan(what_if(cascading, step_tokens=100), Goal(depth=20))
    assert resized.single.success == make_plan(measured(step_tokens=100), Goal(depth=20)).single.success
    assert codes(resized) >= {"resized"}


@pytest.mark.parametrize(
    "bad",
    [
        {"depth": 0},
        {"depth": 2.5},
        {"depth": 10**9},
        {"objective": "speed"},
        {"chunks": (0,)},
        {"note_tokens": (-1,)},
        {"target": 90},
        {"target": math.nan},
        {"margin": -1},
        {"window": 0},
    ],
)
def test_an_impossible_goal_names_its_argument(bad):
    with pytest.raises(BadInput, match=next(iter(bad)).removesuffix("s")):
        Goal(**{"depth": 5} | bad)


def test_the_json_has_the_promised_keys_and_only_finite_numbers():
    plan = make_plan(measured(window=9000), Goal(depth=300, prices=prices.parse("3,15")), Spent(calls=3))
    content = plan.to_dict()
    assert json.loads(json.dumps(content, allow_nan=False)) == content
    assert {
        "verdict",
        "choice",
        "single",
        "options",
        "crossover",
        "tax",
        "curve",
        "warnings",
    } <= content.keys()
    assert {"calls", "prompt_tokens", "output_tokens", "faults"} <= content["spent"].keys()
    assert content["single"]["chunk"] == 300 and content["single"]["policy"]["chunk"] is None
    for option in (content["choice"], content["single"], *content["options"]):
        assert {"chunk", "policy", "note_tokens_produced", "prompt_tokens"} <= option.keys()
        for estimate in (option["success"], option["step_accuracy"]):
            assert 0 <= estimate["low"] <= estimate["value"] <= estimate["high"] <= 1
    assert content["curve"][0]["load"] == 1400
    assert content["curve"][0]["failure"]["value"] == pytest.approx(1 - math.exp(-0.009), rel=0.01)


def test_a_plan_says_what_it_rests_on_what_it_saves_and_what_it_may_lose():
    profile = measured(slope=(4e-7, 3e-7))
    assert make_plan(profile, Goal(depth=20)).regret is None
    plan = make_plan(run_whole(profile, 20), Goal(depth=20))
    rates = np.array(
        [[walk(profile, 20, m, profile.handoffs[0], draw)[0] for m in range(1, 21)] for draw in range(400)]
    )
    lost = rates.max(axis=1) - rates[:, plan.choice.chunk - 1]
    assert lost.mean() > 0.001
    assert (plan.regret.value, plan.regret.high) == pytest.approx((lost.mean(), np.quantile(lost, 0.975)))

    content = make_plan(typed(), Goal(depth=20)).to_dict()
    choice, single = (
        content[name]["prompt_tokens"] + content[name]["output_tokens"] for name in ("choice", "single")
    )
    assert content["choice"]["saving"]["value"] == pytest.approx(1 - choice / single)
    assert (content["basis"], content["regret"]["high"], content["single"]["saving"]["value"]) == (
        "steps",
        0,
        0,
    )
