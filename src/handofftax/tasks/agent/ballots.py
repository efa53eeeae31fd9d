"""A step's samples, and the answers that they vote for.

Only a reply that arrived can be a ballot: a fault of transport is retried or raised below this layer.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from handofftax.core.calls import Reply, Request
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.tasks import grading
from handofftax.tasks.agent.conversation import Conversation
from handofftax.tasks.base import Step

Draw = Callable[[int], Awaitable[Reply]]
"""Takes a sample's number, from 0."""


class Ballot(NamedTuple):
    reply: Reply
    answer: Hashable | None
    """None when the reply is malformed, cut off or refused: it then votes for nothing."""


def ballot(agent: Conversation, step: Step, reply: Reply) -> Ballot:
    """Answers that the grader would take as equal, such as `1,000` and `1000.0`, are one answer."""
    spoilt = reply.finish == "refused" or agent.cut_off(step, reply)
    answer = None if spoilt else grading.answer_of(step, reply.text)
    if answer is None:
        return Ballot(reply, None)
    number = grading.as_number(answer)
    return Ballot(reply, answer.strip().casefold() if number is None else number)


def samples_of(agent: Conversation, policy: Policy, request: Request) -> Draw:
    """The same request again under other keys. An ensemble's models take turns."""
    models = policy.ensemble

    def draw(sample: int) -> Awaitable[Reply]:
        if not sample and not models:
            return agent.caller.model(request)
        model = models[sample % len(models)] if models else None
        return agent.caller.model(replace(request, key=replace(request.key, sample=sample), model=model))

    return draw


async def draw_many(agent: Conversation, draw: Draw, samples: Sequence[int]) -> list[Reply]:
    """Sample 0 goes alone, so that the others find its prompt in the server's cache."""
    if not agent.caller.concurrent or len(samples) < 2:
        return [await draw(sample) for sample in samples]
    if samples[0] == 0:
        return [await draw(0), *await draw_many(agent, draw, samples[1:])]
    # Replies that are on their way are paid for, so all are awaited before any error is raised.
    replies = []
    for outcome in await asyncio.gather(*map(draw, samples), return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        replies.append(outcome)
    return replies


def billed(kept: Reply, calls: Sequence[Reply]) -> Reply:
    """The reply that a step keeps, with its first call's load and the output of all its calls."""
    output = sum(call.usage.output_tokens for call in calls)
    return replace(kept, usage=Usage(calls[0].usage.prompt_tokens, output))
