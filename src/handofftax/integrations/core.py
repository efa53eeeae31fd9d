"""When to hand off. Every adapter is this core, a dialect, and a way to call a model."""

from __future__ import annotations

import threading
import warnings
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Generic

from msgspec.structs import replace

from handofftax.core.errors import BadInput
from handofftax.integrations.notes import Note, NoteAsker, NoteCall, attempt, attempt_async
from handofftax.integrations.policies import PolicySource, PolicyWarning, left_out, load_policy
from handofftax.integrations.splice import (
    Cut,
    Memory,
    Shown,
    count_steps,
    find_cut,
    mask,
    opening_length,
    show,
    splice,
    to_mask,
)
from handofftax.integrations.tally import Reporting, Tally, Usage
from handofftax.integrations.turns import Dialect, M, Turn, rough_tokens

_MOST_MEMORIES = 10_000


@dataclass
class Call(Generic[M]):
    """A model call that is ready to send."""

    messages: list[M]
    memory: Memory
    estimate: int


class Core(Generic[M]):
    """Conversations are told apart by their messages, so one of these serves many at once."""

    def __init__(
        self,
        dialect: Dialect[M],
        policy: PolicySource,
        *,
        keep_first: int | None,
        note_models: Mapping[str, Any] | None,
    ) -> None:
        self.dialect = dialect
        self.policy = load_policy(policy)
        if keep_first is not None and (type(keep_first) is not int or keep_first < 0):
            raise BadInput(f"keep_first is a count of messages, not {keep_first!r}.")
        self.keep_first = keep_first
        self.tally = Tally()
        self._memories: OrderedDict[str, Memory] = OrderedDict()
        self._lock = threading.Lock()
        self._warned: set[str] = set()
        self._notes = NoteAsker(dialect, self.policy, note_models or {}, self.tally)
        if words := left_out(self.policy):
            self._warn("left_out", words)

    def prepare(self, history: Sequence[M], write: Callable[[NoteCall[M]], Note], beside: object) -> Call[M]:
        """`beside` is what the request holds beside its messages: instructions and tool definitions."""
        steps = self._prepare(history, rough_tokens(beside))
        try:
            request = next(steps)
            while True:
                request = steps.send(attempt(write, request))
        except StopIteration as done:
            call: Call[M] = done.value
            return call

    async def aprepare(
        self, history: Sequence[M], write: Callable[[NoteCall[M]], Awaitable[Note]], beside: object
    ) -> Call[M]:
        steps = self._prepare(history, rough_tokens(beside))
        try:
            request = next(steps)
            while True:
                request = steps.send(await attempt_async(write, request))
        except StopIteration as done:
            call: Call[M] = done.value
            return call

    def record(self, call: Call[M], usage: Usage | None) -> None:
        """The call was answered, and the server counted this."""
        if usage is None or usage.prompt_tokens <= 0:
            self.tally.loads.append(call.memory.load(call.estimate))
            return
        self.tally.add_step(usage)
        call.memory = call.memory.counted(call.estimate, usage.prompt_tokens)
        self.remember(call.memory)

    def remember(self, memory: Memory) -> None:
        with self._lock:
            self._memories[memory.digest] = memory
            self._memories.move_to_end(memory.digest)
            if len(self._memories) > _MOST_MEMORIES:
                self._memories.popitem(last=False)

    def adopt(self, call: Call[M]) -> None:
        """Know the messages sent as a history too, for callers who keep them in place of their own."""
        digest = _digests([self.dialect.read(message) for message in call.messages])[-1]
        if digest != call.memory.digest:
            memory = call.memory
            since = memory.since if memory.kept is None else len(memory.kept)
            self.remember(replace(memory, digest=digest, since=since, kept=None, masked=0))

    def _prepare(
        self, history: Sequence[M], beside: int
    ) -> Generator[NoteCall[M], Note | Exception, Call[M]]:
        turns = [self.dialect.read(message) for message in history]
        digests = _digests(turns)
        with self._lock:
            known = next((self._memories[d] for d in reversed(digests) if d in self._memories), Memory())
        memory = replace(known, digest=digests[-1])
        shown = show(history, turns, memory, self.dialect)
        steps = count_steps(turns[memory.since or opening_length(turns, self.keep_first) :])
        if cut := self._due(shown, memory, steps, beside):
            memory = yield from self._hand_off(shown, cut, memory, steps, len(history))
            shown = show(history, turns, memory, self.dialect)
        self.remember(memory)
        return Call([item.message for item in shown], memory, beside + _tokens(shown))

    def _due(self, shown: list[Shown[M]], memory: Memory, steps: int, beside: int) -> Cut | None:
        policy = self.policy
        load = memory.load(beside + _tokens(shown))
        if policy.chunk is not None:
            due = steps >= policy.chunk
        else:
            # Never on two calls running: a threshold with no room would double the bill.
            rested = steps >= 2 or not memory.since
            due = policy.compact_at_tokens is not None and load > policy.compact_at_tokens and rested
        if not due or steps < max(memory.retry_at, 1):
            return None
        cut = find_cut(
            [item.turn for item in shown], keep_recent=policy.keep_recent, keep_first=self.keep_first
        )
        places = to_mask(shown, cut, self.dialect) if policy.handoff == "mask" else cut.dropped
        dropped = [shown[place] for place in places]
        if policy.chunk is not None:
            return cut if dropped else None
        assert policy.compact_at_tokens is not None
        note = policy.note_tokens if policy.handoff == "note" else 0
        shed = memory.scale * _tokens(dropped) - note
        floor = round(load - shed - memory.scale * _tokens(shown[cut.pending :]))
        if floor < policy.compact_at_tokens:
            return cut if shed > 0 else None
        self._warn(
            "no_room",
            f"compact_at_tokens is {policy.compact_at_tokens:,}, but what a handoff keeps (instructions, "
            f"tools, task, note, recent messages) is about {floor:,} tokens. Handoffs wait until they "
            f"shed {policy.compact_at_tokens:,}. Raise the threshold.",
        )
        return cut if shed >= policy.compact_at_tokens else None

    def _hand_off(
        self, shown: list[Shown[M]], cut: Cut, memory: Memory, steps: int, length: int
    ) -> Generator[NoteCall[M], Note | Exception, Memory]:
        note = None
        if (
            self.policy.handoff == "note"
            and (note := (yield from self._notes.ask(shown[: cut.pending]))) is None
        ):
            self.tally.failed_notes += 1
            # Ask again after the next step, and then ever less often: each try pays for the whole prompt.
            wait = 2 ** min(max(memory.failures - 1, 0), 4)
            return replace(memory, failures=memory.failures + 1, retry_at=steps + wait)
        self.tally.handoffs += 1
        fresh = replace(memory, since=length, failures=0, retry_at=0)
        if self.policy.handoff == "mask":
            return mask(shown, cut, self.dialect, fresh)
        return replace(fresh, kept=splice(shown, cut, note))

    def _warn(self, kind: str, words: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(words, PolicyWarning, stacklevel=2)


class Adapter(Reporting, Generic[M]):
    """The part of a public adapter that is the same in every framework."""

    def _start(
        self,
        dialect: Dialect[M],
        policy: PolicySource,
        keep_first: int | None,
        note_models: Mapping[str, Any] | None,
    ) -> None:
        self._core = Core(dialect, policy, keep_first=keep_first, note_models=note_models)
        self._tally = self._core.tally
        self.policy = self._core.policy


def _digests(turns: Sequence[Turn]) -> list[str]:
    """One for each beginning of the history, the empty one included."""
    running = blake2b(digest_size=16)
    digests = [running.hexdigest()]
    for turn in turns:
        running.update(turn.digest)
        digests.append(running.hexdigest())
    return digests


def _tokens(shown: Sequence[Shown[M]]) -> int:
    return sum(item.turn.tokens for item in shown)
