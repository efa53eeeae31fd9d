"""A scripted chat server on loopback that speaks all four protocols.

It runs in a thread of its own, so it serves synchronous tests, asynchronous ones and subprocesses alike:

    with ChatServer(lambda call: "ANSWER: 3") as server:
        Connection(base_urls=(server.url,))  # server.origin for anthropic/ and ollama/

The script takes a `Call`, may be a coroutine function, and returns the reply's text, a payload (see
`Call.answer`), a `Raw` response, or `HANG_UP`.
"""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web

HANG_UP = object()
PROTOCOLS = {"completions": "openai", "messages": "anthropic", "chat": "ollama", "responses": "responses"}


@dataclass
class Raw:
    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def error(status, message="Something went wrong.", headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def tokens_in(text):
    return -(-len(text) // 4)


def _message_tokens(message):
    is_text = isinstance(message.get("content"), str) and "tool_calls" not in message
    return tokens_in(message["content"] if is_text else json.dumps(message)) + 4


def in_turn(*results):
    """A script that gives these results one by one, and the last for ever. A callable is given the call."""

    def script(call):
        result = results[min(call.number, len(results) - 1)]
        return result(call) if callable(result) else result

    return script


@dataclass
class Call:
    number: int
    path: str
    headers: dict
    body: dict
    in_flight: int
    """Calls being served when this one arrived, itself included."""

    @property
    def protocol(self):
        return PROTOCOLS[self.path.partition("?")[0].rpartition("/")[2]]

    @property
    def messages(self):
        system = [{"role": "system", "content": self.body["system"]}] if "system" in self.body else []
        return system + self.body["input" if self.protocol == "responses" else "messages"]

    @property
    def last(self):
        return self.messages[-1]["content"]

    @property
    def prompt_tokens(self):
        return sum(map(_message_tokens, self.messages)) + sum(
            map(_message_tokens, self.body.get("tools", ()))
        )

    @property
    def cap(self):
        caps = (self.body.get(f"max_{kind}tokens") for kind in ("", "completion_", "output_"))
        return next(filter(None, caps), None) or self.body.get("options", {}).get("num_predict", 2**20)

    def answer(self, text, *, prompt_tokens=None, output_tokens=None, tool_calls=()):
        """A well-formed payload in this call's protocol, cut at the call's output cap.

        Each of `tool_calls` is an id, a name and the arguments as a dict.
        """
        capped = output_tokens is None and tokens_in(text) >= self.cap
        text = text[: 4 * self.cap] if capped else text
        prompt = self.prompt_tokens if prompt_tokens is None else prompt_tokens
        output = max(1, tokens_in(text)) if output_tokens is None else output_tokens
        message, model = {"role": "assistant", "content": text}, self.body["model"]
        if self.protocol == "anthropic":
            return {
                "id": "msg_1",
                "type": "message",
                "role": "assistant",
                "model": model,
                "content": [
                    {"type": "text", "text": text},
                    *({"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in tool_calls),
                ],
                "stop_reason": "max_tokens" if capped else "tool_use" if tool_calls else "end_turn",
                "usage": {"input_tokens": prompt, "output_tokens": output},
            }
        if self.protocol == "responses":
            status = "incomplete" if capped else "completed"
            said = {"type": "output_text", "text": text, "annotations": []}
            calls = [
                {"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)}
                for i, n, a in tool_calls
            ]
            return {
                "id": "resp_1",
                "object": "response",
                "created_at": 0,
                "model": model,
                "status": status,
                "error": None,
                "incomplete_details": {"reason": "max_output_tokens"} if capped else None,
                "output": [
                    message | {"type": "message", "id": "m", "status": status, "content": [said]},
                    *calls,
                ],
                "parallel_tool_calls": True,
                "tool_choice": "auto",
                "tools": [],
                "usage": {
                    "input_tokens": prompt,
                    "output_tokens": output,
                    "total_tokens": prompt + output,
                    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                    "output_tokens_details": {"reasoning_tokens": 0},
                },
            }
        reason = "length" if capped else "stop"
        for i, name, arguments in tool_calls:
            function = {
                "name": name,
                "arguments": arguments if self.protocol == "ollama" else json.dumps(arguments),
            }
            message.setdefault("tool_calls", []).append({"id": i, "type": "function", "function": function})
        if self.protocol == "ollama":
            counts = {"prompt_eval_count": prompt, "eval_count": output}
            return {"model": model, "message": message, "done": True, "done_reason": reason, **counts}
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output},
        }


class ChatServer:
    def __init__(self, script=lambda call: "ANSWER: 1", *, pages=None, latency=0.0, port=0, tls=None):
        """`pages` maps other paths, such as `/v1/models`, to their payloads."""
        self.script = script
        self.pages = pages or {}
        self.latency = latency
        self.port = port
        self.tls = tls
        self.calls = []
        self.other_requests = []
        self.served_calls = self.served_prompt_tokens = self.served_output_tokens = 0
        self.peak_in_flight = self._in_flight = 0

    @property
    def origin(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"{self.origin}/v1"

    def __enter__(self):
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()
        assert self._ready.wait(30)
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    async def _serve(self):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port, backlog=1024, ssl_context=self.tls).start()
        self.port = runner.addresses[0][1]
        self._ready.set()
        await self._stopping.wait()
        await runner.cleanup()

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        if request.method != "POST" or not request.path.endswith(
            ("/chat/completions", "/messages", "/api/chat", "/responses")
        ):
            self.other_requests.append((request.path, headers))
            page = self.pages.get(request.path, error(404, "Not found."))
            return self._respond(page() if callable(page) else page)
        body = await request.json()
        self._in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        call = Call(len(self.calls), request.path_qs, headers, body, self._in_flight)
        self.calls.append(call)
        try:
            result = self.script(call)
            result = await result if inspect.isawaitable(result) else result
            if result is HANG_UP:
                request.transport.abort()
                return web.Response()
            if not isinstance(result, Raw):
                result = call.answer(result) if isinstance(result, str) else result
                self._count(result)
                await asyncio.sleep(self.latency)
            return self._respond(result)
        finally:
            self._in_flight -= 1

    def _count(self, payload):
        usage = payload.get("usage") or payload
        self.served_calls += 1
        self.served_prompt_tokens += sum(
            usage.get(name) or 0 for name in ("prompt_tokens", "input_tokens", "prompt_eval_count")
        )
        self.served_output_tokens += sum(
            usage.get(name) or 0 for name in ("completion_tokens", "output_tokens", "eval_count")
        )

    @staticmethod
    def _respond(result):
        raw = result if isinstance(result, Raw) else Raw(200, result)
        body = raw.body if isinstance(raw.body, str | bytes) else json.dumps(raw.body)
        body = body.encode() if isinstance(body, str) else body
        return web.Response(
            status=raw.status, body=body, headers=raw.headers, content_type="application/json"
        )
