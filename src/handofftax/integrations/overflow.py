"""To `tune`, a run that outgrew the window is a failure of its policy, and not a fault of the agent."""

import atexit
import inspect
import json
import os
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

from handofftax.core.errors import BadInput
from handofftax.core.wire.errors import is_overflow

Failure = Callable[[], dict[str, Any]]
"""Gives an adapter's outcome, were its run to fail now."""

_MARK: dict[str, Any] = {"overflow": True}
_in_function: ContextVar[list[Failure] | None] = ContextVar("handofftax_adapters", default=None)


def watch(failure: Failure) -> None:
    """Register a new adapter, so that `tune` learns of an overflow. Outside `tune` this does nothing."""
    if (adapters := _in_function.get()) is not None:
        adapters.append(failure)
    elif "HANDOFFTAX_RUN" in os.environ:
        _in_command().append(failure)


def failing_on_overflow(agent: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an agent so that it returns its adapter's outcome where an overflow would have escaped it."""

    def run(*arguments: Any) -> Any:
        adapters: list[Failure] = []
        token = _in_function.set(adapters)
        try:
            returned = agent(*arguments)
        except Exception as error:
            if outcome := _outcome(adapters, error):
                return outcome
            raise
        finally:
            _in_function.reset(token)
        return finish(returned, adapters) if inspect.isawaitable(returned) else returned

    async def finish(running: Awaitable[Any], adapters: list[Failure]) -> Any:
        token = _in_function.set(adapters)
        try:
            return await running
        except Exception as error:
            if outcome := _outcome(adapters, error):
                return outcome
            raise
        finally:
            _in_function.reset(token)

    return run


@cache
def _in_command() -> list[Failure]:
    adapters: list[Failure] = []

    @atexit.register
    def report() -> None:
        if outcome := _outcome(adapters, getattr(sys, "last_value", None)):
            print(f"\n{json.dumps(outcome)}", flush=True)

    return adapters


def _outcome(adapters: list[Failure], error: BaseException | None) -> dict[str, Any] | None:
    """Return the outcome after an overflow, from the adapter that carried the most if there are several.

    An adapter's refusal of its policy is passed on too, so that `tune` stops and does not count a failure.
    """
    if isinstance(error, BadInput) and error.code == "not_applicable":
        return {"policy_refused": str(error)}
    if not is_overflow(error):
        return None
    outcomes = [outcome | _MARK for failure in adapters if (outcome := failure())["loads"]]
    return max(outcomes, key=lambda outcome: sum(outcome["loads"]), default=None)
