"""One agent's context, and the calls that it makes from it."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field

from msgspec.structs import replace

from handofftax.core.calls import CallKey, Model, Reply, Request, Tag
from handofftax.core.handoff.splice import Memory
from handofftax.core.messages import Message, Tool
from handofftax.tasks import grading
from handofftax.tasks.agent.caps import RisingCap
from handofftax.tasks.base import Step
from handofftax.tasks.tools import call_of, said

ALONE = " alone"
"""Ends the design in the keys of a step that is asked again by itself."""


@dataclass(frozen=True, kw_only=True)
class CallSettings:
    """The settings that the calls of all a job's runs share."""

    max_output_tokens: int
    raises_cap: bool = False
    """The user set no cap, so a reply that the cap cuts off is asked for again with a larger one."""
    skips_oversize: bool = False
    """The steps are independent records, so one that does not fit the window fails, and the run goes on."""
    prefill: bool
    thinking_tokens: int = 0
    """The model's own thinking budget, where it has one. It comes on top of every cap."""
    check: str
    """The failure definition by which errors in a context are counted."""
    seed: int = 0
    """Breaks ties between answers."""
    concurrent: bool = False
    """Whether a step's samples are worth sending at once."""
    independent: bool = False
    """The task says that no step needs an earlier one, so any note is enough for a handoff."""
    votes_on_whole: bool = True
    """False in a stored job whose votes compared first lines. Its later calls follow from those votes."""


@dataclass(frozen=True, kw_only=True)
class Caller(CallSettings):
    """How one run reaches the model, and what its calls are keyed by."""

    model: Model
    design: str
    episode: int
    trunk: str | None = None
    """For a forked or branched run, the design whose first chunk it shares."""
    forked: bool = False
    """It hands off only once."""
    cap: RisingCap = field(default_factory=RisingCap)


