"""The engine in production: it tells conversations apart, survives a failed note, and keeps count."""

import json
import logging
import threading
import warnings
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic

import msgspec
from msgspec.structs import replace

from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput, require
from handofftax.core.handoff.cut import count_steps
from handofftax.core.handoff.engine import Engine, Preparing, Prompt, drive, drive_async
from handofftax.core.handoff.notes import NoteCall, as_note
from handofftax.core.handoff.splice import Memory, Stem
from handofftax.core.handoff.turns import M, MessageFormat, rough_tokens
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.core.wire.content import MALFORMED, WINDOW_FULL
from handofftax.core.wire.errors import raised_as, says_cap_used, says_malformed
from handofftax.integrations import overflow
from handofftax.integrations.policies import PolicySource, PolicyWarning, left_out, load_policy
from handofftax.integrations.reading import Fields, Reader, fields_of

logger = logging.getLogger("handofftax")

METADATA_KEY = "handofftax"
"""Under it, a reply carries its conversation's memory into whatever stores the framework's messages."""

_MOST_MEMORIES = 20_000
"""Up to two for each call."""
_MOST_LOADS = 100_000


def writers_of(note_models: Mapping[str, Any] | None) -> Mapping[str, Any]:
    require(isinstance(note_models, Mapping | None), "note_models", "a dict of models by name", note_models)
    return note_models or {}


