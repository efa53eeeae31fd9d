"""The Codex CLI's `rollout-*.jsonl` sessions."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Raw, Struct

from handofftax.core.messages import estimate_tokens
from handofftax.core.prices import with_service
from handofftax.core.usage import Count, Usage
from handofftax.core.wire import responses
from handofftax.core.wire.content import ROLES, Json, objects, string
from handofftax.data.readers.fields import as_object, as_text, as_time, at
from handofftax.data.readers.records import Call, LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import NOTHING, Thread

FORMAT = "Codex CLI"
_LOGGED_SHARE = 0.95
"""Codex logs this share of the model's window, and takes its limits from the whole."""
_OWN_SERVERS = ("oss", "ollama", "lmstudio")


class _Counts(Struct, gc=False):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None
    reasoning_output_tokens: Count | None = None

    def as_usage(self) -> Usage:
        read, written = self.cached_input_tokens, self.cache_write_input_tokens
        load = max(self.input_tokens, (read or 0) + (written or 0))
        return Usage(load, self.output_tokens, read, written, self.reasoning_output_tokens)


class _Info(Struct, gc=False):
    total_token_usage: _Counts | None = None
    last_token_usage: _Counts | None = None
    model_context_window: Count | None = None


class _Payload(Struct, gc=False):
    """The fields that are needed of every kind of line."""

    type: str = ""
    info: _Info | None = None
    role: Any = None
    content: Raw = NOTHING
    call_id: str | None = None
    name: Any = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Raw = NOTHING
    model: Any = None
    cwd: Any = None
    message: Any = None
    replacement_history: Any = None
    id: Any = None
    forked_from_id: Any = None
    source: Any = None
    model_provider: Any = None
    thread_settings: Any = None
    service_tier: Any = None
    usage: _Counts | None = None
    response_id: Any = None
    compaction_response_id: Any = None
    base_instructions: Any = None
    instructions: Any = None


class CodexEntry(Struct, gc=False):
    type: str = ""
    timestamp: Any = None
    payload: _Payload | None = None


def matches(value: Json) -> bool:
    kinds = ("session_meta", "turn_context", "event_msg", "response_item")
    return value.get("type") in kinds and "payload" in value


def read(entries: Iterable[CodexEntry], into: Reading) -> None:
    session = _Session(into)
    for entry in entries:
        if (payload := entry.payload) is None:
            continue
        if entry.type == "response_item":
            session.read_item(payload)
        elif entry.type == "event_msg":
            if payload.info:
                session.read_count(payload.info, entry.timestamp)
            elif payload.type in ("task_started", "task_complete", "user_message"):
                session.read_turn(ended=payload.type == "task_complete")
            elif isinstance(payload.thread_settings, dict):
                session.tier = payload.thread_settings.get("service_tier")
            elif payload.usage:
                session.read_record(payload.usage, payload.response_id)
        elif entry.type == "turn_context":
            session.folder, session.model = string(payload.cwd), as_text(payload.model) or session.model
            session.tier = payload.service_tier or session.tier
        elif entry.type == "compacted":
            session.read_compaction(payload, entry.timestamp)
        elif entry.type == "session_meta":
            # Files that were joined end to end hold several sessions.
            if session.calls and as_text(payload.id) not in session.family_ids:
                session.finish()
                session = _Session(into)
            session.read_meta(payload)
        elif payload.usage:
            session.read_record(payload.usage, payload.response_id)
    session.finish()


