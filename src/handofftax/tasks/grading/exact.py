"""Equality but for letter case, outer spaces and the way a number is spelled."""

from collections.abc import Callable, Mapping

from handofftax.core.answers import as_number, comparable


def as_integer(text: str) -> int | None:
    number = as_number(text)
    return int(number) if number is not None and abs(number) < 10**15 and number % 1 == 0 else None


def equal(given: object, target: object) -> bool:
    return comparable(given) == comparable(target)


def matches(given: object, target: object, same: Callable[[object, object], bool] = equal) -> bool:
    """Compare objects field by field, lists in order, and anything else by `same`."""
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
