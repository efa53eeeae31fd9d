"""The quick task, which a very small model can do.

Each step puts someone in a room, and asks for the room of the person named two steps before. Names
recur, and a small model's failures rise more with stale facts about the same person than with length.

With a `width`, the job has that many houses, which are independent branches. Its last step merges them: it
asks again for the last answer on one of the houses.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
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
_USUAL_LENGTH = 4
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
    """Return five worked steps. The last two place the people whom the next two steps will ask about."""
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
    def __init__(self, seed: str, people: Sequence[str], step_tokens: int) -> None:
        self._rng, self._prose = Random(seed), Random(f"{seed}/filler")
        self._people, self._padding = people, step_tokens - BARE_STEP_TOKENS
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
            yield self.step(len(self.facts) - 3, self.facts[-1:])

    def step(self, asked: int, stated: Sequence[Fact]) -> Step:
        aside = filler(self._prose, self._padding)
        facts = "".join(f"{_sentence(fact)}. " for fact in stated)
        return _ask(self.facts[asked], f"{aside} {facts}".lstrip())

    def branch(self, name: str, length: int, last_asked: str) -> list[Step]:
        """Return steps that need no other house. The first states three facts, and the others one each."""
        for _ in range(length):
            self._move()
        self.facts[length - 1] = (last_asked, self.facts[length - 1][1])
        stated = [self.facts[:3], *([fact] for fact in self.facts[3:])]
        return [replace(self.step(number, facts), branch=name) for number, facts in enumerate(stated)]

    def note_form(self, steps_done: int) -> NoteForm:
        return _note_form(self.facts[steps_done : steps_done + 2])


def _note_form(pending: Sequence[Fact]) -> NoteForm:
    """Return a form that names the people, for the model to fill in the rooms.

    Asked freely, a small model drops most facts.
    """

    def place(note: str) -> tuple[Message, ...]:
        lines = zip(pending, note.split("\n"), strict=True)
        noted = [(person, room_in(line) or "unknown") for (person, _), line in lines]
        return (Message("system", SYSTEM), *_worked_steps(noted))

    return NoteForm(questions=tuple(map(_ask, pending)), place=place)


def _street(seed: str, people: int, step_tokens: int, width: int, length: int) -> Episode:
    """Return an episode with a house for each branch.

    The same names recur in every house, except that the last person asked about lives in only one.
    """
    rng = Random(f"{seed}/merge")
    houses = [_House(f"{seed}/{number}", PEOPLE[:people], step_tokens) for number in range(width)]
    steps = [
        step
        for number, last_asked in enumerate(rng.sample(PEOPLE[people:], width))
        for step in houses[number].branch(f"house {number + 1}", length, last_asked)
    ]
    results = [house.facts[length - 1] for house in houses]

    def note_form(steps_done: int) -> NoteForm:
        finished, done = divmod(steps_done, length)
        pending = houses[finished].facts[done : min(done + 2, length)] if done else []
        return _note_form([*results[:finished], *pending])

    return Episode(
        SYSTEM, [*steps, _ask(rng.choice(results))], examples=_worked_steps(()), note_form=note_form
    )


def rooms(
    *,
    seed: int = 0,
    step_tokens: int = BARE_STEP_TOKENS,
    people: int = 20,
    width: int | None = None,
    length: int | None = None,
) -> Task:
    """Build the rooms task.

    With fewer `people`, names recur sooner. A `width` gives that many branches of `length` steps each.
    """
    check_step_tokens(step_tokens, least=BARE_STEP_TOKENS)
    if not _GAP < people <= len(PEOPLE):
        raise BadInput(f"people must be between {_GAP + 1} and {len(PEOPLE)}, not {people}.")

    def episode(index: int, depth: int) -> Episode:
        house = _House(f"rooms/{seed}/{index}", PEOPLE[:people], step_tokens)
        return Episode(SYSTEM, house.steps(), examples=_worked_steps(house.facts), note_form=house.note_form)

    task = Task(
        name="rooms",
        episode=episode,
        depth=24,
        settings={"seed": seed, "step_tokens": step_tokens, "people": people},
        objective="step-accuracy",
        note_tokens=(16,),
        temperature=0.0,
    )
    if width is None:
        if length is not None:
            raise BadInput("length is the number of steps in each branch, so it needs a width.")
        return task
    steps = _USUAL_LENGTH if length is None else length
    if min(width, steps) < 1 or people + width > len(PEOPLE):
        raise BadInput(f"width and length must be at least 1, and people plus width at most {len(PEOPLE)}.")
    return replace(
        task,
        episode=lambda index, _: _street(f"rooms/{seed}/{index}", people, step_tokens, width, steps),
        depth=width * steps + 1,
        lengths=(width * steps + 1,),
        settings={**task.settings, "width": width, "length": steps},
    )
