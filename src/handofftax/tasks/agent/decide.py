"""How a step gets its reply: a call, a vote or a race, and then a verifier."""

from collections.abc import Awaitable, Callable

from handofftax.core.calls import Reply, WindowReached
from handofftax.core.messages import Message
from handofftax.core.policy import Policy
from handofftax.tasks.agent.conversation import Conversation
from handofftax.tasks.agent.verify import verified
from handofftax.tasks.agent.votes import choose, samples_of
from handofftax.tasks.base import Step

Decider = Callable[[Conversation, Policy, int, Step], Awaitable[Reply]]

TOO_LONG = Reply(text="", finish="refused", flags=("too_long",))
"""Stands for the reply to a record that does not fit the window even alone. Its load is 0."""


def is_too_long(reply: Reply) -> bool:
    return reply.flags == TOO_LONG.flags


async def decide(agent: Conversation, policy: Policy, number: int, step: Step) -> Reply:
    """Answer a step under a policy.

    The reply carries the step's load once, and the output tokens of every call that it took.
    """
    draw = samples_of(agent, policy, step, agent.request(number, step, thinking=policy.thinking))
    reply = await choose(agent, policy, number, step, draw)
    if policy.verify:
        return await verified(agent, number, step, reply, policy.verify, policy.thinking)
    return reply


async def decide_alone(
    agent: Conversation, policy: Policy, number: int, step: Step, opening: tuple[Message, ...]
) -> Reply:
    """Ask again for one step, under call keys of its own. An independent record sees only the `opening`."""
    if not agent.caller.skips_oversize:
        return await decide(agent.aside(agent.messages), policy, number, step)
    try:
        return await decide(agent.aside(opening), policy, number, step)
    except WindowReached:
        return TOO_LONG
