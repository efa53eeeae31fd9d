"""`tune` as a Python function."""

import asyncio
import json
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import handofftax
from handofftax import tune
from handofftax.advice.rates.proportions import wilson
from handofftax.api.trial import trial as confirm
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.integrations import Compactor
from handofftax.routes.agent.trial import stored_trials
from handofftax.study.store import Study
from tests.routes.agent.agent import Agent, play
from tests.routes.agent.conftest import shown

CASES = list(range(100))


def adding(**more):
    return Agent(lambda outcome, case, policy: outcome | more)


def test_it_finds_the_knee_and_answers_in_the_keys_of_a_plan():
    agent = adding(score=0.5)
    plan = tune(agent, CASES, episodes=200, study="s")
    answer = json.loads(json.dumps(plan.to_dict(), allow_nan=False))

    assert (answer["verdict"], len(agent.calls), answer["episodes"]) == ("chain", 200, 200)
    assert 3000 <= answer["choice"]["policy"]["compact_at_tokens"] <= 9000
    assert {"chunk", "note_tokens_produced", "success", "step_accuracy", "prompt_tokens"} < answer[
        "choice"
    ].keys()
    assert (answer["single"]["chunk"], answer["single"]["prompt_tokens"]) == (
        30,
        pytest.approx(247_500, rel=0.01),
    )
    assert (
        answer["single"]["success"]["low"]
        < np.exp(-0.1 - 2e-5 * 76_500)
        < answer["single"]["success"]["high"]
    )
    assert answer["tax"]["low"] <= 0.01 <= answer["tax"]["high"]
    assert answer["curve"][-1]["failure"]["low"] > answer["curve"][0]["failure"]["high"]
    assert 1 < answer["crossover"]["value"] < 30
    assert answer["spent"]["calls"] == sum(30 + play(p.to_dict(), 0)["handoffs"] for _, p in agent.calls)
    given = Counter(policy for _, policy in agent.calls)
    assert {option.policy: option.episodes for option in plan.options} == given
    assert all(option.reached == option.episodes * option.policy.hands_off for option in plan.options)
    assert (plan.choice.score, plan.warnings) == (0.5, ())
    assert "Handing off beats one agent" in shown(plan)
    assert handofftax.plan("s").to_dict() == plan.to_dict()
    assert len(handofftax.export("s", to="calls").to_dict()["calls"]) == 200


def test_the_same_call_buys_nothing_a_larger_one_adds_and_timing_changes_nothing():
    agent = Agent()
    first = tune(agent, CASES, episodes=60, study="a", concurrency=1)
    assert tune(agent, CASES, episodes=60, study="a").to_dict() == first.to_dict()
    assert len(agent.calls) == 60
    assert tune(agent, CASES, episodes=75, study="a").episodes == len(agent.calls) == 75

    slow = Agent(lambda outcome, case, policy: time.sleep(case % 3 / 500) or outcome)
    assert tune(slow, CASES, episodes=60, study="b", concurrency=8).options == first.options


def test_runs_are_parallel_up_to_the_limit():
    together = threading.Barrier(3, timeout=20)
    agent = Agent(lambda outcome, case, policy: (together.wait(), outcome)[1])
    assert tune(agent, CASES, episodes=12, concurrency=3).spent.faults == 0


def test_an_async_agent_with_a_compactor_needs_no_glue():
    async def agent(case, policy):
        pages = []
        compactor = Compactor(policy, lambda messages, max_tokens: " ".join(pages))
        messages = [{"role": "user", "content": case["task"]}]
        for number in range(20):
            compactor.compact(messages)
            pages.append(f"page-{number}")
            page = f"{pages[-1]} {'x' * 2000}"
            messages += [{"role": "assistant", "content": "Next."}, {"role": "user", "content": page}]
        return compactor.outcome(np.bool_(True))

    plan = tune(agent, [{"task": "Go."}, {"task": "Run."}], episodes=30)
    assert (plan.episodes, plan.spent.faults) == (30, 0)
    assert plan.best_chain.reached == plan.best_chain.episodes


@pytest.mark.parametrize(
    ("budget", "agent", "options", "spent"),
    [
        ("8M", Agent(), {}, lambda spent: spent.tokens / 8e6),
        ("5usd", adding(cost_usd=0.1), {}, lambda spent: spent.usd / 5),
        (
            "5usd",
            adding(usage={"input_tokens": 20_000, "output_tokens": 2000}),
            {"prices": "3,15"},
            lambda s: s.usd / 5,
        ),
    ],
)
def test_a_budget_is_a_ceiling_with_runs_in_flight(budget, agent, options, spent):
    plan = tune(agent, CASES, budget=budget, concurrency=16, **options)
    assert 0.9 < spent(plan.spent) <= 1
    assert tune(agent, CASES, budget=budget, **options).episodes == plan.episodes


