"""Reads only what has changed in a history, since an agent passes the whole of it before every call."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import compress, count, islice, repeat
from operator import attrgetter, ne
from typing import Any, Generic

from handofftax.core.handoff.splice import Rewrites
from handofftax.core.handoff.turns import M, MessageFormat, Turn

_RECENT_CONVERSATIONS = 32
"""These are kept whatever their size, and are searched for a history that was edited or cut."""
_MOST_CONVERSATIONS, _MOST_TOKENS = 4096, 10_000_000
_MOST_NEW_MESSAGES = 32


def digest_of(parts: Iterable[bytes]) -> str:
    return _hasher(parts).hexdigest()


def _hasher(parts: Iterable[bytes]) -> blake2b:
    return blake2b(b"".join(parts), digest_size=16)


@dataclass
class Prefixes:
    """A hash for each beginning of a history, the empty one included."""

    part: Callable[[Turn], bytes]
    hashes: list[str] = field(default_factory=lambda: [digest_of(())])
    running: blake2b = field(default_factory=lambda: _hasher(()))

    def update(self, turns: Sequence[Turn], unchanged: int) -> None:
        if unchanged + 1 < len(self.hashes):
            self.running = _hasher(map(self.part, turns[:unchanged]))
            del self.hashes[unchanged + 1 :]
        for turn in turns[unchanged:]:
            self.running.update(self.part(turn))
            self.hashes.append(self.running.hexdigest())


@dataclass(eq=False)
class HistoryReading(Generic[M]):
    copies: list[object] = field(default_factory=list)
    """Callers edit messages in place, so each is compared with a copy. The copies share their strings."""
    turns: list[Turn] = field(default_factory=list)
    digests: Prefixes = field(default_factory=lambda: Prefixes(attrgetter("digest")))
    fingerprints: Prefixes = field(default_factory=lambda: Prefixes(attrgetter("fingerprint")))
    rewrites: Rewrites[M] = field(default_factory=Rewrites)
    tokens: int = 0

    @property
    def ending(self) -> tuple[int, bytes]:
        """The history's length and last message, by which the history that continues it finds it."""
        return len(self.turns), self.turns[-1].digest if self.turns else b""


Fields = Callable[[Sequence[M]], list[object]]
"""Gives each message as values that are quick to compare."""


def fields_of(messages: Sequence[Any]) -> list[object]:
    return [*map(getattr, messages, repeat("__dict__"), messages)]


class Reader(Generic[M]):
    def __init__(self, form: MessageFormat[M], fields: Fields[M]) -> None:
        self._form, self._fields = form, fields
        self._readings: OrderedDict[HistoryReading[M], None] = OrderedDict()
        self._by_ending: dict[tuple[int, bytes], list[HistoryReading[M]]] = {}
        self._tokens = 0
        self._lock = threading.Lock()

    def take(self, history: Sequence[M]) -> HistoryReading[M]:
        """Return the reading of a history. It is the caller's alone, until `keep` has it back."""
        values = self._fields(history)
        reading = self._continued(history, values) or self._nearest(values)
        copies, turns = reading.copies, reading.turns
        for place in range(len(values), len(turns)):
            reading.rewrites.forget(place)
            reading.tokens -= turns[place].tokens
        del copies[len(values) :], turns[len(values) :]
        same = len(turns)
        for place in [*compress(count(), map(ne, values, copies)), *range(same, len(values))]:
            turn = self._form.read(history[place])
            if place < same and (turn.digest, turn.fingerprint) != (
                turns[place].digest,
                turns[place].fingerprint,
            ):
                same = place
            reading.tokens += turn.tokens - (turns[place].tokens if place < len(turns) else 0)
            copies[place : place + 1], turns[place : place + 1] = [_copy(values[place])], [turn]
            reading.rewrites.forget(place)
        if same + 1 < len(reading.digests.hashes):
            reading.rewrites.handoff = None
        reading.digests.update(turns, same)
        reading.fingerprints.update(turns, same)
        return reading

    def keep(self, reading: HistoryReading[M]) -> None:
        with self._lock:
            self._readings[reading] = None
            self._by_ending.setdefault(reading.ending, []).append(reading)
            self._tokens += reading.tokens
            while len(self._readings) > (
                _RECENT_CONVERSATIONS if self._tokens > _MOST_TOKENS else _MOST_CONVERSATIONS
            ):
                self._remove(next(iter(self._readings)))

    def _remove(self, reading: HistoryReading[M]) -> HistoryReading[M]:
        del self._readings[reading]
        self._by_ending[reading.ending].remove(reading)
        if not self._by_ending[reading.ending]:
            del self._by_ending[reading.ending]
        self._tokens -= reading.tokens
        return reading

    def _continued(self, history: Sequence[M], values: list[object]) -> HistoryReading[M] | None:
        """Return the reading of the conversation that this history adds a few messages to, among many."""
        if len(self._readings) < 2:
            return None
        for length in range(len(history), max(len(history) - _MOST_NEW_MESSAGES, 0), -1):
            ending, middle = (length, self._form.read(history[length - 1]).digest), length // 2
            with self._lock:
                for reading in self._by_ending.get(ending, ()):
                    if (
                        reading.copies[middle] == values[middle]
                        and reading.copies[:2] == values[: min(length, 2)]
                    ):
                        return self._remove(reading)
        return None

    def _nearest(self, values: list[object]) -> HistoryReading[M]:
        """Return a reading to start from.

        Any would give the right result, and the same conversation's gives it soonest.
        """
        with self._lock:
            for reading in islice(reversed(self._readings), _RECENT_CONVERSATIONS):
                places = (len(reading.copies) // 2, len(reading.copies) * 7 // 8)
                if any(values[at : at + 1] == reading.copies[at : at + 1] for at in places):
                    return self._remove(reading)
        return HistoryReading()


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: part if type(part) is str else _copy(part) for key, part in value.items()}
    return [*map(_copy, value)] if isinstance(value, list) else value
