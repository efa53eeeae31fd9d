"""Asking again, with a larger cap, for a reply that the output cap cut off."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from handofftax.core.calls import CallKey, Model, Reply, Request, WindowReached
from handofftax.core.errors import HandoffTaxError
from handofftax.core.wire.content import ESTIMATED_USAGE, MALFORMED

LARGEST_CAP = 32_768
RAISED = " cap="
"""The mark in the kind of a call that was asked again, which its cap follows."""

_GROWTH = 4
_LEAST_GROWTH = 1.25
_ABOUT_THE_CAP = re.compile(r"max\w*tokens|(?:output|completion) tokens", re.IGNORECASE)


def _key_with_cap(key: CallKey, cap: int) -> CallKey:
    return replace(key, kind=f"{key.kind}{RAISED}{cap}")


def _has_no_room(error: Exception) -> bool:
    """Return whether the window, or the server's own limit on output, is too small for a call's cap."""
    if isinstance(error, HandoffTaxError):
        return error.code == "rejected" and bool(_ABOUT_THE_CAP.search(error.message))
    return isinstance(error, WindowReached)


def _needs_more(reply: Reply, cap: int) -> bool:
    """Return whether a reply needs a larger cap.

    One that the server stopped or could not parse is marked as cut off, but needs no more room.
    """
    if MALFORMED in reply.flags:
        return ESTIMATED_USAGE not in reply.flags and reply.usage.output_tokens >= cap
    return reply.finish == "capped" and "repetition" not in reply.flags


async def completed(
    model: Model, request: Request, reply: Reply, key_for: Callable[[CallKey, int], CallKey] = _key_with_cap
) -> tuple[Reply, int]:
    """Ask again while `reply` is cut off. Return the last reply, with the output of all, and its cap.

    Where the server has no room for a cap, a smaller increase is tried.
    """
    cap, limit, spent = request.max_output_tokens, LARGEST_CAP, reply.usage.output_tokens
    while _needs_more(reply, cap) and (larger := min(_GROWTH * cap, limit)) >= _LEAST_GROWTH * cap:
        try:
            reply = await model(replace(request, key=key_for(request.key, larger), max_output_tokens=larger))
        except (WindowReached, HandoffTaxError) as error:
            if not _has_no_room(error):
                raise
            limit = (cap + larger) // 2
        else:
            cap, spent = larger, spent + reply.usage.output_tokens
    return replace(reply, usage=replace(reply.usage, output_tokens=spent)), cap


class RisingCap:
    """One run's cap. Once a step has needed a larger one, later calls start there, and are paid for once.

    Only a step's first sample can change it. That is never sent beside another call of the run, and is the
    same under every policy that shares the run's calls, so stored calls owe nothing to timing.
    """

    def __init__(self) -> None:
        self._factor = 1

    async def ask(self, model: Model, request: Request, *, learns: bool) -> Reply:
        usual = request.max_output_tokens
        start = max(usual, min(self._factor * usual, LARGEST_CAP))
        try:
            reply = await model(replace(request, max_output_tokens=start))
        except (WindowReached, HandoffTaxError) as error:
            if start == usual or not _has_no_room(error):
                raise
            start, reply = usual, await model(replace(request, key=_key_with_cap(request.key, usual)))
        if reply.finish == "capped":
            reply, start = await completed(model, replace(request, max_output_tokens=start), reply)
        if learns and reply.finish == "stop":
            self._factor = start // usual
        return reply