def test_cached_tokens_and_a_cheaper_note_writer_are_priced_apart():
    usage = {"prompt_tokens": 1_000_000, "cached_tokens": 400_000}
    agent = adding(usage=usage, note_usage={"prompt_tokens": 100_000})
    policies = [{"compact_at_tokens": 5000}, {"compact_at_tokens": 5000, "note_model": "openai/gpt-4o-mini"}]
    plan = tune(agent, CASES, episodes=200, policies=policies, prices="input=10,output=10,cache_read=1")
    costs = {option.policy.note_model: option.usd for option in plan.options}
    assert costs == pytest.approx({None: 6.4, "openai/gpt-4o-mini": 5.415}, rel=0.01)


def test_a_money_budget_stops_at_the_first_run_without_a_cost():
    with pytest.raises(BadInput, match="cost_usd"):
        tune(agent := Agent(), CASES, budget="5usd")
    assert len(agent.calls) == 1


def test_a_time_budget_ends_runs_in_flight_and_keeps_the_rest():
    async def agent(case, policy):
        calls.append(case)
        await asyncio.sleep(60 if len(calls) > 6 else 0)
        return play(policy.to_dict(), 0)

    calls = []
    plan = tune(agent, CASES, budget="1.5s")
    assert (plan.episodes, plan.spent.faults) == (6, 0)


def test_a_crash_that_does_not_repeat_is_a_fault_and_not_a_failure():
    unlucky = set(CASES[::2])

    def change(outcome, case, policy):
        if case in unlucky:
            unlucky.remove(case)
            return 1 / 0
        return outcome | {"success": True}

    plan = tune(Agent(change), CASES, episodes=80, concurrency=1)
    assert plan.spent.faults == 80 - plan.episodes > 3
    assert all(option.succeeded == option.episodes for option in plan.options)
    assert plan.choice.success.value > 0.95
    assert "ZeroDivisionError" in shown(plan)


def test_a_policy_that_crashes_is_not_advised_on_its_survivors():
    def change(outcome, case, policy):
        if policy.hands_off:
            return outcome | {"success": case % 2}
        return 1 / 0 if case % 4 < 2 else outcome | {"success": True}

    plan = tune(Agent(change), CASES, episodes=80, policies=[{"compact_at_tokens": 5000}, {}], baseline={})
    assert (plan.policy.hands_off, plan.verdict, plan.warns("fault_prone")) == (True, "undecided", True)


def test_a_broken_agent_stops_early_and_its_runs_are_made_again_once_it_is_mended(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "hunter2-0123456789")
    agent = Agent(lambda *_: {}["Bad key hunter2-0123456789"])
    with pytest.raises(CannotFinish, match=r"KeyError: 'Bad key \[hidden-\d\]'"):
        tune(agent, CASES, episodes=40, study="s", concurrency=1)
    assert len(agent.calls) == 5

    plan = tune(Agent(), CASES, episodes=40, study="s")
    assert (plan.episodes, plan.spent.faults) == (40, 5)
    assert b"hunter2" not in b"".join(file.read_bytes() for file in Path("s").iterdir())


@pytest.mark.parametrize(
    ("own", "options", "words"),
    [
        (None, {}, "did not hand off"),
        (None, {"chunk": "5,10"}, "did not hand off"),
        (6000, {}, "handed off though told not to"),
        (14_000, {"baseline": {"compact_at_tokens": 14_000}}, "did not hand off"),
    ],
)
def test_an_agent_that_ignores_its_policy_stops_the_study(own, options, words):
    agent = Agent(lambda *_: play({"compact_at_tokens": own, "note_tokens": 300}, 0))
    with pytest.raises(BadInput, match=words) as stop:
        tune(agent, CASES, episodes=300, study="s", **options)
    assert (stop.value.code, len(agent.calls) < 30) == ("policy_ignored", True)

    if "chunk" not in options:
        plan = tune(Agent(), CASES, episodes=30, study="s", **options)
        assert all(option.reached == option.episodes * option.policy.hands_off for option in plan.options)


def test_runs_too_short_to_hand_off_end_the_search():
    plan = tune(lambda case, policy: play(policy.to_dict(), 0, steps=3), CASES, episodes=500)
    assert (plan.policy, plan.episodes <= 12, plan.warns("no_handoff")) == (ONE_AGENT, True, True)


def test_an_agent_that_never_succeeds_is_said_to():
    plan = tune(adding(success=False), CASES, episodes=60)
    assert (plan.warns("too_weak"), plan.verdict != "chain") == (True, True)


def test_given_policies_are_the_only_ones_run():
    Path("p.jsonl").write_text(
        '{"compact_at_tokens": "14k"}\n{"compact_at_tokens": 5000, "note_tokens": 100}\n'
    )
    plan = tune(agent := Agent(), CASES, episodes=80, policies="p.jsonl")
    today, better = Policy(compact_at_tokens=14_000), Policy(compact_at_tokens=5000, note_tokens=100)

    assert {policy for _, policy in agent.calls} == {today, better}
    assert (plan.baseline.policy, plan.policy, plan.against_baseline.gain.low > 0) == (today, better, True)
    assert (plan.verdict, plan.warns("extrapolated")) == ("undecided", True)


