"""Where a handoff cuts a conversation, and what it keeps from before the cut."""

from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from handofftax.core.handoff.turns import Turn


class Cut(NamedTuple):
    """The places in the shown messages at which a handoff divides them."""

    opening: int
    """How many messages hold the instructions, the task and any worked examples."""
    pinned: list[int]
    """Kept ahead of the note: the opening, later instructions, and the request being worked on."""
    quoted: list[int]
    """Dropped, but for the user's words in them."""
    tail: int
    """From here on, all is kept as it is."""
    pending: int
    """From here on, the model has yet to answer. The note is written over what comes before."""

    @property
    def dropped(self) -> list[int]:
        return list(filterfalse(set(self.pinned).__contains__, range(self.tail)))


def count_steps(turns: Sequence[Turn]) -> int:
    """Count the model's replies. One reply may be several items: reasoning, words and tool calls."""
    steps, last = 0, ""
    for turn in turns:
        steps += turn.role == "assistant" != last
        last = turn.role
    return steps


def opening_length(turns: Sequence[Turn], keep_first: int | None) -> int:
    spoken = 0
    for place, turn in enumerate(turns):
        if keep_first is None:
            if turn.role == "assistant" or turn.is_note:
                return place
        elif spoken >= keep_first and turn.role not in ("system", "tool"):
            return place
        spoken += turn.role != "system"
    return len(turns)


def find_cut(
    turns: Sequence[Turn], *, keep_recent: int, keep_first: int | None, opening: int | None = None
) -> Cut:
    """Find where a handoff would cut.

    `opening` is that of an earlier cut, since what a handoff pins then looks like a part of it.
    """
    pending = group_start(turns, len(turns) - 1)
    tail = group_start(turns, pending - keep_recent) if keep_recent else pending
    opening = opening_length(turns if opening is None else turns[:opening], keep_first)
    words = {place for place in _latest_words(turns) if opening <= place < tail}
    quoted = {place for place in words if _rides_on_a_result(turns, place)}
    pinned = {*range(opening), *_standing_instructions(turns, opening), *(words - quoted)}
    return Cut(opening, sorted(place for place in pinned if place < tail), sorted(quoted), tail, pending)


def _standing_instructions(turns: Sequence[Turn], opening: int) -> list[int]:
    """Return the system and developer messages after the opening. Of identical ones, the latest stands."""
    latest = {turn.text: at for at, turn in enumerate(turns) if turn.role == "system" and at >= opening}
    return list(latest.values())


def fit_instructions(turns: Sequence[Turn], cut: Cut, room: float) -> tuple[Cut, int]:
    """Return a cut whose later system messages fit in `room` tokens, and how many it had to drop.

    If they do not fit, they are cut down to half of the room, so that the next handoff is not due at once.
    The latest always stays. Those that a later message opens like are dropped first, since they are probably
    outdated reminders, and then the longest, since an instruction that is meant to last is usually short.
    """
    later = [place for place in cut.pinned if place >= cut.opening and turns[place].role == "system"]
    size = sum(turns[place].tokens for place in later)
    if size <= room:
        return cut, 0
    latest = {turns[place].gist: place for place in later}
    dropped = set()
    for place in sorted(later[:-1], key=lambda at: (latest[turns[at].gist] == at, -turns[at].tokens)):
        if size <= room / 2:
            break
        size -= turns[place].tokens
        dropped.add(place)
    return cut._replace(pinned=[place for place in cut.pinned if place not in dropped]), len(dropped)


def note_end(turns: Sequence[Turn], pending: int) -> int:
    """Return how many messages a note is written from.

    System messages just before the user's pending request are left out, because they may be sent only once.
    """
    end = pending
    while end > 0 and turns[pending].role == "user" and turns[end - 1].role == "system":
        end -= 1
    return end or pending


def _latest_words(turns: Sequence[Turn]) -> list[int]:
    """Return the user's latest messages of words alone, and the latest words since that came with something
    else.

    Those may be the agent loop's own, such as a screenshot's caption, so they displace neither the request
    nor words that came another way, and words that keep coming displace none that came once.
    """
    request: list[int] = []
    riders: list[int] = []
    for place in reversed([place for place, turn in enumerate(turns) if turn.words]):
        if request and (place + 1 < request[-1] or turns[place].gist is not None):
            break
        (request if turns[place].gist is None else riders).append(place)
    counts = Counter(turns[place].gist for place in riders)
    latest = {
        (turns[p].role, turns[p].has_media, _rides_on_a_result(turns, p), counts[turns[p].gist] > 1): p
        for p in reversed(riders)
    }
    return [*request, *latest.values()]


def _rides_on_a_result(turns: Sequence[Turn], place: int) -> bool:
    """Return whether a turn is a result, or a picture sent after one, as some protocols require."""
    while place > 0 and turns[place].role == "user" and turns[place].has_media:
        place -= 1
    return turns[place].role == "tool"


def group_start(turns: Sequence[Turn], place: int) -> int:
    """Return the nearest place at or before this one where a cut parts no result from its call.

    A reply also stays with the user turn that it answers.
    """
    place = max(place, 0)
    while place > 0 and (
        turns[place].role == "system"
        or _rides_on_a_result(turns, place)
        or turns[place].role == turns[place - 1].role == "assistant"
    ):
        place -= 1
    while place > 0 and turns[place - 1].role == "user":
        if turns[place - 1].is_note or _rides_on_a_result(turns, place - 1):
            break
        place -= 1
    return place
