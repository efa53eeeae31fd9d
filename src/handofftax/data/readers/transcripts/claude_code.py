"""Claude Code's transcripts, and what it prints with `--output-format stream-json`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field

from handofftax.core.messages import estimate_tokens
from handofftax.core.prices import split_service, with_service
from handofftax.core.usage import Count, Usage
from handofftax.core.wire.content import THINKING, Json, shown_in
from handofftax.core.wire.usage import as_count, decode_extra, decode_usage
from handofftax.data.files.streams import json_object, json_objects, unpacked
from handofftax.data.readers.fields import as_object, as_text, as_time, at, first
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import NOTHING, Thread

FORMAT = "Claude Code"
_DESCRIPTION = ".meta.json"
_BRACE = ord("{")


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


class _Progress(Struct, gc=False, rename="camel"):
    agent_id: Any = None
    message: Raw = NOTHING
    """A sub-agent's own entry."""


class ClaudeEntry(Struct, gc=False, rename="camel"):
    """One line of a transcript.

    Gigabytes are read, so other fields are skipped, and so is text until it is wanted.
    """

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
    data: _Progress | list[Raw] | str | float | None = None
    tool_use_result: Raw = NOTHING
    delegation_id: Any = field(default=None, name="parentToolUseID")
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
    threads: dict[tuple[str, str, bool], _Session] = {}
    _read_entries(entries, threads, into, relayed=False)
    for (_, agent, relayed), thread in threads.items():
        if agent and not relayed:
            thread.name_type(agent, _type_beside(Path(into.name).expanduser(), agent))
        thread.finish()


def _read_entries(
    entries: Iterable[ClaudeEntry],
    threads: "dict[tuple[str, str, bool], _Session]",
    into: Reading,
    *,
    relayed: bool,
) -> None:
    # Older transcripts give a subagent no id: it is known by the first entry of its side chain.
    roots: dict[str | None, str] = {}
    for entry in entries:
        agent = entry.agent_id or entry.printed_agent_id or ""
        if entry.is_sidechain and not agent:
            agent = roots[entry.uuid or ""] = roots.get(entry.parent_uuid, entry.uuid or "subagent")
        name = (entry.session_id or entry.printed_session_id or into.name, agent, relayed)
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
        elif entry.data and not into.content and (own := _relayed_by(entry, into)):
            # The reports leave out replies that call no tool, so they are billed and not replayed to a model.
            thread.note_delegation(as_text(entry.delegation_id), own.agent_id)
            _read_entries([own], threads, into, relayed=True)
        elif entry.subtype == "compact_boundary":
            how = as_object(entry.compact_metadata or entry.printed_compact_metadata)
            load = as_count(first(how, "preTokens", "pre_tokens"))
            manual, precomputed = how.get("trigger") == "manual", bool(how.get("precomputed"))
            thread.compact(LoggedCompaction(manual=manual, load=load, precomputed=precomputed))
        elif entry.usage and entry.type not in ("result", "system"):  # These two repeat a total.
            thread.pass_over_counts()
        if into.content and entry.uuid:
            thread.calls_before[entry.uuid] = len(thread.calls)


def is_description(name: str) -> bool:
    """Return whether a file of this name only describes a sub-agent, and is read with its transcript."""
    return name.startswith("agent-") and name.endswith(_DESCRIPTION)


def _type_beside(transcript: Path, agent: str) -> str:
    if transcript.name.startswith(f"agent-{agent}.jsonl"):
        with suppress(OSError), transcript.with_name(f"agent-{agent}{_DESCRIPTION}").open("rb") as file:
            return as_text(at(json_object(file.read(1 << 16)), "agentType"))
    return ""


def _relayed_by(entry: ClaudeEntry, into: Reading) -> ClaudeEntry | None:
    """Return the sub-agent's entry that a report of progress holds, if it holds one."""
    report = entry.data
    if (
        not isinstance(report, _Progress)
        or report.message is NOTHING
        or memoryview(report.message)[0] != _BRACE
    ):
        return None
    own = next(json_objects([bytes(report.message) + b"\n"], ClaudeEntry, into.left_out), None)
    if own:
        own.agent_id = as_text(report.agent_id or entry.delegation_id) or "subagent"
        own.session_id, own.cwd = entry.session_id or entry.printed_session_id, entry.cwd
        own.timestamp = own.timestamp or entry.timestamp
    return own


def _load(counts: _Counts | None) -> int:
    if counts is None:
        return 0
    parts = (counts.input_tokens, counts.cache_read_input_tokens, counts.cache_creation_input_tokens)
    return sum(filter(None, parts))


class _Session(Thread):
    def __init__(self, into: Reading, conversation: str, agent: str, relayed: bool) -> None:
        facts = {"agent": agent, "side": bool(agent), "relayed": relayed}
        super().__init__(into, conversation, program="claude-code", **facts)
        self.calls_before: dict[str | None, int] = {}
        self._delegations: dict[str, str] = {}
        """The type of sub-agent that each tool call asked for."""
        self._key = self._request = self._billed_as = ""
        self._service: tuple[object, ...] = ()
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
                if block.name in ("Task", "Agent"):
                    self._delegations[block.id] = as_text(at(block.input, "subagent_type"))
            elif block.type in THINKING:
                self.think(len(block.thinking))
            else:
                self.reply(block.text if block.type == "text" else [{"type": block.type}])

    def read_attachment(self, attachment: Raw) -> None:
        """Read what the user typed while the agent worked, which is logged as an attachment."""
        if b"queued_command" in bytes(attachment):
            queued = as_object(unpacked(attachment))
            if queued.get("type") == "queued_command":
                self.say("user", queued.get("prompt"), typed=queued.get("commandMode") in ("prompt", None))

    def note_delegation(self, tool_call: str, agent: object) -> None:
        """Note a sub-agent's type.

        In printed output, it is known by the id of the tool call that started it.
        """
        self.name_type(as_text(agent) or tool_call, self._delegations.get(tool_call, ""))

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
                if block.tool_use_id in self._delegations:
                    self.note_delegation(block.tool_use_id, at(unpacked(entry.tool_use_result), "agentId"))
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
        """Start a new context if a prompt answers an earlier reply, because the user went back."""
        if self.calls_before.get(parent, len(self.calls)) < len(self.calls):
            self.restart()

    def _count(self, counts: _Counts) -> None:
        call, self._counts = self.calls[-1], counts
        read, written = counts.cache_read_input_tokens, counts.cache_creation_input_tokens
        hour = counts.cache_creation.ephemeral_1h_input_tokens if counts.cache_creation else None
        if counts.speed or counts.service_tier or counts.inference_geo:
            if (
                service := (call.model, counts.speed, counts.service_tier, counts.inference_geo)
            ) != self._service:
                # A region has a code of two letters. Other values say that none was chosen.
                region = counts.inference_geo if len(as_text(counts.inference_geo)) == 2 else None
                self._service = service
                self._billed_as = with_service(split_service(call.model)[0], *service[1:3], region)
            call.model = self._billed_as
        if (load := _load(counts)) and (output := counts.output_tokens or 0) >= call.usage.output_tokens:
            call.usage = Usage(load, output, read, written, None, hour and min(hour, written or 0))
        if counts.iterations and len(counts.iterations) > 1:
            loop = {"iterations": list(map(unpacked, counts.iterations))}
            if (last := decode_usage(loop, cache_apart=True)).prompt_tokens:
                call.usage, call.extra = last, tuple(decode_extra(loop))
