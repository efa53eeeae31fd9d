"""A call to a model: what is asked, what comes back, and how the model is reached."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Generic, Literal, Protocol, TypeVar

from msgspec import Struct

from handofftax.core.messages import CHARACTERS_PER_TOKEN, Message, Tool, ToolCall, tools_text
from handofftax.core.usage import Usage

T = TypeVar("T")

Finish = Literal["stop", "capped", "refused"]
Checks = Mapping[str, bool | None]
"""Passed or not under each named failure definition; None where that definition does not score it."""


class CallKey(Struct, frozen=True, order=True, gc=False):
    """The identity of a call within one configuration. The study buys each key once."""

    design: str
    episode: int
    step: int
    kind: str = "step"
    sample: int = 0


class Tag(Struct, frozen=True, kw_only=True, gc=False):
    """The facts that the simulator needs in order to play a model. They are never sent or stored."""

    right: str
    wrong: str
    position: int = 1
    """The position of this step within its agent's chunk, from 1."""
    generation: int = 0
    """The number of handoffs so far."""
    chunk: int = 0
    """Steps that the previous agent carried; 0 for the first agent."""
    note_tokens: int = 0
    """For a note, the allowance asked for. For a step, that of the note its agent began from."""
    errors: int = 0
    """Wrong steps in this agent's context."""
    unseen_branches: int = 0
    """The earlier branches whose steps this agent has not seen."""
    merges: bool = False
    """Whether this step is the first to see only the results of those branches."""
    facts: Mapping[str, object] | None = None
    """Whatever else a kind of call needs, such as whether the answer under review is right."""


class Request(Struct, frozen=True, kw_only=True, gc=False):
    key: CallKey
    messages: tuple[Message, ...]
    max_output_tokens: int
    tools: tuple[Tool, ...] = ()
    prefix: str = ""
    """Words put into the model's mouth. Set only where `ModelInfo.prefill` holds."""
    thinking: int | str | None = None
    """A thinking budget in tokens, or an effort, in place of the model's setting."""
    model: str | None = None
    """Another model than the study's own: a note-writer, or a member of an ensemble."""
    tag: Tag | None = None

    @property
    def estimated_load(self) -> int:
        characters = sum([message.weighted_length for message in self.messages])
        return (characters + len(self.prefix) + len(tools_text(self.tools))) // CHARACTERS_PER_TOKEN + 1


class Reply(Struct, frozen=True, kw_only=True, gc=False):
    """An answer that arrived. Faults and the window are raised, so they can never be graded."""

    text: str
    """What the model said: the prefix included, its reasoning left out."""
    usage: Usage = Usage()
    finish: Finish = "stop"
    tool_calls: tuple[ToolCall, ...] = ()
    served_by: str = ""
    """The model, backend and fingerprint as the server names them."""
    flags: tuple[str, ...] = ()
    """Oddities to warn of, such as `estimated_usage`."""
    agreement: float | None = None
    """Of a reply that won a vote or a race, the share of the samples that gave its answer."""


class Model(Protocol):
    async def __call__(self, request: Request, /) -> Reply: ...


class PerConversation(Generic[T]):
    """A value for each of the conversations that were last written, so that memory does not grow."""

    def __init__(self, most: int = 8192) -> None:
        self._most = most
        self._values: OrderedDict[tuple[str, int], T] = OrderedDict()

    def get(self, key: CallKey) -> T | None:
        return self._values.get((key.design, key.episode))

    def put(self, key: CallKey, value: T) -> None:
        conversation = (key.design, key.episode)
        self._values[conversation] = value
        self._values.move_to_end(conversation)
        if len(self._values) > self._most:
            self._values.popitem(last=False)


class LastPrompts:
    """A number for each open conversation's last prompt, so that a call need only look at what is new."""

    def __init__(self) -> None:
        self._last: PerConversation[tuple[Request, int]] = PerConversation(512)

    def remember(self, request: Request, value: int) -> None:
        self._last.put(request.key, (request, value))

    def recall(self, request: Request) -> tuple[int | None, int]:
        """Return the remembered value and its number of messages, if this prompt continues the last one."""
        if (last := self._last.get(request.key)) is None:
            return None, 0
        earlier, value = last
        kept = len(earlier.messages)
        continues = request.messages[:kept] == earlier.messages and request.tools == earlier.tools
        return (value, kept) if continues else (None, 0)


class Fault(Exception):
    """A failure of transport. It is retried and counted, and is never a failure of the model."""

    may_be_billed = False
    """Whether the server may have done the work, though no reply arrived to say what it cost."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.retry_after = retry_after
        self.billed = Usage()
        """What the server counted for a reply that had to be discarded."""


class WindowReached(Exception):
    """The prompt did not fit: the server said so, or cut it in silence."""

    def __init__(self, window: int | None = None, billed: Reply | None = None) -> None:
        super().__init__(window, billed)
        self.window = window
        self.billed = billed


class ModelSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings that shape a model's replies. Calls under different settings are never pooled."""

    name: str
    """The model, as `provider/NAME`."""
    temperature: float | None = None
    thinking: int | str | None = None
    window: int | None = None
    seed: int = 0
    extra_body: dict[str, object] = {}


class Connection(Struct, frozen=True, kw_only=True):
    """How a model is reached. It may differ between two runs of one study, and may hold secrets."""

    base_urls: tuple[str, ...] = ()
    concurrency: int | None = None
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    timeout: float | None = None
    proxy: str | None = None
    headers: dict[str, str] = {}


class ModelInfo(Struct, frozen=True, kw_only=True):
    """The facts that were learnt of a model before measuring."""

    prefill: bool = False
    """Whether it continues an assistant prefix."""
    window: int | None = None
    concurrency: int = 1
    """The most conversations worth having open at once."""
    settled: dict[str, str] = {}
    """Each parameter that the server refused, and what is done instead."""
    weights: str = ""
    """What a server says, for free, of the model that it has loaded. Empty if it says nothing."""


class FailedStep(Struct, frozen=True, gc=False):
    """A step that failed, with enough of it to show to the user."""

    input: str
    reply: str
    target: str


class GradedCall(Struct, frozen=True, kw_only=True, gc=False):
    """A step or a note as an agent met it, with its grades."""

    kind: Literal["step", "note"]
    step: int
    """The step's number, from 1. A note has the number of the step that it follows."""
    position: int
    """Within the agent's chunk, from 1. For a note, the steps that its writer carried."""
    generation: int
    """Handoffs before this call."""
    chunk: int
    """Steps that the previous agent carried; 0 for the first agent."""
    note_tokens: int
    """The allowance: of this note, or of the one this agent began from. 0 for a reset or no handoff."""
    load: int
    output_tokens: int
    """For a note, its visible length: reasoning is not handed on."""
    capped: bool
    """Cut off by its output budget. Such a step fails; such a note, or an empty one, is not used."""
    answer: str
    checks: Checks
    miss: FailedStep | None = None
    """It is set if a check was not passed. Only its target is stored."""
    agreement: float | None = None
    """Under a vote or a race, the share of the samples that gave the answer."""
    branch: str | None = None
    """The independent branch that the step belongs to."""


class Spent(Struct, frozen=True, kw_only=True):
    calls: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    faults: int = 0
    cached_tokens: int = 0
    usd: float | None = None
    """None when the price is unknown."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            calls=self.calls + other.calls,
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            faults=self.faults + other.faults,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )
