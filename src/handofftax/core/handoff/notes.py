"""Getting a usable note out of a model, or the reason why there is none."""

from collections.abc import Generator
from operator import ne
from typing import Any, Generic, NamedTuple, TypeAlias

from msgspec.structs import replace

from handofftax.core import handoff
from handofftax.core.calls import Reply, WindowReached
from handofftax.core.handoff import substance
from handofftax.core.handoff.cut import Cut, group_start, note_end
from handofftax.core.handoff.splice import ShownMessages, lead_in
from handofftax.core.handoff.turns import M, MessageFormat, Turn
from handofftax.core.messages import Message, ToolCall
from handofftax.core.policy import Policy
from handofftax.core.wire.content import MALFORMED, is_a_written_call, without_musing
from handofftax.core.wire.errors import is_overflow, raised_as, says_cap_below_thinking, says_out_of_turn

TRUSTED = "trusted_note"
"""The flag of a reply whose content is not checked: its task needs no fact, or a study has built on it."""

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
    """No usable note was written.

    The message says why, and quotes no provider, whose words can hold the key.
    """


class NothingCarried(NoteFailed):
    """The reply was whole, but it was a refusal, an acknowledgement or something else that is no note."""


def as_note(reply: Reply) -> Reply:
    """Return a reply as a note, without any thinking aloud.

    A tool call stays a tool call, even where nobody parsed it.
    """
    text = without_musing(reply.text)
    if MALFORMED in reply.flags or is_a_written_call(text):
        return Reply(text="", tool_calls=(ToolCall("", ""),))
    return replace(reply, text=text)


def _fault_of(reply: Reply) -> str | None:
    """Return why a reply cannot serve as a note whatever the history, if it cannot."""
    if reply.finish != "stop":
        return "it was cut off" if reply.finish == "capped" else "the model refused"
    if reply.tool_calls or not reply.text.strip():
        return "the model wrote none"
    if _is_trusted(reply):
        return None
    if substance.is_blank(reply.text):
        return "the model wrote none"
    return "it was cut off" if substance.is_left_open(reply.text) else None


def _is_trusted(reply: Reply) -> bool:
    """Return whether a note needs no check, because a simulated model wrote it.

    Such a model writes filler, and applies the loss from a note by its own rules.
    """
    return TRUSTED in reply.flags or reply.served_by == "simulator"


