"""Where a handoff falls among steps of uneven size. The fit and the forecast both describe it this way."""

import numpy as np

from handofftax.advice.profile import Flags, Floats, Ints

_LAST_REPLACED = 3


class Neighbours:
    """The sizes of some runs' steps, end to end, with those of the steps around each."""

    def __init__(self, sizes: Floats, starts: Flags) -> None:
        run = np.pad(np.cumsum(starts), _LAST_REPLACED, constant_values=-1)

        def earlier(steps: int) -> Floats:
            in_same_run = (np.roll(run, steps) == run)[_LAST_REPLACED:-_LAST_REPLACED]
            return np.where(in_same_run, np.roll(sizes, steps), 0.0)

        self.own, self.previous, self.following = sizes, earlier(1), earlier(-1)
        self._largest_before = np.max([earlier(steps + 1) for steps in range(_LAST_REPLACED)], axis=0)

    def near_cuts(self, position: Ints) -> tuple[Floats, ...]:
        """Return the sizes on which a step's loss may depend just after a handoff.

        They are its own, those of the steps on either side, and the largest of the last few steps that its
        agent's note replaced. `position` counts each step from 1 within its agent's turn.
        """
        first = np.maximum(np.arange(len(position)) + 1 - position, 0)
        return self.own, self.previous, self.following, self._largest_before[first]
