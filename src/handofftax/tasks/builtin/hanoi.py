"""The Towers of Hanoi, one move a step, with the pegs as explicit state.

A step is right when it is the move of the shortest solution. After a wrong one the model is told the right
move, which is made in its place: the puzzle is lost, but later steps can still be measured.
"""

import re
from collections.abc import Generator
from functools import lru_cache, partial
from random import Random

from handofftax.core.calls import Checks
from handofftax.core.errors import BadInput
from handofftax.tasks.base import Episode, Step, Task
from handofftax.tasks.grading import answer_in, standard_checks

MOST_DISKS = 20
_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"
_MOVE = re.compile(
    r"(?:move )?(?:disk )?(\d{1,2})\W+(?:from )?(?:peg )?([a-z])\W+(?:to )?(?:peg )?([a-z])\W*"
)
_SYSTEM = """\
You solve the Towers of Hanoi, one move at a time. Disks 1 (smallest) to {disks} start on peg {start}, \
and must end on peg {end}. The spare peg is {spare}. A disk never lies on a smaller one.
Moves alternate. On its turn, disk 1 moves one peg along the cycle {cycle}. On any other turn, make the only \
legal move that leaves disk 1 alone.
End every reply with a line in exactly this form:
ANSWER: <disk> <from peg> <to peg>"""
_TURNS = ("Make the next move. It is not disk 1's turn.", "Make the next move. It is disk 1's turn.")


@lru_cache(maxsize=1024)
def move_in(reply: str) -> str | None:
    """Return the move that a reply gives, written as `3 A C`."""
    found = _MOVE.fullmatch(answer_in(reply).lower())
    return f"{int(found[1])} {found[2]} {found[3]}".upper() if found else None


def _grade(move: str, reply: str) -> Checks:
    return standard_checks(move_in(reply) == move, reply)


class _Puzzle:
    """The Tower of Hanoi.

    Disk d first moves at step 2^(d-1), then every 2^d steps, always the same way round the pegs.
    """

    def __init__(self, disks: int, pegs: list[str]) -> None:
        self._disks = disks
        start, spare, end = pegs
        # The largest disk goes straight to the end, and each next one goes the other way round.
        self._cycles = ((start, end, spare), (start, spare, end))
        cycle = self._cycles[(disks - 1) % 2]
        self._pegs = sorted(pegs)
        self.system = _SYSTEM.format(
            disks=disks, start=start, spare=spare, end=end, cycle=" -> ".join((*cycle, start))
        )

    def _peg(self, disk: int, moves_made: int) -> str:
        own_moves = (moves_made + (1 << (disk - 1))) >> disk
        return self._cycles[(self._disks - disk) % 2][own_moves % 3]

    def move(self, number: int) -> str:
        disk = (number & -number).bit_length()
        return f"{disk} {self._peg(disk, number - 1)} {self._peg(disk, number)}"

    def step(self, number: int, correction: str = "") -> Step:
        stacks: dict[str, list[str]] = {peg: [] for peg in self._pegs}
        for disk in range(self._disks, 0, -1):
            stacks[self._peg(disk, number - 1)].append(str(disk))
        pegs = "\n".join(f"{peg}: {' '.join(stack) or 'empty'}" for peg, stack in stacks.items())
        move = self.move(number)
        moved, source, target = move.split()
        (third,) = (peg for peg in self._pegs if peg not in (source, target))
        return Step(
            correction + _TURNS[number % 2],
            grade=partial(_grade, move),
            answer=move_in,
            state=f"The pegs now, bottom to top:\n{pegs}",
            samples=(f"ANSWER: {move}", f"ANSWER: {moved} {source} {third}"),
        )

    def steps(self) -> Generator[Step, str, None]:
        correction = ""
        for number in range(1, 2**self._disks):
            reply = yield self.step(number, correction)
            move = self.move(number)
            correction = "" if move_in(reply) == move else f"The last move was wrong, so {move} was made. "


def hanoi(*, seed: int = 0, disks: int = 5) -> Task:
    """Build the Hanoi task. Every episode is the whole puzzle, with pegs of other names."""
    if not 1 <= disks <= MOST_DISKS:
        raise BadInput(f"disks must be between 1 and {MOST_DISKS}, not {disks}.")

    def episode(index: int, depth: int) -> Episode:
        puzzle = _Puzzle(disks, Random(f"hanoi/{seed}/{index}").sample(_LETTERS, 3))
        carry = "List the disks on each peg, from bottom to top."
        return Episode(puzzle.system, puzzle.steps(), note=carry, step_at=puzzle.step)

    moves = 2**disks - 1
    return Task(
        name="hanoi",
        episode=episode,
        depth=moves,
        lengths=(moves,),
        settings={"seed": seed, "disks": disks},
        note_tokens=(100,),
    )
