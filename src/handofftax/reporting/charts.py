"""Charts, described once. The report draws them in its page, and matplotlib draws them into files.

Scales have round ends, and few enough ticks to be read on a phone. Positions are in the axes' own units,
and a mark with a name joins the legend.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Literal

from handofftax.core.estimates import Estimate

Words = Callable[[float], str]

_MOST_TICKS = 6
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: tuple[tuple[float, str], ...] = ()
    log: bool = False

    def place(self, value: float) -> float:
        """Return a value's place, from 0 at the low end to 1 at the high end.

        What lies beyond them is cut off by whoever draws it.
        """
        if not self.log:
            return (value - self.low) / (self.high - self.low)
        return math.log(max(value, 1e-9 * self.low) / self.low) / math.log(self.high / self.low)

    def within(self, value: float) -> float:
        """Return a value's place, or the nearer end if it lies beyond the axis."""
        return min(max(self.place(value), 0.0), 1.0)


def short(value: float) -> str:
    """Write a number briefly, as 2.5k, 0.01 or 10⁻⁵."""
    for size, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{unit}"
    if 0 < value < 1e-3 and math.isclose(power := math.log10(value), round(power)):
        return f"10{str(round(power)).translate(_SUPERSCRIPT)}"
    return f"{value:zg}".replace("-", "−")


def linear(title: str, values: Iterable[float], words: Words = short, *, whole: bool = False) -> Axis:
    """Return an axis from zero, or from below it where a value is. With `whole`, ticks are whole numbers."""
    known = [0.0, *(value for value in values if math.isfinite(value))]
    return _spanning(title, min(known), max(known), words, least_step=float(whole))


def share_axis(title: str, values: Iterable[float], *, near_one: bool = False) -> Axis:
    """Return an axis of percentages.

    With `near_one`, rates that are all high are not squeezed against the top.
    """
    known = [value for value in values if math.isfinite(value)] or [1.0]
    low, high = (min(known), 1.0) if near_one and min(known) > 0.5 else (0.0, max(known))
    return _spanning(title, min(low, 0.999), max(high, 1e-4), lambda share: f"{100 * share:.4g}%")


def logarithmic(title: str, values: Iterable[float], words: Words = short) -> Axis:
    known = [value for value in values if 0 < value < math.inf] or [1.0]
    low, high = min(known), max(known)
    if high < 1.5 * low:
        low, high = low / 2, high * 2
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for multiples in ((1, 2, 3, 5), (1, 2, 5), (1, 3), (1,)):
        every = (float(f"{multiple}e{power}") for power in powers for multiple in multiples)
        ticks = [tick for tick in every if 0.999 * low <= tick <= 1.001 * high]
        if len(ticks) <= _MOST_TICKS + 1:
            break
    if len(ticks) < 2:
        return replace(round_ends := _spanning(title, low, high, words), log=round_ends.low > 0)
    ticks = ticks[:: math.ceil(len(ticks) / (_MOST_TICKS + 1))]
    return Axis(title, low, high, tuple((tick, words(tick)) for tick in ticks), log=True)


def rows(count: int) -> Axis:
    """Return an axis on which row n, counted down from the top, runs from n to n + 1."""
    return Axis("", count, 0)


def _spanning(title: str, low: float, high: float, words: Words, least_step: float = 0.0) -> Axis:
    high = high if high > low else low + 1
    rough = max((high - low) / _MOST_TICKS, least_step)
    unit = 10.0 ** math.floor(math.log10(rough))
    for step in (multiple * unit for multiple in (1, 2, 5, 10, 20)):
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if step >= rough and last - first <= _MOST_TICKS:
            break
    ticks = [float(f"{number * step:.12g}") for number in range(first, last + 1)]
    return Axis(title, ticks[0], ticks[-1], tuple((tick, words(tick)) for tick in ticks))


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
"""Each colour on a light page and on a dark one. A chain is blue and one agent is orange throughout."""


