"""Several records in one call. A record that the reply does not clearly answer is asked again, alone."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from handofftax.core.calls import Reply, WindowReached
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message
from handofftax.core.policy import Policy
from handofftax.tasks import grading
from handofftax.tasks.agent.conversation import Conversation
from handofftax.tasks.agent.decide import decide_alone
from handofftax.tasks.agent.verify import verified
from handofftax.tasks.agent.votes import choose, samples_of
from handofftax.tasks.base import Episode, Step

_REQUEST = (
    "Here are {count} separate records. Answer each one as you would if it came alone. Begin each answer "
    "with its own heading, from 'RECORD 1:' to 'RECORD {count}:', and leave none out."
)
_HEADING = re.compile(
    r"^(?P<marks>[ \t>#*_`-]*+)(?P<word>record)[ \t]*+#?(?P<number>\d{1,6})[*_` \t]*+(?:[:.)][*_`]*+|$)",
    re.IGNORECASE | re.MULTILINE,
)
_MAY_HOLD_ANOTHER = re.compile(r"\n|record", re.IGNORECASE)
# Above this, many endpoints refuse the cap itself.
_MOST_OUTPUT_TOKENS = 8192
_SAMPLES_TRIED = 3
"""A vote or a race gives up on the batch for a record that none of its first samples answers."""


def records_of(episode: Episode) -> Sequence[Step]:
    if not isinstance(episode.steps, Sequence):
        raise BadInput("A batch needs records that are known beforehand, as in a file. This task's are not.")
    return episode.steps


def records_in(request: str) -> int:
    """Return how many records a call's last message asks for."""
    found = re.match(_REQUEST.partition(".")[0].format(count=r"(\d+)"), request)
    return int(found[1]) if found else 1


def _clear_answers(reply: Reply, count: int) -> dict[int, str]:
    """Return the text under each heading that can only be that record's whole answer.

    The headings must rise, be written alike, and end with the last record's. A reply that ends sooner may
    have skipped any record and renumbered the rest, so none of its answers can be placed.
    """
    headings = list(_HEADING.finditer(reply.text))
    numbers = [int(heading["number"]) for heading in headings]
    styles = {(heading["word"], ">" in heading["marks"]) for heading in headings}
    if reply.finish != "stop" or reply.tool_calls or len(styles) != 1:
        return {}
    if numbers != sorted(set(numbers)) or numbers[0] < 1 or numbers[-1] != count:
        return {}
    ends = [heading.start() for heading in headings[1:]] + [len(reply.text)]
    texts = {
        number: reply.text[heading.end() : end].strip()
        for number, heading, end in zip(numbers, headings, ends, strict=True)
    }
    # Where the next heading is missing, this text may run on into that record's answer.
    return {
        number: text
        for number, text in texts.items()
        if number == count or number + 1 in texts or not _MAY_HOLD_ANOTHER.search(text)
    }


def split_reply(reply: Reply, count: int) -> list[Reply]:
    """Return one reply for each record. It is empty for a record that was not clearly answered."""
    texts = _clear_answers(reply, count)
    share, rest = divmod(reply.usage.output_tokens, count)
    return [
        Reply(text=texts.get(place, ""), usage=replace(reply.usage, output_tokens=share + (place <= rest)))
        for place in range(1, count + 1)
    ]


def _quotes_next_heading(records: Sequence[Step]) -> bool:
    """Return whether a record's own text, if the model repeats it, could pass for the next one's heading."""
    return any(
        int(heading["number"]) == place + 1
        for place, record in enumerate(records, 1)
        for heading in _HEADING.finditer(record.input)
    )


async def decide_batch(
    agent: Conversation, policy: Policy, first: int, records: Sequence[Step], opening: tuple[Message, ...]
) -> list[Reply]:
    """Ask for the records in one call, then vote on and verify each by itself. `first` numbers the first."""
    listed = [f"RECORD {place}:\n{record.input}" for place, record in enumerate(records, 1)]
    together = Step("\n\n".join([_REQUEST.format(count=len(records)), *listed]))
    cap = agent.caller.max_output_tokens
    request = agent.request(
        first, together, thinking=policy.thinking, cap=max(cap, min(cap * len(records), _MOST_OUTPUT_TOKENS))
    )
    tag = agent.tag(("", ""), {"records": [grading.samples(record) for record in records]})
    whole = samples_of(agent, policy, together, replace(request, tag=tag))
    drawn: dict[int, list[Reply]] = {}
    is_usable = not _quotes_next_heading(records)

    async def part(place: int, sample: int) -> Reply:
        nonlocal is_usable
        if sample not in drawn:
            try:
                drawn[sample] = split_reply(await whole(sample), len(records))
            except WindowReached:
                is_usable = False
                raise
        return drawn[sample][place]

    async def from_batch(place: int, record: Step) -> Reply | None:
        for sample in range(min(_SAMPLES_TRIED, policy.votes or (_SAMPLES_TRIED if policy.ahead_by else 1))):
            if agent.answer_in(record, await part(place, sample)):
                reply = await choose(agent, policy, first + place, record, partial(part, place))
                return reply if agent.answer_in(record, reply) else None
        return None

    replies, any_alone = [], False
    for place, record in enumerate(records):
        reply = None
        if is_usable:
            with suppress(WindowReached):
                reply = await from_batch(place, record)
        if reply is None:
            alone = await decide_alone(agent, policy, first + place, record, opening)
            wasted = sum(parts[place].usage.output_tokens for parts in drawn.values())
            reply = replace(
                alone, usage=replace(alone.usage, output_tokens=alone.usage.output_tokens + wasted)
            )
            any_alone = True
        elif policy.verify:
            reply = await verified(agent, first + place, record, reply, policy.verify, policy.thinking)
        replies.append(reply)
    agent.revised |= any_alone
    return replies
