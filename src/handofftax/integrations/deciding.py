"""A step of a running agent, decided by the votes and the verifier that measuring uses.

The vote is on the reply before any of its tools runs. The framework gets only the reply that stands.
"""

import json
from collections.abc import Awaitable, Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Generic, Literal, NamedTuple

from msgspec.structs import replace

from handofftax.core import verifier, votes
from handofftax.core.answers import calls_as_answer, comparable, whole_answer
from handofftax.core.calls import Reply
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.turns import M
from handofftax.core.messages import Message
from handofftax.core.usage import Usage
from handofftax.integrations.compaction import Compaction

_MOST_THREADS = 16


class PendingCall(NamedTuple, Generic[M]):
    """One request that an adapter must send.

    A `step` has all of the agent's own settings. A `question` keeps its system prompt and tools, for the
    cache, and forces no tool or format. A `review` has `REVIEWER` as its system prompt, and no tools.
    """

    kind: Literal["step", "question", "review"]
    messages: list[M]


class SampledReply(NamedTuple):
    """The response to one call, with its reply and its count of tokens."""

    response: Any
    """The framework's own object."""
    reply: Reply
    """Its usage is all that was billed."""
    counted: Usage
    """The server's count of this one prompt. It is empty where the server reports only a sum."""


class Decision(NamedTuple):
    response: Any
    """The framework's object for the reply that stands. If none does, it is that of the first sample."""
    stands: bool
    """False where a majority was needed and no answer had one. The step's reply is then empty."""


def decide(
    compaction: Compaction[M],
    prompt: Prompt[M],
    send: Callable[[PendingCall[M]], SampledReply],
    system: str | None = None,
) -> Decision:
    """Decide a step with a blocking `send`. `system` is a system prompt that is not among the messages."""

    def billed(call: PendingCall[M]) -> SampledReply:
        sample = send(call)
        compaction.bill(sample.reply.usage)
        return sample

    async def send_all(calls: list[PendingCall[M]]) -> list[SampledReply]:
        if len(calls) == 1:
            return [billed(calls[0])]
        with ThreadPoolExecutor(min(len(calls), _MOST_THREADS)) as pool:
            running = [pool.submit(copy_context().run, billed, call) for call in calls]
        return [each.result() for each in running]

    # Nothing in this coroutine waits for an event loop, so it runs to its end in one go.
    try:
        _Step(compaction, prompt, send_all, system).decide().send(None)
    except StopIteration as done:
        decision: Decision = done.value
        return decision
    raise AssertionError("A blocking step waited for an event loop.")


async def adecide(
    compaction: Compaction[M],
    prompt: Prompt[M],
    send: Callable[[PendingCall[M]], Awaitable[SampledReply]],
    system: str | None = None,
) -> Decision:
    """Do what `decide` does, with an async `send`."""

    async def billed(call: PendingCall[M]) -> SampledReply:
        sample = await send(call)
        compaction.bill(sample.reply.usage)
        return sample

    async def send_all(calls: list[PendingCall[M]]) -> list[SampledReply]:
        return [await billed(calls[0])] if len(calls) == 1 else await votes.together(map(billed, calls))

    return await _Step(compaction, prompt, send_all, system).decide()


class _Step(Generic[M]):
    def __init__(
        self,
        compaction: Compaction[M],
        prompt: Prompt[M],
        send_all: Callable[[list[PendingCall[M]]], Awaitable[list[SampledReply]]],
        system: str | None,
    ) -> None:
        self._compaction, self._prompt, self._send_all, self._system = compaction, prompt, send_all, system
        self._samples: list[SampledReply] = []
        last = prompt.turns[-1] if prompt.turns else None
        is_text = last is not None and last.role == "user" and not last.has_media
        said = compaction.form.as_messages(prompt.messages[-1:]) if is_text else []
        self._words = "\n".join(message.content for message in said)
        """The user's words that this step answers. A step that answers a tool's result has none."""

    async def decide(self) -> Decision:
        policy = self._compaction.policy
        chosen, _ = await votes.choose(policy, self._cast, self._ask_selector, votes.lot(self._prompt.step))
        kept = chosen
        if policy.verify:
            kept, _ = await verifier.verify(
                chosen,
                lambda: self._review(chosen),
                lambda: self._ask("step", self._prompt.messages, *verifier.second_try(chosen, self._words)),
            )
        self._compaction.record(self._prompt, self._samples[0].counted, billed=Usage())
        kept = replace(kept, agreement=None)
        winner = next((sample for sample in self._samples if sample.reply == kept), None)
        return Decision((winner or self._samples[0]).response, stands=winner is not None)

    async def _cast(self, numbers: range, earlier: Sequence[votes.Ballot]) -> list[votes.Ballot]:
        ballots = list(earlier)
        for wave in votes.waves(numbers):
            samples = await self._send_all([PendingCall("step", list(self._prompt.messages)) for _ in wave])
            self._samples += samples
            ballots += [votes.Ballot(sample.reply, _answer(sample.reply)) for sample in samples]
        return ballots

    async def _ask_selector(self, question: str, _: list[str]) -> Reply:
        before = self._prompt.messages[:-1] if self._words else self._prompt.messages
        return await self._ask("question", before, Message("user", f"{self._words}\n\n{question}"))

    async def _review(self, reply: Reply) -> Reply:
        if self._compaction.policy.verify == "self":
            return await self._ask("question", self._prompt.messages, *verifier.self_check(reply))
        opening = [Message("system", self._system)] if self._system else []
        conversation = [*opening, *self._compaction.form.as_messages(self._prompt.messages)]
        return await self._ask("review", [], verifier.fresh_check(conversation, reply))

    async def _ask(
        self, kind: Literal["step", "question", "review"], before: Sequence[M], *added: Message
    ) -> Reply:
        (sample,) = await self._send_all(
            [PendingCall(kind, [*before, *map(self._compaction.form.write, added)])]
        )
        self._samples.append(sample)
        return sample.reply


def _answer(reply: Reply) -> Hashable | None:
    """Return what a reply votes for: its tool calls, or what follows its `ANSWER:`, or else all of it."""
    if reply.finish != "stop":
        return None
    if reply.tool_calls:
        return comparable(calls_as_answer(reply.tool_calls))
    answer = whole_answer(reply.text, any_case=True)
    if answer.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            answer = json.dumps(json.loads(answer), sort_keys=True, ensure_ascii=False)
    return comparable(answer) if answer else None
