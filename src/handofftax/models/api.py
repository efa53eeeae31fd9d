"""What the providers' APIs have in common: their contract, and the rules for judging a reply."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import ClassVar, Self

from msgspec import structs

from handofftax.core.calls import ModelSettings, Reply, Request
from handofftax.core.errors import BadInput
from handofftax.core.messages import Message
from handofftax.core.wire.content import ANSWER_IN_REASONING, ESTIMATED_USAGE, MALFORMED, Json
from handofftax.models.faults import Rejected

Ask = Callable[[str, Json | None], Awaitable[Json]]
"""Sends a request that costs nothing (a GET when there is no body); gives {} if the server has no answer."""

BACKEND = "provider"
"""The field that holds a gateway to one backend. It is settled as that backend's name."""
_HELD_TO = "held to the backend that answered first: "

CAP_IGNORED = "cap_ignored"
COUNTED_TWICE = "cached_counted_twice"
BILLED_PAST_CAP = "billed_past_cap"
STILL_THINKING = "still_thinking"
FLAGS = {
    ESTIMATED_USAGE: "The server gave no believable token count, so loads and spend are estimates.",
    CAP_IGNORED: "The server wrote past the output cap, so a budget keeps a margin for longer replies.",
    "reasoning_used_cap": "Reasoning used up the output cap before any answer. Raise --max-output-tokens.",
    ANSWER_IN_REASONING: "Replies had reasoning but no answer. Check the server's reasoning parser.",
    COUNTED_TWICE: "The server seems to count cached tokens twice. Loads count them once.",
    BILLED_PAST_CAP: "The server bills reasoning outside the output cap, so a budget keeps a margin for it.",
    STILL_THINKING: "Thinking was to be off, but the model thought anyway. The results are with thinking.",
    "repetition": "The server stopped a reply that repeated itself. Such replies count as cut off.",
    MALFORMED: "The server could not parse a tool call or a reply that the model wrote. Such a step fails.",
}
"""What each of `Reply.flags` means, for a warning."""
CANNOT_TURN_OFF = "refused by the server, so left out: thinking cannot be turned off, and the model may think"


@dataclass(frozen=True, kw_only=True)
class Server:
    """The facts that a server tells of itself for free."""

    flavour: str
    window: int | None = None
    slots: int | None = None
    prefill: bool = False
    weights: str = ""
    """What it says of the model that it has loaded under the name, such as its file."""
    drops_tools: bool = False
    """Whether its chat template leaves tools out of the prompt without saying so."""


@dataclass
class ModelApi:
    """One protocol, as one server speaks it. `settled` holds what that server has refused so far."""

    settings: ModelSettings
    server: Server
    settled: dict[str, str] = field(default_factory=dict)

    path: ClassVar[str]
    optional: ClassVar[tuple[str, ...]]
    """Fields that a call can do without."""
    thinking_fields: ClassVar[tuple[str, ...]]

    @classmethod
    def headers(cls, provider: str) -> dict[str, str]:
        return {}

    @classmethod
    async def discover(cls, settings: ModelSettings, provider: str, hosted: bool, ask: Ask) -> Server:
        return Server(flavour=provider)

    def body(self, request: Request) -> Json:
        raise NotImplementedError

    def read(self, payload: Json, request: Request) -> Reply:
        raise NotImplementedError

    def concede(self, rejected: Rejected, body: Json, request: Request) -> tuple[str, str] | None:
        """Return the field that a rejection is about and what to do instead, if there is anything."""
        # A call that compares amounts of thinking would be wrong without it.
        spare = (*self.optional, *(() if request.thinking else self.thinking_fields))
        for name in spare:
            if name not in body or name in self.settings.extra_body:
                continue
            if name in self.thinking_fields and thinking_of(request, self.settings) == "none":
                if any(map(rejected.names, (name, "thinking", "reasoning"))):
                    return name, CANNOT_TURN_OFF
            elif rejected.names(name):
                return name, "refused by the server, so left out: its own default applies"
        return None

    def mend(self, rejected: Rejected) -> tuple[str, str] | None:
        """Do what `concede` does, for a shape of history that the server has never taken.

        It may come at any time.
        """
        return None

    def learn(self, payload: Json, reply: Reply) -> tuple[str, str] | None:
        """Return a field to settle in the light of an answer, if there is one."""
        return None

    def for_other_thinking(self) -> Self:
        """Return a copy that settles its fields afresh, on the same backend."""
        return replace(self, settled={name: self.settled[name] for name in {BACKEND} & set(self.settled)})


