"""A model on loopback that works through a tool loop, keeps every request, and is as strict as a real API."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TASK = "Audit the ledger of the Tromsø warehouse."
SYSTEM = "You are a careful auditor."
NOTE_REQUEST = "Write that handoff note now"


def page(number):
    return f"PAGE-{number} " + "word " * 160


def text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def pages_in(request):
    return [int(n) for m in request["messages"] for n in re.findall(r"PAGE-(\d+)", text(m))]


def notes_in(request):
    return [note for m in request["messages"] for note in re.findall(r"NOTE-\d+", text(m))]


def unpaired(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return True
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return True
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
    return bool(waiting)


class ToolLoopServer(ThreadingHTTPServer):
    """It reads `pages` pages, `at_once` a call. `bad_notes` lists how its first notes go wrong."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.at_once, self.characters_per_token, self.bad_notes = 8, 1, 4, []
        self.requests, self.refused = [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def steps(self):
        return [request for request in self.requests if not request["is_note"]]

    @property
    def note_calls(self):
        return [request for request in self.requests if request["is_note"]]

    def answer(self, request):
        """A message and why it ended, or None for an error."""
        messages = request["messages"]
        request["is_note"] = NOTE_REQUEST in text(messages[-1])
        size = sum(len(text(m)) + 16 for m in messages) + len(json.dumps(request.get("tools") or ""))
        request["load"] = int(size / self.characters_per_token)
        self.requests.append(request)
        if unpaired(messages):
            self.refused.append(request)
            return None
        if request["is_note"]:
            return self._note(request)
        read = max(pages_in(request), default=0)
        if read >= self.pages or (messages[-1]["role"] == "user" and read):
            return {"content": "All read."}, "stop"
        return {"tool_calls": [_call(read + 1 + n) for n in range(self.at_once)]}, "tool_calls"

    def _note(self, request):
        said = re.findall(r"page-\d+", json.dumps(request["messages"]).lower())
        good = {"content": f"NOTE-{len(self.note_calls)}: nothing amiss up to {''.join(said[-1:])}."}, "stop"
        match self.bad_notes.pop(0) if self.bad_notes else None:
            case "error":
                return None
            case "empty":
                return {"content": " "}, "stop"
            case "refusal":
                return {"content": "I'm sorry, but I can't help with auditing the Tromsø warehouse."}, "stop"
            case "cut_off":
                return {"content": "NOTE-999: so far I ha"}, "length"
            case "tool_call" if request.get("tools"):
                return {"content": "NOTE-999: let me look.", "tool_calls": [_call(99)]}, "tool_calls"
        return good


def _call(number):
    function = {"name": "read_page", "arguments": json.dumps({"number": number})}
    return {"index": number, "id": f"call_{number}", "type": "function", "function": function}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer(request)
        if answer is None:
            return self._send(
                400, json.dumps({"error": {"message": "Refused.", "type": "invalid_request_error"}})
            )
        message, reason = {"role": "assistant", **answer[0]}, answer[1]
        output = request.get("max_completion_tokens") or request["max_tokens"] if reason == "length" else 10
        usage = {"prompt_tokens": request["load"], "completion_tokens": output}
        usage["total_tokens"] = sum(usage.values())
        reply = {
            "id": f"r{len(self.server.requests)}",
            "created": 1,
            "model": request["model"],
            "usage": usage,
        }
        if not request.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": reason}
            return self._send(200, json.dumps({**reply, "object": "chat.completion", "choices": [choice]}))
        choice = {"index": 0, "delta": message, "finish_reason": reason}
        chunk = json.dumps({**reply, "object": "chat.completion.chunk", "choices": [choice]})
        return self._send(200, f"data: {chunk}\n\ndata: [DONE]\n\n", "text/event-stream")

    def _send(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
