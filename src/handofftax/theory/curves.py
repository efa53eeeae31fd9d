"""Degradation curves: the loss of one step, in nats, against its load in tokens."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from handofftax.core.errors import BadInput
from handofftax.theory import _checks as check
from handofftax.theory._checks import Floats, Values


def to_loss(failure: ArrayLike) -> Values:
    """Equation 1: `g = -ln(1 - ε)`. Certain failure is an infinite loss."""
    with np.errstate(divide="ignore"):
        return check.plain(0.0 - np.log1p(-check.probability("failure", failure)))


def to_failure(loss: ArrayLike) -> Values:
    """Equation 1 inverted: `ε = 1 - exp(-g)`."""
    return check.plain(0.0 - np.expm1(-check.loss("loss", loss)))


def to_success(loss: ArrayLike) -> Values:
    """Assumption 1: `S = exp(-G)`, where G sums the losses of the steps."""
    return check.plain(np.exp(-check.loss("loss", loss)))


class Curve(ABC):
    """`g(c)`: call it with loads, and it gives nats."""

    def __call__(self, loads: ArrayLike) -> Floats:
        return self._loss(check.non_negative("loads", loads))

    def failure(self, loads: ArrayLike) -> Floats:
        """`ε(c)`, the probability that a step at each load fails."""
        return np.asarray(-np.expm1(-self(loads)))

    @abstractmethod
    def _loss(self, loads: Floats) -> Floats: ...

    @property
    @abstractmethod
    def limit(self) -> float:
        """`g(∞)`, which is infinite for a curve that rises without end."""

    @property
    def level_from(self) -> float:
        """The load from which the curve stays at its limit; infinite if it never gets there."""
        return math.inf

    @property
    def monotone(self) -> bool:
        """Whether the curve never falls, as Assumption 2 asks."""
        return True

    def _require_non_negative(self, *names: str) -> None:
        for name in names:
            check.scalar(name, getattr(self, name))


@dataclass(frozen=True)
class Flat(Curve):
    """`g = g0`: load does no harm."""

    g0: float

    def __post_init__(self) -> None:
        self._require_non_negative("g0")

    def _loss(self, loads: Floats) -> Floats:
        return self.g0 + 0.0 * loads

    @property
    def limit(self) -> float:
        return self.g0

    @property
    def level_from(self) -> float:
        return 0.0


class _Sloped(Curve):
    """Rises without end, unless its slope is 0."""

    g0: float
    slope: float

    @property
    def limit(self) -> float:
        return math.inf if self.slope else self.g0

    @property
    def level_from(self) -> float:
        return math.inf if self.slope else 0.0


@dataclass(frozen=True)
class Linear(_Sloped):
    """`g = g0 + slope·c`."""

    g0: float
    slope: float

    def __post_init__(self) -> None:
        self._require_non_negative("g0", "slope")

    def _loss(self, loads: Floats) -> Floats:
        return self.g0 + self.slope * loads


@dataclass(frozen=True)
class Knee(_Sloped):
    """`g = g0 + slope·max(0, c - knee)`."""

    g0: float
    knee: float
    slope: float

    def __post_init__(self) -> None:
        self._require_non_negative("g0", "knee", "slope")

    def _loss(self, loads: Floats) -> Floats:
        return self.g0 + self.slope * np.maximum(0.0, loads - self.knee)


@dataclass(frozen=True)
class Saturating(Curve):
    """`g = g_max - (g_max - g0)·exp(-c/scale)`."""

    g0: float
    g_max: float
    scale: float

    def __post_init__(self) -> None:
        self._require_non_negative("g0", "g_max", "scale")
        check.positive("scale", self.scale)
        check.require("g_max", self.g_max, self.g_max >= self.g0, f"at least g0 ({self.g0:g})")

    def _loss(self, loads: Floats) -> Floats:
        return self.g0 - (self.g_max - self.g0) * np.expm1(-loads / self.scale)

    @property
    def limit(self) -> float:
        return self.g_max

    @property
    def level_from(self) -> float:
        return math.inf if self.g_max > self.g0 else 0.0


@dataclass(frozen=True, init=False)
class Points(Curve):
    """Through measured points: the probability of failure is linear between them, and level beyond.

    It may fall as well as rise, since measured curves do.
    """

    loads: tuple[float, ...]
    rates: tuple[float, ...]
    """The probability of failure at each load."""

    def __init__(self, loads: Sequence[float] | Floats, failure: Sequence[float] | Floats) -> None:
        at, rates = check.non_negative("loads", loads), check.probability("failure", failure)
        if at.ndim != 1 or not at.size:
            raise BadInput("loads must be a list of at least one number.")
        if rates.shape != at.shape:
            raise BadInput(f"failure must have one value for each of the {at.size} loads, not {rates.size}.")
        check.require("loads", at[1:], np.diff(at) > 0, "in increasing order, each above the one before")
        check.require("failure", rates, rates < 1, "below 1, so that the loss is finite")
        object.__setattr__(self, "loads", tuple(at.tolist()))
        object.__setattr__(self, "rates", tuple(rates.tolist()))

    def _loss(self, loads: Floats) -> Floats:
        return 0.0 - np.log1p(-np.interp(loads, self.loads, self.rates))

    @property
    def limit(self) -> float:
        return float(self(self.loads[-1]))

    @property
    def level_from(self) -> float:
        return self.loads[-1]

    @property
    def monotone(self) -> bool:
        return all(low <= high for low, high in pairwise(self.rates))


class Formula(Curve):
    """Any vectorised function from loads to nats, with what the theorems need to know of it."""

    def __init__(
        self, function: Callable[[Floats], ArrayLike], *, limit: float, monotone: bool = True
    ) -> None:
        self._function = function
        self._limit = check.single("limit", check.loss("limit", limit))
        self._monotone = monotone

    def _loss(self, loads: Floats) -> Floats:
        return check.non_negative("the curve's loss", self._function(loads)) + 0.0 * loads

    @property
    def limit(self) -> float:
        return float(self._limit)

    @property
    def monotone(self) -> bool:
        return self._monotone
