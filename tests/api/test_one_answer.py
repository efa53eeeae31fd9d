"""A policy has one cost and a study one policy, whichever command is asked and whatever the study holds."""

import html
import json
import re
import shlex
from pathlib import Path

import pytest

import handofftax
from handofftax.cli import execute
from handofftax.reporting.words.tables import cost_of
from tests.release.second_release import write_more_inputs
from tests.release.stand_ins import agent as billing_agent
from tests.release.stand_ins import write_inputs

PRICES = "3,15"


def agent(case, policy):
    """It reports tokens, and leaves the prices to us."""
    outcome = billing_agent(case, policy)
    return outcome | {
        "cost_usd": None,
        "usage": {"prompt_tokens": sum(outcome["loads"]), "output_tokens": 900},
    }


ADDING = {
    "transcripts": lambda: handofftax.advise("sessions", study="s"),
    "traces": lambda: handofftax.fit("sessions", study="s"),
    "replay": lambda: handofftax.advise("sessions", model="sim/flat", budget="3M", study="s"),
    "curve": lambda: handofftax.fit("long-curve.csv", tax=0.005, same_task=True, study="s"),
    "workload": lambda: handofftax.fit(
        study="s", base_tokens=9000, step_tokens=3000, depth=60, prices=PRICES
    ),
    "steps": lambda: handofftax.advise(
        "ledger", model="sim/knee", depth=20, budget="600k", prices=PRICES, study="s"
    ),
    "probe": lambda: handofftax.measure(
        "ledger", model="sim/knee", depth=20, probe="samples", budget="400k", prices=PRICES, study="s"
    ),
    "records": lambda: handofftax.advise(
        "records.jsonl", model="sim/batches", target=0.9, prices=PRICES, study="s"
    ),
    "tuning": lambda: handofftax.tune(
        agent, "cases.jsonl", episodes=24, concurrency=1, prices=PRICES, study="s"
    ),
}
KINDS = [
    *("transcripts", "traces", "replay", "steps", "records", "tuning", "curve workload", "steps probe"),
    *("transcripts curve", "transcripts steps", "transcripts tuning", "replay curve", "steps curve"),
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    write_more_inputs()


def bills(advice):
    return {each.policy: (each.usd, each.prompt_tokens, each.output_tokens) for each in advice.options}


@pytest.mark.parametrize("kinds", KINDS)
def test_every_command_gives_one_policy_at_one_cost(kinds, capsys):
    last = [ADDING[kind]() for kind in kinds.split()][-1]
    plan = handofftax.plan("s")
    assert {
        "basis",
        "verdict",
        "choice",
        "options",
        "regret",
        "warnings",
        "findings",
        "spent",
    } <= plan.to_dict().keys()
    assert "observed" in plan.to_dict()["choice"]
    if isinstance(last, handofftax.Advice):
        assert (last.policy, bills(last), last.next_steps) == (plan.policy, bills(plan), plan.next_steps)

    cost, said = cost_of(plan, plan.choice), " ".join(str(plan).split())
    assert cost.startswith("$")
    assert cost in said
    assert "nats" not in said
    page = html.unescape(re.sub(r"<[^>]+>", "", handofftax.report("s").html.partition("<template")[0]))
    assert cost in page
    for step in plan.next_steps:
        assert step.command in page.rpartition("Next steps")[2]
    assert not plan.next_steps or said.endswith(plan.next_steps[-1].command)

    exported = handofftax.export("s", objective=plan.goal.objective if plan.turns_on_a_goal else None)
    assert exported.to_dict() == plan.policy.to_dict()
    assert cost in exported.purpose
    for step in (each for each in plan.next_steps if each.command.startswith("handofftax export")):
        assert execute(shlex.split(step.command)[1:]) == 0, capsys.readouterr().err

    if plan.config or plan.basis == "outcomes":
        # A gate tries the choice alone. For records, an episode is one job of the plan's.
        outlay = handofftax.trial("s", gate=True, episodes=3, dry_run=True)
        assert outlay.usd / 3 == pytest.approx(plan.choice.usd, rel=1e-6)


def test_the_dry_run_of_a_calibrated_task_costs_what_its_plan_says():
    plan = ADDING["steps"]()
    outlay = handofftax.run(
        "ledger", model="sim/knee", depth=20, prices=PRICES, study="s", episodes=4, dry_run=True
    )
    assert outlay.usd == pytest.approx(4 * plan.choice.usd)


@pytest.mark.parametrize("quality", ["replay", "curve", "steps", "tuning"])
def test_evidence_about_quality_changes_no_bill(quality):
    before = bills(ADDING["transcripts"]())
    ADDING[quality]()
    plan = handofftax.plan("s")
    assert plan.basis != "cost"
    after = bills(plan.by_the_bill if quality == "tuning" else plan)
    assert len(before) > 3
    assert {policy: after[policy] for policy in before} == before


@pytest.mark.parametrize("kinds", ["transcripts", "steps", "records", "tuning", "transcripts curve"])
def test_prices_are_for_all_the_work_on_every_route(kinds):
    for kind in kinds.split():
        ADDING[kind]()
    single, double = (bills(handofftax.plan("s", prices=prices)) for prices in ("3,15", "6,30"))
    shared = single.keys() & double.keys()
    assert shared
    assert all(double[policy][0] == pytest.approx(2 * single[policy][0], rel=1e-3) for policy in shared)


@pytest.mark.parametrize("kinds", ["steps", "records", "tuning", "transcripts curve"])
def test_a_target_and_a_margin_buy_the_cheapest_design_on_every_route(kinds):
    for kind in kinds.split():
        ADDING[kind]()
    easy = handofftax.plan("s", target="0.001%")
    usable = [each for each in easy.shown or easy.options if each.fits]
    assert easy.target.reached
    assert easy.choice.cost <= min(each.cost for each in usable) * 1.001
    careful = handofftax.plan("s", margin=0)
    assert careful.choice.cost >= easy.choice.cost
    assert careful.against_baseline.gain.value >= 0


def test_a_target_is_refused_where_only_cost_is_known():
    ADDING["transcripts"]()
    with pytest.raises(handofftax.BadInput, match="has not measured"):
        handofftax.plan("s", target=0.9)


PROFILE = {
    "curve": {"kind": "linear", "g0": 0.002, "slope": 5e-6},
    "base_tokens": 1000,
    "step_tokens": 400,
    "handoffs": [{"note_tokens": 300, "tax": 0.1}],
}


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        (PROFILE, [], "--depth"),
        (PROFILE, ["--depth", "50", "--to", "claude-code"], "cannot make it compact earlier than 67,000"),
        ({"compact_at_tokens": 80_000, "strategy": "mask"}, ["--to", "claude-code"], "strategy"),
        ({"chunk": 4, "thinking": 2000}, ["--to", "langchain"], "thinking"),
        ({"name": "orchestrator", "options": {"workers": 8}}, ["--to", "langchain"], "options"),
        ({"chunk": 4, "keep_recent": 2}, ["--to", "anthropic"], "keep_recent"),
    ],
)
def test_export_refuses_what_it_cannot_give_as_advised(source, flags, cause, capsys):
    assert execute(["export", json.dumps(source), *flags, "--out", "written"]) == 2
    assert cause in capsys.readouterr().err
    assert not Path("written").exists()


