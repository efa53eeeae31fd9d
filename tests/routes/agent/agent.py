"""A small agent that obeys its policy, as a function and as a command. Long prompts make it fail."""

import json
import math
import os
import random
import subprocess
import sys
import time

APPLIED = ["compact_at_tokens", "note_tokens", "strategy", "note_prompt", "note_model"]


def play(policy, luck, steps=30):
    """`policy` is a dict."""
    loads, handoffs, loss = [1000], 0, 0.1
    while len(loads) < steps:
        load = loads[-1] + 500
        if load > (policy["compact_at_tokens"] or math.inf):
            load, handoffs, loss = 1500 + policy["note_tokens"], handoffs + 1, loss + 0.01
        loads.append(load)
        loss += 2e-5 * max(0, load - 7000)
    return {"success": luck < math.exp(-loss), "loads": loads, "handoffs": handoffs, "applied": APPLIED}


class Agent:
    """Keeps its calls, and lets a test change what it returns."""

    def __init__(self, change=lambda outcome, case, policy: outcome):
        self.calls, self.change = [], change

    def __call__(self, case, policy):
        self.calls.append((case, policy))
        luck = random.Random(f"{case} {policy}").random()
        return self.change(play(policy.to_dict(), luck), case, policy)


if __name__ == "__main__":
    case, run = os.environ["HANDOFFTAX_CASE"], os.environ["HANDOFFTAX_RUN"]
    with open("started.log", "a") as log:  # noqa: PTH123
        print(json.dumps({"case": case, "run": run, "arguments": sys.argv[1:]}), file=log)
    if case == "hang" or (os.environ.get("HANG_FROM") and int(run) >= int(os.environ["HANG_FROM"])):
        child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])
        with open("hanging.log", "a") as log:  # noqa: PTH123
            print(os.getpid(), child.pid, file=log)
        time.sleep(60)
    outcome = play(json.loads(os.environ["HANDOFFTAX_POLICY"]), random.Random(run).random())
    print("Thinking aloud.", json.dumps(outcome), "", sep="\n")
    sys.exit(not outcome["success"])
