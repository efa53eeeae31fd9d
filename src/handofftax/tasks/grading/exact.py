"""Equality but for letter case, outer spaces and the way a number is spelled."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from functools import lru_cache

from handofftax.tasks.grading.replies import as_text

_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d*)?(?:e[-+]?\d{1,4})?", re.ASCII)


@lru_cache(maxsize=8)
def as_number(text: str) -> Decimal | None:
    text = text.strip().lower().replace("−", "-")
    if not _NUMBER.fullmatch(text):
        return None
    try:
        return Decimal(text.replace(",", ""))
    except InvalidOperation:
        return None


def as_integer(text: str) -> int | None:
    number = as_number(text)
    return int(number) if number is not None and abs(number) < 10**15 and number % 1 == 0 else None


def comparable(value: object) -> Decimal | str:
    text = as_text(value)
    number = as_number(text)
    return text.strip().casefold() if number is None else number


def equal(given: object, target: object) -> bool:
    return comparable(given) == comparable(target)


def matches(given: object, target: object, same: Callable[[object, object], bool] = equal) -> bool:
    """Objects field by field, lists in order, and anything else by `same`."""
    if isinstance(target, Mapping):
        if not isinstance(given, Mapping):
            return False
        fields = {str(name).casefold(): value for name, value in given.items()}
        return all(
            str(name).casefold() in fields and matches(fields[str(name).casefold()], value, same)
            for name, value in target.items()
        )
    if isinstance(target, list | tuple):
        return (
            isinstance(given, list)
            and len(given) == len(target)
            and all(matches(each, wanted, same) for each, wanted in zip(given, target, strict=True))
        )
    return same(given, target)
