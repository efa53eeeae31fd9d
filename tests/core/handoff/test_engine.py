"""Over random conversations and policies, measuring and production do the same thing."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from handofftax import Compactor
from handofftax.advice.replay import Carryover, RunSizes
from handofftax.core import handoff
from handofftax.core.calls import Reply
from handofftax.core.handoff.turns import OWN_MESSAGES
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.core.wire import chat
from handofftax.tasks.agent.chain import run_chain
from handofftax.tasks.agent.conversation import Caller
from handofftax.tasks.base import Episode, Step

pytestmark = pytest.mark.filterwarnings("ignore::handofftax.integrations.PolicyWarning")

SEEDS = range(400)
TOOL = Tool("look", "Look a thing up.", {"type": "object", "properties": {"what": {"type": "string"}}})
LATEST = "<latest>"


def written(note, messages):
    """A real note names the latest reply that it was written from, and keeps its length."""
    numbers = re.findall(r"Reply (\d+)", json.dumps(messages))
    return replace(note, text=note.text.replace(LATEST, f"Reply {numbers[-1]}".ljust(len(LATEST))))


def words(label, tokens):
    return f"{label} ".ljust(4 * tokens, "x")


@dataclass
class Case:
    episode: Episode
    policy: Policy
    replies: list[Reply]
    """One a step."""
    notes: list[Reply]
    """One a call for a note, in order."""
    scale: float
    """The server's tokens to one that the text suggests."""

    def counted(self, reply, messages):
        return replace(reply, usage=Usage(round(self.scale * len(json.dumps(messages)) / 4), 5))


def random_case(seed, *, mixed=True):
    """Unless `mixed`, either every step calls tools on one opening request, or none does."""
    rng = Random(seed)
    calling, failing = rng.choice([0, 0, 0.5, 1] if mixed else [0, 1]), rng.choice([0, 0, 0.3, 0.8])
    steps, replies = [], []
    for number in range(rng.randint(8, 30)):
        calls = rng.choice([1, 1, 3]) * (rng.random() < calling)
        unprompted = replies and replies[-1].tool_calls and (rng.random() < 0.8 or not mixed)
        said = "" if unprompted else words(f"Input {number}", round(rng.lognormvariate(4, 0.8)) + 8)
        steps.append(Step(said, result=words(f"Result {number}", round(rng.lognormvariate(4, 1)) + 8)))
        made = tuple(ToolCall(f"c{number}.{n}", "look", '{"what": "it"}') for n in range(calls))
        replies.append(Reply(text=words(f"Reply {number}", rng.randint(4, 40)), tool_calls=made))
    note_tokens = rng.choice([20, 80, 200])
    failures = [
        Reply(text=" "),
        Reply(text="Half a no", finish="capped"),
        Reply(text="No.", finish="refused"),
    ]
    failures += [Reply(text="", tool_calls=(ToolCall("n", "look"),))] * bool(calling)
    failures += [Reply(text='<tool_call>{"name": "look"}</tool_call>'), Reply(text="<thinking>Hm")] * mixed
    failures += [Reply(text="I'm sorry, but I can't help with that."), Reply(text="<note></note>")] * mixed
    musing = rng.choice(["", "<scratchpad>What matters?</scratchpad>\n"]) if mixed else ""
    notes = [
        rng.choice(failures)
        if rng.random() < failing
        else Reply(text=musing + words(f"Note {LATEST}", note_tokens))
        for _ in range(2 * len(steps))
    ]
    by_steps = rng.random() < 0.3
    policy = Policy(
        chunk=rng.randint(1, 6) if by_steps else None,
        compact_at_tokens=None if by_steps else rng.choice([100, 200, 300, 450, 700, 1200]),
        strategy=rng.choice(["note", "note", "reset", "mask"]),
        note_tokens=note_tokens,
        keep_recent=rng.choice([0, 0, 1, 2, 3, 6]),
    )
    system = words("System", rng.randint(5, 150))
    episode = Episode(system, steps, tools=(TOOL,) * bool(calling), note="List the {bolts}.")
    return Case(episode, policy, replies, notes, rng.choice([0.7, 1, 1.6]))


async def measured(case, count=None):
    """Each request as (messages, tools, a note's cap), and each graded call."""
    sent, graded, notes = [], [], iter(case.notes)

    async def model(request):
        messages, is_note = chat.encode_messages(request.messages), request.key.kind == "note"
        sent.append((messages, chat.encode_tools(request.tools), request.max_output_tokens * is_note))
        reply = written(next(notes), messages) if is_note else case.replies[request.key.step - 1]
        return (
            replace(reply, usage=Usage(count(request.messages))) if count else case.counted(reply, messages)
        )

    caller = Caller(model=model, design="d", episode=0, max_output_tokens=512, prefill=False, check="answer")
    await run_chain(case.episode, case.policy, len(case.replies), caller, graded.append)
    return sent, graded