def test_export_asks_for_the_goal_that_a_choice_among_probes_turns_on(capsys):
    handofftax.measure("hanoi", model="sim/low-correlation", study="s", probe="samples", problems=200)
    assert execute(["export", "s"]) == 2
    assert "--target" in capsys.readouterr().err
    goal = {"objective": "step-accuracy", "target": 0.85}
    assert handofftax.export("s", **goal).to_dict() == handofftax.plan("s", **goal).policy.to_dict()


def test_run_needs_no_policy_where_the_study_has_one_or_there_is_no_choice():
    assert handofftax.run("records.jsonl", model="sim/flat", study="plain").policy.chunk == 1
    advice = ADDING["records"]()
    assert handofftax.run("records.jsonl", study="s").policy == advice.policy
    with pytest.raises(handofftax.BadInput, match="--policy"):
        handofftax.run("ledger", model="sim/flat", study="other")


def test_a_design_of_the_users_own_that_wins_decides_the_verdict_and_adds_no_steps():
    def own_agent(case, policy):
        steps, handoffs = (48, 0) if policy.options else (41, 4 if policy.hands_off else 0)
        return {
            "success": bool(policy.options) or case % 3 == 0,
            "loads": [900] * steps,
            "handoffs": handoffs,
        }

    designs = [{"name": "one"}, {"name": "compact", "compact_at_tokens": 800}, {"options": {"workers": 8}}]
    advice = handofftax.tune(own_agent, list(range(40)), policies=designs, episodes=120, study="s")
    assert (advice.policy.options, advice.verdict, advice.extra_steps) == ({"workers": 8}, "chain", None)
