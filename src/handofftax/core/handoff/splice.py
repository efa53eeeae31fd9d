"""What the model is shown after a handoff. The history is never edited: a `Memory` says how to show it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from handofftax.core.handoff import BETWEEN_TURNS, MASK, QUOTATION, note_turns
from handofftax.core.handoff.cut import Cut
from handofftax.core.handoff.turns import M, MessageFormat, Turn
from handofftax.core.messages import Message, Role

_LAST_MESSAGES = 8
"""Callers put cache marks on the last messages of a prompt, so those are made afresh each time."""

Origin = int | tuple[Role, str]
"""A place in the history, or a message of our own."""


class Memory(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One conversation at its last model call. Checkpointers keep it, so fields are only ever added."""

    version: int = 1
    digest: str = ""
    """The digest of the history at that call. The memory holds for any history that begins so."""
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
    opening: int | None = None
    """How many messages opened the conversation at its first handoff."""
    unsigned: int = 0
    """Replies before this place lose their thinking: it may have been signed under a note that is lost."""
    asks_closely: bool = False
    """A reply held nothing from the history, so requests for a note now ask for exact words."""
    key: str = ""
    """Identifies that call's whole request among all conversations. Earlier releases stored none."""
    conversation: str = ""
    """The thread and a random name, where the conversation's replies carry its memory."""
    borrowed: tuple[str, ...] = ()
    """The words that the note took from the instructions. It holds only while they are still there."""

    @property
    def alters(self) -> bool:
        """Whether the model is shown anything but the history as it is."""
        return bool(self.since or self.unsigned)

    @property
    def scale(self) -> float:
        """The number of real tokens for each estimated token."""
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


class SettledHistory(NamedTuple):
    """A history without the user and system messages at its end, which no note covers.

    An agent may send those once and not keep them, as with a reminder or retrieved context.
    """

    key: str
    length: int
    ends_in_a_result: bool

    def memory(self, whole: Memory) -> Memory:
        if (kept := whole.kept) and whole.since > self.length:
            kept = tuple(source for source in kept if isinstance(source, tuple) or source < self.length)
            if (
                self.ends_in_a_result
                and kept
                and isinstance(last := kept[-1], tuple)
                and last[0] == "assistant"
            ):
                kept = kept[:-1]  # It awaited a user's turn, and the model's own reply may come instead.
        since, masked, unsigned = (min(n, self.length) for n in (whole.since, whole.masked, whole.unsigned))
        return replace(whole, key=self.key, since=since, kept=kept, masked=masked, unsigned=unsigned)


class ShownMessages(NamedTuple, Generic[M]):
    """The messages that the model receives."""

    sources: list[Origin]
    messages: list[M]
    turns: list[Turn]


@dataclass
class Rewrites(Generic[M]):
    """The rewritten messages of a history so far.

    A caller may keep them for as long as the originals stand.
    """

    made: dict[Origin, tuple[M, Turn]] = field(default_factory=dict)
    handoff: object = None
    start: ShownMessages[M] = field(default_factory=lambda: ShownMessages([], [], []))
    """The start of what was shown after that handoff."""
    untouched: list[tuple[int, int]] = field(default_factory=list)
    """The places in it of the history's own messages, and their places in the history."""

    def forget(self, place: int) -> None:
        if self.made.pop(place, None):
            self.handoff = None


@dataclass
class History(Generic[M]):
    messages: Sequence[M]
    turns: Sequence[Turn]
    form: MessageFormat[M]
    rewrites: Rewrites[M]

    def rewrite(self, source: Origin) -> tuple[M, Turn]:
        """Return a rewritten message: a masked result, a reply without its thinking, or one of our own."""
        if made := self.rewrites.made.get(source):
            return made
        if isinstance(source, tuple):
            return (message := self.form.write(Message(*source))), self.form.read(message)
        message, turn = self.messages[source], self.turns[source]
        form = self.form
        edited = form.edit_result(message, _masked) if turn.role == "tool" else form.without_thinking(message)
        made = edited, turn if edited is message else form.read(edited)
        if source < len(self.messages) - _LAST_MESSAGES:
            self.rewrites.made[source] = made
        return made

    def show(self, memory: Memory) -> ShownMessages[M]:
        shown = self._since_handoff(memory)
        for source in range(memory.since, memory.unsigned):
            if self.turns[source].role == "assistant":
                place = source - len(self.messages)
                shown.messages[place], shown.turns[place] = self.rewrite(source)
        return shown

    def _since_handoff(self, memory: Memory) -> ShownMessages[M]:
        since, kept = memory.since, self.rewrites
        if not since:
            return ShownMessages([*range(len(self.messages))], [*self.messages], [*self.turns])
        if kept.handoff != (handoff := (since, memory.masked, memory.kept)):
            sources = [*(range(since) if memory.kept is None else memory.kept)]
            kept.handoff, kept.start, kept.untouched = handoff, ShownMessages(sources, [], []), []
            self._extend(kept.start, len(sources) - _LAST_MESSAGES, memory.masked, kept.untouched)
        shown = ShownMessages([*kept.start.sources], [*kept.start.messages], [*kept.start.turns])
        for place, source in kept.untouched:
            shown.messages[place], shown.turns[place] = self.messages[source], self.turns[source]
        self._extend(shown, len(shown.sources), memory.masked, [])
        shown.sources.extend(range(since, len(self.messages)))
        shown.messages.extend(self.messages[since:])
        shown.turns.extend(self.turns[since:])
        return shown

    def _extend(
        self, shown: ShownMessages[M], end: int, masked: int, untouched: list[tuple[int, int]]
    ) -> None:
        (sources, messages, turns), made = shown, self.rewrites.made.get
        for place in range(len(messages), end):
            if (
                isinstance(source := sources[place], tuple)
                or (role := (turn := self.turns[source]).role) == "assistant"
                or (role == "tool" and source < masked)
            ):
                message, turn = made(source) or self.rewrite(source)
            else:
                message = self.messages[source]
                untouched.append((place, source))
            messages.append(message)
            turns.append(turn)