@dataclass(frozen=True)
class Pattern:
    """The marks that tell one tone from the others in a figure that is printed in grey."""

    dashes: tuple[float, ...]
    """The lengths of a line's strokes and gaps. A solid line has none."""
    corners: tuple[Point, ...]
    """The outline of a dot, whose radius is about 1."""


def _polygon(corners: int, turn: float = 0.0, radii: tuple[float, ...] = (1.0,)) -> tuple[Point, ...]:
    angles = (math.tau * (corner + turn) / corners for corner in range(corners))
    return tuple((r * math.sin(angle), r * math.cos(angle)) for angle, r in zip(angles, cycle(radii)))


PATTERNS = {
    "blue": Pattern((), _polygon(24)),
    "teal": Pattern((9, 3, 2, 3), _polygon(3, radii=(1.4,))),
    "purple": Pattern((2, 3), _polygon(4, radii=(1.3,))),
    "pink": Pattern((12, 3), _polygon(3, 0.5, (1.4,))),
    "olive": Pattern((8, 3, 2, 3, 2, 3), _polygon(10, radii=(1.5, 0.7))),
    "orange": Pattern((6, 3), _polygon(4, 0.5, (1.25,))),
    "grey": Pattern((4, 4), _polygon(8, 1, (1.5, 0.55))),
    "ink": Pattern((), _polygon(24)),
}
RADII = {"solid": 4.0, "hollow": 4.0, "cloud": 2.2, "large": 6.5}
"""The radius of each style of dot, in pixels."""

_SERIES = ("blue", "teal", "purple", "pink", "olive")


def tone(number: int) -> str:
    """Return the colour for the series of this number, among several of one kind."""
    return _SERIES[number % len(_SERIES)]


@dataclass(frozen=True)
class Line:
    name: str
    tone: str
    points: Sequence[Point]
    band: Sequence[Point] = ()
    """The outline of its interval."""
    dashed: bool = False
    """Whether it is only a thin line for reference."""
    tips: Sequence[str] = ()
    """The value of each point in words, for the pointer and for the list below the chart."""

    @property
    def dashes(self) -> tuple[float, ...]:
        return PATTERNS[self.tone].dashes or ((5, 4) if self.dashed else ())

    @classmethod
    def level(cls, name: str, tone: str, x: Axis, height: float, words: str) -> Line:
        """Return a reference line across the whole chart. `words` give its height."""
        return cls(name, tone, [(x.low, height), (x.high, height)], dashed=True, tips=[f"{name}: {words}"])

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
    """The name that its files are given."""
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
        """The number of rows, where the upright axis is a list of them, and else 0."""
        return 0 if self.y.ticks else int(self.y.low)

    @property
    def values(self) -> list[tuple[str, list[str]]]:
        """The name of each series with its values in words, so that a reader needs no pointer to get them."""
        series = [
            *((line.name, line.tips) for line in self.lines),
            *((dots.name, [dot.tip for dot in dots.dots]) for dots in self.dots),
        ]
        by_name: dict[str, dict[str, None]] = {}
        for name, tips in series:
            by_name.setdefault(name, {}).update(dict.fromkeys(filter(None, tips)))
        return [(name, list(tips)) for name, tips in by_name.items() if tips]

    def placed(self, points: Sequence[Point]) -> list[Point]:
        """Return the points' places in the unit square, from the bottom left."""
        return [(self.x.place(x), self.y.place(y)) for x, y in points]

    def held(self, point: Point) -> Point:
        """Return a point's place, moved to the edge if it lies beyond it."""
        return self.x.within(point[0]), self.y.within(point[1])

    def anchor(self, rule: Marker) -> str:
        """Return which part of a rule's label stands on it, so that the label stays over the plot."""
        place = self.x.place(rule.x)
        return "start" if place < 0.3 else "end" if place > 0.7 else "middle"


def ends(estimate: Estimate) -> tuple[float, float]:
    """Return the ends of an interval to draw. An unbounded end is put at the value."""
    low, high = (estimate.value if end is None else end for end in (estimate.low, estimate.high))
    return low, high
