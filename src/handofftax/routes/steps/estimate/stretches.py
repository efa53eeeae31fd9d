"""Stretches of a job whose steps fail more than their loads explain: a hard ending, a phase, a few steps.

The search only says where to look. Whether the steps are hard in themselves, or miss what a note lost, or
were merely unlucky, is for the fit to say.
"""

from collections.abc import Iterator

import numpy as np

from handofftax.advice.profile import PARTS, Counted, Floats, HardSteps, Ints

_MOST_STRETCHES = 3
_EDGE_STEPS = (1, 2, 3, 5)
_WIDEST = 12
# The log likelihood ratio that each kind must pass. The fewer and likelier its members, the lower.
_AT_THE_END, _AT_THE_START, _WITHIN, _ONE_STEP = 3.5, 4.5, 6.5, 7.0


def find_stretches(step: Ints, length: Ints, failed: Floats, expected: Floats, depth: int) -> list[HardSteps]:
    """Find the stretches of hard steps, with the clearest first.

    A step belongs to the first that holds it.
    """
    found: list[HardSteps] = []
    while len(found) < _MOST_STRETCHES and failed.sum() > 0 and expected.sum() > 0:
        evidence, counted, places = max(_candidates(step, length, failed, expected))
        if evidence <= 0:
            break
        found.append(HardSteps(counted=counted, places=places, depth=depth))
        rest = ~found[-1].holds(step, length)
        step, length, failed, expected = step[rest], length[rest], failed[rest], expected[rest]
    return found


def _candidates(
    step: Ints, length: Ints, failed: Floats, expected: Floats
) -> Iterator[tuple[float, Counted, tuple[int, ...]]]:
    total = failed.sum()

    def by_place(counted: Counted) -> Floats:
        """Return the failures seen and expected, by place from 1."""
        place = np.maximum(HardSteps.place(counted, step, length), 0)
        both = [np.bincount(place, each, 2 * PARTS) for each in (failed, expected * total / expected.sum())]
        return np.array(both, dtype=float)[:, 1:]

    def evidence(seen: Floats, usual: Floats) -> Floats:
        rest = np.maximum(total - seen, 1e-9)
        inside = seen * np.log(np.maximum(seen, 1e-9) / np.maximum(usual, 1e-9))
        return np.where(seen > usual, inside + rest * np.log(rest / np.maximum(total - usual, 1e-9)), 0.0)

    edges: tuple[tuple[Counted, float], ...] = (
        ("from the end", _AT_THE_END),
        ("from the start", _AT_THE_START),
    )
    for counted, needed in edges:
        ratios = evidence(*by_place(counted).cumsum(axis=1))
        yield from ((ratios[n - 1] - needed, counted, tuple(range(1, n + 1))) for n in _EDGE_STEPS)

    before = np.pad(by_place("in parts").cumsum(axis=1), ((0, 0), (1, 0)))
    low, high = np.array([(a, b) for b in range(1, PARTS + 1) for a in range(max(b - _WIDEST, 0), b)]).T
    ratios = evidence(*(before[:, high] - before[:, low])) - np.where(high == PARTS, _AT_THE_START, _WITHIN)
    best = int(ratios.argmax())
    yield ratios[best], "in parts", tuple(range(int(low[best]) + 1, int(high[best]) + 1))

    ratios = np.maximum(evidence(*by_place("from the start")) - _ONE_STEP, 0)
    yield ratios.sum(), "from the start", tuple((np.flatnonzero(ratios) + 1).tolist())
