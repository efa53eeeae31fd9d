"""Claude Code's transcripts, and what it prints with `--output-format stream-json`."""

from collections.abc import Iterable

from handofftax.core.messages import estimate_tokens
from handofftax.core.wire.content import Json, objects, shown_in, string
from handofftax.core.wire.usage import as_count, decode_extra, decode_usage
from handofftax.data.readers.fields import as_object, as_text, as_time, first
from handofftax.data.readers.records import Compaction, Reading
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "Claude Code"
FIELDS = (
    *("type", "subtype", "message", "timestamp", "cwd", "sessionId", "session_id", "requestId"),
    *("uuid", "parentUuid", "isSidechain", "agentId", "parent_tool_use_id", "isApiErrorMessage"),
    *("isCompactSummary", "compactMetadata", "compact_metadata"),
)


def matches(value: Json) -> bool:
    is_turn = value.get("type") in ("user", "assistant") and isinstance(value.get("message"), dict)
    if is_turn and ("sessionId" in value or "session_id" in value or "parentUuid" in value):
        return True
    # A session may open with hundreds of hooks' reports, or hold nothing else.
    return {"parentUuid", "sessionId", "isSidechain"} <= value.keys()


def read(values: Iterable[Json], into: Reading) -> None:
    threads: dict[tuple[str, str], _Session] = {}
    # Older transcripts give a subagent no id: it is known by the first entry of its side chain.
    roots: dict[str, str] = {}
    for entry in values:
        agent = entry.get("agentId") or entry.get("parent_tool_use_id") or ""
        if entry.get("isSidechain") and not agent:
            own = as_text(entry.get("uuid"))
            agent = roots[own] = roots.get(as_text(entry.get("parentUuid")), own or "subagent")
        kind = entry.get("type")
        if kind not in ("user", "assistant", "system") and not into.content:
            continue
        name = (as_text(entry.get("sessionId") or entry.get("session_id")) or into.name, as_text(agent))
        if (thread := threads.get(name)) is None:
            thread = threads[name] = _Session(into, *name)
        if kind == "assistant":
            thread.read_reply(entry)
        elif kind == "user":
            thread.read_user(entry)
        elif entry.get("subtype") == "compact_boundary":
            how = as_object(first(entry, "compactMetadata", "compact_metadata"))
            load = as_count(first(how, "preTokens", "pre_tokens"))
            thread.compact(Compaction(manual=how.get("trigger") == "manual", load=load))
        if into.content:
            thread.calls_before[as_text(entry.get("uuid"))] = len(thread.calls)
    for thread in threads.values():
        thread.finish()


class _Session(Thread):
    def __init__(self, into: Reading, conversation: str, agent: str) -> None:
        super().__init__(into, conversation, agent=agent, side=bool(agent), program="claude-code")
        self.calls_before: dict[str, int] = {}
        self._counts: object = None

    def read_reply(self, entry: Json) -> None:
        if not (message := as_object(entry.get("message"))):
            return
        if entry.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
            self._into.left_out["calls that ended in an error"] += 1
            return
        # Each block of a reply has a line of its own, and a resumed session copies its past.
        key, counts = as_text(message.get("id") or entry.get("requestId")), as_object(message.get("usage"))
        if not (key and self.calls and self.calls[-1].key == key):
            self.folder, self._counts = string(entry.get("cwd")), None
            self.call(key=key, model=as_text(message.get("model")), time=as_time(entry.get("timestamp")))
        if counts != self._counts:
            call, usage, self._counts = self.calls[-1], decode_usage(counts, cache_apart=True), counts
            if usage.prompt_tokens and (
                usage.output_tokens >= call.usage.output_tokens or counts.get("iterations")
            ):
                call.usage, call.extra = usage, tuple(decode_extra(counts)) if "iterations" in counts else ()
        self.take({"role": "assistant", "content": message.get("content")})

    def read_user(self, entry: Json) -> None:
        content = as_object(entry.get("message")).get("content")
        if entry.get("isCompactSummary"):
            how = self.compaction or Compaction()
            if how is not self.compaction:
                self.compact(how)
            how.note_tokens = estimate_tokens(shown_in(content))
        elif self.calls_before and not any(block.get("type") == "tool_result" for block in objects(content)):
            parent = as_text(entry.get("parentUuid")) or "-"
            if self.calls_before.get(parent, len(self.calls)) < len(self.calls):  # The user went back.
                self.restart()
        self.take({"role": "user", "content": content})
