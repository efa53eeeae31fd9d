"""The one engine: trigger, cut, note, splice. Measuring and every adapter drive it, and it calls nothing."""

from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeAlias

from msgspec.structs import replace

from handofftax.core.calls import Reply
from handofftax.core.handoff import splice, trigger
from handofftax.core.handoff.cut import Cut, count_steps, find_cut, fit_instructions, opening_length
from handofftax.core.handoff.notes import NoteAsker, NoteCall, NoteFailed, NothingCarried
from handofftax.core.handoff.splice import History, Memory, Rewrites, SettledHistory, ShownMessages
from handofftax.core.handoff.turns import M, MessageFormat, Turn
from handofftax.core.policy import Policy

ENGINE_VERSION = 2
"""Rises whenever the same policy and conversation would lead to other requests. Studies record it."""

_MOST_KEPT = 0.75
"""The share of the threshold that a handoff may keep before later system messages no longer fit."""
_LEAST_FOR_INSTRUCTIONS, _INSTRUCTIONS_WITHOUT_THRESHOLD = 1200, 20_000


@dataclass
class Prompt(Generic[M]):
    """The messages to send now, and what happened while they were prepared."""

    messages: list[M]
    turns: list[Turn]
    memory: Memory
    estimate: int
    tail: int | None = None
    """After a handoff, how many of the last messages it kept as they stood. None if there was none."""
    note_failure: str | None = None
    no_room: int | None = None
    """The tokens that a handoff keeps, where those alone reach the threshold."""
    stem: SettledHistory | None = None
    note: str | None = None
    """The note of the handoff that has just been made."""
    losses: list[str] = field(default_factory=list)
    """A sentence for each kind of content that this handoff had to clip or drop."""
    step: int = 1
    """The number of the step within its conversation, from 1. It seeds the lot that breaks a tied vote."""

    @property
    def memory_of_messages(self) -> Memory:
        """The memory to use if the caller carries on from `messages` in place of the whole history."""
        memory = self.memory
        since = memory.since if memory.kept is None else len(memory.kept)
        return replace(memory, since=since, kept=None, masked=0, unsigned=0)


Preparing: TypeAlias = Generator[NoteCall[M], Reply | Exception, Prompt[M]]
"""Yields the note calls to make, so that one piece of logic serves sync and async callers."""