def in_words(field: str, settled: str) -> str:
    return _HELD_TO + settled if field.partition(" ")[0] == BACKEND else settled


def model_name(settings: ModelSettings) -> str:
    return settings.name.partition("/")[2]


def thinking_of(request: Request, settings: ModelSettings) -> int | str | None:
    """Return how much to think: a budget, an effort, `none`, or None for the model's default."""
    thinking = settings.thinking if request.thinking is None else request.thinking
    return "none" if thinking in (0, "off") else thinking


def no_thinking_budget(settings: ModelSettings) -> BadInput:
    return BadInput(
        f"{settings.name} takes no thinking budget in tokens. Give an effort, such as low or high.",
        "bad_thinking",
    )


def refuse_in_extra_body(settings: ModelSettings, *fields: str) -> None:
    for name in fields:
        if name in settings.extra_body:
            raise BadInput(f"--extra-body cannot set '{name}': the measurement and the budget depend on it.")


def seed_of(request: Request, settings: ModelSettings) -> int:
    """Return a seed that differs from call to call, or repeated samples would all be the same."""
    key = request.key
    text = f"{settings.seed}/{key.design}/{key.episode}/{key.step}/{key.kind}/{key.sample}"
    return int.from_bytes(blake2b(text.encode(), digest_size=4).digest()) >> 1


def turns(request: Request) -> tuple[Message, ...]:
    return (*request.messages, Message("assistant", request.prefix)) if request.prefix else request.messages


def merged(body: Json, extra: Mapping[str, object]) -> Json:
    """Merge the user's fields into a body. They win, object by object, and a null takes a field out."""
    for name, value in extra.items():
        if value is None:
            body.pop(name, None)
        elif isinstance(value, dict) and isinstance(body.get(name), dict):
            merged(body[name], value)
        else:
            body[name] = value
    return body


def judged(reply: Reply, request: Request, capped_tokens: int | None = None) -> Reply:
    """Complete a decoded reply from its request: its cap, its prefix, and a load even if none was counted.

    `capped_tokens` is the part of the output that the server counts against the cap, where that is not all.
    """
    usage, finish, flags, cap = reply.usage, reply.finish, reply.flags, request.max_output_tokens
    if ESTIMATED_USAGE in flags:
        usage = structs.replace(usage, output_tokens=min(usage.output_tokens, cap))
    elif (written := usage.output_tokens if capped_tokens is None else capped_tokens) >= cap:
        if written > cap + 1:
            flags += (CAP_IGNORED,)
        elif finish == "stop":
            finish = "capped"  # Some servers say "stop" for a reply that ends exactly at the cap.
    if usage.output_tokens > cap + 1 and CAP_IGNORED not in flags:
        flags += (BILLED_PAST_CAP,)
    if finish == "capped":
        flags = tuple("reasoning_used_cap" if flag == ANSWER_IN_REASONING else flag for flag in flags)
    if not usage.prompt_tokens:
        usage = structs.replace(usage, prompt_tokens=request.estimated_load)
        flags += () if ESTIMATED_USAGE in flags else (ESTIMATED_USAGE,)
    text = reply.text if reply.text.startswith(request.prefix) else request.prefix + reply.text
    return structs.replace(reply, text=text, usage=usage, finish=finish, flags=flags)
