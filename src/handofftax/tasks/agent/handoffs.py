"""The handoff engine while measuring: its notes are the study's calls, and each is graded."""

from collections.abc import Callable
from copy import copy
from functools import cached_property

from msgspec.structs import replace

from handofftax.core import handoff
from handofftax.core.calls import Finish, GradedCall, Reply, WindowReached
from handofftax.core.errors import BadInput
from handofftax.core.handoff.engine import Engine, drive_async
from handofftax.core.handoff.notes import TRUSTED, NoteCall, as_note
from handofftax.core.handoff.turns import OWN_MESSAGES, rough_tokens
from handofftax.core.messages import Message, estimate_tokens
from handofftax.core.policy import Policy
from handofftax.tasks import grading
from handofftax.tasks.agent.conversation import Conversation
from handofftax.tasks.agent.dependence import needs_no_earlier_fact
from handofftax.tasks.base import Episode, NoteForm, Step

Record = Callable[[GradedCall], None]

_SIMULATED_NOTE = ("The work so far, in brief.",) * 2


class Handoffs:
    """The handoffs of one run."""

    def __init__(self, episode: Episode, policy: Policy, record: Record) -> None:
        self._episode, self._policy, self._record = episode, policy, record
        self._engine = Engine(OWN_MESSAGES, policy, len(episode.examples), episode.note)
        self._beside = rough_tokens(
            [(tool.name, tool.description, tool.parameters) for tool in episode.tools]
        )

    async def before(self, step: Step, agent: Conversation, steps_done: int) -> Conversation:
        """Return the agent that takes `step`: a fresh one, or this one with its history."""
        policy, engine, memory = self._policy, self._engine, agent.memory
        forked_already = agent.caller.forked and agent.generation > 0
        if forked_already or not policy.hands_off or agent.steps < (policy.chunk or 0):
            return agent

        writer = _Writer(agent, self._episode, policy, step, steps_done, lambda: self._any_note_will_do)
        history = agent.prompt(step)
        turns = [OWN_MESSAGES.read(message) for message in history]
        prompt = await drive_async(engine.prepare(history, turns, memory, self._beside), writer)
        if writer.graded is not None:
            grade = None if prompt.note_failure else writer.form.grade
            checks = grade(writer.graded.answer) if grade else {}
            self._record(replace(writer.graded, capped=prompt.note_failure is not None, checks=checks))
        if prompt.tail is not None:
            messages, memory = tuple(prompt.messages), prompt.memory_of_messages
            if writer.form.place:
                note = writer.graded.answer if writer.graded else ""
                messages = writer.form.place(note) + messages[-prompt.tail :]
                memory = replace(memory, since=len(messages))
            kept = len(messages) - (len(history) - len(agent.messages))
            note_tokens = policy.note_tokens if policy.handoff == "note" else 0
            agent = agent.successor(messages[:kept], note_tokens, exact=policy.handoff == "state")
            prompt.memory = memory
        agent.memory, agent.estimate = prompt.memory, prompt.estimate
        return agent

    @cached_property
    def _any_note_will_do(self) -> bool:
        return needs_no_earlier_fact(self._episode)


def opening_of(episode: Episode) -> tuple[Message, ...]:
    """Return what every agent starts from."""
    return ((Message("system", episode.system),) if episode.system else ()) + episode.examples


def state_turns(step: Step) -> tuple[Message, ...]:
    """Return the explicit state before `step`, where a note would stand."""
    return handoff.note_turns(_state(step), user_speaks_next=True)


def _state(step: Step) -> str:
    if step.state is None:
        raise BadInput("The policy hands on explicit state, but this task's steps have none.")
    return step.state


class _Writer:
    """Answers the engine's calls for one note: from the model, or with the task's explicit state."""

    def __init__(
        self,
        agent: Conversation,
        episode: Episode,
        policy: Policy,
        step: Step,
        after: int,
        any_note_will_do: Callable[[], bool],
    ) -> None:
        self._agent, self._episode, self._policy = agent, episode, policy
        self._step, self._after = step, after
        self._any_note_will_do = any_note_will_do
        self._calls = 0
        self.form = NoteForm()
        self.graded: GradedCall | None = None
        """The last note, before the engine has judged it and the task has graded it."""

    async def __call__(self, call: NoteCall[Message]) -> Reply | Exception:
        agent = self._agent
        if self._policy.handoff == "state":
            if state := _state(self._step).strip():
                return Reply(text=state, flags=(TRUSTED,))
            # The engine takes an empty note for a failed one, but an empty state is still handed on.
            self.form = NoteForm(place=lambda _: opening_of(self._episode) + state_turns(self._step))
            return Reply(text="None.", flags=(TRUSTED,))
        if self._episode.note_form:
            self.form = self._episode.note_form(self._after)
        usual = Step(call.messages[-1].content, samples=self.form.samples or _SIMULATED_NOTE)
        questions = self.form.questions or (usual,)
        try:
            replies = await self._ask(questions, call)
        except WindowReached as error:
            return error
        # A reply to each of a task's own questions takes one line of the note.
        lines = (" ".join(reply.text.split()) if self.form.questions else reply.text for reply in replies)
        finish: Finish = "capped" if any(map(agent.cut_off, questions, replies)) else "stop"
        note = Reply(
            text="\n".join(lines),
            finish="refused" if any(reply.finish == "refused" for reply in replies) else finish,
            tool_calls=tuple(made for reply in replies for made in reply.tool_calls),
            flags=tuple(flag for reply in replies for flag in reply.flags),
            served_by=replies[0].served_by,
        )
        # A task that asks its own questions also reads the answers itself.
        if self.form.questions or agent.caller.independent or self._any_note_will_do():
            note = replace(note, flags=(*note.flags, TRUSTED))
        note = as_note(note)
        self.graded = GradedCall(
            kind="note",
            step=self._after,
            position=agent.steps,
            generation=agent.generation,
            chunk=agent.chunk,
            note_tokens=self._policy.note_tokens,
            load=replies[0].usage.prompt_tokens,
            output_tokens=sum(map(_visible_tokens, replies)),
            capped=False,
            answer=note.text,
            checks={},
        )
        return note

    async def _ask(self, questions: tuple[Step, ...], call: NoteCall[Message]) -> list[Reply]:
        writer = copy(self._agent)
        writer.messages, writer.tools = tuple(call.messages[:-1]), writer.tools if call.with_tools else ()
        cap = max(call.max_tokens, writer.caller.max_output_tokens)
        replies = []
        for question in questions:
            request = writer.request(self._after, question, kind="note", sample=self._calls, cap=cap)
            self._calls += 1
            tag = replace(
                writer.tag(grading.samples(question), {"sized": not question.prefix}),
                position=self._agent.steps,
                note_tokens=self._policy.note_tokens,
            )
            replies.append(
                await writer.caller.model(replace(request, model=self._policy.note_model, tag=tag))
            )
            writer.add(question, replies[-1], wrong=False)
        return replies


def _visible_tokens(reply: Reply) -> int:
    if reply.usage.reasoning_tokens is not None:
        return reply.usage.output_tokens - reply.usage.reasoning_tokens
    # A count far above the text's size holds reasoning that the server did not report apart.
    return min(reply.usage.output_tokens, 2 * estimate_tokens(reply.text))