class Compaction(Generic[M]):
    """Conversations are told apart by their messages, so one of these serves many at once."""

    def __init__(
        self,
        form: MessageFormat[M],
        policy: PolicySource,
        keep_first: int | None,
        note_models: Mapping[str, Any] | None,
        fields: Fields[M],
    ) -> None:
        self.policy = policy = load_policy(policy)
        is_count = keep_first is None or (type(keep_first) is int and keep_first >= 0)
        require(is_count, "keep_first", "a count of messages", keep_first)
        writers = writers_of(note_models)
        writer = policy.note_model if policy.handoff == "note" else None
        if writer is not None and writer not in writers:
            raise BadInput(
                f"The policy's notes are written by {writer!r}: pass note_models={{{writer!r}: ...}}."
            )
        self._note_model = writers[writer] if writer else None
        self._form, self._engine = form, Engine(form, policy, keep_first)
        self._memories: OrderedDict[str, Memory] = OrderedDict()
        self._reader = Reader(form, fields)
        self._superseded: set[str] = set()
        self.last_load = 0
        self._lock = threading.Lock()
        self._warned_of_room = False
        self.loads: deque[int] = deque(maxlen=_MOST_LOADS)
        self.handoffs = self.failed_notes = 0
        self.step_usage = self.note_usage = Usage()
        if words := left_out(policy):
            warnings.warn(words, PolicyWarning, stacklevel=2)

    def prepare(
        self, history: Sequence[M], write: Callable[[NoteCall[M]], Reply], beside: object
    ) -> Prompt[M]:
        """`beside` is what the request holds beside its messages: instructions and tool definitions."""

        def attempt(call: NoteCall[M]) -> Reply | Exception:
            try:
                return self._counted(call, write(call._replace(model=self._note_model)))
            except BadInput:
                raise
            except Exception as error:
                return self._failed(call, error)

        return self._noted(drive(self._preparing(history, beside), attempt))

    async def aprepare(
        self, history: Sequence[M], write: Callable[[NoteCall[M]], Awaitable[Reply]], beside: object
    ) -> Prompt[M]:
        async def attempt(call: NoteCall[M]) -> Reply | Exception:
            try:
                return self._counted(call, await write(call._replace(model=self._note_model)))
            except BadInput:
                raise
            except Exception as error:
                return self._failed(call, error)

        return self._noted(await drive_async(self._preparing(history, beside), attempt))

    def record(self, prompt: Prompt[M], usage: Usage, billed: Usage | None = None) -> None:
        """`usage` is the server's count of this prompt. If it ran tools of its own, it `billed` more."""
        with self._lock:
            self.loads.append(usage.prompt_tokens or prompt.memory.load(prompt.estimate))
            if (billed := billed or usage).prompt_tokens:
                self.step_usage += billed
        if not usage.prompt_tokens:
            return
        prompt.memory = prompt.memory.counted(prompt.estimate, usage.prompt_tokens)
        self._remember_call(prompt)

    def _remember_call(self, prompt: Prompt[M]) -> None:
        if prompt.stem:
            self.remember(prompt.stem.memory(prompt.memory))
            with self._lock:
                self._superseded.add(prompt.stem.digest)
        self.remember(prompt.memory)

    def remember(self, memory: Memory) -> None:
        with self._lock:
            self._memories[memory.digest] = memory
            self._memories.move_to_end(memory.digest)
            if len(self._memories) > _MOST_MEMORIES:
                self._superseded.discard(self._memories.popitem(last=False)[0])

    def adopt(self, prompt: Prompt[M], digest: str) -> Memory:
        """Know the messages sent as a history too, for callers who keep them in place of their own."""
        if digest == prompt.memory.digest:
            return prompt.memory
        self.remember(memory := replace(prompt.memory_of_messages, digest=digest))
        return memory

    def latest_memories(self) -> list[Memory]:
        """One for each conversation that has handed off."""
        with self._lock:
            return [m for digest, m in self._memories.items() if m.alters and digest not in self._superseded]

    def resume(self, carried: Iterable[object]) -> None:
        """From what a history's messages have under `METADATA_KEY`, the newest first."""
        if isinstance(stored := next(filter(None, carried), None), str):
            with suppress(msgspec.DecodeError):  # Without it, the history is summarised afresh.
                self.remember(msgspec.json.decode(stored, type=Memory))

    def _preparing(self, history: Sequence[M], beside: object) -> Preparing[M]:
        reading = self._reader.take(history)
        turns, digests = reading.turns, reading.digests
        with self._lock:
            length = next((n for n in range(len(turns), -1, -1) if digests[n] in self._memories), 0)
            known = self._memories.get(digests[length], Memory())
            if 0 < length < len(turns):
                self._superseded.add(known.digest)
        if known.failures and not any(turn.role == "assistant" for turn in turns[length:]):
            # The history that was kept got no reply, so waiting for more steps could mean for ever.
            known = replace(known, failures=0, retry_at=0)
        memory = replace(known, digest=digests[-1])
        # A history that holds a note is the list that was sent, so its thinking is in order.
        missed = count_steps(turns[length:]) > 1 and not any(turn.is_note for turn in turns)
        prompt = yield from self._engine.prepare(
            history, turns, memory, rough_tokens(beside), reading.rewrites, missed_steps=missed
        )
        stem = next((n for n in range(len(turns), 0, -1) if turns[n - 1].role in ("assistant", "tool")), 0)
        if 0 < stem < len(turns):
            prompt.stem = Stem(digests[stem], stem, turns[stem - 1].role == "tool")
        self._reader.keep(reading)
        return prompt

    def _failed(self, call: NoteCall[M], error: Exception) -> Reply | Exception:
        """Servers and frameworks raise some of the model's own failures, from which the engine learns."""
        if raised_as(says_cap_used, error):
            return self._counted(call, Reply(text="", usage=Usage(0, call.max_tokens), finish="capped"))
        if raised_as(says_malformed, error):
            return self._counted(call, Reply(text="", flags=(MALFORMED,)))
        return error

    def _counted(self, call: NoteCall[M], reply: Reply) -> Reply | Exception:
        usage = reply.usage
        if not usage.prompt_tokens:
            asked = sum(self._form.read(message).tokens for message in call.messages)
            usage = Usage(asked, usage.output_tokens or rough_tokens(reply.text))
        with self._lock:
            self.note_usage += usage
        if WINDOW_FULL in reply.flags:
            return OverflowError("The context window was exceeded.")
        return as_note(reply)

    def _noted(self, prompt: Prompt[M]) -> Prompt[M]:
        self._remember_call(prompt)
        with self._lock:
            self.last_load = prompt.memory.load(prompt.estimate)
            self.handoffs += prompt.tail is not None
            self.failed_notes += prompt.note_failure is not None
        if prompt.note_failure:
            logger.warning("A handoff note failed (%s). The history is kept.", prompt.note_failure)
        if prompt.no_room is not None and not self._warned_of_room:
            self._warned_of_room = True
            threshold = self.policy.compact_at_tokens
            warnings.warn(
                f"compact_at_tokens is {threshold:,}, but what a handoff keeps (instructions, tools, task, "
                f"note, recent messages) is about {prompt.no_room:,} tokens. Handoffs wait until they "
                f"shed {threshold:,}. Raise the threshold.",
                PolicyWarning,
                stacklevel=2,
            )
        return prompt


