"""A check of a step's reply, and one retry if the check rejects it. Measuring and every adapter share it."""

import re
from collections.abc import Awaitable, Callable, Iterable

from handofftax.core.calls import Reply
from handofftax.core.messages import Message
from handofftax.core.votes import shown

VERIFIER_PROMPT = (
    "Check the last reply above against the instructions and everything before it. Work it out again "
    "yourself. End with a line 'VERDICT: RIGHT' or 'VERDICT: WRONG'."
)
REVIEWER = "You review the work of another agent."
_RETRY = "A check found that reply wrong. Answer this again, in the same form:\n\n"
_SPEAKERS = {"system": "Instructions", "user": "Request", "assistant": "Reply", "tool": "Result"}
_VERDICT = re.compile(r"verdict\W*(?:is\W+)?(?:(right|correct)|wrong|incorrect)", re.IGNORECASE)


async def verify(
    reply: Reply, review: Callable[[], Awaitable[Reply]], retry: Callable[[], Awaitable[Reply]]
) -> tuple[Reply, list[Reply]]:
    """Return the reply that stands, and the replies of the calls that this took.

    A verdict that cannot be read rejects nothing, and the retry is not checked again.
    """
    check = await review()
    if verdict_in(check.text) is not False:
        return reply, [check]
    again = await retry()
    return again, [check, again]


def self_check(reply: Reply) -> tuple[Message, ...]:
    """Return the messages that follow the step's prompt when the agent checks its own reply."""
    return _as_turn(reply), Message("user", VERIFIER_PROMPT)


def fresh_check(prompt: Iterable[Message], reply: Reply) -> Message:
    """Return the one message that a fresh verifier gets after `REVIEWER`. It quotes the conversation."""
    quoted = "\n\n".join(f"{_SPEAKERS[turn.role]}:\n{turn.shown}" for turn in (*prompt, _as_turn(reply)))
    return Message("user", f"{quoted}\n\n{VERIFIER_PROMPT}")


def second_try(rejected: Reply, words: str) -> tuple[Message, ...]:
    """Return the messages that follow the step's prompt in a retry. `words` are the step's own."""
    return _as_turn(rejected), Message("user", _RETRY + words)


def verdict_in(text: str) -> bool | None:
    verdicts = list(_VERDICT.finditer(text))
    return bool(verdicts[-1][1]) if verdicts else None


def _as_turn(reply: Reply) -> Message:
    return Message("assistant", shown(reply) or "(no reply)")
