"""A call about a step, which a verifier or a selector answers."""

from __future__ import annotations

from collections.abc import Mapping

from handofftax.core.calls import CallKey, Reply, Request
from handofftax.core.messages import Message
from handofftax.tasks import grading
from handofftax.tasks.agent.conversation import Conversation
from handofftax.tasks.base import Step

_TOKENS_AFTER_PREFIX = 4


async def ask_about(
    agent: Conversation,
    number: int,
    step: Step,
    kind: str,
    messages: tuple[Message, ...],
    opening_words: str,
    facts: Mapping[str, object],
) -> Reply:
    """Where the task puts words into a small model's mouth, this call begins with `opening_words`."""
    caller = agent.caller
    prefix = opening_words if caller.prefill and step.prefix_output_tokens else ""
    return await caller.model(
        Request(
            key=CallKey(caller.design, caller.episode, number, kind),
            messages=messages,
            max_output_tokens=(_TOKENS_AFTER_PREFIX if prefix else caller.max_output_tokens)
            + caller.thinking_tokens,
            prefix=prefix,
            tag=agent.tag(grading.samples(step), facts),
        )
    )