class _Session(Thread):
    def __init__(self, into: Reading) -> None:
        super().__init__(into, into.name, program="codex")
        self.model = self._provider = self._first_tool_call = ""
        self.tier: object = None
        self._records: dict[str, Usage] = {}
        """The usage of each response that is logged in a record of its own."""
        self.family_ids: set[str] = set()
        self._family = into.name
        self._open: Call | None = None
        """A call's items are logged before its count."""
        self._total: _Counts | None = None
        self._spoke = self._may_be_summary = self._asked_tools = False

    def read_meta(self, meta: _Payload) -> None:
        """Read a session's metadata.

        A fork opens with its own, and then copies its parent's and all of its history.
        """
        own, parent = as_text(meta.id), as_text(meta.forked_from_id)
        parent = parent or as_text(at(meta.source, "subagent", "thread_spawn", "parent_thread_id"))
        if not self.family_ids:
            side = at(meta.source, "subagent") is not None
            self.facts |= {
                "conversation": own or self._family,
                "side": side,
                "agent": "subagent" if side else "",
            }
            spawn = as_object(at(meta.source, "subagent", "thread_spawn"))
            self.facts["parent"], self.folder = as_text(spawn.get("parent_thread_id")), string(meta.cwd)
            self.name_type("subagent", string(spawn.get("agent_role") or at(meta.source, "subagent")))
            self.facts["server_compacts"] = meta.model_provider == "openai"
            self._provider = f"{meta.model_provider}/" if meta.model_provider in _OWN_SERVERS else ""
            self.say("system", at(meta.base_instructions, "text") or string(meta.instructions))
        if not self.calls:
            self._family = parent or own or self._family
        self.family_ids |= {own, parent}

    def read_item(self, item: _Payload) -> None:
        if item.type.endswith("_call_output"):
            self.answer(item.call_id or "", item.output)
        elif (asks := item.type.endswith("_call")) or item.type == "reasoning" or item.role == "assistant":
            if self._open is None:
                self._open, self._asked_tools, self._first_tool_call = self.call(), False, ""
            self._first_tool_call = self._first_tool_call or item.call_id or ""
            self._asked_tools |= asks
            if item.role:
                self.reply(item.content)
            elif asks and item.call_id:
                arguments = item.arguments or item.action or {"input": item.input}
                self.ask(item.call_id, string(item.name) or item.type.removesuffix("_call"), arguments)
        elif role := ROLES.get(string(item.role)):
            self._may_be_summary &= role != "user"
            self.say(role, item.content)
        elif item.role:
            self.pass_over()

    def read_turn(self, *, ended: bool) -> None:
        self._may_be_summary = False
        if ended and self.compaction:
            self.compaction.manual = True

    def read_record(self, counts: _Counts, response: object) -> None:
        if counts.input_tokens:
            self._records[as_text(response) or str(len(self._records))] = counts.as_usage()

    def finish(self, *, estimate: bool = False) -> None:
        recorded = Counter(usage.tokens for usage in self._records.values())
        self.pass_over_counts((recorded - Counter(call.usage.tokens for call in self.calls)).total())
        super().finish(estimate=estimate)

    def _bill(self, call: Call, usage: Usage, time: object) -> None:
        call.usage, call.time = usage, as_time(time)
        call.model = self.model and with_service(self._provider + self.model, self.tier)

    def read_compaction(self, payload: _Payload, time: object) -> None:
        """Read a compaction.

        A summary that the server wrote is unreadable, and only a usage record shows its call.
        """
        summary, how = string(payload.message), LoggedCompaction()
        response = as_text(payload.compaction_response_id)
        is_last = self._may_be_summary and self._open is None and bool(summary or not self._spoke)
        if usage := self._records.get(response):
            if not self.calls or self.calls[-1].usage.tokens != usage.tokens:
                self._bill(call := self._open or self.call(), usage, time)
                call.key = f"{self._family}/{response}/{usage.tokens}"
            is_last = True
        if is_last:
            self.summarised()
            how.note_tokens = self.calls[-1].usage.output_tokens
        how.note_tokens = how.note_tokens or estimate_tokens(summary)
        kept = [item for item in objects(payload.replacement_history) if string(item.get("role")) in ROLES]
        self.compact(how, None if kept else summary)
        self._open, self._may_be_summary = None, False
        if self._into.content:
            self.resume(responses.decode_messages(kept))

    def read_count(self, info: _Info, time: object) -> None:
        last, total = info.last_token_usage, info.total_token_usage
        # The count is sent again whenever the rate limits change.
        if not last or not last.input_tokens or (total and total == self._total):
            return
        self._spoke = self._open is not None
        self._may_be_summary = not (self._spoke and self._asked_tools)
        call, self._open, self._total = self._open or self.call(), None, total
        self._bill(call, last.as_usage(), time)
        call.window = info.model_context_window and round(info.model_context_window / _LOGGED_SHARE)
        if total:
            # Sub-agents that copy nothing may have equal counts, but their tool calls have other ids.
            asked = self._first_tool_call * self._spoke
            call.key = (
                f"{self._family}/{total.input_tokens}/{total.output_tokens}/{call.usage.tokens}/{asked}"
            )
