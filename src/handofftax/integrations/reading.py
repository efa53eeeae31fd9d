"""Reads only what has changed in a history, since an agent passes the whole of it before every call."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import compress, count
from operator import ne
from typing import Any, Generic

from handofftax.core.handoff.splice import Origin
from handofftax.core.handoff.turns import M, MessageFormat, Turn

_MOST_CONVERSATIONS = 32
_MOST_OWN_MESSAGES = 1000


def digest_of(turns: Iterable[Turn]) -> str:
    return _hasher(turns).hexdigest()


def _hasher(turns: Iterable[Turn]) -> blake2b:
    return blake2b(b"".join([turn.digest for turn in turns]), digest_size=16)


@dataclass(eq=False)
class Reading(Generic[M]):
    copies: list[object] = field(default_factory=list)
    """Callers edit messages in place, so each is compared with a copy. The copies share their strings."""
    turns: list[Turn] = field(default_factory=list)
    digests: list[str] = field(default_factory=lambda: [digest_of(())])
    """One for each beginning of the history, the empty one included."""
    rewritten: dict[Origin, tuple[M, Turn]] = field(default_factory=dict)


def fields_of(message: object) -> object:
    return getattr(message, "__dict__", message)


class Reader(Generic[M]):
    def __init__(self, form: MessageFormat[M], fields: Callable[[M], object] = fields_of) -> None:
        """`fields` gives a message as values that are quick to compare."""
        self._form, self._fields = form, fields
        self._readings: deque[Reading[M]] = deque(maxlen=_MOST_CONVERSATIONS)
        self._lock = threading.Lock()

    def take(self, history: Sequence[M]) -> Reading[M]:
        """It is the caller's alone, until `keep` has it back."""
        values = [*map(self._fields, history)]
        reading = self._nearest(values)
        copies, turns, digests = reading.copies, reading.turns, reading.digests
        if len(reading.rewritten) > len(turns) + _MOST_OWN_MESSAGES:
            reading.rewritten.clear()
        for place in range(len(values), len(turns)):
            reading.rewritten.pop(place, None)
        del copies[len(values) :], turns[len(values) :]
        same = len(turns)
        for place in [*compress(count(), map(ne, values, copies)), *range(same, len(values))]:
            turn = self._form.read(history[place])
            if place < same and turn.digest != turns[place].digest:
                same = place
            copies[place : place + 1], turns[place : place + 1] = [_copy(values[place])], [turn]
            reading.rewritten.pop(place, None)
        running = _hasher(turns[:same])
        del digests[same + 1 :]
        for turn in turns[same:]:
            running.update(turn.digest)
            digests.append(running.hexdigest())
        return reading

    def keep(self, reading: Reading[M]) -> None:
        with self._lock:
            self._readings.appendleft(reading)

    def _nearest(self, values: list[object]) -> Reading[M]:
        """Any would give the right result, and the same conversation's gives it soonest."""
        with self._lock:
            for reading in self._readings:
                places = (len(reading.copies) // 2, len(reading.copies) * 7 // 8)
                if any(values[at : at + 1] == reading.copies[at : at + 1] for at in places):
                    self._readings.remove(reading)
                    return reading
        return Reading()


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(part) for key, part in value.items()}
    return [*map(_copy, value)] if isinstance(value, list) else value
