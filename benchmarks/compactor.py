"""CPU time of a call to the `Compactor`, given a whole history of 10,000 messages each time.

Then that of the LangGraph adapter, as more conversations of 200 messages take turns.

python -m benchmarks.compactor
"""

import json
import re
import statistics
import time
import warnings

from handofftax import Compactor

MESSAGES, CALLS = 10_000, 200
POLICIES = {
    "note": {"compact_at_tokens": 20_000},
    "mask": {"compact_at_tokens": 20_000, "strategy": "mask"},
    "mask every 10 steps": {"chunk": 10, "strategy": "mask"},
    "never": {},
}


def chat_step(number):
    call = {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": f"Page {number} next.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": f"Page {number}. " + "word " * 200},
    ]


def anthropic_step(number):
    thought = {"type": "thinking", "thinking": f"Page {number} next.", "signature": "s" * 200}
    call = {"type": "tool_use", "id": f"c{number}", "name": "read", "input": {"page": number}}
    result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": "word " * 200}
    return [{"role": "assistant", "content": [thought, call]}, {"role": "user", "content": [result]}]


def milliseconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return 1000 * (time.process_time() - start)


def write_note(messages, max_tokens):
    """Name the last two calls, since a note that holds nothing from the history is not used."""
    return "Done: " + ", ".join(re.findall(r"\bc\d+", json.dumps(messages[-5:]))) + "."


def measure(step, policy):
    compactor = Compactor(policy, write_note)
    history = [{"role": "user", "content": "Read every page."}]
    history += [message for number in range(MESSAGES // 2) for message in step(number)]

    def call():
        compactor.compact(history)
        compactor.record(compactor.loads[-1])

    first, later = milliseconds(call), []
    for number in range(MESSAGES, MESSAGES + CALLS):
        history += step(number)
        later.append(milliseconds(call))
    return first, statistics.mean(later), max(later), milliseconds(json.dumps, history)


def langgraph_call(conversations, rounds=5):
    from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
    from langchain_core.runnables import RunnableLambda

    from handofftax.integrations.langgraph import HandoffModel

    model = HandoffModel(RunnableLambda(lambda _: AIMessage("Noted.")), {"compact_at_tokens": 1_000_000})
    histories = []
    for own in range(conversations):
        steps = (message for number in range(100) for message in chat_step(1000 * own + number))
        histories.append([HumanMessage(f"Read book {own}."), *convert_to_messages(steps)])

    def take_turns():
        for history in histories:
            history += [model.invoke(history), HumanMessage("Go on.")]

    take_turns()
    return min(milliseconds(take_turns) for _ in range(rounds)) / conversations


def main():
    warnings.simplefilter("ignore")
    print(f"{'Milliseconds':<36}{'first':>8}{'mean':>8}{'most':>8}{'json.dumps':>12}")
    for step in (chat_step, anthropic_step):
        for name, policy in POLICIES.items():
            first, mean, most, encoding = measure(step, policy)
            label = f"{step.__name__.removesuffix('_step')}, {name}"
            print(f"{label:<36}{first:8.1f}{mean:8.1f}{most:8.1f}{encoding:12.1f}")
    for conversations in (16, 64, 256):
        print(f"LangGraph, {conversations} conversations: {langgraph_call(conversations):.2f} ms a call")


if __name__ == "__main__":
    main()
