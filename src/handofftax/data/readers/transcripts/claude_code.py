"""Claude Code's transcripts, and what it prints with `--output-format stream-json`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field

from handofftax.core.messages import estimate_tokens
from handofftax.core.prices import split_service, with_service
from handofftax.core.usage import Count, Usage
from handofftax.core.wire.content import THINKING, Json, shown_in
from handofftax.core.wire.usage import as_count, decode_extra, decode_usage
from handofftax.data.files.streams import unpacked
from handofftax.data.readers.fields import as_object, as_text, as_time, at, first
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import NOTHING, Thread

FORMAT = "Claude Code"


class _Block(Struct, gc=False):
    type: str = "text"
    text: Raw = NOTHING
    thinking: Raw = NOTHING
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Raw = NOTHING
    is_error: bool | None = None


class _Writes(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = None


class _Counts(Struct, gc=False):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: _Writes | None = None
    iterations: list[Raw] | None = None
    speed: Any = None
    service_tier: Any = None
    inference_geo: Any = None


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    usage: _Counts | None = None
    content: list[_Block] | str | None = None


class ClaudeEntry(Struct, gc=False, rename="camel"):
    """A line. Gigabytes of them are read, so all else is skipped, and so is text until it is wanted."""

    type: str = ""
    subtype: str | None = None
    message: _Message | str | None = None
    timestamp: Any = None
    cwd: str | None = None
    session_id: str | None = None
    request_id: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    is_api_error_message: bool | None = None
    is_compact_summary: bool | None = None
    compact_metadata: Any = None
    attachment: Raw = NOTHING
    data: Raw = NOTHING
    usage: Any = None
    printed_session_id: str | None = field(default=None, name="session_id")
    printed_agent_id: str | None = field(default=None, name="parent_tool_use_id")
    printed_compact_metadata: Any = field(default=None, name="compact_metadata")


def matches(value: Json) -> bool:
    is_turn = value.get("type") in ("user", "assistant") and isinstance(value.get("message"), dict)
    if is_turn and ("sessionId" in value or "session_id" in value or "parentUuid" in value):
        return True
    # A session may open with hundreds of hooks' reports, or hold nothing else.
    return {"parentUuid", "sessionId", "isSidechain"} <= value.keys()


def read(entries: Iterable[ClaudeEntry], into: Reading) -> None:
    threads: dict[tuple[str, str], _Session] = {}
    # Older transcripts give a subagent no id: it is known by the first entry of its side chain.
    roots: dict[str | None, str] = {}
    for entry in entries:
        agent = entry.agent_id or entry.printed_agent_id or ""
        if entry.is_sidechain and not agent:
            agent = roots[entry.uuid or ""] = roots.get(entry.parent_uuid, entry.uuid or "subagent")
        name = (entry.session_id or entry.printed_session_id or into.name, agent)
        if (thread := threads.get(name)) is None:
            thread = threads[name] = _Session(into, *name)
        if isinstance(message := entry.message, _Message):
            if entry.type == "assistant":
                thread.read_reply(entry, message)
            elif entry.type == "user":
                thread.read_user(entry, message.content or "")
            elif message.usage:
                thread.pass_over_counts()
        elif entry.type == "attachment":
            thread.read_attachment(entry.attachment)
        elif entry.type == "progress":
            thread.read_progress(entry.data)
        elif entry.subtype == "compact_boundary":
            how = as_object(entry.compact_metadata or entry.printed_compact_metadata)
            load = as_count(first(how, "preTokens", "pre_tokens"))
            manual, precomputed = how.get("trigger") == "manual", bool(how.get("precomputed"))
            thread.compact(LoggedCompaction(manual=manual, load=load, precomputed=precomputed))
        elif entry.usage and entry.type not in ("result", "system"):  # These two repeat a total.
            thread.pass_over_counts()
        if into.content and entry.uuid:
            thread.calls_before[entry.uuid] = len(thread.calls)
    for (session, _), thread in threads.items():
        for agent, calls in thread.delegated.items():
            if (session, agent) not in threads and not _has_own_file(into.name, agent):
                into.left_out["calls of sub-agents whose own files are missing"] += len(calls)
        thread.finish()


def _has_own_file(parent: str, agent: str) -> bool:
    folder = Path(parent).expanduser().parent
    places = (folder, folder / Path(parent).name.partition(".jsonl")[0] / "subagents")
    return agent.isalnum() and any(any(place.glob(f"agent-{agent[:99]}.jsonl*")) for place in places)


def _load(counts: _Counts | None) -> int:
    if counts is None:
        return 0
    parts = (counts.input_tokens, counts.cache_read_input_tokens, counts.cache_creation_input_tokens)
    return sum(filter(None, parts))


class _Session(Thread):
    def __init__(self, into: Reading, conversation: str, agent: str) -> None:
        super().__init__(into, conversation, agent=agent, side=bool(agent), program="claude-code")
        self.calls_before: dict[str | None, int] = {}
        self.delegated: dict[str, set[str]] = {}
        """The calls of each sub-agent that reported its progress."""
        self._key = self._request = ""
        self._answered = False
        self._reused: set[str] = set()
        """Ids that a relay gave to more than one reply."""
        self._counts: _Counts | None = None

    def read_reply(self, entry: ClaudeEntry, message: _Message) -> None:
        if entry.is_api_error_message or message.model == "<synthetic>":
            self._into.left_out["calls that ended in an error"] += 1
            return
        # Each block of a reply has a line of its own, and a resumed session copies its past.
        key = message.id or entry.request_id or ""
        is_another = key == self._key and self._is_another(entry, message)
        if key and is_another:
            self._reused.add(key)
        if not key or key != self._key or is_another:
            self.folder, self._key, self._counts = entry.cwd or "", key, None
            self._request, self._answered = entry.request_id or "", False
            self.call(key=key, model=message.model or "", time=as_time(entry.timestamp))
        if message.usage and message.usage != self._counts:
            self._count(message.usage)
        if isinstance(message.content, str):
            self.reply(message.content)
            return
        for block in message.content or ():
            if block.type == "tool_use":
                self.ask(block.id, block.name, block.input)
            elif block.type in THINKING:
                self.think(len(block.thinking))
            else:
                self.reply(block.text if block.type == "text" else [{"type": block.type}])

    def read_attachment(self, attachment: Raw) -> None:
        """What the user types while the agent works is logged as an attachment."""
        if b"queued_command" in bytes(attachment):
            queued = as_object(unpacked(attachment))
            if queued.get("type") == "queued_command":
                self.say("user", queued.get("prompt"), typed=queued.get("commandMode") in ("prompt", None))

    def read_progress(self, data: Raw) -> None:
        if b'"usage"' in bytes(data):
            report = unpacked(data)
            if at(reply := at(report, "message", "message"), "usage"):
                agent = as_text(at(report, "agentId"))
                self.delegated.setdefault(agent, set()).add(as_text(reply.get("id")))

    def finish(self, *, estimate: bool = False) -> None:
        for number, call in enumerate(self.calls):
            if call.key in self._reused:
                when = call.time or f"{call.conversation}/{call.agent}/{number}"
                call.key = f"{call.key}/{when}/{call.usage.prompt_tokens}"
        super().finish(estimate=estimate)

    def _is_another(self, entry: ClaudeEntry, message: _Message) -> bool:
        """Return whether a line with the last reply's id is of a new call. Those of one call share a load."""
        if not self._answered:
            return False
        if self._request and entry.request_id:
            return self._request != entry.request_id
        return 0 < _load(self._counts) != _load(message.usage) > 0

    def read_user(self, entry: ClaudeEntry, content: list[_Block] | str) -> None:
        self._answered = True
        said: list[object] = [content] if isinstance(content, str) else []
        for block in () if isinstance(content, str) else content:
            if block.type == "tool_result":
                self.answer(block.tool_use_id, block.content, is_error=bool(block.is_error))
            else:
                said.append({"type": block.type, "text": unpacked(block.text)})
        if not said:
            return
        if entry.is_compact_summary:
            how = self.compaction or LoggedCompaction()
            if how is not self.compaction:
                self.compact(how)
            how.note_tokens = estimate_tokens(shown_in(said))
        elif len(said) >= len(content) or isinstance(content, str):
            self._follow(entry.parent_uuid)
        self.say("user", said, typed=not entry.is_compact_summary)

    def _follow(self, parent: str | None) -> None:
        """A prompt that answers an earlier reply than the last: the user went back."""
        if self.calls_before.get(parent, len(self.calls)) < len(self.calls):
            self.restart()

    def _count(self, counts: _Counts) -> None:
        call, self._counts = self.calls[-1], counts
        read, written = counts.cache_read_input_tokens, counts.cache_creation_input_tokens
        hour = counts.cache_creation.ephemeral_1h_input_tokens if counts.cache_creation else None
        if counts.speed or counts.service_tier or counts.inference_geo:
            model = split_service(call.model)[0]
            # A region has a code of two letters. Other values say that none was chosen.
            region = counts.inference_geo if len(as_text(counts.inference_geo)) == 2 else None
            call.model = with_service(model, counts.speed, counts.service_tier, region)
        if (load := _load(counts)) and (output := counts.output_tokens or 0) >= call.usage.output_tokens:
            call.usage = Usage(load, output, read, written, None, hour and min(hour, written or 0))
        if counts.iterations and len(counts.iterations) > 1:
            loop = {"iterations": list(map(unpacked, counts.iterations))}
            if (last := decode_usage(loop, cache_apart=True)).prompt_tokens:
                call.usage, call.extra = last, tuple(decode_extra(loop))
