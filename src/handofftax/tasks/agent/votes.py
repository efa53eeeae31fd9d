"""A step's samples, the answers that they vote for, and the rules that choose among them.

Only a reply that arrived can be a ballot: a fault of transport is retried or raised below this layer.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from handofftax.core.calls import Reply, Request
from handofftax.core.messages import Message
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.tasks import grading
from handofftax.tasks.agent.conversation import Conversation, ask_about
from handofftax.tasks.base import Step
from handofftax.tasks.tools import said

Draw = Callable[[int], Awaitable[Reply]]
"""Takes a sample's number, from 0."""

SAMPLES_PER_LEAD = 10
"""A race to be ahead by k stops after this many times k samples, and the commonest answer wins."""

_SELECT = (
    "Several agents answered the last request, and they disagree.\n\n{candidates}\n\n"
    "Decide which candidate is right. End with a line 'CHOICE: <its number>'."
)
_CHOICE = re.compile(r"choice\W*(?:candidate\W*)?(\d{1,4})", re.IGNORECASE)


class Ballot(NamedTuple):
    reply: Reply
    answer: Hashable | None
    """None when the reply is malformed, cut off or refused: it then votes for nothing."""


def ballots_of(
    agent: Conversation, step: Step, replies: Sequence[Reply], earlier: Sequence[Ballot] = ()
) -> list[Ballot]:
    """The `earlier` ballots and these. Answers that the grader would take as equal are one answer."""
    ballots = list(earlier)
    for reply in replies:
        spoilt = reply.finish == "refused" or agent.cut_off(step, reply)
        answer = None if spoilt else grading.ballot_of(step, said(reply), whole=agent.caller.votes_on_whole)
        alike = (cast.answer for cast in ballots if grading.same_ballot(step.grader, cast.answer, answer))
        ballots.append(Ballot(reply, next(alike, answer)))
    return ballots


def samples_of(agent: Conversation, policy: Policy, step: Step, request: Request) -> Draw:
    """The same request again under other keys. An ensemble's models take turns."""
    models = policy.ensemble

    def draw(sample: int) -> Awaitable[Reply]:
        if not sample and not models:
            return agent.ask(step, request)
        model = models[sample % len(models)] if models else None
        return agent.ask(step, replace(request, key=replace(request.key, sample=sample), model=model))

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


def plurality(ballots: Sequence[Ballot], *, seed: str = "") -> Reply:
    """The first reply with the commonest answer. A tie is drawn by lot, from the tied answers in order."""
    counts = _count(ballots)
    if not counts:
        return ballots[0].reply
    most = max(counts.values())
    tied = [answer for answer, count in counts.items() if count == most]
    winner = tied[0] if len(tied) == 1 else Random(seed).choice(sorted(tied, key=str))
    return next(cast.reply for cast in ballots if cast.answer == winner)


def majority(ballots: Sequence[Ballot]) -> Reply:
    """The answer of more than half of all the samples. Without one, the step has no reply, and fails."""
    if 2 * max(_count(ballots).values(), default=0) > len(ballots):
        return plurality(ballots)
    return replace(ballots[0].reply, text="", tool_calls=(), finish="stop")


async def select(
    agent: Conversation, number: int, step: Step, ballots: Sequence[Ballot]
) -> tuple[Reply, list[Reply]]:
    """The model's pick among the distinct answers, and the call that this took, if they differ at all.

    Candidates are shown in seeded order. A pick that cannot be read leaves the step to plurality.
    """
    distinct = {cast.answer: cast.reply for cast in reversed(ballots) if cast.answer is not None}
    seed = lot(agent, number)
    if len(distinct) < 2:
        return plurality(ballots, seed=seed), []
    candidates = [
        distinct[answer] for answer in Random(seed).sample(sorted(distinct, key=str), len(distinct))
    ]
    texts = [said(candidate).strip() for candidate in candidates]
    listed = "\n\n".join(f"Candidate {place}:\n{text}" for place, text in enumerate(texts, 1))
    words = f"{agent.turn(step).content}\n\n{_SELECT.format(candidates=listed)}"
    messages = (*agent.messages, Message("user", words))
    pick = await ask_about(
        agent, number, step, "select", messages, "CHOICE: Candidate", {"candidates": texts}
    )
    picked = _CHOICE.findall(pick.text)
    if picked and 1 <= int(picked[-1]) <= len(candidates):
        return candidates[int(picked[-1]) - 1], [pick]
    return plurality(ballots, seed=seed), [pick]


async def vote(
    agent: Conversation, number: int, step: Step, draw: Draw, votes: int, rule: str | None
) -> Reply:
    replies = await draw_many(agent, draw, range(votes))
    ballots = ballots_of(agent, step, replies)
    if rule == "selector":
        picked, calls = await select(agent, number, step, ballots)
        return billed(picked, replies + calls)
    kept = majority(ballots) if rule == "majority" else plurality(ballots, seed=lot(agent, number))
    return billed(kept, replies)


async def race(agent: Conversation, number: int, step: Step, draw: Draw, lead: int) -> Reply:
    """Sample until one answer has `lead` more votes than any other. Malformed replies are discarded."""
    ballots: list[Ballot] = []
    most, ahead = SAMPLES_PER_LEAD * lead, 0
    while ahead < lead and len(ballots) < most:
        # The race cannot end sooner than this, so drawing them together wastes none.
        samples = range(len(ballots), min(most, len(ballots) + lead - ahead))
        ballots = ballots_of(agent, step, await draw_many(agent, draw, samples), ballots)
        first, second, *_ = (*sorted(_count(ballots).values(), reverse=True), 0, 0)
        ahead = first - second
    return billed(plurality(ballots, seed=lot(agent, number)), [cast.reply for cast in ballots])


def lot(agent: Conversation, number: int) -> str:
    """The seed of a step's tie-break. It owes nothing to the order in which replies arrive."""
    return f"tie/{agent.caller.seed}/{agent.caller.episode}/{number}"


def _count(ballots: Sequence[Ballot]) -> Counter[Hashable]:
    return Counter([cast.answer for cast in ballots if cast.answer is not None])
