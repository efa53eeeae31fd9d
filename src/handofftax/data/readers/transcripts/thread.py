"""What every transcript's reader writes to: one agent's context, as it grows and is compacted."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from msgspec import Raw

from handofftax.core.messages import (
    CHARACTERS_PER_TOKEN,
    Message,
    Role,
    Tool,
    ToolCall,
    estimate_tokens,
    tools_text,
)
from handofftax.core.usage import Usage
from handofftax.core.wire.chat import decode_tool_calls
from handofftax.core.wire.content import (
    ROLES,
    THINKING,
    Json,
    add_assistant,
    decode_arguments,
    shown_in,
    string,
)
from handofftax.data.files.streams import json_object, unpacked
from handofftax.data.readers.fields import as_text
from handofftax.data.readers.records import (
    SHRUNK,
    Call,
    Context,
    LoggedCompaction,
    Reading,
    Result,
)
from handofftax.data.readers.transcripts.fetches import fetched
from handofftax.data.readers.transcripts.vocabulary import OTHER_TOOLS, agent_type, project_name, tool_name

_UNKNOWN = Usage()
_QUOTE = ord('"')
NOTHING = Raw(b'""')


class Thread:
    """One agent's conversation, as it is read.

    Sizes are always kept, and messages only if the reading asks for content.
    """

    def __init__(self, into: Reading, conversation: str, **facts: Any) -> None:
        self.facts = {"conversation": conversation, **facts}
        """Fields that each later call is given."""
        self.calls: list[Call] = []
        self.compaction: LoggedCompaction | None = None
        """One that no call has followed yet."""
        self.folder = ""
        self.place = 0
        """The reader's number for the entry at hand, by which a compaction says what it keeps."""
        self.succeeded: bool | None = None
        self._into = into
        self._after_user = False
        self._tools: tuple[Tool, ...] = ()
        self._asked: dict[str, tuple[int, bool, str]] = {}
        self._results: tuple[Result, ...] = ()
        self._size = self._opening = 0
        self._estimates: list[int] = []
        self._history: list[Message] = []
        self._places: list[int] = []
        self._turns: list[tuple[int, Call]] = []
        self._contexts: list[Context] = []

    def offer(self, tools: tuple[Tool, ...]) -> None:
        self._tools = tools
        self._size += (size := estimate_tokens(tools_text(tools)))
        self._opening += size

    def say(self, role: Role, content: object, *, typed: bool = True) -> None:
        """Add a message that is no call's reply and no tool's result.

        It is not `typed` if the agent added it.
        """
        text, size = self._read(content)
        if size:
            self._after_user |= typed and role == "user"
            self._size += size
            self._opening += size if role == "system" else 0
            if self._into.content:
                self._add(Message(role, text))

    def call(self, usage: Usage = _UNKNOWN, **own: Any) -> Call:
        """Open the model's turn, which `reply` and `ask` then fill."""
        if self.folder and "project" not in self.facts:
            self.facts["project"] = project_name(self.folder)
        call = Call(usage=usage, compaction=self.compaction, results=self._results, **self.facts | own)
        call.after_user, self._after_user = self._after_user, False
        if self._into.content:
            if self._fell(usage):
                self.restart()
            self._turns.append((len(self._history), call))
            self._add(Message("assistant", ""))
        self.calls.append(call)
        self._estimates.append(self._size)
        self.compaction, self._results = None, ()
        return call

    def reply(self, content: object) -> None:
        text, size = self._read(content)
        self._wrote(size)
        if text and self._into.content:
            self._extend(text, ())

    def think(self, characters: int) -> None:
        if self.calls:
            self.calls[-1].visible_output += characters // CHARACTERS_PER_TOKEN

    def ask(self, id: str, name: str, arguments: object) -> None:
        given = (
            arguments if isinstance(arguments, dict) else json_object(str(arguments).encode(errors="replace"))
        )
        self._asked[id] = (*fetched(name, given or {"input": arguments}, self.folder), tool_name(name))
        size = (
            len(arguments) if isinstance(arguments, str) else sum(map(len, map(str, (given or {}).values())))
        )
        self._wrote(1 + (len(name) + size) // CHARACTERS_PER_TOKEN)
        if self._into.content:
            self._extend("", (ToolCall(id, name, decode_arguments(arguments)),))

    def answer(self, id: str, content: object, *, is_error: bool = False) -> None:
        """Add a tool's result. One that names no call answers the first that is open."""
        id, (text, size) = id or next(iter(self._asked), ""), self._read(content)
        self._size += size
        self._results += (Result(size, *self._asked.pop(id, (0, False, OTHER_TOOLS))),)
        if self._into.content:
            self._add(Message("tool", text, tool_call_id=id, is_error=is_error))

    def ran(self, command: str, output: object) -> None:
        """Add the result of a command that an agent wrote in its text, and whose output came as a user's
        message.
        """
        size = estimate_tokens(shown_in(output))
        self._results += (Result(size, *fetched("", {"command": command}, self.folder), "shell"),)

    def name_type(self, agent: str, name: str) -> None:
        """Note which type of sub-agent `agent` is, in this conversation."""
        if name:
            self._into.agent_types[self.facts["conversation"], agent] = agent_type(name)

    def pass_over(self, messages: int = 1) -> None:
        if messages:
            self._into.left_out["messages with an unknown role"] += messages

    def pass_over_counts(self, records: int = 1) -> None:
        """Count records that were billed but could not be placed, so that the result can say so."""
        if records:
            self._into.left_out["records of an unknown kind that hold token counts"] += records

    def take(self, message: Json) -> None:
        """Add a message of Chat Completions or of Anthropic. An assistant's message adds to the open turn."""
        role, content = ROLES.get(string(message.get("role"))), message.get("content")
        if role == "tool":
            failed = message.get("is_error") is True or message.get("error") is True
            self.answer(as_text(message.get("tool_call_id")), content, is_error=failed)
            return
        if isinstance(content, list):
            content = [block for block in content if not self._took(block)]
        if role == "assistant":
            self.reply(content)
            for call in decode_tool_calls(message, f"call_{len(self.calls)}"):
                self.ask(call.id, call.name, call.arguments)
        elif role and content:
            self.say(role, content)

    def summarised(self) -> None:
        """Mark the last call as one that wrote a summary, and was no step."""
        last = self.calls[-1]
        last.summary = True
        if len(self.calls) > 1:
            self.calls[-2].results += last.results
            last.results = ()
        if self._turns and self._turns[-1][1] is last:
            start, _ = self._turns.pop()
            del self._history[start:], self._places[start:]

    def compact(
        self, how: LoggedCompaction, summary: object = None, keeps: Callable[[int], bool] | None = None
    ) -> None:
        """Start a context that has the system prompt, the summary, and the entries whose `place` it keeps."""
        kept = [pair for pair in zip(self._history, self._places, strict=True) if keeps and keeps(pair[1])]
        if steps := [call for call in self.calls[-2:] if not call.summary]:
            # No step saw these, but they were fetched before the cut and not after it.
            steps[-1].results += self._results
        self.compaction, self._results, self._size = how, (), self._opening
        self.restart()
        self.say("user", summary, typed=False)
        how.note_tokens = how.note_tokens or self._size - self._opening or None
        for message, place in kept:
            if message.role != "system":
                self._history.append(message)
                self._places.append(place)

    def resume(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._add(message)

    def restart(self) -> None:
        """End a context, as a rewind does."""
        if self._turns:
            self._contexts.append(Context(self._history, self._turns))
        self._history = self._history[:1] if self._history and self._history[0].role == "system" else []
        self._places, self._turns = [0] * len(self._history), []

    def finish(self, *, estimate: bool = False) -> None:
        """End the conversation.

        With `estimate`, a transcript that logs no usage at all gets counts from its text.
        """
        if estimate and not any(call.usage.prompt_tokens for call in self.calls):
            for call, size in zip(self.calls, self._estimates, strict=True):
                call.usage, call.estimated = Usage(size, call.visible_output), True
        for call, following in zip(self.calls, self.calls[1:], strict=False):
            if not call.usage.prompt_tokens:
                following.compaction = following.compaction or call.compaction
                following.results = call.results + following.results
        self.restart()
        self._into.calls += self.calls
        self._into.contexts += [
            replace(c, tools=self._tools, succeeded=self.succeeded) for c in self._contexts
        ]

    def _took(self, block: object) -> bool:
        if not isinstance(block, dict):
            return False
        if (kind := block.get("type")) == "tool_result":
            failed = block.get("is_error") is True
            self.answer(string(block.get("tool_use_id")), block.get("content"), is_error=failed)
        elif kind == "tool_use":
            self.ask(string(block.get("id")), string(block.get("name")), block.get("input"))
        elif kind in THINKING:
            self.think(len(string(block.get("thinking"))))
        else:
            return False
        return True

    def _read(self, content: object) -> tuple[str, int]:
        """Return the content's text and tokens.

        A skipped string is sized by its bytes, unless its text is wanted.
        """
        if isinstance(content, Raw):
            if not self._into.content and memoryview(content)[0] == _QUOTE:
                return "", (len(content) + 1) // CHARACTERS_PER_TOKEN
            content = unpacked(content)
        text = shown_in(content)
        return text, estimate_tokens(text)

    def _wrote(self, tokens: int) -> None:
        self._size += tokens
        if self.calls:
            self.calls[-1].visible_output += tokens

    def _fell(self, usage: Usage) -> bool:
        if not self.calls or self.compaction or self.calls[-1].marks_compactions:
            return False
        return 0 < usage.prompt_tokens < SHRUNK * self.calls[-1].usage.prompt_tokens

    def _add(self, message: Message) -> None:
        self._history.append(message)
        self._places.append(self.place)

    def _extend(self, text: str, calls: tuple[ToolCall, ...]) -> None:
        """Add to the open reply, even if a result was logged between two of its blocks."""
        if self._turns:
            turn = [self._history[at := self._turns[-1][0]]]
            add_assistant(turn, text, calls)
            self._history[at] = turn[0]
