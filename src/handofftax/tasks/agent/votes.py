"""A measured step's samples, and the answers that they vote for. The rules are in `core.votes`."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from handofftax.core import votes
from handofftax.core.calls import Reply, Request
from handofftax.core.messages import Message
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.core.votes import Ballot
from handofftax.tasks import grading
from handofftax.tasks.agent.conversation import Conversation, ask_about
from handofftax.tasks.base import Step
from handofftax.tasks.tools import said

Draw = Callable[[int], Awaitable[Reply]]
"""Takes a sample's number, from 0."""


def ballots_of(
    agent: Conversation, step: Step, replies: Sequence[Reply], earlier: Sequence[Ballot] = ()
) -> list[Ballot]:
    """Return the `earlier` ballots and those of these replies.

    Answers that the grader would take as equal are one answer.
    """
    ballots = list(earlier)
    for reply in replies:
        spoilt = reply.finish == "refused" or agent.cut_off(step, reply)
        answer = None if spoilt else grading.ballot_of(step, said(reply), whole=agent.caller.votes_on_whole)
        alike = (cast.answer for cast in ballots if grading.same_ballot(step.grader, cast.answer, answer))
        ballots.append(Ballot(reply, next(alike, answer)))
    return ballots


def samples_of(agent: Conversation, policy: Policy, step: Step, request: Request) -> Draw:
    """Return a function that sends the same request again under other keys.

    An ensemble's models take turns.
    """
    models = policy.ensemble

    def draw(sample: int) -> Awaitable[Reply]:
        if not sample and not models:
            return agent.ask(step, request)
        model = models[sample % len(models)] if models else None
        return agent.ask(step, replace(request, key=replace(request.key, sample=sample), model=model))

    return draw


async def draw_many(agent: Conversation, draw: Draw, samples: Sequence[int]) -> list[Reply]:
    if not agent.caller.concurrent or len(samples) < 2:
        return [await draw(sample) for sample in samples]
    replies = []
    for wave in votes.waves(samples):
        replies += await votes.together(map(draw, wave)) if len(wave) > 1 else [await draw(wave[0])]
    return replies


def billed(kept: Reply, calls: Sequence[Reply]) -> Reply:
    """Return the reply that a step keeps, with its first call's load and the output of all its calls."""
    output = sum(call.usage.output_tokens for call in calls)
    return replace(kept, usage=Usage(calls[0].usage.prompt_tokens, output))


async def select(
    agent: Conversation, number: int, step: Step, ballots: Sequence[Ballot]
) -> tuple[Reply, list[Reply]]:
    """Return the model's pick among the distinct answers, and the call that this took, if any."""
    return await votes.select(ballots, _selector(agent, number, step), _lot(agent, number))


async def choose(agent: Conversation, policy: Policy, number: int, step: Step, draw: Draw) -> Reply:
    """Return the sample that the policy's vote or race picks, or else the first."""
    if not (policy.votes or policy.ahead_by):
        return await draw(0)

    async def cast(samples: range, earlier: Sequence[Ballot]) -> list[Ballot]:
        return ballots_of(agent, step, await draw_many(agent, draw, samples), earlier)

    return billed(*await votes.choose(policy, cast, _selector(agent, number, step), _lot(agent, number)))


def _selector(agent: Conversation, number: int, step: Step) -> votes.AskSelector:
    def ask(question: str, texts: list[str]) -> Awaitable[Reply]:
        messages = (*agent.messages, Message("user", f"{agent.turn(step).content}\n\n{question}"))
        return ask_about(agent, number, step, "select", messages, "CHOICE: Candidate", {"candidates": texts})

    return ask


def _lot(agent: Conversation, number: int) -> str:
    return votes.lot(number, agent.caller.seed, agent.caller.episode)