def _masked(text: str) -> str:
    """Return the mask for a result, or the result itself if it is no longer than the mask."""
    return text if 0 < len(text) <= len(MASK) else MASK


def lead_in(turns: Sequence[Turn], cut: Cut, note: str | None) -> list[int | Message]:
    """Return what goes before the tail after a note, or after a reset: places, and messages of our own."""
    pieces: list[int | Message] = []
    user_spoke_last, gap, last = False, False, -1
    for place in sorted((*cut.pinned, *cut.quoted)):
        quoted = place in cut.quoted
        role = "user" if quoted else turns[place].role
        gap = gap or quoted or place > last + 1
        if user_spoke_last and role == "user" and gap:
            pieces.append(BETWEEN_TURNS)
        pieces.append(Message("user", QUOTATION + turns[place].words) if quoted else place)
        if role != "system":
            user_spoke_last, gap = role == "user", quoted
        last = place
    user_speaks_next = turns[cut.tail].role != "assistant"
    if user_spoke_last and (note is not None or user_speaks_next):
        pieces.append(BETWEEN_TURNS)
    return pieces if note is None else [*pieces, *note_turns(note, user_speaks_next=user_speaks_next)]


def splice(shown: ShownMessages[M], cut: Cut, note: str | None) -> tuple[Origin, ...]:
    """Return what stands for the history after a note, or after a reset."""
    lead = (
        shown.sources[piece] if isinstance(piece, int) else (piece.role, piece.content)
        for piece in lead_in(shown.turns, cut, note)
    )
    return (*lead, *shown.sources[cut.tail :])


def to_mask(history: History[M], shown: ShownMessages[M], cut: Cut, masked: int) -> list[int]:
    """Return the places to mask: old tool results, old pictures and repeated instructions.

    Without tools, the world answers in user turns, so all the old user turns are masked.
    """
    sources, turns, pinned = shown.sources, shown.turns, set(cut.pinned)
    has_tools = any(turn.role == "tool" for turn in turns)
    blank = history.rewrite(("user", MASK))[1]
    # Results are masked in order, so those before this place are done.
    fresh = cut.tail
    while fresh and not (isinstance(source := sources[fresh - 1], int) and source < masked):
        fresh -= 1
    old = [place for place, turn in enumerate(turns[:fresh]) if turn.role in {"user", "system"}]

    def sheds(place: int) -> bool:
        if (turn := turns[place]).role == "tool":
            return history.rewrite(sources[place])[1].tokens < turn.tokens
        if turn.role == "user":
            return turn.has_media if has_tools else turn.digest != blank.digest
        return turn.role == "system"

    return [place for place in (*old, *range(fresh, cut.tail)) if place not in pinned and sheds(place)]


def mask(shown: ShownMessages[M], cut: Cut, places: list[int], memory: Memory) -> Memory:
    sources, turns = shown.sources, shown.turns
    masked = next(source for source in (*sources[cut.tail :], memory.since) if isinstance(source, int))
    others = [place for place in places if turns[place].role != "tool"]
    if not others and memory.kept is None:
        return replace(memory, masked=masked)
    has_tools = any(turn.role == "tool" for turn in turns)
    kept = list(sources)
    for place in reversed(others):
        if turns[place].role == "system":
            del kept[place]
        else:
            words = turns[place].words if has_tools or place in cut.quoted else ""
            kept[place] = ("user", f"{words}\n{MASK}" if words else MASK)
    return replace(memory, masked=masked, kept=tuple(kept))
