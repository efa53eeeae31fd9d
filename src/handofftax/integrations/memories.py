"""What an adapter remembers of each conversation, and how a request finds its own memory and no other.

A note can repeat anything that its writer was shown. So a stored note is found only by a request with the
same thread, instructions, tools and messages. A conversation whose replies carry its memory also gets a
random name, which parts it from any other that happens to say the same.
"""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from handofftax.core.handoff.cut import group_start, note_end
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.splice import Memory, SettledHistory
from handofftax.core.handoff.substance import terms
from handofftax.core.handoff.turns import Turn, make_turn
from handofftax.integrations.reading import HistoryReading, digest_of

_MOST_MEMORIES = 20_000
"""Up to two for each call."""


class RequestContext(NamedTuple):
    """The facts that an adapter knows of a request beside its messages."""

    instructions: object = None
    """The system prompt and the tool definitions, which count towards the threshold."""
    thread: object = None
    """The framework's name for the conversation, if it has one."""
    settings: object = None
    """Other values that can change what the model is shown, such as a user's id."""
    carried: Iterable[object] | None = None
    """What the messages hold under `METADATA_KEY`, the newest first. None if they can hold nothing."""


class Memories:
    def __init__(self, *, holds_notes: bool) -> None:
        """Start with no memories.

        Without notes a memory holds no text but its history's own, so instructions need not match.
        """
        self._holds_notes = holds_notes
        self._by_key: OrderedDict[str, Memory] = OrderedDict()
        self._superseded: set[str] = set()
        self._without_key: dict[str, Memory] = {}
        self._lock = threading.Lock()

    def recall(
        self, reading: HistoryReading[Any], context: RequestContext
    ) -> tuple[Memory, int, SettledHistory | None]:
        """Return this request's memory, how many of its messages were seen before, and its stem."""
        turns, digests = reading.turns, reading.digests.hashes
        hashes = reading.fingerprints.hashes if self._holds_notes else digests
        thread = make_turn("user", context.thread).fingerprint.hex()[:12]
        carried = _decode(context.carried or ())
        if carried and carried.conversation and not carried.conversation.startswith(thread):
            carried = None
        conversation = carried.conversation if carried else ""
        shown = make_turn("system", context.instructions, details=context.settings)
        scope = digest_of(
            (f"{thread}{conversation}".encode(), shown.fingerprint if self._holds_notes else b"")
        )

        known, length = Memory(), 0
        with self._lock:
            for seen in range(len(turns), 0, -1):
                found = carried if carried and carried.digest == digests[seen] else None
                found = found or self._by_key.get(f"{scope}:{hashes[seen]}")
                if found := found or self._without_key.pop(digests[seen], None):
                    known, length = found, seen
                    break
            if length < len(turns) and known.key in self._by_key:
                self._superseded.add(known.key)
        if known.borrowed and not _instruction_terms(shown, turns).issuperset(known.borrowed):
            known, length = Memory(), 0

        if context.carried is not None and not conversation:
            conversation = f"{thread}-{secrets.token_hex(8)}"
        memory = replace(known, digest=digests[-1], key=f"{scope}:{hashes[-1]}", conversation=conversation)
        end = next((n for n in range(len(turns), 0, -1) if turns[n - 1].role in ("assistant", "tool")), 0)
        end = end and max(end, _note_end(turns))
        stem = (
            SettledHistory(f"{scope}:{hashes[end]}", end, turns[end - 1].role == "tool")
            if 0 < end < len(turns)
            else None
        )
        return memory, length, stem

    def remember(self, prompt: Prompt[Any]) -> None:
        if prompt.stem:
            self.add(prompt.stem.memory(prompt.memory))
            with self._lock:
                self._superseded.add(prompt.stem.key)
        self.add(prompt.memory)

    def add(self, memory: Memory) -> None:
        with self._lock:
            if not memory.key:
                # An earlier release saved it. It goes to the first history that it fits, and to no other.
                self._without_key[memory.digest] = memory
                return
            self._by_key[memory.key] = memory
            self._by_key.move_to_end(memory.key)
            if len(self._by_key) > _MOST_MEMORIES:
                self._superseded.discard(self._by_key.popitem(last=False)[0])

    def key_of_messages(self, prompt: Prompt[Any]) -> str:
        """Return the key of the messages that were sent, for a caller who keeps them as the history."""
        if not prompt.memory.alters:
            return prompt.memory.key
        parts = [turn.fingerprint if self._holds_notes else turn.digest for turn in prompt.turns]
        return f"{prompt.memory.key.partition(':')[0]}:{digest_of(parts)}"

    def latest(self) -> list[Memory]:
        """Return the latest memory of each conversation that has handed off."""
        with self._lock:
            current = [memory for key, memory in self._by_key.items() if key not in self._superseded]
            return [memory for memory in (*self._without_key.values(), *current) if memory.alters]


def borrowed_terms(note: str, turns: Sequence[Turn], since: int, context: RequestContext) -> tuple[str, ...]:
    """Return the words of a new note that are in the instructions, and in no message from `since` on."""
    turns = turns[: _note_end(turns)]
    shown = make_turn("system", context.instructions)
    if borrowed := terms(note) & _instruction_terms(shown, turns):
        borrowed -= terms("\n".join(turn.text for turn in turns[since:] if turn.role != "system"))
    return tuple(sorted(borrowed))


def _note_end(turns: Sequence[Turn]) -> int:
    return note_end(turns, group_start(turns, len(turns) - 1))


def _instruction_terms(shown: Turn, turns: Sequence[Turn]) -> set[str]:
    return _cached_terms("\n".join([shown.text, *[turn.text for turn in turns if turn.role == "system"]]))


_cached_terms = lru_cache(maxsize=32)(terms)


def _decode(carried: Iterable[object]) -> Memory | None:
    if isinstance(stored := next(filter(None, carried), None), str):
        with suppress(msgspec.DecodeError):  # Without it, the history is summarised afresh.
            return msgspec.json.decode(stored, type=Memory)
    return None