@dataclass(kw_only=True)
class Conversation:
    caller: Caller
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    generation: int = 0
    chunk: int = 0
    """Steps that the previous agent carried."""
    note_tokens: int = 0
    exact: bool = False
    """It began from explicit state or quoted results, so its handoff lost nothing."""
    unseen_branches: int = 0
    """The earlier branches whose steps it has not seen."""
    merges: bool = False
    """It began from the results of those branches."""
    steps: int = 0
    """Done by this agent."""
    errors: int = 0
    memory: Memory = field(default_factory=Memory)
    estimate: int | None = None
    """The engine's, of the prompt that is being answered."""
    revised: bool = False
    """The history holds a reply that was asked for again, in place of what a batch gave."""
    alone: bool = False
    """This is a copy that asks one step again."""
    _last_turn: Message | None = field(default=None, init=False)

    @property
    def replaying_trunk(self) -> bool:
        return self.caller.trunk is not None and self.generation == 0

    @property
    def design(self) -> str:
        """The design in this agent's call keys. Calls with different prompts never share a key."""
        return self.caller.design + (ALONE if self.alone else " revised" if self.revised else "")

    def aside(self, messages: tuple[Message, ...]) -> Conversation:
        """Return a copy with this history, in which to ask one step again."""
        other = copy(self)
        other.messages, other.alone = messages, True
        return other

    def turn(self, step: Step) -> Message:
        words = step.input
        if step.prefix and not self.caller.prefill:
            words += f' Reply in one short sentence that begins "{step.prefix}".'
        # It is wanted again for the history, and a message is hashed when it is made.
        if self._last_turn is None or self._last_turn.content != words:
            self._last_turn = Message("user", words)
        return self._last_turn

    def prompt(self, step: Step) -> tuple[Message, ...]:
        """Return the prompt for a step. One with no input of its own answers the tool's result before it."""
        if not step.input and self.messages and self.messages[-1].role == "tool":
            return self.messages
        return (*self.messages, self.turn(step))

    def tag(self, samples: tuple[str, str], facts: Mapping[str, object] | None = None) -> Tag:
        return Tag(
            right=samples[0],
            wrong=samples[1],
            position=self.steps + 1,
            generation=self.generation,
            chunk=0 if self.exact else self.chunk,
            note_tokens=self.note_tokens,
            errors=self.errors,
            unseen_branches=self.unseen_branches,
            merges=self.merges and not self.steps,
            facts=facts,
        )

    def request(
        self,
        number: int,
        step: Step,
        *,
        kind: str = "step",
        sample: int = 0,
        thinking: int | str | None = None,
        cap: int | None = None,
    ) -> Request:
        """Return the call that puts `step` to this agent. `cap` and `thinking` replace the study's own."""
        caller = self.caller
        prefix = step.prefix if caller.prefill else ""
        design = caller.trunk if self.replaying_trunk and kind == "step" else None
        cap = (prefix and step.prefix_output_tokens) or cap or caller.max_output_tokens
        return Request(
            key=CallKey(design or self.design, caller.episode, number, kind, sample),
            messages=self.prompt(step),
            tools=self.tools,
            max_output_tokens=cap + (thinking if isinstance(thinking, int) else caller.thinking_tokens),
            thinking=thinking,
            prefix=prefix,
            tag=self.tag(grading.samples(step)),
        )

    async def ask(self, step: Step, request: Request) -> Reply:
        """Send a call about `step`. Unless the user or the task set its cap, that is raised as needed."""
        caller, key = self.caller, request.key
        if not caller.raises_cap or (request.prefix and step.prefix_output_tokens):
            return await caller.model(request)
        learns = key.kind == "step" and not key.sample and not self.alone
        return await caller.cap.ask(caller.model, request, learns=learns)

    def answer_in(self, step: Step, reply: Reply) -> str:
        """Return the reply's whole answer. A reply that is malformed, cut off or refused has none."""
        if reply.finish == "refused" or self.cut_off(step, reply):
            return ""
        return grading.answer_of(step, said(reply)) or ""

    def cut_off(self, step: Step, reply: Reply) -> bool:
        """Return whether a reply was cut off.

        One that only completes a prefix is meant to run into its cap.
        """
        return reply.finish == "capped" and not (self.caller.prefill and step.prefix_output_tokens)

    def add(self, step: Step, reply: Reply, *, wrong: bool) -> None:
        calls = reply.tool_calls
        if step.call is not None and not calls:
            # A call that was due is made in the model's place, so that later steps have its result.
            calls = (call_of(step.call, f"c{self.generation:03d}{self.steps:05d}"),)
        results = [
            Message("tool", grading.as_text(result, ascii=False), tool_call_id=call.id)
            for call in calls
            for result in [step.result(call) if callable(step.result) else step.result]
        ]
        # Some endpoints refuse an empty turn in the history.
        words = reply.text.strip() or ("" if calls else "(no reply)")
        self.messages = (*self.prompt(step), Message("assistant", words, calls), *results)
        self.steps += 1
        self.errors += wrong
        if self.estimate is not None and (load := reply.usage.prompt_tokens):
            self.memory = self.memory.counted(self.estimate, load)
        self.estimate = None

    def successor(
        self, messages: tuple[Message, ...], note_tokens: int, *, exact: bool = False
    ) -> Conversation:
        return Conversation(
            caller=self.caller,
            messages=messages,
            tools=self.tools,
            memory=replace(self.memory, since=len(messages), failures=0, retry_at=0),
            generation=self.generation + 1,
            chunk=self.steps,
            note_tokens=note_tokens,
            exact=exact,
            unseen_branches=0 if self.merges else self.unseen_branches,
            revised=self.revised and len(messages) > 1,
        )


_TOKENS_AFTER_PREFIX = 4


async def ask_about(
    agent: Conversation,
    number: int,
    step: Step,
    kind: str,
    messages: tuple[Message, ...],
    opening_words: str,
    facts: Mapping[str, object],
) -> Reply:
    """Ask a question about a step.

    Where the task puts words into a small model's mouth, this call begins with `opening_words`.
    """
    caller = agent.caller
    prefix = opening_words if caller.prefill and step.prefix_output_tokens else ""
    return await agent.ask(
        step,
        Request(
            key=CallKey(agent.design, caller.episode, number, kind),
            messages=messages,
            tools=agent.tools if messages[0] in agent.messages[:1] else (),
            max_output_tokens=(_TOKENS_AFTER_PREFIX if prefix else caller.max_output_tokens)
            + caller.thinking_tokens,
            prefix=prefix,
            tag=agent.tag(grading.samples(step), facts),
        ),
    )
