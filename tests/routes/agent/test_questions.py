"""What else `tune` can be asked: scores, margins, designs of one's own, and note prompts."""

import json
import random
from pathlib import Path

import pytest

import handofftax
from handofftax import Compactor, Policy, tune
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.handoff import NOTE_PROMPTS
from handofftax.reporting.words.policy import told_apart
from tests.routes.agent.agent import Agent, play
from tests.routes.agent.conftest import shown

CASES = list(range(100))
TWO = [{}, {"compact_at_tokens": 5000}]


def scoring(top=1.0, **more):
    """A handoff adds a fifth of the range, to a score that is mostly the case's."""

    def change(outcome, case, policy):
        noise = random.Random(f"{case} {policy}").uniform(-0.05, 0.05)
        score = top * (0.2 + 0.04 * (case % 10) + 0.2 * policy.hands_off + noise)
        return {"score": score, "loads": outcome["loads"], "handoffs": outcome["handoffs"], **more}

    return Agent(change)


@pytest.mark.parametrize(
    ("top", "options"), [(1, {"objective": "score"}), (10, {}), (100, {"score_range": "0,100"})]
)
def test_a_score_alone_is_enough_and_is_answered_in_its_own_units(top, options):
    plan = tune(scoring(top), CASES, episodes=60, policies=TWO, study="s", **options)
    answer = json.loads(json.dumps(plan.to_dict(), allow_nan=False))

    assert (answer["objective"], answer["verdict"], answer["choice"]["success"]) == ("score", "chain", None)
    assert answer["score_range"] == {"low": 0, "high": top}
    assert 0 < plan.against_baseline.gain.low < 0.2 * top < plan.against_baseline.gain.high
    assert plan.choice.expected_score.low < 0.58 * top < plan.choice.expected_score.high
    assert float(shown(plan).partition("It scores ")[2].partition(",")[0]) == pytest.approx(
        plan.choice.expected_score.value, abs=top / 500
    )


def test_a_trial_and_a_report_go_by_the_score_too():
    tune(scoring(10), CASES, episodes=40, policies=TWO, study="s")
    trial = handofftax.trial("s", task=scoring(10), episodes=60)
    [comparison] = trial.to_dict()["comparisons"]
    assert (trial.objective, comparison["success_gain"], comparison["p_value"] < 0.01) == (
        "score",
        None,
        True,
    )
    assert comparison["gain"]["value"] == pytest.approx(2, abs=0.15)
    assert trial.arms[0].observed.low < 3.8 < trial.arms[0].observed.high
    assert "beat the baseline" in shown(trial)
    assert "points of score" in handofftax.report("s").html


@pytest.mark.parametrize("scored", [True, False])
def test_a_gate_buys_new_runs_of_the_choice_and_fails_when_the_agent_gets_worse(scored):
    good = scoring(10) if scored else Agent()
    plan = tune(good, CASES, episodes=60, policies=TWO, study="s")
    for _ in range(2):
        good.calls.clear()
        assert handofftax.trial("s", task=good, gate=True, episodes=40).gate.passed
        assert [policy for _, policy in good.calls] == [plan.policy] * 40
    assert "misses the target" in shown(handofftax.trial("s", task=good, gate=True, target=0.999))

    worse = Agent(lambda outcome, case, policy: outcome | {"success": case % 3 == 0, "score": 2})
    failed = handofftax.trial("s", task=worse, gate=True)
    assert (failed.gate.passed, "The forecast failed" in shown(failed)) == (False, True)
    assert "The gate failed" in handofftax.report("s").html


def test_a_study_with_both_can_be_planned_by_either():
    def agent(case, policy):
        return scoring(success=not policy.hands_off)(case, policy)

    assert not tune(agent, CASES, episodes=60, policies=TWO, study="s").policy.hands_off
    plan = handofftax.plan("s", objective="score")
    assert (plan.policy.hands_off, plan.choice.success.high < 0.3) == (True, True)
    with pytest.raises(BadInput, match="cannot be set beside"):
        handofftax.plan("s", "s")


