"""Check a step's reply, and try once more if the check rejects it."""

import re
from typing import Literal, NamedTuple

from msgspec.structs import replace

from handofftax.core.calls import Reply, WindowReached
from handofftax.core.messages import Message
from handofftax.tasks.agent.conversation import Conversation, ask_about
from handofftax.tasks.agent.votes import billed
from handofftax.tasks.base import Step
from handofftax.tasks.tools import said

Position = Literal["self", "fresh"]
POSITIONS: tuple[Position, ...] = ("self", "fresh")

VERIFIER_PROMPT = (
    "Check the last reply above against the instructions and everything before it. Work it out again "
    "yourself. End with a line 'VERDICT: RIGHT' or 'VERDICT: WRONG'."
)
_REVIEWER = "You review the work of another agent."
_RETRY = "A check found that reply wrong. Answer this again, in the same form:\n\n"
_SPEAKERS = {"system": "Instructions", "user": "Request", "assistant": "Reply", "tool": "Result"}
_VERDICT = re.compile(r"verdict\W*(?:is\W+)?(?:(right|correct)|wrong|incorrect)", re.IGNORECASE)


class Review(NamedTuple):
    call: Reply
    rejects: bool
    readable: bool
    """A verdict that cannot be read rejects nothing."""


async def review(agent: Conversation, number: int, step: Step, reply: Reply, position: Position) -> Review:
    """Both positions get the same evidence and the same prompt.

    `self` asks the agent, in its own conversation. `fresh` quotes that conversation to another.
    """
    messages = _exchange(agent, step, reply)
    if position == "self":
        messages = (*messages, Message("user", VERIFIER_PROMPT))
    else:
        quoted = "\n\n".join(f"{_SPEAKERS[turn.role]}:\n{turn.shown}" for turn in messages)
        messages = (Message("system", _REVIEWER), Message("user", f"{quoted}\n\n{VERIFIER_PROMPT}"))
    facts = {"reviewed": said(reply), "position": position}
    call = await ask_about(agent, number, step, f"verify {position}", messages, "VERDICT:", facts)
    verdict = verdict_in(call.text)
    return Review(call, rejects=verdict is False, readable=verdict is not None)


def verdict_in(text: str) -> bool | None:
    verdicts = list(_VERDICT.finditer(text))
    return bool(verdicts[-1][1]) if verdicts else None


async def retry(
    agent: Conversation, number: int, step: Step, rejected: Reply, thinking: int | str | None = None
) -> Reply:
    request = agent.request(number, step, kind="retry", thinking=thinking)
    messages = (*_exchange(agent, step, rejected), Message("user", _RETRY + agent.turn(step).content))
    tag = request.tag and replace(request.tag, facts={"reviewed": said(rejected)})
    return await agent.ask(step, replace(request, messages=messages, tag=tag))


async def verified(
    agent: Conversation, number: int, step: Step, reply: Reply, position: Position, thinking: int | str | None
) -> Reply:
    """The retry is not checked again, and the history keeps only the reply that stands."""
    try:
        checked = await review(agent, number, step, reply, position)
        if not checked.rejects:
            return billed(reply, [reply, checked.call])
        again = await retry(agent, number, step, reply, thinking)
    except WindowReached:
        if not agent.caller.skips_oversize:
            raise
        return reply  # The record fits, though its check does not.
    return billed(again, [reply, checked.call, again])


def _exchange(agent: Conversation, step: Step, reply: Reply) -> tuple[Message, ...]:
    return (*agent.prompt(step), Message("assistant", said(reply).strip() or "(no reply)"))
