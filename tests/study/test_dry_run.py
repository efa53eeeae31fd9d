from types import SimpleNamespace

from pytest import approx

from handofftax.advice.replay import EqualSteps
from handofftax.core import prices
from handofftax.core.policy import ONE_AGENT, Assignment, Policy
from handofftax.core.usage import Usage
from handofftax.routes.agent.estimate.costs import AgentPrices
from handofftax.routes.agent.estimate.runs import AgentOutcome
from handofftax.study.dry_run import expected_outlay

TIERED = prices.parse("1,0;above=3500,input=10")
FOUR_CALLS = (1000 + 2000 + 3000 + 10 * 4000) / 1e6
"""Their mean is far below the tier that the last one reaches."""


def outlay(policy, depth, **options):
    task = SimpleNamespace(steps_in=lambda episode, depth: depth)
    runs = [Assignment(episode=0, depth=depth, policy=policy, **options)]
    return expected_outlay(runs, task, EqualSteps(0, 1000, 0), TIERED)


def test_a_dry_run_prices_each_call_in_its_own_tier():
    assert outlay(ONE_AGENT, 4).usd == approx(FOUR_CALLS)


def test_so_does_a_tuned_run_that_reports_only_its_total():
    outcome = AgentOutcome(success=True, loads=(1000, 2000, 3000, 4000), handoffs=0, usage=Usage(10_000))
    assert AgentPrices(prices=TIERED).usd(ONE_AGENT, outcome) == approx(FOUR_CALLS)


def test_a_dry_run_counts_the_notes_that_the_engine_would_ask_for():
    # Before steps 2, 4, 6, 8 and 10: never on two calls running.
    assert outlay(Policy(compact_at_tokens=1500, note_tokens=100), 10).calls == 10 + 5


def test_a_forked_run_buys_one_note_and_the_steps_after_it():
    assert outlay(Policy(chunk=3), 10, forked=True).calls == 1 + 7
