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


@dataclass(frozen=True, kw_only=True)
class Grader:
    name: str = DEFAULT_GRADER
    """As `--grader` takes it."""
    function: Callable[..., Any] | None = None
    """The user's own. It takes the keywords `reply`, `answer`, `target`, `input` and `row`."""
    needs_target: bool = True
    decimal_mark: DecimalMark = "."
    """Of the targets' numbers."""
    fields: tuple[str, ...] = ()
    """Those of a JSON answer that are voted on, where a step has no target to name them."""

    @property
    def judge(self) -> str | None:
        """The model, if one grades."""
        return self.name.removeprefix(JUDGE) if self.name.startswith(JUDGE) else None
