"""The engine in production: it survives a failed note, logs what a handoff loses, and keeps count."""

import json
import logging
import sys
import threading
import warnings
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol

import msgspec
from msgspec.structs import replace

from handofftax.core.branches import results_turns
from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput, require
from handofftax.core.handoff.cut import count_steps
from handofftax.core.handoff.engine import Engine, Preparing, Prompt, drive, drive_async
from handofftax.core.handoff.notes import NoteCall, as_note
from handofftax.core.handoff.splice import Memory
from handofftax.core.handoff.substance import seems_cut_off
from handofftax.core.handoff.turns import M, MessageFormat, rough_tokens
from handofftax.core.messages import Message
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.core.votes import together
from handofftax.core.wire.content import MALFORMED, WINDOW_FULL
from handofftax.core.wire.errors import raised_as, says_cap_used, says_malformed
from handofftax.integrations import overflow
from handofftax.integrations.memories import Memories, RequestContext, borrowed_terms
from handofftax.integrations.plain import NO_FINISH_REASON
from handofftax.integrations.policies import (
    COMPACTING,
    DECIDING,
    PolicySource,
    PolicyWarning,
    decides,
    load_policy,
    require_adaptable,
)
from handofftax.integrations.reading import Fields, Reader, fields_of

logger = logging.getLogger("handofftax")

METADATA_KEY = "handofftax"
"""The key under which a reply carries its conversation's memory into the framework's store."""

_MOST_LOADS = 100_000


class AgentFormat(MessageFormat[M], Protocol[M]):
    """A family of messages that can also be quoted to another agent."""

    def as_messages(self, messages: Sequence[M], /) -> Sequence[Message]: ...


def writers_of(note_models: Mapping[str, Any] | None) -> Mapping[str, Any]:
    require(isinstance(note_models, Mapping | None), "note_models", "a dict of models by name", note_models)
    return note_models or {}


