"""How one step gets its reply: a call, a vote or a race, and then a verifier."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from handofftax.core.calls import Reply
from handofftax.core.policy import Policy
from handofftax.tasks.agent.ballots import Draw, samples_of
from handofftax.tasks.agent.conversation import Conversation
from handofftax.tasks.agent.verify import verified
from handofftax.tasks.agent.votes import race, vote
from handofftax.tasks.base import Step

Decider = Callable[[Conversation, Policy, int, Step], Awaitable[Reply]]


async def decide(
    agent: Conversation, policy: Policy, number: int, step: Step, draw: Draw | None = None
) -> Reply:
    """The reply carries the step's load once, and the output tokens of every call that it took."""
    draw = draw or samples_of(agent, policy, agent.request(number, step, thinking=policy.thinking))
    if policy.votes:
        reply = await vote(agent, number, step, draw, policy.votes, policy.vote_rule)
    elif policy.ahead_by:
        reply = await race(agent, number, step, draw, policy.ahead_by)
    else:
        reply = await draw(0)
    if policy.verify:
        return await verified(agent, number, step, reply, policy.verify, policy.thinking)
    return reply
