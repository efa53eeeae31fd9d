"""Which grader a step has. `tasks.grading` carries it out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from handofftax.core.numbers import DecimalMark

COMPARISONS = ("exact", "lenient", "fuzzy")
DEFAULT_GRADER = "lenient"
JUDGE = "judge:"


class AnyOf(tuple[Any, ...]):
    """A target that is several accepted answers."""

    __slots__ = ()


class AnyOrAll(AnyOf):
    """A list of which the file does not say whether one item will do, or all are wanted."""

    __slots__ = ()


class SetOf(tuple[Any, ...]):
    """A target whose items must all be given, and no others, in any order."""

    __slots__ = ()


@dataclass(frozen=True, kw_only=True)
class Grader:
    name: str = DEFAULT_GRADER
    """The name, as `--grader` takes it."""
    function: Callable[..., Any] | None = None
    """The user's own. It takes the keywords `reply`, `answer`, `target`, `input` and `row`."""
    needs_target: bool = True
    decimal_mark: DecimalMark = "."
    """The decimal mark in the targets' numbers."""
    fields: tuple[str, ...] = ()
    """The fields of a JSON answer that are voted on, where a step has no target to name them."""
    lists_are_ordered: bool = False
    """Whether the user has said that a list's items must come in order."""
    labels: frozenset[object] = frozenset()
    """The meanings of the targets, where a file has only a few. A reply with another of them is wrong."""

    @property
    def judge(self) -> str | None:
        """The model, if one grades."""
        return self.name.removeprefix(JUDGE) if self.name.startswith(JUDGE) else None