class Engine(Generic[M]):
    def __init__(
        self, form: MessageFormat[M], policy: Policy, keep_first: int | None, carry: str | None = None
    ) -> None:
        """Create an engine for one policy. `carry` says what a note must hold."""
        self._form, self._policy, self._keep_first = form, policy, keep_first
        self._notes = NoteAsker(form, policy, carry)
        self._takes_note = policy.handoff in ("note", "state")

    def prepare(
        self,
        messages: Sequence[M],
        turns: Sequence[Turn],
        memory: Memory,
        beside: int,
        rewrites: Rewrites[M] | None = None,
        *,
        missed_steps: bool = False,
    ) -> Preparing[M]:
        """Prepare the next prompt, handing off if that is due.

        `beside` is the size of what a request holds beside its messages: instructions and tools. With
        `missed_steps`, another process has taken steps since `memory`, and may have handed off.
        """
        history = History(messages, turns, self._form, rewrites or Rewrites())
        steps = count_steps(turns[memory.since or opening_length(turns, self._keep_first) :])
        prompt = yield from self._prepare(history, memory, beside, steps)
        if not missed_steps or prompt.tail is not None:
            return prompt
        if not trigger.may_have_been_due(self._policy, load=memory.load(prompt.estimate), steps=steps):
            return prompt
        memory = replace(prompt.memory, unsigned=len(messages))
        plain = _prompt(history.show(memory), memory, beside)
        plain.note_failure, plain.no_room = prompt.note_failure, prompt.no_room
        return prompt if plain.messages == prompt.messages else plain

    def _prepare(self, history: History[M], memory: Memory, beside: int, steps: int) -> Preparing[M]:
        shown = history.show(memory)
        prompt = _prompt(shown, memory, beside)
        if (found := self._cut(history, shown, prompt, steps)) is None:
            return prompt
        cut, places, losses = found
        try:
            overdue = trigger.is_overdue(self._policy, load=memory.load(prompt.estimate), steps=steps)
            untried = overdue and memory.anchor is None and not memory.failures
            note = None
            if self._takes_note:
                note, clipped = yield from self._notes.ask(shown, cut, untried, memory.asks_closely)
                if clipped:
                    losses.append(
                        f"The history did not fit the note's call, so {clipped} long "
                        f"{'message was' if clipped == 1 else 'messages were'} clipped for it."
                    )
        except NoteFailed as failure:
            failures = memory.failures + 1
            prompt.memory = replace(
                memory,
                failures=failures,
                retry_at=steps + trigger.steps_to_wait(failures),
                asks_closely=memory.asks_closely or isinstance(failure, NothingCarried),
            )
            prompt.note_failure = str(failure)
            return prompt
        since = len(history.messages)
        memory = replace(memory, since=since, failures=0, retry_at=0, opening=cut.opening, unsigned=0)
        if self._policy.handoff == "mask":
            memory = splice.mask(shown, cut, places, memory)
        else:
            memory = replace(memory, kept=splice.splice(shown, cut, note))
        fresh = _prompt(history.show(memory), memory, beside)
        fresh.tail, fresh.no_room = len(shown.turns) - cut.tail, prompt.no_room
        fresh.note, fresh.losses = note, losses
        return fresh

    def _cut(
        self, history: History[M], shown: ShownMessages[M], prompt: Prompt[M], steps: int
    ) -> tuple[Cut, list[int], list[str]] | None:
        """Return where to hand off, what that sheds and what it loses, if now is the time."""
        policy, memory = self._policy, prompt.memory
        load = memory.load(prompt.estimate)
        due = trigger.is_due(policy, load=load, steps=steps, handed_off=memory.since > 0)
        if not due or steps < memory.retry_at:
            return None
        turns = shown.turns
        cut = find_cut(
            turns, keep_recent=policy.keep_recent, keep_first=self._keep_first, opening=memory.opening
        )
        allowance = policy.note_tokens if policy.handoff == "note" else 0

        def shedding(cut: Cut) -> tuple[list[int], float, float]:
            masks = policy.handoff == "mask"
            places = splice.to_mask(history, shown, cut, memory.masked) if masks else cut.dropped
            shed = memory.scale * sum(turns[place].tokens for place in places) - allowance
            return (
                places,
                shed,
                load - shed - memory.scale * sum(turn.tokens for turn in turns[cut.pending :]),
            )

        places, shed, kept = shedding(cut)
        losses = []
        if size := sum(turns[at].tokens for at in cut.pinned[cut.opening :] if turns[at].role == "system"):
            room: float = _INSTRUCTIONS_WITHOUT_THRESHOLD
            if policy.compact_at_tokens is not None:
                spare = (_MOST_KEPT * policy.compact_at_tokens - kept) / memory.scale
                room = max(size + spare, min(_LEAST_FOR_INSTRUCTIONS, policy.compact_at_tokens / 4))
            cut, dropped = fit_instructions(turns, cut, room)
            if dropped:
                places, shed, kept = shedding(cut)
                losses.append(
                    f"The system messages after the task did not fit in {round(room):,} tokens, so "
                    f"{dropped} of them {'was' if dropped == 1 else 'were'} dropped."
                )
        if policy.chunk is not None or policy.compact_at_tokens is None:
            return (cut, places, losses) if places else None
        if not trigger.has_room(policy.compact_at_tokens, kept=kept):
            prompt.no_room = round(kept)
        worthwhile = trigger.sheds_enough(policy.compact_at_tokens, kept=kept, shed=shed)
        return (cut, places, losses) if worthwhile else None


def drive(preparing: Preparing[M], write: Callable[[NoteCall[M]], Reply | Exception]) -> Prompt[M]:
    try:
        call = next(preparing)
        while True:
            call = preparing.send(write(call))
    except StopIteration as done:
        prompt: Prompt[M] = done.value
        return prompt


async def drive_async(
    preparing: Preparing[M], write: Callable[[NoteCall[M]], Awaitable[Reply | Exception]]
) -> Prompt[M]:
    try:
        call = next(preparing)
        while True:
            call = preparing.send(await write(call))
    except StopIteration as done:
        prompt: Prompt[M] = done.value
        return prompt


def _prompt(shown: ShownMessages[M], memory: Memory, beside: int) -> Prompt[M]:
    return Prompt(shown.messages, shown.turns, memory, beside + sum([turn.tokens for turn in shown.turns]))
