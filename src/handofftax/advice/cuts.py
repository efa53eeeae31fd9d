"""Where handoffs fall among steps of uneven size. The fit and the forecast both describe it this way."""

import numpy as np

from handofftax.advice.profile import NEAR_A_CUT, REFERENCE_CHUNK, Flags, Floats, Ints, freshness

_LAST_REPLACED = 3
_REACH = 6 * REFERENCE_CHUNK
"""The steps after which a handoff no longer counts as recent."""


class NeighbouringSteps:
    """The sizes of some runs' steps, end to end, with those of the steps around each."""

    def __init__(self, sizes: Floats, starts: Flags) -> None:
        # With a gap between runs, no step has a neighbour in another run.
        self._rows = np.arange(len(sizes)) + _REACH * np.cumsum(starts)
        spaced = self._spaced(sizes)
        self.own, self.previous, self.following = sizes, spaced[self._rows - 1], spaced[self._rows + 1]
        self._largest_before = np.max([spaced[self._rows - 1 - n] for n in range(_LAST_REPLACED)], axis=0)

    def after_handoffs(self, position: Ints, generation: Ints) -> list[tuple[Floats, Floats]]:
        """Return the sizes on which a step's loss to earlier notes may depend, each with its weight.

        The first is the step's own, for many steps after a handoff. The others count only for a few steps:
        its own again, those of the steps on either side, and the largest of the last few steps that its
        agent's note replaced. `position` counts each step from 1 within its agent's turn.
        """
        handoffs = self._spaced((position == 1) & (generation > 0))
        # Each note may lose the fact that a step needs, so recent handoffs add up.
        recent, near = (
            np.convolve(handoffs, 0.5 ** (np.arange(_REACH) / half_life))[self._rows]
            for half_life in (REFERENCE_CHUNK, NEAR_A_CUT)
        )
        first = np.maximum(np.arange(len(position)) + 1 - position, 0)
        return [
            (self.own, recent),
            *((sizes, near) for sizes in (self.own, self.previous, self.following)),
            (self._largest_before[first], freshness(position, generation, NEAR_A_CUT)),
        ]

    def _spaced(self, values: Floats | Flags) -> Floats:
        spaced = np.zeros(self._rows[-1] + 2)
        spaced[self._rows] = values
        return spaced
