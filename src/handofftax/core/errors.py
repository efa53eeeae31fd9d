"""The ways a job can stop. Each carries one message that a user can act on."""

import importlib
import reprlib
from numbers import Number
from types import ModuleType


class HandoffTaxError(Exception):
    """The base of every error that is shown as a message, without a traceback."""

    exit_status = 1
    default_code = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.default_code


class BadInput(HandoffTaxError, ValueError):
    """Something the user gave cannot be used as it is."""

    exit_status = 2
    default_code = "bad_input"


class BadArgument(BadInput, TypeError):
    """A call's argument is wrong. Programs catch that as a `TypeError` too."""


class CannotFinish(HandoffTaxError):
    """The job stopped short. The study is intact, and the same command resumes it."""

    default_code = "cannot_finish"


class BudgetSpent(CannotFinish):
    """The next call would not fit under the ceiling."""

    default_code = "budget_spent"


def require(holds: bool, name: str, wanted: str, value: object) -> None:
    """Refuse an argument. Of a collection only the type is shown, since it may be huge or hold a key."""
    if not holds:
        is_plain = value is None or isinstance(value, str | Number)
        shown = reprlib.repr(value) if is_plain else f"this {type(value).__name__}"
        raise BadArgument(f"{name} must be {wanted}, not {shown}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BadInput(
            f"This needs the '{extra}' extra ({error}). In a clone of handofftax: pip install '.[{extra}]'",
            "missing_extra",
        ) from error