class NoteAsker(Generic[M]):
    """Asks for notes, and learns from failures how much room they need and what the server refuses."""

    def __init__(self, form: MessageFormat[M], policy: Policy, carry: str | None) -> None:
        self._form, self._policy = form, policy
        self._words = handoff.note_request(policy.note_tokens, carry=carry, prompt=policy.note_prompt)
        self._cap = handoff.note_cap(policy.note_tokens)
        self._room = 1
        self._thinking = 0
        self._with_tools = True
        self._after_a_word = False

    def ask(
        self, shown: ShownMessages[M], cut: Cut, untried: bool, closely: bool
    ) -> Generator[NoteCall[M], Reply | Exception, tuple[str, int]]:
        """Return a note, and how many messages had to be clipped to get it, or raise `NoteFailed`.

        An `untried` history is longer than any that the model is known to have taken. With `closely`, the
        request asks for exact words, and lets the model say that no note is needed.
        """
        words = f"{self._words} {handoff.CLOSER_REQUEST}" if closely else self._words
        end = note_end(shown.turns, cut.pending)
        messages, turns, clipped = shown.messages[:end], shown.turns[:end], 0
        reply = yield from self._attempt(messages, words, as_sent=self._policy.note_model is None)
        plain = [*map(self._form.without_thinking, messages)] if isinstance(reply, Exception) else messages
        if isinstance(reply, Exception) and not _did_not_fit(reply) and plain != messages:
            # Thinking that was signed under another prompt is refused.
            reply = yield from self._attempt(messages := plain, words)
        if _did_not_fit(reply):
            shorter = [*map(self._clip_result, plain, turns)]
            if shorter != messages:
                clipped = sum(map(ne, shorter, plain))
                reply = yield from self._attempt(shorter, words)
        # In a study the window is a finding, and ends the run.
        if isinstance(reply, Exception) and not isinstance(reply, WindowReached):
            # Some servers do not say that a prompt was too long, but a rate limit never means that.
            may_be_too_long = untried and getattr(reply, "status_code", None) != 429
            if may_be_too_long or is_overflow(reply):
                return (yield from self._in_pieces(shown, cut, words, reply))
        return self._accept(reply, turns, cut, words), clipped

    def _accept(self, reply: Reply | Exception, turns: list[Turn], cut: Cut, words: str) -> str:
        """Return the note in a reply that was written from `turns`, or raise `NoteFailed`."""
        if isinstance(reply, Exception):
            status = getattr(reply, "status_code", None)
            why = ": the prompt did not fit" if is_overflow(reply) else ""
            why += f", HTTP {status}" if isinstance(status, int) else ""
            raise NoteFailed(f"its call raised {type(reply).__name__}{why}")
        if reply.finish == "capped":
            self._room = min(2 * self._room, _MOST_ROOM)
        if fault := _fault_of(reply):
            raise NoteFailed(fault)
        if _is_trusted(reply) or substance.terms(reply.text) == substance.terms(handoff.NOTHING_TO_CARRY):
            return reply.text
        pinned = set(cut.pinned)
        kept = [turn.text for place, turn in enumerate(turns) if place in pinned]
        replaced = [turn for place, turn in enumerate(turns) if place not in pinned and turn.role != "system"]
        if not substance.draws_on(reply.text, replaced, "\n".join((*kept, words, handoff.OWN_WORDS))):
            raise NothingCarried("the reply held nothing from the history that it would replace")
        return reply.text

    def _attempt(self, messages: list[M], words: str, *, as_sent: bool = False) -> Asking[M]:
        """Ask for a note once.

        Signed thinking holds only for the very tools and messages that it followed, so it is dropped if those
        change.
        """
        if not (as_sent and self._with_tools):
            messages = [*map(self._form.without_thinking, messages)]
        thinking, after_a_word = self._thinking, self._after_a_word
        request = [Message("user", words)]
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
        return (yield from self._attempt(messages, words, as_sent=as_sent))

    def _in_pieces(
        self, shown: ShownMessages[M], cut: Cut, words: str, reply: Reply | Exception
    ) -> Generator[NoteCall[M], Reply | Exception, tuple[str, int]]:
        """Write a note from a history that does not fit, one piece at a time.

        Each piece is read after the opening and the note so far. One that does not fit is halved.
        """
        messages, turns, last = shown.messages, shown.turns, note_end(shown.turns, cut.pending)
        start, note, clipping, clipped = cut.opening, None, False, 0
        head = cut._replace(pinned=[*range(cut.opening)], quoted=[])
        size = sum(turn.tokens for turn in turns[start:last]) // 2
        size = min(size, self._policy.compact_at_tokens or size)
        while start < last:
            end = _end_of_piece(turns, start, last, size)
            lead = lead_in(turns, head._replace(tail=start), note)
            piece = messages[start:end]
            if clipping:
                piece = [*map(self._clip_any, piece, turns[start:end])]
                clipped += sum(map(ne, piece, messages[start:end]))
            opening = [messages[each] if isinstance(each, int) else self._form.write(each) for each in lead]
            reply = yield from self._attempt(opening + piece, words)
            if isinstance(reply, Reply):
                read = [*map(self._form.read, opening), *turns[start:end]]
                start, note, clipping = end, self._accept(reply, read, head, words), False
            elif clipping or not is_overflow(reply):
                break
            elif end == _end_of_piece(turns, start, last, 0):
                clipping = True
            else:
                size = min(size, sum(turn.tokens for turn in turns[start:end])) // 2
        if note is None or start < last:
            note = self._accept(reply, turns, head, words)  # The reply is an error, so this raises.
        return note, clipped

    def _clip_result(self, message: M, turn: Turn) -> M:
        is_long = turn.role == "tool" and turn.tokens > _CLIPPED_CHARACTERS // 2
        return self._form.edit_result(message, _clip) if is_long else message

    def _clip_any(self, message: M, turn: Turn) -> M:
        if turn.role == "user" and not turn.is_note:
            return self._form.write(Message("user", _clip(turn.words) or handoff.MASK))
        return self._form.edit_result(message, _clip) if turn.role == "tool" else message


def _did_not_fit(reply: Reply | Exception) -> bool:
    return isinstance(reply, WindowReached) or (isinstance(reply, Exception) and is_overflow(reply))


def _end_of_piece(turns: list[Turn], start: int, last: int, size: int) -> int:
    """Return the furthest place to cut at within `size` tokens, or else the nearest."""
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
