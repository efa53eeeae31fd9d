"""One handoff: the outgoing agent's context becomes the incoming agent's."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy

from msgspec.structs import replace

from handofftax.core import handoff
from handofftax.core.calls import GradedCall, Reply
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message, estimate_tokens
from handofftax.core.policy import Policy
from handofftax.tasks import grading
from handofftax.tasks.agent.conversation import Conversation
from handofftax.tasks.base import Episode, NoteForm, Step

Record = Callable[[GradedCall], None]

_SIMULATED_NOTE = ("The work so far, in brief.",) * 2


async def hand_off(
    agent: Conversation, episode: Episode, policy: Policy, steps_done: int, upcoming: Step, record: Record
) -> Conversation:
    """The next agent; or the same one, with its history, if its note cannot be used."""
    history = agent.messages[len(agent.opening) :]
    # A reply stays with its question, so the tail is rounded up to whole steps.
    cut = max(0, len(history) - policy.keep_recent - policy.keep_recent % 2)
    tail = history[cut:]
    if cut == 0:
        return agent

    if policy.handoff == "reset":
        return agent.successor(agent.opening + tail, 0)
    if policy.handoff == "mask":
        masked = (Message("user", handoff.MASK) if old.role == "user" else old for old in history[:cut])
        return agent.successor((*agent.opening, *masked, *tail), 0)
    if policy.handoff == "state":
        return agent.successor(agent.opening + state_turns(upcoming) + tail, 0, exact=True)

    form = episode.note_form(steps_done) if episode.note_form else NoteForm()
    questions = form.questions or (_usual_request(episode, policy, form),)
    replies = await _ask(agent, questions, policy, steps_done)
    # A reply to each of a task's own questions takes one line of the note.
    note = "\n".join(" ".join(reply.text.split()) if form.questions else reply.text for reply in replies)
    cut_off = any(map(agent.cut_off, questions, replies)) or any(r.finish == "refused" for r in replies)
    usable = handoff.is_usable(note, cut_off=cut_off)
    record(
        GradedCall(
            kind="note",
            step=steps_done,
            position=agent.steps,
            generation=agent.generation,
            chunk=agent.chunk,
            note_tokens=policy.note_tokens,
            load=replies[0].usage.prompt_tokens,
            output_tokens=sum(map(_visible_tokens, replies)),
            capped=not usable,
            answer=note,
            checks=form.grade(note) if usable and form.grade else {},
        )
    )
    if not usable:
        return agent
    start = (
        form.place(note) if form.place else agent.opening + handoff.note_turns(note, user_speaks_next=True)
    )
    return agent.successor(start + tail, policy.note_tokens)


def state_turns(step: Step) -> tuple[Message, ...]:
    """The explicit state before `step`, where a note would stand."""
    if step.state is None:
        raise BadInput("The policy hands on explicit state, but this task's steps have none.")
    return handoff.note_turns(step.state, user_speaks_next=True)


def _usual_request(episode: Episode, policy: Policy, form: NoteForm) -> Step:
    words = handoff.note_request(policy.note_tokens, carry=episode.note, prompt=policy.note_prompt)
    return Step(words, samples=form.samples or _SIMULATED_NOTE)


async def _ask(agent: Conversation, questions: tuple[Step, ...], policy: Policy, after: int) -> list[Reply]:
    writer = copy(agent)
    replies = []
    for sample, question in enumerate(questions):
        cap = max(handoff.note_cap(policy.note_tokens), agent.caller.max_output_tokens)
        request = writer.request(after, question, kind="note", sample=sample, cap=cap)
        tag = replace(
            writer.tag(grading.samples(question), {"sized": not question.prefix}),
            position=agent.steps,
            note_tokens=policy.note_tokens,
        )
        reply = await agent.caller.model(replace(request, model=policy.note_model, tag=tag))
        writer.add(request.messages[-1], reply, wrong=False)
        replies.append(reply)
    return replies


def _visible_tokens(reply: Reply) -> int:
    if reply.usage.reasoning_tokens is not None:
        return reply.usage.output_tokens - reply.usage.reasoning_tokens
    # A count far above the text's size holds reasoning that the server did not report apart.
    return min(reply.usage.output_tokens, 2 * estimate_tokens(reply.text))
