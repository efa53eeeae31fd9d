"""What the saved studies were made on: a model, an agent and some files. A change here breaks them."""

import json
import os
import random
import re
import signal
import threading
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NOTE_REQUEST = "handoff note now"


class Meter:
    """Counts what is bought, and presses Ctrl-C in place of one purchase."""

    def __init__(self):
        self.bought, self.interrupt_at = [], None

    def buy(self, what):
        if len(self.bought) == self.interrupt_at:
            self.interrupt_at = None
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)
        self.bought.append(what)


METER = Meter()


def completion(messages):
    """The same prompt always gets the same reply. About half of the notes are empty or cut off."""
    prompt = "\n".join(message["content"] for message in messages)
    luck = zlib.crc32(prompt.encode()) % 100
    count = (re.findall(r"(?:ANSWER:|stands at) (\d+)", prompt) or [0])[-1]
    text, finish = f"The count stands at {count}.", "stop"
    if NOTE_REQUEST not in messages[-1]["content"]:
        added = re.search(r"(\d+) bolts", messages[-1]["content"])[1]
        text = f"ANSWER: {int(count) + int(added) + (luck < len(prompt) / 80)}"
    elif luck < 25:
        text = ""
    elif luck < 50:
        text, finish = "The count", "length"
    elif luck < 70:
        text = f"<think>Let me see.</think>{text}"
    return {
        "model": "stock",
        "choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish}],
        "usage": {"prompt_tokens": len(prompt) // 3, "completion_tokens": len(text) // 3 + 1},
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(404, {"error": {"message": "Not found."}})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions"):
            return self.do_GET()
        METER.buy(body["messages"])
        return self.answer(200, completion(body["messages"]))

    def answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        with suppress(ConnectionError):  # After Ctrl-C, nobody is listening.
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """A Chat Completions server on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def agent(line, policy):
    METER.buy((line, policy))
    case, loads, handoffs = json.loads(line), [1000], 0
    for _ in range(case["steps"]):
        load = loads[-1] + 500
        if policy.compact_at_tokens and load > policy.compact_at_tokens:
            load, handoffs = 1500 + policy.note_tokens, handoffs + 1
        loads.append(load)
    risk = 0.02 * handoffs + sum(2e-5 * max(0, load - 5000) for load in loads)
    luck = random.Random(f"{case['id']} {policy.compact_at_tokens} {policy.note_tokens}").random()
    return {"success": luck > risk, "loads": loads, "handoffs": handoffs, "score": luck, "cost_usd": 0.01}


AGENT_PROGRAM = """import json, os
case, policy = (json.loads(os.environ[f"HANDOFFTAX_{name}"]) for name in ("CASE", "POLICY"))
chunk = policy["chunk"] or 12
loads = [1000 + 500 * (step % chunk) for step in range(12)]
print(json.dumps({"success": case["id"] % chunk != 0, "loads": loads, "handoffs": 11 // chunk}))
"""

PYTHON_TASK = """from random import Random

from handofftax import Episode, Step


def walk(seed, depth=6):
    rng = Random(seed)

    def steps():
        position, reply = 0, ""
        for _ in range(depth):
            position += (move := rng.randint(-9, 9))
            reply = yield Step(f"You said {reply!r}. Move by {move}. Where are you?", target=position)

    return Episode("You start at 0. End with 'ANSWER: <position>'.", steps(), note="Give the position.")
"""


def write_inputs():
    rng = random.Random(0)

    def write_lines(name, rows):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def episode(number):
        count, steps = 0, []
        for _ in range(rng.randint(7, 9)):
            count += (added := rng.randint(1, 9))
            remarks = "The café's van was late. " * rng.choice([1, 2, 8])
            steps.append({"input": f"{remarks}{added} bolts arrive. How many now?", "target": count})
        system = "Keep the stock count. End with 'ANSWER: <count>'."
        return {"id": f"e{number}", "system": system, "note": "Give the count.", "steps": steps}

    def session(number):
        load = 9000
        for step in range(rng.randint(15, 30)):
            if step == 20:
                yield {"type": "system", "subtype": "compact_boundary", "sessionId": f"s{number}"}
                load = 11_000
            added = rng.choice([300, 900, 4000])
            usage = {"input_tokens": 4, "cache_read_input_tokens": load, "cache_creation_input_tokens": added}
            message = {"id": f"m{number}-{step}", "role": "assistant", "model": "claude-sonnet-4-5"}
            message |= {
                "content": [{"type": "text", "text": "Next."}],
                "usage": usage | {"output_tokens": 90},
            }
            yield {"type": "assistant", "sessionId": f"s{number}", "message": message}
            load += added

    def trial(problem, **columns):
        right = rng.random() < 0.4 + 0.1 * (problem % 6)
        return {"problem": problem, "success": right, "answer": "a" if right else rng.choice("bc"), **columns}

    write_lines("stock.jsonl", map(episode, range(10)))
    write_lines("records.jsonl", ({"input": f"Double {n}.", "target": 2 * n} for n in range(60)))
    write_lines("cases.jsonl", ({"id": number, "steps": 16} for number in range(12)))
    write_lines("transcripts.jsonl", (entry for number in range(4) for entry in session(number)))
    write_lines("samples.jsonl", (trial(n, output_tokens=rng.randint(50, 900)) for n in [*range(20)] * 5))
    write_lines("thinking.jsonl", (trial(n, thinking_budget=b) for n in range(20) for b in (256, 1024, 4096)))
    write_lines("arms.jsonl", (trial(n, arm=arm, cost=0.1) for n in range(20) for arm in ("full", "summary")))
    Path("curve.csv").write_text(
        "prompt_tokens,n,failures\n2k,2000,8\n16k,2000,12\n32k,2000,42\n64k,2000,130\n"
    )
    calls = (f"{run},{step},{2000 + 1500 * step + 70 * run}\n" for run in range(3) for step in range(1, 25))
    Path("calls.csv").write_text("session_id,step,prompt_tokens\n" + "".join(calls))
    Path("agent.py").write_text(AGENT_PROGRAM)
    Path("walk.py").write_text(PYTHON_TASK)
