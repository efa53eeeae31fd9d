"""Votes, races, verifiers and branches in every adapter, against what measuring sends and keeps."""

import asyncio
import json
import random
import re
import threading
from collections import Counter
from itertools import count

import pytest

from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.core.verifier import VERIFIER_PROMPT
from handofftax.core.wire import chat
from handofftax.integrations import Compactor
from handofftax.integrations.snippets import snippet
from handofftax.tasks.agent.chain import run_chain
from handofftax.tasks.agent.conversation import Caller
from handofftax.tasks.base import Episode, Step
from handofftax.tasks.tools import as_tools
from tests.integrations import frameworks
from tests.integrations.frameworks import SCHEMA, paste
from tests.integrations.server import SYSTEM, TASK, ToolLoopServer, text, unpaired

FRAMEWORKS = ["python", "langchain", "langgraph", "deepagents", "openai-agents", "pydantic-ai", "inspect"]
TOOLS = [{"type": "function", "function": {"name": "read_page", "parameters": SCHEMA}}]
POLICIES = [
    {"votes": 3},
    {"votes": 4},
    {"votes": 3, "vote_rule": "selector"},
    {"ahead_by": 2},
    {"verify": "self"},
    {"verify": "fresh"},
    {"votes": 3, "verify": "fresh", "chunk": 2, "note_tokens": 0},
]
PAGES = 3


