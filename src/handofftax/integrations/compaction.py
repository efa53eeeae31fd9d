"""The engine in production: it tells conversations apart, survives a failed note, and keeps count."""

import json
import logging
import threading
import warnings
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, Generic

from msgspec.structs import replace

from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput, require
from handofftax.core.handoff.engine import Engine, Preparing, Prompt, drive, drive_async
from handofftax.core.handoff.notes import NoteCall
from handofftax.core.handoff.splice import Memory
from handofftax.core.handoff.turns import M, MessageFormat, Turn, rough_tokens
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.integrations.policies import PolicySource, PolicyWarning, left_out, load_policy

logger = logging.getLogger("handofftax")

_MOST_MEMORIES = 10_000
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
                return error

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
                return error

        return self._noted(await drive_async(self._preparing(history, beside), attempt))

    def record(self, prompt: Prompt[M], usage: Usage) -> None:
        """The prompt was answered, and the server counted this."""
        with self._lock:
            self.loads.append(usage.prompt_tokens or prompt.memory.load(prompt.estimate))
            if not usage.prompt_tokens:
                return
            self.step_usage += usage
        prompt.memory = prompt.memory.counted(prompt.estimate, usage.prompt_tokens)
        self.remember(prompt.memory)

    def remember(self, memory: Memory) -> None:
        with self._lock:
            self._memories[memory.digest] = memory
            self._memories.move_to_end(memory.digest)
            if len(self._memories) > _MOST_MEMORIES:
                self._memories.popitem(last=False)

    def adopt(self, prompt: Prompt[M]) -> None:
        """Know the messages sent as a history too, for callers who keep them in place of their own."""
        digest = _digests([self._form.read(message) for message in prompt.messages])[-1]
        if digest != prompt.memory.digest:
            self.remember(replace(prompt.memory_of_messages, digest=digest))

    def _preparing(self, history: Sequence[M], beside: object) -> Preparing[M]:
        turns = [self._form.read(message) for message in history]
        digests = _digests(turns)
        with self._lock:
            known = next((self._memories[d] for d in reversed(digests) if d in self._memories), Memory())
        return self._engine.prepare(history, turns, replace(known, digest=digests[-1]), rough_tokens(beside))

    def _counted(self, call: NoteCall[M], reply: Reply) -> Reply:
        usage = reply.usage
        if not usage.prompt_tokens:
            asked = sum(self._form.read(message).tokens for message in call.messages)
            usage = Usage(asked, rough_tokens(reply.text))
        with self._lock:
            self.note_usage += usage
        return reply

    def _noted(self, prompt: Prompt[M]) -> Prompt[M]:
        self.remember(prompt.memory)
        with self._lock:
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


def _digests(turns: Sequence[Turn]) -> list[str]:
    """One for each beginning of the history, the empty one included."""
    running = blake2b(digest_size=16)
    digests = [running.hexdigest()]
    for turn in turns:
        running.update(turn.digest)
        digests.append(running.hexdigest())
    return digests


class Adapter(Generic[M]):
    """The part of a public adapter that is the same in every framework: its policy, and its report."""

    policy: Policy

    def _start(
        self,
        form: MessageFormat[M],
        policy: PolicySource,
        keep_first: int | None,
        note_models: Mapping[str, Any] | None,
    ) -> None:
        self._compaction = Compaction(form, policy, keep_first, note_models)
        self.policy = self._compaction.policy

    @property
    def loads(self) -> list[int]:
        """Prompt tokens of each step: the server's count, or an estimate where it gave none."""
        return list(self._compaction.loads)

    @property
    def handoffs(self) -> int:
        return self._compaction.handoffs

    def outcome(
        self, success: bool, *, score: float | None = None, cost_usd: float | None = None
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
        return {"success": bool(success), "loads": self.loads, "handoffs": self.handoffs, **given}

    def report(self, success: bool, *, score: float | None = None, cost_usd: float | None = None) -> None:
        """Print the line that `tune` reads. It must be the command's last."""
        line = json.dumps(self.outcome(success, score=score, cost_usd=cost_usd))
        print(f"\n{line}", flush=True)  # Streamed text may have left a line open.


def _counts(usage: Usage) -> dict[str, int]:
    written = {"cache_write_tokens": usage.cache_write_tokens} if usage.cache_write_tokens else {}
    return {
        "prompt_tokens": usage.prompt_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens or 0,
        **written,
    }
