"""The fit against known truth. benchmarks/tune does the same at full size."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta

from benchmarks.tune import claims, regret, scores
from benchmarks.tune.agents import AGENTS
from benchmarks.tune.loop import paired
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.routes.agent.estimate.costs import AgentPrices, extra_steps, mean_costs
from handofftax.routes.agent.estimate.pairs import BoundedValues
from handofftax.routes.agent.estimate.posterior import fit
from handofftax.routes.agent.estimate.runs import AgentOutcome, ObservedRun
from handofftax.routes.agent.estimate.typical import TypicalRun
from tests.routes.agent.agent import play

CHAIN = Policy(compact_at_tokens=5000)


def result(case, policy, success):
    return ObservedRun(case, policy, AgentOutcome(**play(policy.to_dict(), 0) | {"success": success}))


@pytest.mark.parametrize(
    "policy", [ONE_AGENT, CHAIN, Policy(compact_at_tokens=7000, note_tokens=0, strategy="mask")]
)
def test_the_benchmarks_exact_truth_is_what_its_agent_does(policy):
    agent, rng = AGENTS["recovers"], np.random.default_rng(0)
    assert agent.play(agent.cases(6000, rng), [policy], rng)[0].mean() == pytest.approx(
        agent.truth(policy), abs=0.02
    )


def test_the_workload_reproduces_an_agents_loads_under_another_policy():
    exposure = TypicalRun.of([result(0, ONE_AGENT, True)]).exposure(CHAIN)
    real = play(CHAIN.to_dict(), 0)
    assert (exposure.handoffs, exposure.peak_load, exposure.steps_at.sum()) == (
        real["handoffs"],
        5000,
        pytest.approx(30),
    )


@pytest.mark.parametrize("wins", [(300, 700), (990, 20)])
def test_with_many_runs_it_agrees_with_the_binomial_even_where_no_curve_fits(wins):
    other = Policy(compact_at_tokens=5100)
    rates = dict(zip((CHAIN, other), wins, strict=True))
    results = [
        result((policy == other) * 1000 + n, policy, n < won)
        for policy, won in rates.items()
        for n in range(1000)
    ]
    posterior = fit(results, [])
    for policy, won in rates.items():
        expected = beta.ppf([0.025, 0.975], won + 0.5, 1000 - won + 0.5)
        assert np.quantile(posterior.of(policy), [0.025, 0.975]) == pytest.approx(expected, abs=0.008)


def test_ten_runs_each_tell_a_prompt_that_always_works_from_one_that_never_does():
    good, bad = (Policy(compact_at_tokens=9000, note_prompt=prompt) for prompt in "ab")
    posterior = fit([result(n, p, p == good) for n in range(10) for p in (ONE_AGENT, good, bad)], [])
    assert np.quantile(posterior.of(good) - posterior.of(bad), 0.05) > 0
    assert posterior.of(good).mean() > 0.75


def test_repeating_the_same_runs_teaches_little():
    once = [
        result(n, policy, hash((n, p)) % 2 == 0)
        for n in range(40)
        for p, policy in enumerate((ONE_AGENT, CHAIN))
    ]
    assert fit(once * 10, []).of(CHAIN).std() > 0.85 * fit(once, []).of(CHAIN).std()


def test_pairing_sharpens_a_difference_where_cases_decide_the_outcome():
    def spread(offset):
        posterior = fit(
            [result(n + offset * p.hands_off, p, n % 2 == 0) for n in range(200) for p in (ONE_AGENT, CHAIN)],
            [],
        )
        return (posterior.of(CHAIN) - posterior.of(ONE_AGENT)).std()

    assert spread(0) < 0.65 * spread(1000)


def test_extra_steps_are_the_handoffs_own_though_failures_lengthen_runs():
    # Here success does not depend on the policy, so a handoff adds just its own one step.
    agent = replace(AGENTS["recovers"], curve=lambda load: 0.04 + 0 * load, tax=0.0)
    results = paired(agent, [ONE_AGENT, Policy(compact_at_tokens=2500), CHAIN], 300)
    found = extra_steps(results, fit(results, []))
    chained = [r.outcome for r in results if r.policy == CHAIN]
    naive = np.polyfit([o.handoffs for o in chained], [len(o.loads) for o in chained], 1)[0]
    assert 0.3 < found.low < 1 < found.high < 1.7 < naive / 3


def test_costs_are_compared_on_the_same_cases():
    def costing(case, policy):
        usd = (10 if case < 50 else 1) * (0.5 if policy.hands_off else 1)
        return ObservedRun(case, policy, AgentOutcome(**play(policy.to_dict(), 0), cost_usd=usd))

    results = [costing(case, ONE_AGENT) for case in range(100)] + [costing(case, CHAIN) for case in range(50)]
    usd = mean_costs(results, fit(results, []), AgentPrices()).usd
    assert usd[1] / usd[0] == pytest.approx(0.5, abs=0.12), "the plain means would give 0.91"


def test_less_regret_than_an_even_sweep_and_intervals_that_cover():
    agents = [AGENTS[name] for name in ("flat", "knee", "costly", "long notes pay", "mixed cases")]
    rows = [regret.regret_and_coverage(agent, 100, seed) for agent in agents for seed in range(6)]
    tune, sweep, _, _, _, covered = np.mean(rows, axis=0)
    assert tune < 0.7 * sweep
    assert covered > 0.88


@pytest.mark.parametrize(("wins", "runs"), [(12, 12), (40, 50), (3, 200)])
def test_on_pass_or_fail_the_bound_is_clopper_and_pearsons(wins, runs):
    sample = BoundedValues((np.arange(runs) < wins).astype(float), np.arange(runs))
    assert sample.least(0.05) == pytest.approx(beta.ppf(0.05, wins, runs - wins + 1), abs=0.006)


def test_repeats_of_cases_that_differ_do_not_sharpen_the_bound():
    leads, cases = np.array([-1.0] * 3 + [0.0] * 27), np.arange(30)
    repeated = BoundedValues(np.tile(leads, 20), np.tile(cases, 20), worst=-1)
    assert (
        repeated.least(0.05)
        < -0.19
        < -0.13
        < BoundedValues(repeated.values, np.arange(600), worst=-1).least(0.05)
    )


@pytest.mark.parametrize("name", claims.FALSE)
def test_a_loss_past_the_margin_is_seldom_called_within_it(name):
    agent = claims.FALSE[name]
    assert not any(claims.claimed(agent, total, seed) for total in (12, 18) for seed in range(3))
    assert sum(claims.claimed(agent, 140, seed, claims.ONE_RIVAL) for seed in range(20)) <= 2


def test_the_runs_said_to_be_needed_do_show_it():
    needed, made = np.array([claims.as_told(claims.TRUE["100%"], seed) for seed in range(4)]).T
    assert 118 < needed.min() <= needed.max() < 600
    assert made.sum() >= 3


@pytest.mark.parametrize("lead", [-0.01, 0.01])
def test_a_small_and_steady_lead_in_score_is_not_outweighed_by_the_prior(lead):
    def score(case, policy):
        return 0.7 + 0.001 * (case % 5) + lead * policy.hands_off

    results = [
        ObservedRun(n, p, AgentOutcome(**play(p.to_dict(), 0), score=score(n, p)))
        for n in range(20)
        for p in (ONE_AGENT, CHAIN)
    ]
    posterior = fit(results, [], scores=scores.UNIT)
    assert (posterior.of(CHAIN) - posterior.of(ONE_AGENT)).mean() == pytest.approx(lead, abs=0.004)


@pytest.mark.parametrize("name", ["skewed low", "nearly constant", "rare zeros"])
def test_score_intervals_cover(name):
    rows = [scores.covered(scores.AGENTS[name], 40, seed, claims.ONE_RIVAL) for seed in range(20)]
    assert np.mean(rows, axis=0).min() >= 0.85