class NoisyModel:
    """It reads `PAGES` pages and then answers. A reply depends on its prompt, and on how often that came."""

    def __init__(self, seed):
        self.seed, self.asked, self.requests, self.lock = seed, Counter(), [], threading.Lock()

    def __call__(self, messages, has_tools):
        seen = json.dumps([has_tools, *map(plain, messages)])
        with self.lock:
            self.requests.append(seen)
            self.asked[seen] += 1
            luck = random.Random(f"{self.seed} {seen} {self.asked[seen]}")
        last = text(messages[-1])
        if VERIFIER_PROMPT in last:
            return {"content": f"VERDICT: {luck.choice(['RIGHT', 'WRONG'])}"}
        if "CHOICE:" in last:
            return {"content": f"CHOICE: {luck.randint(1, 2)}"}
        read = [int(n) // 10 for each in messages for n in re.findall(r"PAGE-(\d+)", text(each))]
        step, noise = max(read, default=0) + 1, luck.choice([0, 0, 0, 1, 2])
        if step > PAGES:
            return {"content": f"ANSWER: {noise}"}
        function = {"name": "read_page", "arguments": json.dumps({"number": 10 * step + noise})}
        call = {"index": 0, "id": f"call_{10 * step + noise}", "type": "function", "function": function}
        return {"tool_calls": [call]}


def plain(message):
    """A message without what frameworks write in their own ways: its spacing of JSON and its empty fields."""
    calls = [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls") or ()]
    role = message["role"].replace("developer", "system")
    return role, text(message).replace('"number": ', '"number":'), calls


class Server(ToolLoopServer):
    def answer(self, request):
        request["load"] = 100
        self.requests.append(request)
        if unpaired(request["messages"]):
            return None
        message = self.model(request["messages"], bool(request.get("tools")))
        return message, "tool_calls" if "tool_calls" in message else "stop"


@pytest.fixture
def noisy():
    with Server() as running:
        yield running
        running.shutdown()


def measured(policy, model, steps):
    async def ask(request):
        message = model(chat.encode_messages(request.messages), bool(request.tools))
        reply = chat.decode_reply({"choices": [{"message": message, "finish_reason": "stop"}]})
        return Reply(text=reply.text, tool_calls=reply.tool_calls, usage=Usage(100, 10))

    graded, episode = [], Episode(SYSTEM, steps, tools=as_tools(TOOLS))
    caller = Caller(model=ask, design="d", episode=0, max_output_tokens=50, prefill=False, check="answer")
    asyncio.run(run_chain(episode, Policy(**policy), len(steps), caller, graded.append))
    return [call.answer for call in graded if call.kind == "step"]


def deployed(framework, server, policy, ran):
    """Return the names that the exported lines define, around a real agent loop whose tool logs to `ran`."""

    def read_page(number: int) -> str:
        """Read one page of the ledger."""
        ran.append(number)
        return f"PAGE-{number}"

    if framework == "python":
        from openai import OpenAI

        client = OpenAI(base_url=server.url, api_key="unused", max_retries=0)
        names = paste(framework, policy, client=client, model="agent")

        def run_loop(messages):
            while True:
                asked = [{"role": "system", "content": SYSTEM}, *messages]
                messages = [*messages, reply := names["next_reply"](asked, TOOLS).choices[0].message]
                if not reply.tool_calls:
                    return messages
                for call in reply.tool_calls:
                    result = read_page(**json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

        names["run_loop"] = run_loop
    elif framework in ("langchain", "deepagents"):
        from langchain.agents import create_agent

        model = frameworks.chat_model(server)
        names = paste(framework, policy, model=model, tools=[read_page])
        names["agent"] = create_agent(model, [read_page], system_prompt=SYSTEM, middleware=[names["handoff"]])
    elif framework == "langgraph":
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode, tools_condition

        names = paste(framework, policy, model=frameworks.chat_model(server), tools=[read_page])
        builder = StateGraph(MessagesState).add_node("tools", ToolNode([read_page]))
        builder.add_node(
            "model", lambda s: names["call_model"]({"messages": [("system", SYSTEM), *s["messages"]]})
        )
        builder.add_edge(START, "model").add_edge("tools", "model")
        names["graph"] = builder.add_conditional_edges("model", tools_condition).compile()
    elif framework == "openai-agents":
        from agents import function_tool

        model = frameworks.agents_model(server)
        names = paste(framework, policy, model=model, tools=[function_tool(read_page)])
        names["agent"].instructions = SYSTEM
    elif framework == "pydantic-ai":
        names = paste(framework, policy, model=frameworks.pydantic_model(server), tools=[read_page])
        names["agent"].instructions(lambda: SYSTEM)
    else:
        names = _inspect(server, policy, read_page)
    return names


def _inspect(server, policy, read_page):
    from inspect_ai.agent import AgentPrompt, react
    from inspect_ai.model import get_model
    from inspect_ai.tool import ToolDef

    async def execute(number: int) -> str:
        return read_page(number)

    tools = [ToolDef(execute, "read_page", "Read one page of the ledger.", {"number": "Which."}).as_tool()]
    names = paste("inspect", policy, tools=tools)
    model = get_model("openai-api/local/agent", base_url=server.url, api_key="unused", memoize=False)
    prompt = AgentPrompt(SYSTEM, handoff_prompt=None, assistant_prompt=None, submit_prompt=None)
    names["agent"] = react(tools=tools, prompt=prompt, model=names["handoff"].model(model), submit=False)
    return names


def finish(names, result):
    if not asyncio.iscoroutine(result):
        return result
    if "react" not in names:
        return asyncio.run(result)
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.solver import solver

    @solver
    def in_a_sample():  # Inspect's agent runs nowhere else.
        async def solve(state, generate):
            names["result"] = await result
            return state

        return solve

    task = Task([Sample(TASK)], solver=in_a_sample())
    (log,) = eval(task, model="mockllm/model", display="none", log_realtime=False, ctl_server=False)
    assert log.status == "success", log.error
    return names["result"]


def run_task(names):
    """Run the exported agent on the task alone, and return its last reply."""
    form = names["handoff"]._compaction.form

    return form.as_messages(finish(names, names["run_agent"]([form.write(Message("user", TASK))])))[
        -1
    ].content


def page_result(call):
    return f"PAGE-{json.loads(call.arguments)['number']}"


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_measuring_and_the_adapter_send_the_same_requests_and_keep_the_same_replies(framework, noisy):
    steps = [Step("" if n else TASK, "0", result=page_result) for n in range(PAGES + 1)]
    kept_a_wrong_one = False
    for seed, policy in zip(count(100 * FRAMEWORKS.index(framework)), POLICIES):
        reference, noisy.model, ran = NoisyModel(seed), NoisyModel(seed), []
        *calls, answer = measured(policy, reference, steps)
        # With `branches` the exported lines also have `run_agent`. It changes nothing in one conversation.
        names = deployed(framework, noisy, policy | {"branches": True}, ran)
        if "chunk" in policy:  # A measured step is no task to keep, and exported lines take no `keep_first`.
            names["handoff"]._compaction._engine._keep_first = 0

        assert run_task(names) == f"ANSWER: {answer}", policy
        assert noisy.model.requests == reference.requests, policy
        assert [f'read_page {{"number": {number}}}' for number in ran] == calls, policy
        outcome = names["handoff"].outcome(True)
        assert outcome["loads"] == [100] * (PAGES + 1)
        assert outcome["usage"]["prompt_tokens"] == 100 * len(reference.requests)
        kept_a_wrong_one |= any(number % 10 for number in ran)
    assert kept_a_wrong_one


def in_turn(*replies):
    waiting = iter(replies)
    return lambda *_: {"content": next(waiting)}


@pytest.mark.parametrize("branches", [True, False])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_branches_are_asked_as_measuring_asks_them(framework, branches, noisy):
    def model(sent):
        def answer(messages, _):
            sent.append(json.dumps([*map(plain, messages)]))
            return {"content": f"Done with {text(messages[-1])}"}

        return answer

    requests, reference, sent = {"north": "Count the bolts.", "south": "Count the nuts."}, [], []
    steps = [*(Step(words, "0", branch=name) for name, words in requests.items()), Step("Add them.", "0")]
    measured({"branches": branches}, model(reference), steps)
    noisy.model = model(sent)
    names = deployed(framework, noisy, {"branches": True}, [])
    names["handoff"].policy = Policy(branches=branches)

    assert "branches" not in names["handoff"].outcome(True)["applied"]
    assert finish(names, names["solve"](requests, "Add them.")) == "Done with Add them."
    assert sorted(sent) == sorted(reference)
    assert "branches" in names["handoff"].outcome(True)["applied"]


async def stream_of(framework, names):
    if framework == "openai-agents":
        from agents import Runner

        events = Runner.run_streamed(names["agent"], TASK).stream_events()
        raw = [event.data async for event in events if event.type == "raw_response_event"]
        return "".join(event.delta for event in raw if event.type == "response.output_text.delta")
    if framework == "pydantic-ai":
        async with names["agent"].run_stream(TASK) as result:
            return "".join([piece async for piece in result.stream_text(delta=True)])
    graph = names.get("graph") or names["agent"]
    stream = graph.astream({"messages": [("user", TASK)]}, stream_mode="messages")
    return "".join([message.text async for message, _ in stream])


@pytest.mark.parametrize("framework", ["langchain", "langgraph", "openai-agents", "pydantic-ai"])
def test_only_the_winner_is_streamed(framework, noisy):
    noisy.model = in_turn("Eight.", "Seven.", "Seven.", "VERDICT: RIGHT")
    names = deployed(framework, noisy, {"votes": 3, "verify": "self"}, [])
    assert asyncio.run(stream_of(framework, names)) == "Seven."
    assert names["handoff"].outcome(True)["usage"]["output_tokens"] == 40


@pytest.mark.parametrize("framework", ["langchain", "langgraph", "openai-agents", "inspect"])
def test_without_a_majority_the_reply_is_empty(framework, noisy):
    noisy.model = in_turn("7", "8", "9")
    names = deployed(framework, noisy, {"votes": 3, "vote_rule": "majority", "branches": True}, [])
    assert run_task(names) == ""


QUESTION = [{"role": "user", "content": "3 + 4?"}]


def test_the_first_sample_goes_alone_and_the_rest_together():
    calls, together = count(), threading.Barrier(4, timeout=10)

    def ask(messages):
        if next(calls):
            together.wait()
        return "7"

    assert Compactor({"votes": 5}).decide(QUESTION, ask) == "7"


@pytest.mark.parametrize(
    ("rule", "replies", "kept"),
    [
        ("plurality", ["8", "It is.\nANSWER: 7.0", "answer: 7"], "It is.\nANSWER: 7.0"),
        ("plurality", ['{"a": 2}', '{"a": 1, "b": 2}', '{"b":2,"a":1}'], '{"a": 1, "b": 2}'),
        ("plurality", ["", "", "7"], "7"),
        ("majority", ["7", "8", "9"], None),
    ],
)
async def test_what_a_reply_votes_for(rule, replies, kept):
    waiting = iter(replies)

    async def ask(messages):
        return next(waiting)

    assert await Compactor({"votes": 3, "vote_rule": rule}).adecide(QUESTION, ask) == kept


def test_a_fresh_verifier_gets_anthropics_system_prompt_and_calls_quoted():
    call = {"type": "tool_use", "id": "a", "name": "read_page", "input": {"number": 1}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Seven bolts."}
    history = [*QUESTION, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    sent = []

    def ask(messages, system, tools, checking):
        sent.append((messages, system, tools))
        return "VERDICT: RIGHT" if checking else "7"

    assert Compactor({"verify": "fresh"}).decide(history, ask, system=SYSTEM, tools=TOOLS) == "7"
    (quoted,), system, tools = sent[1]
    assert (system, tools) == ("You review the work of another agent.", None)
    for part in (f"Instructions:\n{SYSTEM}", "CALL: read_page", "Result:\nSeven bolts.", "Reply:\n7"):
        assert part in quoted["content"]


def test_samples_that_arrived_are_billed_when_another_fails():
    calls, compactor = count(), Compactor({"votes": 3})

    def ask(messages):
        if next(calls) == 1:
            raise ConnectionError
        return {"role": "assistant", "content": "7", "usage": {"prompt_tokens": 100, "completion_tokens": 1}}

    with pytest.raises(ConnectionError):
        compactor.decide(QUESTION, ask)
    assert compactor.outcome(False)["usage"]["prompt_tokens"] == 200


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda: Compactor({"votes": 3}).compact(QUESTION), "cannot apply this policy's votes"),
        (lambda: Compactor({"votes": 3, "ensemble": ["a/b"]}), "ensemble"),
        (lambda: Compactor({"votes": 3}).decide(QUESTION, lambda messages: "7", tools=TOOLS), "`tools`"),
        (lambda: Compactor({}).run_branches(["a"], list, "Add."), "branches must be"),
        (lambda: Compactor({}).run_branches({"a": "Go."}, list, "Add."), "does not end with its reply"),
        (lambda: snippet("anthropic", Policy(votes=3)), "cannot apply this policy's votes"),
        (lambda: snippet("langchain", Policy(thinking=9)), "cannot apply this policy's thinking"),
    ],
)
def test_refusals(use, words):
    with pytest.raises(BadInput, match=words):
        use()


def test_the_agents_sdk_passes_on_cache_writes():
    from agents import ModelResponse
    from agents import Usage as SdkUsage
    from openai.types.responses.response_usage import InputTokensDetails

    from handofftax.integrations.openai_agents import _usage

    details = InputTokensDetails.model_validate({"cached_tokens": 20, "cache_write_tokens": 70})
    usage = SdkUsage(input_tokens=100, output_tokens=5, input_tokens_details=details)
    assert _usage(ModelResponse([], usage, None)) == Usage(100, 5, 20, 70)
