import pytest

from handofftax.core import handoff
from handofftax.core.calls import Reply
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.core.usage import Usage
from handofftax.tasks.agent.chain import run_chain
from handofftax.tasks.agent.conversation import Caller
from handofftax.tasks.base import Episode, Step

EPISODE = Episode("Echo.", [Step(f"say {n}", n) for n in range(1, 8)], note="Keep the count.")


def echo(request):
    if request.key.kind == "note":
        return {"text": f"note after {request.key.step}"}
    return {"text": f"ANSWER: {request.key.step}"}


async def run(policy, script=echo, episode=EPISODE, **caller):
    requests, graded = [], []

    async def model(request):
        requests.append(request)
        return Reply(usage=Usage(100 * len(request.messages), 3), **script(request))

    settings = {"design": "d", "episode": 0, "max_output_tokens": 50, "prefill": False, "check": "answer"}
    await run_chain(episode, policy, 7, Caller(model=model, **settings | caller), graded.append)
    return requests, graded


def contents(request):
    return [message.content for message in request.messages]


async def test_one_agent_carries_everything():
    requests, graded = await run(ONE_AGENT)
    assert [len(request.messages) for request in requests] == [2, 4, 6, 8, 10, 12, 14]
    assert [(call.position, call.generation, call.checks["answer"]) for call in graded][-1] == (7, 0, True)


async def test_a_chain_asks_for_a_note_after_each_chunk_and_starts_the_next_agent_from_it():
    requests, graded = await run(Policy(chunk=3, note_tokens=40))
    assert [(call.kind[0], call.step, call.position, call.generation) for call in graded] == [
        *[("s", 1, 1, 0), ("s", 2, 2, 0), ("s", 3, 3, 0), ("n", 3, 3, 0)],
        *[("s", 4, 1, 1), ("s", 5, 2, 1), ("s", 6, 3, 1), ("n", 6, 3, 1), ("s", 7, 1, 2)],
    ]
    asking, fresh = requests[3], requests[4]
    assert asking.messages[:-2] == requests[2].messages
    assert "40 tokens" in contents(asking)[-1]
    assert "Keep the count." in contents(asking)[-1]
    note = [turn.content for turn in handoff.note_turns("note after 3", user_speaks_next=True)]
    assert contents(fresh) == ["Echo.", *note, "say 4"]


async def test_no_note_is_written_after_the_last_step():
    requests, _ = await run(Policy(chunk=7))
    assert {request.key.kind for request in requests} == {"step"}


async def test_a_reset_writes_no_note_and_keeps_only_the_tail_asked_for():
    requests, _ = await run(Policy(chunk=3, note_tokens=0))
    assert contents(requests[3]) == ["Echo.", "say 4"]
    requests, _ = await run(Policy(chunk=3, note_tokens=0, keep_recent=1))
    assert contents(requests[3]) == ["Echo.", "say 3", "ANSWER: 3", "say 4"]


@pytest.mark.parametrize("bad", [{"text": " "}, {"text": "half a no", "finish": "capped"}])
async def test_a_failed_note_keeps_the_history_and_is_asked_for_again(bad):
    requests, graded = await run(
        Policy(chunk=3),
        lambda request: bad if (request.key.kind, request.key.step) == ("note", 3) else echo(request),
    )
    assert len(requests[4].messages) == 8
    assert [(call.step, call.capped) for call in graded if call.kind == "note"] == [(3, True), (4, False)]
    assert [call.chunk for call in graded if call.generation == 1] == [4, 4, 4]


async def test_a_threshold_in_tokens_goes_by_the_servers_count():
    # The server counts 100 for each message, which is over three times what this text suggests.
    wordy = Episode("Echo.", [Step(f"{'Now, ' * 40}say {n}", n) for n in range(1, 8)])
    _, graded = await run(Policy(compact_at_tokens=750, note_tokens=0), episode=wordy)
    assert [call.load for call in graded] == [200, 400, 600, 200, 400, 600, 200]


async def test_a_failed_note_is_asked_for_again_less_and_less_often():
    def no_notes(request):
        return {"text": ""} if request.key.kind == "note" else echo(request)

    _, graded = await run(Policy(chunk=2), no_notes)
    assert [call.step for call in graded if call.kind == "note"] == [2, 3, 4, 6]


async def test_a_reply_cut_off_by_its_budget_fails_even_if_it_is_right():
    _, graded = await run(ONE_AGENT, lambda request: echo(request) | {"finish": "capped"})
    assert all(call.capped and not any(call.checks.values()) for call in graded)


async def test_a_fork_replays_the_single_agents_first_chunk_and_hands_off_once():
    requests, graded = await run(Policy(chunk=2), trunk="single", forked=True)
    assert [request.key.design for request in requests] == ["single"] * 2 + ["d"] * 6
    assert [(call.kind, call.step) for call in graded] == [("note", 2), *(("step", n) for n in range(3, 8))]


async def test_a_branch_shares_the_same_first_chunk_and_then_follows_its_policy_to_the_end():
    requests, graded = await run(Policy(chunk=2), trunk="single")
    assert [request.key.design for request in requests] == ["single"] * 2 + ["d"] * 8
    assert [call.step for call in graded if call.kind == "note"] == [2, 4, 6]


@pytest.mark.parametrize("prefill", [True, False])
async def test_a_prefix_is_prefilled_or_else_asked_for_in_words(prefill):
    episode = Episode("", [Step("Where?", "in 3", prefix="in", prefix_output_tokens=2)])
    reply = {"text": "in 3", "finish": "capped" if prefill else "stop"}
    (request,), (call,) = await run(ONE_AGENT, lambda _: reply, episode, prefill=prefill)
    assert (request.prefix, request.max_output_tokens) == (("in", 2) if prefill else ("", 50))
    assert ('begins "in"' in contents(request)[0]) is not prefill
    assert call.checks["answer"]
