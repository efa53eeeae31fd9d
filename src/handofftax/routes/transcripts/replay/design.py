"""What a replay asks: the ways of handing off, where the runs are cut, and what they are padded with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from random import Random
from statistics import median
from typing import NamedTuple

from handofftax.core.errors import BadInput
from handofftax.core.handoff import NOTE_PROMPTS
from handofftax.core.messages import Message
from handofftax.core.policy import Policy, Strategy
from handofftax.tasks.recorded.scripts import Script, renumbered

LOOKAHEAD = 5
FEWEST_RUNS = 6
"""With fewer runs than this, no effect can be told from none."""
_RUNS_PER_ROUND = 8
_CUTS_PER_RUN = 3
_FEWEST_STEPS_BEFORE = 3
_USABLE_WINDOW = 0.75
"""Loads are only estimated, and the reply needs room too."""
_NEAR_ENOUGH = 0.15
_PADDINGS = (1, 3)
"""Times the median load at a cut."""


class CutRequests(NamedTuple):
    """The requests at one cut: every way of handing off, or else every padding."""

    number: int
    cut: int
    padded: bool = False


@dataclass(frozen=True, kw_only=True)
class ReplayDesign:
    scripts: Sequence[Script]
    ways: tuple[Policy, ...] = ()
    lookahead: int = LOOKAHEAD
    window: int | None = None
    seed: int = 0
    padded: bool = True
    """Whether the curve is measured too, on half of the runs."""

    @cached_property
    def cuts(self) -> dict[int, list[int]]:
        """The actions before which each script is cut, in rising order.

        They are drawn from its later two thirds, where handoffs happen, and share no action.
        """
        found = {}
        for number, script in enumerate(self.scripts):
            fitting = sum(self._fits(script.loads[place]) for place in script.actions)
            last = fitting - self.lookahead
            possible = list(range(max(_FEWEST_STEPS_BEFORE, last // 3), last + 1))
            Random(f"cuts/{self.seed}/{number}").shuffle(possible)
            chosen: list[int] = []
            for cut in possible:
                if len(chosen) < _CUTS_PER_RUN and all(
                    abs(cut - other) >= self.lookahead for other in chosen
                ):
                    chosen.append(cut)
            if chosen:
                found[number] = sorted(chosen)
        if not found:
            within = " within the model's window" if self.window else ""
            raise BadInput(
                f"No run has {_FEWEST_STEPS_BEFORE + self.lookahead} steps{within}: {_FEWEST_STEPS_BEFORE} "
                f"before a cut and {self.lookahead} after it. A smaller --lookahead needs fewer."
            )
        return found

    @cached_property
    def rounds(self) -> list[list[CutRequests]]:
        """The cuts in the order in which a budget buys them: one of each run before any second, and padding
        last.
        """
        runs, rounds = list(self.cuts.items()), []
        for first in range(0, len(runs), _RUNS_PER_ROUND):
            own = runs[first : first + _RUNS_PER_ROUND]
            ranked = sorted(
                (rank, CutRequests(number, cut)) for number, cuts in own for rank, cut in enumerate(cuts)
            )
            padded = [CutRequests(number, cuts[0], padded=True) for number, cuts in own[::2] if self.padded]
            rounds.append([piece for _, piece in ranked] + padded)
        return rounds

    @cached_property
    def usual_load(self) -> int:
        return round(median(self.load_at(number, cut) for number, cuts in self.cuts.items() for cut in cuts))

    def load_at(self, number: int, action: int) -> int:
        script = self.scripts[number]
        return script.loads[script.actions[action]]

    def paddings(self, number: int) -> dict[int, tuple[Message, ...]]:
        """Return padding from other runs with the same tools, to go before this one's first cut.

        All take their padding in one order, so that a server's cache serves many.
        """
        script, found = self.scripts[number], {}
        heaviest = self.load_at(number, self.cuts[number][0] + self.lookahead - 1)
        donors = [
            each for each in reversed(self.scripts) if each.run != script.run and each.tools == script.tools
        ]
        for size in (times * self.usual_load for times in _PADDINGS):
            if self._fits(heaviest + size) and (padding := _padding(donors, size)):
                found[size] = padding
        return found

    def _fits(self, load: int) -> bool:
        return self.window is None or load <= _USABLE_WINDOW * self.window


def ways_of(
    usual_load: int,
    *,
    strategies: Sequence[Strategy] = (),
    note_prompts: Sequence[str] = (),
    note_tokens: Sequence[int] = (),
    note_models: Sequence[str] = (),
    keep_recent: Sequence[int] = (),
) -> tuple[Policy, ...]:
    """Return the ways of handing off to compare.

    By default they are our three prompts, with notes of about a twentieth of the load, and masking.
    """
    if "state" in strategies:
        raise BadInput("A transcript has no explicit state to hand on. Use note, mask or reset.")
    lengths = note_tokens or [next((size for size in (2000, 1000) if 20 * size <= usual_load), 300)]
    names_notes = note_prompts or note_tokens or note_models
    usual: tuple[Strategy, ...] = ("note",) if names_notes else ("note", "mask")
    writers: Sequence[str | None] = [*note_models] or [None]
    ways = []
    for strategy, kept in product(strategies or usual, keep_recent or [0]):
        if strategy != "note":
            ways.append(Policy(strategy=strategy, note_tokens=0, keep_recent=kept))
            continue
        for prompt, length, writer in product(note_prompts or NOTE_PROMPTS.values(), lengths, writers):
            if length:
                ways.append(
                    Policy(note_tokens=length, note_prompt=prompt, note_model=writer, keep_recent=kept)
                )
            else:
                ways.append(Policy(strategy="reset", note_tokens=0, keep_recent=kept))
    return tuple(dict.fromkeys(ways))


def start_of_work(script: Script) -> int:
    """Return the place after the instructions and worked examples, where padding goes."""
    instructions = next(place for place, message in enumerate(script.messages) if message.role != "system")
    return instructions + (script.keep_first or 0)


def _padding(donors: Sequence[Script], size: int) -> tuple[Message, ...]:
    """Return whole steps up to about this size, or nothing if the donors cannot give that much."""
    taken: list[Message] = []
    left = size
    for donor in donors:
        start, messages = start_of_work(donor), donor.messages
        # Never before a tool's result, nor after a request, which the next run's would follow unanswered.
        ends = [
            end
            for end in range(start + 1, len(messages) + 1)
            if messages[end - 1].role != "user" and (end == len(messages) or messages[end].role != "tool")
        ]
        end = max((end for end in ends if donor.loads[end] - donor.loads[start] <= left), default=start)
        taken += messages[start:end]
        left -= donor.loads[end] - donor.loads[start]
        if left <= _NEAR_ENOUGH * size:
            return tuple(renumbered(taken, "p"))
    return ()
