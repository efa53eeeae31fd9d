"""Getting a usable note out of a model, or the reason why there is none."""

from collections.abc import Generator
from typing import Any, Generic, NamedTuple, TypeAlias

from msgspec.structs import replace

from handofftax.core import handoff
from handofftax.core.calls import Reply, WindowReached
from handofftax.core.handoff.cut import Cut, group_start
from handofftax.core.handoff.splice import Shown, lead_in
from handofftax.core.handoff.turns import M, MessageFormat, Turn
from handofftax.core.messages import Message, ToolCall
from handofftax.core.policy import Policy
from handofftax.core.wire.content import MALFORMED, is_a_written_call, without_musing
from handofftax.core.wire.errors import is_overflow, raised_as, says_cap_below_thinking, says_out_of_turn

_MOST_ROOM = 8
_THINKING_STEP, _MOST_THINKING = 4096, 65_536
_CLIPPED_CHARACTERS = 4000


class NoteCall(NamedTuple, Generic[M]):
    messages: list[M]
    max_tokens: int
    with_tools: bool
    """Tool definitions open the prompt, so the cache is hit only if they are sent."""
    model: Any = None
    """The policy's note-writer, or None for the agent's own model."""


Asking: TypeAlias = Generator[NoteCall[M], Reply | Exception, Reply | Exception]


class NoteFailed(Exception):
    """Its text says why, and quotes no provider: their messages can hold the key."""


def as_note(reply: Reply) -> Reply:
    """Thinking aloud is no part of a note, and a tool call is a tool call even where nobody parsed it."""
    text = without_musing(reply.text)
    if MALFORMED in reply.flags or is_a_written_call(text):
        return Reply(text="", tool_calls=(ToolCall("", ""),))
    return replace(reply, text=text)


def fault_of(reply: Reply) -> str | None:
    """Why a reply cannot serve as a note, if it cannot."""
    if reply.finish != "stop":
        return "it was cut off" if reply.finish == "capped" else "the model refused"
    return "the model wrote none" if reply.tool_calls or not reply.text.strip() else None


class NoteAsker(Generic[M]):
    """Learns from failures: how much room a note needs, whether to send tools, and what a server refuses."""

    def __init__(self, form: MessageFormat[M], policy: Policy, carry: str | None) -> None:
        self._form, self._policy = form, policy
        self._words = handoff.note_request(policy.note_tokens, carry=carry, prompt=policy.note_prompt)
        self._cap = handoff.note_cap(policy.note_tokens)
        self._room = 1
        self._thinking = 0
        self._with_tools = True
        self._after_a_word = False

    def ask(self, shown: Shown[M], cut: Cut, untried: bool) -> Generator[NoteCall[M], Reply | Exception, str]:
        """An `untried` history is longer than any that the model is known to have taken."""
        messages, turns = shown.messages[: cut.pending], shown.turns[: cut.pending]
        reply = yield from self._attempt(messages, as_sent=self._policy.note_model is None)
        if isinstance(reply, Exception):
            # Thinking that was signed under another prompt is refused, and a huge result may not fit.
            plainer = [*map(self._form.without_thinking, map(self._clip_result, messages, turns))]
            if plainer != messages:
                reply = yield from self._attempt(plainer)
        # In a study the window is a finding, and ends the run.
        in_study = isinstance(reply, WindowReached)
        if isinstance(reply, Exception) and not in_study and (untried or is_overflow(reply)):
            reply = yield from self._in_pieces(shown, cut, reply)
        if isinstance(reply, Exception):
            status = getattr(reply, "status_code", None)
            why = ": the prompt did not fit" if is_overflow(reply) else ""
            why += f", HTTP {status}" if isinstance(status, int) else ""
            raise NoteFailed(f"its call raised {type(reply).__name__}{why}")
        if reply.finish == "capped":
            self._room = min(2 * self._room, _MOST_ROOM)
        if fault := fault_of(reply):
            raise NoteFailed(fault)
        return reply.text

    def _attempt(self, messages: list[M], *, as_sent: bool = False) -> Asking[M]:
        """Signed thinking holds only for the very tools and messages that it followed."""
        if not (as_sent and self._with_tools):
            messages = [*map(self._form.without_thinking, messages)]
        thinking, after_a_word = self._thinking, self._after_a_word
        request = [Message("user", self._words)]
        if after_a_word and self._form.read(messages[-1]).role == "tool":
            request.insert(0, handoff.BETWEEN_TURNS)
        cap = self._cap * self._room + thinking
        call = NoteCall([*messages, *map(self._form.write, request)], cap, self._with_tools)
        reply = yield call
        if isinstance(reply, Reply) and reply.tool_calls and call.with_tools:
            self._with_tools = False
        elif raised_as(says_cap_below_thinking, reply) and thinking < _MOST_THINKING:
            self._thinking = thinking + _THINKING_STEP  # The error does not give the budget.
        elif raised_as(says_out_of_turn, reply) and not after_a_word:
            self._after_a_word = True
        else:
            if not isinstance(reply, Reply | WindowReached) and not is_overflow(reply):
                self._with_tools = True  # Some servers refuse a history of calls that comes without tools.
            return reply
        return (yield from self._attempt(messages, as_sent=as_sent))

    def _in_pieces(self, shown: Shown[M], cut: Cut, reply: Reply | Exception) -> Asking[M]:
        """Each piece is read after the opening and the note so far. One that does not fit is halved."""
        messages, turns = shown.messages, shown.turns
        start, note, clipped = cut.opening, None, False
        size = sum(turn.tokens for turn in turns[start : cut.pending]) // 2
        size = min(size, self._policy.compact_at_tokens or size)
        while start < cut.pending:
            end = _end_of_piece(turns, start, cut.pending, size)
            lead = lead_in(turns, cut._replace(pinned=[*range(cut.opening)], quoted=[], tail=start), note)
            piece = messages[start:end]
            if clipped:
                piece = [*map(self._clip_any, piece, turns[start:end])]
            opening = [messages[each] if isinstance(each, int) else self._form.write(each) for each in lead]
            reply = yield from self._attempt(opening + piece)
            if isinstance(reply, Reply):
                if fault_of(reply):
                    break
                start, note, clipped = end, reply.text, False
            elif clipped or not is_overflow(reply):
                break
            elif end == _end_of_piece(turns, start, cut.pending, 0):
                clipped = True
            else:
                size = min(size, sum(turn.tokens for turn in turns[start:end])) // 2
        return reply

    def _clip_result(self, message: M, turn: Turn) -> M:
        is_long = turn.role == "tool" and turn.tokens > _CLIPPED_CHARACTERS // 2
        return self._form.edit_result(message, _clip) if is_long else message

    def _clip_any(self, message: M, turn: Turn) -> M:
        if turn.role == "user" and not turn.is_note:
            return self._form.write(Message("user", _clip(turn.words) or handoff.MASK))
        return self._form.edit_result(message, _clip) if turn.role == "tool" else message


def _end_of_piece(turns: list[Turn], start: int, last: int, size: int) -> int:
    """The furthest place to cut at within `size` tokens, or else the nearest."""
    end = None
    for place in range(start + 1, last + 1):
        size -= turns[place - 1].tokens
        if size < 0 and end is not None:
            break
        if place == last or group_start(turns, place) == place:
            end = place
    return end or last


def _clip(text: str) -> str:
    half = _CLIPPED_CHARACTERS // 2
    return text if len(text) <= _CLIPPED_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"
