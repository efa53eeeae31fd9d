"""A tool-using agent that `handofftax tune` can run. It totals a ledger, which it reads a page at a time.

    handofftax tune --cases examples/cases.jsonl --episodes 100 --command \
        "python examples/ledger_agent.py --base-url http://localhost:8000/v1 --model NAME"

Without --base-url it talks to a simulated model, so that it can be tried for nothing.
"""

import argparse
import json
import os
import random
import re
import urllib.request

from handofftax.integrations import Compactor

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "read_page",
            "description": "Read one page of the ledger.",
            "parameters": {
                "type": "object",
                "properties": {"number": {"type": "integer"}},
                "required": ["number"],
            },
        },
    }
]


def entries(case, number):
    rng = random.Random(f"{case['id']}/{number}")
    return [(rng.choice(["bolts", "nuts", "washers", "rivets"]), rng.randint(1, 9)) for _ in range(20)]


def read_page(case, arguments):
    try:
        number = int(json.loads(arguments)["number"])
    except (ValueError, KeyError, TypeError):
        return 'Call it with {"number": N}.'
    if not 1 <= number <= case["pages"]:
        return "There is no such page."
    lines = (
        f"The stockroom received and shelved this delivery: {n} {item}." for item, n in entries(case, number)
    )
    return "\n".join([f"Page {number}", *lines])


def solve(case, compactor, chat, pages=None):
    """The total of these `pages`, by default all; or None if the model gives none."""
    pages = pages or range(1, case["pages"] + 1)
    task = (
        f"Read pages {pages[0]} to {pages[-1]} of the ledger in order, one at a time, and count the "
        f"{case['item']} delivered. End with a line 'ANSWER: total'."
    )
    messages = [{"role": "user", "content": task}]
    for _ in range(2 * len(pages) + 2):
        reply = chat(compactor.compact(messages, tools=TOOLS), 1000, TOOLS)
        compactor.record(reply)
        messages.append(message := reply["choices"][0]["message"])
        if not message.get("tool_calls"):
            answers = re.findall(r"ANSWER:\W*(\d+)", message["content"] or "")
            return int(answers[-1]) if answers else None
        for call in message["tool_calls"]:
            result = read_page(case, call["function"]["arguments"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return None


def true_total(case):
    pages = (entries(case, number) for number in range(1, case["pages"] + 1))
    return sum(count for page in pages for item, count in page if item == case["item"])


def endpoint(base_url, model):
    def chat(messages, max_tokens, tools):
        body = {"model": model, "messages": messages, "max_tokens": max_tokens} | (
            {"tools": tools} if tools else {}
        )
        headers = {
            "Content-Type": "application/json",
            "Authorization": f"Bearer {os.getenv('OPENAI_API_KEY')}",
        }
        request = urllib.request.Request(f"{base_url}/chat/completions", json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=300) as response:
            return json.load(response)

    return chat


def connect(description):
    """The model that the command line names, and whether it is simulated."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--base-url", help="An OpenAI-compatible server. Its key is read from OPENAI_API_KEY."
    )
    parser.add_argument("--model")
    options = parser.parse_args()
    if "HANDOFFTAX_CASE" not in os.environ:
        parser.error("run this through `handofftax tune`, or set HANDOFFTAX_CASE and HANDOFFTAX_POLICY")
    if options.base_url:
        return endpoint(options.base_url.rstrip("/"), options.model), False
    from simulated_model import simulated_model

    return simulated_model(seed=os.getenv("HANDOFFTAX_RUN")), True


def main():
    chat, simulated = connect(__doc__)
    case = json.loads(os.environ["HANDOFFTAX_CASE"])
    compactor = Compactor(write_note=chat)  # The policy comes from HANDOFFTAX_POLICY.
    answer = solve(case, compactor, chat)
    print(json.dumps(compactor.outcome(answer == true_total(case)) | {"simulated": simulated}))


if __name__ == "__main__":
    main()
