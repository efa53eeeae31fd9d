"""What a chart is made of. Positions are in the axes' own units, and a mark with a name joins the legend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from handofftax.app.report.figures.axes import Axis
from handofftax.core.estimates import Estimate

Point = tuple[float, float]

PALETTE = {
    "blue": ("#1f5fd1", "#79aefc"),
    "teal": ("#0b7f78", "#4fd0c2"),
    "purple": ("#8347c9", "#c5a3f7"),
    "pink": ("#c02f74", "#f58fbf"),
    "olive": ("#6b7410", "#c3cf5a"),
    "orange": ("#b9500a", "#f6a35c"),
    "grey": ("#5d6675", "#9ca6b6"),
    "ink": ("#191d25", "#e9ecf2"),
}
"""On a light page, and on a dark one. A chain is blue and one agent is orange throughout."""

_SERIES = ("blue", "teal", "purple", "pink", "olive")


def tone(number: int) -> str:
    """For the nth of several like series."""
    return _SERIES[number % len(_SERIES)]


@dataclass(frozen=True)
class Line:
    name: str
    tone: str
    points: Sequence[Point]
    band: Sequence[Point] = ()
    """The outline of its interval."""
    dashed: bool = False
    tips: Sequence[str] = ()
    """One a point, for a pointer that rests on it."""

    @classmethod
    def through(
        cls, name: str, tone: str, xs: Sequence[float], ys: Sequence[Estimate], tips: Sequence[str] = ()
    ) -> Line:
        lows, highs = zip(*map(ends, ys), strict=True)
        band = [*zip(xs, lows, strict=True), *reversed([*zip(xs, highs, strict=True)])]
        points = [(x, y.value) for x, y in zip(xs, ys, strict=True)]
        return cls(name, tone, points, band if lows != highs else (), tips=tips)


@dataclass(frozen=True)
class Dot:
    at: Point
    whisker: Sequence[Point] = ()
    tip: str = ""

    @classmethod
    def upright(cls, x: float, y: Estimate, tip: str = "") -> Dot:
        return cls((x, y.value), [(x, end) for end in ends(y)], tip)

    @classmethod
    def level(cls, x: Estimate, y: float, tip: str = "") -> Dot:
        return cls((x.value, y), [(end, y) for end in ends(x)], tip)


@dataclass(frozen=True)
class Dots:
    name: str
    tone: str
    dots: Sequence[Dot]
    style: Literal["solid", "hollow", "cloud", "large"] = "solid"


@dataclass(frozen=True)
class Zone:
    name: str
    tone: str
    outline: Sequence[Point]


@dataclass(frozen=True)
class Marker:
    """An upright line, with its words above the plot."""

    x: float
    words: str = ""


@dataclass(frozen=True)
class Label:
    at: Point
    words: str
    tone: str = "ink"
    anchor: Literal["start", "middle", "end"] = "start"


@dataclass(frozen=True, kw_only=True)
class Chart:
    name: str
    """For its files."""
    title: str
    x: Axis
    y: Axis
    zones: Sequence[Zone] = ()
    lines: Sequence[Line] = ()
    dots: Sequence[Dots] = ()
    rules: Sequence[Marker] = ()
    labels: Sequence[Label] = ()

    @property
    def row_count(self) -> int:
        """Where the upright axis is a list of rows, how many. Else 0."""
        return 0 if self.y.ticks else int(self.y.low)

    def placed(self, points: Sequence[Point]) -> list[Point]:
        """In the unit square, from the bottom left."""
        return [(self.x.place(x), self.y.place(y)) for x, y in points]

    def held(self, point: Point) -> Point:
        """Placed, and moved to the edge if it lies beyond it."""
        return self.x.within(point[0]), self.y.within(point[1])

    def anchor(self, rule: Marker) -> str:
        """Which part of a rule's words stands on it, so that they stay over the plot."""
        place = self.x.place(rule.x)
        return "start" if place < 0.3 else "end" if place > 0.7 else "middle"


def ends(estimate: Estimate) -> tuple[float, float]:
    """An unbounded end is not drawn."""
    low, high = (estimate.value if end is None else end for end in (estimate.low, estimate.high))
    return low, high
