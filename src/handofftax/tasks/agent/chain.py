"""An episode under a policy. One agent is the chain that never hands off."""

from collections.abc import Generator, Iterator

from handofftax.core.branches import results_turns
from handofftax.core.calls import Checks, FailedStep, GradedCall, Reply, WindowReached
from handofftax.core.handoff.splice import Memory
from handofftax.core.messages import Message
from handofftax.core.policy import Policy
from handofftax.tasks import grading
from handofftax.tasks.agent.batches import decide_batch, records_of
from handofftax.tasks.agent.conversation import Caller, Conversation
from handofftax.tasks.agent.decide import TOO_LONG, Decider, decide, decide_alone, is_too_long
from handofftax.tasks.agent.handoffs import Handoffs, Record, opening_of, state_turns
from handofftax.tasks.agent.judge import is_judged, judged
from handofftax.tasks.base import Episode, Step
from handofftax.tasks.tools import said

_SHOWN = 200
_LEFT_OUT = Step("(A record was left out here.)")


async def run_chain(
    episode: Episode, policy: Policy, depth: int, caller: Caller, record: Record, decider: Decider = decide
) -> int:
    """Run up to `depth` steps, passing each graded step and note to `record`. Returns the steps done."""
    opening = opening_of(episode)
    agent = Conversation(caller=caller, messages=opening, tools=episode.tools)
    handoffs = Handoffs(episode, policy, record)
    branches = BranchAgents() if policy.branches else None
    records = records_of(episode) if (policy.batch or 1) > 1 else None
    steps = iter(episode.steps)
    step = next(steps, None)
    if step is not None and policy.hands_off and policy.handoff == "state":
        agent.messages += state_turns(step)
        agent.memory = Memory(since=len(agent.messages))
    answered: list[Reply] = []
    done = 0
    while step is not None:
        if branches is not None:
            agent = branches.agent_for(step, agent)
        if not answered:
            agent = await handoffs.before(step, agent, done)
        if records is not None and not answered:
            batch = records[done : min(depth, done + (policy.batch or 1))]
            answered = await decide_batch(agent, policy, done + 1, batch, opening) if batch[1:] else []
        done += 1
        try:
            reply = answered.pop(0) if answered else await decider(agent, policy, done, step)
        except WindowReached:
            if not caller.skips_oversize:
                raise
            has_history = agent.messages != opening
            reply = await decide_alone(agent, policy, done, step, opening) if has_history else TOO_LONG
            if not is_too_long(reply):
                # The record fits, so it was the history that had filled the window.
                agent = agent.successor(opening, 0)
        answer = agent.answer_in(step, reply)
        if records is not None:
            answer = answer.removesuffix("\n---").rstrip()  # Models draw this line between a batch's answers.
        checks = await checks_of(agent, done, step, reply)
        if not agent.replaying_trunk:
            record(
                GradedCall(
                    kind="step",
                    step=done,
                    position=agent.steps + 1,
                    generation=agent.generation,
                    chunk=agent.chunk,
                    note_tokens=agent.note_tokens,
                    load=reply.usage.prompt_tokens,
                    output_tokens=reply.usage.output_tokens,
                    capped=agent.cut_off(step, reply),
                    answer=answer,
                    checks=checks,
                    miss=None if all(checks.values()) else _miss(step, reply),
                    agreement=reply.agreement,
                    branch=step.branch,
                )
            )
        agent.add(_LEFT_OUT if is_too_long(reply) else step, reply, wrong=checks.get(caller.check) is False)
        step = _next_step(steps, said(reply)) if done < depth else None
    return done


async def checks_of(agent: Conversation, number: int, step: Step, reply: Reply) -> Checks:
    """Grade a reply. One that was cut off fails every check that scores it."""
    checks = grading.grade(step, said(reply))
    if agent.cut_off(step, reply):
        is_unscored = not grading.is_undecided(checks)
        return {name: None if passed is None and is_unscored else False for name, passed in checks.items()}
    if is_judged(step) and grading.is_undecided(checks):
        right = await judged(agent, number, step, said(reply), likely=False)
        return {"answer": right, "format": checks["format"], "strict": right and checks["format"]}
    return checks


def _miss(step: Step, reply: Reply) -> FailedStep:
    target = step.call or step.target
    right_reply = step.samples[0] if step.samples else ""
    wanted = right_reply if target is None else grading.as_text(target)
    return FailedStep(step.input[-_SHOWN:], said(reply)[-_SHOWN:], wanted[:_SHOWN])


def _next_step(steps: Iterator[Step], reply: str) -> Step | None:
    try:
        return steps.send(reply) if isinstance(steps, Generator) else next(steps)
    except StopIteration:
        return None


class BranchAgents:
    """Independent branches, each with an agent of its own, and a merge that sees only their results.

    Steps before any branch are shared: every branch, and the merge, starts from that conversation.
    """

    def __init__(self) -> None:
        self._agents: dict[str, Conversation] = {}
        self._trunk: Conversation | None = None
        self._current: str | None = None

    def agent_for(self, step: Step, last: Conversation) -> Conversation:
        """Return the agent for a step, where `last` did the step before.

        A branch's result is its last reply, which is quoted as it stands.
        """
        if self._current is not None:
            self._agents[self._current] = last
        self._current = step.branch
        if step.branch is not None:
            self._trunk = trunk = self._trunk or last
            return self._agents.get(step.branch) or self._fresh(trunk, trunk.messages, merges=False)
        if self._trunk is None:
            return last
        results = {name: agent.messages[-1].content for name, agent in self._agents.items()}
        merging = self._fresh(last, self._trunk.messages + results_turns(results), merges=True)
        self._agents, self._trunk = {}, None
        return merging

    def _fresh(self, before: Conversation, messages: tuple[Message, ...], *, merges: bool) -> Conversation:
        agent = before.successor(messages, 0, exact=True)
        agent.unseen_branches, agent.merges = len(self._agents), merges
        return agent
