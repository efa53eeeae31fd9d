"""Which messages a handoff keeps. The history is never edited: a `Memory` says how to show it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from handofftax.core.handoff import MASK, note_turns
from handofftax.core.handoff.turns import M, MessageFormat, Turn
from handofftax.core.messages import Message, Role

# Some chat templates refuse two user turns in a row, as the task and the note would be.
_BETWEEN_USER_TURNS = Message("assistant", "Understood.")

Origin = int | tuple[Role, str]
"""A place in the history, or a message of our own."""


class Memory(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One conversation at its last model call. Checkpointers keep it, so fields are only ever added."""

    version: int = 1
    digest: str = ""
    """Of the history at that call. The memory holds for any history that begins so."""
    since: int = 0
    """The length of the history at the last handoff."""
    kept: tuple[Origin, ...] | None = None
    """What stands for the history before `since`; None for the history itself."""
    masked: int = 0
    """Tool results before this place are blank."""
    failures: int = 0
    """Failed notes in a row."""
    retry_at: int = 0
    """Steps since the last handoff at which to ask again."""
    anchor: tuple[int, int] | None = None
    """Our estimate of a prompt, and the server's count of it."""
    growth: tuple[int, int] = (0, 0)
    """How much those two have grown, over all the steps between handoffs."""

    @property
    def scale(self) -> float:
        """Real tokens to one estimated token."""
        estimated, counted = self.growth
        return min(max(counted / estimated, 0.25), 8.0) if estimated >= 50 else 1.0

    def load(self, estimate: int) -> int:
        if self.anchor is None:
            return estimate
        return max(1, round(self.anchor[1] + self.scale * (estimate - self.anchor[0])))

    def counted(self, estimate: int, load: int) -> Memory:
        growth = self.growth
        if self.anchor and estimate > self.anchor[0] and load > self.anchor[1]:
            growth = (growth[0] + estimate - self.anchor[0], growth[1] + load - self.anchor[1])
        return replace(self, anchor=(estimate, load), growth=growth)


class Shown(NamedTuple, Generic[M]):
    source: Origin
    message: M
    turn: Turn


def show(
    history: Sequence[M], turns: Sequence[Turn], memory: Memory, form: MessageFormat[M]
) -> list[Shown[M]]:
    """The messages that the model receives."""
    shown = []
    kept = range(memory.since) if memory.kept is None else memory.kept
    for source in (*kept, *range(memory.since, len(history))):
        if isinstance(source, tuple):
            message = form.write(Message(*source))
        else:
            message, turn = history[source], turns[source]
            if turn.role == "tool" and source < memory.masked:
                message = _masked(message, form)
            elif turn.role == "assistant" and source < memory.since:
                message = form.without_thinking(message)
            else:
                shown.append(Shown(source, message, turn))
                continue
        shown.append(Shown(source, message, form.read(message)))
    return shown


def _masked(message: M, form: MessageFormat[M]) -> M:
    """A result no longer than the mask is left as it is."""
    return form.edit_result(message, lambda text: text if 0 < len(text) <= len(MASK) else MASK)


def count_steps(turns: Sequence[Turn]) -> int:
    """Replies of the model. One reply may be several items: reasoning, words and tool calls."""
    return sum(turn.role == "assistant" and _opens_group(turns, place) for place, turn in enumerate(turns))


class Cut(NamedTuple):
    """Places in the shown messages."""

    pinned: list[int]
    """Kept ahead of the note: instructions, the task, and the request that tools are being called for."""
    tail: int
    """From here on, all is kept as it is."""
    pending: int
    """From here on, the model has yet to answer. The note is written over what comes before."""

    @property
    def dropped(self) -> list[int]:
        return sorted(set(range(self.tail)) - set(self.pinned))


def opening_length(turns: Sequence[Turn], keep_first: int | None) -> int:
    """How many messages hold the instructions, the task and any worked examples."""
    if keep_first is None:
        ends = (place for place, turn in enumerate(turns) if turn.role == "assistant" or turn.is_note)
    else:
        spoken = [place for place, turn in enumerate(turns) if turn.role != "system"]
        ends = (place for place in spoken[keep_first:] if turns[place].role != "tool")
    return next(ends, len(turns))


def find_cut(turns: Sequence[Turn], *, keep_recent: int, keep_first: int | None) -> Cut:
    pending = _group_start(turns, len(turns) - 1)
    tail = _group_start(turns, pending - keep_recent) if keep_recent else pending
    pinned = {*range(opening_length(turns, keep_first))}
    pinned.update(place for place, turn in enumerate(turns) if turn.role == "system")
    requests = [place for place, turn in enumerate(turns) if turn.role == "user" and not turn.is_note]
    pinned.update(requests[-1:])
    return Cut(sorted(place for place in pinned if place < tail), tail, pending)


def splice(shown: Sequence[Shown[M]], cut: Cut, note: str | None) -> tuple[Origin, ...]:
    """What stands for the history after a note, or after a reset."""
    pieces: list[Origin] = []
    user_spoke_last = False
    for place in cut.pinned:
        role = shown[place].turn.role
        if user_spoke_last and role == "user" and place - 1 not in cut.pinned:
            pieces.append(_source(_BETWEEN_USER_TURNS))
        pieces.append(shown[place].source)
        user_spoke_last = user_spoke_last if role == "system" else role == "user"
    user_speaks_next = shown[cut.tail].turn.role != "assistant"
    if user_spoke_last and (note is not None or user_speaks_next):
        pieces.append(_source(_BETWEEN_USER_TURNS))
    if note is not None:
        pieces += map(_source, note_turns(note, user_speaks_next=user_speaks_next))
    return (*pieces, *(item.source for item in shown[cut.tail :]))


def to_mask(shown: Sequence[Shown[M]], cut: Cut, form: MessageFormat[M]) -> list[int]:
    """Old tool results; or old user turns, where the world answers through those and there are no tools."""
    if any(item.turn.role == "tool" for item in shown):
        return [
            place
            for place in cut.dropped
            if shown[place].turn.role == "tool"
            and form.read(_masked(shown[place].message, form)).tokens < shown[place].turn.tokens
        ]
    blank = form.read(form.write(Message("user", MASK)))
    return [place for place in cut.dropped if shown[place].turn.role == "user" and shown[place].turn != blank]


def mask(shown: Sequence[Shown[M]], cut: Cut, form: MessageFormat[M], memory: Memory) -> Memory:
    inputs = {place for place in to_mask(shown, cut, form) if shown[place].turn.role == "user"}
    if not inputs and memory.kept is None:
        return replace(memory, masked=cut.tail)
    blank = _source(Message("user", MASK))
    kept = tuple(blank if place in inputs else item.source for place, item in enumerate(shown))
    return replace(memory, masked=cut.tail, kept=kept)


def _source(message: Message) -> Origin:
    return (message.role, message.content)


def _opens_group(turns: Sequence[Turn], place: int) -> bool:
    return place == 0 or turns[place - 1].role != "assistant"


def _group_start(turns: Sequence[Turn], place: int) -> int:
    """The nearest place at or before this one where a cut parts no result from its call.

    A reply also stays with the user turn that it answers.
    """
    place = max(place, 0)
    while place > 0 and turns[place].role == "system":
        place -= 1
    while place > 0 and (
        turns[place].role == "tool" or turns[place].role == turns[place - 1].role == "assistant"
    ):
        place -= 1
    while place > 0 and turns[place - 1].role == "user" and not turns[place - 1].is_note:
        place -= 1
    return place
