"""What lets a result show itself: in a terminal, in a notebook, and to `print`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Literal

Medium = Literal["terminal", "text", "html"]


class Displayable:
    """The base of every result.

    Its words are in `reporting`, and the package's top supplies them as `_render`.
    """

    __slots__ = ()

    _render: ClassVar[Callable[[Displayable, Medium], Any]]

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
        raise NotImplementedError

    def __str__(self) -> str:
        return str(self._render("text"))

    def __rich__(self) -> Any:
        return self._render("terminal")

    def _repr_html_(self) -> str:
        return str(self._render("html"))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def __init_subclass__(cls) -> None:
        # IPython prefers a class's own `__repr__`, such as a dataclass has, to an inherited `_repr_pretty_`.
        cls._repr_pretty_ = Displayable._repr_pretty_  # type: ignore[method-assign]
