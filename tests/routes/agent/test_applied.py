"""`tune` reports only what the agent applied, and the design that it picks can be deployed."""

import random
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import handofftax
from handofftax import BadInput, tune
from handofftax.integrations import Compactor
from tests.routes.agent.agent import Agent

CASES = list(range(100))
EXAMPLES = Path(__file__).parents[3] / "examples"


def saying(applied):
    return Agent(lambda outcome, *_: outcome | {"applied": applied})


@pytest.mark.parametrize(
    "options", [{}, {"margin": 10}, {"baseline": {"chunk": 9, "compact_at_tokens": 6000}}]
)
def test_an_agent_that_says_nothing_is_given_only_thresholds(options):
    tune(agent := saying(None), CASES, episodes=200, **options)
    chains = {policy for _, policy in agent.calls if policy.hands_off}
    assert len(chains) > 3
    assert {(each.note_tokens, each.note_prompt, each.strategy) for each in chains} == {(300, None, None)}


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"policies": [{}, {"votes": 3}]}, "votes"),
        ({"policies": [{}, {"branches": True}]}, "branches"),
        ({"policies": [{}, {"thinking": 0}]}, "thinking"),
        ({"note_prompt": "Be brief."}, "note_prompt"),
        ({"note_tokens": [100, 200]}, "note_tokens"),
    ],
)
@pytest.mark.parametrize("applied", [None, ["compact_at_tokens"]])
def test_a_field_that_was_asked_for_and_not_applied_stops_the_tuning(options, field, applied):
    with pytest.raises(BadInput, match=f"applied the policy's {field}"):
        tune(agent := saying(applied), CASES, episodes=60, study="s", concurrency=1, **options)
    assert len(agent.calls) < 10
    runs = handofftax.export("s", to="calls").to_dict()["calls"]
    assert runs[-1]["void"]


def test_an_adapters_refusal_stops_the_tuning_and_is_no_failure():
    def agent(case, policy):
        compactor = Compactor(policy)
        compactor.compact([{"role": "user", "content": "Go."}])
        return compactor.outcome(True)

    source = "from handofftax.integrations import Compactor as C; c = C(); c.compact([]); c.report(True)"
    for command in (agent, shlex.join([sys.executable, "-c", source])):
        with pytest.raises(BadInput, match=r"cannot apply this policy's verify.*decide\("):
            tune(
                command, CASES, episodes=8, policies=[{"verify": "self"}, {"verify": "fresh"}], concurrency=1
            )


def test_votes_in_a_loop_of_ones_own_are_tried_and_billed():
    def agent(case, policy):
        luck, compactor = random.Random(f"{case} {policy}"), Compactor(policy)

        def ask(messages):
            answer = "7" if luck.random() < 0.7 else str(luck.random())
            return {"role": "assistant", "content": answer, "usage": {"prompt_tokens": 100}}

        replies = [compactor.decide([{"role": "user", "content": "3 + 4?"}], ask) for _ in range(4)]
        return compactor.outcome(all(reply["content"] == "7" for reply in replies))

    advice = tune(agent, CASES, episodes=60, policies=[{}, {"votes": 5}])
    assert advice.policy.votes == 5
    assert advice.choice.prompt_tokens == pytest.approx(5 * advice.baseline.prompt_tokens, rel=0.1)


def test_thresholds_are_searched_beside_named_designs():
    designs = [{"name": "solo"}, {"name": "team", "options": {"workers": 4}}]
    advice = tune(agent := Agent(), CASES, episodes=120, policies=designs)
    added = {policy for _, policy in agent.calls if policy.hands_off}
    assert 2 <= len(added) <= 4 and {policy.name for policy in added} == {"solo"}
    assert advice.policy in added

    team_wins = Agent(
        lambda outcome, case, policy: outcome | {"success": policy.name == "team" or case % 3 == 0}
    )
    advice = tune(team_wins, CASES[:90], episodes=80, policies=designs)
    assert advice.policy.name == "team"
    assert "The choice is a design of your own." in " ".join(str(advice).split())


def test_the_guides_agent_is_deployed_as_it_was_tried(monkeypatch):
    monkeypatch.delenv("HANDOFFTAX_POLICY", raising=False)
    example = runpy.run_path(str(EXAMPLES / "research_agent.py"))
    designs = EXAMPLES / "research_designs.jsonl"
    advice = tune(example["research"], CASES, episodes=48, policies=designs, study="s", concurrency=1)
    assert advice.policy != advice.baseline.policy
    tried = handofftax.trial("s", command=example["research"], episodes=20).arms[-1]
    assert tried.policy == advice.policy

    names = {"model": example["SimulatedModel"](luck=random.Random(1)), "tools": [example["read_page"]]}
    exec(handofftax.export("s", to="langchain").text, names)

    def run_agent(messages):
        return names["agent"].invoke({"messages": messages})["messages"]

    replies = [
        names["handoff"].run_branches(example["BRANCHES"], run_agent, example["MERGE"]) for _ in range(30)
    ]
    assert tried.observed.low <= sum(map(example["is_right"], replies)) / 30 <= tried.observed.high
