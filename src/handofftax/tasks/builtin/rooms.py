"""The quick task, which a very small model can do.

Each step puts someone in a room, and asks for the room of the person named two steps before. Names
recur, and a small model's failures rise more with stale facts about the same person than with length.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random

from handofftax.core.calls import Checks
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message
from handofftax.tasks.base import Episode, NoteForm, Step, Task
from handofftax.tasks.builtin.filler import check_step_tokens, filler
from handofftax.tasks.grading import answer_in

Fact = tuple[str, str]

PEOPLE = tuple(
    "Ann Ben Carl Dan Eve Fred Grace Henry Ian Jack Kate Leo Mary Nick Oscar Paul Rose Sam Tom Will "  # noqa: SIM905
    "Alice Bob Chris David Emma Frank George Helen Ivan Jane Karl Laura Mike Nancy Peter Ruth Sarah Tim "
    "Victor Amy".split()
)
BARE_STEP_TOKENS = 30
_GAP = 3
# The same in every conversation, so that servers keep them cached.
_WORKED: tuple[Fact, ...] = (("Zoe", "31"), ("Max", "74"), ("Lily", "58"), ("Hugo", "26"), ("Nina", "93"))
SYSTEM = "Keep track of who is in which room. Zoe is in room 31. Max is in room 74."
_ROOM = re.compile(r"room\W*(\d+)", re.IGNORECASE)


def _question(person: str) -> str:
    return f"Where is {person}?"


def _prefix(person: str) -> str:
    return f"{person} is in room"


def _sentence(fact: Fact) -> str:
    return f"{_prefix(fact[0])} {fact[1]}"


def room_in(reply: str) -> str | None:
    if found := _ROOM.search(reply):
        return found[1]
    bare = answer_in(reply).rstrip(".")
    return bare if bare.isdigit() else None


def _worked_steps(pending: Sequence[Fact]) -> tuple[Message, ...]:
    """Five of them. The last two place the people whom the next two steps will ask about."""
    facts = (*_WORKED, *pending)
    turns = []
    for asked, fact in zip(facts, facts[2:], strict=False):
        turns.append(Message("user", f"{_sentence(fact)}. {_question(asked[0])}"))
        turns.append(Message("assistant", _sentence(asked)))
    return tuple(turns)


def _ask(fact: Fact, before: str = "") -> Step:
    person, room = fact
    return Step(
        before + _question(person),
        grade=partial(_grade, room),
        answer=room_in,
        prefix=_prefix(person),
        prefix_output_tokens=3,
        samples=(_sentence(fact), _sentence((person, str(int(room) % 89 + 11)))),
    )


def _grade(room: str, reply: str) -> Checks:
    right, formatted = room_in(reply) == room, _ROOM.search(reply) is not None
    return {"answer": right, "format": formatted, "strict": right and formatted}


class _House:
    def __init__(self, seed: str, people: int, step_tokens: int) -> None:
        self._rng, self._prose = Random(seed), Random(f"{seed}/filler")
        self._people, self._padding = PEOPLE[:people], step_tokens - BARE_STEP_TOKENS
        self.facts: list[Fact] = []
        self._move()
        self._move()

    def _move(self) -> None:
        recent = dict(self.facts[-_GAP:])
        person = self._rng.choice([name for name in self._people if name not in recent])
        room = self._rng.choice([room for room in range(10, 100) if str(room) not in recent.values()])
        self.facts.append((person, str(room)))

    def steps(self) -> Iterator[Step]:
        while True:
            self._move()
            aside = filler(self._prose, self._padding)
            yield _ask(self.facts[-3], f"{aside} {_sentence(self.facts[-1])}. ".lstrip())

    def note_form(self, steps_done: int) -> NoteForm:
        # Asked freely, a small model drops most facts. So we name the two people, and it fills in the rooms.
        pending = self.facts[steps_done : steps_done + 2]

        def place(note: str) -> tuple[Message, ...]:
            lines = zip(pending, note.split("\n"), strict=True)
            noted = [(person, room_in(line) or "unknown") for (person, _), line in lines]
            return (Message("system", SYSTEM), *_worked_steps(noted))

        return NoteForm(questions=tuple(map(_ask, pending)), place=place)


def rooms(*, seed: int = 0, step_tokens: int = BARE_STEP_TOKENS, people: int = 20) -> Task:
    """With fewer `people`, names recur sooner."""
    check_step_tokens(step_tokens, least=BARE_STEP_TOKENS)
    if not _GAP < people <= len(PEOPLE):
        raise BadInput(f"people must be between {_GAP + 1} and {len(PEOPLE)}, not {people}.")

    def episode(index: int, depth: int) -> Episode:
        house = _House(f"rooms/{seed}/{index}", people, step_tokens)
        return Episode(SYSTEM, house.steps(), examples=_worked_steps(house.facts), note_form=house.note_form)

    return Task(
        name="rooms",
        episode=episode,
        depth=24,
        settings={"seed": seed, "step_tokens": step_tokens, "people": people},
        objective="step-accuracy",
        note_tokens=(16,),
        temperature=0.0,
    )
