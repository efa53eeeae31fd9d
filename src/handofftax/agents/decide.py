"""How one step gets its reply."""

from __future__ import annotations

from handofftax.agents.conversation import Conversation
from handofftax.policy import Policy
from handofftax.records import Reply
from handofftax.tasks.base import Step


async def decide(agent: Conversation, policy: Policy, number: int, step: Step) -> Reply:
    return await agent.caller.model(agent.request(number, step, thinking=policy.thinking))
