"""The Codex CLI's `rollout-*.jsonl` sessions."""

from collections.abc import Iterable

from handofftax.core.messages import estimate_tokens
from handofftax.core.wire import decode_usage, responses
from handofftax.core.wire.content import ROLES, Json, objects, string
from handofftax.core.wire.usage import as_count
from handofftax.data.readers.fields import as_object, as_text, as_time, at
from handofftax.data.readers.records import Call, Compaction, Reading
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "Codex CLI"


def matches(value: Json) -> bool:
    kinds = ("session_meta", "turn_context", "event_msg", "response_item")
    return value.get("type") in kinds and "payload" in value


def read(values: Iterable[Json], into: Reading) -> None:
    session = _Session(into)
    for entry in values:
        kind, payload = entry.get("type"), as_object(entry.get("payload"))
        if kind == "response_item":
            session.read_item(payload)
        elif kind == "event_msg":
            session.read_event(payload, entry.get("timestamp"))
        elif kind == "turn_context":
            session.read_settings(payload)
        elif kind == "compacted":
            session.read_compaction(payload)
        elif kind == "session_meta":
            # Files that were joined end to end hold several sessions.
            if session.calls and session.is_stranger(payload):
                session.finish()
                session = _Session(into)
            session.read_meta(payload)
    session.finish()


def take_item(thread: Thread, item: Json) -> None:
    """An item of the Responses protocol, for the turn that is open."""
    if call := responses.decode_call(item):
        thread.ask(call.id, call.name, call.arguments)
    elif string(item.get("type")).endswith("_call_output"):
        output = item.get("output")
        output = output.get("content", output) if isinstance(output, dict) else output
        thread.answer(string(item.get("call_id")), output, is_error=item.get("status") == "failed")
    elif "role" in item:
        thread.take(item)


class _Session(Thread):
    def __init__(self, into: Reading) -> None:
        super().__init__(into, into.name, program="codex")
        self._family = into.name
        self._known: set[str] = set()
        self._open: Call | None = None
        """A call's items are logged before its count."""
        self._total: object = None
        self._spoke = self._may_be_summary = self._asked_tools = False

    def is_stranger(self, meta: Json) -> bool:
        return as_text(meta.get("id")) not in self._known

    def read_meta(self, meta: Json) -> None:
        """A fork opens with its own, and then copies its parent's and all of its history."""
        own, parent = as_text(meta.get("id")), as_text(meta.get("forked_from_id"))
        if not self._known:
            side = at(meta, "source", "subagent") is not None
            self.facts |= {"conversation": own or self._family, "side": side, "agent": "subagent" * side}
            self.say("system", at(meta, "base_instructions", "text") or string(meta.get("instructions")))
        if not self.calls:
            self._family = parent or own or self._family
        self._known |= {own, parent}

    def read_settings(self, context: Json) -> None:
        self.folder = string(context.get("cwd"))
        if model := as_text(context.get("model")):
            self.facts["model"] = model

    def read_item(self, item: Json) -> None:
        kind = string(item.get("type"))
        if kind == "reasoning" or kind.endswith("_call") or item.get("role") == "assistant":
            if self._open is None:
                self._open, self._asked_tools = self.call(), False
            self._asked_tools |= kind.endswith("_call")
        elif item.get("role") == "user":
            self._may_be_summary = False
        take_item(self, item)

    def read_event(self, event: Json, time: object) -> None:
        if (kind := event.get("type")) == "token_count":
            self._read_count(as_object(event.get("info")), time)
        elif kind in ("task_started", "task_complete", "user_message"):
            self._may_be_summary = False
            if kind == "task_complete" and self.compaction:
                self.compaction.manual = True

    def read_compaction(self, payload: Json) -> None:
        """A summary that the server wrote is unreadable, and the count before it is an ordinary step's."""
        summary, how = string(payload.get("message")), Compaction()
        if self._may_be_summary and (summary or not self._spoke):
            self.summarised()
            how.note_tokens = self.calls[-1].usage.output_tokens
        how.note_tokens = how.note_tokens or estimate_tokens(summary)
        kept = [
            item for item in objects(payload.get("replacement_history")) if string(item.get("role")) in ROLES
        ]
        self.compact(how, None if kept else summary)
        self._open, self._may_be_summary = None, False
        if self._into.content:
            self.resume(responses.decode_messages(kept))

    def _read_count(self, info: Json, time: object) -> None:
        total = info.get("total_token_usage")
        # The count is sent again whenever the rate limits change.
        if not info or (total is not None and total == self._total):
            return
        usage = decode_usage(as_object(info.get("last_token_usage")))
        if not usage.prompt_tokens:
            return
        self._spoke = self._open is not None
        self._may_be_summary = not (self._spoke and self._asked_tools)
        call, self._open, self._total = self._open or self.call(), None, total
        call.usage, call.time, call.model = usage, as_time(time), self.facts.get("model", "")
        call.window = as_count(info.get("model_context_window"))
        if isinstance(total, dict):
            sums = (total.get("input_tokens"), total.get("output_tokens"), usage.tokens)
            call.key = f"{self._family}/{sums}"