class Compaction(Generic[M]):
    """One of these serves many conversations at once, and `Memories` keeps them apart."""

    def __init__(
        self,
        form: AgentFormat[M],
        policy: PolicySource,
        keep_first: int | None,
        note_models: Mapping[str, Any] | None,
        fields: Fields[M],
    ) -> None:
        self.policy = policy = load_policy(policy)
        self.decides = decides(policy)
        is_count = keep_first is None or (type(keep_first) is int and keep_first >= 0)
        require(is_count, "keep_first", "a count of messages", keep_first)
        writers = writers_of(note_models)
        writer = policy.note_model if policy.handoff == "note" else None
        if writer is not None and writer not in writers:
            raise BadInput(
                f"The policy's notes are written by {writer!r}: pass note_models={{{writer!r}: ...}}."
            )
        self._note_model = writers[writer] if writer else None
        self.form, self._engine = form, Engine(form, policy, keep_first)
        self.memories = Memories(holds_notes=policy.handoff == "note")
        self._reader = Reader(form, fields)
        self.last_load = 0
        self._lock = threading.Lock()
        self._warned_of_room = False
        self.loads: deque[int] = deque(maxlen=_MOST_LOADS)
        self.handoffs = self.failed_notes = 0
        self.step_usage = self.note_usage = Usage()
        require_adaptable(policy)

    def prepare(
        self, history: Sequence[M], write: Callable[[NoteCall[M]], Reply], context: RequestContext
    ) -> Prompt[M]:
        def attempt(call: NoteCall[M]) -> Reply | Exception:
            handled = sys.exception()
            try:
                return self._counted(call, write(call._replace(model=self._note_model)))
            except BadInput:
                raise
            except Exception as error:
                return self._failed(call, _detached(error, handled))

        return self._noted(drive(self._preparing(history, context), attempt))

    async def aprepare(
        self, history: Sequence[M], write: Callable[[NoteCall[M]], Awaitable[Reply]], context: RequestContext
    ) -> Prompt[M]:
        async def attempt(call: NoteCall[M]) -> Reply | Exception:
            handled = sys.exception()
            try:
                return self._counted(call, await write(call._replace(model=self._note_model)))
            except BadInput:
                raise
            except Exception as error:
                return self._failed(call, _detached(error, handled))

        return self._noted(await drive_async(self._preparing(history, context), attempt))

    def record(self, prompt: Prompt[M], usage: Usage, billed: Usage | None = None) -> None:
        """Record a step.

        `usage` is the server's count of this prompt. If it ran tools of its own, it `billed` more.
        """
        with self._lock:
            self.loads.append(usage.prompt_tokens or prompt.memory.load(prompt.estimate))
            if (billed := billed or usage).prompt_tokens:
                self.step_usage += billed
        if not usage.prompt_tokens:
            return
        prompt.memory = prompt.memory.counted(prompt.estimate, usage.prompt_tokens)
        self.memories.remember(prompt)

    def bill(self, usage: Usage) -> None:
        """Count one of the calls that a vote, a race or a verifier takes."""
        with self._lock:
            if usage.prompt_tokens:
                self.step_usage += usage

    def _preparing(self, history: Sequence[M], context: RequestContext) -> Preparing[M]:
        reading = self._reader.take(history)
        turns = reading.turns
        memory, length, stem = self.memories.recall(reading, context)
        if memory.failures and not any(turn.role == "assistant" for turn in turns[length:]):
            # The history that was kept got no reply, so waiting for more steps could mean for ever.
            memory = replace(memory, failures=0, retry_at=0)
        # A history that holds a note is the list that was sent, so its thinking is in order.
        missed = count_steps(turns[length:]) > 1 and not any(turn.is_note for turn in turns)
        prompt = yield from self._engine.prepare(
            history, turns, memory, rough_tokens(context.instructions), reading.rewrites, missed_steps=missed
        )
        prompt.stem = stem
        if self.decides:
            prompt.step = count_steps(turns) + 1
        if prompt.note is not None:
            prompt.memory = replace(
                prompt.memory, borrowed=borrowed_terms(prompt.note, turns, memory.since, context)
            )
        self._reader.keep(reading)
        return prompt

    def _failed(self, call: NoteCall[M], error: Exception) -> Reply | Exception:
        """Return the reply that an error stands for, or else the error.

        Servers and frameworks raise some of the model's own failures, from which the engine learns.
        """
        if raised_as(says_cap_used, error):
            return self._counted(call, Reply(text="", usage=Usage(0, call.max_tokens), finish="capped"))
        if raised_as(says_malformed, error):
            return self._counted(call, Reply(text="", flags=(MALFORMED,)))
        return error

    def _counted(self, call: NoteCall[M], reply: Reply) -> Reply | Exception:
        usage = reply.usage
        if not usage.prompt_tokens:
            asked = sum(self.form.read(message).tokens for message in call.messages)
            usage = Usage(asked, usage.output_tokens or rough_tokens(reply.text))
        with self._lock:
            self.note_usage += usage
        if WINDOW_FULL in reply.flags:
            return OverflowError("The context window was exceeded.")
        if NO_FINISH_REASON in reply.flags and seems_cut_off(reply.text, call.max_tokens):
            reply = replace(reply, finish="capped")
        return as_note(reply)

    def _noted(self, prompt: Prompt[M]) -> Prompt[M]:
        self.memories.remember(prompt)
        with self._lock:
            self.last_load = prompt.memory.load(prompt.estimate)
            self.handoffs += prompt.tail is not None
            self.failed_notes += prompt.note_failure is not None
        if prompt.note_failure:
            logger.warning("A handoff note failed (%s). The history is kept.", prompt.note_failure)
        for loss in prompt.losses:
            logger.warning("%s", loss)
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


def _detached(error: Exception, handled: BaseException | None) -> Exception:
    """Unlink an error that the caller was already handling, or its overflow would pass for this call's."""
    link: BaseException | None = error
    while link is not None and handled is not None:
        if link.__context__ is handled:
            link.__context__ = None
        link = link.__context__
    return error


def to_carry(prompt: Prompt[Any]) -> str:
    """Return what the reply to this prompt is to have under `METADATA_KEY`."""
    return msgspec.json.encode(prompt.memory).decode()