def test_an_unusual_range_is_said_to_be_assumed():
    plan = tune(scoring(-300), CASES, episodes=20, policies=TWO)
    assert (plan.policy.hands_off, plan.warns("score_range")) == (False, True)


@pytest.mark.parametrize(
    ("agent", "options", "words"),
    [
        (scoring(success=0.75), {}, "as `score`"),
        (Agent(), {"objective": "score"}, "reports none"),
        (scoring(10), {"score_range": (0, 1)}, "outside --score-range 0,1"),
        (scoring(), {"score_range": "5,1"}, "the lower first"),
    ],
)
def test_a_score_that_cannot_be_used_stops_the_study_at_once(agent, options, words):
    agent.calls.clear()
    with pytest.raises(BadInput, match=words):
        tune(agent, CASES, episodes=100, concurrency=1, **options)
    assert len(agent.calls) <= 5


def test_a_result_that_cannot_be_used_is_not_blamed_on_the_baseline():
    with pytest.raises(CannotFinish, match="neither success nor score") as stop:
        tune(lambda case, policy: {"loads": [1], "handoffs": 0}, CASES, episodes=40)
    assert "--baseline" not in stop.value.message


def test_an_overflow_gets_the_lowest_score():
    def agent(case, policy):
        compactor = Compactor(policy, lambda messages, max_tokens: "A note.")
        compactor.compact([{"role": "user", "content": "Go."}])
        if not policy.hands_off:
            raise RuntimeError("This model's maximum context length is 8192 tokens.")
        return play(policy.to_dict(), 0) | {"success": None, "score": 4}

    plan = tune(agent, CASES, episodes=40, policies=TWO, score_range="1,5")
    assert (plan.policy.hands_off, plan.spent.faults, plan.warns("window")) == (True, 0, True)
    assert plan.baseline.expected_score.value < 1.6


def test_few_runs_make_no_claim_and_say_how_many_would():
    perfect = Agent(lambda outcome, case, policy: outcome | {"success": True})
    few = tune(perfect, CASES, episodes=18, margin=5, study="s")
    assert (few.policy.hands_off, few.cheaper, few.contender.most_lost > 0.3) == (False, None, True)
    assert f"about {few.runs_needed:,} runs in all" in shown(few)
    assert few.detectable > 0.3

    enough = tune(perfect, CASES, episodes=few.runs_needed, margin=5, study="s")
    assert (enough.policy.hands_off, enough.runs_needed) == (True, None)
    assert 0 < enough.against_baseline.most_lost <= 0.05
    assert "at least 1" in tune(perfect, CASES, episodes=18, margin=5, dry_run=True).remark


DESIGNS = [
    {"name": "Solo"},
    {"name": "team", "options": {"Workers": 4, "limit": "8k", "roles": [{"model": None}], "x": 1.0}},
    {"name": "vote", "options": {"n": 3}},
]


def test_designs_reach_the_agent_untouched_and_are_compared_on_outcome_and_cost():
    rates, costs, seen = {"Solo": 0.4, "team": 0.9, "vote": 0.5}, {"Solo": 1, "team": 0.5, "vote": 3}, set()

    def agent(case, policy):
        seen.add(json.dumps({"name": policy.name} | ({"options": policy.options} if policy.options else {})))
        (policy.options or {}).clear()
        luck = random.Random(f"{case} {policy.name}")
        usd = costs[policy.name] * (1 + case % 5) * luck.uniform(0.7, 1.3)
        handoffs = 4 * (policy.name == "team")
        return {
            "success": luck.random() < rates[policy.name],
            "loads": [900],
            "handoffs": handoffs,
            "cost_usd": usd,
        }

    Path("designs.json").write_text(json.dumps(DESIGNS))
    plan = tune(agent, CASES, episodes=150, policies="designs.json", baseline="Solo", study="s")
    assert seen == set(map(json.dumps, DESIGNS))
    assert (plan.policy.name, plan.choice.handoffs, plan.warnings) == ("team", 4, ())
    for option in plan.options:
        assert option.saving.low <= 1 - costs[option.policy.name] <= option.saving.high
        assert option.success.low < rates[option.policy.name] < option.success.high
    assert "The best on the evidence: team." in shown(plan) and 'for "Solo"' in shown(plan)
    assert handofftax.export("s").to_dict()["options"] == DESIGNS[1]["options"]
    trial = handofftax.trial("s", task=agent, policies=["vote"], episodes=4)
    assert [arm.policy.name for arm in trial.arms] == ["Solo", "vote"]
    designs = handofftax.report("s").html.partition('<section id="on-designs"')[2].partition("</section>")[0]
    assert all(design["name"] in designs for design in DESIGNS)