def to_carry(prompt: Prompt[Any]) -> str:
    """What its reply is to have under `METADATA_KEY`."""
    return msgspec.json.encode(prompt.memory).decode()


class Adapter(Generic[M]):
    """The part of a public adapter that is the same in every framework: its policy, and its report."""

    policy: Policy

    def _start(
        self,
        form: MessageFormat[M],
        policy: PolicySource,
        keep_first: int | None,
        note_models: Mapping[str, Any] | None,
        fields: Fields[M] = fields_of,
    ) -> None:
        self._compaction = Compaction(form, policy, keep_first, note_models, fields)
        self.policy = self._compaction.policy
        overflow.watch(self._failure)

    def _failure(self) -> dict[str, Any]:
        refused = [self._compaction.last_load] if self._compaction.last_load else []
        return self.outcome(False) | {"loads": self.loads or refused}

    def save_notes(self) -> str:
        """JSON text from which `restore_notes` carries on in another process, with no note bought again."""
        return msgspec.json.encode(self._to_save()).decode()

    def _to_save(self) -> list[Memory]:
        return self._compaction.latest_memories()

    def restore_notes(self, saved: str) -> None:
        """Take up what `save_notes` gave. A note applies only to the history that it was written for."""
        require(isinstance(saved, str | bytes), "saved", "the text that save_notes() gave", saved)
        try:
            memories = msgspec.json.decode(saved, type=list[Memory])
        except msgspec.DecodeError as error:
            raise BadInput(f"This is not what save_notes() gave: {error}.") from None
        for memory in memories:
            self._compaction.remember(memory)

    @property
    def loads(self) -> list[int]:
        """Prompt tokens of each step: the server's count, or an estimate where it gave none."""
        return list(self._compaction.loads)

    @property
    def handoffs(self) -> int:
        return self._compaction.handoffs

    def outcome(
        self, success: bool | None = None, *, score: float | None = None, cost_usd: float | None = None
    ) -> dict[str, Any]:
        """What a Python function returns to `tune`."""
        steps, notes = self._compaction.step_usage, self._compaction.note_usage
        optional = {
            "failed_notes": self._compaction.failed_notes or None,
            "usage": _counts(steps + notes) if steps.prompt_tokens else None,
            "note_usage": _counts(notes) if steps.prompt_tokens and self.policy.note_model else None,
            "score": score,
            "cost_usd": cost_usd,
        }
        given = {key: value for key, value in optional.items() if value is not None}
        ended = {} if success is None and score is not None else {"success": bool(success)}
        return {**ended, "loads": self.loads, "handoffs": self.handoffs, **given}

    def report(
        self, success: bool | None = None, *, score: float | None = None, cost_usd: float | None = None
    ) -> None:
        """Print the line that `tune` reads. It must be the command's last."""
        line = json.dumps(self.outcome(success, score=score, cost_usd=cost_usd))
        print(f"\n{line}", flush=True)  # Streamed text may have left a line open.


def _counts(usage: Usage) -> dict[str, int]:
    names = ("cache_write_tokens", "cache_write_1h_tokens")
    written = {name: count for name in names if (count := getattr(usage, name))}
    return {
        "prompt_tokens": usage.prompt_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens or 0,
        **written,
    }
