"""How a step gets its reply, alone or in a batch: a call, a vote or a race, and then a verifier."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from msgspec.structs import replace

from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.tasks import grading
from handofftax.tasks.agent.conversation import Conversation
from handofftax.tasks.agent.verify import verified
from handofftax.tasks.agent.votes import Draw, race, samples_of, vote
from handofftax.tasks.base import Episode, Step

Decider = Callable[[Conversation, Policy, int, Step], Awaitable[Reply]]

_REQUEST = (
    "Here are {count} separate records. Answer each one as you would if it came alone. Begin each answer "
    "with its own heading, from 'RECORD 1:' to 'RECORD {count}:', and leave none out."
)
_HEADING = re.compile(r"^[ \t>#*_`-]*record[ \t]*#?(\d{1,6})[*_` \t]*(?:[:.)][*_`]*|$)", re.I | re.M)
# Above this, many endpoints refuse the cap itself.
_MOST_OUTPUT_TOKENS = 8192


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


def records_of(episode: Episode) -> Sequence[Step]:
    if not isinstance(episode.steps, Sequence):
        raise BadInput("A batch needs records that are known beforehand, as in a file. This task's are not.")
    return episode.steps


def records_in(request: str) -> int:
    """How many a call's last message asks for."""
    found = re.match(_REQUEST.partition(".")[0].format(count=r"(\d+)"), request)
    return int(found[1]) if found else 1


def split_reply(reply: Reply, count: int) -> list[Reply]:
    """One reply a record. A record that was left out gets an empty one, which fails.

    Where a heading comes twice, the later answer stands. A cap cuts off the last answer given, and no other.
    """
    headings = list(_HEADING.finditer(reply.text))
    ends = [heading.start() for heading in headings[1:]] + [len(reply.text)]
    texts = {
        int(found[1]): reply.text[found.end() : end].strip()
        for found, end in zip(headings, ends, strict=False)
    }
    last = int(headings[-1][1]) if headings else None
    share, rest = divmod(reply.usage.output_tokens, count)
    return [
        replace(
            reply,
            text=texts.get(place, ""),
            usage=replace(reply.usage, output_tokens=share + (place <= rest)),
            finish="stop" if reply.finish == "capped" and place in texts and place != last else reply.finish,
        )
        for place in range(1, count + 1)
    ]


async def decide_batch(
    agent: Conversation, policy: Policy, first: int, records: Sequence[Step]
) -> list[Reply]:
    """Several records in one call, each then voted on and verified by itself. `first` numbers the first."""
    if len(records) == 1:
        return [await decide(agent, policy, first, records[0])]
    listed = [f"RECORD {place}:\n{record.input}" for place, record in enumerate(records, 1)]
    together = Step("\n\n".join([_REQUEST.format(count=len(records)), *listed]))
    cap = agent.caller.max_output_tokens
    request = agent.request(
        first, together, thinking=policy.thinking, cap=max(cap, min(cap * len(records), _MOST_OUTPUT_TOKENS))
    )
    tag = agent.tag(("", ""), {"records": [grading.samples(record) for record in records]})
    whole = samples_of(agent, policy, replace(request, tag=tag))
    drawn: dict[int, list[Reply]] = {}

    async def part(place: int, sample: int) -> Reply:
        if sample not in drawn:
            drawn[sample] = split_reply(await whole(sample), len(records))
        return drawn[sample][place]

    return [
        await decide(agent, policy, first + place, record, partial(part, place))
        for place, record in enumerate(records)
    ]
