"""A referee for the Towers of Hanoi. It knows the rules, and nothing of the solution or the task."""

from collections.abc import Iterable


def solves(moves: Iterable[str], disks: int, start: str, end: str) -> bool:
    """Whether moves such as `3 A C` are all legal, use three pegs, and leave every disk on `end`."""
    tower = list(range(disks, 0, -1))
    pegs = {start: tower.copy(), end: []}
    for move in moves:
        if len(move.split()) != 3:
            return False
        disk, source, target = move.split()
        lifted, under = pegs.setdefault(source, []), pegs.setdefault(target, [])
        if len(pegs) > 3 or not lifted or str(lifted[-1]) != disk or (under and under[-1] < lifted[-1]):
            return False
        under.append(lifted.pop())
    return pegs[end] == tower
