"""Votes, races, selectors, verifiers, batches, explicit state and branches, against a scripted model."""

import asyncio
import json
from collections import Counter

import pytest

import handofftax
from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.core.verifier import VERIFIER_PROMPT
from handofftax.core.votes import SAMPLES_PER_LEAD
from handofftax.tasks.agent.chain import run_chain
from handofftax.tasks.agent.conversation import Caller
from handofftax.tasks.base import Episode, Step
from handofftax.tasks.builtin.branches import branches
from handofftax.tasks.builtin.hanoi import hanoi
from tests.models.server import HANG_UP, ChatServer, error, in_turn

ONE_STEP = Episode("Add.", [Step("3 + 4?", 7)])


def said(text, finish="stop"):
    return Reply(text=text, usage=Usage(100, 10), finish=finish)


async def play(policy, script, episode=ONE_STEP, depth=99, **caller):
    """`script` is the replies in order, or a function of the request."""
    requests, graded = [], []

    async def model(request):
        requests.append(request)
        reply = script(request) if callable(script) else script[len(requests) - 1]
        return said(reply) if isinstance(reply, str) else reply

    usual = {"design": "d", "episode": 0, "max_output_tokens": 50, "prefill": False, "check": "answer"}
    await run_chain(episode, policy, depth, Caller(model=model, **usual | caller), graded.append)
    return graded, requests


async def test_plurality_takes_equal_numbers_as_one_answer_and_bills_every_sample():
    (step,), requests = await play(Policy(votes=5), ["8", "ANSWER: 7.0", "9", "It is.\nanswer: 7", "10"])
    assert step.checks["answer"]
    assert (step.load, step.output_tokens) == (100, 50)
    assert [request.key.sample for request in requests] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("replies", "right"), [("7 7 8 9 10", False), ("7 8 7 9 7", True), ("7 7 8 9", False)]
)
async def test_a_majority_needs_more_than_half(replies, right):
    (step,), _ = await play(Policy(votes=len(replies.split()), vote_rule="majority"), replies.split())
    assert step.checks["answer"] is right


async def test_replies_that_were_cut_off_refused_or_empty_vote_for_nothing():
    spoilt = [said("8", "capped"), said("8", "capped"), said("8", "refused"), said("8", "refused"), "", ""]
    (step,), _ = await play(Policy(votes=7), [*spoilt, "7"])
    assert step.answer == "7"


async def test_a_tie_is_a_fair_lot_that_follows_the_seed_and_not_the_order():
    async def winner(seed, replies):
        return (await play(Policy(votes=2), replies, seed=seed))[0][0].answer

    winners = [await winner(seed, ["7", "8"]) for seed in range(200)]
    assert winners == [await winner(seed, ["8", "7"]) for seed in range(200)]
    assert 80 <= Counter(winners)["7"] <= 120


async def test_a_race_ends_at_the_first_lead_and_discards_the_malformed():
    (step,), requests = await play(Policy(ahead_by=2), ["8", "7", "", said("8", "capped"), "7", "7", "8"])
    assert (step.answer, len(requests)) == ("7", 6)


async def test_a_race_that_nobody_wins_is_stopped():
    (step,), requests = await play(Policy(ahead_by=2), lambda request: "")
    assert len(requests) == 2 * SAMPLES_PER_LEAD
    assert step.checks["answer"] is False


async def test_an_ensemble_takes_turns():
    _, requests = await play(Policy(votes=3, ensemble=("a", "b")), ["7"] * 3)
    assert [request.model for request in requests] == ["a", "b", "a"]


async def test_a_selector_can_overrule_the_majority_and_is_not_asked_when_all_agree():
    def script(request):
        if request.key.kind != "select":
            return ["8", "7", "8"][request.key.sample]
        return f"CHOICE: {1 if 'Candidate 1:' + chr(10) + '7' in request.messages[-1].content else 2}"

    policy = Policy(votes=3, vote_rule="selector")
    (step,), _ = await play(policy, script)
    assert (step.answer, step.output_tokens) == ("7", 40)
    assert len((await play(policy, ["8"] * 3))[1]) == 3
    assert (await play(policy, ["8", "7", "8", "CHOICE: 9"]))[0][0].answer == "8"


async def test_samples_in_flight_are_awaited_when_one_is_refused_by_the_budget():
    arrived = []

    async def model(request):
        if request.key.sample == 1:
            raise BudgetSpent("spent")
        await asyncio.sleep(0.01)
        arrived.append(request.key.sample)
        return said("7")

    caller = Caller(
        model=model,
        design="d",
        episode=0,
        max_output_tokens=9,
        prefill=False,
        check="answer",
        concurrent=True,
    )
    with pytest.raises(BudgetSpent):
        await run_chain(ONE_STEP, Policy(votes=4), 1, caller, lambda call: None)
    assert sorted(arrived) == [0, 2, 3]


