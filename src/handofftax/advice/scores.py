"""The range that an agent's scores can have, which turns a score into a share and back."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from handofftax.core.estimates import Estimate

_USUAL_TOPS = (1, 5, 10, 100)


class ScoreRange(Struct, frozen=True):
    """A point of score is a hundredth of it. Intervals allow for unseen runs at either end."""

    low: float
    high: float

    @classmethod
    def around(cls, scores: Sequence[float]) -> ScoreRange:
        """Return the smallest usual range that holds the scores, or else their own range, widened to zero."""
        low, high = min([0.0, *scores]), max([0.0, *scores])
        usual = next((top for top in _USUAL_TOPS if high <= top), high)
        return cls(low, high if low < 0 else usual)

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def is_usual(self) -> bool:
        return self.low == 0 and self.high in _USUAL_TOPS

    def score(self, share: Estimate) -> Estimate:
        return _moved(share, self.low, self.width)

    def difference(self, share: Estimate) -> Estimate:
        return _moved(share, 0.0, self.width)

    def share(self, score: Estimate) -> Estimate:
        return _moved(score, -self.low / self.width, 1 / self.width)


def _moved(estimate: Estimate, start: float, scale: float) -> Estimate:
    low, high = (end if end is None else start + scale * end for end in (estimate.low, estimate.high))
    return Estimate(start + scale * estimate.value, low, high)
