"""Getting a usable note out of a model, or none."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Generator, Mapping
from typing import Any, Generic, NamedTuple

from handofftax.core import handoff
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message
from handofftax.core.policy import Policy
from handofftax.integrations.splice import Shown
from handofftax.integrations.tally import Tally, Usage
from handofftax.integrations.turns import Dialect, M, rough_tokens

logger = logging.getLogger("handofftax")

_MOST_ROOM = 8
_CLIPPED_CHARACTERS = 4000


class NoteCall(NamedTuple, Generic[M]):
    messages: list[M]
    max_tokens: int
    with_tools: bool
    """Tool definitions open the prompt, so the cache is hit only if they are sent."""
    model: Any
    """The policy's note-writer, or None for the agent's own model."""


class Note(NamedTuple):
    text: str
    cut_off: bool = False
    called_tool: bool = False
    usage: Usage | None = None


class NoteAsker(Generic[M]):
    """Learns from failures: more room after a note is cut off, no tools after one is called instead."""

    def __init__(self, dialect: Dialect[M], policy: Policy, models: Mapping[str, Any], tally: Tally) -> None:
        name = policy.note_model if policy.handoff == "note" else None
        if name is not None and name not in models:
            raise BadInput(f"The policy's notes are written by {name!r}: pass note_models={{{name!r}: ...}}.")
        self.dialect = dialect
        self.policy = policy
        self.tally = tally
        self._note_model = None if name is None else models[name]
        self._room = 1
        self._with_tools = True

    def ask(self, shown: list[Shown[M]]) -> Generator[NoteCall[M], Note | Exception, str | None]:
        """Yields the calls to make, so that one piece of logic serves sync and async callers."""
        words = handoff.note_request(self.policy.note_tokens, prompt=self.policy.note_prompt)
        request = self.dialect.write(Message("user", words))
        cap = handoff.note_cap(self.policy.note_tokens) * self._room
        whole = [item.message for item in shown]
        call = NoteCall([*whole, request], cap, self._with_tools, self._note_model)
        note = yield call
        if isinstance(note, Exception) and any(map(_is_long_result, shown)):
            clipped = [
                self.dialect.edit_result(item.message, _clip) if _is_long_result(item) else item.message
                for item in shown
            ]
            note = yield (call := call._replace(messages=[*clipped, request]))
        if isinstance(note, Note) and note.called_tool and call.with_tools:
            self._count(note, call)
            self._with_tools = False
            note = yield call._replace(with_tools=False)
        if isinstance(note, Exception):
            # Its type alone: a provider's message can quote the key.
            reason = f"its call raised {type(note).__name__}"
        else:
            self._count(note, call)
            if handoff.is_usable(note.text, cut_off=note.cut_off) and not note.called_tool:
                return note.text
            reason = "it was cut off" if note.cut_off else "the model wrote none"
            if note.cut_off:
                self._room = min(2 * self._room, _MOST_ROOM)
        logger.warning("A handoff note failed (%s). The history is kept.", reason)
        return None

    def _count(self, note: Note, call: NoteCall[M]) -> None:
        asked = sum(self.dialect.read(message).tokens for message in call.messages)
        self.tally.add_note(note.usage or Usage(asked, rough_tokens(note.text)))


def attempt(write: Callable[[NoteCall[M]], Note], call: NoteCall[M]) -> Note | Exception:
    try:
        return write(call)
    except BadInput:
        raise
    except Exception as error:
        return error


async def attempt_async(
    write: Callable[[NoteCall[M]], Awaitable[Note]], call: NoteCall[M]
) -> Note | Exception:
    try:
        return await write(call)
    except BadInput:
        raise
    except Exception as error:
        return error


def _is_long_result(item: Shown[M]) -> bool:
    return item.turn.speaker == "tool" and item.turn.tokens > _CLIPPED_CHARACTERS // 2


def _clip(text: str) -> str:
    half = _CLIPPED_CHARACTERS // 2
    return text if len(text) <= _CLIPPED_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"
