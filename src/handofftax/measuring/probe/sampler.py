"""Run episodes under a setting, stopping at some steps to ask them again."""

import dataclasses
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from random import Random

from handofftax.advice.probes import NoteCosts, ProbeContext
from handofftax.core.calls import Checks, GradedCall, Reply, WindowReached
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.core.policy import Assignment, Policy
from handofftax.measuring.probe.estimate import Problem
from handofftax.study.runner import Run
from handofftax.study.session import Session
from handofftax.tasks.agent.chain import checks_of, run_chain
from handofftax.tasks.agent.conversation import Caller, Conversation
from handofftax.tasks.base import Episode, Step
from handofftax.tasks.grading import is_undecided


@dataclass(frozen=True)
class StepSnapshot:
    """A step, as its agent stood before it, and the reply that the run goes on from."""

    agent: Conversation
    number: int
    step: Step
    reply: Reply
    check: str

    async def passed(self, reply: Reply) -> bool | None:
        """Return whether the reply is right, or None if the grader cannot tell."""
        return (await checks_of(self.agent, self.number, self.step, reply)).get(self.check)


Ask = Callable[[StepSnapshot], Awaitable[Problem]]


@dataclass
class StepSampler:
    """Collects a probe's problems.

    Replies are stored and problems are not, so running again replays them under any check.
    """

    session: Session
    setting: ProbeContext
    wanted: int
    problems: list[Problem] = field(default_factory=list)
    budget_reached: bool = False
    met_window: int = 0
    _check: str | None = None
    _scored: list[int] = field(default_factory=lambda: [0, 0])
    _notes: list[tuple[int, int, bool]] = field(default_factory=list)

    @property
    def check(self) -> str:
        return self.session.setup.check or self._check or "answer"

    @property
    def scored_share(self) -> float:
        return self._scored[True] / max(1, sum(self._scored))

    @property
    def notes(self) -> NoteCosts:
        prompt, output, failure = (
            sum(column) / len(column) for column in zip(*self._notes or [(0, 0, False)], strict=True)
        )
        return NoteCosts(prompt_tokens=prompt, output_tokens=output, failure=failure)

    def caller(self, index: int, policy: Policy) -> Caller:
        run = Run.of(
            Assignment(episode=index, depth=self.setting.steps, policy=policy), self.session.setup.task
        )
        return self.session.executor.caller(run, self.session.model)

    def passed(self, checks: Checks) -> bool | None:
        """Return whether a step passed, or None if it is not scored. One that cannot be told did not pass.

        With no check named, the grader's first is used.
        """
        self._check = self._check or next(iter(checks), None)
        if checks and self.check not in checks:
            raise BadInput(f"This task has no check {self.check!r}. It has: {', '.join(checks)}.")
        return bool(checks[self.check]) if is_undecided(checks) else checks.get(self.check)

    def add(self, problem: Problem) -> None:
        self.problems.append(problem)
        self.session.advance()

    async def each_episode(
        self, episodes: Iterable[int], visit: Callable[[int], Awaitable[None]], yields: int
    ) -> None:
        """Visit as many episodes as should give the problems wanted, at `yields` problems each."""

        def until_spent() -> Iterator[int]:
            for _, index in zip(range(math.ceil(self.wanted / yields)), episodes, strict=False):
                if self.budget_reached:
                    return
                yield index

        async def guarded(index: int) -> None:
            try:
                await visit(index)
            except WindowReached:
                self.met_window += 1
            except BudgetSpent:
                self.budget_reached = True

        self.session.steps_expected = self.wanted
        await self.session.for_each(until_spent(), guarded)
        self.session.study.commit()
        self.problems.sort(key=lambda problem: problem.episode)

    async def ask_again(self, episodes: Iterable[int], ask: Ask, *, one_in: int) -> None:
        """Run episodes, and call `ask` at one step in `one_in`, drawn by lot."""
        task, setting = self.session.setup.task, self.setting
        count = steps_asked(setting, one_in)

        async def visit(index: int) -> None:
            lot = Random(f"probe/{self.session.configuration.recipe.seed}/{index}")
            episode = task.episode(index, setting.steps)
            length = task.steps_in(index, setting.steps)
            chosen = set(lot.sample(range(1, length + 1), math.ceil(count * length / setting.steps)))
            if setting.steps == 1 and setting.policy.handoff == "state":
                episode = _anywhere(episode, lot, task.steps_in(index, task.depth))

            async def decider(agent: Conversation, _: Policy, number: int, step: Step) -> Reply:
                reply = await agent.ask(step, agent.request(number, step))
                scored = self.passed(await checks_of(agent, number, step, reply)) is not None
                self._scored[scored] += 1
                if scored and number in chosen:
                    self.add(await ask(StepSnapshot(agent, number, step, reply, self.check)))
                return reply

            # A step's other calls are compared with its first, so none may be asked in another context.
            caller = dataclasses.replace(self.caller(index, setting.policy), skips_oversize=False)
            await run_chain(episode, setting.policy, max(chosen), caller, self._record, decider)

        await self.each_episode(episodes, visit, count)

    def _record(self, call: GradedCall) -> None:
        self.session.grading_check.see(call)
        if call.kind == "note":
            self._notes.append((call.load, call.output_tokens, call.checks.get(self.check) is False))


def steps_asked(setting: ProbeContext, one_in: int) -> int:
    """Return how many steps of an episode are asked.

    Steps that stand alone cost nothing to reach, so all are asked.
    """
    stand_alone = setting.policy.chunk == 1 and setting.policy.handoff == "reset"
    return setting.steps if stand_alone else math.ceil(setting.steps / one_in)


def _anywhere(episode: Episode, lot: Random, length: int) -> Episode:
    if episode.step_at is None:
        return episode
    return dataclasses.replace(episode, steps=[episode.step_at(lot.randint(1, length))])