@pytest.mark.parametrize("options", [[1], {1: 2}, {"a": float("nan")}, {"a": {3}}, {"a": "\ud800"}])
def test_options_are_what_a_study_can_keep(options):
    with pytest.raises(BadInput, match="a JSON object"):
        Policy(options=options)


def test_every_prompt_given_is_tried_and_told_apart():
    prompts = [
        "Be brief.",
        *(f"Summarise the conversation so far, and keep {what}." for what in ("ids", "plans")),
    ]

    def change(outcome, case, policy):
        return outcome | {"success": policy.note_prompt == prompts[1] or case % 4 == 0}

    options = {"note_prompt": prompts, "threshold": 5000, "note_tokens": 300}
    plan = tune(agent := Agent(change), CASES, episodes=60, study="s", **options)
    assert {policy.note_prompt for _, policy in agent.calls} == {None, *prompts}
    assert "The best on the evidence: hand off at 5,000 tokens, 300-token note, prompt 2." in shown(plan)
    for text in (shown(plan), handofftax.report("s").html):
        assert all(prompt in text for prompt in prompts)


@pytest.mark.parametrize(("episodes", "tried"), [(40, []), (200, NOTE_PROMPTS.values())])
def test_three_prompts_are_tried_by_default_where_the_runs_allow(episodes, tried):
    def change(outcome, case, policy):
        return outcome | {"success": policy.note_prompt == NOTE_PROMPTS["state"] or case % 3 == 0}

    plan = tune(agent := Agent(change), CASES, episodes=episodes)
    assert {policy.note_prompt for _, policy in agent.calls} == {None, *tried}
    assert ("prompt 'state'. It succeeds" in shown(plan)) == bool(tried)


def test_no_two_policies_read_the_same():
    chain = {"compact_at_tokens": 5000}
    changes = [
        {},
        {"chunk": 3},
        {"keep_recent": 2},
        {"note_model": "a/b"},
        {"strategy": "note"},
        {"name": "x"},
    ]
    changes += [{"chunk": 3, "compact_at_tokens": 9}, {"name": "x", "options": {"a": 1}}]
    changes += [{"options": {"a": "y" * 50 + end}} for end in "12"]
    assert len(set(told_apart(Policy(**chain | each) for each in changes).values())) == len(changes)


def test_an_agent_that_reports_nothing_of_its_handoffs_is_still_held_to_its_threshold():
    named = [{"name": "a"}, {"name": "b", "compact_at_tokens": 4000}]
    with pytest.raises(BadInput, match="did not hand off"):
        tune(lambda case, policy: play({"compact_at_tokens": None}, 0), CASES, episodes=40, policies=named)


def test_a_cost_that_never_varies_is_not_drawn_towards_a_guess():
    agent = Agent(lambda outcome, _, policy: outcome | {"cost_usd": 0.92 if policy.hands_off else 0.3})
    plan = tune(agent, CASES, episodes=24, policies=TWO, study="s")
    assert sorted(option.usd for option in plan.options) == pytest.approx([0.3, 0.92], rel=0.03)
