"""Where results and errors go: words for a person, or one JSON object for a script."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from handofftax.core.display import Displayable


_json_stream: ContextVar[TextIO | None] = ContextVar("json_stream", default=None)


@contextmanager
def mode(*, as_json: bool) -> Iterator[None]:
    """Set the output mode.

    With JSON, whatever else is printed (by a user's task, say) goes to standard error.
    """
    token = _json_stream.set(sys.stdout if as_json else None)
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield
    finally:
        _json_stream.reset(token)


def wants_json() -> bool:
    return _json_stream.get() is not None


def show_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False), file=_json_stream.get())


def show(result: Displayable) -> None:
    if wants_json():
        show_json(result.to_dict())
        return
    from handofftax.reporting.console import console

    console().print(result, crop=False)


def show_commands(commands: Iterable[tuple[str, str]]) -> None:
    """Show what to type next, and why. A command is never wrapped, so that it can be copied."""
    if wants_json():
        return
    from handofftax.core.blocks import GAP, Command
    from handofftax.reporting.console import console, to_rich

    console().print(to_rich([GAP, *(Command(command, why) for why, command in commands)]), crop=False)


def show_error(code: str, message: str) -> None:
    if wants_json():
        show_json({"error": {"code": code, "message": message}})
        return
    from handofftax.reporting.console import harmless

    print(harmless(message if code == "interrupted" else f"Error: {message}"), file=sys.stderr)


def show_line(line: str) -> None:
    """Show words for a person, unwrapped so that a path can be copied."""
    if not wants_json():
        from handofftax.reporting.console import harmless

        print(harmless(line))