@pytest.mark.parametrize("position", ["self", "fresh"])
async def test_a_rejected_reply_is_retried_once_and_leaves_no_trace_in_the_history(position):
    episode = Episode("Add.", [Step("3 + 4?", 7), Step("1 + 1?", 2)])
    script = ["8", "VERDICT: RIGHT? No.\n**Verdict:** wrong", "7", "2", "I cannot say."]
    graded, requests = await play(Policy(verify=position), script, episode)
    assert [(step.answer, step.load, step.output_tokens) for step in graded] == [
        ("7", 100, 30),
        ("2", 100, 20),
    ]
    assert [message.content for message in requests[3].messages] == ["Add.", "3 + 4?", "7", "1 + 1?"]
    review = requests[1].messages
    assert review[-1].content.endswith(VERIFIER_PROMPT)
    assert any(message.role == "assistant" for message in review) is (position == "self")
    assert all(words in "".join(message.content for message in review) for words in ("Add.", "3 + 4?", "8"))


RECORDS = Episode("Double it.", [Step(str(number), 2 * number) for number in range(1, 6)])


async def test_a_record_left_out_of_a_batch_is_asked_again_alone():
    script = ["RECORD 1: 2\nRECORD 3:\n1. one\n2. two\nANSWER: 6", "4", "**Record 1:** 8\n**Record 2:** 10"]
    graded, requests = await play(Policy(batch=3, chunk=3, note_tokens=0), script, RECORDS)
    assert [step.checks["answer"] for step in graded] == [True] * 5
    assert sum(step.output_tokens for step in graded) == 30
    assert [len(request.messages) for request in requests] == [2, 2, 2]


async def test_a_batch_is_voted_on_record_by_record():
    script = ["RECORD 1: 2\nRECORD 2: 0", "RECORD 1: 0\nRECORD 2: 4", "RECORD 1: 2\nRECORD 2: 4"]
    graded, requests = await play(Policy(batch=2, votes=3), script, RECORDS, depth=2)
    assert ([step.answer for step in graded], len(requests)) == (["2", "4"], 3)


async def test_a_batch_is_refused_where_steps_wait_on_replies():
    with pytest.raises(BadInput, match="known beforehand"):
        await play(Policy(batch=2), [], hanoi().episode(0, 31))


async def test_explicit_state_stands_in_for_the_history_and_costs_no_call():
    policy = Policy(chunk=1, strategy="state")
    graded, requests = await play(policy, lambda request: request.tag.right, hanoi(disks=3).episode(0, 7))
    assert [request.key.kind for request in requests] == ["step"] * 7
    assert all(step.checks["answer"] for step in graded)
    assert {len(request.messages) for request in requests} == {4}
    assert ": 3 2 1" in requests[0].messages[1].content
    with pytest.raises(BadInput, match="have none"):
        await play(policy, [], RECORDS)


async def test_a_branch_sees_only_itself_and_the_merge_only_their_results():
    episode = branches(width=3, length=4, step_tokens=20).episode(0, 13)
    graded, requests = await play(Policy(branches=True), lambda request: request.tag.right, episode)
    assert [len(request.messages) for request in requests] == [2, 4, 6, 8] * 3 + [4]
    results = requests[-1].messages[1].content
    finals = [int(graded[last].answer) for last in (3, 7, 11)]
    assert all(f"store {store}:\nANSWER: {final}" in results for store, final in enumerate(finals, 1))
    assert int(graded[-1].answer) == sum(finals)


async def test_a_branch_can_itself_be_a_chain():
    episode = branches(width=2, length=3, step_tokens=20).episode(0, 7)
    graded, _ = await play(Policy(branches=True, chunk=2), lambda request: request.tag.right, episode)
    assert [(call.kind, call.step) for call in graded if call.kind == "note"] == [("note", 2), ("note", 5)]


@pytest.mark.parametrize("rule", [{"votes": 3}, {"ahead_by": 3}])
def test_a_fault_of_transport_is_never_a_ballot(tmp_path, rule):
    (tmp_path / "task.jsonl").write_text(json.dumps({"steps": [{"input": "3 + 4?", "target": 7}]}))
    at_once = {"retry-after": "0"}
    script = in_turn(error(500, "ANSWER: 8", at_once), "7", error(429, "ANSWER: 8", at_once), HANG_UP, "7")
    with ChatServer(script) as server:
        done = handofftax.run(
            tmp_path / "task.jsonl",
            policy=rule,
            model="openai/m",
            base_url=server.url,
            study=tmp_path / "study",
        )
    assert (done.succeeded, done.spent.calls, done.spent.faults) == (1, 3, 3)


@pytest.mark.parametrize("fields", [{"vote_rule": "majority"}, {"ensemble": ("a",)}, {"thinking": -1}])
def test_half_a_rule_is_refused(fields):
    with pytest.raises(BadInput):
        Policy(**fields)
