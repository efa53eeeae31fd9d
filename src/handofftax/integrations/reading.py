"""Reads only what has changed in a history, since an agent passes the whole of it before every call."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import compress, count, repeat
from operator import attrgetter, ne
from typing import Any, Generic

from handofftax.core.handoff.splice import Rewrites
from handofftax.core.handoff.turns import M, MessageFormat, Turn

_MOST_CONVERSATIONS = 32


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


Fields = Callable[[Sequence[M]], list[object]]
"""Gives each message as values that are quick to compare."""


def fields_of(messages: Sequence[Any]) -> list[object]:
    return [*map(getattr, messages, repeat("__dict__"), messages)]


class Reader(Generic[M]):
    def __init__(self, form: MessageFormat[M], fields: Fields[M]) -> None:
        self._form, self._fields = form, fields
        self._readings: deque[HistoryReading[M]] = deque(maxlen=_MOST_CONVERSATIONS)
        self._lock = threading.Lock()

    def take(self, history: Sequence[M]) -> HistoryReading[M]:
        """It is the caller's alone, until `keep` has it back."""
        values = self._fields(history)
        reading = self._nearest(values)
        copies, turns = reading.copies, reading.turns
        for place in range(len(values), len(turns)):
            reading.rewrites.forget(place)
        del copies[len(values) :], turns[len(values) :]
        same = len(turns)
        for place in [*compress(count(), map(ne, values, copies)), *range(same, len(values))]:
            turn = self._form.read(history[place])
            if place < same and (turn.digest, turn.fingerprint) != (
                turns[place].digest,
                turns[place].fingerprint,
            ):
                same = place
            copies[place : place + 1], turns[place : place + 1] = [_copy(values[place])], [turn]
            reading.rewrites.forget(place)
        if same + 1 < len(reading.digests.hashes):
            reading.rewrites.handoff = None
        reading.digests.update(turns, same)
        reading.fingerprints.update(turns, same)
        return reading

    def keep(self, reading: HistoryReading[M]) -> None:
        with self._lock:
            self._readings.appendleft(reading)

    def _nearest(self, values: list[object]) -> HistoryReading[M]:
        """Any would give the right result, and the same conversation's gives it soonest."""
        with self._lock:
            for reading in self._readings:
                places = (len(reading.copies) // 2, len(reading.copies) * 7 // 8)
                if any(values[at : at + 1] == reading.copies[at : at + 1] for at in places):
                    self._readings.remove(reading)
                    return reading
        return HistoryReading()


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: part if type(part) is str else _copy(part) for key, part in value.items()}
    return [*map(_copy, value)] if isinstance(value, list) else value
