"""A scripted model with a prefix cache, which speaks Responses and Chat Completions and logs its true usage.

A token is four characters of the request. Each step asks for one shell command, and the sizes of their output
differ by a fixed seed. A request with no tools asks for a summary, and so does one that ends with
opencode 2's template for it.
"""

import json
import os
import random
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NOTE_TOKENS = 800
_HEADING = "## Work State"
"""opencode 2 accepts a summary only if it has a heading from its template."""


@dataclass(frozen=True)
class Billed:
    summary: bool
    prompt: int
    cached: int
    output: int


@dataclass
class Job:
    """One run's script. Override `command` to have the work depend on what the model is sent."""

    steps: int = 60
    seed: int = 0
    calls: list[Billed] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)

    def command(self, step: int, prompt: str) -> str | None:
        """None ends the job."""
        lines = random.Random(f"{self.seed} {step}").randint(60, 340)
        return f"seq -f 'step {step:03} line %04g of output' {lines}" if step <= self.steps else None

    def answer(self, request: dict) -> tuple[str, str | None, Billed]:
        prompt = json.dumps([request.get(part) for part in ("instructions", "tools", "input", "messages")])
        last = request.get("messages", [{}])[-1]
        by_template = last.get("role") == "user" and "</template>" in json.dumps(last)
        summary = by_template or not request.get("tools")
        step = 1 + sum(not call.summary for call in self.calls)
        command = None if summary else self.command(step, prompt)
        text = "Go. " * NOTE_TOKENS if summary else "" if command else "Finished."
        if by_template:
            text = f"{_HEADING}\n{text}"[: len(text)]
        cached = max((len(os.path.commonprefix([prompt, sent])) for sent in self._held()), default=0)  # noqa: RUF071
        billed = Billed(summary, len(prompt) // 4, cached // 4, len(text or command) // 4)
        self.calls.append(billed)
        self.prompts.append(prompt)
        return text, command, billed

    def _held(self) -> list[str]:
        """The last step and the last summary. No earlier request shares a longer prefix."""
        return list(
            {call.summary: sent for call, sent in zip(self.calls, self.prompts, strict=True)}.values()
        )


def _responses(name: str, shell: str, text: str, command: str | None, billed: Billed) -> list:
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    if command:
        arguments = json.dumps({"cmd": command, "login": False})
        item = {
            "type": "function_call",
            "call_id": f"call_{name}",
            "name": shell,
            "arguments": arguments,
        }
    usage = {
        "input_tokens": billed.prompt,
        "input_tokens_details": {"cached_tokens": billed.cached},
        "output_tokens": billed.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": billed.prompt + billed.output,
    }
    return [
        {"type": "response.created", "response": {"id": name}},
        {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": f"item_{name}"}},
        {"type": "response.completed", "response": {"id": name, "usage": usage}},
    ]


def _chat(name: str, shell: str, text: str, command: str | None, billed: Billed) -> list:
    delta = {"role": "assistant", "content": text}
    if command:
        function = {"name": shell, "arguments": json.dumps({"command": command, "description": "A step"})}
        delta["tool_calls"] = [{"index": 0, "id": f"call_{name}", "type": "function", "function": function}]
    usage = {
        "prompt_tokens": billed.prompt,
        "prompt_tokens_details": {"cached_tokens": billed.cached},
        "completion_tokens": billed.output,
        "total_tokens": billed.prompt + billed.output,
    }
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if command else "stop"}
    return [{"id": name, "object": "chat.completion.chunk", "choices": [choice], "usage": usage}]


@contextmanager
def serving(job: Job):
    """Yields the base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            encode = _responses if self.path.endswith("/responses") else _chat
            tools = {tool.get("function", tool).get("name") for tool in request.get("tools", ())}
            shell = next((name for name in ("exec_command", "bash") if name in tools), "shell")
            events = encode(f"{len(job.calls):05}", shell, *job.answer(request))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
