"""Votes, races and selectors. Measuring and every adapter decide a step through these functions.

They make no call themselves. Only a reply that arrived can be a ballot, so a fault of transport is raised.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from random import Random
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from handofftax.core.calls import Reply
from handofftax.core.messages import Message
from handofftax.core.policy import Policy

T = TypeVar("T")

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


Cast = Callable[[range, Sequence[Ballot]], Awaitable[list[Ballot]]]
"""Draws the samples with these numbers, and returns the earlier ballots followed by theirs."""
AskSelector = Callable[[str, list[str]], Awaitable[Reply]]
"""Puts a question to the model after the step's own words. It also gets the candidates' texts."""


async def choose(policy: Policy, cast: Cast, ask: AskSelector, seed: str) -> tuple[Reply, list[Reply]]:
    """Return the reply that the policy's vote or race picks, and the replies of all the calls it took."""
    if policy.ahead_by:
        ballots = await _race(cast, policy.ahead_by)
    else:
        ballots = await cast(range(policy.votes or 1), ())
    replies = [ballot.reply for ballot in ballots]
    if policy.vote_rule == "selector":
        picked, calls = await select(ballots, ask, seed)
        return _with_agreement(picked, ballots), replies + calls
    kept = majority(ballots) if policy.vote_rule == "majority" else plurality(ballots, seed=seed)
    return _with_agreement(kept, ballots), replies


def _with_agreement(kept: Reply, ballots: Sequence[Ballot]) -> Reply:
    """Return the reply with the share of all the samples that gave its answer, if it has one."""
    answer = next((cast.answer for cast in ballots if cast.reply is kept), None)
    return kept if answer is None else replace(kept, agreement=_count(ballots)[answer] / len(ballots))


def waves(samples: Sequence[int]) -> list[Sequence[int]]:
    """Group the samples that are sent together. Sample 0 goes first, and puts the prompt in the cache."""
    groups = (samples[:1], samples[1:]) if samples and samples[0] == 0 else (samples,)
    return [group for group in groups if group]


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Await all the calls before raising any error, since replies that are on their way are paid for."""
    results = []
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


def lot(step: int, seed: int = 0, episode: int = 0) -> str:
    """Return the seed of a step's tie-break. It owes nothing to the order in which replies arrive."""
    return f"tie/{seed}/{episode}/{step}"


def shown(reply: Reply) -> str:
    """Return the reply's words and a line for each of its tool calls, as a model is asked about them."""
    return Message("assistant", reply.text, reply.tool_calls).shown.strip()


def plurality(ballots: Sequence[Ballot], *, seed: str = "") -> Reply:
    """Return the first reply with the commonest answer.

    A tie is drawn by lot, from the tied answers in order.
    """
    counts = _count(ballots)
    if not counts:
        return ballots[0].reply
    most = max(counts.values())
    tied = [answer for answer, count in counts.items() if count == most]
    winner = tied[0] if len(tied) == 1 else Random(seed).choice(sorted(tied, key=str))
    return next(cast.reply for cast in ballots if cast.answer == winner)


def majority(ballots: Sequence[Ballot]) -> Reply:
    """Return the answer of more than half of all the samples.

    Without one, the step has no reply, and fails.
    """
    if 2 * max(_count(ballots).values(), default=0) > len(ballots):
        return plurality(ballots)
    return replace(ballots[0].reply, text="", tool_calls=(), finish="stop")


async def select(ballots: Sequence[Ballot], ask: AskSelector, seed: str) -> tuple[Reply, list[Reply]]:
    """Return the model's pick among the distinct answers, and the call that this took, if they differ.

    Candidates are shown in seeded order. A pick that cannot be read leaves the step to plurality.
    """
    distinct = {cast.answer: cast.reply for cast in reversed(ballots) if cast.answer is not None}
    if len(distinct) < 2:
        return plurality(ballots, seed=seed), []
    candidates = [
        distinct[answer] for answer in Random(seed).sample(sorted(distinct, key=str), len(distinct))
    ]
    texts = [shown(candidate) for candidate in candidates]
    listed = "\n\n".join(f"Candidate {place}:\n{text}" for place, text in enumerate(texts, 1))
    pick = await ask(_SELECT.format(candidates=listed), texts)
    picked = _CHOICE.findall(pick.text)
    if picked and 1 <= int(picked[-1]) <= len(candidates):
        return candidates[int(picked[-1]) - 1], [pick]
    return plurality(ballots, seed=seed), [pick]


async def _race(cast: Cast, lead: int) -> list[Ballot]:
    """Sample until one answer has `lead` more votes than any other. Malformed replies are discarded."""
    ballots: list[Ballot] = []
    most, ahead = SAMPLES_PER_LEAD * lead, 0
    while ahead < lead and len(ballots) < most:
        # The race cannot end sooner than this, so drawing them together wastes none.
        samples = range(len(ballots), min(most, len(ballots) + lead - ahead))
        ballots = await cast(samples, ballots)
        first, second, *_ = (*sorted(_count(ballots).values(), reverse=True), 0, 0)
        ahead = first - second
    return ballots


def _count(ballots: Sequence[Ballot]) -> Counter[Hashable]:
    return Counter([cast.answer for cast in ballots if cast.answer is not None])
