"""Check a step's reply, and try once more if the check rejects it."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from handofftax.core import verifier
from handofftax.core.calls import Reply, WindowReached
from handofftax.core.messages import Message
from handofftax.core.verifier import verdict_in
from handofftax.tasks.agent.conversation import Conversation, ask_about
from handofftax.tasks.agent.votes import billed
from handofftax.tasks.base import Step
from handofftax.tasks.tools import said

Position = Literal["self", "fresh"]
POSITIONS: tuple[Position, ...] = ("self", "fresh")


class Review(NamedTuple):
    call: Reply
    rejects: bool
    readable: bool
    """A verdict that cannot be read rejects nothing."""


async def review(agent: Conversation, number: int, step: Step, reply: Reply, position: Position) -> Review:
    """Ask a verifier about a reply, with the same evidence and the same prompt in both positions.

    `self` asks the agent, in its own conversation. `fresh` quotes that conversation to another.
    """
    if position == "self":
        messages = (*agent.prompt(step), *verifier.self_check(reply))
    else:
        messages = (Message("system", verifier.REVIEWER), verifier.fresh_check(agent.prompt(step), reply))
    facts = {"reviewed": said(reply), "position": position}
    call = await ask_about(agent, number, step, f"verify {position}", messages, "VERDICT:", facts)
    verdict = verdict_in(call.text)
    return Review(call, rejects=verdict is False, readable=verdict is not None)


async def retry(
    agent: Conversation, number: int, step: Step, rejected: Reply, thinking: int | str | None = None
) -> Reply:
    request = agent.request(number, step, kind="retry", thinking=thinking)
    messages = (*agent.prompt(step), *verifier.second_try(rejected, agent.turn(step).content))
    tag = request.tag and replace(request.tag, facts={"reviewed": said(rejected)})
    return await agent.ask(step, replace(request, messages=messages, tag=tag))


async def verified(
    agent: Conversation, number: int, step: Step, reply: Reply, position: Position, thinking: int | str | None
) -> Reply:
    """Verify a reply, and return the one that stands, which is all that the history keeps."""

    async def check() -> Reply:
        return (await review(agent, number, step, reply, position)).call

    try:
        kept, calls = await verifier.verify(reply, check, lambda: retry(agent, number, step, reply, thinking))
    except WindowReached:
        if not agent.caller.skips_oversize:
            raise
        return reply  # The record fits, though its check does not.
    return billed(kept, [reply, *calls])
