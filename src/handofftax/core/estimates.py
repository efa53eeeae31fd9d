"""A measured value with its interval, and what is being aimed at."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

Objective = Literal["success", "step-accuracy", "cost-per-success"]


class Estimate(Struct, frozen=True):
    """A value with its 95% interval. An end that is None is unbounded."""

    value: float
    low: float | None
    high: float | None


def as_json(value: object) -> Any:
    """Return what a script would read from `value` as JSON: dicts and lists, and no tuples."""
    return msgspec.json.decode(msgspec.json.encode(value))
