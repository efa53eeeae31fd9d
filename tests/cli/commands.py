"""Running the command line as a user does, against a loopback model whose truth is known."""

import json
import re
import subprocess
import sys
from hashlib import blake2b

from handofftax.cli import execute


def start(*words, **popen):
    command = [sys.executable, "-m", "handofftax", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen)


def as_json(capsys, *words, status=0):
    found = execute([*map(str, words), "--json"])
    printed = capsys.readouterr()
    assert found == status, printed.out + printed.err
    return json.loads(printed.out)


def write_episodes(path, episodes=40, steps=12):
    """Each step asks for its own number."""
    with path.open("w") as file:
        for episode in range(episodes):
            numbers = [100 * episode + step for step in range(steps)]
            inputs = [{"input": f"{'Pad. ' * 60}Say {number}.", "target": number} for number in numbers]
            print(json.dumps({"id": f"e{episode}", "system": "Echo.", "steps": inputs}), file=file)
    return path


def forgetful(call):
    """Fails 1% of steps up to 400 tokens, and far more beyond. The same prompt gets the same reply."""
    asked = re.search(r"Say (\d+)\.$", call.last)
    if asked is None:
        return f"We have reached {call.messages[-2]['content']}"
    luck = int.from_bytes(blake2b(json.dumps(call.messages).encode(), digest_size=4).digest()) / 2**32
    return f"ANSWER: {asked[1] if luck > 0.01 + 6e-4 * max(0, call.prompt_tokens - 400) else 'none'}"


def served_by(server):
    return ["--model", "openai/mock", "--base-url", server.url]