def as_chat(reply):
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.tool_calls
    ]
    return {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})


def in_production(case, *, keep_returned):
    sent, notes, tools = [], iter(case.notes), chat.encode_tools(case.episode.tools)

    def write_note(messages, max_tokens, tools):
        sent.append((messages, tools or [], max_tokens))
        note = written(next(notes), messages)
        reason = {"stop": "stop", "capped": "length", "refused": "content_filter"}[note.finish]
        return {"choices": [{"message": as_chat(note), "finish_reason": reason}]}

    exported = replace(case.policy, note_prompt=handoff.request_template(carry=case.episode.note))
    compactor = Compactor(exported, write_note, keep_first=0)
    history = [{"role": "system", "content": case.episode.system}]
    for step, reply in zip(case.episode.steps, case.replies, strict=True):
        history += [{"role": "user", "content": step.input}] * bool(step.input)
        messages = compactor.compact(history, tools=tools)
        sent.append((messages, tools, 0))
        compactor.record(case.counted(reply, messages).usage.prompt_tokens)
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": step.result} for call in reply.tool_calls
        ]
        history = [*(messages if keep_returned else history), as_chat(reply), *results]
    return sent, compactor


async def test_measuring_and_the_compactor_send_the_same_requests():
    met = Counter()
    for seed in SEEDS:
        case = random_case(seed)
        sent, graded = await measured(case)
        applied, compactor = in_production(case, keep_returned=seed % 2)
        assert applied == sent, f"seed {seed}"
        assert compactor.handoffs == graded[-1].generation, f"seed {seed}"
        if compactor.handoffs:
            met[case.policy.handoff, bool(case.episode.tools), bool(case.policy.keep_recent)] += 1
        met["failed notes"] += any(call.capped for call in graded)
        met["no room"] += max(compactor.loads) > 2 * (case.policy.compact_at_tokens or 10**9)
    assert len(met) == 3 * 2 * 2 + 2
    assert min(met.values()) >= 5


def size(messages):
    return sum(OWN_MESSAGES.read(message).tokens for message in messages)


def replayed(case):
    """From the sizes of the messages alone."""
    steps, tools = case.episode.steps, bool(case.episode.tools)
    opening = [Message("system", case.episode.system)]
    inputs = [size([Message("user", step.input)]) for step in steps]
    if tools:
        opening.append(Message("user", steps[0].input))
        results = [
            size(Message("tool", step.result, tool_call_id=call.id) for call in reply.tool_calls)
            for step, reply in zip(steps, case.replies, strict=True)
        ]
        inputs = [0, *results[:-1]]
    replies = [size([Message("assistant", reply.text, reply.tool_calls)]) for reply in case.replies]
    stand_in = ()
    if case.policy.handoff == "note":
        stand_in = handoff.note_turns(words("Note", case.policy.note_tokens), user_speaks_next=not tools)
        stand_in += (Message("assistant", "Understood."),) * tools
    blank = Message("tool", handoff.MASK, tool_call_id="c1.0") if tools else Message("user", handoff.MASK)
    messages = np.array([1, *(len(reply.tool_calls) or 1 for reply in case.replies[:-1])])
    workload = RunSizes.of_conversation(size(opening), inputs, replies, tools=tools, messages=messages)
    carryover = Carryover(note=size(stand_in), asking=1, mask=size([blank]))
    return workload.replay(case.policy, carryover, lambda _, tries: case.notes[tries].finish != "stop")


async def test_the_replay_of_the_workload_predicts_each_handoff_and_each_load():
    met = Counter()
    for seed in SEEDS:
        case = random_case(seed, mixed=False)
        case.notes = [
            note if note.text.startswith("Note") else Reply(text="", finish="capped") for note in case.notes
        ]
        _, graded = await measured(case, size)
        steps, replay = [call for call in graded if call.kind == "step"], replayed(case)
        assert replay.handoffs.cumsum().tolist() == [call.generation for call in steps], f"seed {seed}"
        assert replay.loads.tolist() == [call.load for call in steps], f"seed {seed}"
        assert replay.note_loads.nonzero()[0].tolist() == [
            call.step for call in graded if call.kind == "note"
        ]
        met[case.policy.handoff, bool(case.episode.tools), bool(case.policy.keep_recent)] += (
            replay.handoffs.any()
        )
    assert len(met) == 3 * 2 * 2
    assert min(met.values()) >= 5
