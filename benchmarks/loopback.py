"""What the speed benchmarks share: a chat server that costs almost nothing, and measured child processes."""

import asyncio
import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from typing import NamedTuple

_NOTE = "BALANCE: 50000. " + "Transaction T1 was a deposit of 1200. " * 18


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    megabytes: float


def measured(*arguments, **environment):
    """Run Python with these arguments, from start-up to exit."""
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{' '.join(command)} failed.")
    kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return Usage(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, kilobytes * 1024 / 1e6)


@contextmanager
def chat_server(latency=0.0):
    """Yields its base URL."""
    command = [sys.executable, "-m", "benchmarks.loopback", str(latency)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"


def tally(url):
    """The calls served since the last tally, their span in seconds, and the most at once."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/tally") as reply:
        return json.load(reply)


class Chat(asyncio.Protocol):
    latency = 0.0
    calls = in_flight = peak = 0
    first = last = 0.0

    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        head, complete, body = self.received.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
        if not complete or len(body) < int(length or 0):
            return
        self.received = b""
        if head.startswith(b"POST"):
            self.begin(body)
        elif b"/tally" in head:
            self.send({"calls": Chat.calls, "seconds": Chat.last - Chat.first, "peak": Chat.peak})
            Chat.calls = Chat.peak = 0
        else:
            self.send({"data": []})

    def begin(self, body):
        if not Chat.calls:
            Chat.first = time.perf_counter()
        Chat.calls += 1
        Chat.in_flight += 1
        Chat.peak = max(Chat.peak, Chat.in_flight)
        text = _NOTE if b"Write that handoff note" in body[-1000:] else f"{Chat.calls}.\nANSWER: 1"
        asyncio.get_running_loop().call_later(self.latency, self.answer, text, len(body) // 4)

    def answer(self, text, prompt):
        Chat.in_flight -= 1
        Chat.last = time.perf_counter()
        output = len(text) // 4
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        about = {"id": "1", "object": "chat.completion", "created": 0, "model": "stub"}
        self.send(about | {"choices": [choice], "usage": usage})

    def send(self, payload):
        body = json.dumps(payload).encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        self.transport.write(head % len(body) + body)


async def serve(protocol=Chat):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(protocol, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await loop.run_in_executor(None, sys.stdin.read)


if __name__ == "__main__":
    Chat.latency = float(sys.argv[1])
    asyncio.run(serve())
