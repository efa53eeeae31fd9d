"""Argument checks. Each returns the value as numbers, or raises an error that names the argument."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handofftax.core.errors import BadInput

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Values: TypeAlias = Any
"""A float for scalar arguments, an array of their broadcast shape otherwise."""

LARGEST_COUNT = 2**53
MOST_STEPS = 20_000_000


def require(name: str, values: ArrayLike, valid: ArrayLike, expected: str) -> None:
    valid = np.asarray(valid)
    if not valid.all():
        culprit = np.broadcast_to(values, valid.shape)[~valid].flat[0]
        raise BadInput(f"{name} must be {expected}, not {culprit:.12g}.")


def numbers(name: str, value: ArrayLike) -> Floats:
    try:
        if np.asarray(value).dtype.kind not in "iufO" or value is None:
            raise TypeError
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise BadInput(f"{name} must be a number, not {value!r:.60}.") from None


def loss(name: str, value: ArrayLike) -> Floats:
    """Nats. Infinity is allowed: it is certain failure."""
    values = numbers(name, value)
    require(name, values, values >= 0, "0 or more")
    return values


def finite(name: str, value: ArrayLike) -> Floats:
    values = numbers(name, value)
    require(name, values, np.isfinite(values), "a finite number")
    return values


def non_negative(name: str, value: ArrayLike) -> Floats:
    values = finite(name, value)
    require(name, values, values >= 0, "0 or more")
    return values


def positive(name: str, value: ArrayLike) -> Floats:
    values = finite(name, value)
    require(name, values, values > 0, "above 0")
    return values


def probability(name: str, value: ArrayLike) -> Floats:
    values = finite(name, value)
    require(name, values, (values >= 0) & (values <= 1), "a probability, from 0 to 1")
    return values


def target(name: str, value: ArrayLike) -> Floats:
    values = finite(name, value)
    require(name, values, (values > 0) & (values < 1), "a probability above 0 and below 1")
    return values


def count(name: str, value: ArrayLike, least: int = 1) -> Ints:
    values = finite(name, value)
    valid = (values == np.floor(values)) & (values >= least)
    require(name, values, valid, f"a whole number of at least {least}")
    require(name, values, values <= LARGEST_COUNT, "at most 2^53")
    return values.astype(np.int64)


def odd(name: str, value: ArrayLike) -> Ints:
    values = count(name, value)
    require(name, values, values % 2 == 1, "odd, so that a majority always exists")
    return values


def scalar(name: str, value: ArrayLike) -> float:
    """One finite number, 0 or more."""
    return float(single(name, non_negative(name, value)))


def whole(name: str, value: ArrayLike, least: int = 1) -> int:
    return int(single(name, count(name, value, least)))


def steps(name: str, value: ArrayLike) -> Ints:
    """A count of steps that are each held in memory."""
    values = count(name, value)
    require(name, values, values <= MOST_STEPS, f"at most {MOST_STEPS:,}")
    return values


def single(name: str, values: Floats | Ints) -> Any:
    """The one Python number in an argument that cannot be an array."""
    if values.ndim:
        raise BadInput(f"{name} must be one number, not an array of shape {values.shape}.")
    return values.item()


def plain(values: ArrayLike) -> Values:
    """A Python number in place of an array with no dimensions."""
    values = np.asarray(values)
    return values if values.ndim else values.item()