def test_a_margin_buys_the_cheapest_policy_that_is_no_worse():
    def change(outcome, case, policy):
        # Masking is cheapest, and far worse. Otherwise only the case matters.
        return outcome | {"success": case % 3 > 0 and policy.handoff != "mask"}

    today = {"compact_at_tokens": 14_000}
    plan = tune(
        agent := Agent(change), CASES, episodes=400, baseline=today, margin=5, note_model="openai/small"
    )
    assert {(p.handoff, p.note_model) for _, p in agent.calls} == {
        ("note", None),
        ("note", "openai/small"),
        ("mask", None),
    }
    assert (plan.policy.handoff, plan.against_baseline.saving > 0.4) == ("note", True)
    assert "The cheapest within 5 points" in shown(plan)

    unproven = tune(Agent(), CASES, episodes=20, baseline={"compact_at_tokens": 6000}, margin=1)
    assert unproven.policy == unproven.baseline.policy
    assert "no cheaper policy is yet shown" in shown(unproven)


def test_a_dry_run_runs_and_stores_nothing_and_learns_costs_from_the_study():
    agent, two = adding(cost_usd=0.25), [{}, {"compact_at_tokens": 5000}]
    before = tune(agent, CASES, episodes=800, policies=two, study="s", dry_run=True)
    assert (agent.calls, Path("s").exists()) == ([], False)
    assert before.detectable == pytest.approx(2.8 * (2 * 0.25 / 400) ** 0.5)

    tune(agent, CASES, episodes=8, policies=two, study="s")
    after = tune(agent, CASES, episodes=800, policies=two, study="s", dry_run=True)
    assert (after.usd, len(agent.calls)) == (pytest.approx(792 * 0.25), 8)


def test_a_trial_runs_both_arms_on_cases_that_tuning_never_saw():
    plan = tune(agent := Agent(), CASES, episodes=400, study="s")
    with pytest.raises(BadInput, match="Python function"):
        confirm("s")
    assert confirm("s", dry_run=True).calls == pytest.approx(20 * 2 * 30, rel=0.01)
    trial = confirm("s", task=(fresh := Agent()))

    assert [arm.policy for arm in trial.arms] == [ONE_AGENT, plan.policy]
    assert [arm.forecast for arm in trial.arms] == [plan.single.success, plan.choice.success]
    assert set(Counter(case for case, _ in fresh.calls).values()) == {2}
    assert not {case for case, _ in fresh.calls} & {case for case, _ in agent.calls}
    assert (trial.arms[0].episodes, trial.comparisons[0].p_value < 0.01, trial.warnings) == (20, True, ())

    tune(agent, CASES, episodes=430, study="s")
    longer = confirm("s", task=fresh, episodes=300, policies=[plan.policy])
    assert (len(fresh.calls), longer.arms[1].forecast) == (600, trial.arms[1].forecast)
    assert [warning.code for warning in longer.warnings] == ["reused_cases"]
    observed = longer.arms[1].observed
    assert observed.low == pytest.approx(wilson(100 * observed.value, 100).low, abs=0.003), (
        "100 cases, not 300"
    )
    with Study.open("s") as study:
        assert stored_trials(study) == [longer]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"episodes": None}, "give a limit"),
        ({"episodes": 0}, "at least 1"),
        ({"budget": "lots"}, "not a budget"),
        ({"cases": []}, "no cases"),
        ({"cases": [object()]}, "JSON value"),
        ({"cases": "absent.txt"}, "absent.txt"),
        ({"margin": -1}, "margin"),
        ({"timeout": 0}, "timeout"),
        ({"strategy": "state"}, "note, mask or reset"),
        ({"threshold": "8,000"}, "without grouping"),
        ({"objective": "step-accuracy"}, "one of success, cost-per-success"),
        ({"policies": [{}, {"note_tokens": 5}]}, "different policies"),
        ({"policies": [{}, {"chunk": 2}], "note_tokens": 5}, "--note-tokens does not apply"),
        ({"command": lambda case: None}, r"agent\(case, policy\)"),
        ({"command": "no-such-program --fast"}, "no-such-program"),
        ({"command": "echo hi | cat"}, "without a shell"),
        ({"command": "echo 'hi"}, "quotation"),
        ({"command": "echo", "cases": ["x" * 200_000]}, "Case 1"),
    ],
)
def test_bad_input_is_named_before_anything_is_made(options, words):
    with pytest.raises(BadInput, match=words):
        tune(**{"command": Agent(), "cases": CASES, "episodes": 5} | options)
    assert not Path("studies").exists()


def test_other_cases_are_not_pooled():
    tune(Agent(), CASES, episodes=2, study="s")
    with pytest.raises(BadInput, match="differs in its cases"):
        tune(Agent(), CASES[1:], episodes=4, study="s")