class Adapter(Generic[M]):
    """The part of a public adapter that is the same in every framework: its policy, and its report."""

    policy: Policy

    def _start(
        self,
        form: AgentFormat[M],
        policy: PolicySource,
        keep_first: int | None,
        note_models: Mapping[str, Any] | None,
        fields: Fields[M] = fields_of,
    ) -> None:
        overflow.watch(self._failure)
        self._compaction = Compaction(form, policy, keep_first, note_models, fields)
        self.policy = self._compaction.policy
        self._applied = {*COMPACTING, *DECIDING}

    def _failure(self) -> dict[str, Any]:
        if "_compaction" not in vars(self):  # Its arguments were refused.
            return {"loads": []}
        refused = [self._compaction.last_load] if self._compaction.last_load else []
        return self.outcome(False) | {"loads": self.loads or refused}

    def run_branches(
        self,
        branches: Mapping[str, str],
        agent: Callable[[list[M]], Sequence[M]],
        merge: str,
        *,
        start: Sequence[M] = (),
    ) -> str:
        """Run independent branches and the step that merges them, and return the merge's reply.

        If the policy has `branches`, each gets a context of its own, and the merge sees only their last
        replies. Otherwise they all share one context.

        Args:
            branches: The request for each branch, by its name.
            agent: It runs your agent, which uses this adapter, from a list of its framework's messages. It
                returns the whole conversation, up to its last reply.
            merge: The request that merges the results.
            start: The messages that every context begins with.
        """
        history = self._begin_branches(branches, merge, start)
        if self.policy.branches:
            ended = [agent(self._asking(history, words)) for words in branches.values()]
            history += self._results(branches, ended)
        else:
            for words in branches.values():
                history = list(agent(self._asking(history, words)))
        return self._last_reply(agent(self._asking(history, merge)))

    async def arun_branches(
        self,
        branches: Mapping[str, str],
        agent: Callable[[list[M]], Awaitable[Sequence[M]]],
        merge: str,
        *,
        start: Sequence[M] = (),
    ) -> str:
        """Do what `run_branches` does, with an async agent.

        Branches with contexts of their own run at the same time.
        """
        history = self._begin_branches(branches, merge, start)
        if self.policy.branches:
            ended = await together(agent(self._asking(history, words)) for words in branches.values())
            history += self._results(branches, ended)
        else:
            for words in branches.values():
                history = list(await agent(self._asking(history, words)))
        return self._last_reply(await agent(self._asking(history, merge)))

    def _begin_branches(self, branches: Mapping[str, str], merge: str, start: Sequence[M]) -> list[M]:
        are_texts = isinstance(branches, Mapping) and all(isinstance(each, str) for each in branches.values())
        require(are_texts and bool(branches), "branches", "a dict of one or more requests by name", branches)
        require(isinstance(merge, str), "merge", "the text of a request", merge)
        require(isinstance(start, list | tuple), "start", "a list of messages", start)
        self._applied.add("branches")
        return list(start)

    def _asking(self, history: Sequence[M], words: str) -> list[M]:
        return [*history, self._compaction.form.write(Message("user", words))]

    def _results(self, names: Iterable[str], ended: Iterable[Sequence[M]]) -> list[M]:
        replies = dict(zip(names, map(self._last_reply, ended), strict=True))
        return [*map(self._compaction.form.write, results_turns(replies))]

    def _last_reply(self, conversation: Sequence[M]) -> str:
        is_list = isinstance(conversation, list | tuple)
        require(is_list, "What the agent returns", "its conversation, as a list of messages", conversation)
        messages = self._compaction.form.as_messages(conversation)
        last = messages[-1] if messages else None
        if last is None or last.role not in ("assistant", "tool"):
            raise BadInput("The conversation that the agent returned does not end with its reply.")
        return last.content.strip() or "(no reply)"

    def save_notes(self) -> str:
        """Return JSON text from which `restore_notes` carries on in another process, buying no note again."""
        return msgspec.json.encode(self._to_save()).decode()

    def _to_save(self) -> list[Memory]:
        return self._compaction.memories.latest()

    def restore_notes(self, saved: str) -> None:
        """Take up what `save_notes` gave. A note applies only to the conversation that it is from."""
        require(isinstance(saved, str | bytes), "saved", "the text that save_notes() gave", saved)
        try:
            memories = msgspec.json.decode(saved, type=list[Memory])
        except msgspec.DecodeError as error:
            raise BadInput(f"This is not what save_notes() gave: {error}.") from None
        for memory in memories:
            self._compaction.memories.add(memory)

    @property
    def loads(self) -> list[int]:
        """The prompt tokens of each step: the server's count, or an estimate where it gave none."""
        return list(self._compaction.loads)

    @property
    def handoffs(self) -> int:
        return self._compaction.handoffs

    def outcome(
        self,
        success: bool | None = None,
        *,
        score: float | None = None,
        cost_usd: float | None = None,
        applied: Iterable[str] = (),
    ) -> dict[str, Any]:
        """Return the outcome that a Python function gives to `tune`.

        `applied` names any field that you apply yourself.
        """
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
        fields = sorted(self._applied.union([applied] if isinstance(applied, str) else applied))
        return {**ended, "loads": self.loads, "handoffs": self.handoffs, "applied": fields, **given}

    def report(
        self,
        success: bool | None = None,
        *,
        score: float | None = None,
        cost_usd: float | None = None,
        applied: Iterable[str] = (),
    ) -> None:
        """Print the line that `tune` reads. It must be the command's last."""
        line = json.dumps(self.outcome(success, score=score, cost_usd=cost_usd, applied=applied))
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
