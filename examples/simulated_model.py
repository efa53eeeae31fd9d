"""Stands in for a model in ledger_agent.py and ledger_designs.py. It knows only what is in its prompt.

It miscounts more often once a prompt passes 4,000 tokens, and now and then when it writes a note.
"""

import json
import random
import re


def simulated_model(seed):
    rng = random.Random(seed)

    def chat(messages, max_tokens, tools):
        prompt = "\n".join(message["content"] or "" for message in messages)
        load = len(json.dumps([messages, tools])) // 4
        first, pages, item = re.search(r"Read pages (\d+) to (\d+).* count the (\w+)", prompt).groups()
        page, total = map(
            int, (re.findall(r"Through page (\d+): (\d+)", prompt) or [(int(first) - 1, 0)])[-1]
        )
        if unread := re.search(rf"Page {page + 1}\n(.*\n?){{20}}", prompt):
            page, total = page + 1, total + sum(map(int, re.findall(rf"(\d+) {item}", unread[0])))

        if len(messages) > 1 and messages[-1]["role"] == "user" and "note alone" in messages[-1]["content"]:
            message = {"content": f"Through page {page}: {total + (rng.random() < 0.04)}"}
        else:
            total += rng.random() < 0.003 + 2e-5 * max(0, load - 4000)
            message = {"content": f"Through page {page}: {total}"}
            if page < int(pages):
                call = {"name": "read_page", "arguments": json.dumps({"number": page + 1})}
                message["tool_calls"] = [{"id": f"call_{page}", "type": "function", "function": call}]
            else:
                message["content"] += f"\nANSWER: {total}"
        choice = {"message": {"role": "assistant", **message}, "finish_reason": "stop"}
        return {"choices": [choice], "usage": {"prompt_tokens": load, "completion_tokens": 20}}

    return chat
