"""The calls of each probe. They are the agents' own, so what is measured is what would run."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from handofftax.core.calls import GradedCall, Reply, Request, WindowReached
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.measuring.probe.estimate import PLAIN, SELECTOR_VOTES, GradedSample, Outcome, Problem
from handofftax.measuring.probe.sampler import StepSampler, StepSnapshot
from handofftax.tasks.agent import verify, votes
from handofftax.tasks.agent.chain import run_chain
from handofftax.tasks.agent.conversation import ALONE
from handofftax.tasks.agent.judge import is_judges
from handofftax.tasks.agent.votes import ballots_of, draw_many, samples_of


def _outcome(passed: bool | None, calls: Sequence[Reply]) -> Outcome:
    used = sum((call.usage for call in calls), Usage())
    return Outcome(0, len(calls), used.prompt_tokens, used.output_tokens).graded([passed])


def _each(passed: Sequence[bool | None], replies: Sequence[Reply]) -> Outcome:
    prompt = fmean(each.usage.prompt_tokens for each in replies)
    output = fmean(each.usage.output_tokens for each in replies)
    return Outcome(0, 1, prompt, output).graded(passed)


async def ask_samples(count: int, ensemble: tuple[str, ...], moment: StepSnapshot) -> Problem:
    agent, number, step = moment.agent, moment.number, moment.step
    draw = samples_of(
        agent, Policy(votes=count, ensemble=ensemble or None), step, agent.request(number, step)
    )
    replies = [moment.reply, *await draw_many(agent, draw, range(1, count))]
    ballots, passed = ballots_of(agent, step, replies), [await moment.passed(reply) for reply in replies]
    turn = len(ensemble) or 1
    outcomes: dict[object, Outcome] = {
        PLAIN: _each(passed[::turn], replies[::turn]),
        "sample": _each(passed, replies),
    }
    if count >= SELECTOR_VOTES:
        picked, calls = await votes.select(agent, number, step, ballots[:SELECTOR_VOTES])
        outcomes["selector"] = _outcome(await moment.passed(picked), replies[:SELECTOR_VOTES] + calls)
    numbers: dict[Hashable, int] = {}
    answers = [
        None if cast.answer is None else numbers.setdefault(cast.answer, len(numbers)) for cast in ballots
    ]
    samples = tuple(map(GradedSample, passed, answers))
    return Problem(agent.caller.episode, moment.reply.usage.prompt_tokens, outcomes, samples=samples)


async def ask_thinking(levels: Sequence[int | str], moment: StepSnapshot) -> Problem:
    agent, step = moment.agent, moment.step
    outcomes: dict[object, Outcome] = {PLAIN: _outcome(await moment.passed(moment.reply), [moment.reply])}
    events: set[object] = set()
    for level in levels:
        request = agent.request(moment.number, step, kind=f"thinking {level}", thinking=level)
        reply = await agent.ask(step, request)
        outcomes[level] = _outcome(await moment.passed(reply), [reply])
        if agent.cut_off(step, reply):
            events.add(("cut off", level))
    return Problem(agent.caller.episode, moment.reply.usage.prompt_tokens, outcomes, frozenset(events))


async def ask_verifiers(moment: StepSnapshot) -> Problem:
    """Ask both verifiers about a reply. Where both reject it, they share its retry."""
    agent, number, step, reply = moment.agent, moment.number, moment.step, moment.reply
    outcomes: dict[object, Outcome] = {PLAIN: _outcome(await moment.passed(reply), [reply])}
    events: set[object] = set()
    for position in verify.POSITIONS:
        review = await verify.review(agent, number, step, reply, position)
        retries = [await verify.retry(agent, number, step, reply)] if review.rejects else []
        outcomes[position] = _outcome(
            await moment.passed([reply, *retries][-1]), [reply, review.call, *retries]
        )
        happened = {"rejects": review.rejects, "unreadable": not review.readable}
        events |= {(name, position) for name, did in happened.items() if did}
    return Problem(agent.caller.episode, reply.usage.prompt_tokens, outcomes, frozenset(events))


def batch_policies(base: Policy, sizes: Iterable[int]) -> list[Policy]:
    """Return a policy for each batch size, in which every call goes to a fresh agent."""
    return [base, *(replace(base, chunk=size, batch=size) for size in sizes if size > 1)]


async def ask_batches(sampler: StepSampler, policies: Sequence[Policy], index: int) -> None:
    """Ask one episode's records at every batch size, counting the cost of those that are asked again."""
    runs = {policy.batch or PLAIN: await run_metered(sampler, policy, index) for policy in policies}
    for place, alone in enumerate(runs[PLAIN].graded):
        # A record that any run left unscored is left out of them all.
        if any(
            sampler.passed(each.checks) is None for run in runs.values() for each in run.graded[place:][:1]
        ):
            continue
        outcomes: dict[object, Outcome] = {}
        events: set[object] = set()
        for label, (graded, cost, _, asked_again) in runs.items():
            answered = place < len(graded)
            outcomes[label] = cost.graded([answered and graded[place].checks.get(sampler.check)])
            if not answered or not graded[place].answer or place + 1 in asked_again:
                events.add(("left out", label))
        sampler.add(Problem(index, alone.load, outcomes, frozenset(events)))


class MeteredRun(NamedTuple):
    graded: list[GradedCall]
    cost: Outcome
    """The mean for one record."""
    first_cost: Outcome
    """The part of it that was not spent on asking records again."""
    asked_again: set[int]
    """The numbers of the records that were asked again alone."""


async def run_metered(
    sampler: StepSampler, policy: Policy, index: int, design: str | None = None
) -> MeteredRun:
    """Run one episode as `run` would. Policies that run under one `design` share their calls."""
    graded: list[GradedCall] = []
    replies: list[Reply] = []
    firsts: list[Reply] = []
    asked_again: set[int] = set()

    async def model(request: Request) -> Reply:
        if is_again := request.key.design.endswith(ALONE):
            asked_again.add(request.key.step)
        reply = await sampler.session.model(request)
        if not is_judges(request):
            replies.append(reply)
            if not is_again:
                firsts.append(reply)
        return reply

    def record(call: GradedCall) -> None:
        graded.append(call)
        sampler.session.grading_check.see(call)

    caller = sampler.caller(index, policy)
    caller = dataclasses.replace(caller, model=model, design=design or caller.design)
    episode = sampler.session.setup.task.episode(index, sampler.setting.steps)
    try:
        await run_chain(episode, policy, sampler.setting.steps, caller, record)
    except WindowReached:
        if policy.batch is None:
            raise
    records = max(1, len(graded))
    return MeteredRun(graded, _mean_cost(replies, records), _mean_cost(firsts, records), asked_again)


def _mean_cost(replies: Sequence[Reply], records: int) -> Outcome:
    calls, prompt, output = _outcome(True, replies)[1:4]
    return Outcome(0, calls / records, prompt / records, output / records)
