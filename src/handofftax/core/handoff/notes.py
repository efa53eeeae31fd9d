"""Getting a usable note out of a model, or the reason why there is none."""

from collections.abc import Generator
from typing import Any, Generic, NamedTuple

from handofftax.core import handoff
from handofftax.core.calls import Reply
from handofftax.core.handoff.splice import Shown
from handofftax.core.handoff.turns import M, MessageFormat
from handofftax.core.messages import Message
from handofftax.core.policy import Policy

_MOST_ROOM = 8
_CLIPPED_CHARACTERS = 4000


class NoteCall(NamedTuple, Generic[M]):
    messages: list[M]
    max_tokens: int
    with_tools: bool
    """Tool definitions open the prompt, so the cache is hit only if they are sent."""
    model: Any = None
    """The policy's note-writer, or None for the agent's own model."""


class NoteFailed(Exception):
    """Its text says why, and quotes no provider: their messages can hold the key."""


def fault_of(reply: Reply) -> str | None:
    """Why a reply cannot serve as a note, if it cannot."""
    if reply.finish != "stop":
        return "it was cut off" if reply.finish == "capped" else "the model refused"
    return "the model wrote none" if reply.tool_calls or not reply.text.strip() else None


class NoteAsker(Generic[M]):
    """Learns from failures: more room after a note is cut off, no tools after one is called instead."""

    def __init__(self, form: MessageFormat[M], policy: Policy, carry: str | None) -> None:
        self._form = form
        self._words = handoff.note_request(policy.note_tokens, carry=carry, prompt=policy.note_prompt)
        self._cap = handoff.note_cap(policy.note_tokens)
        self._room = 1
        self._with_tools = True

    def ask(self, shown: list[Shown[M]]) -> Generator[NoteCall[M], Reply | Exception, str]:
        request = self._form.write(Message("user", self._words))
        whole = [item.message for item in shown]
        call = NoteCall([*whole, request], self._cap * self._room, self._with_tools)
        reply = yield call
        if isinstance(reply, Exception) and any(map(_is_long_result, shown)):
            clipped = [
                self._form.edit_result(item.message, _clip) if _is_long_result(item) else item.message
                for item in shown
            ]
            reply = yield (call := call._replace(messages=[*clipped, request]))
        if isinstance(reply, Reply) and reply.tool_calls and call.with_tools:
            self._with_tools = False
            reply = yield call._replace(with_tools=False)
        if isinstance(reply, Exception):
            raise NoteFailed(f"its call raised {type(reply).__name__}")
        if reply.finish == "capped":
            self._room = min(2 * self._room, _MOST_ROOM)
        if fault := fault_of(reply):
            raise NoteFailed(fault)
        return reply.text


def _is_long_result(item: Shown[M]) -> bool:
    return item.turn.role == "tool" and item.turn.tokens > _CLIPPED_CHARACTERS // 2


def _clip(text: str) -> str:
    half = _CLIPPED_CHARACTERS // 2
    return text if len(text) <= _CLIPPED_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"
