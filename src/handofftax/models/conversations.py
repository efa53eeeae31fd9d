"""Remembers something for each conversation, without growing with the study."""

from __future__ import annotations

from typing import Generic, TypeVar

from handofftax.core.calls import CallKey

T = TypeVar("T")
_KEPT = 4096


class Recent(Generic[T]):
    """Holds at least the `_KEPT` conversations that were last written."""

    def __init__(self) -> None:
        self._new: dict[tuple[str, int], T] = {}
        self._old: dict[tuple[str, int], T] = {}

    def get(self, key: CallKey) -> T | None:
        conversation = (key.design, key.episode)
        return self._new.get(conversation) or self._old.get(conversation)

    def put(self, key: CallKey, value: T) -> None:
        if len(self._new) >= _KEPT:
            self._new, self._old = {}, self._new
        self._new[key.design, key.episode] = value
